"""The `record.json` of an output directory, which identifies its results and their checksums.

A record is written after the files that it lists. Until then, its `files` is null.
"""

import hashlib
import shutil
import tempfile
import textwrap
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import filelock

from seulab import versions
from seulab.errors import InputError, prefix_errors
from seulab.io import files

RECORD_FILE_NAME = "record.json"
#: The key of a fit's record that holds the options with which its table was read.
READER_OPTIONS_KEY = "reader_options"
_LOCK_FILE_NAME = ".lock"
#: The size of the write test. Creating an empty file succeeds even on a full disk.
_PROBE_BYTES = 8192
_MODEL_SETTINGS = "model", "include", "exclude", "formula"
#: The entries of a record that can explain why two keys differ. A refusal names those of the first
#: group that differs, since the later groups then tend to differ too.
_KEYED_SETTINGS = (
    ("format",),
    (
        *(*_MODEL_SETTINGS, "priors", "truth", "seed", "target", "compare", "pilot"),
        *("engine", "chains", "draws", "max_attempts"),
    ),
    (READER_OPTIONS_KEY,),
    ("n_choices", "n_subjects", "n_conditions"),
    ("pooling", "features", "predictors", "positions"),
    ("design",),
)
_MAX_DIFFERENCE_COUNT = 8


def compute_checksum(path: Path) -> str:
    """Return a short hash of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create an output directory, check that it is writable, and lock it for the block.

    The lock is reentrant within a thread, and ends with the process that holds it.
    """
    with ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=directory, buffering=0) as probe:
                probe.write(bytes(_PROBE_BYTES))
            lock = filelock.FileLock(directory.resolve() / _LOCK_FILE_NAME, is_singleton=True)
            stack.enter_context(lock.acquire(blocking=False))
        except filelock.Timeout:
            raise InputError(
                f"{directory} is in use by another run; wait for it, or choose another directory"
            ) from None
        except OSError as error:
            raise InputError(f"{directory}: cannot write there: {error.strerror}") from None
        yield


@contextmanager
def reserve_directory(
    directory: Path, record: dict[str, Any], *, overwrite: bool | None = None
) -> Iterator[dict[str, Any] | None]:
    """Lock a directory that is empty or holds the results with `record`'s key.

    With `overwrite`, it may hold any results in `record`'s format; None means that the command has
    no such option. Yield the record that is stored there, if any.
    """
    _validate_key(directory, record, overwrite)  # An unrelated directory gets no lock file.
    with lock_directory(directory):
        stored = _validate_key(directory, record, overwrite)
        for partial_path in [*directory.rglob(f".*{files.PARTIAL_SUFFIX}")]:
            shutil.rmtree(partial_path, ignore_errors=True)
            partial_path.unlink(missing_ok=True)
        yield stored


@contextmanager
def prepare_output_directory(
    directory: Path, record: dict[str, Any], *, overwrite: bool | None = None
) -> Iterator[dict[str, Any]]:
    """Reserve a directory, and mark a new one as incomplete results with `record`'s key."""
    with reserve_directory(directory, record, overwrite=overwrite) as stored:
        if stored is None:
            files.write_json(directory / RECORD_FILE_NAME, stored := record | {"files": None})
        yield stored


def _validate_key(
    directory: Path, record: dict[str, Any], overwrite: bool | None
) -> dict[str, Any] | None:
    """Raise `InputError` unless `reserve_directory` may write `record` to `directory`.

    Return the stored record, unless it is missing or truncated.
    """
    if not (path := directory / RECORD_FILE_NAME).exists():
        require_empty_directory(directory)
        return None
    try:
        stored = files.read_json(path)
    except InputError:
        name = "format" if overwrite else "key"
        if f'"{name}": "{record[name]}"'.encode() in path.read_bytes():
            return None
        raise InputError(f"{path} is not a complete record; choose another directory") from None
    has_same_format = stored.get("format") == record["format"]
    if stored.get("key") == record["key"] or (overwrite and has_same_format):
        return stored
    message = f"{directory} holds results that {_describe_mismatch(stored, record)}"
    if overwrite:
        message += "; --overwrite replaces only an earlier fit"
    can_overwrite = overwrite is not None and has_same_format
    raise InputError(
        f"{message}; choose another directory{', or pass --overwrite' * can_overwrite}"
    )


