"""Directories of compressed cache entries, in which a missing or corrupt file is a cache miss."""

import os
import zlib
from contextlib import suppress
from pathlib import Path

from seulab.io import files


def read_entry(path: Path) -> bytes | None:
    """Return the content at `path`, or None unless it has a valid checksum."""
    with suppress(OSError, zlib.error):
        return zlib.decompress(path.read_bytes())
    return None


def write_entry(path: Path, content: bytes | bytearray, max_entry_count: int) -> None:
    """Write `content` to `path`, and evict the oldest files if they exceed `max_entry_count`.

    Eviction frees a further tenth of the limit, so that few writes need every file's age.
    """
    with suppress(OSError):  # The cache may be read-only, or another process may be evicting too.
        with files.replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(zlib.compress(content))
        entries = list(os.scandir(path.parent))
        if len(entries) > max_entry_count:
            entries.sort(key=lambda entry: entry.stat().st_mtime_ns)
            for entry in entries[: max_entry_count // 10 - max_entry_count]:
                Path(entry).unlink(missing_ok=True)
