"""Errors that the user can correct. The command line prints them without a traceback."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class SeulabError(Exception):
    """An error that the user can correct. The message states its cause and location."""


class InputError(SeulabError, ValueError):
    """A setting or an input file is invalid."""


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Suggest the closest match to `name` in `valid_names`, or list them all if none is close."""
    by_lower_case = {valid_name.lower(): valid_name for valid_name in valid_names}
    matches = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    if matches:
        return f"did you mean '{by_lower_case[matches[0]]}'?"
    return f"choose from {', '.join(by_lower_case.values())}"


@contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Prefix `location`, a path or key, to the message of any `InputError` raised in the block."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{location}: {error}" if location else str(error)) from None
