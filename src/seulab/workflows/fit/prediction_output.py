"""The output file and the summary of `seulab predict`."""

import re
from pathlib import Path

import pandas as pd

from seulab.errors import InputError
from seulab.workflows.fit.contents import FitContents
from seulab.workflows.fit.phrases import join_words

#: The header of a file of predictions, and of no table that a user would have made.
_HEADER_PATTERN = re.compile(rb".*,row,(is_new_subject,)?probability,q\d")
_MAX_LISTED_SUBJECT_COUNT = 5


def validate_output_path(path: Path, *, overwrite: bool) -> None:
    """Raise `InputError` unless `path` is a new CSV file, or holds predictions to `overwrite`."""
    if path.suffix.lower() != ".csv":
        raise InputError(f"{path}: predictions are written as CSV; end its name in .csv")
    if not path.exists():
        return
    with path.open("rb") as file:
        if not _HEADER_PATTERN.match(file.readline(1000)):
            raise InputError(f"{path} exists and holds no predictions; name a new file")
    if not overwrite:
        raise InputError(f"{path} exists; name a new file, or pass --overwrite")


def format_prediction_summary(result: FitContents, table: pd.DataFrame, path: Path) -> str:
    """Say what `table`, which is in `path`, holds, and what it assumes."""
    lines = []
    if not result.converged:
        lines.append("Warning: the fit did not converge, so these predictions are unreliable.")
    if table.get("is_new_subject", pd.Series()).any():
        lines.append("The table has no subject column, so the predictions are for a new subject.")
        if "subject" in table:
            names = table["subject"][table["is_new_subject"]].unique()
            listed = join_words(names, _MAX_LISTED_SUBJECT_COUNT)
            lines[-1] = f"Not in the fit, and so predicted as new subjects: {listed}."
    if "position_bias" in result.record["components"] and "position" not in table:
        lines.append("The table has no positions, so no position is favoured.")
    menu_count = len(table.filter(["subject", "condition", "problem"]).drop_duplicates())
    lines.append(f"The choice probabilities of {menu_count:,} menus are in {path}")
    return "\n".join(lines)
