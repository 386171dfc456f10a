"""Report the failure of a library's parser as an `InputError`."""

from collections.abc import Iterator
from contextlib import contextmanager

from seulab.errors import InputError


@contextmanager
def translate_parser_errors(format_name: str, part: str = "") -> Iterator[None]:
    """Convert any exception of a parser of `format_name`. `part` names what it was reading."""
    try:
        yield
    except InputError, MemoryError, KeyboardInterrupt, SystemExit, GeneratorExit:
        raise
    except BaseException as error:  # A panic in a Rust extension is not an `Exception`.
        cause = error.__cause__ or error
        raise InputError(
            f"cannot read {part}: "
            * bool(part)
            + f"the file is corrupt or is not in {format_name} "
            f"({type(cause).__name__}: {str(cause).strip()})"
        ) from None
