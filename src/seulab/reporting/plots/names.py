"""Tick labels for users' names, which may be long, or in a script that no installed font has."""

import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from matplotlib import font_manager
from matplotlib.axes import Axes

_DEFAULT_FAMILY = "DejaVu Sans"
#: Matplotlib's own fallback, which maps every character to a box.
_PLACEHOLDER_FAMILY = "Last Resort"
#: In Latin characters. A label has at most two lines.
_LINE_LENGTH = 22


def format_tick_labels(names: Iterable[str]) -> list[str]:
    """Return a distinct label for each of the distinct `names`, on one line or two.

    A name that is longer, or that no installed font can draw, is labelled with its row number
    from 1, as in ``#3``. A long one keeps its start and its end too.
    """
    return [_format_tick_label(name, number) for number, name in enumerate(names, 1)]


def format_name_key(names: Iterable[str]) -> str:
    """Return a sentence, after a space, on the names that are labelled by number; or nothing."""
    entries = [
        f"#{number} is {name}"
        for number, name in enumerate(names, 1)
        if not _wrap_name(name) or not _is_drawable(name)
    ]
    return f" Numbered names: {'; '.join(entries)}." * bool(entries)


def compute_rows_height(labels: Sequence[str]) -> float:
    """Return the height, in inches, of a row for each of `labels`."""
    return len(labels) * (0.3 if any("\n" in label for label in labels) else 0.19)


def set_row_labels(axes: Axes, labels: Sequence[str]) -> None:
    """Put `labels` at the y values 0, 1, ... from the top, in the fonts that they need."""
    characters = sorted(set("".join(labels)) - {"\n"})
    families = dict.fromkeys([_DEFAULT_FAMILY, *filter(None, map(_find_family, characters))])
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params("y", labelsize=8, labelfontfamily=list(families))


def _format_tick_label(name: str, number: int) -> str:
    if not _is_drawable(name):
        return f"#{number}"
    if lines := _wrap_name(name):
        return "\n".join(lines)
    prefix, length = f"#{number} ", _get_line_length(name) - 1
    return f"{prefix}{name[: length - len(prefix)]}…\n…{name[-length:]}"


def _wrap_name(name: str) -> list[str]:
    """Return the lines of `name`, or none if it needs more than two."""
    lines = textwrap.wrap(name, _get_line_length(name), break_on_hyphens=False)
    return lines if len(lines) <= 2 else []


def _get_line_length(name: str) -> int:
    is_wide = any(unicodedata.east_asian_width(character) in "WF" for character in name)
    return _LINE_LENGTH // 2 if is_wide else _LINE_LENGTH


def _is_drawable(name: str) -> bool:
    return all(map(_find_family, name))


@cache
def _find_family(character: str) -> str | None:
    """Return a font family that has `character`: the default one if it does."""
    fonts = [
        font
        for font in font_manager.fontManager.ttflist
        if font.style == "normal" and not font.name.startswith(_PLACEHOLDER_FAMILY)
    ]
    fonts.sort(key=lambda font: (font.name != _DEFAULT_FAMILY, font.weight != 400, font.name))
    return next((f.name for f in fonts if ord(character) in _read_code_points(f.fname)), None)


@cache
def _read_code_points(path: str) -> frozenset[int]:
    """Return those of a font file. Matplotlib's cached list of fonts may name a deleted one."""
    return frozenset(font_manager.get_font(path).get_charmap() if Path(path).exists() else ())
