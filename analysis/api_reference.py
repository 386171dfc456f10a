"""The API reference, as Markdown, from the NumPy docstrings of the package's public names."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import griffe

from seulab.site.page import Markdown

_MAX_SIGNATURE_LENGTH = 72


def show_api_reference(package: ModuleType) -> Markdown:
    """Return an index of the names in `package.__all__`, and then a section for each."""
    members = dict(_list_exports(package, package.__name__))
    lines = []
    for name, member in members.items():
        summary = _escape_markdown((inspect.getdoc(member) or "").partition("\n")[0])
        lines.append(f"- [`{name.partition('.')[2]}`](#{name}): {summary}")
    blocks = ["\n".join(lines)]
    for name, member in members.items():
        blocks += _format_entry(name, member, "##", name.partition(".")[2])
        for member_name, attribute in _list_attributes(member):
            title = f"{member.__name__}.{member_name}"
            blocks += _format_entry(f"{name}.{member_name}", attribute, "###", title)
    return Markdown("\n\n".join(blocks))


def _list_exports(module: ModuleType, prefix: str) -> Iterator[tuple[str, Any]]:
    """Yield functions, then classes, then exceptions, and then the exports of submodules."""

    def get_rank(item: tuple[str, Any]) -> int:
        is_class = inspect.isclass(member := item[1])
        return (
            3 * inspect.ismodule(member) + is_class + (is_class and issubclass(member, Exception))
        )

    for name, member in sorted(((n, getattr(module, n)) for n in module.__all__), key=get_rank):
        if inspect.ismodule(member):
            yield from _list_exports(member, f"{prefix}.{name}")
        else:
            yield f"{prefix}.{name}", member


def _list_attributes(member: Any) -> Iterator[tuple[str, Any]]:
    """Yield a class's documented methods and properties.

    An inherited one is part of the interface only if its docstring has sections.
    """
    if not inspect.isclass(member):
        return
    package = member.__module__.partition(".")[0]
    bases = [base for base in member.__mro__ if base.__module__.partition(".")[0] == package]
    for name in dict.fromkeys(name for base in bases for name in vars(base)):
        attribute = getattr(member, name, None)
        is_member = inspect.isroutine(attribute) or isinstance(attribute, property)
        docstring = inspect.getdoc(attribute) or ""
        is_documented = "\n---" in docstring or (docstring and name in vars(member))
        if is_member and is_documented and not name.startswith("_"):
            yield name, attribute


def _format_entry(identifier: str, member: Any, heading: str, title: str) -> Iterator[str]:
    yield f"{heading} `{title}` {{#{identifier}}}"
    is_exception = inspect.isclass(member) and issubclass(member, Exception)
    if not (is_exception or isinstance(member, property)):
        yield f"```python\n{_format_signature(identifier, member)}\n```"
    docstring = griffe.Docstring(inspect.getdoc(member) or "")
    for section in docstring.parse("numpy", warnings=False):
        yield from _format_section(section)


def _format_signature(name: str, member: Any) -> str:
    """Return the call without annotations, since the docstring gives each type."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(member).parameters.values()
        if parameter.name != "self"
    ]
    return name + inspect.Signature(parameters).format(max_width=_MAX_SIGNATURE_LENGTH - len(name))


def _format_section(section: Any) -> Iterator[str]:
    kind = section.kind.value
    if kind == "text":
        yield _escape_markdown(section.value)
        return
    yield f"**{(section.title or kind).capitalize()}**"
    if kind == "admonition":
        yield _escape_markdown(section.value.description)
    elif kind == "examples":
        for part_kind, text in section.value:
            is_code = part_kind.value == "examples"
            yield f"```python\n{text}\n```" if is_code else _escape_markdown(text)
    else:
        yield from _format_definitions(section.value)


def _format_definitions(items: list[Any]) -> Iterator[str]:
    """Yield a definition list. Consecutive names with one description are one term."""
    names: list[str] = []
    for item, following in zip(items, [*items[1:], None], strict=True):
        names += [f"`{item.name}`"] if getattr(item, "name", "") else []
        if following and (following.description, following.annotation) == (
            item.description,
            item.annotation,
        ):
            continue
        details = [str(item.annotation or "")]
        details += [f"default {item.value}"] if getattr(item, "value", None) else []
        term = f"{', '.join(names)} [{_escape_markdown(', '.join(details))}]{{.api-type}}"
        description = textwrap.indent(_escape_markdown(item.description), "    ").lstrip()
        yield f"{term.strip()}\n:   {description}"
        names = []


def _escape_markdown(text: str) -> str:
    """Escape the characters outside code spans that Pandoc would read as markup."""
    parts = re.split(r"(``.+?``|`.+?`)", text, flags=re.DOTALL)
    parts[::2] = [re.sub(r"([\\*<>\[\]{}$@~^|\"]|-(?=-))", r"\\\1", part) for part in parts[::2]]
    return "".join(parts)
