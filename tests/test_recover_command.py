"""`seulab recover` and `ParameterRecovery` end to end, including failures."""

import inspect
import json
import signal
import subprocess
import sys

import pandas as pd
import psutil
import pytest
from capabilities import requires_posix
from processes import assert_terminated, wait_until

from seulab import InputError, ParameterRecovery, RecoveryResult, StudyDesign
from seulab.cli import main
from seulab.studies.study import Study
from seulab.workflows.recover.text import format_status

pytestmark = pytest.mark.xdist_group("recover")
STUDY = "design: {M: 8, K: 3, D: 2, R: 6}\nseed: 11\nreplicates: 40\n"


@pytest.fixture
def study_file(tmp_path):
    (path := tmp_path / "study.yaml").write_text(STUDY)
    return path


@pytest.fixture(scope="module")
def reference():
    design = StudyDesign(M=8, K=3, D=2, R=6, seed=11)
    return ParameterRecovery(design, seed=11, replicates=40).run(cores=2, progress=False)


def run_recover(study_file, *options):
    output_directory = study_file.parent / "out"
    return main(
        ["recover", str(study_file), "--out", str(output_directory), *options]
    ), output_directory


def test_recover_writes_documented_files(study_file, reference, capsys):
    exit_status, output_directory = run_recover(study_file, "--cores", "2")
    captured = capsys.readouterr()
    assert exit_status == 0
    assert "40/40" in captured.err
    assert "40 of 40 fits converged" in captured.out
    replicates = pd.read_parquet(output_directory / "replicates.parquet")
    columns = (
        "replicate parameter truth mean sd q05 q50 q95 rank n_ranked rhat ess_bulk ess_tail status"
    )
    assert list(replicates) == columns.split()
    assert {"alpha", "log_alpha", "beta[3,2]", "beta_contrast[2,1]", "delta[2]", "log_lik"} < set(
        replicates.parameter
    )
    assert replicates["rank"].between(0, replicates.n_ranked).all()
    pd.testing.assert_frame_equal(replicates, reference.replicates)
    summary = pd.read_csv(output_directory / "summary.csv")
    assert {"bias_se", "rmse", "coverage_se", "prior_rmse", "prior_width", "contraction"} < set(
        summary
    )
    assert summary.notna().all(axis=None)
    record = json.loads((output_directory / "record.json").read_text())
    assert (record["seed"], record["priors"]["alpha"]) == (11, "lognormal(0, 1)")
    assert "jax" in record["versions"]
    fits = pd.read_parquet(output_directory / "fits.parquet")
    assert "importance" in set(fits.sampler) <= {"importance", "hmc", "tempered_hmc"}
    assert fits.pareto_k.notna().tolist() == (fits.sampler == "importance").tolist()
    assert (output_directory / "report.html").read_text().count('<img src="data:image/png') == 3


def test_recover_reuses_and_repairs_checkpoints_for_any_core_count(study_file, reference):
    _, output_directory = run_recover(study_file, "--replicates", "13", "--cores", "1")
    (checkpoint,) = (output_directory / "blocks").iterdir()
    modification_time = checkpoint.stat().st_mtime_ns
    run_recover(study_file, "--cores", "1")
    assert checkpoint.stat().st_mtime_ns == modification_time
    pd.testing.assert_frame_equal(
        RecoveryResult.load(output_directory).replicates, reference.replicates
    )

    checkpoint.write_bytes(checkpoint.read_bytes()[:999])
    (output_directory / "replicates.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match="corrupt"):
        RecoveryResult.load(output_directory)
    run_recover(study_file, "--cores", "1")
    pd.testing.assert_frame_equal(
        RecoveryResult.load(output_directory).replicates, reference.replicates
    )


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
@requires_posix
def test_killed_recover_leaves_no_process_and_resumes(signal_name, study_file, reference):
    output_directory = study_file.parent / "out"
    # A background process inherits SIG_IGN for SIGINT, so restore the default handler.
    script = (
        "import signal, runpy; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "runpy.run_module('seulab', run_name='__main__')"
    )
    command = [sys.executable, "-c", script, "recover", study_file, "--out", output_directory]
    with subprocess.Popen(
        [*command, "--replicates", "9999", "--cores", "1"], stderr=subprocess.PIPE
    ) as process:
        wait_until(lambda: list(output_directory.glob("blocks/*.npz")))
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.Signals[signal_name])
        _, stderr = process.communicate(timeout=60)
    assert_terminated(descendants)
    assert signal_name == "SIGKILL" or (process.returncode, b"Traceback" in stderr) == (
        130,
        False,
    )
    run_recover(study_file)
    pd.testing.assert_frame_equal(
        RecoveryResult.load(output_directory).replicates, reference.replicates
    )


def test_full_disk_preserves_earlier_results(study_file, monkeypatch, capsys):
    _, output_directory = run_recover(study_file, "--replicates", "5")

    def fail_write(table, path):
        path.write_text("partial")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("pyarrow.csv.write_csv", fail_write)
    assert run_recover(study_file, "--replicates", "6")[0] == 2
    assert "No space left" in capsys.readouterr().err
    assert len(RecoveryResult.load(output_directory).fits) == 5
    assert not list(output_directory.glob(".*partial"))


