"""The program that an orphaned worker starts: `python -m ... WORKER_PID TEMPORARY_DIRECTORY`.

A worker cannot do this itself. Its other threads could start further Stan chains, and Windows
cannot delete the files that it has open.
"""

import shutil
import sys
from contextlib import suppress

import psutil


def kill_worker(worker_pid: int) -> None:
    """Kill the process `worker_pid` and its descendants, except for this process."""
    with suppress(psutil.NoSuchProcess):
        worker, this_process = psutil.Process(worker_pid), psutil.Process()
        worker.suspend()
        # In a virtual environment on Windows, this process has a launcher as its parent.
        descendants = set(worker.children(recursive=True)) - {this_process, *this_process.parents()}
        for process in (processes := [*descendants, worker]):
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=2)


if __name__ == "__main__":
    kill_worker(int(sys.argv[1]))
    shutil.rmtree(sys.argv[2], ignore_errors=True)
