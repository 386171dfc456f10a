"""A fit as a tree of groups in ArviZ's layout."""

from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr

from seulab.arrays import FloatArray
from seulab.diagnostics.loo import sum_by_unit
from seulab.model.builder import DataModel
from seulab.model.parameter_index import ParameterIndex
from seulab.model.parameters import get_first_index
from seulab.workflows.fit.prior_draws import compute_log_priors
from seulab.workflows.fit.sampling import PosteriorSample
from seulab.workflows.fit.schema import UNTHINNED_PREFIX

_SAMPLE_DIMENSIONS = "chain", "draw"


def build_inference_data(data_model: DataModel, sample: PosteriorSample) -> xr.DataTree:
    """Gather the draws.

    ArviZ needs the same draws in every group. So where the pointwise groups are thinned, the
    posterior is too, and the groups with `UNTHINNED_PREFIX` have every draw.
    """
    data, posterior_spec = data_model.data, data_model.posterior_spec
    fit, pointwise, parameter_index = sample.fit, sample.pointwise, posterior_spec.parameter_index
    assert fit.draws is not None
    _, chain_count, draw_count = fit.draws.shape
    labels = _list_labels(data_model)
    all_samples = {"chain": np.arange(chain_count), "draw": np.arange(draw_count)}
    groups = {
        "posterior": _build_parameter_group(parameter_index, fit.draws, all_samples, labels),
        "sample_stats": xr.Dataset({"diverging": (_SAMPLE_DIMENSIONS, fit.divergent)}, all_samples),
    }
    draws = fit.draws
    if len(sample.thinned) < draw_count:
        draws, unthinned = draws[:, :, sample.thinned], dict(groups)
        groups = {name: group.isel(draw=sample.thinned) for name, group in unthinned.items()}
        groups |= {UNTHINNED_PREFIX + name: group for name, group in unthinned.items()}
    samples = all_samples | {"draw": sample.thinned}

    def build_group(dimension: str, **arrays: np.ndarray) -> xr.Dataset:
        """Each array is entries x chains x draws, or has those last two axes merged."""
        shaped = {k: array.reshape(len(array), chain_count, -1) for k, array in arrays.items()}
        variables = {
            name: ((*_SAMPLE_DIMENSIONS, dimension), np.moveaxis(array, 0, -1))
            for name, array in shaped.items()
        }
        first_draws = sample.thinned[: next(iter(shaped.values())).shape[-1]]
        return xr.Dataset(variables, samples | {"draw": first_draws, dimension: labels[dimension]})

    ids = {role: ("choice", column.to_numpy(object)) for role, column in data.problem_ids.items()}
    unit, log_likelihood = "choice", pointwise.log_likelihood
    if any(term.reads_history for term in posterior_spec.spec.terms):
        # Leaving out one of several dependent showings would leak its choice through the others.
        unit, menus = "subject_menu", posterior_spec.repeats.group
        log_likelihood, ids[unit] = sum_by_unit(log_likelihood, menus), ("choice", menus + 1)
        labels[unit] = np.arange(1, len(log_likelihood) + 1)
    families = parameter_index.unstack(draws.reshape(len(draws), -1))
    log_priors = {
        name: (_SAMPLE_DIMENSIONS, density.reshape(chain_count, -1))
        for name, density in compute_log_priors(posterior_spec, families).items()
    }
    rows = {"choice": labels["choice"]}
    groups |= {
        "log_likelihood": build_group(unit, chosen=log_likelihood),
        "log_prior": xr.Dataset(log_priors, samples),
        "posterior_predictive": build_group("choice", chosen=pointwise.replicated + 1),
        "prior": _build_parameter_group(parameter_index, sample.prior.draws, samples, labels),
        "prior_predictive": build_group("choice", chosen=sample.prior.chosen + 1),
        "measures": build_group("cell", best=pointwise.best, sharpness=pointwise.sharpness),
        "observed_data": xr.Dataset({"chosen": ("choice", data.chosen + 1)}, rows),
        "constant_data": xr.Dataset(ids | {"menu_size": ("choice", data.problems.sizes)}, rows),
    }
    return xr.DataTree.from_dict(groups)


def _build_parameter_group(
    parameter_index: ParameterIndex,
    draws: FloatArray,
    samples: dict[str, Any],
    labels: dict[str, Any],
) -> xr.Dataset:
    """Split `draws`, which is parameters x chains x draws, into a variable per family."""
    arrays, parameters = parameter_index.unstack(draws), parameter_index.parameters
    variables = {
        p.name: ((*_SAMPLE_DIMENSIONS, *p.dims), np.moveaxis(arrays[p.name], (-2, -1), (0, 1)))
        for p in parameters
    }
    return xr.Dataset(variables, samples | {d: labels[d] for p in parameters for d in p.dims})


def _list_labels(data_model: DataModel) -> dict[str, Any]:
    """Return each dimension's coordinates: names where the table has any, and else numbers."""
    data, posterior_spec = data_model.data, data_model.posterior_spec
    labels: dict[str, Any] = {
        dimension: np.arange(size) + get_first_index(dimension)
        for dimension, size in posterior_spec.sizes.items()
    }
    labels |= {
        "cell": list(data.problems.cell_names),
        "feature": list(data.feature_names),
        "choice": np.arange(1, len(data.chosen) + 1),
    }
    amounts = data.problems.distinct_amounts
    names = list(data.consequence_names) or [f"{amount:z.15g}" for amount in amounts[:100]]
    if len(names) == data.problems.K:
        steps = [f"{worse} to {better}" for worse, better in pairwise(names)]
        labels |= {"consequence": names, "contrast": names[1:]}
        labels |= {"increment": steps, "increment_contrast": steps[1:]}
    if data.position:
        labels["position"] = list(data.position.levels[1:])
    for name, matrix in posterior_spec.design_matrices.items():
        regression = posterior_spec.spec.get_regression(name)
        assert regression
        labels[regression.link.term_dimension] = list(matrix.names)
    return labels
