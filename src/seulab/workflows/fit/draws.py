"""Sample one data set's posterior, or load its draws from an interrupted run's checkpoint."""

from pathlib import Path

import numpy as np

from seulab.arrays import IntArray
from seulab.errors import SeulabError
from seulab.inference.options import EngineName, SamplingSettings
from seulab.inference.protocol import Dataset
from seulab.inference.retries import Fit, fit_datasets
from seulab.inference.summary import Summary, select_summarizer
from seulab.io.checkpoints import FIT_SCHEMA, read_checkpoint, write_checkpoint
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.samplers import build_sampler
from seulab.runtime.threads import start_thread


def load_or_sample_fit(
    posterior_spec: PosteriorSpec,
    chosen: IntArray,
    engine: EngineName,
    sampling: SamplingSettings,
    seed: int,
    cores: int,
    checkpoint_path: Path | None,
) -> Fit:
    """Return the fit in `checkpoint_path` if that is intact; otherwise sample, and save it."""
    if checkpoint_path and (stored := read_checkpoint(checkpoint_path, FIT_SCHEMA)):
        return Fit(**stored)._replace(summary=Summary(*stored["summary"]))
    dataset = Dataset(posterior_spec.count_choices(chosen), seed, 0)
    fit = sample_fit(posterior_spec, dataset, engine, sampling, cores)
    if fit.draws is None:
        raise SeulabError(f"the sampler failed: {fit.reason}")
    if checkpoint_path:
        write_checkpoint(checkpoint_path, FIT_SCHEMA, fit)
    return fit


def sample_fit(
    posterior_spec: PosteriorSpec,
    dataset: Dataset,
    engine: EngineName,
    sampling: SamplingSettings,
    cores: int,
) -> Fit:
    """Run the retry schedule on one data set."""
    sampler = build_sampler(engine, posterior_spec, sampling, single_fit_cores=cores)
    parameter_index = posterior_spec.parameter_index
    summarizer = select_summarizer(parameter_index.size, sampling.chains * sampling.draws)
    # Load or compile any Numba kernels while the sampler runs.
    start_thread(cores, summarizer, np.arange(16.0).reshape(1, 2, 8))
    ((_, fit),) = fit_datasets(
        sampler, [dataset], parameter_index, sampling.max_attempts, summarizer=summarizer
    )
    return fit
