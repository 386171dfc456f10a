"""The body of the Snakefile's `case_studies` rules."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from analysis.case_studies import language_models, mixed_gambles, people, two_outcome_gambles
from analysis.case_studies.sources import SOURCES, fetch_dataset
from seulab.io import manifests, spreadsheets
from seulab.pipeline.rendering import CASE_STUDY_RESULTS

_SUMMARIZERS: dict[str, Callable[..., Any]] = {
    "people": people.compute_summaries,
    "people_default": people.compute_default_summaries,
    "language_models": language_models.compute_summaries,
    "language_models_default": language_models.compute_default_summaries,
    "two_outcome_gambles": two_outcome_gambles.compute_summaries,
    "mixed_gambles": mixed_gambles.compute_summaries,
}
#: The keys of each fit's record that are stored.
_FIT_RECORD_KEYS = (
    *("model", "priors", "pooling", "seed"),
    *("status", "attempts", "n_choices", "n_unanswered"),
)


def refit_case_study(output_directory: Path, name: str, cores: int) -> None:
    """Refit the case study `name`, and replace its summaries once every fit has finished.

    Of a pair NAME and ``NAME_default``, the first fits the published presets.
    """
    download_directory = output_directory / "work" / "data"
    source: Any
    if name.startswith("people"):
        source = fetch_dataset("risk_ambiguity", download_directory)
    elif name in SOURCES:
        source = fetch_dataset(name, download_directory)
    else:
        source = {
            study: fetch_dataset(f"llm_choices/{study}", download_directory)
            for study in language_models.PUBLISHED_ALPHA_PRIORS
        }
    tables, fits = _SUMMARIZERS[name](source, cores)
    record = {
        "format": "seulab-case-study",
        "format_version": 1,
        "versions": fits[0].record["versions"],
        "fits": [{key: fit.record[key] for key in _FIT_RECORD_KEYS} for fit in fits],
    }
    with manifests.stage_files(output_directory / CASE_STUDY_RESULTS / name) as staging_directory:
        for stem, table in tables.items():
            spreadsheets.write_csv(staging_directory / f"{stem}.csv", table.round(5))
        manifests.write_record(staging_directory, record, [f"{stem}.csv" for stem in tables])
