"""How `seulab recover` scales with replicates and menu slots, and whether it stays calibrated.

./run python benchmarks/scaling.py [replicates] [slots] [calibration] [informative]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
from measure import measure_seulab, warm_compile_caches
from workloads import STUDIES, write_study


def measure_recovery(directory, name, settings):
    """Run a study with warm compile caches; print its cost and return its output directory."""
    path = write_study(directory, name, settings)
    warm_compile_caches(path)
    cost = measure_seulab("recover", path, "--quiet", "--out", directory / name)
    is_converged = pd.read_parquet(directory / name / "fits.parquet").status == "ok"
    print(f"{name:22} {cost}  {is_converged.sum():,}/{len(is_converged):,} converged", flush=True)
    return directory / name


def measure_replicate_scaling(directory):
    settings = {"model": "m_1", "design": {"N": 20, "K": 2, "S": 10}, "draws": 500}
    for count in (1_000, 10_000, 100_000):
        measure_recovery(directory, f"replicates-{count}", settings | {"replicates": count})


def measure_slot_scaling(directory):
    """Vary the number of pairs, among so many lotteries that nearly all are distinct."""
    for count in (1_000, 4_000, 16_000):
        design = {"N": count, "K": 2, "S": 2000, "max_alts_per_problem": 2}
        study = {"model": "m_1", "design": design, "truth": {"alpha": 3}, "replicates": 64}
        measure_recovery(directory, f"slots-{2 * count}", study)


def check_calibration(directory, name, replicate_count):
    settings = STUDIES[name] | {"replicates": replicate_count}
    output_directory = measure_recovery(directory, f"{name}-{replicate_count}", settings)
    tests = pd.read_csv(output_directory / "calibration.csv").sort_values("p_value")
    coverage = pd.read_csv(output_directory / "summary.csv").coverage
    print(
        f"smallest of {len(tests)} p-values {tests.p_value.iloc[0]:.3f} "
        f"({tests.parameter.iloc[0]}); "
        f"log-likelihood {tests.set_index('parameter').p_value['log_lik']:.3f}; "
        f"coverage {coverage.min():.3f} to {coverage.max():.3f}"
    )


if __name__ == "__main__":
    benchmarks = {
        "replicates": measure_replicate_scaling,
        "slots": measure_slot_scaling,
        "calibration": partial(check_calibration, name="base", replicate_count=10_000),
        "informative": partial(check_calibration, name="informative", replicate_count=2_000),
    }
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as temporary_directory:
            benchmarks[name](Path(temporary_directory))
