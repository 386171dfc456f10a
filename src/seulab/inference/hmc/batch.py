"""Pack the chains of several fits into one batch, run the kernel on it, and unpack the result."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

import jax
import numpy as np

from seulab.arrays import BoolArray, FloatArray, IntArray
from seulab.inference.dtypes import cast_tree
from seulab.inference.hmc.adaptation import ChainGroup
from seulab.inference.hmc.kernel import run_transitions
from seulab.inference.hmc.mass_matrix import BatchedFactor
from seulab.inference.hmc.mixture import MAX_FITTED_DRAW_COUNT, MAX_PROPOSAL_COUNT, sample_variates
from seulab.inference.hmc.schedule import SEGMENT_LENGTH, SamplerConfig, Window
from seulab.inference.hmc.state import HMCState, KernelParameters, Noise
from seulab.inference.progress import emit_event
from seulab.inference.protocol import Position, PyTree

#: The number of temperatures in parallel tempering.
TEMPERATURE_COUNT = 8
#: Each log inverse temperature, as a fraction of the lowest. Gaps widen as the likelihood flattens.
_TEMPERATURE_SPACING = np.linspace(0, 1, TEMPERATURE_COUNT) ** 1.15
#: The iterations between jumps in sensitivity, unless a long tail was found. It is coprime to 2
#: and 3, the lengths of the cycles of jump types.
_JUMP_INTERVAL = 5
#: Below this whitened SD a posterior is nearly normal, and trajectories shorten towards a quarter
#: of an orbit. That decorrelates both the draws and their squares, and half of one only the draws.
_NEARLY_NORMAL_SD = 1.4
#: Where mixture proposals cover the longer distances, a limit on steps above this is divided by 3.
_MIXTURE_STEP_COUNT = 100
#: Above this log sensitivity the log density takes slower code paths, for the whole batch.
_MAX_FAST_LOG_SENSITIVITY = np.log(120)

#: The values as in `Draws`, and divergence flags as chains x draws x thinning.
type SamplingTrace = tuple[dict[str, FloatArray], BoolArray]


@dataclass(frozen=True)
class BatchRunner:
    """Runs batches of a fixed size, so that rounding does not depend on the other fits in one."""

    #: The number of chain groups in a batch.
    size: int
    config: SamplerConfig
    #: The number of runs into which a chain's draws are split, all from its current position.
    branch_count: int = 1
    #: The number of kernel calls among which each group's chains are divided, and their threads.
    shard_count: int = 1
    thread_count: int = 1

    def split_into_batches(self, groups: Sequence[ChainGroup]) -> Iterator[list[ChainGroup]]:
        """Batch `groups` by their cost, because a batch takes as long as its slowest fit."""

        def get_cost_key(group: ChainGroup) -> tuple[bool, bool, int]:
            is_slow = group.max_log_sensitivity > _MAX_FAST_LOG_SENSITIVITY
            return is_slow, group.has_long_tail, -self._get_step_count(group)

        ordered, size = sorted(groups, key=get_cost_key), self.size // self.branch_count
        for start in range(0, len(ordered), size):
            yield ordered[start : start + size]

    def run_warmup(self, batch: Sequence[ChainGroup], window: Window) -> list[HMCState]:
        """Run a warm-up window that adapts each chain's step size; return each group's trace."""
        segments = self._run_segments(batch, window.segment_count * SEGMENT_LENGTH, window)
        return _split_by_group(_concatenate_trees(list(segments), axis=0), batch)

    def run_sampling(self, batch: Sequence[ChainGroup], draw_count: int) -> list[SamplingTrace]:
        """Take `draw_count` draws per chain without adaptation; return each group's trace."""
        thinning, branch_count = self.config.thinning, self.branch_count
        branches = [group for group in batch for _ in range(branch_count)]
        length, chain_count = draw_count // branch_count, batch[0].chain_count
        shape = (len(batch), branch_count, chain_count)
        mixture_thinning = math.ceil(draw_count * chain_count * thinning / MAX_FITTED_DRAW_COUNT)
        stored: dict[str, FloatArray] = {}
        divergences, start = [], 0
        for index, trace in enumerate(self._run_segments(branches, length * thinning, None)):
            first_row = (-index * SEGMENT_LENGTH - 1) % thinning
            end = start + len(trace.is_divergent[first_row::thinning])
            for name, array in trace.info.values.items():
                # Draws can fill most of the memory, so each is written once, in its final layout.
                entry_shape = array.shape[1:-1]
                if name not in stored:
                    stored_shape = (len(batch), *entry_shape, chain_count, branch_count, length)
                    stored[name] = np.empty(stored_shape, np.float32)
                rows = np.asarray(array[first_row::thinning, ..., : math.prod(shape)])
                by_group = rows.reshape(end - start, *entry_shape, *shape)
                stored[name][..., start:end] = np.moveaxis(by_group, (0, -3, -2), (-1, 0, -2))
            divergences.append(trace.is_divergent[:, : math.prod(shape)].reshape(-1, *shape))
            if batch[0].mixture:
                sparse = trace.position.global_[::mixture_thinning]
                for group, draws in zip(branches, _split_by_group(sparse, branches), strict=True):
                    group.record_draws(draws)
            start = end
        is_divergent = np.concatenate(divergences).transpose(1, 3, 2, 0)
        # Each branch's first half comes first, so that split R-hat still detects a drift.
        is_late = np.tile(np.arange(length) >= length / 2, branch_count)
        order = np.argsort(is_late, stable=True) if branch_count > 1 else slice(None)

        def flatten_draws(array: FloatArray) -> FloatArray:
            by_chain = array.reshape(*array.shape[:-2], draw_count)[..., order]
            return by_chain.reshape(*array.shape[:-3], chain_count * draw_count)

        return [
            (
                {name: flatten_draws(array[index]) for name, array in stored.items()},
                is_divergent[index].reshape(chain_count, draw_count, thinning)[:, order],
            )
            for index in range(len(batch))
        ]

    def get_sampling_step_size(self, group: ChainGroup) -> FloatArray:
        """Return the adapted step size, reduced if the trajectory would otherwise be too long."""
        length = self._get_length(group)
        return np.minimum(group.step_size, length / self._get_step_count(group))

    def _get_length(self, group: ChainGroup) -> float:
        sd = group.max_whitened_sd
        return self.config.trajectory_length * sd * min(sd / _NEARLY_NORMAL_SD, 1) ** 2

    def _get_step_count(self, group: ChainGroup) -> int:
        step_count = self._get_length(group) / group.step_size[0]
        return int(min(max(2, round(step_count + 0.3)), self._get_config(group).max_step_count))

    def _get_config(self, group: ChainGroup) -> SamplerConfig:
        """Return the configuration for `group`, with smaller steps if its long tail diverged."""
        config = self.config
        if group.proposal_count and config.max_step_count > _MIXTURE_STEP_COUNT:
            config = config._replace(max_step_count=config.max_step_count // 3)
        if not (group.has_long_tail and group.has_diverged):
            return config
        return config._replace(
            target_acceptance=1 - (1 - config.target_acceptance) / 5,
            max_step_count=max(config.max_step_count, 64),
        )

    def _run_segments(
        self, batch: Sequence[ChainGroup], iteration_count: int, window: Window | None
    ) -> Iterator[HMCState]:
        """Yield the trace of each kernel call, then update `batch`. A `window` means warm-up."""
        padded = [*batch, *[batch[0]] * (self.size - len(batch))]
        starts = [
            (group.position, group.step_size if window else self.get_sampling_step_size(group))
            for group in padded
        ]
        position, step_size = cast_tree(_concatenate_trees(starts, axis=-1))
        parameters = jax.device_put(cast_tree(self._build_parameters(padded, window)))
        for start in range(0, iteration_count, SEGMENT_LENGTH):
            noise = _sample_noise(batch, position)
            trace, step_size = self._run_shards(
                partial(run_transitions, SEGMENT_LENGTH, batch[0].posterior, parameters),
                (position, step_size, noise),
            )
            trace = jax.tree.map(itemgetter(slice(iteration_count - start)), trace)
            position = Position(*(array[-1] for array in trace.position))
            emit_event("advance", len(trace.is_divergent) * (1 if window else self.branch_count))
            yield trace
        final_states = _split_by_group(cast_tree((position, step_size), float), batch)
        for group, (group_position, group_step_size) in zip(batch, final_states, strict=True):
            group.position = group_position
            if window:
                group.step_size = group_step_size

    def _run_shards(self, kernel: Callable[..., PyTree], arguments: PyTree) -> PyTree:
        """Call `kernel` on each shard of the batch axis. Return NumPy arrays, with it rejoined."""
        if (count := self.shard_count) == 1:
            return jax.tree.map(np.asarray, kernel(*arguments))

        def run_shard(index: int) -> PyTree:
            shard = jax.tree.map(itemgetter(np.s_[..., index::count]), arguments)
            return jax.tree.map(np.asarray, kernel(*shard))

        def interleave_shards(*arrays: np.ndarray) -> np.ndarray:
            return np.stack(arrays, -1).reshape(*arrays[0].shape[:-1], count * arrays[0].shape[-1])

        with ThreadPoolExecutor(self.thread_count) as executor:
            return jax.tree.map(interleave_shards, *executor.map(run_shard, range(count)))

    def _build_parameters(
        self, batch: Sequence[ChainGroup], window: Window | None
    ) -> KernelParameters:
        chain_count = batch[0].chain_count // self.shard_count

        def stack_groups(trees: Sequence[PyTree]) -> PyTree:
            return jax.tree.map(lambda *a: np.stack(a, -1).repeat(chain_count, -1), *trees)

        def repeat_per_chain(values: Sequence[float] | FloatArray) -> np.ndarray:
            return np.repeat(values, chain_count)

        inverse_temperatures = np.full(len(batch), window.inverse_temperature if window else 1.0)
        max_step_count = window.max_step_count if window else math.inf
        tail_sources = batch
        if self.config.is_tempered:
            # Hot chains nearly always have a long tail, which matters only if the cold ones do.
            tail_sources = [batch[0]] * len(batch)
            geometric = self.config.min_inverse_temperature**_TEMPERATURE_SPACING
            inverse_temperatures = np.minimum(geometric, inverse_temperatures)
        return KernelParameters(
            observations=stack_groups([group.dataset.counts.astype(float) for group in batch]),
            reparameterization=stack_groups([group.reparameterization for group in batch]),
            inverse_temperature=repeat_per_chain(inverse_temperatures),
            step_count=repeat_per_chain(
                [min(self._get_step_count(g), max_step_count) for g in batch]
            ),
            target_acceptance=repeat_per_chain(
                [self._get_config(group).target_acceptance if window else 0.0 for group in batch]
            ),
            tail_start=repeat_per_chain([group.tail_start for group in batch]),
            jump_interval=repeat_per_chain(
                [1 if group.has_long_tail else _JUMP_INTERVAL for group in tail_sources]
            ),
            mass_matrix_factor=BatchedFactor.from_factors(
                [group.mass_matrix_factor for group in batch], chain_count
            ),
            swap_partners=_build_swap_partners(chain_count) if self.config.is_tempered else None,
            mixture=stack_groups([group.mixture for group in batch]),
            proposal_count=repeat_per_chain([group.proposal_count for group in batch]),
        )


def _build_swap_partners(chain_count: int) -> IntArray:
    """Pair each chain with one at an adjacent temperature, for even and for odd iterations."""
    levels = np.arange(TEMPERATURE_COUNT)
    adjacent = np.stack([levels ^ 1, ((levels + 1) ^ 1) - 1]).clip(0, levels[-1])
    return np.reshape(adjacent[:, :, None] * chain_count + np.arange(chain_count), (2, -1))


def _sample_noise(batch: Sequence[ChainGroup], position: Position) -> Noise:
    """Draw the variates of one kernel call, each group's from its own random stream."""
    row_count, (block_count, _, width) = SEGMENT_LENGTH, position.local.shape
    max_count = MAX_PROPOSAL_COUNT if batch[0].mixture else 0
    noise = Noise(
        Position(*(np.zeros((row_count, *array.shape), np.float32) for array in position)),
        np.full((row_count, 4, width), 0.5, np.float32),
        np.full((row_count, 4, block_count, width), 0.5, np.float32),
        np.zeros((row_count, max_count, *position.global_.shape), np.float32),
        np.zeros((row_count, max_count, 2, width), np.float32),
    )
    for index, group in enumerate(batch):
        chains = np.s_[..., index * group.chain_count : (index + 1) * group.chain_count]
        for normal in noise.momentum:
            normal[chains] = group.rng.standard_normal(normal[chains].shape, np.float32)
        for uniform in (noise.trajectory, noise.moves):
            uniform[chains] = group.rng.random(uniform[chains].shape, np.float32)
        if group.proposal_count:
            variates = noise.mixture_variates[:, : group.proposal_count][chains]
            variates[...] = sample_variates(group.rng, variates.shape)
            uniforms = noise.mixture_uniforms[:, : group.proposal_count][chains]
            uniforms[...] = group.rng.random(uniforms.shape, np.float32)
    return noise


def _concatenate_trees(trees: Sequence[PyTree], axis: int) -> PyTree:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis), *trees)


def _split_by_group(tree: PyTree, batch: Sequence[ChainGroup]) -> list[PyTree]:
    """Return views of `tree` for each group's chains, without the padding."""
    leaves, structure = jax.tree.flatten(tree)
    count = batch[0].chain_count
    return [
        jax.tree.unflatten(structure, [leaf[..., start : start + count] for leaf in leaves])
        for start in range(0, len(batch) * count, count)
    ]