def _describe_mismatch(stored: dict[str, Any], record: dict[str, Any]) -> str:
    stored = {
        READER_OPTIONS_KEY: record.get(READER_OPTIONS_KEY)
    } | stored  # 0.11.0 did not store them.
    for names in _KEYED_SETTINGS:
        if differences := [
            text for name in names for text in _list_differences(name, stored, record)
        ]:
            omitted_count = len(differences) - _MAX_DIFFERENCE_COUNT
            ending = f" and {omitted_count} more" * (omitted_count > 0)
            return f"differ in {', '.join(differences[:_MAX_DIFFERENCE_COUNT])}{ending}"
    if stored.get("versions", {}).get("seulab") not in (None, versions.__version__):
        return (
            f"seulab {stored['versions']['seulab']} computed from other data or by another "
            "method. They still load, but cannot be extended"
        )
    return "were computed from other data"


def _list_differences(name: str, stored: dict[str, Any], record: dict[str, Any]) -> list[str]:
    """Describe how the entry `name` differs. For a mapping, name the keys that differ."""
    old, new = stored.get(name), record.get(name)
    if old == new:
        return []
    if isinstance(old, dict) and isinstance(new, dict):
        # A key that only one has, such as a component's prior, often follows from another change,
        # or from another release.
        keys = [key for key in new if key in old and old[key] != new[key]]
        if not keys and any(stored.get(k) != record.get(k) for k in (*_MODEL_SETTINGS, "versions")):
            return []
        keys = keys or sorted(old.keys() ^ new.keys())
        return [f"{name}.{text}" for key in keys for text in _list_differences(key, old, new)]
    return [f"{name} (stored: {_format_value(old)}; now: {_format_value(new)})"]


def _format_value(value: object) -> str:
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return "none" if value in (None, []) else textwrap.shorten(text, 60, placeholder="...")


def require_empty_directory(directory: Path) -> None:
    """Raise `InputError` if `directory` is a file or has entries other than hidden ones."""
    if directory.is_file():
        raise InputError(f"{directory} is a file; choose a new or empty directory")
    for path in sorted(directory.glob("*")):
        if not path.name.startswith("."):
            raise InputError(
                f"{directory} already holds '{path.name}'; choose a new or empty directory"
            )


@contextmanager
def stage_files(directory: Path) -> Iterator[Path]:
    """Yield a staging directory, whose files move to `directory` on success, the record last."""
    # On Windows, files moved out of one of `tempfile`'s directories keep its owner-only access.
    staging_directory = directory / f".{uuid.uuid4().hex[:8]}{files.PARTIAL_SUFFIX}"
    staging_directory.mkdir(parents=True)
    try:
        yield staging_directory
        for path in sorted(
            staging_directory.iterdir(), key=lambda path: path.name == RECORD_FILE_NAME
        ):
            path.replace(directory / path.name)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def write_record(
    directory: Path, record: dict[str, Any], file_names: Iterable[str]
) -> dict[str, Any]:
    """Write `record` with the checksum of each of `file_names`, and return the result."""
    record = record | {"files": {name: compute_checksum(directory / name) for name in file_names}}
    files.write_json(directory / RECORD_FILE_NAME, record)
    return record


def read_record(directory: Path, expected_format: str, max_version: int) -> dict[str, Any]:
    """Read the record in `directory`, and validate its format, version and checksums."""
    with prefix_errors(directory / RECORD_FILE_NAME):
        record = files.read_json(directory / RECORD_FILE_NAME)
        validate_version(record, expected_format, max_version)
    if record.get("files", {}) is None:
        raise InputError(f"{directory}: the results are incomplete; run the command again")
    if name := find_corrupt_file(directory, record):
        raise InputError(f"{directory / name} is corrupt or was edited; run the command again")
    return record


def find_corrupt_file(directory: Path, record: dict[str, Any]) -> str | None:
    """Return the name of a file in `record` that is missing or has another checksum, if any."""
    for name, checksum in record.get("files", {}).items():
        if not (directory / name).is_file() or compute_checksum(directory / name) != checksum:
            return str(name)
    return None


def validate_version(content: dict[str, Any], expected_format: str, max_version: int) -> None:
    """Raise `InputError` unless `content` has `expected_format` at `max_version` or earlier."""
    if content.get("format") != expected_format:
        raise InputError(
            f"expected the format '{expected_format}', found {content.get('format')!r}"
        )
    if not isinstance(version := content.get("format_version"), int) or version < 1:
        raise InputError(f"format_version should be a positive integer, got {version!r}")
    if version > max_version:
        raise InputError(
            f"format_version is {version}, but this release reads versions up to {max_version}; "
            "upgrade seulab"
        )
