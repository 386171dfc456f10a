"""Central intervals at any level, and the names of the columns that hold their bounds."""

from typing import Any

DEFAULT_LEVEL = 0.9
MIN_LEVEL, MAX_LEVEL = 0.5, 0.999


def get_bound_probabilities(level: float) -> tuple[float, float]:
    """Return the probabilities of the lower and upper bounds: 0.05 and 0.95 at `level` 0.9."""
    return round((1 - level) / 2, 9), round((1 + level) / 2, 9)


def format_quantile_name(probability: float) -> str:
    """Return the column name of a quantile: ``q05`` for 0.05, and ``q975`` for 0.975."""
    return "q" + f"{probability:.9f}".removeprefix("0.").rstrip("0").ljust(2, "0")


def get_bound_names(level: float) -> tuple[str, str]:
    """Return the column names of the lower and upper bounds at `level`."""
    lower, upper = map(format_quantile_name, get_bound_probabilities(level))
    return lower, upper


def get_bounds(table: Any, level: float, prefix: str = "") -> tuple[Any, Any]:
    """Return the lower and upper bounds in a table or a row, whose names start with `prefix`."""
    lower, upper = get_bound_names(level)
    return table[prefix + lower], table[prefix + upper]


def get_stored_quantiles(level: float) -> dict[str, float]:
    """Return each stored probability by column name: the three fixed ones, then `level`'s."""
    probabilities = 0.05, 0.5, 0.95, *get_bound_probabilities(level)
    return {format_quantile_name(probability): probability for probability in probabilities}


def format_level(level: float) -> str:
    """Return `level` as a percentage, as in ``95%`` or ``97.5%``."""
    return f"{100 * level:.9g}%"
