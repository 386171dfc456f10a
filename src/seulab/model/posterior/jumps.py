"""Symmetric Metropolis proposals that shift log sensitivity, or reflect an exponent.

Trajectories rarely enter a long upper tail of sensitivity; see `inference.long_tail`. Those that
diverge in it cause a retry, which would also select the runs that missed it.
"""

import math
from collections.abc import Mapping

import jax.numpy as jnp

from seulab.arrays import Array
from seulab.inference.protocol import Position
from seulab.model.centring import Centring, Effects
from seulab.model.parameterization import Parameterization
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.spec import ModelSpec

#: The largest shift of log sensitivity.
_MAX_JUMP = 2.0
#: Up to this prior SD of log sensitivity, trajectories alone give the exact upper tail.
_MAX_SHORT_TAIL_PRIOR_SD = 0.6
#: The range of the log of the product of an exponent and its reflection.
_LOG_PRODUCTS = -0.1, 1.2


def allows_long_tail(posterior_spec: PosteriorSpec) -> bool:
    """Return whether the prior of any log sensitivity is wide enough to leave a long tail.

    A long tail arises where the likelihood stops rising with sensitivity, so the prior bounds it.
    """
    spec, priors = posterior_spec.spec, posterior_spec.priors
    if spec.hierarchical:
        regression = spec.get_regression("alpha")
        assert regression is not None
        term_sds = regression.compute_term_moments(dict(priors), posterior_spec.design_matrices)[1]
        effect_scales = (getattr(priors, p.name).scale for p in regression.sd_parameters)
        sd = math.hypot(priors.gamma0.scale, term_sds.max(), *effect_scales)
    else:
        sd = max(priors.alpha.scale, priors.get_omega_prior(spec).scale)
    return bool(sd > _MAX_SHORT_TAIL_PRIOR_SD)


def list_reflected_names(spec: ModelSpec) -> list[str]:
    """Return the free, unbounded exponents that may have modes near both g and 1 / g."""
    bounded = (r.link.name for r in spec.regressions if r.bounds)
    names = (p.name for term in spec.value_terms if term.subject_bounds for p in term.parameters)
    return sorted(set(names) - {*bounded, *spec.fixed})


def propose_single_level_jump(
    parameterization: Parameterization,
    priors: Mapping[str, Array],
    position: Position,
    iteration: Array,
    uniform: Array,
) -> Position:
    """Shift log alpha. With a separate omega, cycle through log alpha, log omega and both.

    Any exponents in `list_reflected_names` take turns with that.
    """
    names = list_reflected_names(parameterization.spec)
    iteration, turn = divmod(iteration, len(names) + 1)
    jump = _MAX_JUMP * (2 * uniform - 1) * (turn == 0)
    phase = 2 if parameterization.spec.omega == "alpha" else iteration % 3
    alpha_shift, omega_shift = jump * (phase != 1), jump * (phase != 0)
    shifts = {"alpha": alpha_shift, "omega": omega_shift, "kappa": omega_shift - alpha_shift}
    coordinates = parameterization.split(position)
    shifts["gamma0"] = alpha_shift
    for name in sorted(shifts.keys() & coordinates.keys() - set(parameterization.spec.fixed)):
        coordinates[name] += shifts[name] / priors[name][1]
    log_product = _LOG_PRODUCTS[0] + uniform * (_LOG_PRODUCTS[1] - _LOG_PRODUCTS[0])
    for number, name in enumerate(names, 1):
        location, scale = priors[name]
        shift = (log_product - 2 * location) / scale - 2 * coordinates[name]
        coordinates[name] += shift * (turn == number)
    return parameterization.join(coordinates)


def propose_hierarchical_jump(
    parameterization: Parameterization,
    priors: Mapping[str, Array],
    position: Position,
    centring: Centring,
    scale: Array,
    by_cell: Array,
    uniform: Array,
) -> Position:
    """Shift each cell's log alpha separately if `by_cell`, or else gamma0 and every log alpha.

    `scale` is that of the `Effects`.
    """
    jumps, coordinates = _MAX_JUMP * (2 * uniform - 1), parameterization.split(position)
    start = parameterization.effect_starts["alpha"]
    is_free = "gamma0" not in parameterization.spec.fixed
    gamma0_shift = jumps[0] * ~by_cell * is_free
    score_shifts = jumps * by_cell * jnp.minimum(1, 1 / scale[:, start])
    if is_free:
        coordinates["gamma0"] += gamma0_shift / priors["gamma0"][1]
    zeros = jnp.zeros_like(scale)
    shifts = Effects(
        zeros.at[:, start].set(gamma0_shift),
        jnp.asarray(scale),
        zeros.at[:, start].set(score_shifts),
    )
    coordinates["effects"] += centring.compute_coordinate_shifts(shifts)
    return parameterization.join(coordinates)
