"""Base classes for user input: immutable records that are validated on construction."""

import functools
import inspect
import reprlib
from collections.abc import Callable, Collection, Mapping
from typing import Any, Self

import pydantic

from seulab.errors import InputError, format_suggestion

#: Accepts a single value in a list field, as a list of length 1.
ONE_OR_MANY = pydantic.BeforeValidator(
    lambda value: value if isinstance(value, list | tuple) else (value,)
)


class Schema(pydantic.BaseModel):
    """An immutable record whose validation errors are `InputError`s. It ignores unknown keys."""

    model_config = pydantic.ConfigDict(frozen=True, defer_build=True)

    @classmethod
    def parse(cls, content: object) -> Self:
        """Validate `content`, or raise an `InputError` that names the first invalid key and why."""
        try:
            return cls.model_validate(content)
        except pydantic.ValidationError as error:
            raise InputError(_format_validation_error(error)) from None


class Settings(Schema):
    """A record that rejects unknown keys and non-finite numbers."""

    model_config = pydantic.ConfigDict(allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, content: Any) -> Any:
        if not isinstance(content, Mapping):
            raise ValueError(f"expected 'key: value' pairs, got {_format_value(content)}")
        for key, value in content.items():
            _validate_key(key, cls.model_fields)
            if isinstance(value, bool) and cls.model_fields[key].annotation not in (
                bool,
                bool | None,
            ):
                raise ValueError(f"'{key}' cannot be true or false")
        return content


def reject_unknown_keywords[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Make `function` raise `InputError` with a suggestion, not `TypeError`, for a bad keyword."""
    valid_keys = [
        name
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is not parameter.POSITIONAL_ONLY
    ]

    @functools.wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> T:
        for key in kwargs:
            _validate_key(key, valid_keys)
        return function(*args, **kwargs)

    return call_function


def _validate_key(key: object, valid_keys: Collection[str]) -> None:
    if str(key).endswith(")"):  # YAML has split an unquoted distribution at its comma.
        raise InputError("inside { }, put a distribution in quotes: its comma splits it")
    if key not in valid_keys:
        raise InputError(f"unknown key '{key}'; {format_suggestion(str(key), valid_keys)}")


def _format_validation_error(error: pydantic.ValidationError) -> str:
    detail = error.errors()[0]
    key = "".join(
        f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in detail["loc"]
    )
    if detail["type"] == "value_error":
        cause = str(detail["ctx"]["error"])
    elif detail["type"] == "missing":
        cause = "this key is required"
    else:
        cause = f"{detail['msg'].removeprefix('Input ')}, got {_format_value(detail['input'])}"
    return f"{key.lstrip('.')}: {cause}" if key else cause


def _format_value(value: object) -> str:
    return "nothing" if value is None else reprlib.repr(value)
