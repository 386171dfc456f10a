"""The models, units, refits and verdicts of `--compare`."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

from seulab.data.factors import Factor
from seulab.data.readers.dispatch import read_choices
from seulab.diagnostics.loo import ModelScore
from seulab.errors import InputError
from seulab.inference.convergence import MIN_ESS
from seulab.inference.options import SamplingSettings
from seulab.model.builder import FitSettings
from seulab.workflows.fit import comparison, cross_validation
from seulab.workflows.fit.comparison_text import format_comparison
from seulab.workflows.fit.record import build_fit_record
from seulab.workflows.fit.schema import FREE_VALUE_MODEL


def build_models(table, **options):
    settings = FitSettings.parse({"compare": ()} | options)
    choices = read_choices(
        table, settings.get_reader_options(), variable_names=settings.column_names
    )
    return comparison.build_comparison_models(choices, settings)


def build_paired_table():
    """Each of 3 subjects meets 2 menus twice, in each of 2 conditions."""
    rows = np.arange(48)
    lotteries = np.array([[0, 1, 0], [0.6, 0, 0.4], [0.2, 0.7, 0.1], [0.3, 0, 0.7]])
    return pd.DataFrame(lotteries[rows % 4], columns=["p1", "p2", "p3"]).assign(
        subject=rows // 16,
        condition=rows // 8 % 2,
        problem=rows // 2,
        load=rows // 2 % 3,
        position=rows % 2 + 1,
        chosen=rows % 2,
    )


def build_amount_table():
    """The same, with amounts whose extremes are offered to the last subject only."""
    table = build_paired_table()
    return table.assign(x1=-1 - table.subject, x2=1, x3=4 + table.subject)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"compare": "auto,m_1,M_1"}, ["auto", "m_1"]),
        ({"compare": "auto", "exclude": "lapse"}, ["auto without lapse", "auto"]),
        ({"compare": "auto", "formula": "alpha ~ load"}, ["auto (alpha ~ load)", "auto"]),
        ({"compare": "auto", "model": "m_2", "priors": {"omega": 2}}, ["m_2", "auto"]),
        (
            {"compare": "auto", "model": "m_1", "priors": {"alpha": "lognormal(1, 1)"}},
            ["m_1", "auto"],
        ),
        ({"compare": "m_1", "model": "h_m01", "priors": {"alpha": 3}}, ["h_m01", "m_1"]),
    ],
)
def test_compared_models_have_distinct_labels_and_keys(options, expected):
    models = build_models(build_paired_table(), **options)
    assert list(models) == [*expected, FREE_VALUE_MODEL]
    keys = {build_fit_record(model, FitSettings())["key"] for model in models.values()}
    assert len(keys) == len(models)


def test_components_are_compared_without_the_free_value_model():
    models = build_models(build_paired_table(), compare="no_lapse,no_position_bias")
    assert list(models) == ["auto", "auto without lapse", "auto without position_bias"]
    assert models["auto without lapse"].posterior_spec.spec.include == (
        "position_bias",
        "repeat_correlation",
    )


def test_priors_and_formulas_go_to_the_models_that_read_them():
    options = {"model": "h_m01", "formula": "lapse ~ load", "priors": {"lapse_coefficient": 0.5}}
    fitted, compared = build_models(build_paired_table(), compare="lapse", **options).values()
    plain = build_models(build_paired_table(), model="h_m01")["h_m01"]
    assert build_fit_record(fitted, FitSettings()) == build_fit_record(plain, FitSettings())
    assert compared.posterior_spec.spec.fixed == ("lapse_coefficient",)


def test_theories_get_their_own_priors_and_the_baseline_has_no_value_term():
    priors = {"weighting": 0.6, "curvature": 0.8, "tau": 0.3}
    models = build_models(
        build_amount_table(), compare="prelec_weighting,no_power_utility,m_1", priors=priors
    )
    assert {label: set(model.posterior_spec.spec.fixed) for label, model in models.items()} == {
        "auto": {"curvature"},
        "auto + prelec_weighting": {"curvature", "weighting"},
        "auto without power_utility": {"tau"},
        "m_1": set(),
        FREE_VALUE_MODEL: set(),
    }
    assert not models[FREE_VALUE_MODEL].posterior_spec.spec.value_terms


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compare": "lapse"}, "compare: the fitted model already has lapse"),
        ({"compare": "no_lapse", "model": "m_1"}, "no_lapse: the fitted model has no lapse"),
        ({"compare": "no_laps"}, "did you mean 'no_lapse'"),
        ({"compare": "no_lapse", "priors": {"omega": 2}}, "priors.omega: the default model"),
        ({"compare": "no_lapse", "formula": "omega ~ load"}, "this model has no omega"),
    ],
)
def test_invalid_comparison_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        build_models(build_paired_table(), **options)


@pytest.mark.parametrize("build_table", [build_paired_table, build_amount_table])
def test_some_units_have_the_log_likelihood_that_they_have_among_all(build_table):
    table = build_table()
    model, _ = build_models(table, formula="alpha ~ condition + load", compare="no_lapse").values()
    posterior_spec, units = model.posterior_spec, model.posterior_spec.repeats.group
    validation = cross_validation.CrossValidation(
        model.data.chosen, units, "jax", SamplingSettings(), 0, 1
    )
    draws = np.random.default_rng(0).uniform(0.1, 0.9, (posterior_spec.parameter_index.size, 2, 3))
    expected = validation._compute_log_likelihood(posterior_spec, draws, np.unique(units))
    selected = np.array([2, 3, 7])
    actual = validation._compute_log_likelihood(posterior_spec, draws, selected)
    np.testing.assert_allclose(actual, expected[selected], rtol=1e-6)


def test_free_value_model_keeps_choice_terms_and_frees_alpha_and_delta():
    priors = {"alpha": 3, "delta": "0.5,0.5", "lapse": 0.05, "position_bias_subject_sd": 0.2}
    models = build_models(build_paired_table(), priors=priors, formula="position_bias ~ load")
    fitted, baseline = (model.posterior_spec for model in models.values())
    assert baseline.spec.include == fitted.spec.include
    assert set(baseline.spec.fixed) == {"lapse", "position_bias_subject_sd"}
    assert baseline.priors.lapse == fitted.priors.lapse
    for name in fitted.spec.include:
        assert baseline.spec.get_regression(name) == fitted.spec.get_regression(name)
    np.testing.assert_array_equal(baseline.cell_subject, fitted.cell_subject)


@pytest.mark.parametrize(("compare", "unit", "count"), [("auto", "menu", 12), ((), "choice", 24)])
def test_unit_is_the_subjects_menu_if_any_model_has_dependent_repeats(compare, unit, count):
    models = build_models(build_paired_table(), model="m_1", compare=compare)
    units = comparison.find_units([model.posterior_spec for model in models.values()])
    scores = {"m_1": ModelScore(np.full(count, -9.0), np.zeros(count))}
    table, _, details = comparison.compare_models(scores, models["m_1"].data, units)
    assert (details["unit"], details["unit_count"]) == (unit, count)
    assert table["elpd"][0] == pytest.approx(-24 * np.log(2))


@pytest.mark.parametrize("correlation", [0, 0.4])
def test_refits_match_quadrature(correlation, monkeypatch):
    def mark_first_units(log_likelihood):
        estimate = compute_pointwise_loo(log_likelihood)
        is_marked = np.arange(len(log_likelihood)) < 2
        return estimate._replace(
            elpd=np.where(is_marked, np.nan, estimate.elpd), error_bound=1.0 * is_marked
        )

    compute_pointwise_loo = cross_validation.compute_pointwise_loo
    monkeypatch.setattr(cross_validation, "compute_pointwise_loo", mark_first_units)
    # Three menus are each shown twice. The first always gets the worse lottery.
    gaps, is_better = np.repeat([0.9, 0.3, 0.5], 2), np.array([0, 0, 1, 1, 1, 1])
    table = pd.DataFrame(
        {
            "problem": np.arange(12) // 2,
            "p2": np.column_stack([0 * gaps, gaps]).ravel(),
            "chosen": np.column_stack([1 - is_better, is_better]).ravel(),
        }
    )
    priors = {"alpha": "lognormal(0.5, 0.7)", "repeat_correlation": correlation}
    models = build_models(
        table.assign(p1=1 - table.p2), model="m_1", include="repeat_correlation", priors=priors
    )
    model, units = next(iter(models.values())), np.arange(6) // 2
    validation = cross_validation.CrossValidation(
        model.data.chosen, units, "jax", SamplingSettings(), 0, 1
    )
    smoothed_score = validation.score_model(model.posterior_spec, None)
    score = validation.refit_units(model.posterior_spec, smoothed_score)
    assert (score.refit_count, np.count_nonzero(score.error_bound)) == (2, 0)

    alpha = np.exp(stats.norm.ppf(np.arange(0.5, 4000) / 4000, 0.5, 0.7))
    first = expit(np.outer((gaps * (2 * is_better - 1))[::2], alpha))
    likelihoods = first * ((1 - correlation) * first + correlation)
    for unit in range(2):
        log_weights = np.log(np.delete(likelihoods, unit, axis=0)).sum(axis=0)
        weights = np.exp(log_weights - logsumexp(log_weights))
        mean = weights @ likelihoods[unit]
        standard_error = np.sqrt(weights @ (likelihoods[unit] - mean) ** 2 / MIN_ESS)
        assert np.exp(score.elpd[unit]) == pytest.approx(mean, abs=4 * standard_error)

    monkeypatch.setattr(cross_validation, "_MAX_REFIT_COUNT", 1)
    score = validation.refit_units(model.posterior_spec, smoothed_score)
    assert (score.refit_count, np.count_nonzero(score.error_bound)) == (0, 2)


def format_scores(scores, subject_count=1):
    """Return the text on `scores`, which are of 20 menus shown twice. The fitted model is m_1."""
    subject = Factor("subject", tuple("abcd")[:subject_count], np.arange(40) * subject_count // 40)
    data = SimpleNamespace(subject=subject, problems=SimpleNamespace(sizes=np.full(40, 9)))
    table, by_subject, details = comparison.compare_models(scores, data, np.arange(40) // 2)
    record = {"model": "m_1", "comparison": details}
    result = SimpleNamespace(
        comparison=table, subject_comparison=by_subject, record=record, cells=[0]
    )
    return " ".join(format_comparison(result))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"refit_count": 2}, "m_1 is ahead of chance by 67.9 ± 0.0 in log probability, so it"),
        ({"refit_count": 2}, "refitted without that menu: 2 menus under m_1."),
        ({"error_bound": 5 * np.eye(20)[0]}, "but not by enough to undo a clear one."),
        ({"error_bound": 70 * np.eye(20)[0]}, "no verdict: Pareto k is too high for 1 menu under"),
        ({"status": "unconverged"}, "no verdict: the fit of m_1 did not converge."),
    ],
)
def test_comparison_has_a_verdict_unless_unreliable_estimates_could_change_it(changes, expected):
    text = format_scores({"m_1": ModelScore(np.full(20, -1.0), np.zeros(20))._replace(**changes)})
    assert expected in text
    assert ("ahead" in text) != ("no verdict" in text)
    assert "showings of one menu are left out together" in text


def test_text_compares_the_fitted_model_with_each_other_and_counts_subjects():
    differences = {"m_1": 0, "best": np.repeat([1.5, 1.5, 0.1, -1], 5), "next": 0.1, "last": -1}
    scores = {
        label: ModelScore(np.full(20, -2.0) + difference, np.zeros(20))
        for label, difference in differences.items()
    }
    text = format_scores(scores, subject_count=4)
    # The subjects' sums are 7.5, 7.5, 0.5 and -5, whose SD is 6.06.
    assert "m_1, is behind best by 10.5 ± 12.1, which may be noise. Of 4 subjects, 2 " in text
    assert "clearly favour best, 1 clearly favours m_1, and 1 is undecided." in text
    assert "behind next by 2.0 ± 0.0, which is too little to tell them apart. None of" in text
    assert "is ahead of last by 20.0 ± 0.0. Of 4 subjects, 4 clearly favour m_1" in text
