"""A fit's prior: draws from it, choices simulated from those, and its density at other draws."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy import special

from seulab.arrays import FloatArray, IntArray
from seulab.data.design_matrix import DesignMatrix
from seulab.model.components.link import Link
from seulab.model.distributions import Distribution, Normal
from seulab.model.parameters import LOG_LIKELIHOOD, ParameterValues
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.priors import Truth
from seulab.model.simulation import build_truth_sampler, draw_parameters, simulate_choices
from seulab.runtime.random_streams import create_rng
from seulab.workflows.fit.pointwise import compute_batch_length, get_choice_dtype

#: Choices are simulated for this many draws x menu slots, but for at least `_MIN_DRAW_COUNT` draws.
_TARGET_SIZE, _MIN_DRAW_COUNT = 2_000_000, 52
#: The limit on the parameters x draws that are drawn at a time, in double precision.
_MAX_BATCH_SIZE = 2_000_000


class PriorSample(NamedTuple):
    """Independent draws from the prior, arranged as chains."""

    #: parameters x chains x draws, whose log-likelihood is NaN at the draws that `chosen` lacks.
    draws: FloatArray
    #: problems x chains x the first draws: the index of a simulated choice within its menu.
    chosen: NDArray[np.integer]


def sample_prior(
    posterior_spec: PosteriorSpec, observed: IntArray, chain_count: int, draw_count: int, seed: int
) -> PriorSample:
    """Draw from the prior, and evaluate the log-likelihood of the `observed` choices."""
    parameter_index, rng = posterior_spec.parameter_index, create_rng(seed, "prior")
    total_count, problems = chain_count * draw_count, posterior_spec.problems
    rows = np.empty((parameter_index.size, total_count), np.float32)
    step = max(_MAX_BATCH_SIZE // parameter_index.size, 1)
    for start in range(0, total_count, step):
        count = min(step, total_count - start)
        sampler = build_truth_sampler(posterior_spec, Truth(), seed, range(count), rng=rng)
        with np.errstate(over="ignore"):  # A wide prior on alpha can exceed single precision.
            values = draw_parameters(posterior_spec, sampler)
            rows[:, start : start + count] = parameter_index.stack(
                {**values, LOG_LIKELIHOOD.name: np.full(count, np.nan)}
            )
    draws = rows.reshape(len(rows), chain_count, draw_count)

    target_count = max(_TARGET_SIZE // len(problems.members), _MIN_DRAW_COUNT)
    first_draws = draws[:, :, : math.ceil(target_count / chain_count)]
    selected = first_draws.reshape(len(rows), -1)
    # The posterior's batches have the same length, so JAX compiles nothing more.
    batch_length = compute_batch_length(len(problems.members), total_count)
    observed_slots = posterior_spec.aggregation.get_chosen_slots(observed)
    predict_conditionally = posterior_spec.build_predictor(observed)
    draw_uniform = partial[FloatArray](rng.random, (batch_length, len(observed)))
    choices, log_likelihoods = [], []
    for start in range(0, selected.shape[1], batch_length):
        padded = selected.take(range(start, start + batch_length), axis=1, mode="clip")
        values = dict(parameter_index.to_values(padded))
        prediction = posterior_spec.predict(values)
        chosen = simulate_choices(posterior_spec, prediction, draw_uniform(), draw_uniform)
        choices.append(chosen.astype(get_choice_dtype(problems)))
        if prediction.copy_probabilities is not None:
            prediction = predict_conditionally(values)
        log_likelihoods.append(prediction.log_probabilities[observed_slots].sum(axis=0))
    first_draws[-1] = np.hstack(log_likelihoods)[: selected.shape[1]].reshape(chain_count, -1)
    chosen = np.vstack(choices)[: selected.shape[1]].T
    return PriorSample(draws, chosen.reshape(len(chosen), chain_count, -1))


def compute_log_priors(
    posterior_spec: PosteriorSpec, values: ParameterValues
) -> dict[str, FloatArray]:
    """Return each free parameter's log prior density, summed over its entries, by draw.

    `values` has the reported families, with one last axis over draws. A density is on the scale on
    which its parameter is reported. The cells' values are omitted if they have a population
    distribution, since power-scaling that would change the model rather than its prior.
    """
    priors, densities = dict(posterior_spec.priors), {}
    links = {r.link.coefficient.name: r.link for r in posterior_spec.spec.regressions}
    for parameter in posterior_spec.parameter_index.parameters:
        name = parameter.name
        if name in posterior_spec.spec.fixed or not (parameter.prior or name in ("beta", "delta")):
            continue
        draws = np.asarray(values[name], float)
        if link := links.get(name):
            matrix = posterior_spec.design_matrices[link.name]
            terms = _compute_coefficient_density(draws, priors[name], link, matrix)
        elif name == "beta":
            terms = Normal(0, priors["beta_sd"]).compute_log_density(draws)
        elif name == "delta":
            terms = _compute_dirichlet_density(draws, priors["delta_concentration"])
        else:
            terms = priors[name].compute_log_density(draws)
        densities[name] = terms.reshape(-1, draws.shape[-1]).sum(axis=0)
    return densities


def _compute_dirichlet_density(delta: FloatArray, concentration: float) -> FloatArray:
    count = len(delta)
    constant = special.gammaln(count * concentration) - count * special.gammaln(concentration)
    return np.asarray(constant + (concentration - 1) * np.log(np.maximum(delta, 1e-30)).sum(axis=0))


def _compute_coefficient_density(
    draws: FloatArray, prior: Distribution, link: Link, matrix: DesignMatrix
) -> FloatArray:
    """Return terms of the log density of coefficients, which are terms x the link's dims x draws.

    They are correlated over the levels of a factor, and over differences from one first entry.
    """
    centred, log_determinant = draws - prior.location, 0.0
    factors = {0: matrix.correlation_factor}
    if link.deviation_sd != 1:
        factors[1] = np.linalg.cholesky((np.eye(draws.shape[1]) + 1) / 2)
    for axis, factor in factors.items():
        if factor is not None:
            centred = np.moveaxis(np.tensordot(np.linalg.inv(factor), centred, (1, axis)), 0, axis)
            log_determinant += np.log(np.diag(factor)).mean()
    return prior.compute_log_density(prior.location + centred) - log_determinant
