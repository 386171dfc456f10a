"""Optimised designs, plans and pipeline tasks on lotteries with amounts and ambiguity."""

import numpy as np
import pytest
from scipy import special, stats

import seulab
from seulab.errors import InputError
from seulab.model.priors import WIDE_PRIORS
from seulab.planning.experiment import Experiment
from seulab.planning.fit_options import compute_plan_key, format_fit_command
from seulab.planning.optimization import optimize_design
from seulab.planning.targets import Target
from seulab.studies.information import tabulate_information
from seulab.studies.prior_predictive import tabulate_prior_predictive
from seulab.studies.simulation import draw_study_truths, simulate_replicates
from seulab.studies.study import Study

GENERATED = {
    "model": "m_1",
    "include": ["power_utility", "prelec_weighting"],
    "design": {"N": 16, "lotteries": ["gains", "mixed"]},
    "priors": {"alpha": "lognormal(3, 0.3)", "loss_weighting": 1},
}
LOTTERIES = [
    {"x": 5},
    {"x": [10, 0], "p": [0.5, 0.5], "ambiguity": 0.5},
    {"x": [20, -5], "p": [0.25, 0.75]},
    {"x": [10, 0], "p": [0.7, 0.3]},
    {"x": [90, 0], "p": [0.1, 0.9]},
]
#: The last lottery is on no menu.
LISTED = {"model": "auto", "design": {"N": 6, "lotteries": LOTTERIES, "menus": [[1, 2], [3, 4]]}}


def compute_posterior_sds(study, name, replicate_count=200, draw_count=2000):
    """Return each replicate's posterior SD of log `name`, by weighting draws from the prior."""
    values = draw_study_truths(study, range(draw_count), seed=1)
    log_probabilities = study.posterior_spec.predict(values).log_probabilities
    slots = [
        study.posterior_spec.aggregation.get_chosen_slots(replicate.chosen)
        for replicate in simulate_replicates(study, range(1, replicate_count + 1))
    ]
    weights = special.softmax(log_probabilities[slots].sum(axis=1), axis=1)
    draws = np.log(values[name])
    return np.sqrt(weights @ draws**2 - (weights @ draws) ** 2)


def test_optimized_design_narrows_the_posterior_of_its_own_target():
    random = Study.parse(GENERATED)
    names = ("loss_aversion", "weighting")
    optimized = [Study.parse(GENERATED | {"design": optimize_design(random, n)}) for n in names]
    for name, own, other in zip(names, optimized, optimized[::-1], strict=True):
        extremes = [study.design.distinct_amounts[[0, -1]].tolist() for study in (own, random)]
        assert (extremes[0], own.design.N, own.spec) == (extremes[1], 16, random.spec)
        sds = compute_posterior_sds(own, name)
        for baseline in (random, other):
            gain = compute_posterior_sds(baseline, name) - sds
            assert gain.mean() > 4 * stats.sem(gain)


def test_optimized_listed_lotteries_retain_the_scale_and_the_ambiguity():
    study = Study.parse(LISTED | {"exclude": "lapse"})
    design = optimize_design(study, "curvature,alpha")
    assert design.distinct_amounts[[0, -1]].tolist() == [-5, 20]
    assert design.ambiguity[design.offered_lotteries].any()
    assert design.sizes.tolist() == [2] * 6


def test_correlated_repeats_lead_to_more_distinct_menus():
    settings = {"model": "auto", "exclude": "lapse", "design": {"N": 12, "lotteries": "gains"}}
    settings["truth"] = {"alpha": 20, "curvature": 0.8}
    independent, correlated = (
        optimize_design(Study.parse(settings | {"priors": {"repeat_correlation": 0}}), "curvature"),
        optimize_design(Study.parse(settings), "curvature"),
    )
    assert len({*map(tuple, independent.menus)}) < len({*map(tuple, correlated.menus)}) == 12


@pytest.mark.parametrize(
    ("changes", "target", "message"),
    [
        ({}, "curvatur", "'curvatur' cannot be a target; did you mean 'curvature'"),
        ({}, ",", "name a parameter"),
        ({}, "delta", "with power_utility there is no delta"),
        ({}, "curvature,lapse", "has no lapse: add lapse to include"),
        ({}, "ambiguity_aversion", "has no ambiguity_aversion: ambiguity_aversion needs"),
        ({}, "loss_weighting", "priors.loss_weighting is a number"),
        (
            {"design": {"N": 9, "lotteries": "gains"}, "priors": {}},
            "loss_weighting",
            "no outcome is a loss",
        ),
    ],
)
def test_optimize_rejects_a_target_that_the_model_does_not_estimate(changes, target, message):
    with pytest.raises(InputError, match=message):
        seulab.optimize(GENERATED | changes, target)


@pytest.mark.parametrize(
    ("settings", "target", "options"),
    [
        (
            LISTED | {"priors": {"alpha": 9}},
            {"parameter": "curvature", "width": 1},
            "--prior alpha=9",
        ),
        (LISTED | {"model": "m_1"}, {"ratio": 2}, "--exclude power_utility"),
    ],
)
def test_plan_fits_the_simulated_utility_and_choices(settings, target, options):
    experiment = Experiment.build(Study.parse(settings), Target.parse(target), 8)
    assert format_fit_command(experiment.fit_options).endswith(f"--out fit {options}")
    generator, fitted = experiment.generator, experiment.posterior_spec
    assert fitted.spec.has_power_utility == generator.spec.has_power_utility
    (replicate,) = simulate_replicates(generator, [1])

    def list_chosen_means(problems, chosen):
        means = (problems.lotteries * problems.amounts).sum(axis=1)
        return np.sort(means[problems.members[problems.starts + chosen]])

    np.testing.assert_allclose(
        list_chosen_means(fitted.problems, experiment.convert_choices(replicate.chosen)),
        list_chosen_means(generator.design, replicate.chosen),
    )


def test_plan_key_depends_only_on_the_priors_that_its_data_can_use(monkeypatch):
    studies = [
        Study.parse(LISTED),
        Study.parse({"model": "m_1", "design": {"N": 6, "K": 3, "S": 6}}),
    ]

    def compute_keys():
        return np.array([compute_plan_key(study, Target(ratio=2)) for study in studies])

    original = compute_keys()
    monkeypatch.setitem(WIDE_PRIORS, "weighting", "lognormal(0, 1)")
    assert (compute_keys() == original).tolist() == [True, True]
    monkeypatch.setitem(WIDE_PRIORS, "curvature", "lognormal(0, 1)")
    assert (compute_keys() == original).tolist() == [False, True]


def test_pipeline_tasks_report_the_value_terms():
    design = {"N": 4, "lotteries": LOTTERIES, "menus": [[1, 2]]}
    settings = {"model": "m_1", "include": "power_utility,ambiguity_aversion", "design": design}
    study = Study.parse(settings | {"replicates": 1, "truth": {"curvature": 0.7}})
    rows = tabulate_prior_predictive(study)
    assert rows["curvature"] == pytest.approx(0.7)
    assert "delta[1]" not in rows
    # One menu cannot separate curvature from ambiguity aversion.
    assert tabulate_information(study)["curvature_share"] == pytest.approx(0, abs=1e-6)
