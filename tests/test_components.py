"""The contract of every component. Stan, Python and the oracle each check the other two."""

import re
from itertools import product
from pathlib import Path

import jax
import numpy as np
import oracle
import pandas as pd
import pytest
from cases import CONTRACT_CASES, SINGLE_TERM_CASES, VALUE_CASES, build_study
from density import FlatDensity, add_beta, to_stan_parameters
from posteriors import FALSE_ALARM
from scipy import stats

from seulab.data.readers.dispatch import read_choices
from seulab.diagnostics import calibration
from seulab.inference.options import OK
from seulab.inference.stan import compilation
from seulab.model import registry
from seulab.model.builder import FitSettings, build_model
from seulab.model.components.weighting import Weighting
from seulab.model.marginals import compute_prior_marginals
from seulab.model.priors import Truth
from seulab.model.simulation import draw_truths, simulate_choices
from seulab.model.stan_posterior import StanPosterior
from seulab.studies.fitting import fit_replicates
from seulab.studies.replicate_fits import RANKED_DRAW_COUNT
from seulab.studies.simulation import draw_study_truths, simulate_replicates


def list_module_names(component):
    return {base.__module__.rpartition(".")[2] for base in type(component).__mro__}


def test_cases_cover_every_component_module_and_parameter():
    specs = [build_study(case).spec for case in CONTRACT_CASES]
    components = [component for spec in specs for component in spec.components]
    includes = (compilation.get_source_path().parent / "components").glob("*.stan")
    assert set(registry.COMPONENTS) <= set(components)
    modules = set().union(*map(list_module_names, components)) - {"base", "abc", "builtins"}
    assert {r.link.name for spec in specs for r in spec.regressions} == set(registry.LINKS)
    assert modules == {path.stem for path in includes}
    assert {p.name for c in components for p in c.parameters} | {"log_lik"} == set(
        registry.PARAMETERS
    )


def test_stan_includes_the_terms_in_the_registrys_order():
    statements = compilation.get_source_path().read_text().partition("transformed parameters")[2]
    expected = ["weighting" if isinstance(t, Weighting) else t.name for t in registry.TERMS]
    expected = list(dict.fromkeys(expected))
    assert re.findall(r"#include components/(\w+)\.stan", statements) == expected


def test_stan_numbers_the_links_in_the_registrys_order():
    constants = re.findall(r"\b([A-Z]{2,}) = (\d+)", compilation.get_source_path().read_text())
    links = [name.lower() for name, _ in sorted(constants, key=lambda pair: int(pair[1]))]
    links += dict.fromkeys(link.name for term in registry.TERMS for link in term.links)
    assert links == list(registry.LINKS)


def test_manual_lists_the_current_source_of_lapse():
    root = Path(__file__).parents[1]
    page = (root / "docs/add-a-component.md").read_text("utf-8")
    for path in ("src/seulab/model/components/lapse.py", "stan/components/lapse.stan"):
        assert (root / path).read_text("utf-8") in page


@pytest.mark.parametrize("case", CONTRACT_CASES)
def test_stan_log_density_equals_pythons(case):
    density = FlatDensity(study := build_study(case))
    data = StanPosterior(study.posterior_spec).build_data(density.counts)
    forms = [{}, *[{"unordered": 1}] * data["rotated"]]
    if data["free_sd_count"]:
        forms.append({"centred": np.isin(data["subject_sd"], data["free_sd_index"]).astype(int)})

    def differentiate(point, data):
        """Return Python's log density, Stan's parameters, and their Jacobian."""
        # The batch holds the point, then a step up and a step down in each coordinate.
        steps = 1e-6 * np.eye(density.size)
        info = density(point[:, None] + np.hstack([0 * steps[:, :1], steps, -steps]))
        parameters = to_stan_parameters(study, info, data)
        flat = np.concatenate([p.reshape(-1, len(info.density)) for p in parameters.values()])
        jacobian = np.subtract(*np.split(flat[:, 1:], 2, axis=1)) / 2e-6
        return info.density[0], {k: array[..., 0] for k, array in parameters.items()}, jacobian

    # Stan has no coordinates for fixed parameters or padding, so their terms are held constant.
    points = density.draw_points()
    is_used = np.abs(differentiate(points[:, 0], data)[2]).max(axis=0) > 1e-6
    if data["subject_width"]:
        parts = density.parameterization.split(density.to_position(is_used[:, None]))
        density.centring.information[~parts["effects"]] = 0
    for form in forms:
        differences = []
        for point in points.T * is_used:
            log_density, parameters, jacobian = differentiate(point, data | form)
            # The constrained parameters lie on a hyperplane, whose volume element this is.
            log_volume = np.log(np.linalg.svd(jacobian[:, is_used], compute_uv=False)).sum()
            stan = compilation.load_stan_model().log_prob(
                parameters, data | form, jacobian=False, sig_figs=18
            )
            differences.append(log_density - log_volume - stan["lp__"].item())
        assert np.ptp(differences) < 1e-5  # Each drops its own constant.


