"""A plan simulates the same model that its `seulab fit` command fits."""

import shlex

import numpy as np
import pytest
from cases import CASES
from posteriors import FALSE_ALARM
from scipy import stats

import seulab
from seulab import FitResult, InputError
from seulab.cli import main
from seulab.io.spreadsheets import write_csv
from seulab.planning.experiment import Experiment
from seulab.planning.fit_options import format_fit_command, get_fit_options
from seulab.planning.scores import score_intervals
from seulab.planning.targets import Target
from seulab.planning.trials import build_trial_table
from seulab.studies.simulation import draw_study_truths, simulate_replicates
from seulab.studies.study import Study

RISKY = {
    "model": "m_1",
    "design": {"N": 20, "K": 3, "S": 8},
    "priors": {"alpha": "lognormal(2.3, 0.5)"},
}
RATIO, WIDTH = Target(ratio=2), Target(parameter="log_alpha", width=1)


@pytest.mark.parametrize(
    ("settings", "target", "expected"),
    [
        (RISKY, WIDTH, "--model m_1 --prior 'alpha=lognormal(2.3, 0.5)'"),
        (RISKY, RATIO, "--prior 'gamma0=normal(2.3, 0.5)'"),
        (
            RISKY | {"include": ["lapse"]},
            RATIO,
            "--include lapse --prior 'gamma0=normal(2.3, 0.5)'",
        ),
        (
            RISKY | {"exclude": "lapse", "priors": {"delta": [0.3, 0.7]}},
            RATIO,
            "--exclude lapse --prior delta=0.3,0.7",
        ),
        (
            RISKY | {"model": "auto", "formula": ["alpha~menu_size", "lapse~trial"], "priors": {}},
            RATIO,
            "--formula 'alpha ~ condition + menu_size' --formula 'lapse ~ trial'",
        ),
        (
            {
                "model": "auto",
                "design": RISKY["design"] | {"cells": {"subject": 2, "dose": [1, 2, 4]}},
                "formula": "alpha ~ dose + trial",
            },
            WIDTH,
            "--formula 'alpha ~ C(dose) + trial'",
        ),
        (
            CASES["m_0"] | {"model": "auto", "priors": {"beta_sd": 0.5}},
            WIDTH,
            "--prior beta_sd=0.5 --consequences 3",
        ),
        (CASES["m_0"], WIDTH, "--consequences 3"),
        (CASES["m_0"], RATIO, "--pooling beta=shared --consequences 3"),
        (
            CASES["m_03"] | {"priors": {"beta_sd": 0.01}},
            RATIO,
            "--pooling beta=shared --consequences 4",
        ),
        (
            CASES["m_03"] | {"priors": {"beta_sd": 0.01}},
            WIDTH,
            "--model m_03 --prior beta_sd=0.01 --consequences 4",
        ),
        (
            {"model": "h_m01", "design": RISKY["design"] | {"cells": {"x": ["a", "b, c", "d e"]}}},
            WIDTH,
            "--model h_m01 --predictors 'x=d e'",
        ),
        (CASES["no predictors"], RATIO, ""),
        (
            CASES["no predictors"] | {"priors": {"gamma": "normal(0, 2)"}},
            RATIO,
            "--prior 'gamma=normal(0, 2)'",
        ),
    ],
)
def test_fit_command_has_the_options_that_the_study_sets(settings, target, expected):
    command = format_fit_command(get_fit_options(Study.parse(settings), target))
    assert command == f"seulab fit choices.csv --out fit {expected}".strip()


