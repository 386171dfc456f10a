"""Normal approximations to the posteriors of many data sets, by Fisher scoring.

Each step replaces the likelihood of each cell by a normal one, and solves the linear mixed model
that results. This costs about a hundredth of sampling, and is biased: plans correct it by sampling
some of the same data sets.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special
from scipy.linalg import helmert

from seulab.arrays import FloatArray, IntArray
from seulab.inference.mixed_model import Likelihood, Solution
from seulab.model.grid import rank_within_groups
from seulab.model.information import compute_categorical_information
from seulab.model.jacobian import Coordinates, Point, differentiate_log_probabilities
from seulab.model.linear_structure import LinearStructure, build_linear_structure
from seulab.model.menus import Menus
from seulab.model.posterior_spec import PosteriorSpec

#: The largest change of a coordinate in each step. It shrinks, since full steps may oscillate.
_MAX_STEPS = (1.0, 1.0, 0.7, 0.4)
#: A batch has at most this many data sets, and Jacobians with at most about this many entries.
_MAX_BATCH_SIZE, _MAX_JACOBIAN_SIZE = 16, 2**22


class NormalApproximation(NamedTuple):
    """The approximate posteriors of a batch of data sets."""

    structure: LinearStructure
    likelihood: Likelihood
    solution: Solution
    #: batch x blocks x rows x parameters x parameters: each cell's information.
    information: FloatArray
    #: batch x slots: the log choice probabilities at the last expansion point.
    log_probabilities: FloatArray


class NormalApproximator:
    """Approximates posteriors of one `PosteriorSpec`, in batches of `batch_size` data sets."""

    def __init__(self, posterior_spec: PosteriorSpec) -> None:
        self.posterior_spec = posterior_spec
        self.structure = build_linear_structure(posterior_spec)
        menus = posterior_spec.aggregation.menus
        slot_cell = menus.menu_cell[menus.slot_menu]
        rank = rank_within_groups(slot_cell)
        # cells x slots, padded with the index of a further slot that has no weight.
        cell_slots = np.full((posterior_spec.problems.cell_count, rank.max() + 1), len(rank))
        cell_slots[slot_cell, rank] = np.arange(len(rank))
        with jax.enable_x64(False):
            self._design = jax.device_put((menus, cell_slots))
        jacobian_size = cell_slots.size * self.structure.coordinates.size
        self.batch_size = int(np.clip(_MAX_JACOBIAN_SIZE // jacobian_size, 1, _MAX_BATCH_SIZE))

    def approximate(self, batch: Sequence[IntArray]) -> NormalApproximation:
        """Approximate a posterior for each array of choices, and pad the result to `batch_size`."""
        chosen = np.take(batch, range(self.batch_size), axis=0, mode="clip")
        posterior_spec, model, blocks = (
            self.posterior_spec,
            self.structure.model,
            self.posterior_spec.blocks,
        )
        counts = np.column_stack([posterior_spec.aggregation.count_slots(row) for row in chosen])
        previous_counts = posterior_spec.count_previous(chosen)
        observations = counts, None if previous_counts is None else previous_counts.T
        position = np.tile(model.global_design @ model.location, (len(chosen), 1, 1, 1))
        sds = np.tile(model.sd_scale, (len(chosen), 1))
        for max_step in (*_MAX_STEPS, 0):
            point = self._build_point(blocks.to_cells(np.moveaxis(position, 0, -1)))
            with jax.enable_x64(False):
                log_probabilities, *by_cell = _expand_likelihood(
                    self.structure.coordinates, point, *self._design, *observations
                )
            score, information = (
                np.moveaxis(blocks.to_rows(np.asarray(array, float)), 2, 0) for array in by_cell
            )
            likelihood = model.project(information, score + np.matvec(information, position))
            solution = model.solve(likelihood, sds)
            sds = model.update_sds(solution)
            position += np.clip(model.compute_row_means(solution) - position, -max_step, max_step)
        solution = model.solve(likelihood, sds)
        return NormalApproximation(
            self.structure,
            likelihood,
            solution,
            information,
            np.asarray(log_probabilities, float).T,
        )

    def estimate_elpd(self, choices: Iterable[IntArray]) -> Iterator[FloatArray]:
        """Yield each problem's leave-one-out log density, for each array of `choices`.

        It is the log-likelihood, less an equal part of its cell's effective number of parameters.
        """
        posterior_spec, cell = self.posterior_spec, self.posterior_spec.problems.cell
        for batch in batched(choices, self.batch_size, strict=False):
            result = self.approximate(batch)
            covariances = self.structure.model.compute_row_covariances(result.solution)
            traces = np.einsum("bjrpq,bjrpq->jrb", result.information, covariances)
            penalties = posterior_spec.blocks.to_cells(traces).T / np.bincount(cell)
            for index, chosen in enumerate(batch):
                slots = posterior_spec.aggregation.get_chosen_slots(chosen)
                yield result.log_probabilities[index, slots] - penalties[index, cell]

    def _build_point(self, position: FloatArray) -> Point:
        """Convert cells x parameters x batch."""
        sizes, batch_size = self.posterior_spec.sizes, position.shape[-1]
        entries = {name: position[:, rows] for name, rows in self.structure.parameters.items()}
        linked = {p.name: entries[p.name] for p in self.structure.coordinates.parameters}
        linked |= {
            p.name: entries[p.name][:, 0]
            for p in self.structure.coordinates.parameters
            if p.transform
        }
        for link in (r.link for r in self.structure.coordinates.spec.regressions):
            if (name := link.coefficient.name) in linked:
                linked[name] = linked[name][0].reshape(-1, link.get_entry_count(sizes), batch_size)
        no_entries = np.zeros((1, 0, batch_size))
        logits = helmert(sizes["increment"]).T @ entries.get("delta", no_entries)
        beta = entries.get("beta", no_entries)
        shape = len(beta), sizes["consequence"], sizes["feature"], batch_size
        return Point(linked, special.softmax(logits, axis=1), beta.reshape(shape))


@partial(jax.jit, static_argnums=0)
def _expand_likelihood(
    coordinates: Coordinates,
    point: Point,
    menus: Menus,
    cell_slots: jax.Array,
    counts: jax.Array,
    previous_counts: jax.Array | None,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Return the log probabilities, and each cell's score and information, as cells x batch."""
    log_probabilities, scores = differentiate_log_probabilities(
        coordinates, point, menus, previous_counts
    )

    def group_by_cell(by_slot: Any) -> Any:
        return by_slot.at[cell_slots].get(mode="fill", fill_value=0).swapaxes(1, 2)

    expected_counts = menus.repeats[menus.slot_menu, None] * jnp.exp(log_probabilities)
    scores = group_by_cell(scores)
    score = (group_by_cell(counts)[..., None] * scores).sum(axis=2)
    information = compute_categorical_information(group_by_cell(expected_counts), scores)
    return log_probabilities, score, jnp.asarray(information)
