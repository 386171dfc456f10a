"""The design on which identifiability is checked: each condition's subjects form one cell.

Partial pooling lets subjects inform each other, so what their choices must identify is the
population's parameters. Those of one subject may rest on the population, as in a survey panel.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from seulab.arrays import BoolArray, IntArray
from seulab.data.design_matrix import DesignMatrix
from seulab.data.factors import CONDITION, TABLE_SEPARATOR
from seulab.data.problems import Problems
from seulab.data.trials import Trials
from seulab.model.components.regression import Regression
from seulab.model.posterior_spec import PosteriorSpec


class PooledDesign(NamedTuple):
    """A model whose parameters are each global, or independent between its cells."""

    posterior_spec: PosteriorSpec
    #: The index among its cells of each original cell.
    cell_group: IntArray


class _DerivedProblems(Problems):
    """Problems whose arrays come from valid ones, so that their features need no copy or check."""

    def __post_init__(self) -> None:
        pass


def pool_subjects(posterior_spec: PosteriorSpec) -> PooledDesign:
    """Merge the cells that differ only by random effects, unless each has an independent beta.

    Terms that read earlier showings are removed. The first showings identify the choice
    probabilities without them, and the agreement of the later ones identifies those terms.
    """
    spec, problems = posterior_spec.spec, posterior_spec.problems
    is_pooled = not spec.cell_beta and any(r.has_subject_effects for r in spec.regressions)
    cell_group, names = np.arange(problems.cell_count), problems.cell_names
    if is_pooled:
        cell_group, names = _group_cells(posterior_spec)
    terms = [term for term in spec.terms if not term.reads_history]
    if terms == spec.terms and not spec.regressions:  # This reuses its aggregation.
        return PooledDesign(posterior_spec, cell_group)
    spec = spec._replace(include=tuple(term.name for term in terms))
    regressions, matrices = [], {}
    for regression in (c for c in spec.components if isinstance(c, Regression)):
        link, matrix = regression.link, posterior_spec.design_matrices[regression.link.name]
        is_local = regression.varies_by_cell and len(names) > 1
        if is_pooled and link.name != "alpha":
            is_local &= regression.has_cell_terms
        if link.name == "beta" and is_local:
            spec, is_local = spec._replace(cell_beta=True), False
        if is_local or regression.has_trial_terms:
            regressions.append(Regression(link, False, regression.has_trial_terms, is_local))
            start = matrix.cell_values.shape[1]
            matrices[link.name] = DesignMatrix(
                matrix.terms[start:],
                np.zeros((len(names), 0)),
                matrix.trial_values,
                matrix.scales[start:],
            )
    fixed = spec.fixed + ("alpha",) * ("gamma0" in spec.fixed and len(names) == 1)
    pooled_spec = PosteriorSpec(
        spec._replace(regressions=tuple(regressions), fixed=fixed),
        posterior_spec.priors,
        _build_problems(
            problems, problems.members, problems.sizes, cell_group[problems.cell], names
        ),
        Trials(posterior_spec.trials.position),
        matrices,
    )
    return PooledDesign(pooled_spec, cell_group)


def select_problems(pooled_spec: PosteriorSpec, mask: BoolArray) -> PosteriorSpec:
    """Return a pooled design on the problems in `mask`, without any cells after their last."""
    problems, position = pooled_spec.problems, pooled_spec.trials.position
    slots, cell = np.flatnonzero(mask[problems.slot_problem]), problems.cell[mask]
    names = problems.cell_names[: cell.max() + 1]
    return replace(
        pooled_spec,
        problems=_build_problems(
            problems, problems.members[slots], problems.sizes[mask], cell, names
        ),
        trials=Trials(position and position.select_units(slots)),
        design_matrices={
            name: replace(
                matrix,
                cell_values=matrix.cell_values[: len(names)],
                trial_values=matrix.trial_values[mask],
            )
            for name, matrix in pooled_spec.design_matrices.items()
        },
    )


def _build_problems(
    pool: Problems, members: IntArray, sizes: IntArray, cell: IntArray, names: tuple[str, ...]
) -> Problems:
    predictors = np.zeros((len(names), 0))
    return _DerivedProblems(
        pool.features,
        pool.lotteries,
        members,
        sizes,
        cell,
        predictors,
        cell_names=names,
        amounts=pool.amounts,
        ambiguity=pool.ambiguity,
    )


def _group_cells(posterior_spec: PosteriorSpec) -> tuple[IntArray, tuple[str, ...]]:
    """Group the cells by condition, and by any factor in the formulas of delta and beta."""
    problems = posterior_spec.problems
    condition = problems.get_factor(CONDITION)
    labels = (
        [[name] for name in condition.labels] if condition else [[] for _ in problems.cell_names]
    )
    for name in ("delta", "beta"):
        if matrix := posterior_spec.design_matrices.get(name):
            for term, values in zip(matrix.terms, matrix.cell_values.T, strict=False):
                if term.level is not None and term.variable != CONDITION:
                    for cell in np.flatnonzero(values > 0):
                        labels[cell].append(term.name)
    names = [
        TABLE_SEPARATOR.join(dict.fromkeys(parts)) or "the reference level" for parts in labels
    ]
    indices = {name: index for index, name in enumerate(dict.fromkeys(names))}
    return np.array([indices[name] for name in names]), tuple(indices)
