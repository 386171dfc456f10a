"""The user's options for reading a table."""

import itertools
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from seulab.data.factors import ID_FACTORS
from seulab.data.problems import MAX_CONSEQUENCES, MAX_FEATURES
from seulab.data.readers.filter_syntax import RowFilter
from seulab.data.trials import POSITION, TRIAL
from seulab.errors import format_suggestion
from seulab.settings import ONE_OR_MANY, Settings

AMBIGUITY, COUNT = "ambiguity", "count"
ROLES = (
    *("problem", "chosen", "alternative", *ID_FACTORS),
    *("available", POSITION, TRIAL, AMBIGUITY, COUNT),
)
#: The value of `amounts` for a table whose columns x1, x2, ... are not amounts.
NO_AMOUNTS = ("none",)


def _split_names(value: object) -> object:
    return [*filter(None, map(str.strip, value.split(",")))] if isinstance(value, str) else value


def parse_feature_name(feature: str) -> tuple[str, bool]:
    """Return a feature's name, and whether it is written as C(name), which declares categories."""
    match = re.fullmatch(r"C\((.+)\)", feature)
    return (match[1].strip(), True) if match else (feature, False)


#: A list of names, or one comma-separated string.
Names = Annotated[tuple[str, ...], BeforeValidator(_split_names)]


class ReaderOptions(Settings):
    """The layout of a table, where its column names do not determine it."""

    consequences: int | None = Field(None, ge=2, le=MAX_CONSEQUENCES)
    features: Annotated[Names, Field(max_length=MAX_FEATURES)] = ()
    #: The columns of a lottery's probabilities, worst first, if not p1, p2, ...
    probabilities: Names = ()
    #: The column of each probability's amount, if not x1, x2, ...; or `NO_AMOUNTS`.
    amounts: Names = ()
    #: Numeric columns, constant within each subject and condition, that may predict log alpha.
    predictors: Names = ()
    #: The column name for any of `ROLES`, if it differs from the role.
    columns: dict[str, str] = {}
    #: For a table with a row per trial: its mapping, or the path of a mapping file.
    wide: Path | dict[str, Any] | None = None
    sheet: str | None = None
    #: A regular expression whose named groups are columns, with values from each file's path.
    path_pattern: str | None = None
    #: Comparisons, such as ``task=choice``, all of which a row must match.
    filter: Annotated[tuple[str, ...], ONE_OR_MANY] = ()
    #: The id of a long table's "none of these" alternative.
    outside_option: Annotated[str, BeforeValidator(str), Field(min_length=1)] | None = None

    @field_validator("filter")
    @classmethod
    def _validate_filters(cls, filters: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(str(RowFilter.parse(text)) for text in filters)

    @field_validator("path_pattern")
    @classmethod
    def _validate_path_pattern(cls, pattern: str | None) -> str | None:
        try:
            if pattern is None or re.compile(pattern).groupindex:
                return pattern
            cause = "it has no named group"
        except re.PatternError as error:
            cause = str(error)
        raise ValueError(
            rf"expected a pattern like 'sub-(?P<subject>\d+)', got '{pattern}': {cause}"
        )

    @field_validator("columns")
    @classmethod
    def _validate_roles(cls, columns: dict[str, str]) -> dict[str, str]:
        for role in columns.keys() - set(ROLES):
            raise ValueError(f"unknown role '{role}'; {format_suggestion(role, ROLES)}")
        return columns

    @property
    def feature_columns(self) -> tuple[str, ...]:
        """The names in `features`, without any C()."""
        return tuple(parse_feature_name(feature)[0] for feature in self.features)

    @property
    def used_names(self) -> tuple[str, ...]:
        """The columns to which these options give a meaning."""
        lists = (self.feature_columns, self.probabilities, self.amounts, self.predictors)
        return tuple(itertools.chain(*lists, self.columns.values()))

    def get_column_name(self, role: str) -> str:
        """Return the name of the column that has `role`."""
        return self.columns.get(role, role)
