"""Partition replicates into blocks, and fit the blocks on worker processes."""

import math
import sys
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
from tqdm import tqdm

from seulab.arrays import IntArray
from seulab.inference import resources
from seulab.inference.importance.limits import get_replicates_per_proposal_set
from seulab.inference.options import EngineName
from seulab.model.posterior.traits import compute_traits
from seulab.model.posterior_spec import PosteriorSpec
from seulab.runtime import workers
from seulab.studies import block_checkpoints
from seulab.studies.block_checkpoints import Block
from seulab.studies.replicate_fits import ReplicateFits
from seulab.studies.study import Study
lazy from seulab.studies import fitting

#: A block retains the draws of every fit that awaits a retry. This bounds their total size.
_MAX_RETAINED_VALUES = 200_000_000
#: Importance resampling has its own limit, since it costs less per fit and more per block.
_MAX_BLOCK_SIZE = 256
_MAX_UNBATCHED_BLOCK_SIZE = 5
#: A block smaller than one batch is no faster, and makes another worker compile.
_MIN_BATCHED_BLOCK_SIZE = 8
_POLL_SECONDS = 0.2
#: Takes replicate numbers and the keyword `on_fit`, which it calls after each fit.
type _FitFunction = Callable[..., Block]


class Workload(Protocol):
    """What determines the size of a block. A `Study` has these attributes."""

    @property
    def posterior_spec(self) -> PosteriorSpec:
        """The model that is fitted."""

    @property
    def engine(self) -> EngineName:
        """The engine that samples it."""

    @property
    def proposals_per_draw(self) -> int:
        """The proposals that replicates share, for each draw; 0 if they share none."""

    @property
    def total_draw_count(self) -> int:
        """The draws that a fit retains, over all chains."""


def fit_blocks[B: Block = ReplicateFits](
    study: Workload,
    replicate_numbers: range,
    checkpoint_directory: Path,
    cores: int,
    *,
    pool_size: int | None = None,
    title: str | None = None,
    while_waiting: Callable[[], object] = lambda: None,
    fit_replicates: _FitFunction | None = None,
    block_type: type[B] = ReplicateFits,  # type: ignore[assignment]
    fits_per_replicate: int = 1,
    batch_size: int = 1,
    max_block_size: int | None = None,
) -> Iterator[B]:
    """Fit the replicates that have no checkpoint, and return all of them, block by block.

    Parameters
    ----------
    study, replicate_numbers
        What to fit.
    checkpoint_directory
        Where blocks are read from and saved.
    cores, pool_size
        How many workers to occupy, and how many the pool has. The latter defaults to `cores`.
    title
        The progress bar's title. None disables the bar.
    while_waiting
        Called repeatedly in this process while the workers run.
    fit_replicates
        Replaces `fitting.fit_replicates`. It is required unless `study` is a `Study`.
    block_type, fits_per_replicate
        What `fit_replicates` returns, and how many fits it runs for each replicate.
    batch_size, max_block_size
        A block's size is a multiple of the first. The second replaces `get_max_block_size`.
    """
    block_checkpoints.discard_failed_fits(checkpoint_directory, block_type)
    missing = block_checkpoints.find_missing_replicates(
        checkpoint_directory, replicate_numbers, block_type
    )
    max_size = max(1, (max_block_size or get_max_block_size(study)) // fits_per_replicate)
    queue = _partition_replicates(study, missing, cores, max_size, batch_size)
    resumed_count = (len(replicate_numbers) - len(missing)) * fits_per_replicate
    running: set[Future[None]] = set()
    with (
        tqdm(
            desc=title,
            total=len(replicate_numbers) * fits_per_replicate,
            initial=resumed_count,
            unit="fit",
            disable=title is None or not queue,
            smoothing=0,
        ) as progress_bar,
        workers.open_pool(pool_size or cores, select_jax_config(study)) as pool,
    ):
        progress_path = pool.temporary_directory / uuid.uuid4().hex
        task = partial(
            _fit_block, study, checkpoint_directory.absolute(), progress_path, fit_replicates
        )
        while queue or running:
            while queue and len(running) < cores:
                running.add(pool.submit(task, queue.pop(0)))
            while_waiting()
            completed, running = wait(running, _POLL_SECONDS, FIRST_COMPLETED)
            for future in completed:
                future.result()
            if progress_path.exists():
                fit_count = resumed_count + progress_path.stat().st_size - progress_bar.n
                # An empty update advances the clock in a terminal, but adds a line to a log file.
                if fit_count or sys.stderr.isatty():
                    progress_bar.update(fit_count)
        progress_path.unlink(missing_ok=True)
    return block_checkpoints.load_blocks(checkpoint_directory, replicate_numbers, block_type)


def select_jax_config(study: Workload) -> workers.JaxConfig:
    """Return the configuration of the workers that fit `study`."""
    return workers.JaxConfig(gpu=resources.should_use_gpu(compute_traits(study.posterior_spec)))


def get_max_block_size(study: Workload) -> int:
    """Return the maximum number of replicates in a block."""
    if _is_unbatched(study):
        max_size = _MAX_UNBATCHED_BLOCK_SIZE
    else:
        max_size = get_replicates_per_proposal_set(study.proposals_per_draw) or _MAX_BLOCK_SIZE
    parameter_count = study.posterior_spec.parameter_index.drop_family("beta_contrast").size
    values_per_fit = parameter_count * study.total_draw_count
    return int(np.clip(_MAX_RETAINED_VALUES // values_per_fit, 1, max_size))


def _is_unbatched(study: Workload) -> bool:
    """Return whether the sampler fits one replicate at a time."""
    traits = compute_traits(study.posterior_spec)
    return study.engine == "stan" or resources.should_fit_sequentially(traits)


def _partition_replicates(
    study: Workload, replicate_numbers: IntArray, cores: int, max_size: int, batch_size: int
) -> list[range]:
    """Return consecutive blocks of near-equal size, as large as possible so that retries batch."""
    if not len(replicate_numbers):
        return []
    min_size = 1 if _is_unbatched(study) else min(_MIN_BATCHED_BLOCK_SIZE, max_size)
    block_count = cores * math.ceil(len(replicate_numbers) / (max_size * cores))
    size = max(min_size, math.ceil(len(replicate_numbers) / block_count))
    size += -size % batch_size
    return [
        numbers[start : start + size]
        for numbers in block_checkpoints.split_into_ranges(replicate_numbers)
        for start in range(0, len(numbers), size)
    ]


def _fit_block(
    study: Workload,
    checkpoint_directory: Path,
    progress_path: Path,
    fit_replicates: _FitFunction | None,
    replicate_numbers: range,
) -> None:
    """Fit and save a block in a worker, appending one byte per fit to `progress_path`."""
    if fit_replicates is None:
        assert isinstance(study, Study)
        fit_replicates = partial(fitting.fit_replicates, study)
    posterior_spec = study.posterior_spec
    workers.evict_compiled_programs((posterior_spec.spec, posterior_spec.problems.digest))
    with progress_path.open("ab", buffering=0) as file:
        fits = fit_replicates(replicate_numbers, on_fit=lambda: file.write(b"."))
    fits.save(block_checkpoints.get_block_path(checkpoint_directory, replicate_numbers))
