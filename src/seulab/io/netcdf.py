"""Write and read a tree of draws as a netCDF-4 file."""

import gc
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

lazy import xarray as xr

from seulab.garbage_collection import pause_gc

#: On Windows, the netCDF library cannot open a path that has other characters than ASCII.
_REQUIRES_ASCII_PATH = os.name == "nt"
_hdf5_lock = threading.Lock()


@contextmanager
def _serialize_hdf5_calls() -> Iterator[None]:
    """Keep other threads out of HDF5, which is not thread-safe.

    The garbage collector is paused too: it runs in any thread, and closes unreachable datasets.
    """
    with _hdf5_lock, pause_gc():
        yield


@_serialize_hdf5_calls()
def write_netcdf(path: Path, tree: xr.DataTree) -> None:
    """Write `tree`, directly if possible, since netCDF4 cannot append to a file made in memory.

    A failure raises `OSError`, and may leave an empty file.
    """
    path = path.resolve()  # xarray would expand a leading "~" in a relative path.
    try:
        if _is_supported_path(path):
            tree.to_netcdf(path, engine="netcdf4")
        else:
            path.write_bytes(tree.to_netcdf(engine="netcdf4"))
    except (RuntimeError, OSError) as error:
        cause = str(getattr(error, "strerror", error))
    else:
        return
    gc.collect()  # The dataset is still open, in a reference cycle.
    # HDF5 hides the errno: a full disk appears as "HDF error" or "Permission denied".
    free_bytes = shutil.disk_usage(path.parent).free
    # It also keeps the file open, so deleting the file would not release its space.
    with suppress(OSError):
        os.truncate(path, 0)
    raise OSError(
        f"cannot write {path.name} ({cause}); the disk may be full ({free_bytes:,} bytes free), "
        "or a quota or file size limit was reached"
    )


@_serialize_hdf5_calls()
def read_netcdf(path: Path) -> xr.DataTree:
    """Read every group of the file at `path` into memory, and close it."""
    path = path.resolve()
    source = path if _is_supported_path(path) else path.read_bytes()
    with xr.open_datatree(source, engine="netcdf4") as tree:
        return tree.load()


def _is_supported_path(path: Path) -> bool:
    return not _REQUIRES_ASCII_PATH or str(path).isascii()
