"""Simulate replicates, fit them, and compare each posterior with its truth."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from seulab.arrays import FloatArray, IntArray
from seulab.diagnostics import scoring_kernels
from seulab.inference.protocol import Dataset, Sampler
from seulab.inference.retries import Fit, fit_datasets
from seulab.model.samplers import build_sampler
from seulab.runtime.random_streams import create_rng
from seulab.studies.replicate_fits import RANKED_DRAW_COUNT, Estimates, ReplicateFits
from seulab.studies.simulation import simulate_replicates
from seulab.studies.study import Study


def simulate_and_fit(
    study: Study, replicate_numbers: Sequence[int], sampler: Sampler | None = None
) -> Iterator[tuple[int, FloatArray, Fit]]:
    """Yield each replicate's number, true values and fit, in order of completion.

    `sampler` defaults to that of the study's engine.
    """
    posterior_spec = study.posterior_spec
    truths, datasets = {}, []
    for replicate in simulate_replicates(study, replicate_numbers):
        truths[replicate.number] = study.parameter_index.stack(replicate.truth)[:, 0]
        counts = posterior_spec.count_choices(replicate.chosen)
        datasets.append(Dataset(counts, study.seed, replicate.number))
    if sampler is None:
        sampler = build_sampler(
            study.engine, posterior_spec, study, proposals_per_draw=study.proposals_per_draw
        )
    fits = fit_datasets(sampler, datasets, posterior_spec.parameter_index, study.max_attempts)
    for dataset, fit in fits:
        yield dataset.number, truths[dataset.number], fit


def fit_replicates(
    study: Study,
    replicate_numbers: Sequence[int],
    sampler: Sampler | None = None,
    on_fit: Callable[[], object] = lambda: None,
) -> ReplicateFits:
    """Simulate, fit and score the replicates, calling `on_fit` after each fit."""
    fitted_rows = _find_fitted_rows(study)
    fits = (
        (number, fit, compute_estimates(study, number, fit, truth, fitted_rows))
        for number, truth, fit in simulate_and_fit(study, replicate_numbers, sampler)
    )
    return ReplicateFits.from_fits(fits, replicate_numbers, len(fitted_rows), on_fit)


def _find_fitted_rows(study: Study) -> IntArray:
    """Return the fit's row for each parameter of `study`.

    If the truths have a delta per cell and the fit does not, `delta[k]` estimates each
    `delta_cell[c,k]`.
    """
    rows = {name: row for row, name in enumerate(study.posterior_spec.parameter_index.names)}
    return np.array(
        [
            rows[name] if name in rows else rows[f"delta[{name.partition(',')[2]}"]
            for name in study.parameter_index.names
        ]
    )


def compute_estimates(
    study: Study, replicate_number: int, fit: Fit, truth: FloatArray, fitted_rows: IntArray
) -> Estimates:
    """Return the summary of `fit`, the ranks of `truth`, and the correlations with delta[1]."""
    if fit.draws is None or fit.summary is None:
        return Estimates(truth=truth)
    parameter_index = study.posterior_spec.parameter_index
    draws, sd = fit.draws.reshape(len(fit.draws), -1), fit.summary.sd
    correlation = None
    if "delta" in parameter_index.shapes and sd[row := parameter_index.names.index("delta[1]")]:
        covariance = scoring_kernels.compute_covariances(draws, fit.summary.mean, row)
        correlation = (covariance / sd[row] / np.where(sd > 0, sd, np.nan))[fitted_rows]
    # Compare at the precision of the draws, so that values that round to equal count as ties.
    rank, tie_count = scoring_kernels.compute_ranks(
        draws, fitted_rows, truth.astype(draws.dtype), RANKED_DRAW_COUNT
    )
    if tie_count.any():
        rank += create_rng(study.seed, "ties", replicate_number).integers(tie_count + 1)
    return Estimates(np.array(fit.summary)[:, fitted_rows], truth, rank, correlation)
