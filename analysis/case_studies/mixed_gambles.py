"""People accepting or rejecting mixed gambles (Tom, Fox, Trepel and Poldrack, 2007; PDDL)."""

from pathlib import Path
from typing import Any

import pandas as pd

from analysis.case_studies.mappings import get_mapping_path
from analysis.case_studies.summaries import select_population, stack_by_fit
from seulab import FitResult, fit

MAPPING = get_mapping_path("mixed_gambles")
PATH_PATTERN = r"sub-(?P<subject>\d+)"
_PRIORS: dict[str, dict[str, Any]] = {"linear": {"curvature": 1}, "free": {}}


def compute_summaries(
    data_directory: Path, cores: int
) -> tuple[dict[str, pd.DataFrame], list[FitResult]]:
    """Return the summary tables to store, and the fits with linear utility and free curvature."""
    fits = {
        name: fit(
            data_directory, wide=MAPPING, path_pattern=PATH_PATTERN, priors=priors, cores=cores
        )
        for name, priors in _PRIORS.items()
    }
    tables = {
        "estimates": stack_by_fit({name: select_population(r.summary) for name, r in fits.items()}),
        "subjects": stack_by_fit({name: result.subjects for name, result in fits.items()}),
        "checks": stack_by_fit({name: result.checks for name, result in fits.items()}),
        "warnings": pd.DataFrame(
            {"fit": name, "text": limit["text"]}
            for name, result in fits.items()
            for limit in result.record["limits"]
        ),
    }
    return tables, list(fits.values())
