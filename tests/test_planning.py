"""Planning, priors from beliefs, optimised designs and trial lists."""

import json

import numpy as np
import pandas as pd
import pytest
from cases import build_study
from scipy import stats

import seulab
from seulab import InputError, StudyDesign
from seulab.cli import main
from seulab.data.readers.dispatch import read_choices
from seulab.data.readers.options import ReaderOptions
from seulab.model.distributions import LogNormal
from seulab.model.information import build_coordinates, compute_fisher_information
from seulab.planning import optimization
from seulab.planning.resizing import convert_to_hierarchical, resize_study
from seulab.planning.subjects import replicate_subjects
from seulab.planning.targets import Target
from seulab.studies.prior_predictive import tabulate_prior_predictive
from seulab.studies.simulation import simulate_replicates
from seulab.studies.study import Study

RISKY = {
    "model": "m_1",
    "design": {"N": 20, "K": 3, "S": 8},
    "priors": {"alpha": "lognormal(2.3, 0.5)"},
}


def test_plan_reports_unidentified_parameter_as_reason(tmp_path):
    design = {"N": 50, "lotteries": [[0, 1, 0], [0.5, 0, 0.5]], "max_alts_per_problem": 2}
    result = seulab.plan(
        {"model": "m_1", "design": design, "replicates": 8},
        parameter="delta",
        width=0.05,
        out=tmp_path,
        progress=False,
    )
    assert result.size is None
    assert "Not identified: α and δ" in str(result)
    stored = seulab.PlanResult.load(tmp_path)
    assert (stored.size, stored.design, str(stored)) == (None, None, str(result))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"ratio": 2, "pwer": 0.9}, "unknown key 'pwer'; did you mean 'power'"),
        ({"parameter": "delta", "width": 0.2, "power": 0.8}, "power applies to a ratio"),
        ({"width": 0.2}, "give one target"),
        ({"ratio": 1}, "ratio must not be 1"),
        ({"ratio": 2, "distinguish": "lapse"}, "give one target"),
        ({"parameter": "alpha", "effect": 0}, "effect must not be 0"),
        ({"parameter": "sigma", "effect": 1}, "'sigma' cannot be a target"),
        ({"parameter": "sigma", "width": 1}, "the fitted model has no sigma"),
        ({"parameter": "alpha:trial", "effect": 1}, "as in 'alpha ~ trial'"),
        ({"parameter": "curvature", "effect": 1}, "has no curvature"),
        ({"parameter": "delta", "width": 0.2, "within": True}, "within applies to a difference"),
        ({"ratio": 2, "within": False}, "one subject cannot be in two groups"),
        ({"ratio": 2, "level": 95}, "level: should be less than or equal to 0.999"),
        ({"distinguish": "prelec_weights"}, "did you mean 'prelec_weighting'"),
        ({"distinguish": "ambiguity_aversion"}, "distinguish: .*ambiguity_aversion needs"),
        ({"ratio": 2, "most": 0}, "most: should be greater than or equal to 1"),
    ],
)
def test_plan_rejects_invalid_targets(keywords, message):
    with pytest.raises(InputError, match=message):
        seulab.plan(RISKY, **keywords)


def test_resize_study_preserves_proportions_and_explicit_menus():
    problems, mixed = Target(parameter="delta", width=0.2), build_study("m_1")
    assert resize_study(mixed, problems, 36).design.N == 12
    assert resize_study(mixed, problems, 36).design.menus[:8] == mixed.design.menus[:8]
    explicit = build_study("m_1", design=StudyDesign.from_problems(mixed.design))
    assert resize_study(explicit, problems, 36).design.menus == 2 * explicit.design.menus


