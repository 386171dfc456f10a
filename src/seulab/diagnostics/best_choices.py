"""The probability of choosing a best alternative, which does not depend on the feature scale."""

import numpy as np

from seulab.arrays import BoolArray, FloatArray
from seulab.data.slot_layout import SlotLayout

#: Expected utilities, which are in [0, 1], within this of their menu's maximum are tied with it.
_TIE_TOLERANCE = 1e-12


def find_best_slots(slot_eta: FloatArray, layout: SlotLayout) -> BoolArray:
    """Return a mask of the slots with the highest expected utility on their menu, ties included.

    `slot_eta` has a last axis over the slots of `layout`.
    """
    return slot_eta >= layout.broadcast_reduction(np.maximum, slot_eta) - _TIE_TOLERANCE


def compute_best_choice_probabilities(
    probabilities: FloatArray, is_best: BoolArray, layout: SlotLayout
) -> tuple[FloatArray, FloatArray]:
    """Return each menu's probability of a best choice: under the model, and under uniform choice.

    `probabilities` has the shape of `is_best`, which is from `find_best_slots`.
    """
    mask = is_best.astype(float)
    return layout.sum_by_menu(probabilities * mask), layout.sum_by_menu(mask) / layout.menu_sizes
