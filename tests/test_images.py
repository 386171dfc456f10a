"""A report's images are the same whichever process draws them, and each is drawn once."""

import gc
import pickle
from unittest import mock

import matplotlib as mpl
from matplotlib.transforms import Affine2D

from seulab.garbage_collection import pause_gc
from seulab.reporting.images import FigureRenderer, pickle_figure
from seulab.reporting.plots.style import add_legend, create_panels
from seulab.runtime import workers


def create_figure():
    figure, (axes, _) = create_panels(2)
    axes.plot([0, 1], label="line")
    add_legend(figure)
    return figure


def render_narrow_image(executor):
    return FigureRenderer(executor).render_figure("key", create_figure).get_narrow()


def test_worker_draws_the_same_image_under_the_settings_of_its_parent():
    with mpl.rc_context({"legend.fontsize": 20}), workers.WorkerPool(1) as pool:
        expected = render_narrow_image(None)
        assert render_narrow_image(pool) == expected
    assert render_narrow_image(None) != expected


def test_figure_is_created_once_for_each_key():
    create, renderer = mock.Mock(wraps=create_figure), FigureRenderer()
    images = renderer.render_figure("first", create)
    assert FigureRenderer(images=renderer.images).render_figure("first", create) is images
    renderer.render_figure("second", create)
    assert create.call_count == 2


def test_figure_is_pickled_while_its_transforms_have_unreachable_parents():
    figure = create_figure()

    def allocate_containers():
        """Stand in for a weak reference, and trigger a collection while Matplotlib iterates."""
        assert [[] for _ in range(3 * gc.get_threshold()[0])]

    figure.dpi_scale_trans._parents[0] = allocate_containers
    gc.collect()  # The parent then stays in the youngest generation.
    parent = figure.dpi_scale_trans + Affine2D()
    parent.cycle = parent
    del parent
    assert len(pickle.loads(pickle_figure(figure)).axes) == 2


def test_collector_resumes_after_the_last_of_overlapping_pauses():
    first, second = pause_gc(), pause_gc()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert not gc.isenabled()
    second.__exit__(None, None, None)
    assert gc.isenabled()
