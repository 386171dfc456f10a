"""Figure layout, and the coverage of the simultaneous ECDF band."""

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest

from seulab.reporting.plots.calibration import compute_simultaneous_band
from seulab.reporting.plots.estimates import plot_forest
from seulab.reporting.plots.style import STYLE


@pytest.mark.parametrize("row_count", [26, 80])
def test_plot_forest_puts_the_title_above_the_top_tick_labels(row_count):
    table = pd.DataFrame({"q05": 0.5, "q50": 0.7, "q95": 0.9}, range(row_count))
    with mpl.rc_context(STYLE):
        figure = plot_forest({"P(best)": table})
        figure.draw_without_rendering()
        (axes,) = figure.axes
        tick_label_top = max(label.get_window_extent().y1 for label in axes.get_xticklabels())
        assert axes.bbox.y1 < tick_label_top < axes.title.get_window_extent().y0


@pytest.mark.parametrize("replicate_count", [200, 1000])
def test_simultaneous_band_covers_95_percent_of_uniform_samples(replicate_count):
    sample_count, rank_count = 5000, 100
    ranks = np.random.default_rng(1).integers(rank_count, size=(sample_count, replicate_count))
    ecdf = np.array([(ranks < end).mean(axis=1) for end in range(rank_count + 1)]).T
    low, high = compute_simultaneous_band(replicate_count, rank_count)
    coverage = ((low <= ecdf) & (ecdf <= high)).all(axis=1).mean()
    # Four standard errors, of these samples and the band's own 20,000.
    standard_error = (0.95 * 0.05 * (1 / sample_count + 1 / 20_000)) ** 0.5
    assert coverage == pytest.approx(0.95, abs=4 * standard_error)
