"""Results of earlier releases load completely. Never regenerate these samples.

Commit 8b29278 wrote those in `stored/0.7.0`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from seulab import FitResult, InputError, PlanResult, RecoveryResult, StudyDesign
from seulab.cli import main
from seulab.io import schemas

STORED = Path(__file__).parent / "stored" / "v1"
STORED_0_7_0 = STORED.parent / "0.7.0"


def test_design_of_v1_loads():
    design = StudyDesign.load(STORED / "recovery" / "design.json")
    assert (design.N, design.K, design.S, design.recipe.seed) == (4, 3, 5, 1)
    assert design.extend(N=2).N == 6


def test_recovery_of_v1_loads():
    result = RecoveryResult.load(STORED / "recovery")
    assert result.replicates.groupby("replicate").size().tolist() == [5, 5]
    alpha = result.replicates.query("parameter == 'alpha'")
    assert result.summary.bias[0] == pytest.approx((alpha["mean"] - alpha.truth).mean())
    assert "2 of 2 fits converged" in str(result)


def test_fit_of_v1_loads():
    result = FitResult.load(STORED / "fit")
    draws = result.posterior["posterior"].alpha
    assert float(draws.mean()) == pytest.approx(result.summary["mean"][0], rel=1e-5)
    assert "was fitted to 4 choices" in str(result)


def test_plan_of_v1_loads():
    result = PlanResult.load(STORED / "plan")
    assert result.curve[["size", "role"]].to_numpy().tolist() == [
        [20, "pilot"],
        [22, "confirmation"],
    ]
    assert (result.size, result.design.N, result.design.cell_count) == (22, 44, 2)
    recommendation, false_positives, advice, fits = str(result).splitlines()
    assert recommendation.startswith(
        "Use 22 problems in each condition for 80% power to detect a ratio of 4"
    )
    assert "a fraction of 0.00 of studies" in false_positives
    assert (result.fit_command, advice[:26]) == (None, "This plan did not simulate")
    assert fits == "16 of the 16 fits behind this answer converged."


def test_plan_load_rejects_corrupt_table_and_other_format(tmp_path):
    directory = shutil.copytree(STORED / "plan", tmp_path / "plan")
    (directory / "curve.csv").write_text("size,value")
    with pytest.raises(InputError, match=r"curve\.csv is corrupt"):
        PlanResult.load(directory)
    with pytest.raises(InputError, match="found 'seulab-fit'"):
        PlanResult.load(STORED / "fit")


@pytest.fixture
def copy_release(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda release: shutil.copytree(STORED.parent / release, ".", dirs_exist_ok=True)


def get_checkpoint_times(directory):
    return {path: path.stat().st_mtime_ns for path in Path(directory).rglob("*.npz")}


def assert_loaded_completely(result, directory, release="0.7.0"):
    """Compare `result` with the record and every table in `directory`, read independently."""
    record = json.loads((directory / "record.json").read_text())
    dtypes = record.pop("column_dtypes", {})
    assert result.record == record
    assert record["versions"]["seulab"] == release
    paths = [*directory.glob("*.csv"), *directory.glob("*.parquet")]
    assert paths
    for path in paths:
        if path.suffix == ".parquet":
            expected = pd.read_parquet(path)
        else:
            dtype = dtypes.get(path.stem)
            expected = pd.read_csv(path, dtype=dtype, keep_default_na=False, na_values=[""])
        actual = getattr(result, path.stem).replace("", np.nan)
        pd.testing.assert_frame_equal(
            actual, expected.replace("", np.nan), check_dtype=False, obj=path.name
        )


def test_fit_of_0_7_0_loads_completely():
    fit = FitResult.load(directory := STORED_0_7_0 / "fit")
    assert_loaded_completely(fit, directory)
    with xr.open_datatree(directory / "posterior.nc") as expected:
        xr.testing.assert_identical(fit.posterior, expected)
    cell_names = fit.posterior["posterior"].cell.values.tolist()
    assert fit.cells.name.tolist() == cell_names == ["b", "None"]
    assert len(fit.posterior.children) == 7
    assert len(fit.comparison) == 3
    assert "Model h_m01 was fitted to 2 choices" in str(fit)


@pytest.mark.parametrize(
    ("name", "fit_count"), [("recovery", 8), ("sweep/seed-1", 2), ("sweep/seed-2", 2)]
)
def test_recovery_of_0_7_0_loads_completely(name, fit_count):
    result = RecoveryResult.load(directory := STORED_0_7_0 / name)
    assert_loaded_completely(result, directory)
    assert f"{fit_count} of {fit_count} fits converged" in str(result)


def test_plan_of_0_7_0_loads_completely():
    result = PlanResult.load(directory := STORED_0_7_0 / "plan")
    assert_loaded_completely(result, directory)
    assert (result.size, result.design.N) == (4, 4)
    assert str(result).startswith("Use 4 problems for a mean 90% width of 0.95 for δ.")


def test_design_of_0_7_0_loads_with_its_recipe():
    design = StudyDesign.load(STORED_0_7_0 / "recovery" / "design.json")
    assert design == StudyDesign(N=4, K=3, S=5, seed=1)
    assert design.extend(N=2).N == 6


def test_recovery_of_0_7_0_is_not_extended(copy_release, capsys):
    copy_release("0.7.0")
    assert main(["recover", "study.yaml", "--replicates", "9", "--out", "recovery"]) == 2
    assert "seulab 0.7.0 computed" in capsys.readouterr().err
    assert len(RecoveryResult.load("recovery").fits) == 8


def test_refit_of_0_7_0_drops_its_comparison(copy_release):
    copy_release("0.7.0")
    assert main(["fit", "choices.csv", "--model=h_m01", "--draws=250", "--out=fit"]) == 0
    assert FitResult.load("fit").comparison.empty


def test_recovery_of_0_8_0_is_extended_from_its_checkpoints(copy_release):
    copy_release("0.8.0")
    before, checkpoints = RecoveryResult.load("recovery"), get_checkpoint_times("recovery")
    assert main(["recover", "study.yaml", "--replicates", "9", "--out", "recovery"]) == 0
    after = RecoveryResult.load("recovery").replicates
    assert after.replicate.max() == 9
    pd.testing.assert_frame_equal(after.query("replicate <= 8"), before.replicates)
    assert len(get_checkpoint_times("recovery").items() - checkpoints.items()) == 1
    fits = RecoveryResult.load("recovery").fits
    assert list(fits) == list(schemas.FITS_SCHEMA)
    assert (fits.sampler == "").tolist() == [True] * 8 + [False]
    assert fits.pareto_k[:8].isna().all()


def test_plan_of_0_8_0_is_not_extended_and_stays_intact(copy_release, capsys):
    """The plan task's version has risen since, because plans simulate another default model."""
    copy_release("0.8.0")
    before, checkpoints = PlanResult.load("plan"), get_checkpoint_times("plan")
    assert main(["plan", "study.yaml", "--width=delta=0.95", "--most=4", "--out=plan"]) == 2
    assert "seulab 0.8.0 computed" in capsys.readouterr().err
    assert str(PlanResult.load("plan")) == str(before)
    assert get_checkpoint_times("plan") == checkpoints


def test_interrupted_fit_of_0_8_0_resumes_from_its_draws(copy_release):
    copy_release("0.8.0")
    (checkpoint,) = get_checkpoint_times("fit")
    with np.load(checkpoint) as archive:
        arrays = dict(archive)
    np.savez(checkpoint, **arrays | {"attempts": 99})  # A sentinel that no new run would report.
    assert main(["fit", "choices.csv", "--model=h_m01", "--draws=250", "--out=fit"]) == 0
    assert FitResult.load("fit").record["attempts"] == 99


def test_fit_of_0_10_0_loads_and_saves_with_its_comparison(tmp_path):
    directory = STORED.parent / "0.10.0" / "fit"
    result = FitResult.load(directory)
    assert_loaded_completely(result, directory, "0.10.0")
    assert result.subject_comparison.empty
    assert result.certainty_equivalents.empty
    assert "m_1 + lapse" in str(result)
    result.save(tmp_path / "fit")
    pd.testing.assert_frame_equal(FitResult.load(tmp_path / "fit").comparison, result.comparison)
