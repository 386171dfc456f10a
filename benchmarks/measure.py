"""Measure a command's wall time, and the peak total memory of its process tree."""

import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import NamedTuple

import psutil

from seulab.studies.study_file import resolve_study

_POLL_SECONDS = 0.2


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    exit_status: int

    def __str__(self):
        status = f"  exit status {self.exit_status}" if self.exit_status else ""
        return f"{self.seconds:6.2f} s, {self.gigabytes:5.2f} GB{status}"


def get_cpu_seconds():
    """Return the CPU time of this process and of its descendants that have exited."""
    return sum(os.times()[:4])


@contextmanager
def track_peak_memory(pid, *, include_parent=True):
    """Yield an object whose `gigabytes` is the peak total RSS of `pid` and its descendants."""
    peak, stop_event = SimpleNamespace(gigabytes=0.0), threading.Event()

    def poll_memory():
        while not stop_event.wait(_POLL_SECONDS):
            with suppress(psutil.Error):
                parent = psutil.Process(pid)
                processes = [parent] * include_parent + parent.children(recursive=True)
                gigabytes = sum(process.memory_info().rss for process in processes) / 1e9
                peak.gigabytes = max(peak.gigabytes, gigabytes)

    threading.Thread(target=poll_memory, daemon=True).start()
    try:
        yield peak
    finally:
        stop_event.set()


def measure_command(*command, expected_statuses=(0, 1), **popen_options):
    """Run `command` and return its `Cost`. Exit on a traceback or an unexpected exit status."""
    start_time = time.perf_counter()
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen(map(str, command), **pipes, **popen_options) as process,
        track_peak_memory(process.pid) as peak,
    ):
        stderr = process.communicate()[1]
    if process.returncode not in expected_statuses or "Traceback" in stderr:
        sys.exit(f"{command} failed with exit status {process.returncode}:\n{stderr}")
    return Cost(time.perf_counter() - start_time, peak.gigabytes, process.returncode)


def measure_seulab(*arguments, **options):
    return measure_command(sys.executable, "-m", "seulab", *arguments, **options)


def format_options(keywords):
    """Convert the keywords of a seulab function to the options of its subcommand."""
    options = []
    for keyword, value in keywords.items():
        name = {"priors": "prior", "columns": "column"}.get(keyword, keyword).replace("_", "-")
        values = [f"{k}={v}" for k, v in value.items()] if isinstance(value, dict) else [value]
        options += [f"--{name}" if entry is True else f"--{name}={entry}" for entry in values]
    return options


def warm_compile_caches(study_path):
    """Compile a study's programs. With importance resampling, few replicates reach HMC's."""
    replicate_count = 100 if resolve_study(study_path).proposals_per_draw else 1
    options = ("--quiet", "--out", f"{study_path}-warm", "--replicates", replicate_count)
    measure_seulab("recover", study_path, *options)
