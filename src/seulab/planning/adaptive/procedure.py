"""`AdaptiveState`: one subject's choices so far, their posterior, and the next menu.

A state is immutable, and each step has its own random stream. So the seed and the choices
determine everything, and a state can be replayed or branched.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from seulab.arrays import FloatArray, IntArray
from seulab.model.menu_evaluator import DisplayedMenus
from seulab.planning.adaptive import information
from seulab.planning.adaptive.design import AdaptiveDesign
from seulab.planning.adaptive.particles import (
    PARTICLE_COUNT,
    Particles,
    Posterior,
    refresh_particles,
    sample_posterior,
)
from seulab.runtime.random_streams import create_rng

#: It rises when the menus that are selected change, which makes stored simulations stale.
PROCEDURE_VERSION = 1
#: The work of each stage of a selection, in slots x particles.
_STAGE_BUDGET = 75_000
#: The first stage has at least this many particles. A random subset of too many candidates enters.
_MIN_STAGE_PARTICLE_COUNT = 30
#: A stage passes on the best of this many candidates, until `_FINALIST_COUNT` remain.
_STAGE_FACTOR, _FINALIST_COUNT = 6, 16
#: The limit on the work of the moves after a choice, in slots x particles.
_MOVE_BUDGET = 240_000
#: The work for each coordinate of a moved particle, in slots.
_COORDINATE_COST = 3
_MIN_MOVE_COUNT = 16


@dataclass(frozen=True, eq=False)
class AdaptiveState:
    """The trials of one subject."""

    design: AdaptiveDesign
    seed: int
    #: Per trial: the index of its candidate, the menu as displayed, and the slot chosen.
    candidate_indices: IntArray
    menus: DisplayedMenus
    chosen: IntArray
    particles: Particles

    @classmethod
    def start(cls, design: AdaptiveDesign, seed: int) -> Self:
        """Return the state before the first trial."""
        points = design.prior.draw(create_rng(seed, "particles"), PARTICLE_COUNT)
        menus, empty = DisplayedMenus.from_members(design.members[:0]), np.zeros(0, int)
        return cls(design, seed, empty, menus, empty, Particles.from_prior(points))

    @property
    def trial_count(self) -> int:
        """The number of choices."""
        return len(self.chosen)

    def select_menu(self) -> list[int]:
        """Return the most informative menu, as pool indices in order of position.

        Successive stages score fewer candidates on more particles.
        """
        design, rng = self.design, create_rng(self.seed, "selection", self.trial_count)
        points = self.particles.points[:, rng.permutation(self.particles.draw_indices(rng))]
        coordinates = design.to_coordinates(points)
        scores = information.whiten_points(coordinates, design.is_target)

        def compute_shifts(menus: DisplayedMenus) -> FloatArray:
            count = max(_STAGE_BUDGET // menus.members.size, _MIN_STAGE_PARTICLE_COUNT)
            values = design.coordinates.to_values(coordinates[:, :count])
            projection = information.build_projection(scores[:, :count], design.target_count)
            probabilities = design.evaluator.compute_probabilities(values, menus)
            return information.compute_shifts(probabilities, projection)

        indices = rng.permutation(self._list_eligible_candidates())
        max_count = _STAGE_BUDGET // (_MIN_STAGE_PARTICLE_COUNT * design.members.shape[1])
        indices = indices[: max(max_count, _FINALIST_COUNT)]
        menus = self._add_history(indices, design.members[indices])
        menus = _reorder_slots(menus, rng.random(menus.members.shape))
        while len(menus.members) > _FINALIST_COUNT:
            ranking = np.argsort(-(compute_shifts(menus) ** 2).sum(axis=(1, 2)), kind="stable")
            count = len(ranking) // _STAGE_FACTOR
            menus = menus.select(
                ranking[: count if count > 2 * _FINALIST_COUNT else _FINALIST_COUNT]
            )
        if any(term.reads_positions for term in design.posterior_spec.spec.choice_terms):
            menus = menus.append(_reorder_slots(menus, -np.indices(menus.members.shape)[1]))
        members = menus.members[information.compute_information(compute_shifts(menus)).argmax()]
        return members[members >= 0].tolist()

    def display_menu(self, menu: list[int]) -> DisplayedMenus:
        """Return a candidate, in the order of `menu`, with the choices of its earlier showings."""
        members = np.array([menu + [-1] * (self.design.members.shape[1] - len(menu))])
        return self._add_history(np.array([self.design.get_candidate_index(menu)]), members)

    def add_choice(self, menu: list[int], chosen: int) -> Self:
        """Return the state with one more trial, whose particles are reweighted but not moved."""
        design, displayed = self.design, self.display_menu(menu)
        log_likelihood = design.evaluator.compute_log_likelihood(
            design.to_values(self.particles.points), displayed, np.array([chosen])
        )
        return replace(
            self,
            candidate_indices=np.append(self.candidate_indices, design.get_candidate_index(menu)),
            menus=self.menus.append(displayed),
            chosen=np.append(self.chosen, chosen),
            particles=self.particles.add_observation(log_likelihood),
        )

    def record_choice(self, menu: list[int], chosen: int) -> Self:
        """Return the state with one more trial. The work does not grow with the trial count."""
        state = self.add_choice(menu, chosen)
        cost = state.menus.members.size + _COORDINATE_COST * len(state.particles.points)
        rng = create_rng(self.seed, "moves", state.trial_count)
        move_count = max(_MOVE_BUDGET // cost, _MIN_MOVE_COUNT)
        particles = refresh_particles(state.particles, state._posterior, rng, move_count)
        return replace(state, particles=particles)

    @cached_property
    def posterior_draws(self) -> FloatArray:
        """Rows of the design's `ParameterIndex` x draws, sampled afresh from all the choices."""
        rng = create_rng(self.seed, "summary", self.trial_count)
        points = self.design.prior.draw(rng, PARTICLE_COUNT)
        return self._stack_rows(*sample_posterior(points, self._posterior, rng))

    @cached_property
    def particle_draws(self) -> FloatArray:
        """The same from the particles that select menus, which is quicker and less precise."""
        particles = self.particles.resample(create_rng(self.seed, "summary", self.trial_count))
        return self._stack_rows(particles.points, particles.log_likelihood)

    def _stack_rows(self, points: FloatArray, log_likelihood: FloatArray) -> FloatArray:
        values = {**self.design.to_values(points), "log_lik": log_likelihood}
        return self.design.posterior_spec.parameter_index.stack(values)

    @property
    def _posterior(self) -> Posterior:
        def compute_log_likelihood(points: FloatArray) -> FloatArray:
            if not self.trial_count:
                return np.zeros(points.shape[1])
            values = self.design.to_values(points)
            return self.design.evaluator.compute_log_likelihood(values, self.menus, self.chosen)

        return Posterior(self.design.prior.compute_log_density, compute_log_likelihood)

    def _list_eligible_candidates(self) -> IntArray:
        """Return those that meet the rarest unmet requirement, or else all candidates."""
        requirements = self.design.requirements
        unmet = requirements[~requirements[:, self.candidate_indices].any(axis=1)]
        if len(unmet):
            return np.flatnonzero(unmet[unmet.sum(axis=1).argmin()])
        return np.arange(requirements.shape[1])

    def _add_history(self, indices: IntArray, members: IntArray) -> DisplayedMenus:
        """Count the earlier choices from the distinct candidates `indices`, shown as `members`."""
        candidate_rows = np.full(len(self.design.members), -1)
        candidate_rows[indices] = np.arange(len(indices))
        trials = np.flatnonzero(candidate_rows[self.candidate_indices] >= 0)
        rows = candidate_rows[self.candidate_indices[trials]]
        is_chosen = members[rows] == self.menus.members[trials, self.chosen[trials], None]
        counts = np.zeros(members.shape)
        np.add.at(counts, rows, is_chosen / is_chosen.sum(axis=1, keepdims=True))
        return DisplayedMenus(members, counts)


def _reorder_slots(menus: DisplayedMenus, keys: np.ndarray) -> DisplayedMenus:
    """Sort each menu's slots by `keys`. Padding stays last."""
    order = np.where(menus.members < 0, np.inf, keys).argsort(axis=1)
    rows = np.arange(len(order))[:, None]
    return DisplayedMenus(menus.members[rows, order], menus.previous_counts[rows, order])
