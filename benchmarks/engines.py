"""Effective draws per second of seulab, nutpie, NumPyro and Stan, on the same data in one run.

    ./run python benchmarks/engines.py [WORKLOAD...] [--samplers NAME...] [--all-tunings]

A fit's effective draws are the smallest bulk or tail ESS of its parameters and contrasts, and are
summed over converged fits. seulab's are divided by the time of the whole command, with warm
compile caches. A peer's are divided by the time of its sampling alone, on every core, on the first
of the same data sets; the best of its tunings in `peers/tunings.py` counts.
The exit status is 1 if a peer's posterior differs from seulab's, in fits with an ESS of 100.
The public data sets are included if SEULAB_DATA names their directory; see docs/pipeline.md.
"""

import argparse
import os
import pickle
import sys
import tempfile
from pathlib import Path

import comparison
import tasks
from comparison import Measurement
from measure import track_peak_memory
from peers import numpyro, nutpie, stan
from peers.protocol import MAX_ESS, TimeLimits
from peers.tunings import list_tunings
from workloads import FITS, STUDIES, list_available_names

PEERS = {"nutpie": nutpie, "numpyro": numpyro, "stan": stan}
#: A single fit's peer stops once it must be this many times slower than seulab.
BOUNDED_RATIO = 5


def select_timeout(task, measurements, max_seconds):
    """Return the seconds after which a single fit cannot change the result but for its bound.

    No fit has more than `MAX_ESS`, so by then it is slower than the best peer so far, or
    `BOUNDED_RATIO` times slower than seulab. The fits of a study have only `max_seconds`.
    """
    rates = [
        m.compute_rate().value / (BOUNDED_RATIO if m.sampler == "ours" else 1)
        for m in measurements
        if m.run and task.is_single_fit
    ]
    return MAX_ESS / max([*rates, MAX_ESS / max_seconds])


def measure_peer(task, name, tunings, measurements, arguments):
    """Yield a `Measurement` for each of `tunings`, with a timeout from the `measurements`."""
    with PEERS[name].open_peer(task) as run_tuning:
        for tuning in tunings:
            timeout = select_timeout(task, measurements, arguments.timeout)
            with track_peak_memory(os.getpid(), include_parent=False) as peak:
                try:
                    run = run_tuning(tuning, TimeLimits(arguments.seconds, timeout))
                except TimeoutError:
                    run = None
            fit_count = task.stream_count * tuning.batch_fit_count
            yield Measurement(name, str(tuning), run, peak.gigabytes, timeout, fit_count)


def measure_workload(workload, directory, arguments):
    """Return the measurements of the selected samplers, and the stored ones of the others."""
    results_path = (arguments.results or directory) / f"{workload}.pickle"
    stored = pickle.loads(results_path.read_bytes()) if results_path.exists() else []
    measurements = [m for m in stored if m.sampler not in arguments.samplers]

    def add_measurement(measurement):
        print(f"{workload:18} {measurement}", flush=True)
        measurements.append(measurement)
        results_path.write_bytes(pickle.dumps(measurements))

    if not arguments.samplers:
        return measurements
    task, path = tasks.build_task(workload, directory)
    if "ours" in arguments.samplers:
        if task.is_single_fit:
            keywords = FITS[workload].keywords
            result = tasks.measure_fit(task, path, keywords, directory, arguments.seconds)
        else:
            result = tasks.measure_study(task, path, directory / "out")
        add_measurement(Measurement("ours", "seulab", *result))
    all_tunings = list_tunings(workload, task, includes_all=arguments.all_tunings)
    for name in PEERS:
        tunings = [tuning for tuning in all_tunings if tuning.peer == name]
        if name in arguments.samplers and tunings:
            for measurement in measure_peer(task, name, tunings, measurements, arguments):
                add_measurement(measurement)
    return measurements


def compare_workload(workload, arguments):
    """Return the table's row, which is empty without seulab's measurement, and any errors."""
    with tempfile.TemporaryDirectory() as directory:
        measurements = measure_workload(workload, Path(directory), arguments)
    if not (ours := next((m for m in measurements if m.sampler == "ours"), None)):
        return "", []
    peers, options = [m for m in measurements if m is not ours], {"is_single_fit": workload in FITS}
    messages = [comparison.describe_disagreement(ours, peer, **options) for peer in peers]
    for peer, message in zip(peers, messages, strict=True):
        if message is None:
            print(f"{workload}, {peer.label}: too few effective draws to compare the posteriors")
    row = comparison.format_table_row(workload, ours, peers, **options)
    errors = [f"error: {workload}, {message}" for message in messages if message]
    print(row, *errors, "", sep="\n", flush=True)
    return row, errors


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("workloads", nargs="*", choices=[*STUDIES, *FITS], metavar="WORKLOAD")
    samplers = ["ours", *PEERS]
    parser.add_argument("--samplers", nargs="*", choices=samplers, default=samplers)
    parser.add_argument("--all-tunings", action="store_true", help="not only the competitive ones")
    parser.add_argument(
        "--results",
        type=Path,
        metavar="DIR",
        help="store the measurements here, and reuse those of the samplers that are not selected",
    )
    parser.add_argument(
        "--seconds", type=float, default=8, help="start further fits for this long; default: 8"
    )
    parser.add_argument(
        "--timeout", type=float, default=120, help="the limit on a peer's fit; default: 120 s"
    )
    return parser.parse_args()


if __name__ == "__main__":
    arguments = parse_arguments()
    if arguments.results:
        arguments.results.mkdir(parents=True, exist_ok=True)
    workloads = arguments.workloads or [*STUDIES, *list_available_names(FITS)]
    rows, errors = zip(*(compare_workload(name, arguments) for name in workloads), strict=True)
    print(f"| {' | '.join(comparison.TABLE_COLUMNS)} |")
    print("|:--|" + "--:|" * (len(comparison.TABLE_COLUMNS) - 1), *filter(None, rows), sep="\n")
    sys.exit("\n".join(error for messages in errors for error in messages) or None)
