"""Score the stored fits against each scenario's truth and target."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from analysis.safe_defaults import oracles
from analysis.safe_defaults.scenarios import SCENARIOS
from analysis.safe_defaults.simulations import MODELS
from seulab.formatting import Z90
from seulab.inference.options import OK
from seulab.site.estimates import Estimate, estimate_mean

FALSE_DIFFERENCES, POWER, COVERAGE, WIDTH = "False differences", "Power", "Coverage", "Width"
NOMINAL_ERROR_RATE = 0.1
MIN_COVERAGE = 0.85
MAX_POWER_LOSS = 0.1
MAX_WIDTH_RATIO = 1.25
MIN_CONVERGED_FRACTION = 0.98


class Comparison(NamedTuple):
    """One measure of one estimand in one scenario."""

    label: str
    measure: str
    scenario: str
    estimand: str = "alpha"
    #: False if the default model lacks the process that made the choices, or its prior doubts it.
    has_target: bool = True


COMPARISONS = {
    "group_utilities": Comparison(
        "Utilities differ by group", FALSE_DIFFERENCES, "group_utilities", "B / A"
    ),
    "condition_utilities": Comparison(
        "Utilities differ by condition", FALSE_DIFFERENCES, "condition_utilities", "B / A"
    ),
    "age": Comparison("Age has no effect", FALSE_DIFFERENCES, "paired", "age"),
    "null_b": Comparison("Paired, B equals A", FALSE_DIFFERENCES, "paired", "B / A"),
    "null_c": Comparison("Paired, C equals A", FALSE_DIFFERENCES, "paired", "C / A"),
    "power": Comparison("Paired, D is 1.5 times A", POWER, "paired", "D / A"),
    "repeats": Comparison("Dependent repeats", COVERAGE, "repeats"),
    "lapses": Comparison("5% lapses", COVERAGE, "lapses"),
    "position": Comparison("A position bonus", COVERAGE, "position"),
    "copies": Comparison("A copied first answer", COVERAGE, "copies", has_target=False),
    "shocks": Comparison("A persistent shock", COVERAGE, "shocks", has_target=False),
    "inattentive": Comparison("Inattentive subjects", COVERAGE, "inattentive", has_target=False),
    "frequent_lapses": Comparison("20% lapses", COVERAGE, "frequent_lapses", has_target=False),
    "none_moderate": Comparison("None of these, α = 12", WIDTH, "none_moderate"),
    "none_high": Comparison("None of these, α = 50", WIDTH, "none_high"),
}


class Scores:
    """The measures of the tables that `load_study` returns. Unconverged fits count too."""

    def __init__(self, tables: Mapping[str, pd.DataFrame]) -> None:
        self.tables = tables
        scenario = SCENARIOS["paired"]
        replicate_count = len(self.get_rows("power", "default"))
        statistics = oracles.compute_paired_t_statistics(scenario, replicate_count)
        threshold = stats.t.isf(NOMINAL_ERROR_RATE / 2, scenario.design.subject_count - 1)
        #: By replicate: whether the paired t test finds that alpha is higher in D than in A.
        self.t_test_detections = pd.Series(statistics[:, -1] > threshold, dtype=float)

    def get_rows(self, key: str, model: str) -> pd.DataFrame:
        """Return the fits of the comparison `key`, indexed by replicate."""
        comparison = COMPARISONS[key]
        table = self.tables[f"{comparison.scenario}-{model}"]
        return table[table["estimand"] == comparison.estimand].set_index("replicate")

    def estimate(self, key: str, model: str = "default") -> Estimate:
        """Return the measure of the comparison `key`. A width is relative to the preset's."""
        if COMPARISONS[key].measure != WIDTH:
            return estimate_mean(self._score_intervals(key, model))
        widths = [
            np.exp(rows["q95"]) - np.exp(rows["q05"])
            for rows in (self.get_rows(key, model), self.get_rows(key, "preset"))
        ]
        return _exponentiate(estimate_mean(np.log(widths[0] / widths[1])))

    def estimate_coverage(self, key: str, model: str, truth: float | None = None) -> Estimate:
        """Return the fraction of intervals that hold `truth`, by default the scenario's."""
        return estimate_mean(self._is_covered(key, model, truth))

    def estimate_relative_median(self, key: str, model: str) -> Estimate:
        """Return the geometric mean of the posterior median over the truth."""
        errors = self.get_rows(key, model)["q50"] - math.log(compute_truth(key))
        return _exponentiate(estimate_mean(errors))

    def estimate_interval_factor(self, key: str, model: str) -> Estimate:
        """Return the geometric mean of an interval's upper end over its lower end."""
        rows = self.get_rows(key, model)
        return _exponentiate(estimate_mean(rows["q95"] - rows["q05"]))

    def estimate_power_loss(self) -> Estimate:
        """Return the power of the paired t test less the default model's, on the same data."""
        return estimate_mean(self.t_test_detections - self._score_intervals("power", "default"))

    def compute_bound(self, key: str) -> float:
        """Return the target: a maximum for false differences and width, and else a minimum."""
        return {
            FALSE_DIFFERENCES: NOMINAL_ERROR_RATE,
            POWER: self.t_test_detections.mean() - MAX_POWER_LOSS,
            COVERAGE: MIN_COVERAGE,
            WIDTH: MAX_WIDTH_RATIO,
        }[COMPARISONS[key].measure]

    def meets_target(self, key: str) -> bool:
        """Return whether the default model does. Only false differences get a margin for error."""
        value, bound = round(self.estimate(key).value, 9), round(self.compute_bound(key), 9)
        if COMPARISONS[key].measure == FALSE_DIFFERENCES:
            variance = bound * (1 - bound) / len(self.get_rows(key, "default"))
            return value <= bound + Z90 * math.sqrt(variance)
        return value <= bound if COMPARISONS[key].measure == WIDTH else value >= bound

    def count_fits(self) -> pd.DataFrame:
        """Return the numbers of `fits`, and of `converged` ones, by scenario and model."""
        rows = {}
        for scenario in SCENARIOS:
            for model in MODELS:
                statuses = self.tables[f"{scenario}-{model}"].groupby("replicate")["status"].first()
                rows[scenario, model] = {"fits": len(statuses), "converged": (statuses == OK).sum()}
        return pd.DataFrame(rows).T.rename_axis(["scenario", "model"])

    def _score_intervals(self, key: str, model: str) -> pd.Series:
        measure = COMPARISONS[key].measure
        if measure == POWER:
            return (self.get_rows(key, model)["q05"] > 0).astype(float)
        is_covered = self._is_covered(key, model)
        return 1 - is_covered if measure == FALSE_DIFFERENCES else is_covered

    def _is_covered(self, key: str, model: str, truth: float | None = None) -> pd.Series:
        rows, log_truth = self.get_rows(key, model), math.log(truth or compute_truth(key))
        return ((rows["q05"] <= log_truth) & (log_truth <= rows["q95"])).astype(float)


def compute_truth(key: str) -> float:
    """Return the true ratio or alpha of the comparison `key`."""
    comparison = COMPARISONS[key]
    scenario = SCENARIOS[comparison.scenario]
    if comparison.estimand == "alpha":
        return oracles.compute_marginal_alpha(scenario) if scenario.shock_sd else scenario.alpha
    return scenario.last_condition_ratio if comparison.measure == POWER else 1


def _exponentiate(estimate: Estimate) -> Estimate:
    """Transform an estimate on the log scale, with its error by the delta method."""
    value = math.exp(estimate.value)
    return Estimate(value, value * estimate.error)
