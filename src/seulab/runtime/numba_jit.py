"""Numba compilation with a checksummed disk cache, for loops that are slow in NumPy and XLA."""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba
from numba.core import caching, serialize


def compile_numba[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function` on first use, with a disk cache. Floating-point sums may be reordered.

    Only a change to the function's own file invalidates the cache, so it must not call compiled
    functions in other files. Numba's wraparound check on a signed index prevents vectorisation,
    unless the index counts up from 0.
    """
    dispatcher = numba.njit(error_model="numpy", fastmath={"reassoc", "contract"})(function)
    with suppress(RuntimeError):  # No cache directory is writable.
        dispatcher._cache = _CheckedCache(function)  # `cache=True` assigns a `FunctionCache` here.
    return cast(Function, dispatcher)


class _CheckedCache(caching.FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, source_stamp)


class _CheckedFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    """Index and data files for which corruption is a cache miss, so that Numba overwrites them.

    Data has zlib's checksum, because corrupt machine code can unpickle and then crash. It also
    has its key, because a rebuilt index reuses the file names of other signatures.
    """

    def save(self, key: object, data: object) -> None:
        with suppress(OSError):  # The disk may be full.
            super().save(key, zlib.compress(serialize.dumps((key, data))))

    def load(self, key: object) -> Any:
        with suppress(Exception):  # Unpickling corrupt bytes can raise any exception.
            stored_key, data = pickle.loads(zlib.decompress(super().load(key)))
            if stored_key == key:
                return data
        return None

    def _load_index(self) -> Any:
        with suppress(Exception):
            return dict(super()._load_index())
        return {}
