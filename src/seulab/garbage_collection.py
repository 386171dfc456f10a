"""Control when Python's cyclic garbage collector runs."""

import atexit
import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace

_lock = threading.Lock()
#: The number of open `pause_gc` blocks, and whether the collector was enabled before the first.
_pauses = SimpleNamespace(count=0, was_enabled=False)


def reduce_gc_time() -> None:
    """Collect rarely, and skip the final collections: a tenth of a short command's CPU time.

    Call this only in the processes that seulab owns: the command line and the workers.
    """
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


@contextmanager
def pause_gc() -> Iterator[None]:
    """Disable automatic collections while any thread is in such a block.

    A collection runs finalizers and weak references' callbacks at any point, in any thread.
    """
    with _lock:
        if not _pauses.count:
            _pauses.was_enabled = gc.isenabled()
            gc.disable()
        _pauses.count += 1
    try:
        yield
    finally:
        with _lock:
            _pauses.count -= 1
            if not _pauses.count and _pauses.was_enabled:
                gc.enable()
