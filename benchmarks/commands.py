"""Time `seulab fit`, `plan` and `optimize` end to end, on the workloads of workloads.py.

    ./run python benchmarks/commands.py [NAME...] [--cold]

Each command runs twice, and the second run is timed; `--cold` runs it once, with empty caches.
The public data sets are included if SEULAB_DATA names their directory.
"""

import argparse
import os
import tempfile
from pathlib import Path

from measure import Cost, format_options, measure_seulab
from workloads import FITS, OTHER_FITS, PLANNING_COMMANDS, list_available_names, write_study

ALL_FITS = FITS | OTHER_FITS


def measure_workload(name: str, directory: Path, run_count: int) -> Cost:
    """Return the cost of the last of `run_count` runs, which share a new compile cache."""
    if fit := ALL_FITS.get(name):
        command = "fit", fit.prepare_data(directory), *format_options(fit.keywords)
    else:
        study, command_line = PLANNING_COMMANDS[name]
        command = *command_line.split(), write_study(directory, name, study)
    environment = os.environ | {"SEULAB_CACHE": str(directory / "cache")}
    costs = [
        measure_seulab(*command, "--out", directory / f"out-{run}", env=environment)
        for run in range(run_count)
    ]
    return costs[-1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", choices=[*ALL_FITS, *PLANNING_COMMANDS])
    parser.add_argument("--cold", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.names or [*list_available_names(ALL_FITS), *PLANNING_COMMANDS]:
        with tempfile.TemporaryDirectory() as directory:
            cost = measure_workload(name, Path(directory), 1 if arguments.cold else 2)
        print(f"{name:26} {cost}", flush=True)
