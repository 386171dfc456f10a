"""`Parameter`: the one declaration of a model parameter."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from seulab.arrays import Array
from seulab.model.distributions import Distribution

#: Arrays by name, each with a last axis over the batch: chains, draws or simulated truths.
#: `log_alpha`, `log_omega` and `beta` have a first axis over cells, of length 1 if cells share
#: the value. The arrays are NumPy's on the host and JAX's in a compiled program.
type ParameterValues = Mapping[str, Any]
#: The length of each dimension, by name; see `PosteriorSpec.sizes`.
type DimensionSizes = Mapping[str, int]


@dataclass(frozen=True)
class Parameter:
    """A family of values that results report.

    Result rows, netCDF dimensions and labels derive from every parameter. One with a `prior` also
    gets its keys under `priors` and `truth`, sampler coordinates, simulated truths, prior
    marginals and prior sensitivity. One without is computed by its component, or by `derive`.
    """

    name: str
    #: The symbol that readers see.
    label: str
    dims: tuple[str, ...] = ()
    #: The default prior of each entry, independently. Users may change its location and scale.
    prior: Distribution | None = None
    #: The default for real data, if it differs from `prior`.
    fit_prior: Distribution | None = None
    #: Replaces the inverse link, if the likelihood reads something else. It takes the linked
    #: value, as entries x batch, and the values so far, and returns new values by name.
    transform: Callable[[Array, ParameterValues], ParameterValues] | None = None
    #: Computes the reported value, if the likelihood does not read it.
    derive: Callable[[ParameterValues], Array] | None = None
    #: A noun phrase for sentences, as in "the lapse rate".
    description: str = ""
    #: Whether prior sensitivity reports how far its posterior mean moves.
    is_primary: bool = False
    #: Whether its prior's location means "no effect", so that prior sensitivity leaves it fixed.
    is_effect: bool = False
    #: The scales of the default priors on its coefficients, and on its SD over subjects.
    effect_scale: float = 1.0
    subject_scale: float = 1.0
    #: Whether the default model lets the effect of a condition on it differ between subjects.
    has_interaction: bool = False

    def get_shape(self, sizes: DimensionSizes) -> tuple[int, ...]:
        """Return the lengths of `dims`."""
        return tuple(sizes[dimension] for dimension in self.dims)

    def get_size(self, sizes: DimensionSizes) -> int:
        """Return the number of entries."""
        return math.prod(self.get_shape(sizes))

    def constrain(self, linked: Array, values: ParameterValues) -> ParameterValues:
        """Return the values that the likelihood reads, from entries x batch on the link scale."""
        if self.transform:
            return self.transform(linked, values)
        assert self.prior is not None
        return {self.name: self.prior.invert_link(linked if self.dims else linked[0])}


#: The last row of every result.
LOG_LIKELIHOOD = Parameter("log_lik", "log-likelihood")


def get_first_index(dimension: str) -> int:
    """Return the number of a dimension's first entry: 2 if entry 1 is the reference."""
    return 2 if dimension in ("contrast", "increment_contrast", "position") else 1
