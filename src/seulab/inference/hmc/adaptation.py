"""The state of one data set's chains, and its adaptation after each warm-up window."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import jax
import numpy as np

from seulab.arrays import Array, FloatArray
from seulab.inference.hmc.mass_matrix import MassMatrixFactor, estimate_factor
from seulab.inference.hmc.mixture import MAX_DIMENSION, Mixture, fit_mixture
from seulab.inference.hmc.schedule import AdaptationStage
from seulab.inference.hmc.state import HMCState
from seulab.inference.hmc.stuck_chains import reset_stuck_chains
from seulab.inference.long_tail import find_long_tail
from seulab.inference.protocol import Dataset, Position, Posterior, PyTree, WarmupWindow

_MIN_STEP_SIZE, _MAX_STEP_SIZE = 1e-8, 10
#: Above this R-hat in any coordinate, the chains may be in separate modes.
_SEPARATE_CHAINS_RHAT = 1.05


@dataclass
class ChainGroup:
    """The chains of one data set, which share a mass matrix, step size and reparameterization."""

    posterior: Posterior
    dataset: Dataset
    rng: np.random.Generator
    position: Position
    #: One per chain. They differ only within a warm-up window.
    step_size: FloatArray
    mass_matrix_factor: MassMatrixFactor
    reparameterization: PyTree
    #: The largest posterior SD after whitening, which scales the length of a trajectory.
    max_whitened_sd: float = 1.0
    #: The largest log sensitivity in the last warm-up window.
    max_log_sensitivity: float = -np.inf
    #: The log sensitivity at which a long tail starts; infinite if warm-up found none.
    tail_start: float = np.inf
    #: Whether the last attempt produced draws with few enough divergences to be extended.
    can_continue: bool = False
    #: Whether any attempt had too many divergences.
    has_diverged: bool = False
    #: None if the position is too large for one, or has blocks.
    mixture: Mixture | None = None
    #: The proposals from `mixture` in each iteration; 0 until it has been fitted.
    proposal_count: int = 0
    #: The global coordinates so far, each iterations x size x chains, if there is a `mixture`.
    recorded_draws: list[Array] = field(default_factory=list)

    @classmethod
    def initialize(
        cls, posterior: Posterior, dataset: Dataset, chain_count: int, rng: np.random.Generator
    ) -> Self:
        """Start `chain_count` chains from `posterior.init_fn`."""
        initial = posterior.init_fn(rng, dataset.counts, chain_count)
        size = len(initial.position.global_)
        has_mixture = size <= MAX_DIMENSION and not initial.position.local.size
        return cls(
            posterior,
            dataset,
            rng,
            initial.position,
            np.full(chain_count, initial.step_size),
            MassMatrixFactor.from_scales(initial.scales, posterior.coupled_size),
            initial.reparameterization,
            mixture=Mixture.build_standard(size) if has_mixture else None,
        )

    @property
    def chain_count(self) -> int:
        """The number of chains."""
        return len(self.step_size)

    @property
    def has_long_tail(self) -> bool:
        """Whether warm-up found a long upper tail of sensitivity."""
        return self.tail_start < np.inf

    def adapt(
        self, stage: AdaptationStage, trace: HMCState, reparameterization: PyTree = None
    ) -> None:
        """Adapt to the `trace` of a warm-up window. Each `stage` includes the earlier ones.

        A `reparameterization` other than None is used in place of one estimated from `trace`.
        """
        step_sizes = np.fmin(np.fmax(self.step_size, _MIN_STEP_SIZE), _MAX_STEP_SIZE)
        self.step_size = np.full_like(step_sizes, np.exp(np.log(step_sizes).mean()))
        self.max_log_sensitivity = float(trace.info.log_sensitivity.max())
        if stage == AdaptationStage.STEP_SIZE:
            self.record_draws(trace.position.global_)
            return
        trace = jax.tree.map(lambda array: array[len(array) // 4 :], trace)  # Drop the transient.
        if self.posterior.has_jumps:
            self.tail_start = find_long_tail(trace.info.log_sensitivity)
        trace = reset_stuck_chains(trace, by_block=self.posterior.has_block_modes)
        self.record_draws(trace.position.global_)
        draws, gradients = _pool_iterations((trace.position, trace.gradient))
        if stage == AdaptationStage.REPARAMETERIZATION:
            window = WarmupWindow(draws, gradients, _pool_iterations(trace.info), self.chain_count)
            if result := self.posterior.reparameterize(
                window, self.reparameterization, reparameterization
            ):
                (self.reparameterization, draws), gradients = result, None
        self.position = Position(*(array[..., -self.chain_count :].copy() for array in draws))
        with suppress(np.linalg.LinAlgError):  # The covariance is singular if no chain moved.
            factor, max_sd = estimate_factor(self.mass_matrix_factor, draws, gradients)
            if gradients is None and self.posterior.has_whitened_blocks:
                # A covariance of so few draws would be further from the truth.
                identity = np.broadcast_to(np.eye(factor.local.shape[1]), factor.local.shape)
                factor = factor._replace(local=identity)
            if all(np.isfinite(array).all() for array in (max_sd, *factor)):
                self.mass_matrix_factor, self.max_whitened_sd = factor, max_sd

    def record_draws(self, draws: Array) -> None:
        """Append to `recorded_draws`. None is ever dropped, so that no mode is forgotten."""
        if self.mixture:
            self.recorded_draws.append(draws.copy())

    def has_separate_chains(self) -> bool:
        """Return whether the chains differ so much in `recorded_draws` as to suggest modes."""
        draws = np.concatenate(self.recorded_draws)
        between, within = draws.mean(axis=0).var(axis=1, ddof=1), draws.var(axis=0).mean(axis=1)
        return bool((between > (_SEPARATE_CHAINS_RHAT**2 - 1) * within).any())

    def adapt_mixture(self, proposal_count: int) -> None:
        """Fit any mixture to `recorded_draws`, and from now on make `proposal_count` proposals."""
        if self.mixture and proposal_count:
            draws = _pool_iterations(np.concatenate(self.recorded_draws))
            with suppress(np.linalg.LinAlgError):
                self.mixture = fit_mixture(draws, self.rng)
                self.proposal_count = proposal_count


def _pool_iterations(tree: PyTree) -> PyTree:
    """Reshape iterations x ... x chains to ... x draws, with the last iteration last."""

    def pool_array(array: FloatArray) -> FloatArray:
        draw_count = len(array) * array.shape[-1]
        return np.moveaxis(array, 0, -2).astype(float, "C").reshape(*array.shape[1:-1], draw_count)

    return jax.tree.map(pool_array, tree)
