"""Threads, for work that releases the GIL: XLA, NumPy, compression and file output."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor


def start_thread[T](cores: int, function: Callable[..., T], *arguments: object) -> Future[T]:
    """Call `function(*arguments)` in a new thread. If `cores` is 1, wait for it to finish."""
    executor = ThreadPoolExecutor(1)
    future = executor.submit(function, *arguments)
    executor.shutdown(wait=cores == 1)
    return future
