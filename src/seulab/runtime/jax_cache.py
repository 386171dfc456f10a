"""Repair of JAX's persistent compilation cache.

JAX warns about a corrupt entry and recompiles, but never overwrites an existing file, so every
later run would do the same. The warning is issued before JAX recompiles: deleting the file at
that point makes JAX write it again. A warning hook also needs no import of JAX.
"""

import inspect
import os
import traceback
import warnings
from pathlib import Path
from typing import Any

lazy from filelock import FileLock

_READ_ERROR = "Error reading persistent compilation cache entry"


def install_repair_hook() -> None:
    """Replace this process's warning about an unreadable entry with the entry's deletion."""
    show_warning = warnings.showwarning

    def handle_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        if not (str(message).startswith(_READ_ERROR) and _delete_current_entry()):
            show_warning(message, *args, **kwargs)

    warnings.filterwarnings("always", _READ_ERROR)
    warnings.showwarning = handle_warning


def _delete_current_entry() -> bool:
    """Delete the entry that JAX is reading further up the stack, and return whether that worked."""
    directory = Path(os.environ["JAX_COMPILATION_CACHE_DIR"])
    # The warning names the function, which has one entry per signature, and omits the key.
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if cache_key := frame.f_locals.get("cache_key"):
            try:
                with FileLock(directory / ".lockfile", timeout=10):
                    (directory / f"{cache_key}-cache").unlink(missing_ok=True)
            except OSError:
                return False
            return True
    return False
