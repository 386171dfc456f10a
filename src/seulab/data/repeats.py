"""`Repeats`: the showings of one menu to one subject in one condition."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from seulab.arrays import FloatArray, IntArray
from seulab.data.factors import ID_FACTORS, Factor
from seulab.data.problems import Problems
from seulab.data.trials import Trials


def find_identical_menus(
    problems: Problems, sorted_codes: IntArray, *keys: IntArray
) -> tuple[IntArray, IntArray]:
    """Group the problems that agree in cell, slots and `keys`; return groups and first problems.

    `sorted_codes` identifies each slot, and is sorted within each menu. Each of `keys` has an
    integer per problem. The groups are numbered in order of cell.
    """
    representative = np.empty(len(problems.sizes), int)
    for size in np.unique(problems.sizes):
        indices = np.flatnonzero(problems.sizes == size)
        columns = sorted_codes[problems.starts[indices] + np.arange(size)[:, None]]
        order = np.lexsort(columns)  # `np.unique` on an axis is several times slower.
        is_first = np.append(True, np.diff(columns[:, order]).any(axis=0))
        representative[indices[order]] = indices[order][is_first][np.cumsum(is_first) - 1]
    group = problems.cell
    for key in (representative, *keys):
        combined = group * (key.max() + 1) + key
        _, first, group = np.unique(combined, return_index=True, return_inverse=True)
    return group, first


class _Runs(NamedTuple):
    """The slots sorted by outcome and then showing. An outcome is an alternative in a group."""

    order: IntArray
    #: Per slot: the index in `order` of its outcome's first slot.
    starts: IntArray
    #: Per slot: how many slots of its menu hold the same alternative.
    multiplicity: IntArray


@dataclass(frozen=True, eq=False)
class Repeats:
    """Groups of problems with the same alternatives, in any positions.

    Slots are the entries of `problems.members`. Choices are indices within menus, and may have
    leading axes.
    """

    problems: Problems
    #: Per problem: its group.
    group: IntArray
    #: Per problem: how many of its group precede it, by trial number or else by problem id.
    showing: IntArray

    @classmethod
    def find(cls, problems: Problems, trials: Trials) -> Self:
        """Group `problems`. Subjects and conditions stay apart even if their cells are pooled."""
        factors = map(trials.variables.get, ID_FACTORS)
        ids = [factor.indices for factor in factors if isinstance(factor, Factor)]
        members = problems.members[np.lexsort((problems.members, problems.slot_problem))]
        group, _ = find_identical_menus(problems, members, *ids)
        order = np.lexsort((group,) if trials.numbers is None else (trials.numbers, group))
        showing = np.empty_like(order)
        showing[order] = np.arange(len(order)) - np.searchsorted(group[order], group[order])
        return cls(problems, group, showing)

    @property
    def multiplicity(self) -> IntArray:
        """Per slot: how many slots of its menu hold the same alternative."""
        return self._runs.multiplicity

    def count_previous(self, chosen: IntArray) -> IntArray:
        """Return, per slot, how often its alternative was chosen in the earlier showings."""
        (order, starts, multiplicity), problems = self._runs, self.problems
        slots = np.arange(len(order))
        is_chosen = (problems.starts + chosen)[..., problems.slot_problem] == slots
        totals = np.cumulative_sum(is_chosen[..., order], axis=-1, include_initial=True)
        ends = starts + self.showing[problems.slot_problem] * multiplicity
        return np.asarray(totals[..., ends] - totals[..., starts])

    def copy_choices(
        self, chosen: IntArray, probabilities: FloatArray, uniform: FloatArray
    ) -> IntArray:
        """With `probabilities`, replace each choice by the final one of a random earlier showing.

        All three arrays have a last axis over problems. `probabilities` may broadcast.
        """
        (order, starts, multiplicity), problems = self._runs, self.problems
        by_showing, first_showing = self._showing_order
        probabilities = np.broadcast_to(probabilities, uniform.shape)
        copies = np.flatnonzero(uniform < probabilities)  # Indices into the flattened arrays.
        problem = copies % len(self.group)
        scaled = uniform.flat[copies] / probabilities.flat[copies] * self.showing[problem]
        earlier, remainder = np.divmod(scaled, 1)
        source = np.arange(chosen.size)
        source[copies] += by_showing[first_showing[problem] + earlier.astype(int)] - problem
        while not np.array_equal(jumped := source[source[copies]], source[copies]):
            source[copies] = jumped  # A copy of a copy has the same origin.
        origin = problems.starts[jumped % len(self.group)] + chosen.flat[jumped]
        offset = ((self.showing[problem] + remainder) * multiplicity[origin]).astype(int)
        result = chosen.copy()
        result.flat[copies] = order[starts[origin] + offset] - problems.starts[problem]
        return result

    @cached_property
    def _showing_order(self) -> tuple[IntArray, IntArray]:
        """The problems by group and then showing, and where each problem's group starts there."""
        order = np.lexsort((self.showing, self.group))
        return order, np.searchsorted(self.group[order], self.group)

    @cached_property
    def _runs(self) -> _Runs:
        problems, slot_problem = self.problems, self.problems.slot_problem
        outcome = self.group[slot_problem] * (problems.R + problems.S) + problems.members
        order = np.lexsort((self.showing[slot_problem], outcome))
        starts, ends = (
            np.searchsorted(outcome[order], outcome, side) for side in ("left", "right")
        )
        multiplicity = (ends - starts) // np.bincount(self.group)[self.group[slot_problem]]
        return _Runs(order, starts, multiplicity)
