"""The search for a size, and a plan's outputs, on curves whose answer is known."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from known_curves import KnownCurve, replace_simulations
from posteriors import FALSE_ALARM
from scipy import stats

import seulab
from seulab.cli import main
from seulab.planning.search import find_sample_size
from seulab.planning.targets import Target
from seulab.studies.study import Study

RISKY = {"model": "m_1", "design": {"N": 20, "K": 3, "S": 8}}
GROUPS = {"model": "auto", "design": {"N": 6, "K": 3, "S": 8, "cells": 4}}
WIDTH, RATIO = Target(parameter="delta", width=0.2), Target(ratio=2)


@pytest.fixture
def use_curve(monkeypatch):
    return partial(replace_simulations, monkeypatch)


@pytest.mark.parametrize("options", [{}, {"is_costly": True}, {"is_misleading": True}], ids=str)
@pytest.mark.parametrize("target", [WIDTH, RATIO], ids=["width", "power"])
def test_size_meets_its_target_and_is_within_15_percent_of_the_smallest(target, options):
    study, rng = Study.parse(RISKY), np.random.default_rng(0)
    ratios = []
    for seed, smallest_size in enumerate(np.exp(rng.uniform(np.log(30), np.log(1000), 40)).round()):
        curve = KnownCurve(target, smallest_size, seed, **options)
        ratios.append(find_sample_size(study, target, curve, 1000).size / smallest_size)
    # The bound fails 5% of the time. With an error of 5%, it adds over 15% in an eighth of plans.
    for count, rate in ((np.less(ratios, 1).sum(), 0.05), (np.greater(ratios, 1.15).sum(), 0.125)):
        assert stats.binom.sf(count - 1, len(ratios), rate) > FALSE_ALARM
    assert 1 < np.median(ratios) < 1.1


def test_false_positive_rate_removes_the_bias_of_the_approximation():
    null = find_sample_size(Study.parse(RISKY), RATIO, KnownCurve(RATIO, 50), 1000).false_positives
    # Uncorrected, it would be 0.16.
    assert abs(null.value - 0.1) < stats.norm.isf(FALSE_ALARM / 2) * null.standard_error < 0.055


@pytest.mark.parametrize("smallest_size", [1, 3, 5, 7])
def test_search_ends_at_small_sizes(smallest_size):
    size = find_sample_size(Study.parse(RISKY), WIDTH, KnownCurve(WIDTH, smallest_size), 1000).size
    assert max(smallest_size, 4) <= size <= max(smallest_size + 1, 4)


def test_plan_reports_target_beyond_max_size(use_curve):
    use_curve(800)
    result = seulab.plan(RISKY, parameter="delta", width=0.1, most=500)
    assert (result.size, result.design) == (None, None)
    assert "cannot be reached. 500 problems give" in str(result)


def test_plan_states_the_margin_that_few_replicates_add(use_curve):
    use_curve(100)
    assert "the margin for their error adds" in str(seulab.plan(RISKY, ratio=2, replicates=8))
    assert "the margin for their error adds" not in str(seulab.plan(RISKY, ratio=2))


def test_plan_does_not_recommend_size_from_unconverged_fits(tmp_path, capsys, use_curve):
    use_curve(1, unconverged_count=6)
    (path := tmp_path / "study.yaml").write_text(json.dumps(RISKY | {"replicates": 8}))
    assert main(["plan", str(path), "--width=delta=0.95", "--out", str(tmp_path / "plan")]) == 1
    printed, stored = capsys.readouterr().out, seulab.PlanResult.load(tmp_path / "plan")
    assert printed.startswith("THIS PLAN IS NOT RELIABLE: 6 of the 8 fits")
    assert printed.startswith(str(stored))
    assert stored.size == 4
    report = (tmp_path / "plan" / "report.html").read_text("utf-8")
    assert report.index("NOT RELIABLE") < report.index("The search ended at 4 problems")
    assert "se 4 problems" not in printed + report


def test_plan_returns_the_stored_result_with_or_without_out(tmp_path, use_curve):
    use_curve(12)
    keywords = {"ratio": 2, "within": True, "vary": "subjects", "level": 0.95}
    results = [seulab.plan(GROUPS, **keywords, out=out) for out in (None, tmp_path)]
    stored = seulab.PlanResult.load(tmp_path)
    assert list(stored.record.pop("files")) == ["curve.csv", "trade_off.csv", "design.json"]
    assert stored.record["false_positives"]["role"] == "null"
    for result in results:
        assert (result.record, result.design) == (stored.record, stored.design)
        assert (str(result), result.fit_command) == (str(stored), stored.fit_command)
        pd.testing.assert_frame_equal(result.curve, stored.curve)
        pd.testing.assert_frame_equal(result.trade_off, stored.trade_off)
    sentence = (
        f"{stored.size} subjects who each meet 2 conditions, with 6 problems per subject in each "
        "condition, for 80% power to detect a ratio of 2 in α with a 95% interval"
    )
    assert str(stored).startswith(f"Use {sentence}.")
    assert "does not state sigma, alpha_interaction_sd" in str(stored)
    report = (tmp_path / "report.html").read_text("utf-8")
    assert report.index(f"We will use {sentence}") < report.rindex("--out fit --level 0.95")


def test_trade_off_follows_the_curve_in_subjects_and_in_problems(use_curve):
    use_curve(30)
    result = seulab.plan(GROUPS, parameter="delta", width=0.2, vary="subjects")
    subjects, problems, value = result.trade_off.to_numpy().T
    assert len(set(subjects)) == len(set(problems)) == 5
    expected = KnownCurve(WIDTH, 30).compute_value(subjects * problems / 6)
    last = result.curve.iloc[-1]
    tolerance = stats.norm.isf(FALSE_ALARM / 2) * last.value_se / last.value
    np.testing.assert_allclose(value, expected, rtol=tolerance)


def test_search_samples_a_small_size_first_if_approximations_contradict_themselves():
    class StalledCurve(KnownCurve):
        def approximate(self, size, numbers, *, null=False):
            return super().approximate(min(size, 20), numbers, null=null)

    plan = find_sample_size(Study.parse(RISKY), RATIO, StalledCurve(RATIO, 100), 1000)
    assert [(point.size, point.fit_count > 0) for point in plan.curve[:3]] == [
        (20, False),
        (80, False),
        (20, True),
    ]
    assert 0.9 < plan.size / 100 < 1.25


@pytest.mark.parametrize("seed", range(10))
def test_noisy_search_ends_at_a_size_that_it_found_sufficient(seed):
    curve = KnownCurve(RATIO, 100, seed, is_misleading=True)
    assert find_sample_size(Study.parse(RISKY), RATIO, curve, 8).size
