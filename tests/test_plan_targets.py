"""What a plan simulates for each kind of target, and how well it approximates the fit."""

from dataclasses import replace

import numpy as np
import pytest
from known_curves import replace_simulations
from pilots import build_fit, build_table
from posteriors import FALSE_ALARM
from scipy import stats

import seulab
from seulab import InputError
from seulab.intervals import get_bound_probabilities
from seulab.planning.experiment import Experiment
from seulab.planning.fit_options import format_fit_command
from seulab.planning.scores import SIZE_FACTORS
from seulab.planning.study_size import StudySize
from seulab.planning.targets import Target
from seulab.studies.simulation import draw_study_truths
from seulab.studies.study import Study
from seulab.workflows.plan.simulator import build_experiment

CENTRE = SIZE_FACTORS.index(1)
GAMBLES = {"model": "auto", "design": {"N": 10, "lotteries": ["gains", "mixed"]}}
RISKY = {"N": 8, "K": 3, "S": 8}


def draw_truths(experiment, count=1):
    return draw_study_truths(experiment.generator, range(count), 0)


@pytest.mark.parametrize(
    ("cells", "within", "expected"),
    [
        (1, None, (5, 8, 2, False)),
        (3, True, (5, 8, 2, True)),
        ({"subject": 3, "condition": ["b", "a", "c"]}, None, (5, 8, 2, True)),
        ({"subject": 3, "condition": 2}, False, (5, 8, 2, False)),
    ],
)
def test_conditions_are_paired_on_request_or_as_in_the_design(cells, within, expected):
    study = Study.parse({"model": "auto", "design": RISKY | {"cells": cells}})
    experiment = Experiment.build(study, Target(ratio=2, vary="subjects", within=within), 5)
    assert StudySize.from_design(experiment.generator.design) == expected
    for posterior_spec in (experiment.generator.generator, experiment.posterior_spec):
        assert (posterior_spec.cell_subject is not None) == expected[-1]


def test_within_is_rejected_if_the_model_has_no_subject_effect_to_share():
    with pytest.raises(InputError, match="use model: auto"):
        seulab.plan({"model": "h_m01", "design": RISKY | {"cells": 3}}, ratio=2, within=True)


@pytest.mark.parametrize("changes", [{}, {"model": "m_1", "include": "power_utility"}])
def test_effect_is_the_only_difference_between_conditions(changes):
    target = Target(parameter="loss_aversion", effect=-0.3)
    truth = draw_truths(Experiment.build(Study.parse(GAMBLES | changes), target, 10))
    np.testing.assert_allclose(np.diff(np.log(truth["loss_aversion_cell"].ravel())), -0.3)
    assert np.ptp(truth["log_alpha"]) == pytest.approx(0, abs=1e-3)


def test_effect_of_a_level_is_against_the_reference_of_the_fit():
    design = RISKY | {"cells": {"subject": 2, "condition": ["none", "high", "low"]}}
    study = Study.parse({"model": "auto", "design": design})
    target = Target(parameter="alpha:condition=none", effect=0.5, vary="subjects")
    experiment = Experiment.build(study, target, 4)
    names = experiment.posterior_spec.design_matrices["alpha"].names
    assert dict(zip(names, draw_truths(experiment)["gamma"].ravel(), strict=True)) == {
        "condition=low": 0,
        "condition=none": 0.5,
    }
    assert StudySize.from_design(experiment.generator.design) == (4, 8, 3, True)


def test_table_of_trials_retains_its_variables_at_any_size():
    table = (
        build_table(**RISKY).drop(columns="chosen").assign(stakes=lambda t: 10 * (t.problem % 3))
    )
    study = Study.parse({"model": "auto", "design": table, "formula": "alpha ~ stakes"})
    experiment = Experiment.build(study, Target(parameter="alpha:stakes", effect=0.02), 16)
    stakes = experiment.posterior_spec.trials.variables["stakes"]
    assert sorted(stakes) == sorted(2 * table.groupby("problem").stakes.first().tolist())
    assert draw_truths(experiment)["gamma"].item() == pytest.approx(0.02 * stakes.std())


