"""`seulab.fit`, on tables simulated from known parameter values."""

import inspect
import warnings
from dataclasses import replace

import arviz_stats as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cases import build_study

import seulab
from seulab import FitResult, InputError
from seulab.cli import main
from seulab.data.readers.dispatch import read_choices
from seulab.data.readers.options import ReaderOptions
from seulab.diagnostics.identifiability import check_identifiability
from seulab.model.builder import FitSettings
from seulab.studies.simulation import simulate_replicates
from seulab.workflows.fit import comparison, figures
from seulab.workflows.fit.phrases import format_interval
from seulab.workflows.fit.schema import FREE_VALUE_MODEL

pytestmark = pytest.mark.xdist_group("fit")
RISKY = {"N": 300, "K": 3, "S": 12}


def simulate_long_table(settings):
    design, replicate = settings.design, next(simulate_replicates(settings, [1]))
    lotteries = np.vstack([np.full((design.R, design.K), np.nan), design.lotteries])
    features = np.vstack([design.features, np.full((design.S, design.D), np.nan)])
    table = pd.DataFrame(
        np.hstack([lotteries, features])[design.members],
        columns=[f"p{k + 1}" for k in range(design.K)] + [f"w{d + 1}" for d in range(design.D)],
    )
    chosen = np.isin(table.index, design.starts + replicate.chosen)
    ids = {"problem": design.slot_problem, "alternative": [f"a{m}" for m in design.members]}
    return table.assign(**ids, chosen=chosen, cell=design.cell[design.slot_problem])


def simulate_sensitive_table():
    return simulate_long_table(
        build_study(model="m_1", design=RISKY, truth={"alpha": 75, "delta": [0.6, 0.4]})
    )


@pytest.fixture(scope="module")
def fit_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fit")
    table = simulate_sensitive_table().replace({"a0": "<script>alert(1)</script>", "a1": "=1+1"})
    table.to_csv(directory / "choices.csv", index=False)
    assert (
        main(
            [
                "fit",
                str(directory / "choices.csv"),
                "--out",
                str(directory / "out"),
                "--compare",
                "m_2",
            ]
        )
        == 0
    )
    return directory / "out"


def test_fit_recovers_high_sensitivity_under_default_priors(fit_directory):
    summary = pd.read_csv(fit_directory / "summary.csv", index_col="parameter")
    assert list(summary) == ["mean", "sd", "q05", "q50", "q95", "rhat", "ess_bulk", "ess_tail"]
    for name, truth in {"log_alpha": np.log(75), "delta[1]": 0.6}.items():
        assert abs(summary["mean"][name] - truth) < 4 * summary["sd"][name]
    result = FitResult.load(fit_directory)
    assert "The default model was fitted" in str(result)
    assert "include" not in result.record
    assert not result.sensitivity.notable.any()
    assert not result.checks.fails.any()
    assert result.cells.best_q05[0] > 0.8 > 0.4 > result.cells.chance[0]


def test_stored_rhat_and_loo_match_arviz(fit_directory):
    tree, result = xr.open_datatree(fit_directory / "posterior.nc"), FitResult.load(fit_directory)
    assert tree.posterior_predictive.chosen.shape == (4, 1000, 300)
    # Repeats may be dependent, so the unit of leave-one-out is the subject's menu.
    unit_count = result.record["comparison"]["unit_count"]
    assert unit_count == tree.constant_data.subject_menu.max() < 300
    assert tree.log_likelihood.chosen.shape == (4, 1000, unit_count)
    # The sampler sums 300 single-precision terms, each up to alpha in size.
    tolerance = 300**1.5 * float(tree.posterior.alpha.max()) * np.finfo(np.float32).eps
    np.testing.assert_allclose(
        tree.log_likelihood.chosen.sum("subject_menu"), tree.posterior.log_lik, atol=tolerance
    )
    assert az.rhat(tree).alpha == pytest.approx(result.summary.rhat[0], abs=1e-4)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        elpd = az.loo(tree).elpd
    scores = result.comparison.set_index("model").elpd
    assert scores["auto"] == pytest.approx(elpd, abs=0.1)
    assert set(scores.index) == {"auto", "m_2", "chance", "a free value per alternative"}
    assert scores["chance"] == pytest.approx(-np.log(tree.constant_data.menu_size).sum())


def test_fit_stores_its_sampler(fit_directory):
    result = FitResult.load(fit_directory)
    assert result.record["sampler"] == result.posterior.attrs["sampler"] == "hmc"


