"""The model that `fit` builds when no preset is named."""

import numpy as np
import pandas as pd
import pytest
from cases import build_study
from hypothesis import given
from hypothesis import strategies as st
from posteriors import FALSE_ALARM
from scipy import stats
from scipy.special import expit

import seulab
from seulab.data.problems import MAX_FEATURES
from seulab.data.readers.dispatch import read_choices
from seulab.data.readers.options import ReaderOptions
from seulab.diagnostics.ratios import compute_log_ratios
from seulab.inference.protocol import Dataset
from seulab.inference.retries import fit_datasets
from seulab.model.builder import FitSettings, build_model
from seulab.model.samplers import build_sampler
from seulab.planning.trials import build_offer_table

DESIGN = build_study("m_1").design
TABLE = build_offer_table(DESIGN, np.zeros_like(DESIGN.sizes))


def build_table_model(table, **options):
    return build_model(read_choices(table, ReaderOptions()), FitSettings.parse(options))


def get_offered_features(data_model):
    problems = data_model.posterior_spec.problems
    members = problems.members[np.argsort(data_model.data.table_rows)]
    return problems.features[members[members < problems.R]]


@given(st.floats(-150, 150), st.floats(-1e4, 1e4))
def test_features_do_not_depend_on_unit_or_origin(log10_unit, origin):
    changed = TABLE.assign(w1=(TABLE.w1 + origin) * 10**log10_unit)
    raw_features = TABLE[["w1", "w2"]].dropna()
    expected = np.column_stack([stats.zscore(raw_features), np.ones(len(raw_features))])
    np.testing.assert_allclose(
        get_offered_features(build_table_model(changed)), expected, atol=1e-9
    )


@pytest.mark.parametrize("constant", [0, 7, np.resize([0.3, 0.1 + 0.2], len(TABLE))])
def test_constant_feature_becomes_zero_and_keeps_its_index(constant):
    data_model = build_table_model(TABLE.assign(w1=constant))
    assert data_model.data.feature_names == ("w1", "w2", "(intercept)")
    assert not get_offered_features(data_model)[:, 0].any()


def test_intercept_does_not_count_against_the_feature_limit():
    features = np.random.default_rng(0).normal(size=(2, MAX_FEATURES))
    table = pd.DataFrame(features).rename(columns=lambda index: f"w{index + 1}")
    data = read_choices(table.assign(problem=1, chosen=[1, 0]), ReaderOptions(consequences=2))
    assert build_model(data, FitSettings()).posterior_spec.D == MAX_FEATURES + 1


@pytest.mark.parametrize("preset", ["m_1", "m_2", "h_m01", "h_m02"])
def test_named_preset_uses_raw_features_and_global_utilities(preset):
    data_model = build_table_model(TABLE.assign(subject=TABLE.problem % 2), model=preset)
    assert not data_model.posterior_spec.spec.cell_delta
    np.testing.assert_array_equal(get_offered_features(data_model), TABLE[["w1", "w2"]].dropna())


def test_plain_stan_data_keep_their_features(tmp_path):
    (path := tmp_path / "data.json").write_text(
        '{"K": 2, "M": 1, "R": 2, "D": 1, "w": [[3], [5]], "I": [[1, 1]], "y": [1]}'
    )
    assert build_table_model(path).posterior_spec.problems.features.tolist() == [[3], [5]]


def test_pooling_option_overrides_the_default():
    table = TABLE.assign(subject=TABLE.problem % 2)
    assert build_table_model(table).posterior_spec.spec.cell_delta
    assert build_table_model(table, pooling={"beta": "shared"}).posterior_spec.spec.cell_delta
    assert not build_table_model(table, pooling={"delta": "shared"}).posterior_spec.spec.cell_delta


