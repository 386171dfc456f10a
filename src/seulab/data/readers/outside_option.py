"""Give a 'none of these' alternative a description that the model can value.

Beside lotteries with amounts it is a sure 0. Otherwise it is an uncertain alternative with an
indicator feature of its own, so that its expected utility is estimated.
"""

import numpy as np
import pandas as pd

from seulab.data.choice_data import OUTSIDE_OPTION_NAME, ChoiceData
from seulab.data.readers.long_table import LongTable
from seulab.data.readers.options import COUNT
from seulab.data.readers.purpose import ReadPurpose
from seulab.errors import InputError


def add_outside_rows(
    table: LongTable, label: str, purpose: ReadPurpose
) -> tuple[LongTable, list[str]]:
    """Add the alternative `label` to every problem, as chosen where all rows are marked "no".

    Nothing is added if the table lists it, or the fit's table did. Also return a note.
    """
    if table.is_outside.any() or (purpose.fitted and not _has_implicit_rows(purpose.fitted)):
        return table, []
    assert table.is_declined is not None
    problem = table.index_problems()
    is_chosen = (np.bincount(problem, table.chosen) == 0) & (
        np.bincount(problem, table.is_declined) > 0
    )
    if purpose.needs_choices and not is_chosen.any():
        ids = table.ids.get("alternative")
        listed = "" if ids is None else f" (they are {', '.join(ids.categories[:8])})"
        raise InputError(
            f"--outside-option: no row has the alternative '{label}'{listed}, and no problem has "
            "all its rows marked as not chosen"
        )
    row_count = len(problem)
    first_rows = np.unique(problem, return_index=True)[1]
    table = table.take_rows(np.concatenate([np.arange(row_count), first_rows]))
    is_added = np.arange(len(table.chosen)) >= row_count
    table.chosen[is_added], table.available[is_added] = is_chosen, True
    if table.counts is not None:
        totals = pd.Series(table.counts[~is_added]).groupby(problem).max()
        table.counts[is_added] = np.where(is_chosen, totals, 0)
        table.reject_rows(
            is_added & table.chosen & ~(table.counts > 0),
            lambda _: (
                f"no row of this problem is chosen or has a positive {COUNT}, so the number of "
                f"choices of '{label}' is unknown; give that alternative rows of its own"
            ),
        )
    if table.position is not None:
        table.position[is_added] = np.nan
    if "alternative" in table.ids:
        table.ids["alternative"] = _assign_label(table.ids["alternative"], is_added, label)
    note = (
        f"No row is the outside option '{label}', so it is added to every menu. It is chosen in "
        f"the {is_chosen.sum():,} of {len(is_chosen):,} problems whose rows are all marked as not "
        "chosen."
    )
    return table._replace(is_outside=is_added), [note]


def _has_implicit_rows(data: ChoiceData) -> bool:
    """Return whether some alternative had no table row of its own, and so shares another's."""
    slots = pd.DataFrame({"problem": data.problems.slot_problem, "row": data.table_rows})
    return bool(slots.duplicated().any())


def describe_outside_option(table: LongTable) -> tuple[LongTable, list[str]]:
    """Replace what the outside option's rows hold, and return a note on how it is valued."""
    if not (is_outside := table.is_outside).any():
        return table, []
    p, x = table.probabilities.copy(), table.amounts
    p[is_outside] = np.nan
    value = "has an expected utility of its own, which is estimated"
    if x is not None:
        x = np.where(is_outside[:, None], np.nan, x)
        if not np.isnan(x).all():
            p[is_outside, 0], x[is_outside, 0], value = 1, 0, "is a sure amount of 0"
    position, ambiguity = table.position, table.ambiguity
    if position is not None:
        position = _assign_label(position, is_outside & position.isna(), OUTSIDE_OPTION_NAME)
    if ambiguity is not None:
        ambiguity = np.where(is_outside, 0, ambiguity)
    note = f"The outside option {value}."
    return table._replace(probabilities=p, amounts=x, position=position, ambiguity=ambiguity), [
        note
    ]


def _assign_label(labels: pd.Categorical, mask: np.ndarray, label: str) -> pd.Categorical:
    labels = labels.set_categories(labels.categories.astype(str).union([label], sort=False))
    labels[mask] = label
    return labels