def test_stored_tables_have_the_documented_files_and_columns(fit_directory):
    headers = {
        path.name: path.read_text("utf-8-sig").partition("\n")[0]
        for path in fit_directory.glob("*.csv")
    }
    assert headers == {
        "summary.csv": "parameter,mean,sd,q05,q50,q95,rhat,ess_bulk,ess_tail",
        "priors.csv": "parameter,mean,sd,q05,q95",
        "cells.csv": "cell,name,choices,alpha_q05,alpha_q50,alpha_q95,sharpness_q05,"
        "sharpness_q50,sharpness_q95,best_q05,best_q50,best_q95,chance",
        "utilities.csv": "consequence,q05,q50,q95",
        "alternatives.csv": "alternative,q05,q50,q95",
        "ratios.csv": "ratio,q05,q50,q95,above_one",
        "checks.csv": "check,group,count,observed,q05,q50,q95,p_value,fails,"
        "threshold,cause,effect,alpha_ratio,option",
        "sensitivity.csv": "change,quantity,shift,shift_se,notable",
        "comparison.csv": "model,elpd,elpd_se,difference,difference_se,unreliable,status,"
        "difference_from_fitted,difference_from_fitted_se,error_bound",
        "subject_comparison.csv": "subject,model,difference,difference_se,error_bound,favours",
        "subjects.csv": "subject,trial_count,low_information,"
        + ",".join(
            f"{name}_{quantile}"
            for name in ("alpha", "utility_2", "lapse", "repeat_correlation")
            for quantile in ("q05", "q50", "q95")
        ),
        "certainty_equivalents.csv": "subject,lottery,is_reference,expected_value,q05,q50,q95",
        "effects.csv": "parameter,term,q05,q50,q95",
    }


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"prior": {}}, "unknown key 'prior'; did you mean 'priors'"),
        ({"include": "laps"}, "unknown component 'laps'; did you mean 'lapse'"),
        ({"chains": 1}, "chains: should be greater than or equal to 2, got 1"),
        ({"seed": False}, "'seed' cannot be true or false"),
    ],
)
def test_fit_rejects_invalid_keywords(keywords, message):
    with pytest.raises(InputError, match=message):
        seulab.fit("choices.csv", **keywords)


def test_fit_has_a_keyword_for_each_setting():
    keywords = inspect.signature(seulab.fit).parameters.keys()
    run_keywords = {"data", "out", "cores", "overwrite", "progress", "on_main_fit"}
    assert keywords - run_keywords == FitSettings.model_fields.keys()


def test_fit_escapes_labels_in_html_and_csv(fit_directory):
    html = (fit_directory / "report.html").read_text()
    assert "&lt;script&gt;alert(1)" in html
    assert "<script" not in html
    assert "://" not in html.partition("Methods and references")[0]  # Those give DOIs as text.
    assert "\n'=1+1," in (fit_directory / "alternatives.csv").read_text()
    assert "=1+1" in set(FitResult.load(fit_directory).alternatives.alternative)


def test_comparison_text_ranks_fitted_model_and_names_single_level_presets(fit_directory):
    result = FitResult.load(fit_directory)
    assert "pools" not in str(result)
    ranked = result.comparison.assign(
        model=["m_2", "chance", "h_m01", "m_3"],
        difference=[0, -1, -5, -9],
        difference_se=2,
        error_bound=0,
    )
    cells, record = pd.concat([result.cells] * 2), result.record | {"model": "h_m01"}
    text = str(replace(result, comparison=ranked, cells=cells, record=record))
    assert "The fitted model, h_m01, is behind m_2 by 5.0 ± 2.0." in text
    assert "m_2 pools all subjects and conditions" in text
    assert "h_m01 pools" not in text


