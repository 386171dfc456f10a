"""A fit's tables, record, text and report, from prior draws that stand in for a posterior."""

import re
import shlex
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import special

from seulab import FitResult
from seulab.cli.parser import build_parser
from seulab.inference.options import OK, UNCONVERGED
from seulab.inference.retries import Fit
from seulab.inference.summary import summarize_draws
from seulab.model.builder import FitSettings, build_model
from seulab.model.priors import Truth
from seulab.model.simulation import draw_truths
from seulab.model.table_reading import read_model_choices
from seulab.workflows.fit import estimates, sampling, subjects
from seulab.workflows.fit.model_text import format_model
from seulab.workflows.fit.record import build_fit_record
from seulab.workflows.fit.report import render_fit_report
from seulab.workflows.fit.summaries import build_fit_result

pytestmark = pytest.mark.xdist_group("fit_outputs")
STORED = Path(__file__).parent / "stored"
QUANTILES = {"q05": 0.05, "q50": 0.5, "q95": 0.95}
CHAIN_COUNT, DRAW_COUNT = 2, 50
#: The number of choices of each subject in each condition.
TRIAL_COUNTS = {"ann": {"A": 12, "B": 12}, "=bob": {"A": 12, "B": 8}, "<cy>": {"B": 2}}


def build_table(trial_counts=TRIAL_COUNTS, positions=("left", "right")):
    """Return choices on 6 menus, with positions, trial numbers and each subject's age."""
    rng = np.random.default_rng(0)
    menus = rng.dirichlet([1] * 3, (6, len(positions)))
    rows = [
        (subject, condition, trial, trial, position, slot == choice, 30 + 7 * index, *lottery)
        for index, (subject, counts) in enumerate(trial_counts.items())
        for condition, count in counts.items()
        for trial, choice in enumerate(rng.integers(len(positions), size=count))
        for slot, (position, lottery) in enumerate(zip(positions, menus[trial % 6], strict=True))
    ]
    ids = ["subject", "condition", "problem", "trial", "position"]
    return pd.DataFrame(rows, columns=[*ids, "chosen", "age", "p1", "p2", "p3"])


def build_table_model(table, **options):
    settings = FitSettings.parse(options)
    data_model = build_model(read_model_choices(table, settings), settings)
    return data_model, build_fit_record(data_model, settings) | {"limits": []}


def draw_prior_rows(data_model):
    """Return parameters x draws."""
    posterior_spec, count = data_model.posterior_spec, CHAIN_COUNT * DRAW_COUNT
    values = draw_truths(posterior_spec, Truth(), 0, range(1, count + 1))
    return posterior_spec.parameter_index.stack(values | {"log_lik": -np.arange(count) / count})


def draw_prior_families(data_model):
    return data_model.posterior_spec.parameter_index.unstack(draw_prior_rows(data_model))


def build_result(table, **options):
    data_model, record = build_table_model(table, **options)
    draws = draw_prior_rows(data_model).reshape(-1, CHAIN_COUNT, DRAW_COUNT).astype(np.float32)
    divergent = np.zeros(draws.shape[1:], bool)
    fit = Fit(OK, 1, draws, summarize_draws(draws), divergent, 0.0, sampler="hmc")
    with mock.patch.object(sampling, "load_or_sample_fit", return_value=fit):
        sample = sampling.sample_posterior(
            data_model.posterior_spec,
            data_model.data.chosen,
            engine="jax",
            sampling=FitSettings.model_construct(chains=CHAIN_COUNT, draws=DRAW_COUNT),
            seed=0,
            cores=1,
            checkpoint_path=None,
        )
    return build_fit_result(data_model, FitSettings.parse(options), sample, record)


@pytest.fixture(scope="module")
def result():
    return build_result(build_table())


def replace_record(result, **entries):
    return replace(result, record=result.record | entries)


def assert_quantiles_equal(row, prefix, draws):
    actual = [row[prefix + name] for name in QUANTILES]
    np.testing.assert_allclose(actual, np.quantile(draws, list(QUANTILES.values())), rtol=1e-6)


