"""Code that runs inside each worker process: initialization, and exit with the parent."""

import faulthandler
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import psutil

from seulab.errors import SeulabError
from seulab.garbage_collection import reduce_gc_time
from seulab.runtime import jax_cache

#: The file in a pool's temporary directory that receives its workers' native stderr output.
STDERR_LOG = "stderr.log"
_STDERR_FD = 2
_CLEANUP_MODULE = "seulab.runtime.worker_cleanup"
_initialization_error: Exception | None = None


def initialize_worker(
    parent_pid: int, temporary_directory: Path, module_names: Iterable[str]
) -> None:
    """Set up this process. `run_task` reports a failure, for which loky would print a traceback."""
    global _initialization_error
    try:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C then prints no traceback.
        reduce_gc_time()
        temporary_directory.mkdir(0o700, exist_ok=True)
        _redirect_native_stderr(temporary_directory / STDERR_LOG)
        jax_cache.install_repair_hook()
    except Exception as error:
        _initialization_error = error
    threading.Thread(
        target=_exit_with_parent, args=(parent_pid, temporary_directory), daemon=True
    ).start()
    with suppress(Exception):  # The error recurs in any task that needs the module.
        import_modules(module_names)


def import_modules(names: Iterable[str]) -> None:
    """Import each module of `names`."""
    for name in names:
        import_module(name)


def run_task[T](task: Callable[[], T], environment: Mapping[str, str]) -> T:
    """Run `task` under `environment`. Raise `SeulabError` if this process failed to initialize."""
    if error := _initialization_error:
        raise SeulabError(f"a worker process failed to initialize: {type(error).__name__}: {error}")
    os.environ.update(environment)
    return task()


def _redirect_native_stderr(path: Path) -> None:
    """Append file descriptor 2, which receives fatal messages, to `path`. Preserve `sys.stderr`."""
    if sys.stderr is not None:
        sys.stderr = os.fdopen(os.dup(_STDERR_FD), "w", buffering=1, errors="backslashreplace")
    with path.open("ab") as log:
        os.dup2(log.fileno(), _STDERR_FD)
    faulthandler.enable(_STDERR_FD)


def _exit_with_parent(parent_pid: int, temporary_directory: Path) -> None:
    """When the parent terminates, start the process that kills this one and deletes its files."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    arguments = [_CLEANUP_MODULE, str(os.getpid()), str(temporary_directory)]
    try:  # On Windows, an inherited stderr would prevent the deletion of its file.
        subprocess.run([sys.executable, "-P", "-m", *arguments], stderr=subprocess.DEVNULL)
    finally:
        os._exit(1)
