"""The interfaces between samplers, posteriors and their callers. Importing it loads no JAX.

Arrays of a posterior have a last *batch axis* over independent chains, or over draws.
"""

from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from seulab.arrays import Array, BoolArray, IntArray

#: Arrays nested in tuples and dictionaries, whose structure only the posterior knows.
type PyTree = Any


class Dataset(NamedTuple):
    """One data set, with the seed and number that select its fit's random stream."""

    #: The observations, in any shape. Only the posterior interprets them.
    counts: IntArray
    seed: int
    number: int


class Draws(NamedTuple):
    """The result of one attempt on one data set."""

    #: Parameter values by name. The last axis is chains x draws, flattened in that order.
    values: Mapping[str, np.ndarray]
    #: chains x draws: whether a transition diverged since the previous draw.
    divergent: BoolArray
    #: The fraction of all transitions after warm-up that diverged, including thinned ones.
    divergence_rate: float
    #: Whether the chains continue those of the previous attempt, whose draws remain valid.
    continues: bool = False
    #: Whether the next attempt only extends the chains, and the one after it adapts them again.
    next_is_optional: bool = False
    #: The algorithm: `hmc`, `tempered_hmc`, `importance` or `nuts`.
    sampler: str = ""
    #: The Pareto shape of the importance weights; NaN for a Markov chain.
    pareto_k: float = np.nan


class Sampler(Protocol):
    """A sampler for one posterior, which may keep state between attempts on a data set."""

    @property
    def attempts(self) -> int:
        """The number of retry stages."""

    def sample(
        self, datasets: Sequence[Dataset], attempt: int
    ) -> Iterator[tuple[Dataset, Draws | str]]:
        """Yield each data set, in any order, with its draws or an error message."""


class FirstStageSampler(Protocol):
    """A cheap sampler that handles only some data sets."""

    def sample(
        self, datasets: Sequence[Dataset]
    ) -> Generator[tuple[Dataset, Draws], None, list[Dataset]]:
        """Yield the data sets that it handles with their draws, and return the others."""


class PosteriorTraits(NamedTuple):
    """The properties of a posterior that select the retry schedule, batch width and device."""

    #: The approximate number of unconstrained coordinates.
    dimension: int
    #: The cost of one gradient, in units of one term of the log-likelihood.
    gradient_cost: int
    #: The number of blocks of local coordinates.
    block_count: int = 1
    #: The number of observations in the largest block.
    max_block_observations: int = 0
    is_hierarchical: bool = False
    #: Whether the prior allows a likelihood steep enough to move the posterior far from it.
    has_high_sensitivity: bool = False
    #: Whether the posterior may have separate modes.
    has_modes: bool = False
    #: Whether each block has its own modes.
    has_block_modes: bool = False
    #: Whether each block has local versions of the coupled global coordinates.
    has_local_coupled_coordinates: bool = False
    #: Whether one chain alone fills the vector units, so that time is proportional to chains.
    is_cost_per_chain: bool = False


class Position(NamedTuple):
    """A point in unconstrained coordinates, or a gradient.

    The fields hold NumPy arrays, JAX arrays or shapes, as any pytree node does.
    """

    #: size x batch: the coordinates that belong to no block.
    global_: Any
    #: blocks x size x batch. Blocks are independent given the global coordinates.
    local: Any


class DensityInfo(NamedTuple):
    """The log density at a position, and the values computed with it."""

    #: batch: the log density, up to a constant.
    density: Array
    #: blocks x batch: the terms of `density` that depend on each block's local coordinates.
    block_density: Array
    #: batch: the log of the scalar with which the log density's curvature grows, or zeros.
    log_sensitivity: Array
    #: What is stored of each draw, and passed to `Posterior.constrain_fn`.
    values: dict[str, Array]
    #: Further arrays for `Posterior.reparameterize`, stored during warm-up only.
    auxiliary: PyTree = None


class InitialState(NamedTuple):
    """Where the chains of one data set start."""

    position: Position
    #: The initial guess of each coordinate's SD, with a batch axis of length 1.
    scales: Position
    step_size: float
    #: The initial parameters of the adaptive reparameterization, without a batch axis.
    reparameterization: PyTree = None


class WarmupWindow(NamedTuple):
    """The draws of one warm-up window. The batch axis is iterations x chains, flattened."""

    position: Position
    gradient: Position
    info: DensityInfo
    chain_count: int


class Posterior(Protocol):
    """A family of posteriors, one per data set, in BlackJAX's terms.

    An implementation is a JAX pytree: its arrays are arguments of the compiled kernel, and the
    rest is static. It subclasses this protocol and defines `logdensity_fn` and `init_fn`. The
    other members are optional.
    """

    def logdensity_fn(
        self,
        position: Position,
        observations: PyTree,
        reparameterization: PyTree,
        inverse_temperature: Array,
    ) -> DensityInfo:
        """Evaluate the log prior plus `inverse_temperature` times the log-likelihood.

        Every argument has a batch axis, and batch elements must be independent.
        """

    def prepare_observations(self, observations: Array) -> PyTree:
        """Convert a batch of `Dataset.counts` for `logdensity_fn`, once per kernel call."""
        return observations

    def init_fn(
        self, rng: np.random.Generator, observations: IntArray, chain_count: int
    ) -> InitialState:
        """Draw the initial state for one data set's `observations`."""

    def constrain_fn(
        self, rng: np.random.Generator, values: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Convert the stored `DensityInfo.values` of one fit to its reported parameters."""
        return values

    @property
    def coupled_size(self) -> int:
        """The number of leading global coordinates that are correlated with the local ones."""
        return 0

    @property
    def has_jumps(self) -> bool:
        """Whether `propose_jump` is defined, because sensitivity may have a long upper tail."""
        return False

    @property
    def has_block_jumps(self) -> bool:
        """Whether the jumps of odd iterations change only local coordinates, block by block."""
        return False

    @property
    def has_block_modes(self) -> bool:
        """Whether each block has its own modes, so that tempering must swap single blocks."""
        return False

    @property
    def has_symmetry_moves(self) -> bool:
        """Whether `propose_symmetry_move` is defined."""
        return False

    def propose_jump(
        self,
        position: Position,
        info: DensityInfo,
        reparameterization: PyTree,
        iteration: Array,
        uniform: Array,
    ) -> Position:
        """Return a symmetric proposal that shifts log sensitivity. `uniform` is blocks x batch."""
        return position

    def propose_symmetry_move(
        self, position: Position, info: DensityInfo, iteration: Array
    ) -> Position:
        """Map the position, or with `has_block_modes` each block, towards another mode.

        The map must be a volume-preserving involution. Of `info`, it may read only the values
        that a jump does not change.
        """
        return position

    def reparameterize(
        self, window: WarmupWindow, current: PyTree, target: PyTree
    ) -> tuple[PyTree, Position] | None:
        """Return new parameters of the reparameterization, and the window's draws under them.

        The parameters are `target` if that is not None, and are otherwise estimated from `window`,
        which was sampled under `current`. None means that there is nothing to adapt.
        """
        return None

    @property
    def has_whitened_blocks(self) -> bool:
        """Whether `reparameterize` makes each block's coordinates nearly standard normal."""
        return False
