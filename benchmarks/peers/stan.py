"""CmdStan's NUTS on seulab's Stan program. Its time includes reading its output files."""

from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

from peers.streams import run_streams
from seulab.inference.options import SamplingSettings
from seulab.model.samplers import build_sampler
from seulab.runtime.workers import JaxConfig


def open_peer(task):
    """See `peers.protocol`. The program selects its own centring."""
    return nullcontext(partial(run_streams, task, _prepare_batches, JaxConfig()))


def _prepare_batches(task, datasets, tuning):
    sampler = build_sampler(
        "stan", task.posterior_spec, SamplingSettings(), single_fit_cores=task.cores_per_fit
    )
    options = {
        "metric": f"{tuning.mass_matrix}_e",
        "adapt_delta": tuning.target_acceptance,
        "iter_warmup": tuning.warmup_count,
        "max_treedepth": tuning.max_tree_depth,
    }
    sample = sampler.program.sample
    sampler.program = SimpleNamespace(
        sample=lambda *args, **kwargs: sample(*args, **kwargs | options)
    )
    for dataset in datasets:
        # The public method would sample again on finding a long tail, which is a retry.
        sample_chains = partial(sampler._run_chains, dataset, 0, sampler.schedule[0])
        yield sample_chains, lambda draws, dataset=dataset: [(dataset, draws)]
