"""`Link`: the unconstrained scale on which a parameter differs between cells and trials."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from seulab.arrays import Array, FloatArray
from seulab.model.components.state import DensityState
from seulab.model.distributions import Distribution, HalfNormal, Normal
from seulab.model.parameters import DimensionSizes, Parameter, ParameterValues

_IDENTITY = Normal(0, 1)
#: Returns standard normal variates of a shape, with a further last axis over the batch.
type NormalSource = Callable[..., FloatArray]


@dataclass(frozen=True)
class Link:
    """What a `Regression` needs to know of its parameter. This class is for one with a `prior`.

    A *deviation* is a change on the link scale, as rows x entries x batch. *Coordinates* are the
    same change in an orthonormal basis, where random effects are independent.
    """

    #: The left side of a formula.
    name: str
    label: str
    #: Any distribution with the parameter's link function.
    distribution: Distribution = _IDENTITY
    #: The dimensions of a deviation.
    dims: tuple[str, ...] = ()
    #: As in `Parameter`.
    effect_scale: float = 1.0
    subject_scale: float = 1.0
    has_interaction: bool = False

    @property
    def intercept_name(self) -> str:
        """The name of the population's value."""
        return self.name

    @property
    def cell_name(self) -> str:
        """The name of the cells' values."""
        return f"{self.name}_cell"

    @property
    def term_dimension(self) -> str:
        """The dimension over the columns of its design matrix."""
        return f"{self.name}_term"

    @property
    def cell_parameter(self) -> Parameter | None:
        """The cells' values, unless the component itself declares them."""
        return Parameter(self.cell_name, f"cell {self.label}", ("cell", *self.dims))

    @property
    def coefficient(self) -> Parameter:
        """The regression coefficients."""
        prior, dims = Normal(0, self.effect_scale), (self.term_dimension, *self.dims)
        return Parameter(
            f"{self.name}_coefficient", f"γ({self.label})", dims, prior, is_effect=True
        )

    @property
    def subject_sd(self) -> Parameter:
        """The SD of the subjects' effects."""
        prior = HalfNormal(0, self.subject_scale)
        return Parameter(f"{self.name}_subject_sd", f"σ({self.label})", (), prior, is_effect=True)

    @property
    def interaction_sd(self) -> Parameter:
        """The SD of the subject-by-condition effects."""
        prior, name = HalfNormal(0, self.subject_scale / 2), f"{self.name}_interaction_sd"
        return Parameter(name, f"σ({self.label}) within subjects", (), prior, is_effect=True)

    @property
    def effect_stream(self) -> str:
        """The label of the random stream of the subjects' true effects."""
        return self.cell_name

    @property
    def deviation_sd(self) -> float:
        """The SD of each entry of a deviation, if its coordinates are standard normal."""
        return 1.0

    def get_entry_count(self, sizes: DimensionSizes) -> int:
        """Return the number of entries of a deviation."""
        return math.prod(sizes[dimension] for dimension in self.dims)

    def get_values(self, values: ParameterValues) -> Any:
        """Return the cells' values if there are any, and otherwise the population's as one row."""
        if self.cell_name in values:
            return values[self.cell_name]
        return values[self.intercept_name][None]

    def shift_values(self, rows: Array, deviations: Array) -> Any:
        """Apply `deviations` to the values in `rows`, which may be a single row."""
        return self.distribution.shift_values(
            rows, deviations.reshape(len(deviations), *rows.shape[1:])
        )

    def get_coordinates(self, state: DensityState) -> Any:
        """Return the population's coordinates, around which the sampler centres the effects."""
        location, scale = state.priors[self.intercept_name]
        return location + scale * state.coordinates[self.intercept_name]

    def to_deviations(
        self, coordinates: Array, sizes: DimensionSizes, state: DensityState | None = None
    ) -> Any:
        """Convert coordinates to deviations, in the sampler's basis if there is a `state`."""
        return coordinates

    def draw_deviations(self, draw: NormalSource, count: int, sizes: DimensionSizes) -> FloatArray:
        """Return `count` deviations whose coordinates are standard normal."""
        return draw(count, self.get_entry_count(sizes))

    def draw_intercepts(
        self, rng: np.random.Generator, priors: Mapping[str, Any], sizes: DimensionSizes, count: int
    ) -> FloatArray:
        """Return one row of the population's value, with a batch of `count` prior draws."""
        uniform = rng.random((1, *(sizes[dimension] for dimension in self.dims), count))
        return np.asarray(priors[self.intercept_name].compute_quantile(uniform))


@dataclass(frozen=True)
class LogLink(Link):
    """The link of a positive parameter that the likelihood reads as the logarithm `value_name`."""

    value_name: str = ""

    @property
    def cell_name(self) -> str:
        return self.value_name

    @property
    def cell_parameter(self) -> None:
        return None
