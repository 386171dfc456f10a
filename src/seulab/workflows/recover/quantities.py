"""The quantities that a fit reports, as functions of its parameters, for recovery to score."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np

from seulab.arrays import FloatArray
from seulab.diagnostics.ratios import compute_log_ratios
from seulab.model import registry
from seulab.model.builder import DataModel
from seulab.model.components.sensitivity import ALPHA_LINK
from seulab.model.parameter_index import get_family
from seulab.workflows.fit.subjects import compute_subject_draws

type QuantityKind = Literal["population", "subject", "ratio", "effect"]
type _Draws = Mapping[str, FloatArray]

#: The quantities that are scored on the log scale, where their errors are of comparable size.
_SENSITIVITY_NAMES = "alpha", "omega"


class Quantity(NamedTuple):
    """One reported number, or one for each subject."""

    kind: QuantityKind
    parameter: str
    #: The label of a ratio, or an effect's term.
    term: str
    #: Whether the overall verdict depends on it. Nuisance parameters and SDs are not primary.
    is_primary: bool
    #: 1 x draws, or subjects x draws.
    values: FloatArray


def compute_quantities(data_model: DataModel, rows: FloatArray) -> list[Quantity]:
    """Return the quantities of the parameters x draws in `rows`."""
    draws = data_model.posterior_spec.parameter_index.unstack(rows)
    log_ratios = compute_log_ratios(data_model, draws)
    return [
        *_iterate_values("population", data_model, _select_population(data_model, draws)),
        *_iterate_sds(data_model, draws),
        *(q for q in _iterate_values("subject", data_model, draws) if len(q.values) > 1),
        *(Quantity("ratio", "log_ratio", term, True, x[None]) for term, x in log_ratios.items()),
        *_iterate_effects(data_model, draws),
    ]


def _select_population(data_model: DataModel, draws: _Draws) -> dict[str, FloatArray]:
    """Return `draws` without the cells' values, and with alpha at the mean of its predictors."""
    population = {name: array for name, array in draws.items() if not name.endswith("_cell")}
    if data_model.posterior_spec.spec.hierarchical:
        means = data_model.posterior_spec.design_matrices["alpha"].cell_values.mean(axis=0)
        shift = means @ draws["gamma"][: len(means)] if len(means) else 0
        population["alpha"] = np.exp(draws[ALPHA_LINK.intercept_name] + shift)
    return population


def _iterate_values(kind: QuantityKind, data_model: DataModel, draws: _Draws) -> Iterator[Quantity]:
    nuisance_names = tuple(term.name for term in registry.CHOICE_TERMS)
    for name, values in compute_subject_draws(data_model, draws):
        if name in _SENSITIVITY_NAMES:
            yield Quantity(kind, f"log_{name}", "", True, np.log(values))
        else:
            yield Quantity(kind, name, "", not name.startswith(nuisance_names), values)


def _iterate_sds(data_model: DataModel, draws: _Draws) -> Iterator[Quantity]:
    for regression in data_model.posterior_spec.spec.regressions:
        for name in (sd.name for sd in regression.sd_parameters if sd.name in draws):
            yield Quantity("population", name, "", False, draws[name][None])


def _iterate_effects(data_model: DataModel, draws: _Draws) -> Iterator[Quantity]:
    """Yield each coefficient per original unit. Those of alpha are primary through the ratios."""
    posterior_spec = data_model.posterior_spec
    index = posterior_spec.parameter_index
    primary_names = {formula.parameter for formula in data_model.model.formula} - {"alpha"}
    for link in (regression.link for regression in posterior_spec.spec.regressions):
        if (coefficients := draws.get(link.coefficient.name)) is None:
            continue
        matrix = posterior_spec.design_matrices[link.name]
        entries = coefficients.reshape(len(matrix.terms), -1, coefficients.shape[-1])
        # As in `effects.csv`, a parameter has indices only if it has several entries.
        row_names = [name for name in index.names if get_family(name) == link.coefficient.name]
        names = [f"{link.name}[{name.partition(',')[2]}" for name in row_names[: entries.shape[1]]]
        for term, scale, rows in zip(matrix.names, matrix.scales, entries, strict=True):
            for name, row in zip(names if len(names) > 1 else [link.name], rows, strict=True):
                yield Quantity("effect", name, term, link.name in primary_names, row[None] / scale)
