"""Quantities per choice, cell and alternative, evaluated at each of a fit's thinned draws."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy import sparse

from seulab.arrays import BoolArray, FloatArray, IntArray
from seulab.data.problems import Problems
from seulab.diagnostics import best_choices
from seulab.diagnostics.choice_scores import ChoiceScores, ScoreDesign
from seulab.diagnostics.predictive_checks import CheckCounter
from seulab.diagnostics.term_checks import list_term_checks, measure_term_checks
from seulab.inference.options import SamplingSettings
from seulab.model.posterior_spec import PosteriorSpec
lazy from seulab.model.simulation import simulate_choices

#: Thinning keeps draws x menu slots near this size, but retains at least `_MIN_DRAW_COUNT` draws.
_TARGET_SIZE = 8_000_000
_MIN_DRAW_COUNT = 100
#: `posterior.nc` has more: up to each of these numbers of draws, if they fit in its size.
_STORED_SIZES = {1000: 16_000_000, 400: 24_000_000}
#: The limits on one batch of evaluations: draws x menu slots, and draws, which take precedence.
_MAX_BATCH_SIZE = 500_000
_MIN_BATCH_DRAW_COUNT, _MAX_BATCH_DRAW_COUNT = 2, 500
#: At most this many batches are evaluated at a time, which bounds the memory.
_MAX_THREAD_COUNT = 4
#: The checks of omitted terms have exact moments at each draw, so they need fewer draws.
_MAX_SCORE_DRAW_COUNT = 200
#: Expected utilities are reported for this many alternatives per cell, the most often offered.
_MAX_REPORTED_ALTERNATIVES = 500
#: With many cells each has fewer, so that their total stays within this.
_MAX_REPORTED_ROWS = 50_000


class PointwiseDraws(NamedTuple):
    """Arrays whose last axis is over the thinned draws, chain by chain."""

    #: problems x draws, given the choices at any earlier showings of the same menu.
    log_likelihood: FloatArray
    #: problems x draws: the index, within its menu, of a choice sampled from the model.
    replicated: NDArray[np.integer]
    #: cells x draws: the mean probability of choosing a best alternative.
    best: FloatArray
    #: cells x draws: the same probability under uniform choice.
    chance: FloatArray
    #: cells x draws: alpha times the SD of eta over the alternatives offered.
    sharpness: FloatArray
    #: reported alternatives x some of the draws, in the order of `list_reported_alternatives`.
    eta: FloatArray
    #: 3 x groups x some of the draws, from `CheckCounter.count_successes`.
    check_counts: FloatArray
    #: checks x 5 x some of the draws, from `measure_term_checks`.
    term_statistics: FloatArray


def select_thinned_draws(slot_count: int, sampling: SamplingSettings) -> IntArray:
    """Return the evenly spaced indices of the draws to evaluate in each chain."""
    return _space_draws(max(_MIN_DRAW_COUNT, _TARGET_SIZE // slot_count), sampling)


def select_stored_draws(slot_count: int, sampling: SamplingSettings) -> IntArray:
    """Return the same for `posterior.nc`, whose group `posterior` is thinned alike."""
    counts = [min(count, size // slot_count) for count, size in _STORED_SIZES.items()]
    return _space_draws(max(*counts, _MIN_DRAW_COUNT, _TARGET_SIZE // slot_count), sampling)


def get_choice_dtype(problems: Problems) -> np.dtype[np.integer]:
    """Return the narrowest signed type that holds a choice's number within its menu."""
    return np.min_scalar_type(-int(problems.sizes.max()) - 1)


def _space_draws(draw_count: int, sampling: SamplingSettings) -> IntArray:
    draws_per_chain = min(math.ceil(draw_count / sampling.chains), sampling.draws)
    return np.linspace(0, sampling.draws - 1, draws_per_chain).astype(int)


