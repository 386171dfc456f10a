"""The hardware and memory that the `jax` engine needs for a posterior. It imports no JAX."""

from seulab.inference.hmc.schedule import build_schedule, get_shard_count
from seulab.inference.hmc.widths import VECTOR_WIDTH, get_single_fit_width
from seulab.inference.protocol import PosteriorTraits

#: Above this gradient cost, a GPU repays the time that it takes to launch its kernels.
_MIN_GPU_GRADIENT_COST = 20_000
_BYTES_PER_GRADIENT_COST = 1000


def should_use_gpu(traits: PosteriorTraits) -> bool:
    """Return whether sampling is faster on a GPU."""
    return traits.gradient_cost > _MIN_GPU_GRADIENT_COST


def should_compile_narrow(traits: PosteriorTraits) -> bool:
    """Return whether a single fit is faster when compiled without loop unrolling."""
    return get_single_fit_width(traits) < VECTOR_WIDTH and not should_fit_sequentially(traits)


def should_fit_sequentially(traits: PosteriorTraits) -> bool:
    """Return whether one data set fills a batch, because its first attempt is tempered."""
    return build_schedule(traits)[0].is_tempered


def get_thread_count(traits: PosteriorTraits, cores: int) -> int:
    """Return the number of `cores` that a single fit's worker can use."""
    return min(get_shard_count(traits), cores)


def estimate_batch_bytes(traits: PosteriorTraits) -> int:
    """Return the working memory of the widest batch on a CPU, excluding its draws."""
    return _BYTES_PER_GRADIENT_COST * traits.gradient_cost
