"""A project directory: its study files, the paths of its results, and which are current.

A result is current exactly when its record holds the expected key and its tables match their
checksums. So staleness needs no file times and no Snakemake metadata, also in a fresh clone.
"""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from seulab.errors import InputError, prefix_errors
from seulab.io import files, manifests
from seulab.pipeline.specs import Chunk, Overrides, ResultSpec, read_result_specs


class Project:
    """The study files in `directory/config`, under the overrides in Snakemake's `config`."""

    def __init__(self, directory: Path = Path(), config: Mapping[str, object] = {}) -> None:
        with prefix_errors("--config"):
            self.overrides = Overrides.parse(config)
        self.directory = directory
        slug = "_".join(f"{key}-{value}" for key, value in self.overrides.to_dict().items())
        #: The parent of `results`, `work` and `_site`. Each set of overrides has its own.
        self.output_directory = directory / "runs" / slug if slug else directory
        #: The path of each study file, by its stem.
        self.targets = {path.stem: path for path in sorted(directory.glob("config/*.yaml"))}
        self._results_by_target: dict[str, list[ResultSpec]] = {}

    def get_results(self, *targets: str) -> list[ResultSpec]:
        """Return the results of `targets`. Each study file is read on first use."""
        for target in targets:
            if target not in self._results_by_target:
                results = read_result_specs(self.targets[target], self.overrides)
                self._results_by_target[target] = results
        return [result for target in targets for result in self._results_by_target[target]]

    @cached_property
    def results(self) -> dict[str, ResultSpec]:
        """Every result, by its relative path."""
        return {result.relative_path: result for result in self.get_results(*self.targets)}

    @cached_property
    def chunks(self) -> dict[str, Chunk]:
        """Every chunk, by its name. Conditions with the same fitting key have the same chunks."""
        return {chunk.name: chunk for result in self.results.values() for chunk in result.chunks}

    def get_keys(self, *targets: str) -> dict[str, str]:
        """Return the key of every result of `targets`, by its relative path."""
        return {result.relative_path: result.key for result in self.get_results(*targets)}

    def get_result_directory(self, result: ResultSpec) -> Path:
        """Return the directory of a result's record and tables."""
        return self.output_directory / "results" / result.relative_path

    def get_chunk_path(self, chunk: Chunk) -> Path:
        """Return the path of a chunk's checkpoint."""
        return self.output_directory / "work" / "fits" / f"{chunk.name}.npz"

    def is_current(self, result: ResultSpec) -> bool:
        """Return whether `result` is stored complete, with the expected key."""
        record = load_complete_record(self.get_result_directory(result))
        return record is not None and record.get("key") == result.key


def load_complete_record(directory: Path) -> dict[str, Any] | None:
    """Return the record in `directory`, or None if it or a table is missing or corrupt."""
    try:
        record = files.read_json(directory / manifests.RECORD_FILE_NAME)
    except InputError:
        return None
    return None if manifests.find_corrupt_file(directory, record) else record
