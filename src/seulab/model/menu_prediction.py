"""Choice probabilities on new menus, at each of a fit's posterior draws. It runs in a worker."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from seulab.arrays import FloatArray, IntArray
from seulab.data.factors import Factor
from seulab.data.trials import Trials
from seulab.model.aggregation import Aggregation, aggregate_problems
from seulab.model.cell_effects import TargetCells, compute_target_values, draw_cell_variates
from seulab.model.new_menus import NewMenus
from seulab.model.posterior_spec import PosteriorSpec
lazy from seulab.model.prediction import compute_prediction

#: The limits on slots x draws: for the draws that are held at a time, and for one evaluation.
_MAX_CHUNK_SIZE, _MAX_BATCH_SIZE = 32_000_000, 500_000
_MAX_BATCH_DRAW_COUNT = 500


def iterate_chunks(
    posterior_spec: PosteriorSpec, menus: NewMenus, draws: FloatArray, seed: int
) -> Iterator[tuple[Callable[[], FloatArray], IntArray]]:
    """For consecutive chunks of `menus`, yield a function, and each slot's row in its result.

    `draws` is parameters x draws. The function returns distinct slots x draws of probabilities,
    which are marginal over any earlier showings.
    """
    draw_count = draws.shape[1]
    variates = draw_cell_variates(posterior_spec, draw_count, seed)
    chunk_numbers = menus.problems.starts // max(_MAX_CHUNK_SIZE // draw_count, 1)
    for number in np.unique(chunk_numbers):
        aggregation, cells = _aggregate_chunk(posterior_spec, menus, chunk_numbers == number)
        evaluate = partial(_evaluate_draws, posterior_spec, aggregation, cells, draws, variates)
        yield evaluate, aggregation.slot[:-2]


def _aggregate_chunk(
    posterior_spec: PosteriorSpec, menus: NewMenus, is_selected: np.ndarray
) -> tuple[Aggregation, TargetCells]:
    """Aggregate the selected problems, and a last one of two slots that is not reported.

    That one offers the fit's own alternatives, since a component needs some of the kind it reads.
    """
    problems, (cell, block, predictors) = menus.problems, menus.cells
    rows, is_selected_slot = np.flatnonzero(is_selected), is_selected[problems.slot_problem]
    rows = np.append(rows, rows[-1])
    keys = np.column_stack([array[rows] for array in (cell, block, *predictors.values())])
    _, first, inverse = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    first = rows[first]
    chunk = replace(
        problems,
        members=np.append(problems.members[is_selected_slot], [0, problems.R * bool(problems.S)]),
        sizes=np.append(problems.sizes[is_selected], 2),
        cell=inverse.ravel(),
        predictors=np.zeros((len(first), 0)),
        cell_names=tuple(map(str, range(len(first)))),
    )
    position: Factor | None = posterior_spec.trials.position
    if position:
        position = replace(position, indices=np.append(menus.position[is_selected_slot], [0, 0]))
    matrices = {
        name: replace(matrix, trial_values=menus.trial_predictors[name][rows])
        for name, matrix in posterior_spec.design_matrices.items()
    }
    return (
        aggregate_problems(chunk, posterior_spec.spec, Trials(position), matrices),
        TargetCells(cell[first], block[first], {k: v[first] for k, v in predictors.items()}),
    )


def _evaluate_draws(
    posterior_spec: PosteriorSpec,
    aggregation: Aggregation,
    cells: TargetCells,
    draws: FloatArray,
    variates: Mapping[str, FloatArray],
) -> FloatArray:
    menus, draw_count = aggregation.menus, draws.shape[1]
    width = max(len(menus.slot_menu), aggregation.pool_index.size, len(draws))
    length = min(max(_MAX_BATCH_SIZE // width, 2), _MAX_BATCH_DRAW_COUNT, draw_count)
    probabilities = np.empty((len(menus.slot_menu), draw_count), np.float32)
    for start in range(0, draw_count, length):
        # The last batch is padded, so that JAX compiles one shape.
        indices = np.minimum(np.arange(start, start + length), draw_count - 1)
        values = compute_target_values(
            posterior_spec,
            posterior_spec.parameter_index.to_values(draws[:, indices].astype(float)),
            cells,
            {name: array[..., indices] for name, array in variates.items()},
        )
        if not posterior_spec.D:  # The new lotteries may have more outcomes than the fit's.
            values = {**values, "beta": np.zeros((1, menus.lotteries.shape[-1], 0, length))}
        prediction = compute_prediction(posterior_spec.spec, values, menus)
        stored = probabilities[:, start : start + length]
        np.exp(prediction.log_probabilities[:, : stored.shape[1]], out=stored)
    return probabilities
