"""The links of a posterior as the Stan program lays them out, with their priors and regressions.

The program concatenates the entries of all links, and the terms of all design matrices. An entry of
beta or delta is a coordinate in an orthonormal basis, so every entry has the same regression.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.linalg import helmert

from seulab.arrays import FloatArray, IntArray
from seulab.model import registry
from seulab.model.components.link import Link
from seulab.model.components.regression import Regression
from seulab.model.parameters import DimensionSizes, Parameter
from seulab.model.posterior_spec import PosteriorSpec

#: With this many choices from the median subject, centred effects on these links sample better.
_MIN_CENTRED_CHOICES = 100
_CENTRED_LINKS = ("alpha", "delta")


class StanLink(NamedTuple):
    """One link, and its indices in the program's arrays."""

    link: Link
    #: The parameter whose prior is normal on the link scale; None for beta and delta.
    intercept: Parameter | None
    regression: Regression
    entries: slice
    terms: slice
    #: The index of its first SD.
    sd_start: int


def list_stan_links(posterior_spec: PosteriorSpec) -> list[StanLink]:
    """Return the links that have entries in the program, in the registry's order."""
    spec, sizes = posterior_spec.spec, posterior_spec.sizes
    components = {link.name: component for component in spec.components for link in component.links}
    links, entry_end, term_end, sd_end = [], 0, 0, 0
    for name, link in registry.LINKS.items():
        if name not in components:
            continue
        names, regression = (name, link.intercept_name), spec.get_regression(name)
        parameters = (p for p in components[name].parameters if p.prior and p.name in names)
        intercept, width = next(parameters, None), link.get_entry_count(sizes)
        if not (width and (intercept or regression)):
            continue
        regression = regression or Regression(link)
        entries = slice(entry_end, entry_end + width)
        terms = slice(term_end, term_end + sizes.get(link.term_dimension, 0))
        links.append(StanLink(link, intercept, regression, entries, terms, sd_end))
        entry_end, term_end = entries.stop, terms.stop
        sd_end += len(regression.sd_parameters)
    return links


