"""A study with a pilot draws its truths from that fit's posterior, on any compatible design."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from pilots import build_fit, build_table

from seulab import FitResult, StudyDesign
from seulab.errors import InputError
from seulab.planning.resizing import replicate_subjects
from seulab.studies.keys import compute_simulation_key
from seulab.studies.model_comparison import ModelComparison
from seulab.studies.pilot_reading import read_pilot
from seulab.studies.records import build_study_record
from seulab.studies.study import Study
from seulab.studies.study_file import read_condition, resolve_study

STORED = Path(__file__).parent / "stored"
LOTTERIES = {"K": 3, "N": 8, "S": 30}
FEATURES = {"K": 3, "M": 12, "D": 2, "R": 8}
PAIRED = {"subject": 5, "condition": ["a", "b", "c"]}
SAMPLE_SIZE = 4000
#: Four standard errors of a mean, in SDs. That of an SD is smaller.
TOLERANCE = 4 / SAMPLE_SIZE**0.5


@pytest.fixture(scope="module")
def paired_fit():
    posterior = {"gamma0": 2, "sigma": 0.4, "alpha_interaction_sd": 0.3, "gamma": [0.5, -1]}
    return build_fit(build_table(**LOTTERIES, cells=PAIRED), posterior | {"tau": 0.2})


def draw_truths(study, count=SAMPLE_SIZE):
    return study.draw_truths(0, range(count), rng=np.random.default_rng(1))


def assert_moments(values, mean, sd):
    assert abs(values.mean() - mean) < TOLERANCE * sd
    assert abs(values.std() - sd) < TOLERANCE * sd


def test_study_defaults_to_fitted_model(paired_fit):
    study, fitted = resolve_study(paired_fit), paired_fit.data_model.posterior_spec
    assert study.spec == fitted.spec
    assert study.posterior_spec.problems == fitted.problems
    assert study.posterior_spec.trials.position == fitted.trials.position
    assert dict(study.priors) == dict(fitted.priors)
    assert study.uninformed_keys == ()


def test_replicate_takes_one_joint_draw_and_new_subjects(paired_fit):
    study, draws = resolve_study(paired_fit), paired_fit.draws
    truths = study.draw_truths(0, range(1, 21))
    indices = np.abs(truths["lapse"][:, None] - draws["lapse"]).argmin(axis=1)
    assert len(set(indices)) > 15
    for name in ("lapse", "delta", "lapse_subject_sd", "position_bias", "delta_coefficient"):
        np.testing.assert_allclose(truths[name], draws[name][..., indices], rtol=1e-9)
    assert not np.isclose(truths["log_alpha"], draws["log_alpha"][:, indices]).any()
    np.testing.assert_allclose(study.draw_truths(0, [7])["log_alpha"], truths["log_alpha"][:, 6:7])


@pytest.mark.parametrize("uses_study", [True, False])
def test_single_cell_gets_new_subject_of_population(paired_fit, uses_study):
    study = Study.parse({"pilot": paired_fit, "design": LOTTERIES})
    rng = np.random.default_rng(2)
    values = (
        draw_truths(study)
        if uses_study
        else study.pilot.draw_subjects(rng, SAMPLE_SIZE, study.design)
    )
    assert values["log_alpha"].shape == (1, SAMPLE_SIZE)
    assert_moments(values["log_alpha"], 2, np.hypot(0.4, 0.3))


def test_unpaired_subjects_get_total_sd(paired_fit):
    truths = draw_truths(Study.parse({"pilot": paired_fit, "design": LOTTERIES | {"cells": 4}}), 3)
    np.testing.assert_allclose(truths["sigma"], np.hypot(0.4, 0.3))
    np.testing.assert_allclose(truths["gamma0"], 2)


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [(["a", "c"], [-1]), (["a", "b", "d"], [0.5, None]), (["b", "c"], [None]), (2, [None])],
)
def test_coefficient_needs_same_term_and_reference(paired_fit, conditions, expected):
    design = LOTTERIES | {"cells": {"subject": 3, "condition": conditions}}
    study = Study.parse({"pilot": paired_fit, "design": design})
    truths = draw_truths(study)
    np.testing.assert_allclose(truths["gamma0"], 2)
    for row, value in zip(truths["gamma"][:, 0], expected, strict=True):
        if value is None:
            assert_moments(row, 0, 1)
        else:
            np.testing.assert_allclose(row, value)
    assert ("gamma" in study.uninformed_keys) == (None in expected)


def test_numeric_coefficient_keeps_original_unit():
    formula = "alpha ~ trial"
    fit = build_fit(build_table(**LOTTERIES), {"gamma": 0.3}, formula=formula)
    study = Study.parse({"pilot": fit, "formula": formula, "design": LOTTERIES | {"N": 40}})
    per_trial = draw_truths(study, 2)["gamma"] / np.arange(40).std()
    np.testing.assert_allclose(per_trial, 0.3 / np.arange(8).std())


def test_preset_intercept_moves_to_mean_over_conditions():
    table = build_table(**LOTTERIES, cells={"subject": 3, "condition": 2})
    fit = build_fit(table, {"gamma0": 2, "gamma": 1}, model="h_m01")
    np.testing.assert_allclose(draw_truths(resolve_study(fit), 2)["gamma0"], 2)
    study = Study.parse({"pilot": fit, "design": LOTTERIES | {"cells": 4}})
    np.testing.assert_allclose(draw_truths(study, 2)["gamma0"], 2.5)
    assert str(study.priors.gamma0) == "normal(2, 2)"


def test_single_subject_leaves_subject_sds_to_priors_and_truth():
    priors = {"alpha": "lognormal(1, 1.5)"}
    fit = build_fit(build_table(**LOTTERIES), {"alpha": 6}, priors=priors, exclude="position_bias")
    settings = {"pilot": fit, "design": LOTTERIES | {"cells": 6}, "truth": {"tau": 0.1}}
    study = Study.parse(settings)
    assert set(study.uninformed_keys) == {"sigma", "lapse_subject_sd"}
    assert build_study_record(study)["pilot"]["uninformed"] == list(study.uninformed_keys)
    assert str(study.priors.gamma0) == "normal(1, 1.5)"
    truths = draw_truths(study)
    np.testing.assert_allclose(truths["gamma0"], np.log(6))
    np.testing.assert_allclose(truths["tau"], 0.1)
    assert_moments(truths["sigma"], *study.priors.sigma.compute_moments())


def test_truth_overrides_pilot_even_if_it_equals_prior(paired_fit):
    study = Study.parse({"pilot": paired_fit, "truth": {"gamma0": "normal(2, 2)"}})
    restored = Study.parse(study.to_settings() | {"design": study.design})
    assert_moments(draw_truths(restored)["gamma0"], 2, 2)


@pytest.mark.parametrize("cells", [1, 4])
@pytest.mark.parametrize("kind", ["gains", "mixed"])
def test_alpha_gives_same_logits_on_other_amounts(cells, kind):
    table = build_table(N=10, lotteries="mixed", max_amount=20, cells=3)
    fit = build_fit(
        table, {"gamma0": 2, "sigma": 0, "loss_aversion": 2, "loss_aversion_subject_sd": 0}
    )
    design = {"N": 10, "lotteries": kind, "max_amount": 300, "cells": cells}
    study = Study.parse({"pilot": fit, "design": design})
    truths = draw_truths(study, 50)
    curvature = truths.get("curvature_cell", truths["curvature"][None])

    def compute_range(problems):
        low, high = problems.distinct_amounts[[0, -1]]
        return high**curvature + (2 if low < 0 else -1) * abs(low) ** curvature

    np.testing.assert_allclose(
        np.exp(truths["log_alpha"]) / compute_range(study.design),
        np.exp(2) / compute_range(fit.data.problems),
        rtol=1e-6,
    )


@pytest.mark.parametrize("model", ["auto", "m_0"])
def test_beta_gives_same_logits_on_other_features(model):
    table = build_table(**FEATURES)
    table[["w1", "w2"]] = table[["w1", "w2"]] * [30, 0.1] + [100, 4]
    beta = np.array([[0, 0, 0], [1, -2, 0.5], [0.3, 1, -1]])[:, : 3 if model == "auto" else 2]
    fit = build_fit(table, {"beta": beta.tolist()}, model=model, consequences=3)
    features = np.vstack([fit.data.problems.features[:3], [[500, 1], [-20, 9]]])
    design = {"K": 3, "M": 9, "features": features.tolist(), "max_alts_per_problem": 3}
    study = Study.parse({"pilot": fit, "design": design, "model": "auto"})
    ((true_beta,),) = np.moveaxis(draw_truths(study, 1)["beta"], -1, 0)
    np.testing.assert_allclose(
        study.posterior_spec.problems.features[:3] @ (true_beta - true_beta[0]).T,
        fit.data_model.data.problems.features[:3] @ beta.T,
        atol=1e-9,
    )


def test_independent_betas_are_resampled():
    fit = build_fit(build_table(**FEATURES, cells=3), {}, model="h_m01", consequences=3)
    beta = draw_truths(Study.parse({"pilot": fit, "design": FEATURES | {"cells": 7}}), 5)["beta"]
    distances = np.abs(
        (beta[:, 1, 0] - beta[:, 0, 0])[..., None, None] - fit.draws["beta_contrast"][:, 0, 0]
    )
    assert beta.shape == (7, 3, 2, 5)
    assert distances.min(axis=(2, 3)).max() < 1e-9


@pytest.mark.parametrize(("subject_count", "condition_count"), [(1, 1), (1, 2), (6, 1), (6, 2)])
@pytest.mark.parametrize("is_paired", [True, False])
def test_settings_survive_resizing(paired_fit, subject_count, condition_count, is_paired):
    lists = resolve_study(paired_fit).design
    study = Study.parse({"pilot": paired_fit, "design": lists, "exclude": "lapse"})
    problems = replicate_subjects(lists, subject_count, condition_count, is_paired=is_paired)
    resized = Study.parse(study.to_settings() | {"design": StudyDesign.from_problems(problems)})
    restored = pickle.loads(pickle.dumps(resized))
    assert restored.pilot.digest == study.pilot.digest
    assert "lapse" not in restored.spec.include
    truths = restored.draw_truths(0, [1, 2])
    assert all(np.isfinite(array).all() for array in truths.values())
    assert truths["log_alpha"].shape == (subject_count * condition_count, 2)


def test_key_depends_on_pilot_draws():
    table, settings = build_table(**LOTTERIES), {"model": "auto", "design": LOTTERIES}
    pilots = [None, *(build_fit(table, {"alpha": alpha}) for alpha in (3, 3, 4))]
    keys = [compute_simulation_key(Study.parse(settings | {"pilot": pilot})) for pilot in pilots]
    assert keys[1] == keys[2]
    assert len(set(keys)) == 3
    assert keys[0] == compute_simulation_key(Study.parse(settings))


def test_comparison_draws_only_new_component_from_priors(paired_fit):
    comparison = ModelComparison.parse(
        {"pilot": paired_fit, "compare": "no_lapse,prelec_weighting"}
    )
    own, without_lapse, weighted = comparison.studies.values()
    assert own.uninformed_keys == without_lapse.uninformed_keys == ()
    assert "lapse" not in without_lapse.truth_spec.include
    assert {key.partition("_")[0] for key in weighted.uninformed_keys} == {"weighting"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"design": LOTTERIES | {"K": 4}},
            "pilot: it has K = 3 consequences, and the design has 4",
        ),
        ({"design": FEATURES}, "pilot: it has D = 0 features, and the design has 2"),
        ({"design": {"N": 5, "lotteries": "gains"}}, "pilot: its lotteries have no amounts"),
        ({"pilot": 3}, "pilot: expected a fit's directory or a FitResult, got int"),
        ({"pilot": STORED}, "is not a directory that seulab fit wrote"),
        ({"pilot": STORED / "v1" / "plan"}, "expected the format 'seulab-fit'"),
        ({"pilot": STORED / "v1" / "fit"}, "did not store its trials"),
        ({"priors": {"kappa": "lognormal(0, 2)"}}, "priors.kappa: the default model"),
    ],
)
def test_incompatible_study_is_rejected(paired_fit, settings, message):
    with pytest.raises(InputError, match=message):
        Study.parse({"pilot": paired_fit} | settings)


def test_unconverged_pilot_is_rejected():
    fit = build_fit(build_table(**LOTTERIES), {})
    fit.record |= {"status": "unconverged", "reason": "R-hat 1.3"}
    with pytest.raises(InputError, match=r"pilot: the fit did not converge \(R-hat 1\.3\)"):
        Study.parse({"pilot": fit})


@pytest.mark.parametrize(("release", "K"), [("v1", 3), ("0.7.0", 2), ("0.10.0", 2)])
def test_fit_of_earlier_release_is_pilot(release, K, tmp_path):
    result = FitResult.load(shutil.copytree(STORED / release / "fit", tmp_path / "fit"))
    (path := tmp_path / "study.yaml").write_text(f"pilot: fit\ndesign: {{K: {K}, N: 8, S: 9}}")
    study = read_condition(path)
    assert study.pilot.digest == read_pilot(result).digest
    assert study.to_record()["priors"] == result.record["priors"]
    name = "gamma0" if study.spec.hierarchical else "log_alpha"
    draws = result.posterior["posterior"][name].values
    assert_moments(draw_truths(study)[name], draws.mean(), draws.std())


def test_old_fit_converts_features_as_new_one_does():
    fit = build_fit(build_table(**FEATURES), {}, consequences=3)
    expected = read_pilot(fit).digest
    fit.data = None
    del fit.record["requested_model"]
    assert read_pilot(fit).digest == expected


def test_outside_option_keeps_its_logits_on_another_table():
    table = build_table(**FEATURES, max_alts_per_problem=3)
    table[["w1", "w2"]] += [50, -7]
    table.loc[table["position"] == 1, ["alternative", "w1", "w2"]] = ["neither", np.nan, np.nan]
    options = {"outside_option": "neither", "consequences": 3}
    beta = [[0, 0, 0, 0], [1, -2, 0.5, 1], [0.3, 1, -1, 2]]
    fit = build_fit(table, {"beta": beta}, **options)
    assert resolve_study(fit).posterior_spec.problems == fit.data_model.data.problems
    study = Study.parse({"pilot": fit, "design": {"table": table[table["problem"] < 5], **options}})
    ((true_beta,),) = np.moveaxis(draw_truths(study, 1)["beta"], -1, 0)
    rows = [
        fit.data.problems.features.tolist().index(row) for row in study.design.features.tolist()
    ]
    np.testing.assert_allclose(
        study.posterior_spec.problems.features @ (true_beta - true_beta[0]).T,
        fit.data_model.data.problems.features[rows] @ np.transpose(beta),
        atol=1e-9,
    )
    with pytest.raises(InputError, match=r"\(outside option\), and the design's are unnamed"):
        Study.parse({"pilot": fit, "design": FEATURES | {"D": 3}})


@pytest.mark.parametrize("form", ["absent", "blank", "filled", "frame", "study file"])
def test_table_of_trials_is_design_of_fitted_model(form, tmp_path):
    table = build_table(N=6, lotteries="mixed", cells={"subject": 3, "condition": 2})
    table["session"] = np.where(table["trial"] > 2, "late", "early")
    formula = "alpha ~ session" if form == "study file" else ()
    expected = build_fit(table, {}, formula=formula).data_model.posterior_spec
    if form != "filled":
        table = table.drop(columns="chosen") if form == "absent" else table.assign(chosen=None)
    table.to_csv(source := tmp_path / "trials.csv", index=False)
    if form == "study file":
        source = tmp_path / "study.yaml"
        source.write_text(f"model: auto\ndesign: trials.csv\nformula: {formula}")
    actual = resolve_study(table if form == "frame" else source).posterior_spec
    assert (actual.spec, actual.problems) == (expected.spec, expected.problems)
    assert actual.trials.position == expected.trials.position
    np.testing.assert_array_equal(actual.trials.numbers, expected.trials.numbers)


def test_key_depends_on_positions_of_table():
    table = build_table(**LOTTERIES, max_alts_per_problem=2)
    tables = table, table.assign(position=3 - table["position"]), table.iloc[::-1]
    keys = [compute_simulation_key(resolve_study(table)) for table in tables]
    assert keys[0] == keys[2] != keys[1]


def test_pilot_reads_unthinned_draws():
    fit = build_fit(build_table(**LOTTERIES), {})
    expected, draws = read_pilot(fit).digest, fit.posterior["posterior"].to_dataset()
    groups = {"posterior": draws.isel(draw=slice(10)), "unthinned_posterior": draws}
    fit.posterior = xr.DataTree.from_dict(groups)
    assert read_pilot(fit).digest == expected
