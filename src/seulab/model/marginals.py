"""Each parameter's prior marginal: the baseline of every recovery metric."""

from typing import NamedTuple

import numpy as np

from seulab.arrays import FloatArray
from seulab.model.parameter_index import ParameterIndex
from seulab.model.parameters import LOG_LIKELIHOOD
from seulab.model.posterior_spec import PosteriorSpec


class Marginals(NamedTuple):
    """One value per row of a `ParameterIndex`; NaN where it is undefined or infinite."""

    mean: FloatArray
    sd: FloatArray
    q05: FloatArray
    q95: FloatArray


def compute_prior_marginals(
    posterior_spec: PosteriorSpec, parameter_index: ParameterIndex | None = None
) -> Marginals:
    """Return the prior mean, SD and central 90% interval of each row that the model reports.

    A study's `parameter_index` may have further rows, which the model's own estimate.
    """
    parameter_index = parameter_index or posterior_spec.parameter_index
    spec, sizes, priors_by_key = (
        posterior_spec.spec,
        posterior_spec.sizes,
        dict(posterior_spec.priors),
    )
    field_count = len(Marginals._fields)
    summaries: dict[str, FloatArray] = {LOG_LIKELIHOOD.name: np.full(field_count, np.nan)}
    for component in spec.get_free_components(sizes):
        for name in (parameter.name for parameter in component.parameters if parameter.prior):
            summaries[name] = priors_by_key[name].summarize()
        summaries |= component.compute_marginals(
            priors_by_key, sizes, posterior_spec.design_matrices
        )
    rows = [
        np.broadcast_to(summaries[family], (*shape, field_count)).reshape(-1, field_count)
        for family, shape in parameter_index.shapes.items()
    ]
    return Marginals(*np.concatenate(rows).T)
