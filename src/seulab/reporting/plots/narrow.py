"""Lay a finished figure out again for the width of a phone."""

import math
import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from seulab.reporting.plots.style import add_legend

#: In inches. Shown 340 pixels wide, 9-point text is then over 10 pixels high.
NARROW_WIDTH = 4.0
#: The characters of a title that fit across `NARROW_WIDTH`.
_LINE_LENGTH = 46
#: Tick labels longer than this are the names of rows, which need a panel's whole width.
_MAX_NUMBER_LENGTH = 6
_MAX_ROW_NAME_LENGTH = 22
_MAX_SINGLE_COLUMN_PANELS = 4
_MAX_TICK_COUNT = 12
#: In inches, for each row of a panel whose row names have two lines.
_WRAPPED_ROW_HEIGHT = 0.32


def stack_panels(figure: Figure) -> None:
    """Rearrange the panels of a figure from `create_panels` into one or two columns, in place."""
    panels = [axes for axes in figure.axes if axes.get_subplotspec()]  # A colour bar has none.
    specs = [spec for axes in panels if (spec := axes.get_subplotspec())]
    wide_grid = specs[0].get_gridspec()
    for axes in panels:
        _repeat_labels(axes, panels)
    name_length = max(map(_wrap_row_names, panels))
    has_row_names = name_length > _MAX_NUMBER_LENGTH
    is_paired = len(panels) > _MAX_SINGLE_COLUMN_PANELS and wide_grid.ncols > 1
    column_count = 2 if is_paired and not has_row_names else 1
    row_count = math.ceil(len(panels) / column_count)

    row_height = figure.get_figheight() / wide_grid.nrows
    names = [label.get_text() for axes in panels for label in axes.get_yticklabels()]
    if not (has_row_names or panels[0].yaxis_inverted()):  # Each named row needs its height.
        row_height = min(row_height, 2.0 if is_paired else 2.6)
    elif any("\n" in name for name in names):
        row_height = max(row_height, 1.0 + _WRAPPED_ROW_HEIGHT * len(names) / len(panels))
    ratios = wide_grid.get_height_ratios() if wide_grid.ncols == 1 else None
    grid = figure.add_gridspec(row_count, column_count, height_ratios=ratios)
    title_length = _LINE_LENGTH // column_count - 3 - has_row_names * name_length * 3 // 4
    for index, axes in enumerate(panels):
        axes.set_subplotspec(grid[index])
        texts = {child for child in axes.get_children() if isinstance(child, Text)}
        for text in (*(texts - set(axes.texts)), axes.xaxis.label):  # Titles may be on either side.
            _wrap_text(text, title_length)
        ticks = axes.get_xticklabels()
        if len(ticks) > _MAX_TICK_COUNT and all(tick.get_text().isdigit() for tick in ticks):
            axes.set_xticks(axes.get_xticks()[::2], [tick.get_text() for tick in ticks[::2]])
        _wrap_text(axes.yaxis.label, int(11 * row_height))
    for text in figure.texts:
        _wrap_text(text, _LINE_LENGTH)
    legend_height = _wrap_legend(figure)
    figure.set_size_inches(NARROW_WIDTH, row_count * row_height + legend_height)
    # The default is a fraction of the figure's height, which is now large.
    figure.set_layout_engine("constrained", hspace=0.02, h_pad=0.06)


def _repeat_labels(axes: Axes, panels: Sequence[Axes]) -> None:
    """Give `axes` the labels that it shared with the other panels of its row or column."""
    spec = axes.get_subplotspec()
    assert spec
    for other in panels:
        other_spec = other.get_subplotspec()
        assert other_spec
        if other_spec.rowspan == spec.rowspan and not axes.get_ylabel():
            axes.set_ylabel(other.get_ylabel())
        if other_spec.colspan == spec.colspan:
            axes.set_xlabel(axes.get_xlabel() or other.get_xlabel())
            axes.title.set_text(axes.get_title() or other.get_title())  # This keeps its padding.
    axes.tick_params(labelleft=True, labelbottom=True)


def _wrap_row_names(axes: Axes) -> int:
    """Wrap the y tick labels of `axes` if they are long, and return the longest line's length."""
    names = [label.get_text() for label in axes.get_yticklabels()]
    if any(len(line) > _MAX_ROW_NAME_LENGTH for name in names for line in name.splitlines()):
        names = [textwrap.fill(name, _MAX_ROW_NAME_LENGTH) for name in names]
        axes.set_yticks(axes.get_yticks(), names)
    return max((len(line) for name in names for line in name.splitlines()), default=0)


def _wrap_text(text: Text, line_length: int) -> None:
    lines = text.get_text().splitlines()
    text.set_text("\n".join(textwrap.fill(line, line_length) for line in lines))


def _wrap_legend(figure: Figure) -> float:
    """Replace the figure's legend with one that fits, and return its height in inches."""
    if not figure.legends:
        return 0
    labels = [text.get_text() for text in figure.legends.pop().get_texts()]
    column_count = max(1, (_LINE_LENGTH + 12) // (max(map(len, labels)) + 9))
    add_legend(figure, column_count)
    return 0.2 * math.ceil(len(labels) / column_count)
