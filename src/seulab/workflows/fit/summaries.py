"""Assemble a `FitResult` from the workers' draws."""

from typing import Any

import pandas as pd

from seulab.diagnostics.prior_sensitivity import compute_prior_sensitivity
from seulab.diagnostics.ratios import compute_log_ratios, list_unidentified_ratios
from seulab.diagnostics.ridges import find_ridges
from seulab.model.builder import DataModel, FitSettings
from seulab.workflows.fit import estimates, schema, subjects
from seulab.workflows.fit.certainty_equivalents import tabulate_certainty_equivalents
from seulab.workflows.fit.check_table import tabulate_checks
from seulab.workflows.fit.inference_data import build_inference_data
from seulab.workflows.fit.result import FitResult
from seulab.workflows.fit.sampling import PosteriorSample


def build_fit_result(
    data_model: DataModel,
    settings: FitSettings,
    sample: PosteriorSample,
    record: dict[str, Any],
) -> FitResult:
    """Summarise and check the sample of `data_model`. The result has no comparison."""
    fit, posterior_spec, level = sample.fit, data_model.posterior_spec, settings.level
    if consequence_names := data_model.data.consequence_names:
        record = record | {"consequence_names": list(consequence_names)}
    record = record | {
        "status": fit.status,
        "reason": fit.reason,
        "attempts": fit.attempts,
        "divergence_rate": fit.divergence_rate,
        "sampler": fit.sampler,
    }
    posterior = build_inference_data(data_model, sample)
    posterior.attrs.update(
        {key: record[key] for key in ("format", "format_version", "status", "sampler")}
    )
    draws = estimates.get_family_draws(posterior_spec, sample)
    log_ratios = compute_log_ratios(data_model, draws)
    ridges = [ridge.to_record() for ridge in find_ridges(posterior_spec, draws)]
    limits = record["limits"] = [*record["limits"], *ridges]
    record["unidentified_ratios"] = list_unidentified_ratios(
        data_model,
        log_ratios,
        {family for limit in limits for family in limit["affects"]},
        [cell for limit in limits for cell in limit.get("alpha_cells", ())],
    )
    if posterior_spec.spec.hierarchical and record["n_subjects"] > 1:
        record["population_alpha"] = subjects.estimate_population_alpha(
            posterior_spec, draws, level
        )

    assert fit.draws is not None
    prior_sensitivity = compute_prior_sensitivity(
        posterior_spec, fit.draws, log_ratios, sample.pointwise.sharpness, sample.thinned
    )

    tables = {
        "summary": estimates.tabulate_parameters(posterior_spec, sample, level),
        "priors": estimates.tabulate_priors(posterior_spec),
        "cells": estimates.tabulate_cells(data_model, draws, sample.pointwise, level),
        "utilities": estimates.tabulate_utilities(posterior_spec, draws, level),
        "alternatives": estimates.tabulate_alternatives(data_model, sample.pointwise, level),
        "ratios": estimates.tabulate_ratios(data_model, draws, log_ratios, level),
        "checks": tabulate_checks(data_model, settings, sample.pointwise),
        "sensitivity": prior_sensitivity,
        "comparison": pd.DataFrame(columns=["model"]),
        "subject_comparison": schema.TABLES["subject_comparison"].create_empty_table(),
        "subjects": subjects.tabulate_subjects(data_model, draws, level),
        "certainty_equivalents": tabulate_certainty_equivalents(data_model, draws, level),
        "effects": estimates.tabulate_effects(posterior_spec, draws, level),
    }
    tables = {name: schema.TABLES[name].select_columns(table) for name, table in tables.items()}
    return FitResult(record, posterior, **tables)