def test_subjects_average_their_conditions_on_the_link_scale():
    data_model, _ = build_table_model(build_table())
    draws = draw_prior_families(data_model)
    table = subjects.tabulate_subjects(data_model, draws, 0.9).set_index("subject")
    names = ["alpha", "utility_2", "position_bias", "lapse", "repeat_correlation"]
    assert list(table)[2:] == [f"{name}_{q}" for name in names for q in QUANTILES]
    assert table.trial_count.to_dict() == {"ann": 24, "=bob": 20, "<cy>": 2}
    assert list(table.index[table.low_information]) == ["<cy>"]
    for subject, row in table.iterrows():
        cells = data_model.data.cell_subject.labels == subject
        assert_quantiles_equal(row, "alpha_", np.exp(draws["log_alpha"][cells].mean(axis=0)))
        for prefix, by_cell in (
            ("utility_2_", draws["delta_cell"][:, 0]),
            ("lapse_", draws["lapse_cell"]),
        ):
            expected = special.expit(special.logit(by_cell[cells]).mean(axis=0))
            assert_quantiles_equal(row, prefix, expected)


def test_lone_subject_has_its_label_and_a_column_per_position():
    table = build_table({"ann": {"A": 6}}, positions=(1, 2, 3))
    data_model, _ = build_table_model(table)
    draws = draw_prior_families(data_model)
    ((_, row),) = subjects.tabulate_subjects(data_model, draws, 0.9).iterrows()
    assert (row["subject"], row["trial_count"], row["low_information"]) == ("ann", 6, False)
    assert_quantiles_equal(row, "alpha_", draws["alpha"])
    assert_quantiles_equal(row, "position_bias_3_", draws["position_bias"][1])


def test_pooled_subjects_have_counts_but_no_estimates():
    data_model, _ = build_table_model(build_table(), model="m_1")
    table = subjects.tabulate_subjects(data_model, draw_prior_families(data_model), 0.9)
    assert sorted(table.trial_count) == [2, 20, 24]
    assert table.filter(like="_q").isna().all(axis=None)


@pytest.mark.parametrize(
    ("trial_counts", "expected"),
    [
        ([2, 19, 20, 140, 140, 140, 140], [2, 19]),
        ([4, 5, 12, 12, 12], [4]),
        ([8] * 9, []),
        ([50, 1000, 1000], []),
        ([4], [4]),
    ],
)
def test_low_information_depends_on_the_count_and_the_median(trial_counts, expected):
    trial_counts = np.array(trial_counts)
    assert trial_counts[subjects.flag_low_information(trial_counts)].tolist() == expected


def test_population_alpha_is_at_the_mean_of_a_presets_indicators():
    data_model, _ = build_table_model(build_table(), model="h_m01")
    draws = draw_prior_families(data_model)
    actual = subjects.estimate_population_alpha(data_model.posterior_spec, draws, 0.9)
    expected = draws["gamma0"] + 3 / 5 * draws["gamma"][0]
    assert_quantiles_equal({q: np.log(value) for q, value in actual.items()}, "", expected)


def test_effects_are_per_original_unit_and_name_each_entry():
    table = build_table(positions=(1, 2, 3))
    formulas = ["alpha ~ trial + age", "position_bias ~ age"]
    data_model, _ = build_table_model(table, formula=formulas)
    draws = draw_prior_families(data_model)
    effects = estimates.tabulate_effects(data_model.posterior_spec, draws, 0.9)
    effects = effects.set_index(["parameter", "term"])
    age_sd = table.groupby(["subject", "condition"]).age.first().std(ddof=0)
    expected = {
        ("alpha", "age"): draws["gamma"][0] / age_sd,
        ("alpha", "trial"): draws["gamma"][1] / table.trial.std(ddof=0),
        ("delta", "condition=B"): draws["delta_coefficient"][0, 0],
        ("position_bias[3]", "age"): draws["position_bias_coefficient"][0, 1] / age_sd,
    }
    for key, values in expected.items():
        assert_quantiles_equal(effects.loc[key], "", values)
    assert len(effects) == sum(
        rows[..., 0].size for name, rows in draws.items() if re.search("^gamma$|_coeff", name)
    )


