"""`benchmarks/compare_results.py` accepts Monte Carlo error, and rejects a small bias."""

import importlib
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from seulab.io import files, manifests

ROOT = Path(__file__).parents[1]
SIMULATION = "simulations/safe_defaults/position-default"


@pytest.fixture
def compare_edited(tmp_path, monkeypatch):
    """Return a function that edits one column of a result, and returns the exit status."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    main = importlib.import_module("compare_results").main
    (tmp_path / "config").mkdir()
    shutil.copy(ROOT / "config/population.yaml", tmp_path / "config")

    def compare_column(result, file_name, column, expression):
        for side in ("results", "edited"):
            directory = shutil.copytree(ROOT / "results" / result, tmp_path / side / result)
        table = pd.read_csv(directory / file_name)
        noise = np.random.default_rng(0).standard_normal(len(table))
        table[column] = table.eval(expression, local_dict={"noise": noise})
        table.to_csv(directory / file_name, index=False)
        record = files.read_json(directory / "record.json")
        manifests.write_record(directory, record, record["files"])
        return main([str(tmp_path / "results"), str(tmp_path / "edited")])

    return compare_column


@pytest.mark.parametrize(
    ("result", "file_name", "column", "expression", "exit_status"),
    [
        (SIMULATION, "rows.csv", "q50", "q50 + 0.005 * @noise", 0),
        # This bias is under half the standard error between replicates.
        (SIMULATION, "rows.csv", "q50", "q50 + 0.005 * @noise + 0.004", 1),
        (SIMULATION, "rows.csv", "status", "status.where(replicate < 190, 'unconverged')", 1),
        ("population/main", "summary.csv", "bias", "bias + 0.03 * bias_se * @noise", 0),
        ("population/main", "summary.csv", "bias", "bias + bias_se", 1),
        ("population/main", "families.csv", "width", "width * 1.02", 1),
        ("population/main", "families.csv", "prior_rmse", "prior_rmse * 1.01", 1),
        ("case_studies/people", "estimates.csv", "q50", "q50 + 0.03 * sd * @noise", 0),
        ("case_studies/people", "estimates.csv", "q50", "q50 + 0.3 * sd", 1),
        ("plans/width", "curve.csv", "size", "size * 2", 1),
        ("plans/width", "curve.csv", "size", "size + 1", 0),
        ("plans/width", "curve.csv", "value", "value * 1.2", 1),
        ("case_studies/people", "estimates.csv", "parameter", "parameter.str.upper()", 1),
    ],
)
def test_exit_status_separates_noise_from_bias(
    compare_edited, result, file_name, column, expression, exit_status
):
    assert compare_edited(result, file_name, column, expression) == exit_status
