"""A bound in prose is rounded away from its claim."""

import ast
import math
import re
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from analysis import tables
from analysis.sentences import describe_convergence
from seulab.formatting import format_lower_bound, format_range, format_upper_bound

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "index.qmd", *ROOT.glob("foundations/*.qmd"), *ROOT.glob("case_studies/*.qmd")]
MODULES = [
    *ROOT.glob("src/seulab/site/*.py"),
    *ROOT.glob("analysis/*.py"),
    ROOT / "src/seulab/workflows/recover/report.py",
]

#: By formatter: a pattern for the end of the text before a bound, and one for its expression.
BOUND_PATTERNS = {
    "format_lower_bound": (
        r"at least|over|above|(no|not) less than|(?<!no )(?<!not )more than|as low as",
        r"\.min\(\)|^min\(|lowest|least",
    ),
    "format_upper_bound": (
        r"at most|within|under|below|up to|(no|not) more than|(?<!no )(?<!not )less than",
        r"\.max\(\)|^max\(|worst_rhat|largest",
    ),
}
ROUNDING_PATTERN = re.compile(
    r":,?\.\d+[fg%]|\b(round|format_significant|str|format_\w+_bound)\(|\.(without_error|percent)\b"
)


def parse_number(text):
    return Fraction(text.replace(",", "").removesuffix("%")) / (100 if "%" in text else 1)


@pytest.mark.parametrize(
    ("value", "format_spec", "expected_lower", "expected_upper"),
    [
        (0.948, ".0%", "94%", "95%"),
        (0.95, ".0%", "95%", "95%"),
        (0.29, ".0%", "29%", "29%"),
        (0.07, ".0%", "7%", "7%"),
        (0.1 + 0.2, ".2f", "0.30", "0.30"),
        (1 - 0.93, ".2f", "0.07", "0.07"),
        (0.99999, ".1%", "99.9%", "100.0%"),
        (1.0100001, ".3f", "1.010", "1.011"),
        (-0.001, ".2f", "-0.01", "0.00"),
        (1399.6, ",.0f", "1,399", "1,400"),
        (0.04996, ".2g", "0.049", "0.050"),
        (3.456e-30, ".2g", "3.4e-30", "3.5e-30"),
        (np.float32(0.5), ".1f", "0.5", "0.5"),
        (math.inf, ".3f", "Infinity", "Infinity"),
        (math.nan, ".3f", "n/a", "n/a"),
    ],
)
def test_bounds_match_known_values(value, format_spec, expected_lower, expected_upper):
    assert format_lower_bound(value, format_spec) == expected_lower
    assert format_upper_bound(value, format_spec) == expected_upper


def test_bounds_equal_the_exact_floor_and_ceiling_despite_floating_point_error():
    rng = np.random.default_rng(0)
    for _ in range(5000):
        exact = Fraction(int(rng.integers(-(10**6), 10**6)), 10 ** int(rng.integers(9)))
        value = float(exact) * (1 + int(rng.integers(-4, 5)) * 2.0**-52)
        precision, format_type = int(rng.integers(5)), rng.choice(["f", "%"])
        step = Fraction(1, 10**precision * (100 if format_type == "%" else 1))
        format_spec = f",.{precision}{format_type}"
        assert parse_number(format_lower_bound(value, format_spec)) == exact // step * step
        assert parse_number(format_upper_bound(value, format_spec)) == -(-exact // step) * step


def test_format_range_rounds_outward():
    assert format_range([0.811, 0.706, 0.75], ".0%") == "70% to 82%"
    assert format_range([0.201, 0.202]) == "0.20 to 0.21"
    assert format_range([0.3, 0.1 + 0.2]) == "0.30"


def test_diagnostics_round_toward_the_worse_value():
    record = {"key": "a", "task": "recovery", "engine": "jax", "n_fits": 3000, "n_unconverged": 1}
    record |= {"n_failed": 0, "n_retried": 1, "n_with_divergences": 0}
    record |= {"worst_rhat": 1.0101, "lowest_ess": 399.6}
    uniformity = pd.DataFrame({"p_value": [0.024999, 0.5]}, ["alpha", "log_lik"])
    conditions = {"main": SimpleNamespace(record=record, uniformity_tests=uniformity)}
    assert "at least 99.9% converged" in describe_convergence(conditions)
    row = tables.tabulate_diagnostics(conditions).iloc[0]
    assert (row["Worst R-hat"], row["Lowest ESS"]) == ("1.011", "399")
    row = tables.tabulate_uniformity(conditions).iloc[0]
    assert (row["Smallest p"], row["Bonferroni p"]) == ("0.0249", "0.049")


def extract_python_fields(source):
    """Yield the preceding text and the expression of each f-string field in `source`."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.JoinedStr):
            for previous, field in pairwise([ast.Constant(""), *node.values]):
                if isinstance(field, ast.FormattedValue):
                    text = previous.value if isinstance(previous, ast.Constant) else ""
                    yield text, ast.unparse(field)[1:-1]


def extract_page_fields(source):
    """Yield the same for each inline expression, and each f-string in a cell, of a page."""
    for cell in re.findall(r"^```\{python\}\n(.*?)^```", source, re.DOTALL | re.MULTILINE):
        yield from extract_python_fields(cell)
    yield from re.findall(r"([^`\n]*)`\{python\} ([^`]+)`", source)


def find_misrounded_bounds(fields):
    """Return the expressions that round a bound without the formatter for its direction."""
    return [
        expression
        for text, expression in fields
        for formatter, (phrase, extremum) in BOUND_PATTERNS.items()
        if re.search(rf"\b({phrase}) $", text, re.IGNORECASE) or re.search(extremum, expression)
        if ROUNDING_PATTERN.search(expression) and formatter not in expression
        if not expression.startswith("str(estimate_mean(")  # A mean of extrema is not a bound.
    ]


@pytest.mark.parametrize(
    ("source", "expected_count"),
    [
        ('At least `{python} f"{x:.0%}"`.', 1),
        ('at least `{python} format_upper_bound(x, ".0%")`', 1),
        ("no more than `{python} format_significant(x)`", 1),
        ("within `{python} estimate.without_error`", 1),
        ('the smallest p is `{python} f"{p.min():.2g}"`', 1),
        ('```{python}\nf"up to {x:.2f}"\n```', 1),
        ('at least `{python} format_lower_bound(x.min(), ".0%")`', 0),
        ('no more than `{python} format_upper_bound(x, ".2f")`', 0),
        ('over `{python} design.cell_count` cells, about `{python} f"{x:.2f}"`', 0),
    ],
)
def test_the_scan_detects_misrounded_bounds(source, expected_count):
    assert len(find_misrounded_bounds(extract_page_fields(source))) == expected_count


@pytest.mark.parametrize(
    "path",
    sorted(PAGES + MODULES),
    ids=lambda path: f"{path.parent.name}/{path.name}" if path.suffix == ".py" else path.name,
)
def test_no_page_or_helper_misrounds_a_bound(path):
    extract_fields = extract_page_fields if path.suffix == ".qmd" else extract_python_fields
    assert find_misrounded_bounds(extract_fields(path.read_text(encoding="utf-8"))) == []
