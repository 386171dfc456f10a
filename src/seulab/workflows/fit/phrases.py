"""Phrases that the sentences on a fit share."""

import math
from collections.abc import Iterable

lazy import pandas as pd

from seulab.formatting import format_significant
from seulab.intervals import DEFAULT_LEVEL, get_bounds


def format_interval(
    row: pd.Series, prefix: str = "", *, level: float = DEFAULT_LEVEL, percent: bool = False
) -> str:
    """Format the median and the interval at `level`, from the entries of `row` after `prefix`."""
    bounds = get_bounds(row, level, prefix)
    format_number = "{:.0%}".format if percent else format_significant
    median, lower, upper = map(format_number, (row[f"{prefix}q50"], *bounds))
    return median if math.isclose(*bounds) else f"{median} ({lower} to {upper})"


def join_words(words: Iterable[str], max_count: int | None = None) -> str:
    """Return ``a, b and c``, with a count in place of the words after the first `max_count`."""
    items = list(words)
    if max_count is not None and len(items) > max_count + 1:
        items[max_count:] = [f"{len(items) - max_count:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def capitalize_first(text: str) -> str:
    """Capitalise the first letter of `text`, and leave the others as they are."""
    return text[:1].upper() + text[1:]


def format_amount(amount: float) -> str:
    """Format an amount of the user's table in full."""
    return f"{amount:z,.10g}"
