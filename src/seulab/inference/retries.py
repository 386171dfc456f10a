"""Run a sampler's retry schedule on each data set until its fit converges."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from seulab.arrays import BoolArray, FloatArray
from seulab.inference.convergence import DEFAULT_CRITERIA, Criteria, check_convergence
from seulab.inference.options import FAILED, OK, UNCONVERGED
from seulab.inference.progress import emit_event
from seulab.inference.protocol import Dataset, Draws, Sampler
from seulab.inference.summary import Summarizer, Summary, summarize_draws

#: Above this R-hat, doubling the chains rarely converges, so an optional stage is skipped.
_MAX_EXTENDABLE_RHAT = 1.05


class ReportedParameters(Protocol):
    """The scalar parameters that a fit reports. `ParameterIndex` implements this."""

    @property
    def names(self) -> Sequence[str]:
        """The name of each scalar parameter."""

    @property
    def fixed_rows(self) -> Sequence[int]:
        """The indices of the parameters that are constant by design."""

    def stack(self, values: Mapping[str, FloatArray], /) -> FloatArray:
        """Convert `Draws.values` to parameters x draws, in the order of `names`."""


class Fit(NamedTuple):
    """The result of all attempts on one data set. A failed fit has no draws or summary."""

    status: str
    attempts: int
    #: parameters x chains x draws, in the order of `ReportedParameters.names`.
    draws: FloatArray | None = None
    summary: Summary | None = None
    divergent: BoolArray | None = None
    divergence_rate: float = np.nan
    #: Why the fit is unconverged or failed; empty if its status is `OK`.
    reason: str = ""
    #: As in `Draws`; empty and NaN for a failed fit.
    sampler: str = ""
    pareto_k: float = np.nan


def fit_datasets(
    sampler: Sampler,
    datasets: Sequence[Dataset],
    parameter_index: ReportedParameters,
    max_attempts: int | None = None,
    *,
    summarizer: Summarizer = summarize_draws,
    criteria: Criteria = DEFAULT_CRITERIA,
) -> Iterator[tuple[Dataset, Fit]]:
    """Yield each data set with its fit, once that converges or the retry schedule ends.

    `max_attempts` truncates the schedule. For the `summarizer` of a single fit, see
    `select_summarizer`.
    """
    stage_count = min(sampler.attempts, max_attempts or sampler.attempts)
    queues: list[list[Dataset]] = [list(datasets), *([] for _ in range(stage_count - 1))]
    unconverged_draws: dict[int, Draws] = {}
    for stage, queue in enumerate(queues):
        for dataset, draws in sampler.sample(queue, stage) if queue else ():
            next_is_optional = isinstance(draws, Draws) and draws.next_is_optional
            previous = unconverged_draws.pop(dataset.number, None)
            if previous and isinstance(draws, Draws) and draws.continues:
                draws = _concatenate_draws(previous, draws)
            fit = _build_fit(draws, parameter_index, stage + 1, summarizer, criteria)
            if fit.status == FAILED and previous:
                draws = previous
                fit = _build_fit(draws, parameter_index, stage + 1, summarizer, criteria)
            if fit.status == OK or stage + 1 == stage_count:
                yield dataset, fit
                continue
            emit_event("retry", fit.reason)
            skips_stage = (
                next_is_optional
                and fit.summary is not None
                and bool((fit.summary.rhat > _MAX_EXTENDABLE_RHAT).any())
            )
            queues[min(stage + 1 + skips_stage, stage_count - 1)].append(dataset)
            if isinstance(draws, Draws) and fit.status != FAILED:
                unconverged_draws[dataset.number] = draws


def _concatenate_draws(first: Draws, second: Draws) -> Draws:
    """Concatenate two consecutive runs of the same chains, and thin the result by 2."""
    chain_count, draw_count = first.divergent.shape

    def concatenate_runs(*runs: FloatArray) -> FloatArray:
        thinned = [run.reshape(*run.shape[:-1], chain_count, draw_count)[..., 1::2] for run in runs]
        return np.concatenate(thinned, axis=-1).reshape(runs[0].shape)

    divergent = np.hstack([first.divergent, second.divergent]).reshape(chain_count, draw_count, 2)
    return Draws(
        {name: concatenate_runs(run, second.values[name]) for name, run in first.values.items()},
        divergent.any(axis=2),
        (first.divergence_rate + second.divergence_rate) / 2,
        sampler=second.sampler,
    )


def _build_fit(
    draws: Draws | str,
    parameter_index: ReportedParameters,
    attempt_count: int,
    summarizer: Summarizer,
    criteria: Criteria,
) -> Fit:
    """Summarize `draws` and check their convergence. A string is the sampler's error message."""
    if isinstance(draws, str):
        return Fit(FAILED, attempt_count, reason=draws)
    stacked = parameter_index.stack(draws.values).reshape(-1, *draws.divergent.shape)
    if not np.isfinite(stacked).all():
        return Fit(FAILED, attempt_count, reason="some draws are not finite")
    summary = summarizer(stacked)
    reason = check_convergence(
        summary, draws.divergence_rate, parameter_index.names, parameter_index.fixed_rows, criteria
    )
    return Fit(
        UNCONVERGED if reason else OK,
        attempt_count,
        stacked,
        summary,
        draws.divergent,
        draws.divergence_rate,
        reason,
        draws.sampler,
        draws.pareto_k,
    )
