"""Build the sampler of an engine, importing only that engine."""

from seulab.inference.options import EngineName, SamplingSettings
from seulab.inference.protocol import Sampler
from seulab.model.posterior.traits import compute_traits
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.stan_posterior import StanPosterior
lazy from seulab.inference.hmc.sampler import HMCSampler
lazy from seulab.inference.stan.sampler import StanSampler
lazy from seulab.model.posterior.choice_posterior import build_posterior
lazy from seulab.model.posterior.linear import build_importance_sampler


def build_sampler(
    engine: EngineName,
    posterior_spec: PosteriorSpec,
    sampling: SamplingSettings,
    *,
    single_fit_cores: int = 0,
    proposals_per_draw: int = 0,
    batch_size: int | None = None,
) -> Sampler:
    """Build a sampler for many data sets on one core, or for one on `single_fit_cores` cores.

    With a positive `proposals_per_draw`, the `jax` engine tries importance resampling first.
    """
    if engine == "stan":
        return StanSampler(StanPosterior(posterior_spec), sampling, cores=max(1, single_fit_cores))
    first_stage = None
    if proposals_per_draw:
        first_stage = build_importance_sampler(posterior_spec, sampling, proposals_per_draw)
    return HMCSampler(
        build_posterior(posterior_spec),
        compute_traits(posterior_spec),
        sampling,
        single_fit_cores=single_fit_cores,
        first_stage=first_stage,
        batch_size=batch_size,
    )