def test_repeated_probabilities_option_accumulates_and_labels_utilities(tmp_path):
    names = {"p1": "ruin", "p2": "even", "p3": "jackpot"}
    simulate_sensitive_table().rename(columns=names).to_csv(
        path := tmp_path / "choices.csv", index=False
    )
    options = ["--probabilities", "ruin", "--probabilities", "even,jackpot"]
    assert main(["fit", str(path), "--out", str(tmp_path / "out"), *options]) == 0
    assert FitResult.load(tmp_path / "out").record["consequence_names"] == list(names.values())
    assert ">jackpot<" in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_included_component_is_fitted_reported_and_compared(tmp_path, capsys):
    truth = {"alpha": 75, "delta": [0.6, 0.4], "lapse": 0.15}
    table = simulate_long_table(
        build_study(model="m_1", design=RISKY, include="lapse", truth=truth)
    )
    table.to_csv(path := tmp_path / "choices.csv", index=False)
    options = ["--model", "m_1", "--include", "lapse", "--compare", "no_lapse"]
    assert main(["fit", str(path), "--out", str(tmp_path / "out"), *options]) == 0
    result, printed = FitResult.load(tmp_path / "out"), capsys.readouterr().out
    assert result.record["include"] == ["lapse"]
    lapse = result.summary.set_index("parameter").loc["lapse"]
    assert abs(lapse["mean"] - truth["lapse"]) < 4 * lapse["sd"]
    assert printed.startswith("Model m_1 with lapse was fitted")
    sentence = f"The lapse rate ε is {format_interval(lapse)}."
    assert sentence in printed
    assert sentence in (tmp_path / "out" / "report.html").read_text("utf-8")
    assert list(figures.get_global_draws(result)) == ["log α", "ε", "δ₁", "δ₂"]
    assert result.comparison.model.tolist() == ["m_1 + lapse", "m_1", "chance"]
    assert printed.index(sentence) < printed.index("comparing now") < printed.index("is ahead of")


def test_free_value_baseline_has_the_fitted_models_components_and_their_priors():
    choices = read_choices(simulate_sensitive_table(), ReaderOptions())
    settings = FitSettings.parse({"include": "lapse", "priors": {"lapse": "logit-normal(-2, 1)"}})
    models = comparison.build_comparison_models(choices, settings)
    baseline = models[FREE_VALUE_MODEL].posterior_spec
    assert (baseline.spec.include, str(baseline.priors.lapse)) == (
        ("lapse", "repeat_correlation"),
        "logit-normal(-2, 1)",
    )


def test_fit_rejects_directory_of_another_fit(fit_directory):
    with pytest.raises(InputError, match="differ in seed"):
        seulab.fit(simulate_sensitive_table(), out=fit_directory, seed=1)


def test_prior_sensitivity_flags_narrow_prior_and_predicts_shift():
    narrow, shifted = (
        seulab.fit(simulate_sensitive_table(), priors={"alpha": f"lognormal({m}, 0.3)"})
        for m in (3, 3.3)
    )
    assert "With the α prior twice as wide, log α" in str(narrow)
    key, derivatives, variance = ("α prior one SD higher", "log α"), [], 0
    before, after = (
        fit.summary.set_index("parameter").loc["log_alpha"] for fit in (narrow, shifted)
    )
    # The shift is a derivative, so the trapezoid rule over both fits predicts the finite change.
    for fit, log_alpha in ((narrow, before), (shifted, after)):
        row = fit.sensitivity.set_index(["change", "quantity"]).loc[key]
        derivatives.append(row["shift"] * log_alpha.sd)
        variance += log_alpha.sd**2 * (1 / log_alpha.ess_bulk + (row["shift_se"] / 2) ** 2)
    change = after["mean"] - before["mean"]
    assert change == pytest.approx(np.mean(derivatives), abs=4 * np.sqrt(variance))


def test_predictive_checks_fail_for_deterministic_repeats():
    table = simulate_sensitive_table()
    menu = table.groupby("problem").alternative.transform("sum")
    table["chosen"] = table.groupby("problem").cumcount() == menu.map(lambda m: sum(m.encode()) % 2)
    result = seulab.fit(table, model="m_1")
    failed = set(result.checks.check[result.checks.fails])
    assert {"Repeats of a menu agree", "Dependent repeats"} <= failed
    assert "fails a predictive check" in str(result)


def test_predictive_checks_pass_for_true_model_with_many_parameters():
    pooling = {"delta": "per_cell"}
    settings = build_study(
        model="h_m01", design=RISKY | {"N": 12, "cells": 150}, pooling=pooling, truth={"tau": 1.5}
    )
    result = seulab.fit(
        simulate_long_table(settings),
        columns={"subject": "cell"},
        pooling=pooling,
        draws=250,
        max_attempts=1,
    )
    assert not result.checks.fails.any()


