"""The intervals of a plan's target under normal approximations, at several multiples of a size."""

import itertools

import numpy as np
from scipy import special
from scipy.linalg import helmert

from seulab.arrays import FloatArray
from seulab.inference.mixed_model import Likelihood, Solution
from seulab.intervals import get_bound_probabilities
from seulab.model import registry
from seulab.model.normal_approximation import NormalApproximation
from seulab.model.posterior_spec import PosteriorSpec
from seulab.planning.scores import SIZE_FACTORS, score_intervals
from seulab.planning.targets import Target

#: The coordinates of the families that are not named after theirs.
_COORDINATE_NAMES = {"gamma0": "alpha", "beta_contrast": "beta"}


def score_approximation(
    posterior_spec: PosteriorSpec,
    approximation: NormalApproximation,
    target: Target,
    term_index: int | None,
) -> FloatArray:
    """Return batch x subject factors x problem factors of scores.

    Other sizes scale the information, at the same SDs of the random effects. `term_index` is that
    of the target's term in its design matrix.
    """
    model, solution = approximation.structure.model, approximation.solution
    signed_z = special.ndtri(get_bound_probabilities(target.level))
    scores = []
    for subject_factor, problem_factor in itertools.product(SIZE_FACTORS, repeat=2):
        likelihood = Likelihood(*(array * problem_factor for array in approximation.likelihood))
        scaled = model.solve(likelihood, solution.sds, subject_factor)
        if term_index is not None:
            weights = _get_term_weights(posterior_spec, approximation, target.name, term_index)
            mean, sd = _rescale_effect(approximation, scaled, weights, target.true_effect or 0)
            bounds = mean + np.multiply.outer(signed_z, sd)
        elif target.family in approximation.structure.sd_names:
            bounds = _bound_sd(approximation, scaled, target.family, subject_factor, signed_z)
        else:
            bounds = _bound_parameter(
                posterior_spec, approximation, scaled, target.family, signed_z
            )
        scores.append(score_intervals(target, *bounds.reshape(2, len(solution.mean), -1)))
    return np.reshape(np.transpose(scores), (-1, len(SIZE_FACTORS), len(SIZE_FACTORS)))


def _get_entry_weights(posterior_spec: PosteriorSpec, name: str, count: int) -> FloatArray:
    """Return the matrix from the `count` coordinates of a link to the entries of a deviation."""
    if name not in ("delta", "beta"):
        return np.eye(count)
    rows = helmert(count + 1).T if name == "delta" else np.eye(count)
    rows = rows.reshape(-1, 1 if name == "delta" else posterior_spec.D, count)
    return np.asarray((rows[1:] - rows[:1]).reshape(-1, count))


def _get_term_weights(
    posterior_spec: PosteriorSpec, approximation: NormalApproximation, name: str, term_index: int
) -> FloatArray:
    """Return the weights of the global coefficients in the first entry of a term's effect."""
    structure, matrix = approximation.structure, posterior_spec.design_matrices[name]
    weights = np.zeros(len(structure.model.location))
    if (indices := structure.coefficients.get((name, term_index))) is not None:
        weights[indices] = _get_entry_weights(posterior_spec, name, len(indices))[0]
    else:
        indices = structure.intercepts[registry.LINKS[name].coefficient.name]
        by_term = indices.reshape(matrix.trial_values.shape[1], -1)
        weights[by_term[term_index - matrix.cell_values.shape[1], 0]] = 1
    return np.asarray(weights / matrix.scales[term_index])


def _rescale_effect(
    approximation: NormalApproximation, scaled: Solution, weights: FloatArray, true_effect: float
) -> tuple[FloatArray, FloatArray]:
    """Return an effect's mean and SD under `scaled`, with the same standardised sampling error."""
    model, solution = approximation.structure.model, approximation.solution
    prior_mean, prior_variance = weights @ model.location, weights**2 @ model.scale**2

    def describe_estimate(posterior: Solution) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the expectation and the SD of the posterior mean, and the posterior SD."""
        variance = posterior.covariance @ weights @ weights
        reliability = np.maximum(1 - variance / prior_variance, 1e-9)
        expectation = prior_mean + reliability * (true_effect - prior_mean)
        return expectation, np.sqrt(reliability * variance), np.sqrt(variance)

    expectation, error_sd, _ = describe_estimate(solution)
    error = (solution.mean @ weights - expectation) / error_sd
    expectation, error_sd, sd = describe_estimate(scaled)
    return expectation + error * error_sd, sd


def _bound_sd(
    approximation: NormalApproximation,
    solution: Solution,
    family: str,
    subject_factor: float,
    signed_z: FloatArray,
) -> FloatArray:
    """Return the bounds of a random effect's SD, from the Fisher information of its logarithm."""
    model, index = approximation.structure.model, approximation.structure.sd_names.index(family)
    squares = model.sum_components(model.compute_reliability(solution) ** 2)[:, index]
    sd = solution.sds[:, index]
    information = 2 * (subject_factor * squares + (sd / model.sd_scale[index]) ** 2)
    return np.asarray(sd * (1 + np.multiply.outer(signed_z, information**-0.5)))


def _bound_parameter(
    posterior_spec: PosteriorSpec,
    approximation: NormalApproximation,
    solution: Solution,
    family: str,
    signed_z: FloatArray,
) -> FloatArray:
    """Return the bounds of the population's value of a parameter, or of each cell's."""
    structure, links = approximation.structure, registry.LINKS
    cell_names = {links[name].cell_name: name for name in structure.parameters if name in links}
    if posterior_spec.spec.cell_beta:
        cell_names["beta_contrast"] = "beta"
    name = cell_names.get(family) or _COORDINATE_NAMES.get(family, family)
    if family in cell_names:
        indices, is_cell = structure.parameters[name], posterior_spec.blocks.mask > 0
        mean = structure.model.compute_row_means(solution)[:, is_cell]
        covariance = structure.model.compute_row_covariances(solution)[:, is_cell]
    else:
        indices, mean, covariance = structure.intercepts[name], solution.mean, solution.covariance
    mean, covariance = mean[..., indices], covariance[..., indices[:, None], indices]
    if name == "delta":  # By the delta method.
        basis = helmert(len(indices) + 1).T
        mean = special.softmax(mean @ basis.T, axis=-1)
        weights = mean[..., None] * (basis - (mean @ basis)[..., None, :])
    else:
        weights = _get_entry_weights(posterior_spec, name, len(indices))
        mean = mean @ weights.T
    sd = np.sqrt((weights @ covariance * weights).sum(axis=-1))
    bounds, prior = mean + np.multiply.outer(signed_z, sd), registry.PARAMETERS[name].prior
    is_linked = family.startswith(("log_", "gamma0"))
    return np.asarray(bounds if is_linked or prior is None else prior.invert_link(bounds))
