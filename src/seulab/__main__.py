"""The `seulab` program, and `python -m seulab`."""

import os
import sys

from seulab.cli import main
from seulab.garbage_collection import reduce_gc_time


def run() -> None:
    """Configure this process, run the command line, and exit with its status."""
    # Only workers need BLAS. Its threads allocate 80 MB per core on import, which can exceed a
    # memory limit on a machine with many cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    reduce_gc_time()
    exit_status = main()
    # A normal exit would wait for each worker to finish any imports, and to finalize JAX.
    if workers := sys.modules.get("seulab.runtime.workers"):
        workers.terminate_idle_pools()
    sys.exit(exit_status)


if __name__ == "__main__":
    run()