def test_pilot_gives_the_design_and_the_population_with_its_uncertainty(monkeypatch):
    posterior = {"gamma0": "normal(3, 0.2)", "sigma": 0.3, "alpha_interaction_sd": 0.1}
    pilot = build_fit(build_table(**RISKY, cells={"subject": 3, "condition": 2}), posterior)
    monkeypatch.setattr("seulab.workflows.plan.api.run_plan", lambda *args, **_: args[:2])
    experiment = Experiment.build(*seulab.plan(pilot=pilot, ratio=1.5), 40)
    assert StudySize.from_design(experiment.generator.design) == (40, 8, 2, True)
    truth = draw_truths(experiment, 200)
    np.testing.assert_allclose(truth["gamma"], np.log(1.5))
    np.testing.assert_allclose(truth["alpha_interaction_sd"], 0.1, rtol=1e-6)
    assert stats.ks_2samp(truth["gamma0"], pilot.draws["gamma0"]).pvalue > FALSE_ALARM


@pytest.mark.parametrize(
    ("include", "name", "options", "rival"),
    [
        ([], "prelec_weighting", "--compare prelec_weighting", None),
        ([], "lapse", "--compare no_lapse", None),
        (["prelec_weighting"], "tk_weighting", "--compare tk_weighting", "prelec_weighting"),
    ],
)
def test_distinguish_simulates_the_component_and_compares_it(include, name, options, rival):
    study = Study.parse(GAMBLES | {"include": include, "truth": {"weighting": 0.6}})
    experiment = build_experiment(study, Target(distinguish=name), 10)
    assert format_fit_command(experiment.fit_options).endswith(options)
    assert name in experiment.generator.truth_spec.include
    first, second = (set(spec.spec.include) for spec in experiment._posterior_specs)
    assert (first - second, second - first) == ({name}, set(filter(None, [rival])))


@pytest.fixture(scope="module")
def hierarchical_fit():
    """One informative data set with subjects, paired conditions, beliefs and a trial's term."""
    design = {"M": 60, "D": 1, "R": 12, "N": 60, "K": 3, "S": 12, "max_alts_per_problem": 3}
    study = Study.parse(
        {
            "model": "auto",
            "design": design,
            "formula": "alpha ~ menu_size",
            "exclude": ["position_bias", "repeat_correlation", "lapse", "standardized_features"],
            "truth": {"alpha": 12, "gamma": 0.1, "delta": [0.5, 0.5]},
        }
    )
    experiment = Experiment.build(study, Target(ratio=2, vary="subjects", within=True), 8)
    choices = experiment.simulate_choices([1])
    short_fits = experiment.short_fits._replace(batch_size=1)
    ((_, fit),) = short_fits.run(experiment.posterior_spec, choices, lambda: None)
    return experiment, choices, fit


@pytest.mark.xdist_group("plan_targets")
@pytest.mark.parametrize(
    "parameter",
    [
        *("log_alpha", "gamma0", "sigma", "delta", "delta_cell", "tau", "beta_contrast"),
        *("alpha:condition", "alpha:menu_size", "delta:condition", "beta:condition"),
    ],
)
def test_approximate_width_is_near_the_sampled_one(hierarchical_fit, parameter):
    experiment, choices, fit = hierarchical_fit
    experiment = replace(experiment, target=Target(parameter=parameter, width=1))
    bounds = np.quantile(
        experiment.select_estimates(fit.draws), get_bound_probabilities(0.9), axis=(1, 2)
    )
    (grid,) = experiment.score_approximations(choices)
    # The correction removes any bias, so this only excludes a wrong coordinate or scale.
    assert 1 / 1.5 < grid[CENTRE, CENTRE] / np.diff(bounds, axis=0).mean() < 1.5
    assert (np.diff(grid, axis=0) <= 0).all()


