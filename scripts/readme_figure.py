"""Redraw the README's figure from the committed results."""

import sys
from pathlib import Path

import matplotlib as mpl

sys.path.insert(0, str(Path(__file__).parents[1]))  # For the package `analysis`.

from analysis.routes import plot_route_errors
from seulab.reporting.plots.style import STYLE
from seulab.site import load

with mpl.rc_context(STYLE):
    figure = plot_route_errors(load("routes"))
    figure.savefig("site/routes.png", dpi=100, metadata={"Software": None})
