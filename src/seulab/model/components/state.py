"""What components read and write, in prediction, in the log density and in simulation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
lazy import jax.numpy as jnp
lazy from scipy import special

from seulab.arrays import FloatArray, IntArray, JaxArray
from seulab.data.design_matrix import DesignMatrix
from seulab.model.blocks import Blocks
from seulab.model.centring import Centring, Effects
from seulab.model.distributions import Distribution
from seulab.model.grid import GridData
from seulab.model.menus import Menus
from seulab.model.outcomes import Tail, unstack_entries
from seulab.model.parameters import DimensionSizes
from seulab.runtime.random_streams import create_rng
lazy from seulab.model.kernels.grid_map import map_items


class SignedUtilities(NamedTuple):
    """The size of each outcome's utility, worst first, if it has that sign, and otherwise 0.

    A list is empty if the table has no amount of its sign.
    """

    gains: list[Any]
    losses: list[Any]


@dataclass
class ModelState:
    """Parameter values, and the result of each step so far. Arrays end with the batch axis."""

    #: As in `ParameterValues`, but with `contrasts`, beta's rows less the first, for `beta`.
    values: dict[str, JaxArray]
    menus: Menus
    #: slots: how often each slot's alternative was chosen in earlier showings of its menu. Without
    #: them, the choice probabilities are marginal over those choices.
    previous_counts: JaxArray | None = field(default=None, kw_only=True)
    #: For the steps that are evaluated on a grid. Cells are then its rows, and slots rows x slots.
    grid: GridData = field(default=None, kw_only=True)  # type: ignore[assignment]
    #: cells (or 1) x (K - 1): the utility increments.
    increments: JaxArray = field(init=False)
    #: With amounts, as cells x lotteries, and for `Menus.consequences` as cells (or 1).
    outcome_utilities: SignedUtilities | None = field(init=False, default=None)
    consequence_utilities: SignedUtilities | None = field(init=False, default=None)
    #: cells (or 1): what the utilities of losses are multiplied by.
    loss_factor: Any = field(init=False, default=1.0)
    #: cells x alternatives: the expected utilities.
    eta: JaxArray = field(init=False)
    #: cells x options: sensitivity times expected utility.
    option_values: JaxArray = field(init=False)
    #: slots: each slot's expected utility, and its value before the softmax.
    slot_eta: JaxArray = field(init=False)
    logits: JaxArray = field(init=False)
    #: slots: the probability of choosing each slot from its menu, and its logarithm. A term sets
    #: both, and the compiler removes whichever is not read.
    probabilities: JaxArray = field(init=False)
    log_probabilities: JaxArray = field(init=False)
    #: slots: the probability that the menu's choice copies that of a random earlier showing.
    copy_probabilities: JaxArray | None = field(init=False, default=None)

    @cached_property
    def tails(self) -> tuple[list[Tail], list[Tail]]:
        """cells x lotteries: each boundary's upper and lower tail, which terms replace in place."""
        assert self.menus.outcomes
        return unstack_entries(self.menus.outcomes.upper), unstack_entries(
            self.menus.outcomes.lower
        )

    def get_rows(self, name: str) -> JaxArray:
        """Return a value term's parameter, for each cell or as one row for all."""
        cell_name = f"{name}_cell"
        return self.values[cell_name] if cell_name in self.values else self.values[name][None]

    def broadcast_to_lotteries(self, rows: JaxArray) -> JaxArray:
        """Give each lottery its cell's row of `rows`."""
        return rows[:, None]

    def get_slot_values(self, name: str) -> JaxArray:
        """Return a choice term's parameter, which broadcasts to the slots of the grid."""
        return self.values[f"{name}_cell"][:, None]


@dataclass
class DensityState(ModelState):
    """A `ModelState` at a sampler position, with the log prior so far."""

    #: Each named block of coordinates, as blocks (or 1) x size x batch.
    coordinates: Mapping[str, JaxArray]
    #: Each prior's location and scale, or its one number.
    priors: Mapping[str, Any]
    sizes: DimensionSizes
    #: By link: the `cell_values` and `correlation_factor` of its `DesignMatrix`.
    predictors: Mapping[str, tuple[JaxArray, JaxArray | None]]
    blocks: Blocks
    #: By link: the index of its first effect within a block.
    effect_starts: Mapping[str, int]
    centring: Centring
    #: batch: the log prior of the global coordinates.
    global_density: Any
    #: blocks x batch: the log prior of the local coordinates.
    block_density: Any = 0.0
    #: The effects of `add_effects`, by the index of the first.
    effects: dict[int, Effects] = field(default_factory=dict)
    #: The basis of beta's coordinates, once the utilities have determined it.
    beta_basis: JaxArray | None = None

    def add_effects(self, start: int, mean: JaxArray, scale: JaxArray) -> JaxArray:
        """Return the scores of normal effects from index `start` on, and add their log prior.

        `mean` is blocks x effects x batch. Coupled effects are all added by the first call.
        """
        indices = slice(start, start + mean.shape[1])
        if self.centring.coupling is not None and self.effects:  # All were placed together.
            return self.effects[0].score[:, indices]
        centring = self.centring._replace(
            estimate=self.centring.estimate[:, indices],
            information=self.centring.information[:, indices],
        )
        score, log_prior = _place_effects(
            centring, self.coordinates["effects"][:, indices], mean, scale
        )
        self.block_density += log_prior
        self.effects[start] = Effects(*jnp.broadcast_arrays(mean, scale, score))
        return self.effects[start].score


def _place_effects(centring: Centring, coordinates: JaxArray, mean: Any, scale: Any) -> Any:
    """Return the effects' scores, and each block's log density of its `coordinates`."""

    def place_block(centring: Centring, *arrays: JaxArray) -> tuple[JaxArray, JaxArray]:
        score, sd = centring.compute_scores(*arrays)
        return score, (jnp.log(sd) - score**2 / 2).sum(axis=1)

    scale = jnp.expand_dims(scale, range(coordinates.ndim - scale.ndim))
    return map_items(place_block, (centring, coordinates, mean, scale), (0, 0))


@dataclass(frozen=True)
class TruthSampler:
    """Draws arrays with a last axis over replicates.

    Each name has its own random stream and is drawn by inverse CDF. So a truth depends only on the
    seed and its replicate, and conditions with other priors or sizes stay paired with it.
    """

    #: The priors by key, overridden by the study's `truth`.
    sources: Mapping[str, Any]
    sizes: DimensionSizes
    design_matrices: Mapping[str, DesignMatrix]
    cell_block: IntArray
    seed: int
    replicates: Sequence[int]

    def draw_uniform(self, name: str, *shape: int) -> FloatArray:
        """Draw standard uniform variates from the stream `name`."""
        streams = (create_rng(self.seed, "truth", number, name) for number in self.replicates)
        return np.stack([rng.random(shape) for rng in streams], axis=-1)

    def draw_normal(self, name: str, *shape: int) -> FloatArray:
        """Draw standard normal variates from the stream `name`."""
        return special.ndtri(self.draw_uniform(name, *shape))

    def draw(self, name: str, *shape: int) -> FloatArray:
        """Draw from the distribution `sources[name]`, or repeat its fixed value."""
        if isinstance(source := self.sources[name], Distribution):
            return source.compute_quantile(self.draw_uniform(name, *shape))
        fixed = np.broadcast_to(np.asarray(source, float), shape)
        return fixed[..., None].repeat(len(self.replicates), axis=-1)
