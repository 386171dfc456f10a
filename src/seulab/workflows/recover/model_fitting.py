"""Simulate from each model of a comparison, fit all of them, and score each fit as `fit` does."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from seulab.arrays import IntArray
from seulab.data.cell_layout import CellLayout
from seulab.diagnostics.loo import ModelScore, Outcome, tabulate_loo
from seulab.errors import SeulabError
from seulab.inference.options import FAILED, OK, UNCONVERGED
from seulab.studies import block_scheduler
from seulab.studies.model_comparison import ModelComparison
from seulab.studies.replicate_scores import CLEAR, UNCLEAR, UNRELIABLE, ReplicateScores
from seulab.workflows.fit.comparison import find_units
from seulab.workflows.fit.cross_validation import CrossValidation
from seulab.workflows.fit.verdicts import Verdict, list_verdicts
lazy from seulab.inference.protocol import Dataset
lazy from seulab.inference.retries import fit_datasets
lazy from seulab.model.samplers import build_sampler
lazy from seulab.studies.simulation import simulate_replicates

_VERDICT_NAMES = {
    Outcome.CLEAR: CLEAR,
    Outcome.UNCLEAR: UNCLEAR,
    Outcome.UNRELIABLE: UNRELIABLE,
    None: UNCONVERGED,
}


def score_blocks(
    comparison: ModelComparison,
    checkpoint_directory: Path,
    cores: int,
    *,
    replicate_numbers: range | None = None,
    pool_size: int | None = None,
    title: str | None = None,
) -> ReplicateScores:
    """Score the replicates that have no checkpoint, and return all. See `fit_blocks`.

    `replicate_numbers` defaults to every replicate of `comparison`.
    """
    studies = comparison.studies.values()
    blocks = block_scheduler.fit_blocks(
        max(studies, key=lambda study: study.parameter_index.size),
        replicate_numbers or range(1, comparison.replicates + 1),
        checkpoint_directory,
        cores,
        pool_size=pool_size,
        title=title,
        fit_replicates=partial(score_replicates, comparison),
        block_type=ReplicateScores,
        fits_per_replicate=len(studies) ** 2,
    )
    scores = ReplicateScores.join(list(blocks))
    if OK not in scores.status:
        raise SeulabError(f"every replicate had a failed fit. One reported: {scores.reason[0]}")
    return scores


def find_comparison_units(comparison: ModelComparison) -> IntArray:
    """Return each problem's unit of leave-one-out, which all models share."""
    return find_units([study.posterior_spec for study in comparison.studies.values()])


def score_replicates(
    comparison: ModelComparison,
    replicate_numbers: Sequence[int],
    on_fit: Callable[[], object] = lambda: None,
) -> ReplicateScores:
    """Simulate, fit and score `replicate_numbers` in a worker, calling `on_fit` after each fit."""
    studies, own = comparison.studies, comparison.study
    units, model_count = find_comparison_units(comparison), len(studies)
    # Each pair of replicate and true model has its own number, and so its own sampler stream.
    validations = {
        replicate.number * model_count + true_index: CrossValidation(
            replicate.chosen, units, own.engine, own, own.seed, cores=1
        )
        for true_index, study in enumerate(studies.values())
        for replicate in simulate_replicates(study, replicate_numbers)
    }
    scores: dict[int, dict[str, ModelScore]] = {number: {} for number in validations}
    reasons = dict.fromkeys(replicate_numbers, "")
    for label, study in studies.items():
        posterior_spec = study.posterior_spec
        datasets = [
            Dataset(posterior_spec.count_choices(validation.chosen), study.seed, number)
            for number, validation in validations.items()
        ]
        sampler = build_sampler(study.engine, posterior_spec, study)
        for dataset, fit in fit_datasets(
            sampler, datasets, posterior_spec.parameter_index, study.max_attempts
        ):
            if fit.status == FAILED:
                reasons[dataset.number // model_count] = fit.reason
                zeros = np.zeros(units.max() + 1)
                score = ModelScore(zeros + np.nan, zeros, status=FAILED)
            else:
                score = validations[dataset.number].score_fit(posterior_spec, fit)
            scores[dataset.number][label] = score
            on_fit()
    numbers = (n * model_count + index for n in replicate_numbers for index in range(model_count))
    tables, verdicts = zip(
        *(_compare_scores(comparison, validations[number], scores[number]) for number in numbers),
        strict=True,
    )

    def stack_column(name: str) -> np.ndarray:
        values = np.array([table[name].tolist() for table in tables])
        return values.reshape(-1, model_count, model_count)

    return ReplicateScores(
        np.array(replicate_numbers),
        np.array(list(reasons.values())),
        np.reshape(verdicts, (-1, model_count)),
        *map(stack_column, ("status", "elpd", "difference_se")),
    )


def _compare_scores(
    comparison: ModelComparison, validation: CrossValidation, scores: dict[str, ModelScore]
) -> tuple[pd.DataFrame, str]:
    """Return one data set's table, in the order of `scores`, and the verdict on its best two."""
    design, own_label = comparison.study.design, next(iter(scores))
    first_problems = np.unique(validation.units, return_index=True)[1]
    subjects = CellLayout.find(design).subject[design.cell[first_problems]]

    def compare_best_models() -> tuple[pd.DataFrame, Verdict]:
        table = tabulate_loo(scores, own_label, subjects)
        verdict = list_verdicts(table, own_label, int(subjects.max()) + 1)[0]
        return table.set_index("model").loc[list(scores)], verdict

    table, verdict = compare_best_models()
    if FAILED in table["status"].tolist():
        return table, FAILED
    if verdict.outcome == Outcome.UNRELIABLE:
        for label in (verdict.ahead, verdict.behind):
            posterior_spec = comparison.studies[label].posterior_spec
            scores[label] = validation.refit_units(posterior_spec, scores[label])
        table, verdict = compare_best_models()
    return table, _VERDICT_NAMES[verdict.outcome]
