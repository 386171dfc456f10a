"""The resources and priorities of jobs, and the setup that precedes all jobs."""

import atexit
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import filelock

from seulab.errors import SeulabError
from seulab.inference.importance.limits import get_max_proposal_set_bytes
from seulab.inference.resources import estimate_batch_bytes
from seulab.inference.stan import compilation
from seulab.model.posterior.traits import compute_traits
from seulab.pipeline.specs import Chunk
from seulab.studies.block_scheduler import get_max_block_size
from seulab.studies.study import Study

#: The approximate time of a fit, relative to HMC's on the same posterior.
_STAN_COST_FACTOR, _IMPORTANCE_COST_FACTOR = 6, 1 / 30


class JobResources(NamedTuple):
    """The resource request of a `fit` job."""

    memory_mb: int
    runtime_minutes: int


def estimate_resources(chunk: Chunk) -> JobResources:
    """Return the largest request of any model that `chunk` fits."""
    memory_sizes, runtimes = zip(*map(_estimate_study_resources, chunk.studies), strict=True)
    return JobResources(max(memory_sizes), max(runtimes))


def _estimate_study_resources(study: Study) -> JobResources:
    """Bound memory by the largest batch, the importance proposals, and the draws of one block."""
    parameter_count, traits = study.parameter_index.size, compute_traits(study.posterior_spec)
    is_slow = parameter_count > 100 or traits.gradient_cost > 10_000 or study.engine == "stan"
    values_per_fit = parameter_count * study.chains * study.draws
    extra_bytes = (
        (64 + 4 * get_max_block_size(study)) * values_per_fit
        + get_max_proposal_set_bytes()
        + estimate_batch_bytes(traits)
    )
    return JobResources(1400 + extra_bytes // 10**6, 240 if is_slow else 60)


def compute_priorities(chunks: Iterable[Chunk]) -> dict[str, int]:
    """Return the priority of each chunk by its name, from 0 downwards.

    One chunk of each compiled program precedes all others, so that two workers do not compile the
    same program at once. Otherwise the longest is first, so that none runs alone at the end.
    """
    ordered = sorted(chunks, key=_estimate_cost, reverse=True)
    first_names: dict[object, str] = {}
    for chunk in ordered:
        study = chunk.study
        design_digest = study.posterior_spec.problems.digest
        program = study.spec, design_digest, study.engine, study.proposals_per_draw
        first_names.setdefault(program, chunk.name)
    names = dict.fromkeys([*first_names.values(), *(chunk.name for chunk in ordered)])
    return {name: -index for index, name in enumerate(names)}


def _estimate_cost(chunk: Chunk) -> float:
    """Return a number that is roughly proportional to the time of `chunk`."""
    cost = sum(compute_traits(study.posterior_spec).gradient_cost for study in chunk.studies)
    cost *= len(chunk.studies) * len(chunk.replicates)
    if chunk.study.engine == "stan":
        return cost * _STAN_COST_FACTOR
    shares_proposals = chunk.study.proposals_per_draw and not chunk.comparison
    return cost * _IMPORTANCE_COST_FACTOR if shares_proposals else cost


def precompile_stan(studies: Iterable[Study]) -> None:
    """Compile the Stan program if a study uses it, which takes more memory than a job requests."""
    if any(study.engine == "stan" for study in studies):
        try:
            compilation.load_stan_model()
        except SeulabError as error:
            raise SystemExit(f"error: {error}") from None


def acquire_pipeline_lock(work_directory: Path) -> None:
    """Lock `work_directory` for the life of this process, or exit if another run holds it."""
    lock = filelock.FileLock(work_directory / "pipeline.lock", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise SystemExit("error: the pipeline is already running in this directory") from None
    atexit.register(lock.release)
