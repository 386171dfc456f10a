"""The worker configuration and sampler options that a fit and its comparison share."""

from typing import Any

from seulab.inference.options import SamplingSettings
from seulab.inference.resources import get_thread_count, should_compile_narrow, should_use_gpu
from seulab.model.builder import FitSettings
from seulab.model.posterior.traits import compute_traits
from seulab.model.posterior_spec import PosteriorSpec
from seulab.runtime.workers import JaxConfig

#: Above this many menu slots, a pool has at most one worker per model, to limit memory.
_LARGE_SLOT_COUNT = 100_000


def is_large_fit(posterior_spec: PosteriorSpec) -> bool:
    """Return whether each worker needs so much memory that none should be spare."""
    return len(posterior_spec.problems.members) > _LARGE_SLOT_COUNT


def select_jax_config(posterior_spec: PosteriorSpec, cores: int) -> JaxConfig:
    """Return the configuration of a worker that samples this posterior."""
    traits = compute_traits(posterior_spec)
    return JaxConfig(
        should_use_gpu(traits), should_compile_narrow(traits), get_thread_count(traits, cores)
    )


def get_sampler_options(settings: FitSettings, cores: int) -> dict[str, Any]:
    """Return the keywords of the worker tasks that sample."""
    sampling = SamplingSettings(**settings.model_dump(include=set(SamplingSettings.model_fields)))
    return {"engine": settings.engine, "sampling": sampling, "seed": settings.seed, "cores": cores}
