"""The worker task of a fit: one model's draws, and the pointwise quantities that they imply."""

from pathlib import Path
from typing import NamedTuple

from seulab.arrays import IntArray
from seulab.inference.options import EngineName, SamplingSettings
from seulab.inference.retries import Fit
from seulab.model.posterior_spec import PosteriorSpec
from seulab.runtime.random_streams import create_rng
from seulab.runtime.threads import start_thread
from seulab.workflows.fit.pointwise import (
    PointwiseDraws,
    compute_pointwise_draws,
    select_stored_draws,
    select_thinned_draws,
)
from seulab.workflows.fit.prior_draws import PriorSample, sample_prior
lazy from seulab.workflows.fit.draws import load_or_sample_fit


class PosteriorSample(NamedTuple):
    """A fit, with the pointwise quantities of its thinned draws."""

    fit: Fit
    #: The indices, within each chain, of the draws in `pointwise`.
    thinned: IntArray
    pointwise: PointwiseDraws
    #: As many draws from the prior.
    prior: PriorSample


def sample_posterior(
    posterior_spec: PosteriorSpec,
    chosen: IntArray,
    *,
    engine: EngineName,
    sampling: SamplingSettings,
    seed: int,
    cores: int,
    checkpoint_path: Path | None,
) -> PosteriorSample:
    """Fit one data set, in a worker. The draws are loaded from or saved to `checkpoint_path`."""
    slot_count = len(posterior_spec.problems.members)
    thinned = select_stored_draws(slot_count, sampling)
    # This also compiles the predictions, while the sampler compiles its kernel.
    prior = start_thread(
        cores, sample_prior, posterior_spec, chosen, sampling.chains, len(thinned), seed
    )
    fit = load_or_sample_fit(posterior_spec, chosen, engine, sampling, seed, cores, checkpoint_path)
    assert fit.draws is not None
    draws = fit.draws[:, :, thinned].reshape(len(fit.draws), -1)
    check_step = len(thinned) // len(select_thinned_draws(slot_count, sampling))
    pointwise = compute_pointwise_draws(
        posterior_spec, chosen, draws, create_rng(seed, "replicated"), check_step, cores
    )
    return PosteriorSample(fit, thinned, pointwise, prior.result())
