"""Run and store the simulation studies that no file in `config/` can describe.

A study is a package `analysis.STUDY` whose module `simulations` defines `list_simulations()`.
It is then a Snakemake target, with its tables in `results/simulations/STUDY/NAME/`. To update only
some of its simulations:

    ./run python -m analysis.simulation_store STUDY PATTERN... [--cores N]
"""

import argparse
import fnmatch
import importlib
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from tqdm import tqdm

from seulab import versions
from seulab.errors import SeulabError
from seulab.io import files, manifests, spreadsheets
from seulab.pipeline.project import load_complete_record
from seulab.pipeline.rendering import SIMULATION_RESULTS
from seulab.runtime import workers
from seulab.site.results import find_project
from seulab.studies.keys import compute_digest

_TABLE_FILE_NAME = "rows.csv"


@dataclass(frozen=True)
class Simulation:
    """One stored table, with rows for each replicate."""

    #: The name of its directory.
    name: str
    #: Everything that determines a replicate's rows, in JSON types. A change makes them stale.
    settings: Mapping[str, Any]
    #: Returns the rows of some replicates, in a worker. It must pickle.
    compute_rows: Callable[[range], pd.DataFrame]
    replicate_count: int
    #: The number of replicates in a checkpoint. A replicate's rows must not depend on it.
    chunk_size: int = 50
    #: A replicate's time, relative to those of the study's other simulations. It orders the chunks.
    replicate_cost: float = 1

    @property
    def key(self) -> str:
        """The digest that a current record holds."""
        return compute_digest([dict(self.settings), self.replicate_count])

    @property
    def chunks(self) -> list[range]:
        """The replicate numbers of each checkpoint."""
        numbers = range(self.replicate_count)
        return [numbers[start : start + self.chunk_size] for start in numbers[:: self.chunk_size]]

    def is_stored_in(self, directory: Path) -> bool:
        """Return whether `directory` holds this simulation, complete and current."""
        return (load_complete_record(directory) or {}).get("key") == self.key


class _Task(NamedTuple):
    simulation: Simulation
    chunk: range
    checkpoint_path: Path


def list_simulations(study: str) -> Sequence[Simulation]:
    """Return the simulations of the package `analysis.STUDY`."""
    return importlib.import_module(f"analysis.{study}.simulations").list_simulations()


def update_study(root: Path, study: str, cores: int, patterns: Sequence[str] = ("*",)) -> None:
    """Run the stale simulations whose names match `patterns`, in the project directory `root`."""
    simulations = {simulation.name: simulation for simulation in list_simulations(study)}
    directory = root / SIMULATION_RESULTS / study
    stale: dict[str, Simulation] = {}
    for pattern in patterns:
        if not (names := fnmatch.filter(simulations, pattern)):
            raise SeulabError(f"'{pattern}' matches none of {', '.join(simulations)}")
        stale |= {
            n: simulations[n] for n in names if not simulations[n].is_stored_in(directory / n)
        }
    checkpoint_directory = root.absolute() / "work" / "simulations" / study
    for simulation in _compute_chunks(list(stale.values()), checkpoint_directory, cores):
        _store_table(simulation, directory / simulation.name, checkpoint_directory)


def load_study(study: str, site_directory: Path | None = None) -> dict[str, pd.DataFrame]:
    """Return each simulation's table by name. Raise `SeulabError` if one is missing or stale."""
    study_directory = find_project(site_directory).directory / SIMULATION_RESULTS / study
    simulations = list_simulations(study)
    if stale := [s.name for s in simulations if not s.is_stored_in(study_directory / s.name)]:
        raise SeulabError(
            f"{study_directory}: missing or out of date: {', '.join(stale)}. "
            f"Run: ./run snakemake {study}"
        )
    return {
        simulation.name: spreadsheets.read_csv(
            study_directory / simulation.name / _TABLE_FILE_NAME, {}
        )
        for simulation in simulations
    }


def _list_checkpoints(simulation: Simulation, checkpoint_directory: Path) -> dict[Path, range]:
    directory = checkpoint_directory / simulation.name
    digest = compute_digest(dict(simulation.settings))
    return {directory / f"{digest}-{c.start}-{c.stop}.parquet": c for c in simulation.chunks}


def _compute_chunks(
    simulations: Sequence[Simulation], checkpoint_directory: Path, cores: int
) -> Iterator[Simulation]:
    """Compute the chunks that have no checkpoint, and yield each simulation once it has all.

    All chunks share one queue. Each simulation's first precedes the others, so that two workers do
    not compile the same program at once. Otherwise the longest is first.
    """
    tasks = sorted(
        (
            _Task(simulation, chunk, path)
            for simulation in simulations
            for path, chunk in _list_checkpoints(simulation, checkpoint_directory).items()
            if not path.exists()
        ),
        key=lambda task: (task.chunk.start > 0, -task.simulation.replicate_cost * len(task.chunk)),
    )
    pending_counts = Counter(task.simulation.name for task in tasks)
    yield from (simulation for simulation in simulations if not pending_counts[simulation.name])
    seconds: dict[str, float] = defaultdict(float)
    with workers.open_pool(cores) as pool:
        futures = {pool.submit(_write_chunk, task): task.simulation for task in tasks}
        for future in tqdm(as_completed(futures), total=len(futures), unit="chunk"):
            name = futures[future].name
            seconds[name] += future.result()
            pending_counts[name] -= 1
            if not pending_counts[name]:
                tqdm.write(f"{name}: {seconds[name]:.1f} seconds")
                yield futures[future]


def _store_table(simulation: Simulation, directory: Path, checkpoint_directory: Path) -> None:
    """Replace the table in `directory` by the simulation's checkpoints, and delete those."""
    record = {
        "format": "seulab-simulation",
        "format_version": 1,
        "key": simulation.key,
        "replicates": simulation.replicate_count,
        "settings": dict(simulation.settings),
        "versions": versions.get_software_versions("jax"),
    }
    with manifests.stage_files(directory) as staging_directory:
        table = pd.concat(map(pd.read_parquet, _list_checkpoints(simulation, checkpoint_directory)))
        spreadsheets.write_csv(staging_directory / _TABLE_FILE_NAME, table.round(4))
        manifests.write_record(staging_directory, record, [_TABLE_FILE_NAME])
    shutil.rmtree(checkpoint_directory / simulation.name)


def _write_chunk(task: _Task) -> float:
    """Compute and save a chunk in a worker, and return the seconds that it took."""
    start_time = time.monotonic()
    rows = task.simulation.compute_rows(task.chunk)
    with files.replace_atomically(task.checkpoint_path) as temporary_path:
        rows.to_parquet(temporary_path, index=False)
    return time.monotonic() - start_time


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Update some simulations of a study.")
    parser.add_argument("study")
    parser.add_argument("patterns", nargs="+", help="names of simulations, with shell wildcards")
    parser.add_argument("--cores", type=int)
    arguments = parser.parse_args()
    try:
        core_count = workers.get_core_count(arguments.cores)
        update_study(find_project().directory, arguments.study, core_count, arguments.patterns)
    except SeulabError as error:
        parser.exit(2, f"error: {error}\n")
