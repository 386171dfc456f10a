"""Atomic writes, and reads of input files that report a failure as `InputError`."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs
import yaml

from seulab.errors import InputError

#: The maximum size of an input file.
MAX_BYTES = 500_000_000
#: The suffix of a file that is being written. A killed process may leave such files behind.
PARTIAL_SUFFIX = ".partial"


def get_cache_directory() -> Path:
    """Return the directory for compiled programs, which may be deleted at any time."""
    return Path(os.environ.get("SEULAB_CACHE") or platformdirs.user_cache_dir("seulab"))


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block raises no exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8, with no translation of line endings."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write `content` to `path` atomically, as a JSON object with one key per line."""
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


@contextmanager
def _convert_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}") from None


@_convert_os_errors()
def validate_file(path: Path) -> None:
    """Raise `InputError` if `path` is missing or larger than `MAX_BYTES`."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"the file is larger than the limit of {MAX_BYTES // 10**6} MB")


@_convert_os_errors()
def read_bytes(path: Path) -> bytes:
    """Validate and read an input file."""
    validate_file(path)
    return path.read_bytes()


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object. Raise `InputError` if `path` holds anything else."""
    encoded = read_bytes(path)
    try:
        content = json.loads(encoded)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise InputError("expected a JSON object, in braces")
    return content


class _UniqueKeyLoader(yaml.SafeLoader):
    """A loader that rejects duplicate keys. PyYAML would silently use the last value."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen_keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen_keys:
                raise InputError(f"line {key.start_mark.line + 1}: duplicate key '{key.value}'")
            seen_keys.add(key.value if isinstance(key, yaml.ScalarNode) else None)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML mapping, without its null values. Raise `InputError` for anything else."""
    encoded = read_bytes(path)
    try:
        content = yaml.load(encoded, _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        hint = "; the file has no-break spaces" * ("\xa0".encode() in encoded)
        raise InputError(f"line {line}: not valid YAML: {error.problem}{hint}") from None
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"not valid YAML: {str(error).splitlines()[0]}") from None
    if not isinstance(content, dict):
        raise InputError("expected 'key: value' lines")
    # A section whose lines are all commented out parses as null.
    return {key: value for key, value in content.items() if value is not None}
