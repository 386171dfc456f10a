"""Read a case study's stored summaries."""

from pathlib import Path
from typing import Any

import pandas as pd

from seulab.errors import SeulabError
from seulab.pipeline.project import load_complete_record
from seulab.pipeline.rendering import CASE_STUDY_RESULTS
from seulab.site.results import find_project


def load_case_study(
    name: str, site_directory: Path | None = None
) -> tuple[dict[str, pd.DataFrame], list[dict[str, Any]]]:
    """Return a case study's tables by file stem, and the record of each of its fits."""
    directory = find_project(site_directory).directory / CASE_STUDY_RESULTS / name
    if not (record := load_complete_record(directory)):
        raise SeulabError(
            f"{directory} is missing or corrupt. Run: ./run snakemake case_study_{name}"
        )
    tables = {
        Path(name).stem: pd.read_csv(directory / name, keep_default_na=False, na_values=[""])
        for name in record["files"]
    }
    return tables, record["fits"]
