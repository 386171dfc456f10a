"""Fit and score the models of a comparison on the workers, after the main fit."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from seulab.diagnostics.loo import ModelScore, Outcome
from seulab.model.builder import DataModel, FitSettings
from seulab.runtime import workers
from seulab.workflows.fit import comparison, schema
from seulab.workflows.fit.contents import FitContents
from seulab.workflows.fit.cross_validation import CrossValidation
from seulab.workflows.fit.progress import ProgressDisplay, submit_task
from seulab.workflows.fit.resources import get_sampler_options, is_large_fit, select_jax_config
from seulab.workflows.fit.result import FitResult
from seulab.workflows.fit.transfer import export_checkpoint
from seulab.workflows.fit.verdicts import list_verdicts


class ComparedModel(NamedTuple):
    """A model to score, and the source of its draws."""

    data_model: DataModel
    settings: FitSettings
    #: Its draws are loaded from this checkpoint if it exists, and are otherwise saved there.
    checkpoint_path: Path | None = None
    #: Its finished fit, which supplies the draws if there is no `checkpoint_path`.
    result: FitContents | None = None


def run_comparison(
    result: FitResult,
    models: Mapping[str, DataModel],
    settings: FitSettings,
    get_checkpoint_path: Callable[[DataModel], Path | None],
    cores: int,
    display: ProgressDisplay,
) -> FitResult:
    """Return `result` with the comparison of `models`, the first of which it is the fit of."""
    compared = {
        label: ComparedModel(model, settings, get_checkpoint_path(model), None if index else result)
        for index, (label, model) in enumerate(models.items())
    }
    table, subject_table, details = cross_validate_models(compared, cores, display)
    details["has_baseline"] = comparison.should_compare_free_values(settings)
    record = result.record | {schema.COMPARISON_KEY: details}
    return replace(result, record=record, comparison=table, subject_comparison=subject_table)


def cross_validate_models(
    models: Mapping[str, ComparedModel], cores: int, display: ProgressDisplay
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
    """Score `models`, refit where a verdict needs it, and return as `compare_models` does."""
    specs = {label: model.data_model.posterior_spec for label, model in models.items()}
    first_label, units = next(iter(models)), comparison.find_units(list(specs.values()))
    data = models[first_label].data_model.data
    validations = {
        label: CrossValidation(data_model.data.chosen, units, **get_sampler_options(options, cores))
        for label, (data_model, options, *_) in models.items()
    }
    configs = [select_jax_config(spec, cores) for spec in specs.values()]
    jax_config = max(configs, key=lambda config: config.thread_count)
    worker_count = cores // jax_config.thread_count
    if is_large_fit(specs[first_label]):
        worker_count = min(worker_count, len(models))

    with workers.open_pool(worker_count, jax_config) as pool:
        tasks, temporary_paths = {}, []
        for label, model in reversed([*models.items()]):  # The first needs no sampling.
            path = model.checkpoint_path
            if path is None and model.result is not None:
                temporary_paths.append(path := pool.create_temporary_path(".npz"))
                export_checkpoint(model.result, specs[label], path)
            tasks[label] = submit_task(pool, validations[label].score_model, specs[label], path)
        results = {
            label: display.wait_for_result(
                task, f"{'Sampling' if models[label].result is None else 'Scoring'} {label}"
            )
            for label, task in tasks.items()
        }
        scores: dict[str, ModelScore] = {label: results[label] for label in models}
        for path in temporary_paths:
            path.unlink(missing_ok=True)

        table, _, details = comparison.compare_models(scores, data, units)
        unsettled = _list_unsettled_models(table, first_label, details["subject_count"])
        tasks = {
            label: submit_task(pool, validations[label].refit_units, specs[label], scores[label])
            for label in models
            if label in unsettled
        }
        for label, task in tasks.items():
            title = f"Refitting {label} where Pareto k is high"
            scores[label] = display.wait_for_result(task, title)
    return comparison.compare_models(scores, data, units)


def _list_unsettled_models(table: pd.DataFrame, fitted_label: str, subject_count: int) -> set[str]:
    """Return the models of the verdicts that unreliable estimates could change."""
    return {
        label
        for verdict in list_verdicts(table, fitted_label, subject_count)
        if verdict.outcome == Outcome.UNRELIABLE
        for label in (verdict.ahead, verdict.behind)
    }
