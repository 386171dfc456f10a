"""Continue the problem ids and trial numbers that restart in each of a subject's files."""

import numpy as np
import pandas as pd

from seulab.data.factors import ID_FACTORS
from seulab.data.readers.long_table import FILE, LongTable
from seulab.data.trials import TRIAL

_MAX_FILES_LISTED = 3


def resolve_restarts(table: LongTable) -> tuple[LongTable, list[str]]:
    """Return `table` with unique problems and increasing trials in each cell, and notes.

    Ids and numbers that no two files of a cell share are unchanged.
    """
    if len(table.sources.paths) < 2:
        return table, []
    rows = pd.DataFrame({role: table.ids[role].codes for role in ID_FACTORS if role in table.ids})
    cell = rows.groupby(list(rows)).ngroup() if len(rows) else 0
    file, labels = table.sources.locate_rows(table.row_numbers)[0], table.sources.labels
    rows = pd.DataFrame({"cell": cell, FILE: file, "problem": table.ids["problem"].codes})
    restarted_cells = _find_restarted_cells(rows, "problem")
    if len(restarted_cells):
        table = table._replace(ids=table.ids | {FILE: pd.Categorical.from_codes(file, labels)})
    note = "The choices of a subject's files are taken in order, as in {}."
    if isinstance(trials := table.variables.get(TRIAL), np.ndarray):
        rows[TRIAL] = trials
        restarted_cells = _find_restarted_cells(rows, TRIAL)
        offsets = _compute_trial_offsets(rows[rows["cell"].isin(restarted_cells)])
        trials = trials + offsets.reindex(rows.index, fill_value=0).to_numpy()
        table = table._replace(variables=table.variables | {TRIAL: trials})
        note = "The trial numbers restart, so they are continued over a subject's files, as in {}."
    if not len(restarted_cells):
        return table, []
    names = [labels[index] for index in np.unique(file[rows["cell"] == restarted_cells[0]])]
    ellipsis = ", …" * (len(names) > _MAX_FILES_LISTED)
    return table, [note.format(", then ".join(names[:_MAX_FILES_LISTED]) + ellipsis)]


def _find_restarted_cells(rows: pd.DataFrame, column: str) -> np.ndarray:
    """Return the cells in which two files have the same value of `column`."""
    distinct = rows[["cell", column, FILE]].dropna().drop_duplicates()
    return np.unique(distinct["cell"][distinct.duplicated(["cell", column])])


def _compute_trial_offsets(rows: pd.DataFrame) -> pd.Series:
    """Return, per row, what makes its file's trials follow those of the cell's previous file."""
    ranges = rows.groupby(["cell", FILE])[TRIAL].agg(["min", "max"]).dropna()
    steps = (ranges["max"].groupby("cell").shift() + 1 - ranges["min"]).fillna(0)
    offsets = steps.groupby("cell").cumsum().rename("offset")
    return rows.join(offsets, on=["cell", FILE])["offset"]
