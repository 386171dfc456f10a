"""Build a self-contained HTML report from blocks. All text is escaped."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from seulab.model.labels import format_model_label
from seulab.reporting.images import FigureImages, FigureRenderer
from seulab.reporting.references import REFERENCES
from seulab.reporting.symbols import define_symbols
from seulab.reporting.tables import format_table, join_estimates, split_wide_table

#: The CSS classes of `report.css`. All but `plain` draw a box.
type TextKind = Literal["plain", "answer", "caution", "alarm"]
_MAX_TABLE_ROWS = 80
#: What each size of a design counts.
_DESIGN_SIZES = {
    "K": "consequences",
    "M": "problems with an uncertain alternative",
    "R": "uncertain alternatives",
    "D": "features",
    "N": "problems of lotteries only",
    "S": "lotteries",
}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("seulab.reporting"), autoescape=True, trim_blocks=True
)


class _Block(NamedTuple):
    kind: TextKind | Literal["table", "figure", "symbols", "command", "references"]
    content: str | Sequence[str] | Mapping[str, str] | pd.DataFrame | FigureImages
    caption: str = ""


class HtmlReport:
    """A report, which renders as one self-contained HTML file or as a notebook's output."""

    def __init__(self, title: str, renderer: FigureRenderer | None = None) -> None:
        self.title, self._renderer = title, renderer or FigureRenderer()
        #: The blocks of the last section.
        self._blocks: list[_Block] = []
        #: Each section's heading and blocks. The first is the opening, which has no heading.
        self._sections = [("", self._blocks)]

    def add_heading(self, text: str) -> None:
        """Start a section."""
        self._blocks = []
        self._sections.append((text, self._blocks))

    def add_text(
        self, paragraphs: Sequence[str], kind: TextKind = "plain", title: str = ""
    ) -> None:
        """Add `paragraphs` in the style `kind`, under any `title`; or nothing, if it is empty."""
        if paragraphs:
            self._blocks.append(_Block(kind, paragraphs, title))

    def add_symbols(self, names: Iterable[str], extra: Mapping[str, str] = frozendict()) -> None:
        """Define the symbols of the parameters and terms in `names`, and then those in `extra`."""
        self._blocks.append(_Block("symbols", {**define_symbols(names), **extra}))

    def add_table(
        self,
        table: pd.DataFrame,
        caption: str,
        format_rows: Callable[[pd.DataFrame], pd.DataFrame] = lambda rows: rows,
    ) -> None:
        """Add `table`, truncated to `_MAX_TABLE_ROWS` rows. `format_rows` receives only those."""
        if len(table) > _MAX_TABLE_ROWS:
            caption += f" The first {_MAX_TABLE_ROWS} of {len(table):,} rows; the CSV file has all."
        rows = format_table(format_rows(table.head(_MAX_TABLE_ROWS)))
        for index, part in enumerate(split_wide_table(join_estimates(rows))):
            self._blocks.append(_Block("table", part, "More columns." if index else caption))

    def add_figure(self, create_figure: Callable[[], Figure], caption: str) -> None:
        """Embed a figure, and its form for a phone. `caption` must be unique in its section."""
        images = self._renderer.render_figure((self._sections[-1][0], caption), create_figure)
        self._blocks.append(_Block("figure", images, caption))

    def add_methods(
        self, paragraph: str, reference_keys: Iterable[str], command: str | None = None
    ) -> None:
        """Add the closing section: `paragraph`, any `command`, and entries of `REFERENCES`."""
        self.add_heading("Methods and references")
        self.add_text([paragraph])
        if command:
            self._blocks.append(_Block("command", command))
        entries = sorted({REFERENCES[key].entry for key in reference_keys})
        self._blocks.append(_Block("references", entries))

    def add_provenance(self, record: Mapping[str, Any]) -> None:
        """Add a section with the settings in `record` that reproduce the result."""
        self.add_heading("Settings")
        run_settings = {key: record[key] for key in ("model", "engine", "chains", "draws", "seed")}
        run_settings["model"] = format_model_label(record["model"], record.get("include", ()))
        run_settings |= {
            key: " and ".join(record[key]) for key in ("exclude", "formula") if record.get(key)
        }
        sections = {"Run": run_settings} | {
            key.capitalize(): record.get(key) for key in ("priors", "truth", "design", "versions")
        }
        sections["Design"] = {
            key: f"{value} ({_DESIGN_SIZES[key]})" if key in _DESIGN_SIZES else value
            for key, value in (sections["Design"] or {}).items()
        }
        self.add_text(
            [f"{name}: {_format_settings(values)}." for name, values in sections.items() if values]
        )

    def render(self) -> str:
        """Return the HTML document."""
        return self._render_template("report.html.j2")

    def render_for_notebook(self) -> str:
        """Return an HTML fragment for `_repr_html_`: the opening, then the sections collapsed."""
        return self._render_template("notebook.html.j2")

    def _render_template(self, name: str) -> str:
        return _TEMPLATES.get_template(name).render(title=self.title, sections=self._sections)


def _format_settings(settings: Mapping[str, object]) -> str:
    return ", ".join(f"{key} = {value}" for key, value in settings.items())