def compute_batch_length(slot_count: int, draw_count: int) -> int:
    """Return the number of draws to evaluate at a time."""
    batch_length = max(_MAX_BATCH_SIZE // slot_count, _MIN_BATCH_DRAW_COUNT)
    return min(batch_length, _MAX_BATCH_DRAW_COUNT, draw_count)


def compute_pointwise_draws(
    posterior_spec: PosteriorSpec,
    chosen: IntArray,
    draws: FloatArray,
    rng: np.random.Generator,
    check_step: int = 1,
    cores: int = 1,
) -> PointwiseDraws:
    """Evaluate `draws` (parameters x draws) in batches. `rng` samples the replicated choices.

    The expected utilities and the checks use one batch in `check_step`. The result does not depend
    on `cores`.
    """
    problems, aggregation = posterior_spec.problems, posterior_spec.aggregation
    layout, draw_count = problems.slot_layout, draws.shape[1]
    chosen_slots = aggregation.get_chosen_slots(chosen)
    predict_conditionally = posterior_spec.build_predictor(chosen)
    offer_counts = _count_offers(posterior_spec)
    is_offered, is_reported = offer_counts[:, None] > 0, _select_most_offered(offer_counts)
    offer_weights = is_offered / is_offered.sum(axis=2, keepdims=True)
    problem_weights = 1 / np.bincount(problems.cell)[problems.cell]
    cell_means = sparse.csr_array((problem_weights, (problems.cell, np.arange(len(chosen)))))
    check_counter, term_checks = CheckCounter(posterior_spec), list_term_checks(posterior_spec)
    score_design = ScoreDesign(posterior_spec, chosen)
    score_step = math.ceil(draw_count / check_step / _MAX_SCORE_DRAW_COUNT)
    batch_length = compute_batch_length(len(problems.members), draw_count)

    def evaluate_batch(start: int, batch_rng: np.random.Generator) -> dict[str, np.ndarray]:
        length = min(batch_length, draw_count - start)
        # The last batch is padded, so that JAX compiles one shape.
        padded_draws = draws.take(range(start, start + batch_length), axis=1, mode="clip")
        values = posterior_spec.parameter_index.to_values(padded_draws)
        prediction = posterior_spec.predict(values)
        draw_uniform = partial[FloatArray](batch_rng.random, (batch_length, len(chosen)))
        replicated = simulate_choices(posterior_spec, prediction, draw_uniform(), draw_uniform)
        replicated, conditional = replicated[:length], prediction
        if prediction.copy_probabilities is not None:
            conditional = predict_conditionally(values)
        eta = prediction.eta[..., :length]
        probabilities, slot_eta = (
            layout.arrange_slots(array[:, :length], aggregation.slot)
            for array in (np.exp(prediction.log_probabilities), prediction.slot_eta)
        )
        is_best = best_choices.find_best_slots(slot_eta, layout)
        best, chance = best_choices.compute_best_choice_probabilities(
            probabilities, is_best, layout
        )
        eta_sd = np.sqrt(offer_weights @ (eta - offer_weights @ eta) ** 2)[:, 0]
        log_likelihood = conditional.log_probabilities.take(chosen_slots, axis=0)[:, :length]
        arrays = {
            # Fortran order is that of `posterior.nc`, in which the draws come first.
            "log_likelihood": log_likelihood.astype(np.float32, "F"),
            "replicated": replicated.astype(get_choice_dtype(problems)).T,
            "best": cell_means @ best.T,
            "chance": cell_means @ chance.T,
            "sharpness": np.exp(values["log_alpha"][:, :length]) * eta_sd,
        }
        if start // batch_length % check_step == 0:
            scored_draws = slice(0, length, score_step)
            scores = ChoiceScores(score_design, values, prediction, conditional, scored_draws)
            arrays["eta"] = eta[is_reported].astype(np.float32)
            arrays["check_counts"] = check_counter.count_successes(
                probabilities, is_best, chosen, replicated
            )
            arrays["term_statistics"] = measure_term_checks(term_checks, scores)
        return arrays

    starts = range(0, draw_count, batch_length)
    with ThreadPoolExecutor(min(cores, _MAX_THREAD_COUNT)) as executor:
        batches = list(executor.map(evaluate_batch, starts, rng.spawn(len(starts))))
    return PointwiseDraws._make(
        np.concatenate([batch.pop(name) for batch in batches if name in batch], axis=-1)
        for name in PointwiseDraws._fields
    )


def list_reported_alternatives(posterior_spec: PosteriorSpec) -> tuple[IntArray, IntArray]:
    """Return the cell index and the pool index of each row of `PointwiseDraws.eta`."""
    is_reported = _select_most_offered(_count_offers(posterior_spec))
    pool_indices = posterior_spec.aggregation.pool_index[:, : is_reported.shape[1]]
    return np.nonzero(is_reported)[0], pool_indices[is_reported]


def _count_offers(posterior_spec: PosteriorSpec) -> FloatArray:
    """Return how often each alternative is offered, as cells x alternatives."""
    menus = posterior_spec.aggregation.menus
    by_option = np.bincount(menus.slot_option, menus.repeats[menus.slot_menu], menus.offered.size)
    lottery_count = menus.lotteries.shape[1]
    alternative_count = menus.features.shape[1] + lottery_count
    # Where all-risky menus have their own sensitivity, each lottery has a second option.
    counts, all_risky_counts = np.split(
        by_option.reshape(menus.offered.shape), [alternative_count], axis=1
    )
    if all_risky_counts.size:
        counts[:, -lottery_count:] += all_risky_counts
    return counts.astype(float)


def _select_most_offered(offer_counts: FloatArray) -> BoolArray:
    """Return a mask of each cell's most often offered alternatives, within the two limits."""
    max_count = min(_MAX_REPORTED_ALTERNATIVES, _MAX_REPORTED_ROWS // len(offer_counts))
    ranks = np.argsort(-offer_counts, axis=1, kind="stable").argsort(axis=1)
    return (offer_counts > 0) & (ranks < max_count)
