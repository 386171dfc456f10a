"""Worker processes, whose libraries start no threads of their own for a computation.

All sampling runs in them, so results do not depend on the number of cores, and the JAX
configuration of the user's process is unchanged.
"""

import os
import shutil
import sys
import tempfile
import threading
import uuid
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import loky
lazy import jax

from seulab.errors import InputError, SeulabError
from seulab.io import files
from seulab.runtime import worker_process
from seulab.runtime.worker_errors import format_worker_error
from seulab.runtime.xla_flags import build_xla_flags

_THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
)
_MAX_CACHED_WORKLOADS = 3
_IDLE_TIMEOUT_SECONDS = 120
_FEEDER_TIMEOUT_SECONDS = 1
_lock = threading.RLock()
#: By number of workers and configuration, which is None in a pool from `start_pool`.
_pools: dict[tuple[int, JaxConfig | None], WorkerPool] = {}
_cached_workloads: set[Hashable] = set()


def get_core_count(requested: int | None = None) -> int:
    """Return `requested`, or by default the number of cores available to this process."""
    if requested is not None and requested < 1:
        raise InputError(f"cores should be 1 or more, got {requested}")
    return requested or int(loky.cpu_count())


class JaxConfig(NamedTuple):
    """The JAX configuration of a pool's workers."""

    #: Use a GPU if one is available. The user's JAX_PLATFORMS takes precedence.
    gpu: bool = False
    #: Disable loop unrolling, which stops LLVM from vectorising a short batch axis.
    disable_loop_unrolling: bool = False
    #: The number of compiled programs that one worker can run at a time.
    thread_count: int = 1


_DEFAULT_CONFIG = JaxConfig()


def build_worker_environment(jax_config: JaxConfig = _DEFAULT_CONFIG) -> dict[str, str]:
    """Return the environment variables of a worker."""
    return _build_import_environment(gpu=jax_config.gpu) | _build_backend_environment(jax_config)


def _build_backend_environment(jax_config: JaxConfig) -> dict[str, str]:
    """Return the variables that JAX reads only at its first computation."""
    return {
        "PJRT_NPROC": str(jax_config.thread_count),
        "XLA_FLAGS": build_xla_flags(unroll_loops=not jax_config.disable_loop_unrolling),
    }


