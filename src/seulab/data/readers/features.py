"""Read features that may be text, and code those as dummies."""

import shlex
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from seulab.arrays import BoolArray, FloatArray
from seulab.data.choice_data import OUTSIDE_OPTION_NAME, ChoiceData
from seulab.data.problems import MAX_FEATURES
from seulab.data.readers.long_table import LongTable, sort_naturally
from seulab.data.readers.options import parse_feature_name
from seulab.data.readers.raw_table import RawTable, validate_table_size
from seulab.errors import InputError, format_suggestion

_MAX_LEVELS_LISTED = 6


class CodedFeatures(NamedTuple):
    """The features of the uncertain rows, with a level index for each text feature."""

    names: tuple[str, ...]
    values: FloatArray
    #: The levels of each text feature. The first is the reference, and has no dummy.
    levels: dict[str, tuple[str, ...]]

    def expand_dummies(self, rows: np.ndarray) -> pd.DataFrame:
        """Return the numeric features of `rows`, with a dummy named NAME=LEVEL for each level."""
        columns = {}
        for name, values in zip(self.names, self.values[rows].T, strict=True):
            if name not in self.levels:
                columns[name] = values + 0.0
                continue
            validate_table_size(len(rows), len(columns) + len(self.levels[name]))
            for index, level in enumerate(self.levels[name][1:], 1):
                columns[f"{name}={level}"] = (values == index).astype(float)
        return pd.DataFrame(columns, index=range(len(rows)))


def is_categorical(
    table: RawTable, feature: str, columns: list[str], is_used: BoolArray, fitted: ChoiceData | None
) -> bool:
    """Return whether `feature`, whose values are in `columns`, is coded as dummies."""
    name, is_declared = parse_feature_name(feature)
    if fitted is not None:
        return name in fitted.feature_levels
    filled = [column for column in columns if not table.find_missing(column)[is_used].all()]
    return is_declared or (bool(filled) and all(table.is_text(c, is_used) for c in filled))


def format_category_advice(name: str, fitted: ChoiceData | None) -> str:
    """Return what an error about text in the numeric feature `name` ends with."""
    return f". If this feature has categories, name it 'C({name})'" * (fitted is None)


def code_features(
    table: LongTable, is_uncertain: BoolArray, fitted: ChoiceData | None
) -> CodedFeatures:
    """Validate the features of the rows in `is_uncertain`. The outside option's are all 0."""
    is_described = is_uncertain & ~table.is_outside
    features = table.features if is_described.any() else {}
    is_missing = {name: pd.isna(values) & is_described for name, values in features.items()}
    is_blank = is_described & np.all([*is_missing.values()], axis=0)
    if not features:
        table.reject_rows(
            is_blank,
            lambda i: (
                "it has no probabilities; for an uncertain alternative, give --features"
                + _format_outside_advice(table, i, is_blank)
            ),
        )
    table.reject_rows(
        np.any([*is_missing.values()], axis=0),
        lambda i: (
            f"the feature '{next(name for name, mask in is_missing.items() if mask[i])}' is empty"
            + _format_outside_advice(table, i, is_blank)
        ),
    )
    columns, levels = {}, {}
    for name, values in features.items():
        if isinstance(values, pd.Categorical):
            levels[name] = _find_levels(table, name, is_described, fitted)
            values = pd.Index(levels[name]).get_indexer(values.categories)[values.codes]
        columns[name] = np.where(is_described, values, 0)
    if (is_uncertain & table.is_outside).any():
        columns[OUTSIDE_OPTION_NAME] = table.is_outside
    matrix = np.array([*columns.values()], float).reshape(-1, len(is_uncertain)).T
    return CodedFeatures(tuple(columns), matrix[is_uncertain], levels)


def align_features(features: pd.DataFrame, fitted: ChoiceData) -> pd.DataFrame:
    """Return `features` with the columns of `fitted`, or raise if the two differ."""
    names = set(features) - {OUTSIDE_OPTION_NAME}
    if OUTSIDE_OPTION_NAME in features and OUTSIDE_OPTION_NAME not in fitted.feature_names:
        raise InputError("the table has an outside option, but the fit estimated none")
    if names and names != set(fitted.feature_names) - {OUTSIDE_OPTION_NAME}:
        raise InputError(
            f"the table's features are {', '.join(features)}, but the fit's are "
            f"{', '.join(fitted.feature_names) or 'absent'}"
        )
    return features.reindex(columns=fitted.feature_names, fill_value=0.0)


def format_level_notes(feature_levels: Mapping[str, tuple[str, ...]]) -> list[str]:
    """Return a note on the coding of each text feature."""
    return [
        f"The feature {name} is coded as dummies for {', '.join(others[:_MAX_LEVELS_LISTED])}"
        + f" and {len(others) - _MAX_LEVELS_LISTED} more" * (len(others) > _MAX_LEVELS_LISTED)
        + f", against {reference}."
        for name, (reference, *others) in feature_levels.items()
    ]


def _find_levels(
    table: LongTable, name: str, is_described: BoolArray, fitted: ChoiceData | None
) -> tuple[str, ...]:
    labels = table.features[name]
    assert isinstance(labels, pd.Categorical)
    if fitted is not None:
        known = fitted.feature_levels[name]
        table.reject_rows(
            is_described & ~labels.isin(known),
            lambda i: (
                f"{name} is '{labels[i]}', a level that the fit's table did not have; "
                f"{format_suggestion(labels[i], known)}"
            ),
        )
        return known
    levels = sort_naturally(labels[is_described]).categories
    if not 1 < len(levels) <= MAX_FEATURES:
        raise InputError(
            f"the text feature '{name}' needs 2 to {MAX_FEATURES} levels, but has {len(levels):,}"
        )
    table.reject_rows(
        is_described & labels.isin(levels[levels.str.casefold().duplicated()]),
        lambda i: (
            f"{name} '{labels[i]}' differs from another level only in letter case; spell them "
            "alike if they are the same, or rename one"
        ),
    )
    return tuple(levels)


def _format_outside_advice(table: LongTable, index: int, is_blank: BoolArray) -> str:
    """Suggest the outside option if the row at `index` is of an always blank alternative."""
    if not is_blank[index] or is_blank.all() or table.is_outside.any() or table.is_wide:
        return ""
    label = "none"
    if (ids := table.ids.get("alternative")) is not None:
        label = ids[index]
        if not is_blank[np.asarray(ids == label)].all():
            return ""
    return (
        f". If the row is a 'none of these' alternative, use --outside-option {shlex.quote(label)}"
    )