def test_resize_study_builds_two_conditions_for_a_ratio():
    two = resize_study(build_study(**RISKY, truth={"alpha": 5}), Target(ratio=3), 30)
    assert np.bincount(two.design.cell).tolist() == [30, 30]
    alphas = np.exp(next(simulate_replicates(two, [1])).truth["log_alpha"])
    np.testing.assert_allclose(alphas.ravel(), [5, 15], rtol=1e-3)
    many = resize_study(
        build_study("no predictors"), Target(ratio=3, vary="subjects"), 7, null=True
    )
    assert (many.design.predictors.ravel().tolist(), many.truth.gamma) == ([0] * 7 + [1] * 7, 0)


def test_alpha_prior_implies_requested_best_choice_probabilities():
    prior = LogNormal.parse(seulab.alpha_prior(RISKY, 0.6, 0.9)["alpha"])
    for probability, alpha in zip(
        (0.6, 0.9), prior.compute_quantile(np.array([0.05, 0.95])), strict=True
    ):
        implied = tabulate_prior_predictive(build_study(**RISKY, seed=0, truth={"alpha": alpha}))[
            "best_expected"
        ]
        # The prior averaged 400 draws, and its two numbers are rounded to 0.01.
        assert implied.mean() == pytest.approx(probability, abs=4 * implied.std() / 20 + 0.003)
    with pytest.raises(InputError, match=r"\(chance\)"):
        seulab.alpha_prior(RISKY, 0.1, 0.9)


@pytest.mark.parametrize(
    ("case", "target"), [("all risky", "delta"), ("m_0", "alpha"), ("m_2", "delta")]
)
def test_optimize_design_preserves_sizes_and_increases_information(case, target):
    random = build_study(case, priors={"alpha": "lognormal(2, 0.5)"}, replicates=60)
    design, old = optimization.optimize_design(random, target), random.design
    assert (design.M, design.N, design.S) == (old.M, old.N, old.S)
    assert 2 <= design.sizes.min() <= design.sizes.max() <= 5
    assert all(len(set(menu)) == len(menu) for menu in design.menus)
    np.testing.assert_array_equal(design.features, old.features)
    np.testing.assert_allclose(design.lotteries * 20, (design.lotteries * 20).round())

    def iter_log_variances(settings):
        families = build_coordinates(settings.posterior_spec).families
        is_target = families == {"alpha": "log_alpha"}.get(target, target)
        for replicate in simulate_replicates(settings, range(100)):
            information = compute_fisher_information(settings.posterior_spec, replicate.truth)[0]
            covariance = np.linalg.inv(np.eye(len(is_target)) + information)
            yield np.log(np.diag(covariance)[is_target]).mean()

    better = build_study(case, priors={"alpha": "lognormal(2, 0.5)"}, design=design)
    gain = np.subtract(list(iter_log_variances(random)), list(iter_log_variances(better)))
    assert gain.mean() > 4 * stats.sem(gain)


def test_optimize_design_preserves_explicit_lotteries():
    design = {"N": 6, "lotteries": np.random.default_rng(0).dirichlet([1] * 3, 6)}
    optimised = optimization.optimize_design(
        build_study("m_1", design=design, replicates=10), "delta"
    )
    np.testing.assert_array_equal(optimised.lotteries, design["lotteries"])


def test_trial_list_is_counterbalanced_by_seed():
    design = StudyDesign(N=60, K=3, S=4, lotteries="sure_vs_gamble")
    trials = seulab.trial_list(design, seed=1, subjects=2)
    pd.testing.assert_frame_equal(trials, seulab.trial_list(design, seed=1, subjects=2))
    assert not trials.equals(seulab.trial_list(design, seed=2, subjects=2))
    assert trials.chosen.isna().all()
    assert not trials.problem[:120].is_monotonic_increasing
    sides = pd.crosstab(trials.alternative, trials.position)
    assert (sides[1] - sides[2]).abs().max() <= 2


