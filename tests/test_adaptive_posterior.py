"""An adaptive posterior and its picks, against the oracle on the table that `fit` reads."""

from types import SimpleNamespace

import numpy as np
import oracle
import pytest
from cases import CASES, SINGLE_TERM_CASES, VALUE_CASES
from posteriors import FALSE_ALARM
from scipy import stats

from seulab import AdaptiveExperiment
from seulab.model.builder import FitSettings, build_model
from seulab.model.menu_evaluator import DisplayedMenus
from seulab.model.table_reading import read_model_choices
from seulab.planning.adaptive import particles
from seulab.planning.adaptive.builder import build_adaptive_design
from seulab.planning.adaptive.procedure import AdaptiveState
from seulab.studies.study import Study

_PAIRS = {"max_alts_per_problem": 2}
_MILD = {"alpha": "lognormal(1.5, 0.5)"}
_SURE_AND_GAMBLES = [{"x": 4}, {"x": 6}, *({"x": [10, 0], "p": [p, 1 - p]} for p in (0.3, 0.7))]
#: Registering a choice term adds its case.
STUDIES = {
    **{name: CASES[name] for name in (*SINGLE_TERM_CASES, *list(VALUE_CASES)[:3], "m_03")},
    "m_3": CASES["m_3"] | {"design": CASES["m_3"]["design"] | {"max_alts_per_problem": 3}},
    "default, features": {
        "model": "auto",
        "design": {"M": 8, "K": 3, "D": 2, "R": 6} | _PAIRS,
        "priors": _MILD,
    },
    "default, generated amounts": {
        "model": "auto",
        "design": {"N": 12, "lotteries": ["gains", "mixed"], "ambiguous_fraction": 0.3},
        "priors": _MILD | {"loss_aversion": 2, "lapse": 0},
    },
    "default, repeats": {
        "model": "auto",
        "design": {"lotteries": _SURE_AND_GAMBLES, "menus": [[1, 3], [2, 3, 4]]},
        "priors": _MILD,
    },
    "ordinal amounts, menus beyond N": {
        "model": "m_1",
        "design": {"lotteries": _SURE_AND_GAMBLES, "menus": [[1, 3], [2, 4]], "N": 1},
    },
    "unused features": {
        "model": "m_1",
        "design": {"N": 5, "K": 3, "S": 4, "R": 2, "D": 2} | _PAIRS,
    },
    "ordinal amounts, fixed delta": {
        "model": "m_1",
        "design": {"N": 12, "lotteries": _SURE_AND_GAMBLES} | _PAIRS,
        "priors": {"delta": [0.5, 0.2, 0.3]},
    },
}
#: The effective sample size that a summary has at least.
_SUMMARY_ESS = 2000


def read_as_fit(experiment):
    """Return what `fit` builds from the experiment's table and options, as the oracle takes it."""
    settings = FitSettings.parse(experiment.get_fit_options())
    _, data, model = build_model(read_model_choices(experiment.get_choices(), settings), settings)
    study = SimpleNamespace(
        posterior_spec=model, generator=model, parameter_index=model.parameter_index
    )
    return study, data.chosen


@pytest.mark.parametrize("name", STUDIES)
def test_summary_is_the_posterior_of_the_fit_of_its_choices(name):
    experiment, rng = AdaptiveExperiment(STUDIES[name], seed=1), np.random.default_rng(0)
    for _ in range(7):
        experiment.record_choice(rng.integers(len(experiment.select_trial())))
    summary, (study, chosen) = experiment.get_summary(), read_as_fit(experiment)
    assert summary["parameter"].tolist() == study.parameter_index.names
    rows, weights = oracle.draw_weighted_prior(study, chosen, 60_000)
    assert 1 / (weights**2).sum() > 500, "the oracle has too few effective draws"
    is_fixed = np.isclose(rows.min(axis=1), rows.max(axis=1))
    np.testing.assert_allclose(summary["q50"][is_fixed], rows[is_fixed, 0])
    scores = []
    for column, probability in (("q05", 0.05), ("q50", 0.5), ("q95", 0.95)):
        is_below = (rows <= summary[[column]].to_numpy())[~is_fixed]
        variance = probability * (1 - probability) / _SUMMARY_ESS
        variance += (is_below - probability) ** 2 @ weights**2
        scores.append((is_below @ weights - probability) / np.sqrt(variance))
    assert np.abs(scores).max() < stats.norm.isf(FALSE_ALARM / 2 / np.size(scores))


def test_particles_do_not_degenerate_and_agree_with_a_fresh_sample():
    study = {"model": "m_1", "design": {"N": 9, "K": 4, "S": 9} | _PAIRS}
    design = build_adaptive_design(Study.parse(study | {"priors": {"alpha": "lognormal(3, 1)"}}))
    state, rng = AdaptiveState.start(design, 0), np.random.default_rng(0)
    utilities = design.candidates.lotteries @ [0, 0.5, 0.8, 1]
    for _ in range(120):
        menu = state.select_menu()
        state = state.record_choice(menu, np.argmax(40 * utilities[menu] + rng.gumbel(size=2)))
    tracked, fresh = state.particle_draws, state.posterior_draws
    assert len(np.unique(tracked[0])) > particles.PARTICLE_COUNT / 2
    # Weighted prior draws would have an effective size of a few here.
    assert fresh[1:-1].std(axis=1).prod() < 1e-5
    errors = (tracked.mean(axis=1) - fresh.mean(axis=1)) / fresh.std(axis=1)
    assert np.abs(errors).max() < 4.5 * np.sqrt(1 / 500 + 1 / _SUMMARY_ESS)


@pytest.mark.parametrize("targets", [("alpha",), ("delta",), ("alpha", "delta")])
def test_pick_has_nearly_the_most_mutual_information_about_its_targets(targets):
    study = {"model": "m_1", "design": {"N": 9, "K": 3, "S": 9} | _PAIRS}
    study["priors"] = {"alpha": "lognormal(2.3, 0.6)"}
    design = build_adaptive_design(Study.parse(study), targets)
    # The exact information on a grid of prior quantiles: alpha x delta x candidates.
    nodes = (np.arange(40) + 0.5) / 40
    alpha, middle = np.exp(2.3 + 0.6 * stats.norm.ppf(nodes))[:, None, None], nodes[:, None]
    differences = np.subtract(*design.candidates.lotteries[design.members.T])
    first = 1 / (1 + np.exp(-alpha * (middle * differences[:, 1] + differences[:, 2])))
    nuisance_axes = tuple(i for i, name in enumerate(("alpha", "delta")) if name not in targets)
    conditional = stats.bernoulli.entropy(first.mean(axis=nuisance_axes, keepdims=True))
    information = stats.bernoulli.entropy(first.mean(axis=(0, 1))) - conditional.mean(axis=(0, 1))
    menu = AdaptiveState.start(design, 0).select_menu()
    assert information[design.get_candidate_index(menu)] > 0.9 * information.max()


def test_probabilities_stay_exact_at_extreme_sensitivity():
    design = build_adaptive_design(Study.parse(STUDIES["ordinal amounts, fixed delta"]))
    menus = DisplayedMenus.from_members(design.members)
    values = design.to_values(np.log([[1000.0]]))
    eta = (design.candidates.lotteries @ [0, 0.5, 0.7, 1])[design.members]
    worst = design.evaluator.compute_log_likelihood(values, menus, eta.argmin(axis=1))
    gaps = 1000 * np.ptp(eta, axis=1)
    np.testing.assert_allclose(worst, -np.logaddexp(0, gaps).sum(), rtol=1e-5)
