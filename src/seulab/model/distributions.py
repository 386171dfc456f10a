"""The distributions that a prior can name, as in ``lognormal(0, 1)``.

Each is the image of a standard normal variable, so every scalar parameter is sampled on the same
scale, whatever its prior. They use `scipy.special`, since importing `scipy.stats` would add a tenth
to the time of a small study.
"""

import math
import re
import reprlib
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
lazy import jax
lazy from scipy import special

from seulab.arrays import Array, FloatArray

_CALL_PATTERN = re.compile(r"\s*([a-z_ -]+?)\s*\(([^,]+)(?:,([^,]+))?\)\s*")
#: The probabilities of the ends of a prior's central interval.
INTERVAL_PROBABILITIES = np.array([0.05, 0.95])
#: Enough for four digits at the largest scale that `parse` accepts.
_QUADRATURE_NODE_COUNT = 200


@dataclass(frozen=True)
class Distribution:
    """A distribution under which `apply_link` of the value is normal(`location`, `scale`)."""

    location: float
    scale: float
    name: ClassVar[str]
    #: The values that `is_valid_value` accepts, for error messages.
    support: ClassVar[str] = "finite"
    #: The scale on which `location` and `scale` are given, for error messages.
    link_name: ClassVar[str] = "log"

    def __str__(self) -> str:
        if self.is_fixed:
            return f"{self.invert_link(np.array(self.location)):.12g}"
        return f"{self.name}({self.location:.12g}, {self.scale:.12g})"

    @property
    def is_fixed(self) -> bool:
        """Whether all its mass is on one value."""
        return self.scale == 0

    @classmethod
    def from_value(cls, value: float) -> Self:
        """Return the distribution that is always `value`."""
        return cls(float(cls.apply_link(np.array(value))), 0.0)

    @classmethod
    def parse(cls, text: object) -> Self:
        """Parse text such as ``lognormal(0, 1)``, or raise `ValueError`."""
        if isinstance(text, Distribution):
            text = str(text)
        error = ValueError(f"expected {cls.name}(location, scale), got {reprlib.repr(text)}")
        if not isinstance(text, str) or len(text) > 100:
            raise error
        if "(" in text and ")" not in text:
            raise ValueError(f"{error}; inside [ ] or {{ }}, put a distribution in quotes")
        match = _CALL_PATTERN.fullmatch(text.lower().replace("\N{MINUS SIGN}", "-"))
        if not match or re.sub("[_ -]", "", match[1]) != cls.name.replace("-", ""):
            raise error
        try:
            arguments = [float(number) for number in match.groups()[1:] if number]
        except ValueError:
            raise error from None
        if len(arguments) == 1 and cls is HalfNormal:
            arguments.insert(0, 0.0)
        if len(arguments) != 2:
            raise error
        prior = cls(*arguments)
        if not (abs(prior.location) <= 10 and 1e-4 <= prior.scale <= 5):
            raise ValueError(
                f"{prior} needs a location from -10 to 10 and a scale from 0.0001 to 5; "
                f"both are on the {cls.link_name} scale"
            )
        if cls is HalfNormal and prior.location:
            raise ValueError(f"{prior} needs a location of 0")
        return prior

    @staticmethod
    def is_valid_value(value: float) -> bool:
        """Return whether a parameter may be fixed at `value`."""
        return True

    @staticmethod
    def apply_link(value: FloatArray) -> FloatArray:
        """Map a value to the scale of `location` and `scale`."""
        return value

    @staticmethod
    def invert_link(linked: Array) -> Array:
        """Undo `apply_link`, on a NumPy or JAX array."""
        return linked

    @staticmethod
    def shift_values(value: Array, deviation: Array) -> Array:
        """Return the value whose linked value is higher by `deviation`."""
        return value + deviation

    @staticmethod
    def standardize(coordinate: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return a sampler coordinate's (linked value - location) / scale, and its log density."""
        return coordinate, -(coordinate**2) / 2

    def compute_quantile(self, probability: FloatArray) -> FloatArray:
        """Return the inverse CDF."""
        return np.asarray(self.invert_link(self.location + self.scale * special.ndtri(probability)))

    def compute_log_density(self, value: FloatArray) -> FloatArray:
        """Return the log density of the value itself, not of its link. It must not be fixed."""
        z = (self.apply_link(value) - self.location) / self.scale
        return np.asarray(-(z**2) / 2 - math.log(self.scale * math.sqrt(2 * math.pi)))

    def compute_moments(self) -> tuple[float, float]:
        """Return the mean and SD, by Gauss-Hermite quadrature."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(_QUADRATURE_NODE_COUNT)
        values = np.asarray(self.invert_link(self.location + self.scale * nodes))
        mean = np.average(values, weights=weights)
        return float(mean), math.sqrt(np.average((values - mean) ** 2, weights=weights))

    def summarize(self) -> FloatArray:
        """Return the mean, SD, and 5% and 95% points."""
        return np.array([*self.compute_moments(), *self.compute_quantile(INTERVAL_PROBABILITIES)])


class Normal(Distribution):
    """The normal distribution."""

    name = "normal"

    def compute_moments(self) -> tuple[float, float]:
        return self.location, self.scale


class LogNormal(Distribution):
    """The distribution whose logarithm is normal."""

    name, support = "lognormal", "positive"

    @staticmethod
    def is_valid_value(value: float) -> bool:
        return value > 0

    @staticmethod
    def apply_link(value: FloatArray) -> FloatArray:
        return np.log(value)

    @staticmethod
    def invert_link(linked: Array) -> Array:
        return linked.__array_namespace__().exp(linked)

    @staticmethod
    def shift_values(value: Array, deviation: Array) -> Array:
        return value * deviation.__array_namespace__().exp(deviation)

    def compute_log_density(self, value: FloatArray) -> FloatArray:
        return super().compute_log_density(value) - np.log(value)

    @property
    def log(self) -> Normal:
        """The distribution of the logarithm."""
        return Normal(self.location, self.scale)


class LogitNormal(Distribution):
    """The distribution of a probability whose log odds are normal."""

    name, support, link_name = "logit-normal", "at least 0 and below 1", "logit"

    @staticmethod
    def is_valid_value(value: float) -> bool:
        return 0 <= value < 1

    @staticmethod
    def apply_link(value: FloatArray) -> FloatArray:
        return special.logit(value)

    @staticmethod
    def invert_link(linked: Array) -> Array:
        return special.expit(linked) if isinstance(linked, np.ndarray) else jax.nn.sigmoid(linked)

    @staticmethod
    def shift_values(value: Array, deviation: Array) -> Array:
        weight = LogNormal.shift_values(value, deviation)
        return weight / (1 - value + weight)

    def compute_log_density(self, value: FloatArray) -> FloatArray:
        value = np.clip(value, 1e-38, 1 - 2.0**-25)  # A single-precision draw may round to an end.
        return super().compute_log_density(value) - np.log(value * (1 - value))


class HalfNormal(Distribution):
    """The positive half of a normal distribution around zero."""

    name, support = "half-normal", "positive"

    @staticmethod
    def is_valid_value(value: float) -> bool:
        return value >= 0

    @staticmethod
    def standardize(coordinate: jax.Array) -> tuple[jax.Array, jax.Array]:
        score = jax.nn.softplus(coordinate)  # Unlike exp, it leaves the upper tail normal.
        return score, jax.nn.log_sigmoid(coordinate) - score**2 / 2

    def compute_log_density(self, value: FloatArray) -> FloatArray:
        return super().compute_log_density(value) + math.log(2)

    def compute_quantile(self, probability: FloatArray) -> FloatArray:
        return super().compute_quantile((1 + probability) / 2)

    def compute_moments(self) -> tuple[float, float]:
        mean = self.location + self.scale * math.sqrt(2 / math.pi)
        return mean, self.scale * math.sqrt(1 - 2 / math.pi)
