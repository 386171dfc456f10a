"""Version numbers decide what is stale, so no output may change under an unchanged number."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import reference
from posteriors import FALSE_ALARM
from scipy import stats

from seulab.inference.convergence import MIN_ESS
from seulab.model.priors import WIDE_PRIORS
from seulab.pipeline.project import Project
from seulab.site import load
from seulab.studies.fitting import fit_replicates

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("name", reference.OUTPUTS)
def test_output_matches_the_reference_for_its_version(name):
    reference.assert_matches_reference(name)


@pytest.mark.parametrize(
    ("name", "module", "old", "new"),
    [
        ("log_density", "model/components/sensitivity", "* state.eta", "* state.eta**2"),
        (
            "log_density",
            "model/distributions",
            "-(coordinate**2) / 2",
            "-(coordinate**2)",
        ),
        ("simulation", "model/distributions", "special.ndtri", "special.erfinv"),
        ("simulation", "model/components/sensitivity", " Normal(0, 0.5)", " Normal(0, 0.6)"),
        ("plan", "model/components/sensitivity", " Normal(0, 1)", " Normal(0, 2)"),
    ],
)
def test_changed_likelihood_simulator_or_prior_fails_a_reference(name, module, old, new, tmp_path):
    path = shutil.copytree(ROOT / "src/seulab", tmp_path / "seulab") / f"{module}.py"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    process = subprocess.run(
        [sys.executable, "-c", f"import reference; reference.assert_matches_reference({name!r})"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (tmp_path, ROOT / "tests")))},
        capture_output=True,
        text=True,
    )
    assert f"AssertionError: {name} changed without a new version" in process.stderr


def test_changed_default_prior_of_fit_invalidates_the_plans_that_use_it(monkeypatch):
    monkeypatch.setitem(WIDE_PRIORS, "gamma", "normal(0, 2)")
    plan = Project(ROOT)
    assert [name for name, r in plan.results.items() if not plan.is_current(r)] == [
        "plans/power",
        "plans/subjects",
    ]


@pytest.mark.parametrize(
    ("target", "condition"), [("recovery", "base"), ("risky_presets", "m_3"), ("pooling", "h_m02")]
)
def test_refitted_replicates_match_committed_results_within_monte_carlo_error(target, condition):
    committed = load(target, ROOT)[condition]
    rows = committed.table.query("replicate <= 8")
    fits = fit_replicates(committed.study, range(1, 9))
    index = rows.replicate - 1, [*map(committed.study.parameter_index.names.index, rows.parameter)]
    # Committed values keep 11 bits of mantissa, and their fits have at least the minimum ESS.
    np.testing.assert_allclose(fits.truth[index], rows.truth, rtol=2**-11)
    error = fits.sd[index] * np.sqrt(1 / fits.ess_bulk[index] + 1 / MIN_ESS)
    z = (fits.mean[index] - rows["mean"]) / error
    assert z.abs().max() < stats.norm.isf(FALSE_ALARM / 2 / len(z))