@pytest.mark.parametrize("case", CONTRACT_CASES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-4)])
def test_log_likelihood_equals_the_oracles(case, dtype, tolerance):
    density = FlatDensity(settings := build_study(case), dtype)
    values = add_beta(density(density.draw_points()).values)
    doubles = {name: array.astype(float) for name, array in values.items()}
    expected = oracle.compute_log_likelihood(settings, doubles, density.chosen)
    np.testing.assert_allclose(values["log_lik"], expected, rtol=tolerance)


@pytest.mark.parametrize(
    "case",
    [
        "m_2",
        "h_m01",
        "unordered",
        "large pool",
        *SINGLE_TERM_CASES,
        "paired",
        *list(VALUE_CASES)[:4],
    ],
)
def test_gradient_matches_finite_differences_up_to_extreme_alpha(case):
    density = FlatDensity(build_study(case))
    x = density.draw_points()
    step = 1e-7 * np.random.default_rng(3).normal(size=x.shape)
    expected = (density(x + step).density - density(x - step).density) / 2
    gradient = np.asarray(jax.jit(jax.grad(lambda x: density.evaluate(x).density.sum()))(x))
    np.testing.assert_allclose((gradient * step).sum(axis=0), expected, rtol=1e-5)


@pytest.mark.parametrize("case", CONTRACT_CASES)
def test_simulated_choices_follow_the_oracles_probabilities(case):
    study = build_study(case)
    replicates = list(simulate_replicates(study, range(1, 201)))
    names = replicates[0].truth
    truths = {name: np.concatenate([r.truth[name] for r in replicates], axis=-1) for name in names}
    chosen = np.transpose([replicate.chosen for replicate in replicates])
    expected = oracle.compute_log_likelihood(study, truths, chosen)
    np.testing.assert_allclose(truths["log_lik"], expected, rtol=1e-10)
    # Given the truth and the earlier choices, a log probability has a known mean and variance.
    means, squares = np.transpose(
        [
            [(np.exp(log_p) * log_p**order).sum(axis=0) for order in (1, 2)]
            for _, log_p in oracle.iterate_log_probabilities(study, truths, chosen)
        ],
        (1, 0, 2),
    )
    z = (expected.sum() - means.sum()) / np.sqrt((squares - means**2).sum())
    assert abs(z) < stats.norm.isf(FALSE_ALARM / 2)


def test_pooled_preset_simulates_each_sequence_of_repeats_with_the_oracles_probability():
    """One subject's four showings are out of order; two more are of other ids in the same cell."""
    showings = [  # Subject, condition, trial, and the alternative at each position.
        ("a", "x", 4, "AAB"),
        ("a", "x", 1, "ABA"),
        ("b", "x", 2, "BAA"),
        ("a", "x", 9, "BAA"),
        ("a", "y", 3, "ABA"),
        ("a", "x", 5, "ABA"),
    ]
    lotteries = {"A": (0.5, 0.1, 0.4), "B": (0.1, 0.6, 0.3)}
    table = pd.DataFrame(
        [
            (subject, condition, trial, problem, index + 1, int(index == 0), *lotteries[name])
            for problem, (subject, condition, trial, menu) in enumerate(showings)
            for index, name in enumerate(menu)
        ],
        columns=[
            "subject",
            "condition",
            "trial",
            "problem",
            "position",
            "chosen",
            "p1",
            "p2",
            "p3",
        ],
    )
    settings = FitSettings.parse({"model": "m_1", "include": list(oracle.CHOICE_TERMS)})
    data_model = build_model(read_choices(table, settings.get_reader_options()), settings)
    model, count = data_model.posterior_spec, 200_000
    assert sorted(model.repeats.showing) == [0, 0, 0, 1, 2, 3]
    truth = {"alpha": 3, "delta": [0.6, 0.4], "position_bias": [0.7, -0.4], "lapse": 0.2}
    sequences = np.array(list(product(range(3), repeat=len(showings))))
    values = draw_truths(model, Truth.parse(truth | {"repeat_correlation": 0.4}), 0, [1])
    batch = {name: array.repeat(len(sequences), axis=-1) for name, array in values.items()}
    expected = oracle.compute_log_likelihood(data_model, batch, sequences.T)
    log_probabilities = model.predict(batch, sequences).log_probabilities.T
    slots = model.aggregation.get_chosen_slots(sequences)
    np.testing.assert_allclose(np.take_along_axis(log_probabilities, slots, 1).sum(1), expected)

    uniform, copy_variates = np.random.default_rng(0).random((2, count, len(showings)))
    chosen = simulate_choices(model, model.predict(values), uniform, lambda: copy_variates)
    counts = np.bincount(np.ravel_multi_index(chosen.T, [3] * len(showings)))
    assert stats.chisquare(counts, count * np.exp(expected)).pvalue > FALSE_ALARM


