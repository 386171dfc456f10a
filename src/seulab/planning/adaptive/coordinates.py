"""`SubjectCoordinates`: one subject's free parameters as an unconstrained vector."""

import numpy as np
lazy from scipy import special
lazy from scipy.linalg import helmert

from seulab.arrays import FloatArray
from seulab.model.parameters import ParameterValues
from seulab.model.posterior_spec import PosteriorSpec


class SubjectCoordinates:
    """Each parameter on its link scale, delta's isometric log ratios, and the entries of beta.

    Points are coordinates x draws. The class is also the study's prior on them.
    """

    def __init__(self, posterior_spec: PosteriorSpec) -> None:
        spec, sizes, priors = posterior_spec.spec, posterior_spec.sizes, posterior_spec.priors
        self._parameters = [p for p in spec.get_parameters(sizes) if p.prior]
        self._beta_shape = 1, sizes["consequence"], sizes["feature"]
        self._basis = helmert(sizes["increment"])
        self._fixed_delta, self._concentration = priors.delta, priors.delta_concentration
        self._priors = {p.name: getattr(priors, p.name) for p in self._parameters}
        self._sizes = {p.name: p.get_size(sizes) for p in self._parameters}
        normals = [
            (name, prior.location, prior.scale)
            for name, prior in self._priors.items()
            for _ in range(self._sizes[name] * (not prior.is_fixed))
        ]
        normals += [("beta", 0, priors.beta_sd)] * (sizes["consequence"] * sizes["feature"])
        ratio_count = len(self._basis) * (priors.delta is None)
        #: The parameter to which each coordinate belongs. Those of delta are last.
        self.families = np.array([name for name, _, _ in normals] + ["delta"] * ratio_count, str)
        self._locations, self._scales = np.reshape([n[1:] for n in normals], (-1, 2)).T[..., None]

    @property
    def names(self) -> list[str]:
        """The parameters that have coordinates."""
        return list(dict.fromkeys(self.families.tolist()))

    def to_values(self, points: FloatArray) -> ParameterValues:
        """Return the values that the likelihood reads."""
        count, values = points.shape[1], dict[str, FloatArray]()
        for parameter in self._parameters:
            linked, prior = points[self.families == parameter.name], self._priors[parameter.name]
            if prior.is_fixed:
                linked = np.full((self._sizes[parameter.name], count), prior.location)
            values |= parameter.constrain(linked, values)
        if self._fixed_delta is None:
            weights = special.softmax(self._basis.T @ points[len(self._scales) :], axis=0)
        else:
            weights = np.outer(self._fixed_delta, np.ones(count)) / sum(self._fixed_delta)
        beta = points[self.families == "beta"].reshape(*self._beta_shape, count)
        return values | {"delta": weights, "beta": beta}

    def from_values(self, values: ParameterValues) -> FloatArray:
        """Undo `to_values`."""
        count = values["log_alpha"].shape[-1]
        linked = [
            prior.apply_link(p.derive(values) if p.derive else values[p.name])
            for p in self._parameters
            if not (prior := self._priors[p.name]).is_fixed
        ]
        linked += [values["beta"]] if "beta" in self.families else []
        if "delta" in self.families:
            linked.append(self._basis @ np.log(np.maximum(values["delta"], 1e-300)))
        return np.concatenate([np.reshape(array, (-1, count)) for array in linked])

    def draw(self, rng: np.random.Generator, count: int) -> FloatArray:
        """Return `count` points from the prior."""
        points = self._locations + self._scales * rng.standard_normal((len(self._scales), count))
        if "delta" not in self.families:
            return np.asarray(points)
        weights = rng.gamma(self._concentration, size=(self._basis.shape[1], count))
        return np.concatenate([points, self._basis @ np.log(np.maximum(weights, 1e-300))])

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        """Return the log prior of each point, up to a constant."""
        normal, ratios = np.split(points, [len(self._scales)])
        density = -(((normal - self._locations) / self._scales) ** 2).sum(axis=0) / 2
        if len(ratios):  # The Jacobian adds 1 to each exponent of the Dirichlet density.
            log_delta = special.log_softmax(self._basis.T @ ratios, axis=0)
            density += self._concentration * log_delta.sum(axis=0)
        return np.asarray(density)
