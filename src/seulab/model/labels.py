"""The names by which readers see models and parameters."""

import re
from collections.abc import Iterable

from seulab.model.registry import PARAMETERS

_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def format_model_label(name: str, include: Iterable[str]) -> str:
    """Return a model's name with its included components, as in ``m_1 + lapse``."""
    return " + ".join((name, *include))


def get_parameter_label(name: str) -> str:
    """Return ``δ₁`` for ``delta[1]``, and text that names no parameter as it is."""
    family, bracket, index = name.partition("[")
    if family not in PARAMETERS:
        return name
    parameter = PARAMETERS[family]
    if len(parameter.dims) == 1 and re.fullmatch(r"\d+]", index):
        return parameter.label + index[:-1].translate(_SUBSCRIPTS)
    return parameter.label + bracket + index
