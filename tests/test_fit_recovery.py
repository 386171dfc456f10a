"""`seulab recover FIT_DIR`, and the verdicts and exit status of every recovery."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pilots import build_fit, build_table

import seulab
from seulab import InputError, RecoveryResult
from seulab.cli import main
from seulab.inference.retries import Fit
from seulab.io import schemas
from seulab.reporting.html import HtmlReport
from seulab.studies import block_checkpoints
from seulab.studies.records import build_study_record
from seulab.studies.replicate_fits import Estimates, ReplicateFits
from seulab.studies.study_file import read_condition
from seulab.workflows.fit import estimates, subjects
from seulab.workflows.recover.fit_recovery import build_fit_recovery
from seulab.workflows.recover.output import write_recovery
from seulab.workflows.recover.quantities import compute_quantities
from seulab.workflows.recover.runner import prepare_study_directory
from seulab.workflows.recover.verdicts import TEST_LEVEL, classify_coverage

pytestmark = pytest.mark.xdist_group("recover")
STORED = Path(__file__).parent / "stored"
Z90 = 1.6449


@pytest.fixture(scope="module")
def paired_fit():
    table = build_table(K=4, N=8, S=30, cells={"subject": 8, "condition": ["=a", "b"]})
    formulas = ["alpha ~ condition + trial", "delta ~ condition"]
    return build_fit(
        table, {"gamma": [0.5, 0.2], "sigma": 1}, formula=formulas, priors={"lapse": 0.1}
    )


@pytest.fixture
def without_figures(monkeypatch):
    monkeypatch.setattr(HtmlReport, "add_figure", lambda *_: None)


def read_report(directory):
    return html.unescape((directory / "report.html").read_text("utf-8"))


def build_fits(truths, error_sd, posterior_sd, unconverged_count=0):
    """Return normal posteriors around `truths` (rows x replicates) plus noise."""
    rng, fits = np.random.default_rng(0), []
    for number, truth in enumerate(truths.T, 1):
        mean = truth + rng.normal(0, error_sd, len(truth))
        ranks = (rng.normal(mean, posterior_sd, (99, len(truth))) < truth).sum(axis=0)
        interval = [mean + z * posterior_sd for z in (-Z90, 0, Z90)]
        summary = np.array([mean, 0 * mean + posterior_sd, *interval, *np.ones((3, len(truth)))])
        status = "unconverged" if number <= unconverged_count else "ok"
        fits.append((number, Fit(status, 1), Estimates(summary, truth, ranks)))
    return ReplicateFits.from_fits(fits, range(1, len(fits) + 1), len(truths))


def draw_true_rows(study):
    values = study.draw_truths(0, range(1, study.replicates + 1))
    return study.parameter_index.stack(values | {"log_lik": np.zeros(study.replicates)})


def test_study_is_fitted_model_with_joint_posterior_draws(paired_fit):
    study = build_fit_recovery(paired_fit, {}).study
    actual, expected = study.posterior_spec, paired_fit.data_model.posterior_spec
    assert (actual.spec, actual.problems) == (expected.spec, expected.problems)
    assert actual.trials.position == expected.trials.position
    assert dict(actual.priors) == dict(expected.priors)
    np.testing.assert_array_equal(
        actual.design_matrices["alpha"].trial_values, expected.design_matrices["alpha"].trial_values
    )
    assert study.replicates == 40
    draws = expected.parameter_index.stack(paired_fit.draws)
    distances = np.abs(draw_true_rows(study)[..., None] - draws[:, None]).max(axis=0)
    assert distances.min(axis=1).max() < 1e-9
    assert len(set(distances.argmin(axis=1))) > 30


def test_quantities_are_those_of_fit_tables(paired_fit):
    data_model, draws = paired_fit.data_model, paired_fit.draws
    rows = data_model.posterior_spec.parameter_index.stack(draws)
    medians = {q[:3]: np.median(q.values, axis=1) for q in compute_quantities(data_model, rows)}
    effects = estimates.tabulate_effects(data_model.posterior_spec, draws, 0.9)
    actual = [
        medians["effect", name, term][0] for name, term in effects[["parameter", "term"]].values
    ]
    np.testing.assert_allclose(actual, effects["q50"])
    table = subjects.tabulate_subjects(data_model, draws, 0.9)
    np.testing.assert_allclose(medians["subject", "utility_3", ""], table["utility_3_q50"])
    np.testing.assert_allclose(medians["ratio", "log_ratio", "b / =a"], 0.5)
    np.testing.assert_allclose(medians["population", "log_alpha", ""], np.median(draws["gamma0"]))


@pytest.mark.parametrize(
    ("error_sd", "posterior_sd", "answer", "coverage"),
    [
        (0.005, 0.005, "Yes, for its main quantities.", "Coverage: consistent with 90%."),
        (5, 5, "No.", "Coverage: consistent with 90%."),
        (0.005, 0.001, "No.", "Coverage of the 90% intervals: too low for log α"),
    ],
)
@pytest.mark.usefixtures("without_figures")
def test_answer_follows_accuracy(paired_fit, error_sd, posterior_sd, answer, coverage, tmp_path):
    recovery = build_fit_recovery(paired_fit, {})
    rows = draw_true_rows(recovery.study)
    truths = np.vstack([rows, *(q.values for q in compute_quantities(recovery.data_model, rows))])
    summary = write_recovery(tmp_path, recovery, [build_fits(truths, error_sd, posterior_sd)])
    result = RecoveryResult.load(tmp_path)
    assert str(result) == summary.text
    for text in (summary.text, read_report(tmp_path), html.unescape(result._repr_html_())):
        assert f"Can this study measure what it reports? {answer}" in text
        assert coverage in text
        assert "uniform ranks and 90% coverage are not promised" in text
    assert list(result.measurement) == list(schemas.MEASUREMENT_SCHEMA)
    assert "lapse" not in set(result.measurement["parameter"])
    ratio = result.measurement.set_index("term").loc["b / =a"]
    assert abs(ratio["rmse"] - error_sd) < 4 * ratio["rmse_se"]
    assert ratio["width"] == pytest.approx(2 * Z90 * posterior_sd)
    assert len(result.estimates) == 40 * result.measurement["n_entries"].sum()


def test_comparison_has_fewer_default_replicates(paired_fit):
    comparison = build_fit_recovery(paired_fit, {"compare": "no_position_bias"})
    assert comparison.replicates == 10
    assert comparison.study.posterior_spec.spec == paired_fit.data_model.posterior_spec.spec
    assert (
        build_fit_recovery(paired_fit, {"compare": "no_position_bias", "replicates": 3}).replicates
        == 3
    )


def test_compared_component_has_prior_of_fit():
    fit = build_fit(build_table(K=3, N=8, S=30), {}, model="m_1")
    study = build_fit_recovery(fit, {"compare": "lapse"}).studies["m_1 + lapse"]
    assert study.priors.lapse == fit.data_model.model.priors.lapse
    assert study.uninformed_keys == ("lapse",)


def test_fit_of_earlier_release_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"fit: this fit of seulab 0\.7\.0 did not store its data"):
        seulab.recover(STORED / "0.7.0" / "fit", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_recover_command_recovers_fit_directory(tmp_path, capsys):
    settings = {"design": {"M": 8, "K": 3, "D": 2, "R": 6}, "seed": 11}
    table = seulab.trial_list(settings).assign(chosen=lambda rows: 1 * (rows["position"] == 1))
    priors = {"alpha": "lognormal(0, 1)"}
    fit = seulab.fit(
        table, model="m_0", priors=priors, out=tmp_path / "fit", cores=1, progress=False
    )
    options = ["--out", str(tmp_path / "out"), "--replicates", "3", "--cores", "1", "--quiet"]
    assert main(["recover", str(tmp_path / "fit"), *options]) == 0
    assert "Can this study measure what it reports? No, provisionally." in capsys.readouterr().out
    result = RecoveryResult.load(tmp_path / "out")
    rows = result.replicates.query("parameter == 'log_alpha'")
    assert np.isin(rows["truth"], fit.posterior["posterior"]["log_alpha"]).all()
    np.testing.assert_allclose(
        result.estimates.query("parameter == 'log_alpha'")["mean"], rows["mean"], atol=1e-5
    )
    report = read_report(tmp_path / "out")
    assert f"the fit '{(tmp_path / 'fit').as_posix()}'" in report
    assert "Posterior SBC" in report
    # The fit in memory has the same key, so it reuses the checkpoints.
    resumed = seulab.recover(fit, out=tmp_path / "out", replicates=3, cores=1, progress=False)
    pd.testing.assert_frame_equal(resumed.measurement, result.measurement)


@pytest.mark.parametrize(
    ("unconverged_count", "posterior_sd", "expected_status", "verdict"),
    [(5, 0.1, 0, "Calibration: passed."), (6, 0.03, 1, "Calibration: failed.")],
)
@pytest.mark.usefixtures("without_figures")
def test_report_and_exit_status_of_study(
    unconverged_count, posterior_sd, expected_status, verdict, tmp_path, capsys
):
    (path := tmp_path / "study.yaml").write_text(
        "design: {M: 8, K: 3, D: 2, R: 6}\nreplicates: 100"
    )
    study, directory = read_condition(path), tmp_path / "out"
    with prepare_study_directory(directory, study):
        fits = build_fits(draw_true_rows(study), 0.1, posterior_sd, unconverged_count)
        block_checkpoints.save_completed_fits(directory / "blocks", fits)
    assert main(["recover", str(path), "--out", str(directory), "--quiet"]) == expected_status
    output, report = capsys.readouterr().out, read_report(directory)
    opening = report.partition("<h2")[0]
    for text in (output, opening):
        assert verdict in text
        assert ("Do not rely on these results" in text) == bool(expected_status)
        assert ("too low for" in text) == bool(expected_status)
    assert "the study 'study.yaml': 100 data sets of 8 choices" in opening
    assert "Sensitivity: how consistently" in opening
    assert re.findall("<h2.*?>(.*?)</h2>", report)[-1] == "Methods and references"
    assert RecoveryResult.load(directory).record["key"] == build_study_record(study)["key"]


@pytest.mark.parametrize(("entry_count", "correlation"), [(1, 0), (30, 0), (30, 0.5), (30, 0.9)])
def test_coverage_test_holds_its_level(entry_count, correlation):
    rng, trial_count, replicate_count = np.random.default_rng(0), 1000, 20
    shape = trial_count, replicate_count
    errors = rng.normal(0, correlation**0.5, (*shape, 1))
    errors = errors + rng.normal(0, (1 - correlation) ** 0.5, (*shape, entry_count))
    means = (np.abs(errors) < Z90).mean(axis=2)
    table = pd.DataFrame({"coverage": means.mean(axis=1), "n_entries": entry_count})
    table["coverage_se"] = means.std(axis=1, ddof=1) / replicate_count**0.5
    rate = np.mean([classify_coverage(table[i : i + 1], replicate_count) != 0 for i in table.index])
    assert rate < TEST_LEVEL + 3 * (TEST_LEVEL / trial_count) ** 0.5
