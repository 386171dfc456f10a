"""The compiled HMC kernel: a fixed number of transitions, in lockstep over a batch of chains.

Without tempering, a chain's draws depend only on its own inputs. One compiled program serves
warm-up, sampling and retries, which differ only in their arguments.
"""

import jax
import jax.numpy as jnp
lazy from blackjax.adaptation.step_size import dual_averaging_adaptation

from seulab.arrays import Array
from seulab.inference.hmc import dynamics, step_shortening
from seulab.inference.hmc.metropolis import Move, Proposal, apply_moves
from seulab.inference.hmc.moves import list_moves
from seulab.inference.hmc.state import HMCState, KernelParameters, Noise, Target, select_tree
from seulab.inference.protocol import DensityInfo, Position, Posterior, PyTree
from seulab.inference.trace_cache import jit_with_trace_cache

#: The energy error above which a transition is divergent. It is a tenth of Stan's, because at
#: constant speed an unstable trajectory gains energy more slowly.
MAX_ENERGY_ERROR = 100.0

#: The position, momentum, first and last gradient, and kinetic energy change along a trajectory.
type _IntegratorState = tuple[Position, Position, tuple[Position, Position], Array]


@jit_with_trace_cache(HMCState, Position, DensityInfo)
def run_transitions(
    transition_count: int,
    posterior: Posterior,
    parameters: KernelParameters,
    position: Position,
    step_size: Array,
    noise: Noise,
) -> tuple[HMCState, Array]:
    """Run `transition_count` transitions; return their trace and the adapted step size."""
    # The barrier keeps this work out of the loops.
    observations = jax.lax.optimization_barrier(
        posterior.prepare_observations(parameters.observations)
    )
    target = Target(posterior, parameters._replace(observations=observations))
    is_adapting = parameters.target_acceptance > 0
    init_adaptation, update_adaptation, get_adapted_step_size = dual_averaging_adaptation(
        parameters.target_acceptance, gamma=0.1
    )

    def run_iteration(
        carry: tuple[HMCState, PyTree], inputs: tuple[Array, Noise]
    ) -> tuple[tuple[HMCState, PyTree], HMCState]:
        (state, adaptation), (iteration, variates) = carry, inputs
        current_step_size = jnp.where(is_adapting, jnp.exp(adaptation.log_step_size), step_size)
        moves = list_moves(target, iteration, variates)
        has_moved = jnp.stack([jnp.any(move.repeat_count) for move in moves]).any()
        moves.append(
            Move(
                lambda start, _: _propose_trajectory(
                    target, start, current_step_size, variates, has_moved
                )
            )
        )
        state, log_ratio = apply_moves(target, state, moves)
        error = -log_ratio.astype(step_size.dtype)
        state = state._replace(is_divergent=error > MAX_ENERGY_ERROR)
        return (state, update_adaptation(adaptation, jnp.exp(-jnp.maximum(error, 0)))), state

    shapes = position, jax.eval_shape(target.compute_info, position)
    gradient, info = jax.tree.map(jnp.zeros_like, shapes)
    state = HMCState(position, gradient, info, jnp.zeros(step_size.shape, bool))
    adaptation = init_adaptation(step_size)._replace(mu=jnp.log(step_size))
    adaptation = jax.tree.map(lambda leaf: leaf + jnp.zeros_like(step_size), adaptation)
    (_, adaptation), trace = jax.lax.scan(
        run_iteration, (state, adaptation), (jnp.arange(1, transition_count + 1), noise)
    )
    return trace, jnp.where(is_adapting, get_adapted_step_size(adaptation), step_size)


def _propose_trajectory(
    target: Target, start: HMCState, step_size: Array, noise: Noise, has_moved: Array
) -> Proposal:
    """Take each chain's leapfrog steps. If any chain `has_moved`, `start.gradient` is stale."""
    jitter_variate, acceptance_variate, momentum_variate, shortening_variate = noise.trajectory
    factor, step_count = target.parameters.mass_matrix_factor, target.parameters.step_count
    log_shortening = step_shortening.sample_log_shortening(
        start.info, target.parameters.tail_start, shortening_variate
    )
    # Jitter breaks resonances, and an occasional small step reaches regions of high curvature.
    step_size *= (1.2 - 0.8 * jitter_variate**2) * jnp.exp(-jnp.maximum(log_shortening, 0))

    def take_step(index: Array, integrator_state: _IntegratorState) -> _IntegratorState:
        """Step 0 only updates the momentum, so that the program has one copy of the gradient."""
        position, momentum, (first_gradient, _), energy_change = integrator_state
        duration = step_size * (index <= step_count)
        position = jax.tree.map(
            lambda x, v: x + duration * (index > 0) * v, position, factor.multiply(momentum)
        )
        gradient = jax.lax.cond(
            (index > 0) | has_moved, target.compute_gradient, lambda _: first_gradient, position
        )
        momentum, increment = dynamics.update_momentum(
            momentum,
            factor.multiply_transposed(gradient),
            jnp.where((index == 0) | (index == step_count), duration / 2, duration),
        )
        gradients = select_tree(index == 0, gradient, first_gradient), gradient
        return position, momentum, gradients, energy_change + increment

    momentum = dynamics.sample_momentum(noise.momentum, momentum_variate)
    initial = start.position, momentum, (start.gradient, start.gradient), jnp.zeros_like(step_size)
    position, _, gradients, energy_change = jax.lax.fori_loop(
        0, step_count.max() + 1, take_step, initial
    )
    return Proposal.build(start, position, acceptance_variate)._replace(
        log_correction=-energy_change,
        gradients=gradients,
        log_shortening=log_shortening,
        tail_start=target.parameters.tail_start,
    )
