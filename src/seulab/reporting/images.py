"""Render a report's figures as PNG images: as they are, and stacked for a phone.

Matplotlib holds the GIL, so only another process can draw one image while this one draws the other.
"""

import base64
import io
import pickle
from collections.abc import Callable, Hashable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from seulab.garbage_collection import pause_gc
from seulab.reporting.plots.narrow import stack_panels
from seulab.reporting.plots.style import STYLE, override_settings

#: About two image pixels to each CSS pixel of a phone.
_NARROW_DPI = 170


class FigureImages(NamedTuple):
    """The two images of a figure, in Base64."""

    wide: str
    #: It waits for the image, if another process is drawing it.
    get_narrow: Callable[[], str]


@dataclass(frozen=True)
class FigureRenderer:
    """Renders figures under `STYLE`. The images do not depend on whether it has an `executor`."""

    #: A pool of processes that draws the narrow images.
    executor: Executor | None = None
    #: The images so far, by key.
    images: dict[Hashable, FigureImages] = field(default_factory=dict)

    def render_figure(self, key: Hashable, create_figure: Callable[[], Figure]) -> FigureImages:
        """Return the images of `key`, and call `create_figure` only if there are none yet."""
        if key not in self.images:
            with override_settings(STYLE):
                figure = create_figure()
                # Reading the backend would import pyplot.
                settings = {name: mpl.rcParams[name] for name in mpl.rcParams if name != "backend"}
                fonts = font_manager.fontManager.ttflist
                task = partial(_render_narrow_image, pickle_figure(figure), settings, fonts)
                get_narrow = self.executor.submit(task).result if self.executor else cache(task)
                self.images[key] = FigureImages(_encode_png(figure), get_narrow)
        return self.images[key]


def pickle_figure(figure: Figure) -> bytes:
    """Serialise `figure`. A collection would change the dictionaries that Matplotlib iterates."""
    with pause_gc():
        return pickle.dumps(figure)


def _render_narrow_image(
    pickled_figure: bytes, settings: dict[Any, Any], fonts: list[font_manager.FontEntry]
) -> str:
    """`settings` and `fonts` are those of the process that made the figure."""
    font_manager.fontManager.ttflist = fonts
    with override_settings(settings):
        figure = pickle.loads(pickled_figure)
        stack_panels(figure)
        figure.set_dpi(_NARROW_DPI)
        return _encode_png(figure)


def _encode_png(figure: Figure) -> str:
    image = io.BytesIO()
    # `savefig` would run the layout twice.
    FigureCanvasAgg(figure).print_png(image, metadata={"Software": None})
    return base64.b64encode(image.getvalue()).decode()
