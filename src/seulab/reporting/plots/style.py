"""The plot style, with Okabe and Ito's colour-blind-safe palette."""

import functools
import io
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from cycler import cycler
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, RED, PURPLE, SKY = COLORS = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
)
GREY, LIGHT_GREY = "#595959", "#DDDDDD"
MARKERS = "os^Dv*"
_LINE_STYLES = ("-", "--", "-.", ":")
#: For a line at an expected value, such as the prior's metric or the identity.
REFERENCE_LINE_STYLE: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 1}
SCATTER_STYLE: dict[str, Any] = {"s": 7, "alpha": 0.4, "linewidths": 0}

STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLORS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # Automatic positioning would measure every tick label again.
    "figure.constrained_layout.hspace": 0.07,
    "figure.constrained_layout.wspace": 0.05,
    "figure.dpi": 130,
    "figure.labelsize": 9.5,
    "font.size": 9,
    "legend.frameon": False,
    "lines.markersize": 4.5,
    "savefig.dpi": 130,
    # Labels contain user-supplied names, in which `$` must not start mathtext.
    "text.parse_math": False,
}
_settings_lock = threading.RLock()


class _DisplayableFigure(Figure):
    """A figure that Jupyter displays even if pyplot, which registers that, was never imported."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


@contextmanager
def override_settings(settings: dict[Any, Any]) -> Iterator[None]:
    """Override `rcParams` in one thread at a time, so that each restores the user's values."""
    with _settings_lock, mpl.rc_context(settings):
        yield


def apply_style[**P](plot: Callable[P, Figure]) -> Callable[P, Figure]:
    """Make `plot` create its figure under `STYLE`, and leave the global `rcParams` intact."""

    @functools.wraps(plot)
    def create_figure(*args: P.args, **kwargs: P.kwargs) -> Figure:
        with override_settings(STYLE):
            return plot(*args, **kwargs)

    return create_figure


def get_line_style(index: int) -> dict[str, Any]:
    """Return the style of series `index`. Consecutive series differ in colour and dash pattern."""
    return {"color": COLORS[index % 6], "linestyle": _LINE_STYLES[index % 4], "linewidth": 1.3}


def create_panels(
    panel_count: int, column_count: int = 4, row_height: float = 2.6, **subplot_options: Any
) -> tuple[Figure, list[Axes]]:
    """Create a figure 8 inches wide with `panel_count` axes, in rows of `row_height` inches."""
    column_count = min(column_count, panel_count)
    row_count = math.ceil(panel_count / column_count)
    figure = _DisplayableFigure(figsize=(8, row_count * row_height), layout="constrained")
    axes = list(figure.subplots(row_count, column_count, squeeze=False, **subplot_options).ravel())
    for unused_axes in axes[panel_count:]:
        unused_axes.remove()
    return figure, axes[:panel_count]


def set_log_axis(axis: Axis) -> None:
    """Give `axis` a logarithmic scale, with tick labels in decimal notation."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
    low, high = axis.get_view_interval()
    tick_multiples: tuple[float, ...] = (
        (1,) if high / low > 100 else (1, 2, 5) if high / low > 5 else (1, 1.5, 2, 3, 5, 7)
    )
    if axis is axis.axes.xaxis and low < 0.01 and 5 < high / low <= 100:
        tick_multiples = (1, 3)  # Their labels are long.
    axis.set_major_locator(ticker.LogLocator(subs=tick_multiples, numticks=7))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(ticker.NullLocator())


def add_legend(figure: Figure, max_column_count: int = 5) -> None:
    """Add one legend for the labelled artists of all axes, without duplicates."""
    handles_by_label: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        handles_by_label |= dict(zip(labels, handles, strict=True))
    if handles_by_label:
        location: Any = "outside lower center"
        figure.legend(
            handles_by_label.values(),
            handles_by_label,
            loc=location,
            ncols=min(max_column_count, len(handles_by_label)),
        )


def plot_placeholder(text: str) -> Figure:
    """Return a figure that shows only `text`, for a plot whose results this run lacks."""
    figure, (axes,) = create_panels(1, row_height=0.6)
    axes.text(0.5, 0.5, text, ha="center", va="center")
    axes.set_axis_off()
    return figure
