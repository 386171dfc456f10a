"""Output for Quarto pages. It is all Markdown, since HTML output would load scripts from a CDN."""

import base64
import copy
import io
import re
import sys
from dataclasses import dataclass

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from seulab.garbage_collection import pause_gc
from seulab.reporting.plots.narrow import stack_panels
from seulab.reporting.plots.style import STYLE
from seulab.reporting.tables import format_table
from seulab.site.results import find_project

#: Matches the concatenated cells of a column of numbers, ranges and `n/a`.
_NUMERIC_COLUMN_PATTERN = re.compile(r"[-+\d.,±% tona/]+")
#: Phones have two or more physical pixels to a CSS pixel.
_NARROW_DPI = 180


@dataclass(frozen=True)
class Markdown:
    """Text that Jupyter displays as Markdown."""

    text: str

    def _repr_markdown_(self) -> str:
        return self.text


def configure_page() -> Markdown | None:
    """Set how figures are displayed, and return a warning callout if this run has overrides."""
    mpl.rcParams.update(STYLE)
    if (ipython := sys.modules.get("IPython")) and (shell := ipython.get_ipython()):
        shell.display_formatter.formatters["image/png"].for_type(Figure, encode_figure)
    if not (overrides := find_project().overrides.to_dict()):
        return None
    settings = ", ".join(f"`{key}={value}`" for key, value in overrides.items())
    return Markdown(
        f"::: {{.callout-warning}}\nThis run used {settings}. Its numbers are its own, but the "
        "sentences around them were written for the published run and may not hold.\n:::"
    )


def encode_figure(figure: Figure) -> bytes:
    """Return `figure` as a PNG, followed by a second PNG of it with its panels stacked.

    Quarto keeps one image for a figure; `seulab.pipeline.postprocessing` separates the two.
    """
    with pause_gc():  # As in `pickle_figure`. A page's figure may hold a lambda, and not pickle.
        narrow_figure = copy.deepcopy(figure)
    stack_panels(narrow_figure)
    content = io.BytesIO()
    figure.savefig(content, format="png")
    narrow_figure.savefig(content, format="png", dpi=_NARROW_DPI)
    return content.getvalue()


def show_table(table: pd.DataFrame, file_stem: str) -> Markdown:
    """Return `table` as Markdown, with a link that downloads it unrounded as `file_stem`.csv."""
    formatted = format_table(table)
    rows = [list(formatted.columns), *formatted.to_numpy().tolist()]
    lines = ["| " + " | ".join(map(_escape_markdown, row)) + " |" for row in rows]
    alignments = (
        "--:" if _NUMERIC_COLUMN_PATTERN.fullmatch("".join(formatted[column])) else ":--"
        for column in formatted
    )
    lines.insert(1, f"|{'|'.join(alignments)}|")
    data = base64.b64encode(_encode_csv(table)).decode()
    link = f'[Download CSV](data:text/csv;base64,{data}){{download="{file_stem}.csv" .download}}'
    return Markdown("\n".join(lines) + f"\n\n{link}\n")


def _encode_csv(table: pd.DataFrame) -> bytes:
    """Return `table` as a CSV file that Excel opens correctly."""
    # Excel evaluates text such as "-1.5 (-2 to 0)" as a formula, unless its sign is U+2212.
    table = table.replace(r"^-(?=\d\S* )|(?<=[ (])-(?=\d)", "\N{MINUS SIGN}", regex=True)
    # Without a byte-order mark, it reads UTF-8 as Windows-1252.
    return table.to_csv(index=False, float_format="%.6g").encode("utf-8-sig")


def _escape_markdown(cell: str) -> str:
    return re.sub(r"([\\`*_{}\[\]<>|$@~^&])", r"\\\1", cell).replace(" ± ", "\xa0±\xa0")
