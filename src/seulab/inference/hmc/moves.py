"""The moves before a trajectory: jumps, symmetry moves, mixture proposals and tempering swaps."""

from collections.abc import Iterator
from functools import partial

import jax.numpy as jnp

from seulab.arrays import Array
from seulab.inference.hmc.metropolis import Move, Proposal
from seulab.inference.hmc.state import HMCState, Noise, Target
from seulab.inference.protocol import Position


def list_moves(target: Target, iteration: Array, noise: Noise) -> list[Move]:
    """Return the moves of `iteration`, which counts from 1 in each kernel call."""
    moves = list(_generate_moves(target, iteration, noise))
    is_stale = sum((move.by_block & (move.repeat_count > 0) for move in moves), jnp.int32(0)) > 0
    # A kernel call starts without a log density, and a test by block does not update its values.
    refresh = partial(Move, _propose_same, is_forced=True)
    return [refresh(iteration == 1), *moves, refresh(is_stale)]


def _propose_same(state: HMCState, _: Array) -> Proposal:
    return Proposal.build(state, state.position, jnp.ones(()))


def _generate_moves(target: Target, iteration: Array, noise: Noise) -> Iterator[Move]:
    posterior, parameters = target.posterior, target.parameters
    jump_variate, jump_uniform, symmetry_uniform, swap_uniform = noise.moves

    def propose_jump(state: HMCState, _: Array) -> Proposal:
        position = posterior.propose_jump(
            state.position, state.info, parameters.reparameterization, iteration, jump_variate
        )
        return Proposal.build(state, position, jump_uniform)

    def propose_symmetry_move(state: HMCState, _: Array) -> Proposal:
        position = posterior.propose_symmetry_move(state.position, state.info, iteration)
        return Proposal.build(state, position, symmetry_uniform)

    def propose_from_mixture(state: HMCState, repetition: Array) -> Proposal:
        mixture, (current, local) = parameters.mixture, state.position
        assert mixture is not None
        component_variate, uniform = noise.mixture_uniforms[repetition]
        proposed = mixture.propose(noise.mixture_variates[repetition], component_variate)
        return Proposal.build(state, Position(proposed, local), uniform)._replace(
            log_correction=mixture.compute_log_density(current)
            - mixture.compute_log_density(proposed)
        )

    def propose_swap(state: HMCState, _: Array) -> Proposal:
        assert parameters.swap_partners is not None
        (global_, local), partners = state.position, parameters.swap_partners[iteration % 2]
        position = Position(
            global_ if posterior.has_block_modes else global_[..., partners], local[..., partners]
        )
        return Proposal.build(state, position, swap_uniform)._replace(partners=partners)

    if posterior.has_jumps:
        is_due = iteration % parameters.jump_interval == 0
        yield Move(propose_jump, is_due, posterior.has_block_jumps & (iteration % 2 == 1))
    if posterior.has_symmetry_moves:
        yield Move(propose_symmetry_move, by_block=posterior.has_block_modes)
    if parameters.mixture is not None:
        yield Move(propose_from_mixture, parameters.proposal_count)
    if parameters.swap_partners is not None:
        yield Move(propose_swap, by_block=posterior.has_block_modes)
