"""Validate where the alternatives were displayed, and put those positions in natural order."""

import math
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from seulab.data.choice_data import OUTSIDE_OPTION_NAME, ChoiceData
from seulab.data.factors import MISSING_LEVEL, Factor
from seulab.data.readers.column_use import ColumnErrorHandler
from seulab.data.readers.row_sources import RowSources
from seulab.data.trials import MAX_POSITIONS, POSITION
from seulab.errors import InputError

#: Words for positions, in natural order. The words of one group are the same position.
_WORD_GROUPS = (
    *("left", "top upper", "first", "second", "third", "fourth", "fifth"),
    *("middle centre center", "right", "bottom lower", "last"),
)
WORD_RANKS = {word: rank for rank, group in enumerate(_WORD_GROUPS) for word in group.split()}


def validate_positions(
    data: ChoiceData, handler: ColumnErrorHandler, sources: RowSources, is_declared: bool
) -> ChoiceData:
    """Return `data` with valid positions in natural order, or with none.

    `is_declared` is whether the user said where they are, rather than a column having that name.
    """
    if data.position is None:
        return data
    position, problems = None, data.problems
    indices = data.position.indices
    is_constant = np.array_equal(indices, indices[problems.starts][problems.slot_problem])
    if is_constant and handler.use != "required" and not is_declared:
        # Such a column is something else: a job title, or a trial's number in its block.
        handler.notes.append("The column position is not used: it never varies within a menu.")
    elif problems.sizes.max() > MAX_POSITIONS and handler.use != "required":
        handler.notes.append(
            f"Positions are not used on menus of over {MAX_POSITIONS} alternatives."
        )
    else:
        with handler.handle_errors():
            position = _order_positions(data.position, data, sources)
    return replace(data, position=position)


def parse_position_label(label: str) -> tuple[str, float | str]:
    """Return the kind of `label`, and a key that is equal for spellings of one position."""
    if label == OUTSIDE_OPTION_NAME:
        return label, math.inf
    with suppress(ValueError):
        if math.isfinite(number := float(label)):
            return "numbers", number
    if (key := label.casefold()) in WORD_RANKS:
        return "words", WORD_RANKS[key]
    return "names", key


def _order_positions(raw: Factor, data: ChoiceData, sources: RowSources) -> Factor:
    """Merge and sort the levels of `raw`, and raise for the first row with an invalid one."""
    row_numbers = data.table_rows
    assert row_numbers is not None

    def reject_slots(mask: np.ndarray, cause: str) -> None:
        if len(slots := np.flatnonzero(mask)):
            slot = slots[row_numbers[slots].argmin()]
            location = sources.format_row(row_numbers[slot])
            raise InputError(f"{location}: position {cause.format(raw.labels[slot])}")

    reject_slots(raw.indices == MISSING_LEVEL, "is empty")
    kinds, keys = zip(*map(parse_position_label, raw.levels), strict=True)
    kind_counts: Counter[str] = Counter()
    for kind, count in zip(kinds, np.bincount(raw.indices), strict=True):
        kind_counts[kind] += int(count)
    kind_counts[OUTSIDE_OPTION_NAME] = 0
    kind = kind_counts.most_common(1)[0][0]
    reject_slots(
        ~np.isin(kinds, (kind, OUTSIDE_OPTION_NAME))[raw.indices],
        f"is '{{}}', unlike the {kind} in other rows; use 1, 2, 3 or left, middle, right",
    )
    # Names stay in the natural order of `raw`, and an outside option's own position is last.
    if kind == "names":
        keys = tuple(key if key == math.inf else keys.index(key) for key in keys)
    codes, _ = pd.factorize(np.array(keys, object), sort=True)
    indices, level_count = codes[raw.indices], codes.max() + 1
    reject_slots(
        indices >= MAX_POSITIONS,
        f"is '{{}}', one of {level_count:,} positions; the limit is {MAX_POSITIONS}",
    )
    pairs = pd.Series(data.problems.slot_problem * level_count + indices)
    reject_slots(pairs.duplicated(keep=False).to_numpy(), "'{}' is used twice on one menu")
    levels = [raw.levels[index] for index in np.unique(codes, return_index=True)[1]]
    return Factor(POSITION, tuple(map(str.lower, levels) if kind == "words" else levels), indices)
