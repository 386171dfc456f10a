"""The sentences on a fit's predictive checks. The table of an earlier release has no causes."""

import math

lazy import pandas as pd

from seulab.data import factors
from seulab.data.trials import MENU_SIZE, TRIAL
from seulab.diagnostics import term_checks
from seulab.diagnostics.column_order import COLUMN_ORDER
from seulab.diagnostics.predictive_checks import REPEATS_LABEL
from seulab.formatting import format_significant
lazy from seulab.workflows.fit.contents import FitContents

VERDICTS = frozendict({True: "FAILS", False: "passes"})
_ESTIMATE_TEMPLATES = {
    term_checks.UTILITIES: "utility {effect:+.2f}",
    term_checks.UTILITY_SD: "SD {effect:.2f}",
    term_checks.POSITION: "log odds {effect:+.2f}",
    term_checks.REPEATS: "correlation {effect:.2f}",
    term_checks.LAPSE: "lapse rate {effect:.1%}",
    MENU_SIZE: "α × {effect:.2f} per alternative",
    TRIAL: "α × {effect:.2f}, first to last",
    factors.CONDITION: "α × {effect:.2f}",
    term_checks.WEIGHTING: "Prelec exponent {effect:.2f}",
    term_checks.LOSS_AVERSION: "λ {effect:.2f}",
    term_checks.AMBIGUITY: "a {effect:+.2f}",
    COLUMN_ORDER: "log-likelihood {observed:+,.0f} if reversed",
}
#: Below this change of log alpha, the sentence on a value term calls it small.
_MIN_ALPHA_CHANGE = 0.05


def format_data_warnings(result: FitContents) -> list[str]:
    """Return what suggests that the table was misread, which precedes all estimates."""
    failures = _select_failures(result.checks)
    return [
        "THE PROBABILITY COLUMNS FIT FAR BETTER REVERSED: the log-likelihood would rise by "
        f"{row['observed']:,.0f}. They are read as worst consequence first. If yours are best "
        f"first, the numbers below are wrong: refit {row['option']}."
        for _, row in failures[failures["cause"] == COLUMN_ORDER].iterrows()
    ]


def format_failed_checks(result: FitContents) -> list[str]:
    """Return a sentence for each cause and each general check that fails, strongest cause first."""
    failures = _select_failures(result.checks)
    if (failures["cause"] == COLUMN_ORDER).any():
        return []  # Any other failure follows from that one.
    aimed = failures[failures["cause"] != ""].sort_values("p_value", kind="stable")
    findings = [
        f"{_format_finding(row)}.{f' Refit {row["option"]}.' if row['option'] else ''}"
        for _, row in aimed.drop_duplicates("cause").iterrows()
    ]
    general = failures[failures["cause"] == ""]
    if (aimed["cause"] == term_checks.REPEATS).any():
        general = general[general["check"] != REPEATS_LABEL]
    for check, rows in general.groupby("check", sort=False):
        findings.append(f"{str(check).lower()} ({'; '.join(_format_fractions(rows))}).")
    lines = [f"The model fails a predictive check: {finding}" for finding in findings]
    if len(lines) > 1 and len(aimed):
        lines.append("One omitted term can fail several checks, so address the first one first.")
    return lines


def split_checks(checks: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the checks with a cause, and the general ones."""
    has_cause = _add_causes(checks)["cause"] != ""
    return checks[has_cause], checks[~has_cause]


def describe_aimed_checks(aimed: pd.DataFrame) -> pd.DataFrame:
    """Return the checks with a cause as text, for the report."""
    rows = [
        {
            "Check": f"{row['check']} ({row['group']})",
            "Result": VERDICTS[row["fails"]],
            "Estimate": _ESTIMATE_TEMPLATES[row["cause"]].format_map(row),
            "p": "< 0.0001" if row["p_value"] < 1e-4 else f"{row['p_value']:.4f}",
            "Fails below": f"{row['threshold']:.4f}",
        }
        for row in aimed.to_dict("records")
    ]
    return pd.DataFrame(rows)


def _add_causes(checks: pd.DataFrame) -> pd.DataFrame:
    return checks if "cause" in checks else checks.assign(cause="")


def _select_failures(checks: pd.DataFrame) -> pd.DataFrame:
    return _add_causes(checks)[checks["fails"]]


def _format_fractions(rows: pd.DataFrame) -> list[str]:
    return [
        f"{row['group']}: {row['observed']:.1%} observed, {row['q50']:.1%} predicted"
        for _, row in rows.iterrows()
    ]


def _format_finding(row: pd.Series) -> str:
    """Return the cause, size and direction of a failed check."""
    effect, group = row["effect"], row["group"]
    size = format_significant(abs(effect), 2)
    match row["cause"]:
        case term_checks.UTILITIES:
            return (
                f"utilities differ. Middle consequences are worth about {size} "
                f"{'more' if effect > 0 else 'less'} to {group} than to the rest, on the scale "
                "from 0 to 1, which can look like a difference in α"
            )
        case term_checks.UTILITY_SD:
            return (
                f"utilities vary between {group}. Those of middle consequences have an SD of about "
                f"{size}, on the scale from 0 to 1, which can look like a difference in α"
            )
        case term_checks.POSITION:
            return (
                f"there is a position bias {'toward' if effect > 0 else 'against'} {group}. It "
                f"{'multiplies' if effect > 0 else 'divides'} an alternative's odds of being "
                f"chosen by about {format_significant(math.exp(min(abs(effect), 20)), 2)}"
            )
        case term_checks.REPEATS:
            return (
                f"repeats of a menu agree too often. Their correlation is about {size}, so the "
                "intervals are too narrow"
            )
        case term_checks.LAPSE:
            return (
                "far worse alternatives are chosen too often, as if about "
                f"{format_significant(100 * effect, 2)}% of choices were random. That lowers α"
            )
        case factors.CONDITION:
            return (
                f"sensitivity differs by condition. In {group}, α is about {size} times what the "
                "formula gives it against the rest"
            )
        case term_checks.WEIGHTING:
            return (
                "probabilities are weighted. Unlikely best and worst consequences count for "
                f"{'more' if effect < 1 else 'less'} than their probabilities, as with a Prelec "
                f"exponent of about {size}, where 1 is expected utility{_format_alpha_change(row)}"
            )
        case term_checks.LOSS_AVERSION:
            return (
                f"losses count for about {size} times as much as gains of the same size"
                f"{_format_alpha_change(row)}"
            )
        case term_checks.AMBIGUITY:
            return (
                f"lotteries with hidden odds are {'avoided' if effect > 0 else 'sought'}, as with "
                f"an ambiguity aversion of about {format_significant(effect, 2)}"
                f"{_format_alpha_change(row)}"
            )
    variable, scope = {
        MENU_SIZE: ("menu size", "for each further alternative"),
        TRIAL: ("trial number", "from the first trial to the last"),
    }[row["cause"]]
    return (
        f"sensitivity {'rises' if effect > 1 else 'falls'} with {variable}. α is multiplied by "
        f"about {format_significant(effect, 3 if 0.9 < effect < 1.1 else 2)} {scope}"
    )


def _format_alpha_change(row: pd.Series) -> str:
    change = "little"
    if abs(math.log(row["alpha_ratio"])) > _MIN_ALPHA_CHANGE:
        change = f"by a factor of about {format_significant(row['alpha_ratio'], 2)}"
    return f". A model with that would change α {change}"
