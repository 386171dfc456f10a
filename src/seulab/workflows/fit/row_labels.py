"""Labels for a fit's cells and ratios that say what each name is: a subject or a condition."""

import re
from functools import reduce

import pandas as pd

from seulab.data.factors import CONDITION, SUBJECT
from seulab.diagnostics.ratios import OMEGA_RATIO
from seulab.workflows.fit.schema import TYPICAL_SUFFIX
lazy from seulab.workflows.fit.contents import FitContents


def format_label(factor_name: str, level: str) -> str:
    """Return ``subject 6`` for the level ``6``, unless it already says what it is."""
    return level if level.lower().startswith(factor_name) else f"{factor_name} {level}"


def format_cell_labels(cells: pd.DataFrame) -> pd.Series:
    """Return labels such as ``subject 6, condition 2``. Earlier fits have only the `name`."""
    parts = [
        cells[name].map(lambda level, name=name: format_label(name, level))
        for name in (SUBJECT, CONDITION)
        if name in cells
    ]
    return reduce(lambda left, right: left + ", " + right, parts) if parts else cells["name"]


def format_ratio_labels(result: FitContents) -> dict[str, str]:
    """Return each ratio's label by its stored one. Numeric levels are named, as ``condition 2``."""
    factor_name, pairs = _list_level_pairs(result)
    labels = {}
    for label in result.ratios["ratio"]:
        if label in pairs and not all(any(map(str.isalpha, side)) for side in pairs[label]):
            labels[label] = " / ".join(format_label(factor_name, side) for side in pairs[label])
        elif label.endswith(TYPICAL_SUFFIX) and factor_name == SUBJECT:
            labels[label] = format_label(SUBJECT, label)
        else:
            labels[label] = label
    return labels


def is_population_ratio(result: FitContents, label: str) -> bool:
    """Return whether the stored `label` is of a coefficient that describes a population."""
    alpha = result.record.get("variation", {}).get("alpha", {"groups": []})
    if SUBJECT not in alpha["groups"] or label == OMEGA_RATIO:
        return False
    factor_name, pairs = _list_level_pairs(result)
    return label not in pairs or any(variable == factor_name for variable, _ in alpha["terms"])


def _list_level_pairs(result: FitContents) -> tuple[str, dict[str, tuple[str, str]]]:
    """Return the factor whose levels the ratios compare, and each ratio's sides by its label."""
    name = CONDITION if CONDITION in result.cells else SUBJECT
    levels, pairs = set(result.cells.get(name, ())), {}
    for label in result.ratios["ratio"]:
        for match in re.finditer(" / ", label):  # A level may contain the separator.
            if levels.issuperset(sides := (label[: match.start()], label[match.end() :])):
                pairs[label] = sides
    return name, pairs
