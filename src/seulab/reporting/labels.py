"""The names by which readers see parameters and metrics."""

import re

from seulab.intervals import format_level
from seulab.model.labels import get_parameter_label

_METRICS = {
    "bias": "Bias",
    "rmse": "RMSE",
    "coverage": "Coverage",
    "width": "90% width",
    "contraction": "Contraction",
    "prior_bias": "Prior bias",
    "prior_rmse": "Prior RMSE",
    "prior_coverage": "Prior coverage",
    "prior_width": "Prior width",
    "family": "Parameter",
    "p_value": "p",
    "chi_squared": "χ²",
    "df": "df",
    "q50": "Median",
    "sd": "SD",
    "rhat": "R-hat",
    "ess_bulk": "Bulk ESS",
    "ess_tail": "Tail ESS",
    "condition": "Condition",
    "parameter": "Parameter",
    "mean": "Mean",
}


def get_label(name: str) -> str:
    """Return ``δ₁`` for ``delta[1]``, ``RMSE`` for ``rmse``, and other text as it is."""
    if name not in _METRICS and re.fullmatch(r"q\d{2,}", name):
        return format_level(float(f"0.{name[1:]}"))
    return _METRICS.get(name) or get_parameter_label(name)