def test_fit_estimates_ratios_by_condition_and_predictor(tmp_path):
    design = RISKY | {"N": 120, "cells": {"subject": 4, "condition": 2}}
    truth = {"gamma0": 2, "gamma": [0, 0, 0, np.log(3)], "sigma": 0.1}
    table = simulate_long_table(build_study(model="h_m01", design=design, truth=truth))
    table = table.assign(
        subject=table.cell // 2, condition=np.where(table.cell % 2, "warm", "cold")
    )
    result = seulab.fit(table, out=tmp_path / "out")
    assert "paired across conditions" in str(result)
    assert result.subjects.trial_count.tolist() == [240] * 4
    trend = seulab.fit(table.assign(heat=10 * (table.cell % 2)), predictors="heat")
    for fit, name, ratio in ((result, "warm / cold", 3), (trend, "per unit of heat", 3**0.1)):
        (low, middle, high) = np.log(fit.ratios.set_index("ratio").loc[name, ["q05", "q50", "q95"]])
        assert low > 0
        assert abs(middle - np.log(ratio)) < 4 * (high - low) / 3.29
    assert "The 4 subjects and 2 conditions are pooled" in str(seulab.fit(table, model="m_1"))


def test_unconverged_fit_prints_warning_first_and_exits_with_1(tmp_path, capsys):
    design = {"M": 200, "K": 5, "D": 8, "R": 12}
    simulate_long_table(build_study(design=design, truth={"alpha": 100})).to_csv(
        tmp_path / "hard.csv"
    )
    options = ["--out", str(tmp_path / "out"), "--draws", "250", "--max-attempts", "1"]
    assert main(["fit", str(tmp_path / "hard.csv"), *options]) == 1
    assert capsys.readouterr().out.startswith("THIS FIT DID NOT CONVERGE")
    html = (tmp_path / "out" / "report.html").read_text()
    assert html.index("DID NOT CONVERGE") < html.index("Sensitivity α")


@pytest.mark.parametrize("model", ["m_1", "m_3", "h_m02"])
def test_fit_gives_same_means_on_both_engines(model):
    table = simulate_long_table(build_study("m_1")).assign(subject=lambda table: table.problem % 2)
    priors = {"gamma0": "normal(1, 1)"} if model == "h_m02" else {"alpha": "lognormal(0, 1)"}
    results = [
        seulab.fit(table, model=model, priors=priors, engine=name) for name in ("jax", "stan")
    ]
    assert results[1].record["sampler"] == "nuts"
    jax, stan = (result.summary for result in results)
    error = np.sqrt(jax.sd**2 / jax.ess_bulk + stan.sd**2 / stan.ess_bulk)
    assert (abs(jax["mean"] - stan["mean"]) < 4.8 * error).all()


SURE_AND_GAMBLE = [[0, 1, 0], [0.5, 0, 0.5]]


@pytest.mark.parametrize(
    ("model", "design", "affects", "cause"),
    [
        ("m_0", {"M": 60, "K": 3, "D": 2, "R": 12}, (), ""),
        ("m_1", RISKY, (), ""),
        ("m_0", {"M": 60, "K": 3, "D": 9, "R": 8}, ("log_alpha", "delta"), "can fit anything"),
        ("m_1", {"M": 60, "D": 9, "R": 8} | RISKY, ("eta",), "disconnected"),
        (
            "m_1",
            {"N": 9, "lotteries": SURE_AND_GAMBLE, "max_alts_per_problem": 2},
            ("log_alpha", "delta"),
            "rank 1",
        ),
        ("m_2", RISKY, ("log_alpha",), "ω governs every choice"),
        (
            "m_0",
            {"M": 60, "K": 3, "D": 2, "R": 12, "extensions": [{"M": 60, "R": 12}]},
            ("eta",),
            "2 groups",
        ),
        ("h_m01", RISKY | {"N": [40, 1], "cells": 2}, (), ""),
    ],
)
def test_check_identifiability_names_parameters_and_cause(model, design, affects, cause):
    findings = check_identifiability(build_study(model=model, design=design).posterior_spec)
    assert (findings[0].affects if findings else ()) == affects
    assert cause in " ".join(finding.text for finding in findings)


def test_check_identifiability_flags_only_the_uninformative_cell():
    design = RISKY | {"N": [40, 40, 1], "cells": 3, "max_alts_per_problem": 2}
    findings = check_identifiability(
        build_study(model="h_m01", design=design, pooling={"delta": "per_cell"}).posterior_spec
    )
    assert {finding.affects for finding in findings} == {("cells",)}
    assert "The choices of cell 3 do not identify their own α" in findings[0].text


def test_repeat_check_treats_duplicate_alternatives_as_one_choice():
    chosen = np.random.default_rng(0).choice(3, 200, p=[0.45, 0.45, 0.1])
    table = pd.DataFrame({"problem": np.arange(600) // 3, "p2": [1, 1, 0] * 200})
    result = seulab.fit(table.assign(p1=1 - table.p2, chosen=np.eye(3)[chosen].ravel()))
    assert not result.checks.fails.any()
    assert "no subject column" in str(result)