def test_fit_is_invariant_to_feature_units_and_records_the_scaling():
    settings = build_study(design={"M": 150, "K": 2, "D": 2, "R": 12}, truth={"alpha": 8})
    table = seulab.trial_list(settings, simulate=True)
    changed = table.assign(w1=table.w1 + 10, w2=table.w2 * 1000)
    results = [seulab.fit(rows) for rows in (table, changed)]
    first, second = (result.summary for result in results)
    z = (first["mean"] - second["mean"]) / np.hypot(
        first.sd / first.ess_bulk**0.5, second.sd / second.ess_bulk**0.5
    )
    assert z.abs().max() < stats.norm.isf(FALSE_ALARM / 2 / len(z))
    record = results[1].record
    assert record["model"] == "auto"
    np.testing.assert_allclose(record["feature_means"], changed[["w1", "w2"]].mean())
    np.testing.assert_allclose(record["feature_scales"], changed[["w1", "w2"]].std(ddof=0))


@pytest.mark.parametrize(("subject_count", "problem_count"), [(1, 150), (6, 60)])
def test_unequal_utilities_give_false_differences_only_under_the_preset(
    subject_count, problem_count
):
    """Alpha is 12 for all, and the middle utility is 0.5 in one condition and 0.8 in the other."""
    rng, replicate_count = np.random.default_rng(0), 48
    subject = np.arange(2 * subject_count).repeat(2 * problem_count)
    win_probabilities = np.resize(np.linspace(0.55, 0.95, 10), len(subject) // 2)
    lotteries = [row for p in win_probabilities for row in ([0, 1, 0], [1 - p, 0, p])]
    table = pd.DataFrame(lotteries, columns=["p1", "p2", "p3"]).assign(
        problem=np.arange(len(subject)) // 2,
        subject=subject if subject_count > 1 else 1,
        condition=subject // subject_count,
        chosen=np.resize([1, 0], len(subject)),
    )
    eta = (table.p2 * np.where(table.condition, 0.8, 0.5) + table.p3).to_numpy()
    responses = rng.random((replicate_count, len(eta) // 2)) < expit(12 * (eta[1::2] - eta[::2]))

    def count_false_differences(**options):
        data_model = build_table_model(table, **options)
        posterior_spec, slots = data_model.posterior_spec, np.argsort(data_model.data.table_rows)
        chosen = (
            np.sort(slots[np.arange(0, len(eta), 2) + responses]) - posterior_spec.problems.starts
        )
        datasets = [
            Dataset(posterior_spec.count_choices(row), 0, i) for i, row in enumerate(chosen)
        ]
        count = 0
        for _, fit in fit_datasets(
            build_sampler("jax", posterior_spec, FitSettings()),
            datasets,
            posterior_spec.parameter_index,
        ):
            draws = posterior_spec.parameter_index.unstack(fit.draws)
            (log_ratio,) = compute_log_ratios(data_model, draws).values()
            count += not 0.05 < (log_ratio > 0).mean() < 0.95
        return count

    max_count = stats.binom.isf(FALSE_ALARM, replicate_count, 0.1)
    assert count_false_differences() <= max_count < count_false_differences(model="h_m01")


@pytest.mark.parametrize(
    ("sizes", "expected_sd"),
    [
        ({"D": 3}, 2),
        ({"D": 4}, 2),
        ({"D": 48, "R": 200}, 2),
        ({"D": 48}, 0.5),
        ({"D": 48, "S": 4, "mixed_problems": 5}, 2),
        ({"D": 4, "R": 5}, 2),
    ],
)
def test_prior_sd_of_a_logit_is_smaller_only_if_many_features_fit_any_values(sizes, expected_sd):
    design = build_study("m_1", design={"M": 40, "K": 3, "R": 20} | sizes).design
    table = build_offer_table(design, np.zeros_like(design.sizes))
    data_model = build_table_model(table)
    features = get_offered_features(data_model)
    assert (features**2).sum(axis=1).mean() == pytest.approx(expected_sd**2)
    scaling = data_model.data.feature_scaling
    means, scales = scaling.means, scaling.scales
    np.testing.assert_allclose(features[:, :-1] * scales + means, table.filter(like="w").dropna())