@pytest.mark.parametrize("case", CONTRACT_CASES)
def test_truths_and_marginals_follow_the_oracles_prior(case):
    study = build_study(case)
    index, rng = study.parameter_index, np.random.default_rng(0)
    truths, expected = (
        index.stack(values | {"log_lik": values["log_alpha"][0]})[:-1]
        for values in (
            draw_study_truths(study, range(1000), 5),
            oracle.draw_prior(study, 4000, rng),
        )
    )
    marginals = np.array(compute_prior_marginals(study.posterior_spec))[:, :-1, None]
    is_fixed = np.ptp(expected, axis=1) < 1e-12
    np.testing.assert_allclose(truths[is_fixed], expected[is_fixed, :1000])
    assert np.allclose(marginals[[0, 2, 3]][:, is_fixed], expected[is_fixed, :1])
    truths, expected, (_, _, q05, q95) = (
        x[..., ~is_fixed, :] for x in (truths, expected, marginals)
    )
    assert stats.ks_2samp(truths, expected, axis=1).pvalue.min() > FALSE_ALARM / len(truths)
    tail_counts = (expected < q05).sum(axis=1), (expected > q95).sum(axis=1)
    low, high = stats.binom.interval(1 - FALSE_ALARM / np.size(tail_counts), 4000, 0.05)
    assert low <= np.min(tail_counts) <= np.max(tail_counts) <= high

    # Pairing and correlated coefficients show only in the dependence between rows.
    def compute_rank_moments(draws):
        scores = stats.rankdata(draws, axis=1) / draws.shape[1] - 0.5
        mean, square = scores @ scores.T / draws.shape[1], scores**2 @ scores.T**2 / draws.shape[1]
        return mean, (square - mean**2) / draws.shape[1]

    (mean, variance), (expected_mean, expected_variance) = map(
        compute_rank_moments, (truths, expected)
    )
    z = (mean - expected_mean) / np.sqrt(variance + expected_variance)
    assert np.abs(z).max() < stats.norm.isf(FALSE_ALARM / z.size)


def compute_min_p_value(study, replicate_count):
    """Return the smallest p-value for uniform ranks, times the number of rows."""
    fits = fit_replicates(study, range(1, replicate_count + 1))
    assert (fits.status == OK).mean() > 0.95
    counts = calibration.count_ranks(fits.rank, RANKED_DRAW_COUNT)  # The last row is log_lik.
    return calibration.compute_uniformity_tests(counts)["p_value"].min() * len(counts)


@pytest.mark.parametrize("case", [*SINGLE_TERM_CASES, "amounts, tk", "ordinal, prelec"])
def test_ranks_are_uniform_with_a_term_only_if_truths_follow_its_prior(case):
    """The other components' ranks are tested in `test_engines` and by the study `sbc`."""
    study = build_study(case, draws=500)
    assert compute_min_p_value(study, 256) > FALSE_ALARM
    priors = [(p.name, getattr(study.priors, p.name)) for p in study.spec.terms[0].parameters]
    shifted_priors = {name: type(prior)(prior.location - 3, prior.scale) for name, prior in priors}
    assert compute_min_p_value(build_study(case, draws=500, truth=shifted_priors), 32) < FALSE_ALARM


def test_ranks_are_uniform_under_the_default_model_with_paired_subjects():
    assert compute_min_p_value(build_study("small paired", draws=500), 48) > FALSE_ALARM
