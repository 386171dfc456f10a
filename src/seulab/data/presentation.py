"""The order and positions in which a design's problems are presented."""

from collections.abc import Mapping

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from seulab.arrays import IntArray
from seulab.data.factors import Factor
from seulab.data.problems import Problems
from seulab.data.trials import POSITION, TRIAL, Trials, Variable
from seulab.runtime.random_streams import create_rng


def build_trials(
    design: Problems, seed: int, further_variables: Mapping[str, Variable] = frozendict()
) -> Trials:
    """Shuffle each cell's problems, and counterbalance the positions of their alternatives."""
    rng = create_rng(seed, "trials")
    order = np.lexsort((rng.random(len(design.sizes)), design.cell))
    trial = np.empty(len(order))
    trial[order] = np.arange(len(order)) - np.searchsorted(design.cell[order], design.cell[order])
    levels = tuple(str(number) for number in range(1, design.sizes.max() + 1))
    variables: dict[str, Variable] = {
        term.name: values[design.cell]
        for term, values in zip(design.predictor_terms, design.predictors.T, strict=True)
        if term.level is None
    }
    variables |= {factor.name: factor.select_units(design.cell) for factor in design.factors}
    variables.pop("", None)
    position = Factor(POSITION, levels, _assign_positions(design, order, rng))
    return Trials(position, {**further_variables, **variables, TRIAL: trial + 1})


def _assign_positions(design: Problems, order: IntArray, rng: np.random.Generator) -> IntArray:
    """Return each slot's position: the one that its alternative has had least often so far.

    Positions are counted separately for each menu size, and ties are broken at random.
    """
    positions = np.empty_like(design.members)
    counts = {size: np.zeros((design.R + design.S, size)) for size in np.unique(design.sizes)}
    for problem in order:
        size = design.sizes[problem]
        slots = slice(design.starts[problem], design.starts[problem] + size)
        members = design.members[slots]
        _, positions[slots] = linear_sum_assignment(
            counts[size][members] + rng.random((size, size)) / size
        )
        counts[size][members, positions[slots]] += 1
    return positions
