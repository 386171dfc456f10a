"""The priors and regressions of a model, as a linear mixed model for each cell's coordinates."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert

from seulab.arrays import FloatArray, IntArray
from seulab.inference.mixed_model import MIN_SD, MixedModel
from seulab.model.components.link import Link
from seulab.model.distributions import Distribution, HalfNormal, Normal
from seulab.model.information import build_coordinates
from seulab.model.jacobian import Coordinates
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.utilities import compute_delta_scale


class LinearStructure(NamedTuple):
    """A `MixedModel` whose parameters are `coordinates`, and the meaning of its indices."""

    coordinates: Coordinates
    model: MixedModel
    #: By the name of a block of `coordinates`: its parameters, and their intercepts' coefficients.
    parameters: dict[str, IntArray]
    intercepts: dict[str, IntArray]
    #: By link and index of a cell-level term: its coefficients.
    coefficients: dict[tuple[str, int], IntArray]
    #: The name of each variance component's SD.
    sd_names: list[str]


def build_linear_structure(posterior_spec: PosteriorSpec) -> LinearStructure:
    """Describe `posterior_spec`. Coefficients are independent, and delta's prior is normal."""
    spec, priors, blocks = posterior_spec.spec, posterior_spec.priors, posterior_spec.blocks
    coordinates = build_coordinates(posterior_spec)
    # A fixed parameter has a narrow prior here, so that it needs no other case.
    coordinates = coordinates._replace(spec=coordinates.spec._replace(fixed=()))
    block_count, row_count = blocks.mask.shape
    parameters: dict[str, IntArray] = {}
    intercepts, coefficients, sd_names = {}, {}, []
    global_columns: list[FloatArray] = []
    local_columns: list[FloatArray] = []
    locations: list[float] = []
    scales: list[float] = []
    components: list[int] = []
    sd_priors: list[Distribution] = []

    def get_columns(name: str, weights: FloatArray) -> list[FloatArray]:
        """Return blocks x rows x parameters for each entry of `name`, times the rows' `weights`."""
        units = np.eye(coordinates.size)[parameters[name]]
        return [(blocks.mask * weights)[..., None] * unit for unit in units]

    def add_coefficients(
        name: str, weights: FloatArray, location: FloatArray | float, scale: float
    ) -> IntArray:
        indices = len(global_columns) + np.arange(len(parameters[name]))
        global_columns.extend(get_columns(name, weights))
        locations.extend(np.broadcast_to(location, len(indices)))
        scales.extend([max(scale, MIN_SD)] * len(indices))
        return indices

    def add_effects(name: str, row_weights: FloatArray, sd_name: str, prior: Distribution) -> None:
        local_columns.extend(column for row in row_weights for column in get_columns(name, row))
        components.extend([len(sd_priors)] * (len(local_columns) - len(components)))
        sd_priors.append(prior)
        sd_names.append(sd_name)

    start, ones = 0, np.ones((block_count, row_count))
    for name, count in coordinates.blocks:
        parameters[name], start = start + np.arange(count), start + count
        intercept_prior = _get_intercept_prior(posterior_spec, name)
        intercepts[name] = add_coefficients(name, ones, *intercept_prior)
        if name == "beta" and spec.cell_beta:
            add_effects(name, np.eye(row_count), "beta_sd", HalfNormal(priors.beta_sd, 0))
        if (regression := spec.get_regression(name)) is None:
            continue
        link: Link = regression.link
        prior: Normal = getattr(priors, link.coefficient.name)
        for index, values in enumerate(posterior_spec.design_matrices[name].cell_values.T):
            coefficients[name, index] = add_coefficients(
                name, blocks.to_rows(values), prior.location, prior.scale / link.deviation_sd
            )
        levels = np.ones((1, row_count)), np.eye(row_count)
        for sd, row_weights in zip(regression.sd_parameters, levels, strict=False):
            add_effects(name, row_weights, sd.name, getattr(priors, sd.name))

    def stack_columns(columns: list[FloatArray]) -> FloatArray:
        shape = len(columns), block_count, row_count, coordinates.size
        return np.ascontiguousarray(np.moveaxis(np.reshape(columns, shape), 0, -1))

    model = MixedModel(
        stack_columns(global_columns),
        stack_columns(local_columns),
        np.array(locations),
        np.array(scales),
        np.array(components, int),
        np.array([max(prior.scale, prior.location, MIN_SD) for prior in sd_priors]),
        np.array([prior.is_fixed for prior in sd_priors], bool),
    )
    return LinearStructure(coordinates, model, parameters, intercepts, coefficients, sd_names)


def _get_intercept_prior(
    posterior_spec: PosteriorSpec, name: str
) -> tuple[FloatArray | float, float]:
    """Return the location and scale of the population's value of the coordinates `name`."""
    spec, priors = posterior_spec.spec, posterior_spec.priors
    if name == "beta":
        return 0, 0 if spec.cell_beta else priors.beta_sd
    if name == "delta" and priors.delta is not None:
        return helmert(len(priors.delta)) @ np.log(priors.delta), 0
    if name == "delta":
        return 0, compute_delta_scale(priors.delta_concentration)
    prior = getattr(priors, "gamma0" if name == "alpha" and spec.hierarchical else name)
    return prior.location, prior.scale
