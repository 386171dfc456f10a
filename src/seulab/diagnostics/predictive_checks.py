"""Posterior predictive checks: the observed choices against replicated ones, draw by draw.

Each draw's own probabilities define its bins and its best alternatives. Posterior means are
fitted to the observed choices and not to the replicated ones, so with them a true model with many
parameters would fail.
"""

import itertools

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy import pandas as pd
lazy from scipy.special import ndtr

from seulab.arrays import BoolArray, FloatArray, IntArray
from seulab.intervals import get_stored_quantiles
from seulab.model.posterior_spec import PosteriorSpec

_BIN_EDGES = np.array([0, 0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98, 1])
#: Menus of at least this size form one group.
_LARGE_MENU_SIZE = 10
REPEATS_LABEL = "Repeats of a menu agree"
#: The stored check and group labels, in the order of the counts.
_GROUPS = [
    *(
        ("Chosen, by predicted probability", f"{lower:g} to {upper:g}")
        for lower, upper in itertools.pairwise(_BIN_EDGES)
    ),
    *(("Best chosen, by menu size", f"{size}") for size in range(2, _LARGE_MENU_SIZE)),
    ("Best chosen, by menu size", f"{_LARGE_MENU_SIZE} or more"),
    (REPEATS_LABEL, "all pairs"),
]


class CheckCounter:
    """Counts the cases in each group of each check, and the successes among them."""

    def __init__(self, posterior_spec: PosteriorSpec) -> None:
        self._layout = posterior_spec.problems.slot_layout
        self._size_groups = np.minimum(posterior_spec.problems.sizes, _LARGE_MENU_SIZE) - 2
        problems, group = posterior_spec.problems, posterior_spec.repeats.group
        self._repeated = np.flatnonzero(np.bincount(group)[group] > 1)
        self._starts = problems.starts[self._repeated]
        self._pair_count = posterior_spec.repeats.showing.sum()
        # Duplicates of one alternative on a menu have the same choice id.
        keys = group[problems.slot_problem] * (problems.R + problems.S) + problems.members
        keys *= np.isin(problems.slot_problem, self._repeated)  # The others need no ids.
        self._choice_ids = np.unique(keys, return_inverse=True)[1]

    def count_successes(
        self,
        probabilities: FloatArray,
        is_best: BoolArray,
        observed: IntArray,
        replicated: IntArray,
    ) -> FloatArray:
        """Return the cases, observed successes and replicated successes, as 3 x groups x draws.

        `probabilities` and `is_best` are draws x slots, in `Problems.slot_layout`. `observed`
        (problems) and `replicated` (draws x problems) hold each choice's index within its menu.
        """
        draw_count = len(probabilities)
        draw_indices = np.arange(draw_count)[:, None]
        bins = np.zeros(probabilities.shape, np.uint8)
        for edge in _BIN_EDGES[1:-1]:
            bins += probabilities >= edge

        def count_by_group(
            groups: NDArray[np.integer], group_count: int, weights: ArrayLike | None = None
        ) -> np.ndarray:
            """Return draws x groups."""
            indices = groups + group_count * draw_indices
            if weights is not None:
                weights = np.broadcast_to(weights, indices.shape).ravel()
            counts = np.bincount(indices.ravel(), weights, group_count * draw_count)
            return counts.reshape(-1, group_count)

        bin_count, size_count = len(_BIN_EDGES) - 1, _LARGE_MENU_SIZE - 1
        counts = [
            (
                count_by_group(bins, bin_count),
                np.tile(np.bincount(self._size_groups, minlength=size_count), (draw_count, 1)),
                np.full(draw_count, self._pair_count),
            )
        ]
        for chosen in (observed, replicated):
            slots = self._layout.get_chosen_slots(chosen) + probabilities.shape[1] * draw_indices
            choice_ids = self._choice_ids[self._starts + chosen[..., self._repeated]]
            by_choice = count_by_group(choice_ids, self._choice_ids.max() + 1)
            counts.append(
                (
                    count_by_group(bins.take(slots), bin_count),
                    count_by_group(self._size_groups, size_count, is_best.take(slots)),
                    np.einsum("ij,ij->i", by_choice, by_choice - 1) / 2,
                )
            )
        return np.array([np.column_stack(by_check).T for by_check in counts])


def tabulate_predictive_checks(counts: FloatArray, level: float) -> pd.DataFrame:
    """Return a row per non-empty group, with its success fractions and a two-sided p-value.

    `counts` is 3 x groups x draws, from `CheckCounter.count_successes`.
    """
    rows, quantiles = [], get_stored_quantiles(level)
    for (check, group), cases, observed, replicated in zip(_GROUPS, *counts, strict=True):
        if (case_count := cases.mean()) < 1:
            continue
        observed_fraction = observed.mean() / case_count
        differences = (replicated - observed) / case_count
        p_value = 2 * min((differences <= 0).mean(), (differences >= 0).mean())
        if p_value == 0:  # The observation is outside all replicates: use a normal tail.
            z = abs(differences.mean()) / (differences.std() + 1 / case_count)
            p_value = min(2 / len(differences), 2 * ndtr(-z))
        offsets = np.quantile(differences, list(quantiles.values()))
        predicted = np.clip(observed_fraction + offsets, 0, 1)
        rows.append(
            (check, group, round(case_count), observed_fraction, *predicted, min(p_value, 1))
        )
    columns = ["check", "group", "count", "observed", *quantiles, "p_value"]
    return pd.DataFrame(rows, columns=columns)
