"""Detect features that never distinguish the alternatives of a menu."""

import numpy as np

from seulab.data.choice_data import ChoiceData
from seulab.errors import InputError

_MAX_NAMES_LISTED = 10


def check_menu_variation(data: ChoiceData) -> list[str]:
    """Return a note on any such features, or raise if nothing differs within any menu.

    A feature that is constant within menus still sets the beliefs that compete with a lottery, so
    nothing is reported if some menu mixes the two kinds. Without such menus it only moves all of
    a menu's beliefs together, which is harmless but says little.
    """
    problems = data.problems
    members = problems.members  # These are sorted within each menu.
    is_same_menu = np.diff(problems.slot_problem) == 0
    first, second = members[:-1][is_same_menu], members[1:][is_same_menu]
    if ((first < problems.R) != (second < problems.R)).any():
        return []
    is_uncertain = first < problems.R

    def find_varying_columns(values: np.ndarray, mask: np.ndarray, offset: int) -> list[bool]:
        left, right = first[mask] - offset, second[mask] - offset
        return [bool((column[left] != column[right]).any()) for column in values.T]

    varies = find_varying_columns(problems.features, is_uncertain, 0)
    arrays = (problems.lotteries, problems.amounts, problems.ambiguity)
    lotteries = np.column_stack([array for array in arrays if array is not None])
    has_varying_lotteries = any(find_varying_columns(lotteries, ~is_uncertain, problems.R))
    # Beside features that vary, one with a single value is an intercept.
    names = [
        f"'{name}'"
        for name, column, is_varying in zip(
            data.feature_names, problems.features.T, varies, strict=True
        )
        if not is_varying and (np.ptp(column) or not any(varies))
    ]
    listed = ", ".join(names[:_MAX_NAMES_LISTED]) + ", …" * (len(names) > _MAX_NAMES_LISTED)
    cause = f"feature {listed} never varies" if len(names) == 1 else f"features {listed} never vary"
    advice = "A variable of the subject or the trial belongs in --formula"
    if not (any(varies) or has_varying_lotteries):
        if not names:
            varied = "probabilities" if problems.amounts is None else "amounts and probabilities"
            raise InputError(f"the {varied} never vary within a menu, so no choice is better")
        raise InputError(
            f"the {cause} within a menu, so the model cannot tell a menu's alternatives apart. "
            f"Give --features that describe the alternatives. {advice}"
        )
    if not names:
        return []
    effect = (
        "which only shifts the beliefs about all of its alternatives together"
        if any(varies)
        else "so only the choices between lotteries are informative"
    )
    return [f"The {cause} within a menu, {effect}. {advice}."]
