"""Fit each scenario's replicates with the model that `seulab fit` builds for their table."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from analysis.replicate_fitting import CHUNK_SIZE, fit_tables
from analysis.safe_defaults.generation import Scenario
from analysis.safe_defaults.scenarios import SCENARIOS
from analysis.simulation_store import Simulation
from seulab import versions
from seulab.arrays import FloatArray
from seulab.data.readers.dispatch import read_choices
from seulab.diagnostics.ratios import compute_log_ratios
from seulab.model.builder import DataModel, FitSettings, build_model
from seulab.runtime import workers
from seulab.studies.keys import compute_digest
lazy from seulab.inference.retries import Fit

MODELS = ("preset", "default")
_DEFAULT_REPLICATE_COUNT = 200
#: The coverage under lapses is within one standard error of its target at the default count.
_REPLICATE_COUNTS = {"lapses": 1000}
_QUANTILES = {"q05": 0.05, "q50": 0.5, "q95": 0.95}


def list_simulations() -> list[Simulation]:
    """Return a simulation for each scenario and model, named as in ``lapses-default``."""
    simulations = []
    for name, scenario in SCENARIOS.items():
        for model in MODELS:
            settings = select_settings(scenario, model)
            simulations.append(
                Simulation(
                    f"{name}-{model}",
                    describe_fits(scenario, settings),
                    partial(fit_replicates, scenario, settings),
                    _REPLICATE_COUNTS.get(name, _DEFAULT_REPLICATE_COUNT),
                    CHUNK_SIZE,
                    replicate_cost=len(scenario.design.trials),
                )
            )
    return simulations


def select_settings(scenario: Scenario, model: str) -> FitSettings:
    """Return the options of `fit`. The preset is the simplest that suits the design."""
    design = scenario.design
    options: dict[str, Any] = {"predictors": ["age"]} if design.has_age else {}
    if model == "preset":
        options["model"] = "h_m01" if design.subject_count * design.condition_count > 1 else "m_1"
    return FitSettings.parse(options)


def build_replicate_model(scenario: Scenario, settings: FitSettings, replicate: int) -> DataModel:
    """Simulate a replicate's table, and read it as `fit` does."""
    table = scenario.simulate_table(replicate)
    return build_model(read_choices(table, settings.get_reader_options()), settings)


def describe_fits(scenario: Scenario, settings: FitSettings) -> dict[str, Any]:
    """Return what determines the posteriors. Each term and effect of the model has a prior."""
    posterior_spec = build_replicate_model(scenario, settings, 0).posterior_spec
    table = scenario.simulate_table(0)
    return {
        "scenario": asdict(scenario),
        "first_table": compute_digest(table.to_dict("list")),
        "priors": {
            name: str(getattr(posterior_spec.priors, name))
            for name in sorted(posterior_spec.spec.prior_names)
        },
        **settings.model_dump(include={"model", "chains", "draws", "max_attempts", "seed"}),
        "sampler_version": versions.SAMPLER_VERSIONS[settings.engine],
    }


def fit_replicates(scenario: Scenario, settings: FitSettings, replicates: range) -> pd.DataFrame:
    """Return a row per replicate and estimand, with quantiles on the log scale."""
    workers.evict_compiled_programs((scenario, settings.model))
    data_model = build_replicate_model(scenario, settings, replicates[0])
    tables = ((number, scenario.simulate_table(number)) for number in replicates)
    rows = [
        {"replicate": number, "status": fit.status, "attempts": fit.attempts}
        | {"estimand": estimand}
        | dict(zip(_QUANTILES, np.quantile(draws, list(_QUANTILES.values())).tolist(), strict=True))
        for number, _, fit in fit_tables(data_model, settings, tables)
        for estimand, draws in _select_estimands(data_model, fit)
    ]
    return pd.DataFrame(rows).sort_values("replicate", kind="stable")


def _select_estimands(data_model: DataModel, fit: Fit) -> Iterator[tuple[str, FloatArray]]:
    """Yield the draws of each log ratio to condition A, or without conditions of log alpha.

    A failed fit has NaN for each.
    """
    parameter_index = data_model.posterior_spec.parameter_index
    rows = np.full((parameter_index.size, 1), np.nan) if fit.draws is None else fit.draws
    draws = parameter_index.unstack(rows)
    log_ratios = compute_log_ratios(data_model, draws)
    for label, log_ratio in log_ratios.items():
        if label.endswith(" of age"):
            yield "age", log_ratio
        elif label.endswith(" / A"):
            yield label, log_ratio
    if not log_ratios:
        yield "alpha", draws["gamma0" if "gamma0" in draws else "log_alpha"]
