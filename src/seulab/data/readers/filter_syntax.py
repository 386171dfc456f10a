"""Parse a row filter, such as ``task=choice`` or ``rt>=0.2``. This imports no pandas."""

import math
import re
from contextlib import suppress
from typing import NamedTuple, Self

from seulab.errors import InputError

_PATTERN = re.compile(r"\s*([^=<>!]*[^=<>!\s])\s*(==|!=|<=|>=|=|<|>)\s*(.*?)\s*", re.DOTALL)


class RowFilter(NamedTuple):
    """A comparison of a column with a value."""

    column: str
    #: One of =, !=, <, <=, > and >=.
    operator: str
    #: For = and !=, a comma-separated list, in which an empty entry is a missing value.
    value: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `text`, or raise `InputError`."""
        if not (match := _PATTERN.fullmatch(text)):
            raise InputError(
                f"expected a comparison like task=choice, task!=practice or rt>0.2, got '{text}'"
            )
        row_filter = cls(match[1], match[2].replace("==", "="), match[3])
        if re.search(r"(\s(and|or|AND|OR)\s|[&|]).*[=<>]", row_filter.value):
            raise InputError(
                f"'{text}' has several comparisons; give a filter for each, and for any of "
                "several values write task=a,b"
            )
        if row_filter.is_numeric and math.isnan(parse_number(row_filter.value)):
            raise InputError(f"in '{text}', {match[2]} needs a number on its right")
        return row_filter

    @property
    def is_numeric(self) -> bool:
        """Whether the operator compares by order."""
        return "<" in self.operator or ">" in self.operator

    @property
    def values(self) -> list[str]:
        """The entries of `value`. One in quotes may contain commas."""
        entries = re.findall(r"""(?:^|,)\s*("[^"]*"|'[^']*'|[^,]*)\s*(?=,|$)""", self.value)
        return [re.sub(r"""^(["'])(.*)\1$""", r"\2", entry.strip()) for entry in entries]

    def __str__(self) -> str:
        return "".join(self)


def parse_number(text: str) -> float:
    """Return `text` as a number, or NaN if it is none."""
    with suppress(ValueError):
        return float(text.replace("_", "?"))  # Python reads 1_2 as 12.
    return math.nan
