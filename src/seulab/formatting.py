"""Format numbers with the precision that their errors support."""

import math
from collections.abc import Iterable, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal, localcontext

#: The 95% quantile of the standard normal: the half-width of a central 90% interval, in SDs.
Z90 = 1.645
#: Significant digits beyond these are floating-point error, and must not move a bound.
_BOUND_PRECISION = 12


def format_significant(value: float, digits: int = 3) -> str:
    """Format `value` to `digits` significant digits, in fixed-point notation."""
    if not math.isfinite(value):
        return "n/a"
    rounded = round(value, _count_decimals(value, digits))
    return _format_fixed_point(value, _count_decimals(rounded, digits))


def format_with_error(value: float, error: float) -> str:
    """Format ``value ± error`` to the first digit of `error`, or its second if the first is 1."""
    if not (math.isfinite(value) and math.isfinite(error) and error > 0):
        return format_significant(value)
    if error < 1e-6:  # The value is exact up to floating-point error.
        return format_significant(round(value, 6))
    decimals = min(_count_decimals(error / 2, 1), 4)
    return f"{_format_fixed_point(value, decimals)} ± {_format_fixed_point(error, decimals)}"


def format_lower_bound(value: float, format_spec: str) -> str:
    """Format `value` rounded toward -infinity: for "at least", a minimum or a range's low end.

    `format_spec` is a precision and a type, such as ".2f", ",.0f", ".1%" or ".2g".
    """
    return _format_bound(value, format_spec, ROUND_FLOOR)


def format_upper_bound(value: float, format_spec: str) -> str:
    """Format `value` rounded toward +infinity: for "at most", a maximum or a range's high end.

    `format_spec` is as in `format_lower_bound`.
    """
    return _format_bound(value, format_spec, ROUND_CEILING)


def format_range(values: Iterable[float], format_spec: str = ".2f") -> str:
    """Format the range of `values`, rounded outward so that it contains all of them."""
    ordered = sorted(values)
    lower = format_lower_bound(ordered[0], format_spec)
    upper = format_upper_bound(ordered[-1], format_spec)
    return lower if lower == upper else f"{lower} to {upper}"


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return a line for each of `rows`, with its cells left-aligned in columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]


def _format_bound(value: float, format_spec: str, rounding: str) -> str:
    if math.isnan(value):
        return "n/a"
    with localcontext(rounding=rounding):
        return format(Decimal(f"{value:.{_BOUND_PRECISION}g}"), f"z{format_spec}")


def _count_decimals(value: float, digits: int) -> int:
    """Return the number of decimals, from 0 to 8, that gives `digits` significant digits."""
    return min(8, max(0, digits - 1 - math.floor(math.log10(abs(value) or 1))))


def _format_fixed_point(value: float, decimals: int) -> str:
    return f"{round(value, decimals) + 0:,.{decimals}f}"  # Adding 0 turns -0.0 into 0.0.