def test_comparison_margins_are_predicted_by_their_approximations():
    settings = {"model": "m_1", "include": "power_utility", "truth": {"alpha": 20}}
    study = Study.parse(settings | {"design": {"N": 200, "lotteries": "gains"}})
    target = Target(distinguish="prelec_weighting")
    experiment, numbers = build_experiment(study, target, 200), range(1, 17)
    sampled = experiment.fit_replicates(numbers).score
    approximate = experiment.approximate_replicates(numbers).score[:, CENTRE, CENTRE]
    assert sampled.min() < 1 < sampled.max()
    assert stats.pearsonr(approximate, sampled, alternative="greater").pvalue < FALSE_ALARM


@pytest.mark.parametrize("model", ["auto", "h_m01"])
def test_effect_has_the_same_sign_in_the_simulation_and_in_the_fit(model):
    design = RISKY | {"cells": {"agent": 2, "group": ["placebo", "drug"]}}
    study = Study.parse({"model": model, "design": design, "formula": "alpha ~ group"})
    experiment = Experiment.build(study, Target(parameter="alpha:group", effect=1.5), 8)
    for posterior_spec in (experiment.generator.generator, experiment.posterior_spec):
        assert posterior_spec.design_matrices["alpha"].names == ("group=placebo",)
    assert draw_truths(experiment)["gamma"].item() == 1.5


def test_truth_sets_the_sds_of_subjects_and_conditions_that_the_plan_adds():
    truth = {"sigma": 0.7, "alpha_interaction_sd": 0.2}
    study = Study.parse({"model": "auto", "design": RISKY, "truth": truth})
    experiment = Experiment.build(study, Target(ratio=2, vary="subjects", within=True), 3)
    assert {key: draw_truths(experiment)[key].item() for key in truth} == truth


def test_subjects_are_selected_evenly_and_retain_their_variables(tmp_path):
    table = build_table(**RISKY, cells={"subject": 8, "condition": 2})
    table["sex"] = np.where(table.subject.astype(int) <= 4, "f", "m")
    study = Study.parse({"model": "auto", "design": table, "formula": "alpha ~ condition + sex"})
    for size in (2, 8, 12):
        design = Experiment.build(study, Target(ratio=2, vary="subjects"), size).generator.design
        design.save(tmp_path / "design.json")
        trials = seulab.trial_list(tmp_path / "design.json")
        assert trials.groupby("sex").subject.nunique().to_dict() == {"f": size / 2, "m": size / 2}


def test_pilot_slope_stays_the_same_per_trial_at_any_size():
    pilot = build_fit(build_table(**RISKY), {"gamma": 0.3}, formula="alpha ~ trial")
    study = Study.parse({"pilot": pilot, "formula": "alpha ~ trial"})
    experiment = Experiment.build(study, Target(ratio=2), 80)
    slope = draw_truths(experiment)["gamma"].ravel()[1] / np.arange(80).std()
    assert slope == pytest.approx(0.3 / np.arange(8).std(), rel=1e-5)


def test_one_subject_of_a_pilot_has_exactly_the_planned_ratio():
    pilot = build_fit(build_table(**RISKY, cells={"subject": 3, "condition": 2}), {})
    study = Study.parse({"pilot": pilot, "model": "m_1", "design": RISKY})
    log_alpha = draw_truths(Experiment.build(study, Target(ratio=2), 8), 20)["log_alpha"]
    np.testing.assert_allclose(np.diff(log_alpha, axis=0), np.log(2))


@pytest.mark.parametrize(
    ("settings", "keywords"),
    [
        ({"model": "h_m01", "design": RISKY}, {"ratio": 2}),
        ({"design": {"M": 6, "K": 3, "D": 2, "R": 6}}, {"distinguish": "lapse"}),
        (
            {"model": "auto", "design": RISKY | {"N": 99}},
            {"parameter": "repeat_correlation", "width": 1},
        ),
        (
            {"model": "h_m01", "design": RISKY | {"cells": {"condition": 2}}},
            {"ratio": 2, "vary": "subjects"},
        ),
    ],
)
def test_plan_builds_its_smallest_size(settings, keywords, monkeypatch):
    replace_simulations(monkeypatch, 1)
    assert seulab.plan(settings, **keywords).size
