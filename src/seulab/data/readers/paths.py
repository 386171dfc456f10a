"""Expand the paths that the user gave, and take columns from them. This imports no pandas."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path, PurePath

from seulab.errors import InputError, prefix_errors
from seulab.io import files

#: A file, a directory, a glob pattern, or several of those.
type PathSource = str | Path | Iterable[str | Path]
#: Its types at run time. A data frame is iterable too.
PATH_SOURCE_TYPES = str, Path, list, tuple, set, Iterator

#: An output directory has one of these files. Its tables are results, not choices.
_OUTPUT_MARKERS = {".lock", "record.json"}


def expand_paths(source: PathSource) -> list[Path]:
    """Return the distinct files and directories of `source`, and raise if one does not exist.

    They are in the given order, but that paths which differ only in numbers are in numeric order.
    """
    entries = [source] if isinstance(source, str | Path) else list(source)
    for entry in (entry for entry in entries if not isinstance(entry, str | Path)):
        raise InputError(f"expected a list of paths, but it holds a {type(entry).__name__}")
    if not entries or "" in entries:
        raise InputError("expected a path, got an empty list or string")
    paths = [path for entry in entries for path in _expand_glob(Path(entry))]
    if not isinstance(source, Path | Sequence):  # A set, or Path.glob, has an arbitrary order.
        paths.sort(key=_get_natural_key)
    groups = defaultdict(list)
    for index, path in enumerate(paths):
        groups[_get_natural_key(path)[::2]].append(index)
    for indices in groups.values():
        ordered = sorted((paths[index] for index in indices), key=_get_natural_key)
        for index, path in zip(indices, ordered, strict=True):
            paths[index] = path
    return list({path.resolve(): path for path in paths}.values())


def list_directory(directory: Path) -> list[Path]:
    """Return the files below `directory` in natural order, except hidden files and results."""
    return sorted(_walk_directory(directory), key=_get_natural_key)


def match_path(pattern: re.Pattern[str], path: Path) -> dict[str, str] | None:
    """Return the named groups of `pattern` in the shortest tail of `path` that it matches.

    The tails are the file's name, then that with its directory, and so on. A directory far above
    the data therefore cannot take the place of a match in the name.
    """
    parts = Path(os.path.abspath(path)).parts  # noqa: PTH100, since a link keeps its own name.
    tails = (Path(*parts[index:]).as_posix() for index in reversed(range(len(parts))))
    match = next(filter(None, map(pattern.search, tails)), None)
    return match.groupdict("") if match else None


def find_common_parts(paths: Iterable[PurePath]) -> tuple[str, ...]:
    """Return the leading parts that all `paths` share: none, if they are on several drives."""
    levels = zip(*(path.parts for path in paths), strict=False)
    return tuple(parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, levels))


def _expand_glob(path: Path) -> list[Path]:
    if not path.exists() and glob.escape(str(path)) != str(path):
        matches = glob.glob(str(path), recursive=True)  # noqa: PTH207, since it may be absolute.
        if not matches:
            raise InputError(f"{path}: no file matches this pattern")
        return sorted(map(Path, matches), key=_get_natural_key)
    with prefix_errors(path):
        files.validate_file(path)
    return [path]


def _walk_directory(directory: Path) -> Iterator[Path]:
    def raise_error(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot read it: {error.strerror}")

    visited = set()
    for parent, directory_names, names in directory.walk(
        on_error=raise_error, follow_symlinks=True
    ):
        if parent.resolve() in visited or (parent != directory and _OUTPUT_MARKERS & set(names)):
            directory_names.clear()
            continue
        visited.add(parent.resolve())
        directory_names[:] = sorted(name for name in directory_names if not name.startswith("."))
        # Excel names the lock file of an open workbook with "~$".
        yield from (parent / name for name in names if not name.startswith((".", "~$")))


def _get_natural_key(path: Path) -> tuple[str | int, ...]:
    """Return the text of `path` at the even indices, and its numbers at the odd ones."""
    parts = re.split(r"([0-9]+)", path.as_posix())
    return tuple(int(part) if index % 2 else part for index, part in enumerate(parts))
