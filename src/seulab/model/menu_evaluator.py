"""`MenuEvaluator`: one subject's choice probabilities in NumPy, for menus that change often.

It applies the same components as `evaluation`, but compiles nothing and does not import JAX.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from seulab.arrays import FloatArray, IntArray
from seulab.data.problems import Problems
from seulab.model.aggregation import describe_lotteries
from seulab.model.components.base import Step
from seulab.model.components.state import ModelState
from seulab.model.grid import GridData
from seulab.model.menus import Menus
from seulab.model.outcomes import map_arrays
from seulab.model.parameters import ParameterValues
from seulab.model.spec import ModelSpec


class DisplayedMenus(NamedTuple):
    """Menus as a subject sees them."""

    #: menus x slots: pool indices in order of position, followed by -1 for padding.
    members: IntArray
    #: menus x slots: how often each slot's alternative was chosen in the menu's earlier showings.
    #: Identical alternatives share their count, so a row sums to the number of those showings.
    previous_counts: FloatArray

    @classmethod
    def from_members(cls, members: IntArray) -> Self:
        """Return menus that have not been shown before."""
        return cls(members, np.zeros(members.shape))

    def select(self, rows: IntArray) -> Self:
        """Return the menus at `rows`."""
        return type(self)(self.members[rows], self.previous_counts[rows])

    def append(self, other: DisplayedMenus) -> Self:
        """Return these menus followed by the `other` ones."""
        counts = np.concatenate([self.previous_counts, other.previous_counts])
        return type(self)(np.concatenate([self.members, other.members]), counts)


class MenuEvaluator:
    """A model without regressions, on the pool of `problems`. It computes in single precision."""

    def __init__(self, spec: ModelSpec, problems: Problems) -> None:
        self._uncertain_count, self._has_omega = problems.R, spec.has_omega
        self._value_steps = [component for step, component in spec.steps if step < Step.CHOICE]
        self._choice_steps = [component for step, component in spec.steps if step == Step.CHOICE]
        self._choice_links = [link for component in self._choice_steps for link in component.links]
        pool = Menus.from_alternatives()
        if spec.value_terms:
            pool = describe_lotteries(problems, spec, np.arange(problems.S)[None])
        lotteries = problems.lotteries / problems.lotteries.sum(axis=1, keepdims=True)
        features = problems.features if problems.M else problems.features[:, :0]  # As beta has.
        pool = pool._replace(features=features[None], lotteries=lotteries[None])
        self._pool = map_arrays(_to_single, pool)
        position_count = problems.sizes.max()
        self._positions = np.eye(position_count, dtype=np.float32)[None, :, 1:, None]

    def compute_probabilities(self, values: ParameterValues, menus: DisplayedMenus) -> FloatArray:
        """Return menus x slots x draws of choice probabilities, with 0 for padding."""
        state = self._build_choice_state(values, menus)
        for component in self._choice_steps:
            component.apply(state)
        is_offered = state.grid.is_offered
        return np.asarray(
            state.probabilities if is_offered is None else state.probabilities * is_offered
        )

    def compute_log_likelihood(
        self, values: ParameterValues, menus: DisplayedMenus, chosen: IntArray
    ) -> FloatArray:
        """Return each draw's log probability of choosing the slots `chosen`, one per menu."""
        state = self._build_choice_state(values, menus)
        slots = np.arange(len(chosen))[:, None], chosen[:, None]
        for component in self._choice_steps:
            component.apply(state)
            if component.normalizes:  # Later terms need only the chosen slots.
                for name in ("probabilities", "log_probabilities", "previous_counts"):
                    setattr(state, name, getattr(state, name)[slots])
        return np.asarray(state.log_probabilities.sum(axis=(0, 1)), float)

    def _build_choice_state(self, values: ParameterValues, menus: DisplayedMenus) -> ModelState:
        """Return the state before the choice rule, with a row of the grid for each menu."""
        values = {name: _to_single(array) for name, array in values.items()}
        is_offered, counts = menus.members >= 0, _to_single(menus.previous_counts[..., None])
        grid = GridData(
            is_offered=None if is_offered.all() else _to_single(is_offered[..., None]),
            menu_size=_to_single(is_offered.sum(axis=1)[:, None, None]),
            features=None,
            lotteries=None,
            outcomes=None,
            kinds=None,
            position=self._positions[:, : is_offered.shape[1]],
            showing=counts.sum(axis=1, keepdims=True) if counts.any() else None,
            predictors={},
        )
        rows = {link.cell_name: link.get_values(values) for link in self._choice_links}
        state = ModelState(rows, self._pool, previous_counts=counts, grid=grid)
        members = np.where(is_offered, menus.members, menus.members[:, :1])
        state.logits = self._compute_logits(values, members)
        return state

    def _compute_logits(self, values: ParameterValues, members: IntArray) -> Any:
        """Return menus x slots x draws. Each distinct alternative is valued once."""
        alternatives, options = np.unique(members, return_inverse=True)
        uncertain = alternatives[alternatives < self._uncertain_count]
        risky = alternatives[len(uncertain) :] - self._uncertain_count
        pool = self._pool._replace(
            features=self._pool.features[:, uncertain],
            lotteries=self._pool.lotteries[:, risky],
            outcomes=map_arrays(lambda table: table[:, risky], self._pool.outcomes),
        )
        state = ModelState(dict(values), pool)
        for component in self._value_steps:
            component.apply(state)
        if self._has_omega:
            options += len(risky) * (members >= self._uncertain_count).all(axis=1, keepdims=True)
        return state.option_values[0, options]


def _to_single(array: np.ndarray) -> Any:
    return array.astype(np.float32)
