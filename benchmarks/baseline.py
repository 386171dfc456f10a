"""Compare effective draws per second with those of another installation of seulab.

Usage: baseline.py PYTHON [WORKLOAD...], where PYTHON is that installation's interpreter.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measure import measure_command
from workloads import FITS, STUDIES, write_study

FIT_SEED_COUNT = 5
#: Every release has these studies' models.
PRESET_STUDIES = [name for name, study in STUDIES.items() if study.get("model") != "auto"]


def measure_study(command, environment, path, directory):
    """Return the seconds, the ESS summed over converged fits, and the unconverged count."""
    cost = measure_command(
        *command, "recover", path, "--quiet", "--out", directory, env=environment
    )
    fits = pd.read_parquet(directory / "fits.parquet")
    is_converged = fits.status == "ok"
    return (
        cost.seconds,
        np.fmin(fits.ess_bulk, fits.ess_tail)[is_converged].sum(),
        (~is_converged).sum(),
    )


def measure_fit(command, environment, seed, directory):
    """Return the same for one real fit. The preset is the same model in every release."""
    options = ("--model", "m_0", "--prior", "alpha=lognormal(3, 0.75)", "--seed", seed)
    path = FITS["language-model"].build_table()
    cost = measure_command(*command, "fit", path, *options, "--out", directory, env=environment)
    ess = pd.read_csv(directory / "summary.csv")[["ess_bulk", "ess_tail"]].min(axis=None)
    return cost.seconds, ess * (cost.exit_status == 0), cost.exit_status


def compare_workload(name, baseline_python, directory):
    own_environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    sides = {"baseline": (baseline_python, own_environment), "this": (sys.executable, None)}
    if name == "language-model":
        measure, inputs = measure_fit, [0, *range(FIT_SEED_COUNT)]
    else:
        measure, inputs = measure_study, [write_study(directory, name, STUDIES[name])] * 2
    runs = {side: [] for side in sides}
    for index, argument in enumerate(inputs):
        for side, (python, environment) in sides.items():
            command = (python, "-m", "seulab")
            runs[side].append(measure(command, environment, argument, directory / f"{side}{index}"))
    rates = {}
    for side, (_, *timed_runs) in runs.items():  # The first run fills the compile caches.
        seconds, ess, unconverged_count = np.sum(timed_runs, axis=0)
        rates[side] = ess / seconds
        rate = f"{rates[side]:10,.0f} ESS/s"
        print(f"{name:12} {side:8} {seconds:6.1f} s {rate} {unconverged_count:.0f} unconverged")
    print(f"{name:12} ratio {rates['this'] / rates['baseline']:.2f}", flush=True)


if __name__ == "__main__":
    for workload in sys.argv[2:] or [*PRESET_STUDIES, "language-model"]:
        with tempfile.TemporaryDirectory() as scratch:
            compare_workload(workload, sys.argv[1], Path(scratch))