def reverse_trials(table):
    return table.assign(trial=-table.trial)


def swap_positions(table):
    swapped = table.position.map({"left": "right", "right": "left"})
    return table.assign(position=table.position.mask(table.trial == 0, swapped))


@pytest.mark.parametrize(
    ("change_table", "options"),
    [
        (reverse_trials, {}),
        (swap_positions, {}),
        (lambda table: table.assign(age=table.age**2), {"formula": "lapse ~ age"}),
        (reverse_trials, {"model": "m_1", "formula": "alpha ~ trial"}),
        (reverse_trials, {"model": "h_m01", "include": "repeat_correlation"}),
        (swap_positions, {"model": "m_1", "include": "position_bias"}),
    ],
)
def test_key_covers_exactly_what_the_model_reads(change_table, options):
    def compute_key(table, **options):
        return build_table_model(table, **options)[1]["key"]

    table = build_table()
    assert compute_key(table, **options) != compute_key(change_table(table), **options)
    assert compute_key(table, **options) == compute_key(table[::-1], **options)
    assert compute_key(table, model="h_m01") == compute_key(change_table(table), model="h_m01")


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        (
            {},
            [
                "fitted to 46 choices of 3 subjects in 2 conditions",
                "It allows for position bias, lapses and dependent repeats.",
                "by subject and condition",
                "Subjects are partially pooled, and paired across conditions.",
            ],
        ),
        ({"formula": "alpha ~ age * trial"}, ["age, trial and interactions"]),
        (
            {"priors": {"lapse": 0.02, "delta": [0.4, 0.6]}},
            ["It fixes lapse at 0.02 and delta at (0.4, 0.6)."],
        ),
        (
            {"model": "h_m01"},
            [
                "It lets sensitivity vary by subject and condition; all share the same utilities.",
                "not as paired",
            ],
        ),
        ({"model": "m_1", "formula": "alpha ~ trial"}, ["It lets sensitivity vary by trial."]),
    ],
)
def test_model_is_described_in_words(options, phrases):
    text = " ".join(format_model(build_table_model(build_table(), **options)[1]))
    for phrase in phrases:
        assert phrase in text


def test_text_leads_with_the_population_and_leaves_out_flagged_subjects(result):
    # The flagged subject is the extreme of both ranges.
    is_flagged = result.cells.subject == "<cy>"
    result = replace(
        result,
        subjects=result.subjects.assign(alpha_q50=[1, 2, 3]),
        cells=result.cells.assign(best_q50=np.where(is_flagged, 0.99, 0.75)),
    )
    text = str(result)
    assert result.subjects.subject[0] == "<cy>"
    assert re.search(
        r"Sensitivity α is .* in the population\. .* for subject =bob up to .* for subject ann\.",
        text,
    )
    assert "<cy>" not in text
    assert "with probability 75% to 75%" in text
    assert "1 of 3 subjects has too few choices" in text
    assert re.search(r"against left, is \S+ \(\S+ to \S+\) for right in the population", text)


def test_ratio_has_a_verdict_only_if_identified_and_converged(result):
    result = replace(result, ratios=result.ratios.assign(q05=2.0, q50=3.0, q95=4.0))
    sentence = "In the population, the ratio of sensitivity, B / A, is 3.00 (2.00 to 4.00)"
    assert f"{sentence}, which excludes 1." in str(result)
    assert f"{sentence}." in str(replace_record(result, status=UNCONVERGED))
    unidentified = replace_record(result, unidentified_ratios=["B / A"])
    assert f"{sentence}, but this design does not identify it." in str(unidentified)


