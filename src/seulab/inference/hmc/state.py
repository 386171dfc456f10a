"""The inputs and outputs of the compiled kernel. Every array has a last batch axis over chains."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from seulab.arrays import Array
from seulab.inference.hmc.mass_matrix import BatchedFactor
from seulab.inference.hmc.mixture import Mixture
from seulab.inference.protocol import DensityInfo, Position, Posterior, PyTree


class HMCState(NamedTuple):
    """The state after a transition. In a trace, each array has a first axis over iterations."""

    position: Position
    gradient: Position
    info: DensityInfo
    is_divergent: Array


class KernelParameters(NamedTuple):
    """Each chain's data and tuning parameters, which are constant during a kernel call."""

    observations: Array
    reparameterization: PyTree
    inverse_temperature: Array
    step_count: Array
    #: The acceptance rate to which the step size adapts. With 0 it does not adapt.
    target_acceptance: Array
    #: The log sensitivity above which steps shorten; see `step_shortening`.
    tail_start: Array
    #: The number of iterations from one jump in sensitivity to the next.
    jump_interval: Array
    mass_matrix_factor: BatchedFactor
    #: 2 x batch, when tempering: the chain to swap with on even and on odd iterations.
    swap_partners: Array | None
    #: None unless the position is small and has no blocks.
    mixture: Mixture | None
    #: The number of proposals from `mixture` before each trajectory.
    proposal_count: Array


class Noise(NamedTuple):
    """The random variates of one iteration, or with a first axis over iterations."""

    #: Standard normal.
    momentum: Position
    #: 4 x batch, uniform: for the step size jitter, acceptance, momentum and step shortening.
    trajectory: Array
    #: 4 x blocks x batch, uniform: for a jump, and to accept a jump, symmetry move and swap.
    moves: Array
    #: proposals x size x batch, from `mixture.sample_variates`.
    mixture_variates: Array
    #: proposals x 2 x batch: to select a component, and to accept.
    mixture_uniforms: Array


@dataclass(frozen=True)
class Target:
    """A posterior bound to each chain's data and temperature."""

    posterior: Posterior
    parameters: KernelParameters

    def compute_info(self, position: Position) -> DensityInfo:
        """Evaluate the log density at `position`, without its gradient."""
        observations, reparameterization, inverse_temperature, *_ = self.parameters
        return self.posterior.logdensity_fn(
            position, observations, reparameterization, inverse_temperature
        )

    def compute_gradient(self, position: Position) -> Position:
        """Evaluate the gradient of the log density."""
        # Chains are independent, so the gradient of the sum holds each chain's own gradient.
        gradient: Position = jax.grad(lambda x: self.compute_info(x).density.sum())(position)
        return gradient


def select_tree[Tree](condition: Array, on_true: Tree, on_false: Tree) -> Tree:
    """Apply `jnp.where` to each pair of leaves."""
    selected: Tree = jax.tree.map(partial(jnp.where, condition), on_true, on_false)
    return selected
