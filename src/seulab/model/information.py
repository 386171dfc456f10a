"""Fisher information: the covariance of the score of a design's choices."""

import jax
import numpy as np

from seulab.arrays import BoolArray, FloatArray, IntArray
from seulab.model.jacobian import Coordinates, differentiate_log_probabilities
from seulab.model.parameters import ParameterValues
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.simulation import simulate_choices
from seulab.runtime.random_streams import create_rng

#: A coordinate has no information if the SD of its score is below this fraction of the largest.
_MIN_RELATIVE_SCORE_SD = 1e-7
#: The number of simulated histories of repeated menus: in all, and at a time.
HISTORY_COUNT, _HISTORY_BATCH_SIZE = 256, 32


def compute_categorical_information(expected_counts: FloatArray, scores: FloatArray) -> FloatArray:
    """Return the information of categorical choices, as ... x columns x columns.

    `expected_counts` is ... x outcomes: the probabilities, for a single choice. `scores` is
    ... x outcomes x columns: the gradient of each outcome's log probability.
    """
    return (expected_counts[..., None] * scores).mT @ scores


def build_coordinates(posterior_spec: PosteriorSpec) -> Coordinates:
    """Return the rows and columns of the Fisher information of `posterior_spec`."""
    term_counts = {
        r.link.term_dimension: posterior_spec.design_matrices[r.link.name].trial_values.shape[1]
        for r in posterior_spec.spec.regressions
    }
    return Coordinates.build(posterior_spec.spec, {**posterior_spec.sizes, **term_counts})


def compute_fisher_information(
    posterior_spec: PosteriorSpec, values: ParameterValues
) -> FloatArray:
    """Return each cell's expected information at `values`, which has a batch of one draw.

    The result is cells x columns x columns, with each coordinate in units of its prior SD. If
    choices depend on earlier showings, it is the mean over simulated histories of the information
    of each choice given its history.
    """
    if posterior_spec.aggregation.menus.history is None:
        return _compute_conditional_information(posterior_spec, values, None)
    rng, shape = (
        create_rng(0, "histories"),
        (_HISTORY_BATCH_SIZE, len(posterior_spec.problems.sizes)),
    )
    values = {name: array.repeat(_HISTORY_BATCH_SIZE, axis=-1) for name, array in values.items()}
    prediction, matrices = posterior_spec.predict(values), []
    for _ in range(HISTORY_COUNT // _HISTORY_BATCH_SIZE):
        chosen = simulate_choices(
            posterior_spec, prediction, rng.random(shape), lambda: rng.random(shape)
        )
        previous_counts = np.column_stack([posterior_spec.count_choices(c)[1] for c in chosen])
        matrices.append(_compute_conditional_information(posterior_spec, values, previous_counts))
    return np.asarray(np.mean(matrices, axis=0))


def _compute_conditional_information(
    posterior_spec: PosteriorSpec, values: ParameterValues, previous_counts: IntArray | None
) -> FloatArray:
    """Return each cell's information given `previous_counts`, averaged over the batch."""
    coordinates, menus = build_coordinates(posterior_spec), posterior_spec.aggregation.menus
    with jax.enable_x64(True):
        arrays = differentiate_log_probabilities(
            coordinates, coordinates.build_point(values), menus, previous_counts
        )
    log_probabilities, scores = (np.asarray(array).swapaxes(0, 1) for array in arrays)
    scores = scores * coordinates.compute_prior_scales(posterior_spec.priors)
    expected_counts = menus.repeats[menus.slot_menu] * np.exp(log_probabilities)
    cell_ends = np.searchsorted(menus.menu_cell[menus.slot_menu], range(1, len(menus.offered)))
    cells = zip(*(np.split(a, cell_ends, axis=1) for a in (expected_counts, scores)), strict=True)
    return np.array([compute_categorical_information(*cell).mean(axis=0) for cell in cells])


def compute_unconfounded_fraction(information: FloatArray, is_target: BoolArray) -> float:
    """Return the smallest fraction of the targets' information left by the nuisance coordinates.

    It is the smallest eigenvalue of the Schur complement, with `information` scaled to a unit
    diagonal. It is 0 if a change in the nuisance coordinates can cancel a change in the targets.
    """
    score_sds = np.sqrt(np.diag(information))
    is_informed = score_sds > _MIN_RELATIVE_SCORE_SD * score_sds.max()
    if not is_informed[is_target].all():
        return 0.0
    score_sds = score_sds[is_informed]
    correlation = information[np.ix_(is_informed, is_informed)] / np.outer(score_sds, score_sds)
    targets, nuisance = is_target[is_informed], ~is_target[is_informed]
    cross = correlation[np.ix_(targets, nuisance)]
    inverse = np.linalg.pinv(correlation[np.ix_(nuisance, nuisance)], rcond=1e-12, hermitian=True)
    schur_complement = correlation[np.ix_(targets, targets)] - cross @ inverse @ cross.T
    return float(max(np.linalg.eigvalsh(schur_complement)[0], 0))
