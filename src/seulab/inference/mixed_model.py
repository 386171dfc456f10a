"""The posterior of a linear mixed model, for a batch of normal likelihoods in natural form.

Each row of each block has a vector of parameters, which is linear in the global coefficients and
in its block's effects. The cost is linear in the number of blocks.
"""

from typing import NamedTuple

import numpy as np

from seulab.arrays import FloatArray, IntArray

#: The SD of a coefficient or an effect that is fixed.
MIN_SD = 1e-4


class MixedModel(NamedTuple):
    """The design matrices and the priors."""

    #: blocks x rows x parameters x global coefficients, and the same x a block's effects.
    global_design: FloatArray
    local_design: FloatArray
    #: The normal prior of each global coefficient.
    location: FloatArray
    scale: FloatArray
    #: Each effect's variance component.
    component: IntArray
    #: Each component's SD is half-normal with this scale, or equal to it if `is_fixed_sd`.
    sd_scale: FloatArray
    is_fixed_sd: np.ndarray

    def project(self, information: FloatArray, shift: FloatArray) -> Likelihood:
        """Convert the rows' log-likelihoods, shift @ x - x @ information @ x / 2, to the blocks'.

        Both arrays start with batch x blocks x rows.
        """
        design = np.concatenate([self.global_design, self.local_design], axis=-1)
        stacked = design.reshape(len(design), -1, design.shape[-1])
        weighted = (information @ design).reshape(-1, *stacked.shape)
        shifts = shift.reshape(len(shift), len(design), 1, -1) @ stacked
        return Likelihood(stacked.mT @ weighted, shifts.mT)

    def solve(self, likelihood: Likelihood, sds: FloatArray, block_weight: float = 1) -> Solution:
        """Return the posterior given `sds`, as batch x components.

        Each block counts `block_weight` times toward the global coefficients.
        """
        (information, shift), count = likelihood, len(self.location)
        prior_precision = np.eye(len(self.component)) / sds[:, None, None, self.component] ** 2
        local_covariance = np.linalg.inv(information[..., count:, count:] + prior_precision)
        cross = information[..., count:, :count]
        coupling, offset = local_covariance @ cross, local_covariance @ shift[..., count:, :]
        precision = (information[..., :count, :count] - cross.mT @ coupling).sum(axis=1)
        total_shift = (shift[..., :count, :] - cross.mT @ offset).sum(axis=1)
        covariance = np.linalg.inv(block_weight * precision + np.diag(self.scale**-2))
        mean = covariance @ (block_weight * total_shift + (self.location / self.scale**2)[:, None])
        effects = offset - coupling @ mean[:, None]
        return Solution(mean[..., 0], covariance, effects[..., 0], local_covariance, coupling, sds)

    def update_sds(self, solution: Solution) -> FloatArray:
        """Take one fixed-point step toward the mode of the marginal posterior of each log SD."""
        sds, reliability = solution.sds, self.compute_reliability(solution)
        squares = self.sum_components(solution.effects**2) / sds**2
        ratio = (squares + 1) / (self.sum_components(reliability) + (sds / self.sd_scale) ** 2)
        return np.where(self.is_fixed_sd, self.sd_scale, sds * np.sqrt(ratio))

    def compute_reliability(self, solution: Solution) -> FloatArray:
        """Return batch x blocks x effects: the fraction of the prior variance that data remove."""
        coupling = solution.coupling
        variances = np.diagonal(solution.local_covariance, axis1=-2, axis2=-1) + (
            coupling @ solution.covariance[:, None] * coupling
        ).sum(axis=-1)
        return np.asarray(1 - variances / solution.sds[:, None, self.component] ** 2)

    def sum_components(self, values: FloatArray) -> FloatArray:
        """Sum batch x blocks x effects to batch x components."""
        return np.asarray(values.sum(axis=1) @ np.eye(len(self.sd_scale))[self.component])

    def compute_row_means(self, solution: Solution) -> FloatArray:
        """Return batch x blocks x rows x parameters."""
        means = self.global_design @ solution.mean[:, None, None, :, None]
        return np.asarray(
            (means + self.local_design @ solution.effects[:, :, None, :, None])[..., 0]
        )

    def compute_row_covariances(self, solution: Solution) -> FloatArray:
        """Return batch x blocks x rows x parameters x parameters."""
        local = self.local_design
        coupled = self.global_design - local @ solution.coupling[:, :, None]
        return np.asarray(
            coupled @ solution.covariance[:, None, None] @ coupled.mT
            + local @ solution.local_covariance[:, :, None] @ local.mT
        )


class Likelihood(NamedTuple):
    """Each block's log-likelihood in the global coefficients and then its effects."""

    #: batch x blocks x size x size, and batch x blocks x size x 1.
    information: FloatArray
    shift: FloatArray


class Solution(NamedTuple):
    """A normal posterior. Each array starts with the batch axis, and a local one with blocks."""

    mean: FloatArray
    covariance: FloatArray
    effects: FloatArray
    #: Given the global coefficients: the effects' covariance, and minus their regression on those.
    local_covariance: FloatArray
    coupling: FloatArray
    sds: FloatArray
