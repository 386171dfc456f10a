"""Decide whether two fits read the same choices, although perhaps through other columns."""

import numpy as np

from seulab.arrays import FloatArray
from seulab.data.choice_data import ChoiceData


def find_difference(first: ChoiceData, second: ChoiceData) -> str:
    """Describe a difference in the problems, menus or choices, or return "" if there is none."""
    if (count := len(first.chosen)) != (other_count := len(second.chosen)):
        return f"one has {count:,} choices and the other {other_count:,}"
    for role in ("subject", "condition"):
        if not np.array_equal(getattr(first, role).indices, getattr(second, role).indices):
            return f"they assign the choices to {role}s differently"
    descriptions = [_describe_slots(data) for data in (first, second)]
    keys = [key for key in descriptions[0] if key in descriptions[1]]
    if not keys:
        descriptions = [_identify_slots(data) for data in (first, second)]
        keys = list(descriptions[0])
    mismatches = {"menu sizes": first.problems.sizes != second.problems.sizes}
    for key in keys:
        # The order of a menu's slots depends on the columns that were read.
        (sums, chosen), (other_sums, other_chosen) = (
            (
                np.add.reduceat(d[key], data.problems.starts),
                d[key][data.problems.starts + data.chosen],
            )
            for data, d in zip((first, second), descriptions, strict=True)
        )
        mismatches[key[0]] = ~np.isclose(sums, other_sums, rtol=1e-9).all(axis=1)
        is_other_choice = ~np.isclose(chosen, other_chosen, rtol=1e-9).all(axis=1)
        mismatches["choices"] = mismatches.pop("choices", False) | is_other_choice
    for noun, mask in mismatches.items():
        for index in np.flatnonzero(mask)[:1]:
            ids = ", ".join(f"{k} '{v}'" for k, v in first.problem_ids.iloc[index].items())
            return f"their {noun} differ at {ids}"
    return ""


def _describe_slots(data: ChoiceData) -> dict[tuple[str, *tuple[int, ...]], FloatArray]:
    """Return slots x columns for each attribute. Those with equal keys are comparable."""
    problems = data.problems
    attributes: dict[tuple[str, *tuple[int, ...]], FloatArray] = {
        (f"values of {name}",): np.pad(column, (0, problems.S))[:, None]
        for name, column in zip(data.feature_names, problems.features.T, strict=False)
    }
    if problems.S:  # Two fits may order the consequences differently.
        padding, has_amounts = ((problems.R, 0), (0, 0)), problems.amounts is not None
        probabilities = np.pad(np.sort(problems.lotteries), padding)
        attributes["probabilities", problems.K, has_amounts] = probabilities
        if problems.amounts is not None:
            attributes["amounts", problems.K] = np.pad(problems.amounts, padding)
    return {key: values[problems.members] for key, values in attributes.items()}


def _identify_slots(data: ChoiceData) -> dict[tuple[str, *tuple[int, ...]], FloatArray]:
    """Return what identifies a slot without its values: its alternative's id, or else its row."""
    ids = data.slot_alternatives.indices if data.slot_alternatives else data.table_rows
    return {("alternatives",): np.reshape(data.problems.members if ids is None else ids, (-1, 1))}