def test_recover_rejects_directory_with_other_files_or_another_study(study_file, capsys):
    (output_directory := study_file.parent / "out").mkdir()
    (output_directory / "thesis.tex").write_text("unrelated")
    assert run_recover(study_file)[0] == 2
    assert "already holds 'thesis.tex'" in capsys.readouterr().err
    (output_directory / "thesis.tex").unlink()
    run_recover(study_file, "--replicates", "2")
    before = (output_directory / "replicates.parquet").read_bytes()
    study_file.write_text(STUDY + "priors: {beta_sd: 2}")
    assert run_recover(study_file)[0] == 2
    assert "differ in priors" in capsys.readouterr().err
    assert (output_directory / "replicates.parquet").read_bytes() == before


def test_sweep_with_fixed_truths_prints_calibration_caveat(study_file, capsys):
    study_file.write_text(STUDY + "sweep: {truth.alpha: [1, 5]}")
    _, output_directory = run_recover(study_file, "--replicates", "3")
    assert capsys.readouterr().out.count("are not promised") == 2
    assert set(pd.read_csv(output_directory / "summary.csv").condition) == {"alpha-1", "alpha-5"}
    assert RecoveryResult.load(output_directory / "alpha-5").replicates.truth[0] == pytest.approx(5)
    assert ParameterRecovery.from_file(study_file, "alpha-5").study.truth.alpha == 5


def test_stan_engine_fits_same_replicates(study_file, reference):
    _, output_directory = run_recover(study_file, "--engine", "stan", "--replicates", "2")
    rows = RecoveryResult.load(output_directory).replicates
    pd.testing.assert_series_equal(rows.truth, reference.replicates.truth[: len(rows)])
    assert set(rows.status) == {"ok"}
    assert set(RecoveryResult.load(output_directory).fits.sampler) == {"nuts"}


@pytest.mark.parametrize("constructor", [ParameterRecovery, ParameterRecovery.from_file])
def test_constructors_have_keyword_for_every_study_key(constructor):
    assert Study.model_fields.keys() <= inspect.signature(constructor).parameters.keys()


def test_parameter_recovery_sets_only_keywords_that_caller_passed():
    study = ParameterRecovery({"M": 8, "K": 3, "D": 2, "R": 6}, seed=0, chains=4).study
    assert study.model_fields_set == {"design", "seed", "chains"}


def test_from_file_overrides_only_keywords_that_caller_passed(study_file):
    study = ParameterRecovery.from_file(study_file, seed=0, **{"design.M": 9}).study
    assert (study.seed, study.replicates, study.design.M) == (0, 40, 9)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"replicate": 5}, "did you mean 'replicates'"), ({"chains": 0}, "chains: should be")],
)
def test_constructors_raise_input_error_for_invalid_keyword(keywords, message, study_file):
    with pytest.raises(InputError, match=message):
        ParameterRecovery({"M": 8, "K": 3, "D": 2, "R": 6}, **keywords)
    with pytest.raises(InputError, match=message):
        ParameterRecovery.from_file(study_file, **keywords)


def test_from_file_removes_key_that_is_overridden_with_none(study_file):
    study_file.write_text(STUDY + "truth: {alpha: 20}")
    assert ParameterRecovery.from_file(study_file).study.truth.alpha == 20
    assert ParameterRecovery.from_file(study_file, truth=None).study.truth.alpha is None


def test_format_status_names_included_components():
    record = {"model": "m_1", "include": ["lapse"], "engine": "jax", "truths_from_priors": True}
    counts = {"n_fits": 2, "n_failed": 0, "n_unconverged": 0}
    assert format_status(record | counts)[0].startswith("m_1 + lapse on jax: 2 of 2")


def test_default_model_with_a_formula_and_fixed_parameters_is_reported_and_resumed(tmp_path):
    recovery = ParameterRecovery(
        {"N": 12, "K": 3, "S": 8, "max_alts_per_problem": 3},
        model="auto",
        exclude="repeat_correlation",
        formula="alpha ~ menu_size",
        priors={"lapse": 0.02, "delta": [0.4, 0.6]},
        replicates=2,
        draws=250,
        max_attempts=1,
    )
    result = recovery.run(tmp_path, cores=1, progress=False)
    assert set(result.families.family) == {"alpha", "log_alpha", "gamma", "position_bias"}
    assert "delta[1]" not in set(result.calibration.parameter)
    assert str(result).startswith("auto + position_bias + lapse on jax")
    assert "menu_size in gamma" in str(result)
    assert "nan%" not in (tmp_path / "report.html").read_text("utf-8")
    blocks = {path: path.stat().st_mtime_ns for path in tmp_path.glob("blocks/*")}
    assert str(recovery.run(tmp_path, cores=1, progress=False)) == str(result)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.glob("blocks/*")} == blocks
