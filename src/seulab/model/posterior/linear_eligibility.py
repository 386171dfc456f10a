"""Which posteriors importance resampling suits, and their antithetic variants.

The user's own process calls this module, so it must not import JAX. `linear` has the proposals.
"""

import math

from seulab.inference.importance.limits import compute_proposals_per_draw
from seulab.model.menus import Menus
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.spec import ModelSpec

#: With high sensitivity, the maximum number of coordinates of delta and beta's contrasts.
_MAX_CONCENTRATED_DIMENSION = 2
#: Beyond these three limits, a prior has tails that the proposals do not reach.
_MIN_DELTA_CONCENTRATION = 0.5
_MAX_LOG_SENSITIVITY_SD = 1.5
_MAX_LOG_SENSITIVITY_Q99 = 6
#: A log weight is a single-precision difference of sums near sensitivity times choice count.
_MAX_LOG_LIKELIHOOD_TERM = 2e5


def get_proposals_per_draw(posterior_spec: PosteriorSpec, draw_count: int) -> int:
    """Return the proposals per draw and value of alpha, or 0 if HMC should sample instead."""
    if (
        posterior_spec.spec.hierarchical
        or posterior_spec.spec.fixed
        or _is_concentrated(posterior_spec)
        or _has_heavy_tailed_prior(posterior_spec)
        or _exceeds_single_precision(posterior_spec)
    ):
        return 0
    menus = posterior_spec.aggregation.menus
    alpha_count, reflection_count = count_variants(posterior_spec.spec, menus)
    # Each value of alpha has a log weight per reflection, a scale, and up to three scalars.
    variant_value_count = alpha_count * (reflection_count + 4)
    return compute_proposals_per_draw(
        draw_count,
        statistic_count=menus.offered.size - 1,
        value_count=variant_value_count + posterior_spec.problems.K * (posterior_spec.D + 1),
        sign_count=reflection_count,
        point_cost=len(menus.slot_option),
    )


def count_variants(spec: ModelSpec, menus: Menus) -> tuple[int, int]:
    """Return the numbers of values of alpha and of reflections per point; see `linear`."""
    has_lotteries = menus.lotteries.shape[1] > 0
    return 1 if spec.omega == "free" else 2, 1 if has_lotteries else 2


def _is_concentrated(posterior_spec: PosteriorSpec) -> bool:
    """Return whether high sensitivity narrows more coordinates than the proposals can cover."""
    K = posterior_spec.problems.K
    dimension = K - 2 + posterior_spec.D * (K - 1)
    return posterior_spec.has_high_sensitivity and dimension > _MAX_CONCENTRATED_DIMENSION


def _has_heavy_tailed_prior(posterior_spec: PosteriorSpec) -> bool:
    priors = posterior_spec.priors
    return priors.delta_concentration < _MIN_DELTA_CONCENTRATION or any(
        prior.scale > _MAX_LOG_SENSITIVITY_SD
        or prior.location + 2.33 * prior.scale > _MAX_LOG_SENSITIVITY_Q99
        for prior in (priors.alpha, priors.get_omega_prior(posterior_spec.spec))
    )


def _exceeds_single_precision(posterior_spec: PosteriorSpec) -> bool:
    """Return whether log weights would be lost to rounding within 3 SDs of the priors."""
    priors = posterior_spec.priors
    log_alpha, log_omega, log_kappa = (
        prior.location + 3 * prior.scale for prior in (priors.alpha, priors.omega, priors.kappa)
    )
    log_omegas = {"free": log_omega, "proportional": log_alpha + log_kappa}
    log_sensitivity = max(log_alpha, log_omegas.get(posterior_spec.spec.omega, 0))
    choice_count = len(posterior_spec.problems.sizes)
    return log_sensitivity + math.log(choice_count) > math.log(_MAX_LOG_LIKELIHOOD_TERM)