def build_deviation_matrix(link: Link, sizes: DimensionSizes) -> FloatArray:
    """Return the matrix that converts a link's entries in the program to its deviations."""
    if link.name not in ("beta", "delta"):
        return np.eye(link.get_entry_count(sizes))
    basis = helmert(sizes[link.dims[0]] + 1).T
    return np.kron(basis[1:] - basis[0], np.eye(link.get_entry_count(sizes) // basis.shape[1]))


def build_link_data(posterior_spec: PosteriorSpec) -> tuple[dict[str, Any], IntArray]:
    """Return the program's data on links and regressions, and each problem's row of `X`."""
    links, priors = list_stan_links(posterior_spec), dict(posterior_spec.priors)
    entry_count = links[-1].entries.stop
    widths, intercept_prior = dict.fromkeys(registry.LINKS, 0), np.zeros((2, entry_count))
    for link, intercept, _, entries, *_ in links:
        widths[link.name] = entries.stop - entries.start
        if intercept:
            prior = priors[intercept.name]
            intercept_prior[:, entries] = [[prior.location], [prior.scale]]
    bounded_names = [x.link.name for x in links if x.regression.bounds]
    row_data, problem_row = _build_rows(posterior_spec, links)
    data = {
        "link_count": len(widths),
        "width": list(widths.values()),
        "E": entry_count,
        "intercept_prior": intercept_prior,
        **_index_nonzero("free_intercept", intercept_prior[1]),
        "bounds": list(next((x.regression.bounds for x in links if x.regression.bounds), (1, 1))),
        "is_bounded": [int(name in bounded_names) for name in widths],
        **row_data,
        **_build_coefficient_data(posterior_spec, links),
        **_build_effect_data(posterior_spec, links),
    }
    return data, problem_row


def convert_links(
    posterior_spec: PosteriorSpec, variables: Mapping[str, FloatArray], values: dict[str, Any]
) -> None:
    """Add each link's parameters from Stan's `variables` to `values`, which has beta and delta."""
    for link, intercept, regression, entries, terms, sd_start in list_stan_links(posterior_spec):
        matrix = build_deviation_matrix(link, posterior_spec.sizes)
        if intercept:
            values |= intercept.constrain(variables["intercept"][entries], values)
        if terms.stop > terms.start:
            values[link.coefficient.name] = matrix @ variables["coefficient"][terms, entries]
        for index, parameter in enumerate(regression.sd_parameters, sd_start):
            values[parameter.name] = variables["effect_sd"][index]
        if regression.varies_by_cell:
            shifts = variables["cell_linked"][:, entries] - variables["intercept"][entries]
            values[link.cell_name] = regression.compute_cell_values(
                link.get_values(values), matrix @ shifts
            )


def _index_nonzero(name: str, array: FloatArray) -> dict[str, Any]:
    indices = np.flatnonzero(array) + 1
    return {f"{name}_count": len(indices), f"{name}_index": indices}


def _build_rows(
    posterior_spec: PosteriorSpec, links: list[StanLink]
) -> tuple[dict[str, Any], IntArray]:
    """Give each cell a row, and then each distinct cell and values of the trial-level terms."""
    problems, term_count = posterior_spec.problems, links[-1].terms.stop
    cell_values = np.zeros((problems.cell_count, term_count))
    trial_values: list[FloatArray] = []
    trial_terms: list[int] = []
    for link, *_, terms, _ in links:
        if matrix := posterior_spec.design_matrices.get(link.name):
            split = terms.start + matrix.cell_values.shape[1]
            cell_values[:, terms.start : split] = matrix.cell_values
            trial_values.append(matrix.trial_values)
            trial_terms += range(split, terms.stop)
    row_cell, problem_row, X = np.arange(problems.cell_count), problems.cell, cell_values
    if trial_terms:
        keys = np.column_stack([problems.cell, *trial_values])
        distinct, inverse = np.unique(keys, axis=0, return_inverse=True)
        row_cell = np.append(row_cell, distinct[:, 0].astype(int))
        problem_row, X = problems.cell_count + inverse.ravel(), cell_values[row_cell]
        X[problems.cell_count :, trial_terms] = distinct[:, 1:]
    subject_values = posterior_spec.blocks.average_cells(cell_values)
    return {
        "row_count": len(row_cell),
        "row_cell": row_cell + 1,
        "P": term_count,
        "X": X,
        "subject_count": len(subject_values),
        "row_subject": posterior_spec.cell_block[row_cell] + 1,
        "subject_X": subject_values,
    }, problem_row


def _build_coefficient_data(posterior_spec: PosteriorSpec, links: list[StanLink]) -> dict[str, Any]:
    term_count, entry_count = links[-1].terms.stop, links[-1].entries.stop
    location, scale = np.zeros((2, term_count, entry_count))
    factor = np.eye(term_count)
    for link, _, regression, entries, terms, _ in links:
        if not regression.has_terms:
            continue
        prior = getattr(posterior_spec.priors, link.coefficient.name)
        matrix = build_deviation_matrix(link, posterior_spec.sizes)
        location[terms, entries] = np.linalg.solve(matrix, np.full(len(matrix), prior.location))
        scale[terms, entries] = prior.scale
        correlation_factor = posterior_spec.design_matrices[link.name].correlation_factor
        if correlation_factor is not None:
            factor[terms, terms] = correlation_factor
        factor[terms, terms] *= prior.scale / link.deviation_sd
    return {
        "coefficient_location": location,
        "coefficient_factor": factor,
        **_index_nonzero("coefficient", scale.T),  # Stan's matrices are column-major.
    }


def _build_effect_data(posterior_spec: PosteriorSpec, links: list[StanLink]) -> dict[str, Any]:
    choice_counts = np.bincount(posterior_spec.cell_block[posterior_spec.problems.cell])
    is_informative = bool(np.median(choice_counts) >= _MIN_CENTRED_CHOICES)
    sd_priors = []
    effects: dict[str, list[tuple[int, int, bool]]] = {"subject": [], "interaction": []}
    for link, _, regression, entries, *_ in links:
        for level, parameter in zip(effects.values(), regression.sd_parameters, strict=False):
            prior = getattr(posterior_spec.priors, parameter.name)
            sd_priors.append((prior.location, prior.scale))
            is_centred = is_informative and link.name in _CENTRED_LINKS and not prior.is_fixed
            level += [
                (entry + 1, len(sd_priors), is_centred)
                for entry in range(entries.start, entries.stop)
            ]
    sd_prior = np.reshape(sd_priors, (-1, 2)).T
    data = {"sd_count": len(sd_priors), "sd_prior": sd_prior}
    for name, level in effects.items():
        entry, sd, _ = np.array(level, int).reshape(-1, 3).T
        data |= {f"{name}_width": len(level), f"{name}_entry": entry, f"{name}_sd": sd}
    centred = [int(is_centred) for *_, is_centred in effects["subject"]]
    return data | _index_nonzero("free_sd", sd_prior[1]) | {"centred": centred}