@pytest.mark.parametrize("case", ["m_0", "m_1", "h_m02"])
def test_read_choices_restores_simulated_trial_list(case):
    settings = build_study(case)
    data = read_choices(seulab.trial_list(settings, simulate=True), ReaderOptions())

    def list_choices(design, chosen):
        pool = [*design.features.tolist(), *design.lotteries.tolist()]
        chosen_members = design.members[design.starts + chosen]
        return sorted(
            (design.cell_names[c], pool[chosen_member], sorted(pool[m] for m in menu))
            for c, chosen_member, menu in zip(
                design.cell, chosen_members, design.menus, strict=True
            )
        )

    assert list_choices(data.problems, data.chosen) == list_choices(
        settings.design, next(simulate_replicates(settings, [1])).chosen
    )


@pytest.mark.parametrize("model", ["m_1", "auto"])
def test_simulated_choices_follow_the_positions_and_order_of_the_table(model):
    settings = {"model": model, "design": {"N": 8, "K": 3, "S": 8, "max_alts_per_problem": 2}}
    settings |= {"formula": "lapse ~ trial", "include": "lapse", "exclude": "repeat_correlation"}
    # The lapse rate is 1 on the first four trials. Then it is 0, and the second position wins.
    settings["truth"] = {"alpha": 1, "position_bias": 100, "lapse": 0.5, "lapse_coefficient": -200}
    chosen = seulab.trial_list(settings, seed=3, subjects=5, simulate=True).query("chosen == 1")
    assert chosen.groupby("subject").size().tolist() == [8] * 5
    assert set(chosen.query("trial > 4").position) == {2}
    assert set(chosen.query("trial <= 4").position) == {1, 2}


def test_default_model_simulates_subjects_as_one_population():
    settings = RISKY | {"model": "auto", "truth": {"alpha": 5}}
    study = build_study(**settings)
    design = StudyDesign.from_problems(replicate_subjects(study.design, 3))
    population = Study.parse(
        convert_to_hierarchical(study, study.to_settings()) | {"design": design}
    )
    assert population.truth.gamma0 == pytest.approx(np.log(5))
    assert str(population.priors.gamma0) == "normal(2.3, 0.5)"
    assert population.spec.get_regression("lapse").has_subject_effects


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"formula": "alpha ~ menu_size"}, "cannot use the formula"),
        ({"priors": {"delta": [0.5, 0.5]}}, "nothing to estimate"),
    ],
)
def test_optimize_rejects_what_its_criterion_cannot_read(changes, message):
    with pytest.raises(InputError, match=message):
        seulab.optimize(RISKY | changes, "delta")


def test_trial_list_has_a_column_for_each_factor():
    design = StudyDesign(N=2, K=3, S=5, cells={"prompt": ["short", "long"]})
    assert set(seulab.trial_list(design).prompt) == {"short", "long"}
    with pytest.raises(InputError, match=r"predictors\.Trial: a list of trials has that column"):
        seulab.trial_list(StudyDesign(N=2, K=3, S=5, cells=2, predictors={"Trial": [1, 2]}))


def test_trials_command_rejects_existing_file(tmp_path, capsys):
    (trials_path := tmp_path / "trials.csv").write_text("a month of work")
    (path := tmp_path / "study.yaml").write_text(json.dumps(RISKY))
    assert main(["trials", str(path), "--out", str(trials_path)]) == 2
    assert "exists" in capsys.readouterr().err
    assert trials_path.read_text() == "a month of work"


def test_trial_list_separates_subjects_and_conditions():
    cells = {"condition": ["1", "b"], "subject": 3}
    planned = resize_study(build_study("no predictors"), Target(ratio=2, vary="subjects"), 3).design
    paired = StudyDesign(N=2, K=3, S=5, cells=cells)
    for design, subjects, last in ((paired, "123", "b"), (planned, "123456", "2")):
        trials = seulab.trial_list(design)
        assert (set(trials.subject), set(trials.condition)) == (set(subjects), {"1", last})
        data = read_choices(trials.assign(chosen=trials.position == 1), ReaderOptions())
        assert data.problems.predictor_names == (f"condition={last}",)
