"""What importance resampling requires of a posterior.

The log-likelihood must be linear in a vector of sufficient statistics. Each point at which the
posterior is evaluated then stands for several proposals, its antithetic variants, which share
one dot product::

    variant = scale_index * sign_count + sign_index
    log_weight = log_weights[variant] + sign * scales[scale_index] * (statistics @ coefficients)

The sign is +1 for `sign_index` 0 and -1 for 1. A posterior without variants has a `sign_count`
of 1 and one scale.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from seulab.arrays import Array, FloatArray, IntArray

#: Points of the unit cube, in units of 2**-32.
type FixedPointArray = NDArray[np.uint32]
type IndexArray = NDArray[np.uint32]


class ProposalBatch(NamedTuple):
    """A posterior evaluated at a batch of points, in single precision."""

    #: chunks x statistics x points: the coefficients of the sufficient statistics.
    coefficients: Array
    #: chunks x scales x points: the multipliers of the dot product.
    scales: Array
    #: chunks x variants x points: the log importance weights where all statistics are zero.
    log_weights: Array
    #: chunks x points x columns: the parameter values of all variants of each point.
    values: Array
    #: Per parameter, variants x its shape: its columns in `values`. The same for every batch.
    columns: Mapping[str, IndexArray]


class LinearPosterior(Protocol):
    """The posteriors of all data sets on one design, with a proposal distribution for them."""

    @property
    def dimension(self) -> int:
        """The dimension of the unit cube that `tabulate` maps to proposals."""

    @property
    def sign_count(self) -> int:
        """2 if each proposal has a reflection that negates its dot product, otherwise 1."""

    @property
    def auxiliary_count(self) -> int:
        """The number of standard normal variates per draw that `complete_draws` takes."""

    def tabulate(self, points: FixedPointArray) -> ProposalBatch:
        """Map `points`, chunks x dimension x points, to proposals and evaluate them."""

    def compute_statistics(self, counts: Sequence[IntArray]) -> FloatArray:
        """Return the sufficient statistics of each `Dataset.counts`, as data sets x statistics."""

    def complete_draws(
        self, values: dict[str, FloatArray], log_weights: FloatArray, auxiliary: FloatArray
    ) -> dict[str, FloatArray]:
        """Convert resampled `values` to `Draws.values`, in place if that is faster.

        `log_weights` are those of the resampled proposals. `auxiliary` is `auxiliary_count` x
        draws, for the parameters that the likelihood does not depend on.
        """