@pytest.mark.parametrize(
    ("settings", "target", "size"),
    [
        (RISKY, RATIO, 60),
        (CASES["m_0"], WIDTH, 40),
        (RISKY | {"include": ["lapse"]}, WIDTH, 60),
        (CASES["no predictors"], Target(ratio=2, vary="subjects"), 11),
        (CASES["h_m02"], Target(parameter="delta", width=0.5), 8),
    ],
)
def test_simulated_interval_matches_the_fit_command(settings, target, size, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = Study.parse(settings | {"draws": 1000})
    experiment = Experiment.build(study, target, size)
    (replicate,) = simulate_replicates(experiment.generator, [1])
    table = build_trial_table(experiment.generator.design, study.seed, replicate.chosen)
    write_csv(tmp_path / "choices.csv", table)
    assert main(shlex.split(format_fit_command(experiment.fit_options))[1:]) == 0
    result, (planned,) = FitResult.load("fit"), experiment.fit_replicates([1]).score
    for key in ("priors", "pooling"):
        assert result.record[key] == experiment.describe_fitted_model()[key]
    if target.ratio:
        fitted = np.log(result.ratios.set_index("ratio").loc[["2 / 1"], ["q05", "q95"]])
    else:
        rows = experiment.posterior_spec.parameter_index.select([target.family])
        fitted = result.summary.iloc[rows]
    score = score_intervals(target, fitted.q05.to_numpy(), fitted.q95.to_numpy())
    # A normal sample's 5% quantile has this error in half-widths, for two fits of the minimum ESS.
    error = np.sqrt(2 * 0.05 * 0.95 / 400) / stats.norm.pdf(1.645) / 1.645 / np.sqrt(2)
    error *= score if target.width else np.hypot(1, score)
    assert abs(planned - score) < stats.norm.isf(FALSE_ALARM / 2) * error


@pytest.mark.parametrize(
    ("target", "fit_count"),
    [
        ({"parameter": "log_alpha", "width": 1}, 24),
        pytest.param({"ratio": 2}, 200, marks=pytest.mark.slow),
    ],
)
def test_planned_size_reaches_the_planned_value_through_fit(target, fit_count):
    replicate_count = 300 if "ratio" in target else 48
    plan = seulab.plan(RISKY | {"replicates": replicate_count}, progress=False, **target)
    assert plan.fit_command in str(plan).splitlines()
    generator = Experiment.build(Study.parse(RISKY), Target(**target), plan.size).generator
    scores = []
    for replicate in simulate_replicates(generator, range(10**6, 10**6 + fit_count)):
        table = build_trial_table(plan.design, 0, replicate.chosen)
        result = seulab.fit(table, **plan.record["fit_options"])
        if "ratio" in target:
            scores.append(result.ratios.q05[0] > 1)
        else:
            scores.append(result.summary.set_index("parameter").eval("q95 - q05").log_alpha)
    planned = plan.curve.query("role == 'confirmation'").iloc[-1]
    error = np.hypot(stats.sem(scores), planned.value_se)
    print(f"planned {planned.value:.3f}; through fit {np.mean(scores):.3f} ± {error:.3f}")
    assert abs(np.mean(scores) - planned.value) < stats.t.isf(FALSE_ALARM / 2, fit_count) * error


def test_ratio_is_between_groups_unless_the_study_has_one_subject():
    groups = Experiment.build(Study.parse(CASES["no predictors"]), RATIO, 8)
    assert groups.posterior_spec.cell_subject is None
    assert len(groups.data_model.data.subject.levels) == 6
    single = Experiment.build(Study.parse(RISKY), RATIO, 60)
    assert single.data_model.data.subject.levels == ("1",)
    assert single.posterior_spec.spec.include == ("position_bias", "lapse", "repeat_correlation")


def test_default_model_differs_between_conditions_only_in_alpha():
    settings = RISKY | {"model": "auto", "formula": "alpha ~ menu_size", "truth": {"gamma": 0.2}}
    generator = Experiment.build(Study.parse(settings), RATIO, 30).generator
    truth = draw_study_truths(generator, [1], 0)
    np.testing.assert_allclose(truth["gamma"].ravel(), [np.log(2), 0.2])
    np.testing.assert_allclose(np.diff(truth["log_alpha"].ravel()), np.log(2))
    for family in ("delta_cell", "lapse_cell", "position_bias_cell"):
        np.testing.assert_allclose(*truth[family])


def test_experiment_omits_repeat_correlation_where_no_menu_repeats():
    study = Study.parse(
        {
            "model": "m_1",
            "design": {"N": 200, "K": 3, "S": 12},
            "include": "repeat_correlation",
            "priors": {"repeat_correlation": "logit-normal(0, 1)"},
        }
    )
    assert Experiment.build(study, WIDTH, 4).fit_options == {"model": "m_1"}
    assert Experiment.build(study, WIDTH, 200).fit_options["include"] == ["repeat_correlation"]


@pytest.mark.parametrize(
    ("changes", "target", "message"),
    [
        ({"priors": {"alpha": 5}}, WIDTH, "priors.alpha is a number"),
        ({"priors": {"delta": [0.5, 0.5]}}, Target(parameter="delta", effect=1), "is a number"),
    ],
)
def test_experiment_rejects_target_that_the_study_does_not_define(changes, target, message):
    with pytest.raises(InputError, match=message):
        Experiment.build(Study.parse(RISKY | changes), target, 20)


def test_experiment_accepts_level_names_that_the_reader_rejects():
    design = RISKY["design"] | {"cells": {"region": ["EU", "eu", "NA"]}}
    study = Study.parse({"model": "h_m01", "design": design})
    problems = Experiment.build(study, WIDTH, 5).posterior_spec.problems
    assert (problems.cell_count, problems.predictor_names) == (3, ("region=eu", "region=NA"))