def _build_import_environment(*, gpu: bool) -> dict[str, str]:
    """Return the variables that must be set when a worker starts."""
    return dict.fromkeys(_THREAD_COUNT_VARIABLES, "1") | {
        "JAX_PLATFORMS": os.environ.get("JAX_PLATFORMS") or ("" if gpu else "cpu"),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "JAX_ENABLE_X64": "1",
        # By default, matrix products on a GPU have only three significant digits.
        "JAX_DEFAULT_MATMUL_PRECISION": "highest",
        "JAX_COMPILATION_CACHE_DIR": str(files.get_cache_directory() / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        # With a size limit, JAX locks the cache, so that parallel runs can share it.
        "JAX_COMPILATION_CACHE_MAX_SIZE": str(2**29),
        "NUMBA_CACHE_DIR": str(files.get_cache_directory() / "numba"),
        # Make glibc reuse freed arrays, which avoids page faults in the diagnostics.
        "MALLOC_MMAP_THRESHOLD_": str(2**25),
        "MALLOC_TRIM_THRESHOLD_": str(2**26),
    }


class WorkerPool(loky.ProcessPoolExecutor):  # type: ignore[misc]
    """A process pool, with a temporary directory that is deleted when its workers exit.

    Each worker first imports `module_names`. If `jax_config` is None, call `configure` before
    submitting a task.
    """

    def __init__(
        self,
        cores: int,
        jax_config: JaxConfig | None = _DEFAULT_CONFIG,
        module_names: Sequence[str] = (),
    ) -> None:
        self._task_environment = _build_backend_environment(jax_config) if jax_config else {}
        environment = _build_import_environment(gpu=bool(jax_config and jax_config.gpu))
        #: The number of `open_pool` blocks that are using this pool.
        self.reference_count = 0
        #: The message for a worker's termination, shared by all threads that use the pool.
        self.error_message = ""
        self.temporary_directory = Path(tempfile.gettempdir(), f"seulab-{uuid.uuid4().hex}")
        self._remove_temporary_directory = weakref.finalize(
            self, shutil.rmtree, self.temporary_directory, True
        )
        super().__init__(
            cores,
            timeout=_IDLE_TIMEOUT_SECONDS,
            env=environment | {"TMPDIR": str(self.temporary_directory)},
            initializer=worker_process.initialize_worker,
            initargs=(os.getpid(), self.temporary_directory, module_names),
        )

    def start(self) -> None:
        """Start the workers without a task.

        loky restarts a worker whose memory has grown since its first task, so a trivial first
        task would cause a restart after the second.
        """
        with self._flags.shutdown_lock:
            if not self._flags.shutdown:  # Otherwise `submit` raises the cause.
                self._ensure_executor_running()

    def create_temporary_path(self, suffix: str) -> Path:
        """Return an unused path in the temporary directory, which this process may write to."""
        self.start()  # Only the workers can delete the directory if this process is killed.
        self.temporary_directory.mkdir(0o700, exist_ok=True)
        return self.temporary_directory / f"{uuid.uuid4().hex}{suffix}"

    def configure(self, jax_config: JaxConfig) -> None:
        """Set the configuration of a pool that has none. It cannot use a GPU."""
        self._task_environment = _build_backend_environment(jax_config)

    def submit[T](self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Schedule `function(*args, **kwargs)` on a worker."""
        task = partial(function, *args, **kwargs)
        return super().submit(worker_process.run_task, task, self._task_environment)

    def drain_stderr(self) -> str:
        """Return and clear what native code in the workers has written to stderr."""
        with (
            suppress(OSError),
            (self.temporary_directory / worker_process.STDERR_LOG).open("r+b") as log,
        ):
            if output := log.read():
                log.truncate(0)
            return output.decode(errors="replace")
        return ""

    def terminate(self) -> None:
        """Kill the workers and their child processes, and delete the temporary directory."""
        feeder_thread = self._call_queue and self._call_queue._thread
        self.shutdown(kill_workers=True)
        # It releases the queue's semaphores. If this process exited first, loky would warn of them.
        if feeder_thread:
            feeder_thread.join(_FEEDER_TIMEOUT_SECONDS)
        self._remove_temporary_directory()


def start_pool(cores: int, module_names: Sequence[str]) -> None:
    """Start a pool of `cores` workers for a later `open_pool`, unless there is one of that size.

    Meanwhile its workers import `module_names`. An `OSError` is left to recur in `open_pool`, so
    that errors in the input and the output directory are reported first.
    """
    with _lock, suppress(OSError):
        _discard_broken_pools()
        if all(size != cores for size, _ in _pools):
            pool = _pools[cores, None] = WorkerPool(cores, None, module_names)
            pool.start()


def _discard_broken_pools() -> None:
    """Discard each idle pool that has lost a worker, as on a notebook's interrupt."""
    for key, pool in [*_pools.items()]:
        if pool._flags.broken and not pool.reference_count:
            _pools.pop(key).terminate()


def terminate_idle_pools(retained_key: Hashable = None) -> None:
    """Terminate each pool that no `open_pool` block is using, except that of `retained_key`."""
    with _lock:
        for key, pool in [*_pools.items()]:
            if key != retained_key and not pool.reference_count:
                _pools.pop(key).terminate()


@contextmanager
def open_pool(cores: int, jax_config: JaxConfig = _DEFAULT_CONFIG) -> Iterator[WorkerPool]:
    """Yield a pool of `cores` workers, and terminate it if the block raises an exception.

    All threads share the pool. Idle workers and their compiled programs persist until a timeout.
    """
    # loky restarts a worker whose memory has grown. That is expected after many compilations.
    warnings.filterwarnings("ignore", "A worker was restarted .* more memory", UserWarning, "loky")
    # JAX needs a plugin to use a GPU. Without one, both values of `gpu` share a pool.
    jax_config = jax_config._replace(gpu=jax_config.gpu and bool(find_spec("jax_plugins")))
    key = cores, jax_config
    with _lock:
        _discard_broken_pools()
        if key not in _pools and not jax_config.gpu and (cores, None) in _pools:
            _pools[cores, None].configure(jax_config)
            _pools[key] = _pools.pop((cores, None))
        terminate_idle_pools(key)
        if key not in _pools:
            _pools[key] = WorkerPool(*key)
        pool = _pools[key]
        pool.reference_count += 1
    try:
        yield pool
    except BaseException as error:
        with _lock:
            if _pools.get(key) is pool:
                del _pools[key]
            if isinstance(error, BrokenExecutor | loky.process_executor.ShutdownExecutorError):
                if not pool.error_message:
                    pool.error_message = format_worker_error(error, pool.drain_stderr())
                raise SeulabError(pool.error_message) from None
        raise
    finally:
        with _lock:
            pool.reference_count -= 1
            if (
                not pool.reference_count
                and not pool.error_message
                and (output := pool.drain_stderr())
            ):
                print(output, end="", file=sys.stderr)
            if not pool.reference_count and _pools.get(key) is not pool:
                pool.terminate()


def run_in_worker[T](cores: int, function: Callable[..., T], *arguments: object) -> T:
    """Return `function(*arguments)`, computed by one worker in a pool of `cores`."""
    with open_pool(cores) as pool:
        return pool.submit(function, *arguments).result()


def evict_compiled_programs(workload: Hashable) -> None:
    """In a worker, clear JAX's in-memory caches if `workload` would exceed their limit."""
    if workload not in _cached_workloads and len(_cached_workloads) >= _MAX_CACHED_WORKLOADS:
        jax.clear_caches()
        _cached_workloads.clear()
    _cached_workloads.add(workload)
