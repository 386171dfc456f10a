"""The name by which a fit's record, text and report refer to its data."""

from pathlib import Path

lazy import pandas as pd

from seulab.data.readers.paths import find_common_parts
from seulab.workflows.fit.phrases import join_words

_MAX_FILE_NAME_COUNT = 3


def describe_source(data: pd.DataFrame | list[Path], sheet: str | None) -> str:
    """Name the files or directories of `data`, without the directories above them."""
    if not isinstance(data, list):
        return f"a DataFrame of {len(data):,} rows"
    paths = [path.resolve() if path.name in ("", "..") else path.absolute() for path in data]
    names = list(dict.fromkeys(path.name for path in paths))
    if len(names) == len(paths) <= _MAX_FILE_NAME_COUNT:
        return join_words(names) + f" (sheet {sheet})" * bool(sheet)
    directory_name = Path(*find_common_parts(paths)).name
    return f"{len(paths):,} files{f' in {directory_name}' * bool(directory_name)}"
