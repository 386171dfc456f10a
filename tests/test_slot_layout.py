"""`SlotLayout` gives the results of a loop over the menus."""

import numpy as np
import pytest

from seulab.data.slot_layout import SlotLayout


@pytest.mark.parametrize("sizes", [[2], [3, 3, 3], [2, 7, 3, 2, 7, 4]])
def test_operations_match_a_loop_over_menus(sizes):
    rng, layout = np.random.default_rng(0), SlotLayout(np.array(sizes))
    menus = [rng.dirichlet(np.ones(size), 50).T for size in sizes]
    probabilities = layout.arrange_slots(np.vstack(menus))
    uniform = rng.random((50, len(sizes)))

    chosen = layout.sample_choices(probabilities, uniform)
    squares = layout.sum_by_menu(probabilities**2)
    maxima = layout.broadcast_reduction(np.maximum, probabilities)
    slots = layout.get_chosen_slots(chosen)
    for index, menu in enumerate(menus):
        expected = (menu.cumsum(axis=0) < uniform[:, index]).sum(axis=0)
        np.testing.assert_array_equal(chosen[:, index], expected)
        np.testing.assert_allclose(squares[:, index], (menu**2).sum(axis=0))
        assert (menu.max(axis=0) == maxima[:, layout.slot_menu == index].T).all()
        draws = np.arange(50)
        np.testing.assert_array_equal(probabilities[draws, slots[:, index]], menu[expected, draws])