def test_text_omits_a_ratio_whose_side_is_one_flagged_subject(result):
    assert "B / A" in str(result)
    cells = result.cells.assign(condition=np.where(result.cells.subject == "<cy>", "A", "B"))
    assert "B / A" not in str(replace(result, cells=cells))


def test_text_mentions_an_effect_only_if_it_is_clear(result):
    def format_with_delta_effect(q05, q50, q95):
        effects = result.effects.assign(q05=-1.0, q50=0.0, q95=1.0)
        effects.loc[effects.parameter == "delta", list(QUANTILES)] = q05, q50, q95
        return str(replace(result, effects=effects))

    assert "population, the middle utility is lower for condition=B" in format_with_delta_effect(
        1, 2, 3
    )
    assert "effects.csv" not in format_with_delta_effect(-0.1, 1, 2.1)


@pytest.mark.parametrize(
    ("parameter", "rhat", "entries", "expected"),
    [
        ("lapse_cell[1]", 1.02, {}, "mix slowly in lapses. Try --draws 2000"),
        ("lapse", 1.5, {}, "--exclude lapse"),
        ("delta_cell[1,1]", 1.5, {}, "--pooling delta=shared"),
        ("log_alpha[1]", 1.5, {}, "--prior 'gamma0=normal(2, 1)'"),
        ("sigma", 1.02, {"divergence_rate": 0.01}, "--prior 'sigma=half-normal(0, 0.5)'"),
        ("gamma0", 1.02, {"max_attempts": 1}, "Try a run without --max-attempts"),
    ],
)
def test_unconverged_fit_names_valid_options_for_what_failed(
    result, parameter, rhat, entries, expected
):
    is_worst = result.summary.parameter == parameter
    assert is_worst.any()
    summary = result.summary.assign(rhat=np.where(is_worst, rhat, 1), ess_bulk=500, ess_tail=500)
    result = replace_record(replace(result, summary=summary), status=UNCONVERGED, **entries)
    advice = str(result).partition("Do not rely on these numbers.\n")[2].splitlines()[0]
    assert expected in advice
    assert ("--draws" in advice) == (rhat < 1.05 and "divergence_rate" not in entries)
    options = re.findall(r"--[a-z]+ (?:'[^']+'|[\w=]+)", advice)
    build_parser().parse_args(["fit", "a.csv", "--out=b", *shlex.split(" ".join(options))])


def test_saved_fit_restores_subjects_and_effects_and_names_coordinates(result, tmp_path):
    result.save(tmp_path)
    loaded = FitResult.load(tmp_path)
    for name in ("subjects", "effects", "cells"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(result, name))
    assert str(loaded) == str(result)
    assert "\n'=bob," in (tmp_path / "subjects.csv").read_text()
    html = (tmp_path / "report.html").read_text("utf-8")
    assert all(text in html for text in (">Subjects<", ">Effects<", "&lt;cy&gt;"))
    posterior = loaded.posterior["posterior"]
    assert posterior.position.values.tolist() == ["right"]
    assert posterior.delta_term.values.tolist() == ["condition=B"]


def test_fixed_parameters_are_constant_in_every_output():
    priors = {"alpha": 5, "delta": [0.4, 0.6], "lapse": 0.02}
    result = build_result(build_table(), priors=priors)
    np.testing.assert_allclose(result.cells.alpha_q05, [5] * 5, rtol=1e-6)
    np.testing.assert_allclose(result.subjects.utility_2_q95, [0.4] * 3, rtol=1e-6)
    assert result.ratios.empty
    assert "Sensitivity α" not in str(result)
    assert "The lapse rate" not in str(result)
    assert ">nan" not in render_fit_report(result)


@pytest.mark.parametrize("release", ["v1", "0.7.0"])
def test_earlier_fit_has_empty_new_tables_and_saves_again(release, tmp_path):
    stored = FitResult.load(STORED / release / "fit")
    assert stored.subjects.empty
    assert list(stored.effects) == ["parameter", "term", *QUANTILES]
    stored.save(tmp_path)
    assert str(FitResult.load(tmp_path)) == str(stored)
