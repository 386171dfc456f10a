"""`seulab recover` on a GPU against the same machine's CPU: speed, and agreement fit by fit.

    python benchmarks/devices.py CORES [WORKLOAD...]

It needs a CUDA build of JAX. Differences of posterior means are in Monte Carlo errors, so
their root mean square should be near 1 for HMC, and less where both devices resample the same
importance proposals.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measure import measure_seulab
from workloads import STUDIES, write_study

DEVICE_STUDIES = STUDIES | {
    "large": {
        "design": {"M": 20_000, "K": 3, "D": 5, "R": 1000},
        "priors": {"alpha": "lognormal(2, 0.5)"},
        "replicates": 128,
    }
}


def compare_devices(name, cores, directory):
    path, tables = write_study(directory, name, DEVICE_STUDIES[name]), {}
    for device in ("cpu", "cuda", "default"):
        command = ("recover", path, "--quiet", "--cores", cores, "--out")
        options = {"env": os.environ | {"JAX_PLATFORMS": device.removeprefix("default")}}
        measure_seulab(*command, directory / f"{device}-warm", "--replicates", 1, **options)
        cost = measure_seulab(*command, directory / device, **options)
        tables[device] = pd.read_parquet(directory / device / "replicates.parquet")
        status = tables[device].groupby("replicate").status.first()
        print(f"{name:13} {device:7} {cost}  {(status == 'ok').sum()}/{len(status)} converged")
    cpu, gpu, default = tables.values()
    matching_devices = [device for device in ("cpu", "cuda") if tables[device].equals(default)]
    print(f"{name:13} the default's table is that of: {', '.join(matching_devices) or 'neither'}")
    z = (cpu["mean"] - gpu["mean"]) / np.sqrt(cpu.sd**2 / cpu.ess_bulk + gpu.sd**2 / gpu.ess_bulk)
    # Beta's mean row has the same random numbers on both, which would understate the differences.
    z = z[~cpu.parameter.str.startswith("beta[")]
    print(f"{name:13} differences: RMS {np.sqrt((z**2).mean()):.2f}", flush=True)


if __name__ == "__main__":
    for workload in sys.argv[2:] or ["base", "informative", "hierarchical", "large"]:
        with tempfile.TemporaryDirectory() as temporary_directory:
            compare_devices(workload, sys.argv[1], Path(temporary_directory))
