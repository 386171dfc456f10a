"""Fit each case's replicates in batches, and run the checks of `seulab fit` on each."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from analysis.check_power.scenarios import CASES, Case
from analysis.replicate_fitting import CHUNK_SIZE, fit_tables
from analysis.simulation_store import Simulation
from seulab import versions
from seulab.model.builder import DataModel, FitSettings, build_model
from seulab.model.table_reading import read_model_choices
from seulab.runtime import workers
from seulab.runtime.random_streams import create_rng
from seulab.workflows.fit.check_table import CHECK_VERSION, tabulate_checks
from seulab.workflows.fit.pointwise import compute_pointwise_draws
lazy from seulab.inference.retries import Fit

REPLICATE_COUNT = 200
#: The checks read this many draws of each fit.
DRAW_COUNT = 400
#: The stored name of a failure of any general check.
GENERAL = "general"


def list_simulations() -> list[Simulation]:
    """Return a simulation for each case."""
    return [
        Simulation(
            name,
            _describe_case(case),
            partial(check_replicates, case),
            REPLICATE_COUNT,
            CHUNK_SIZE,
            replicate_cost=len(case.scenario.design.trials),
        )
        for name, case in CASES.items()
    ]


def check_replicates(case: Case, replicates: range) -> pd.DataFrame:
    """Return a row per replicate: the causes checked, those that fail, and the effect found."""
    workers.evict_compiled_programs((case.scenario.design, case.model))
    settings = FitSettings.parse({"model": case.model})
    first_model = _build_replicate_model(case, settings, replicates[0])
    tables = ((number, case.scenario.simulate_table(number)) for number in replicates)
    rows = []
    for number, data_model, fit in fit_tables(first_model, settings, tables):
        checks = _run_checks(data_model, settings, fit, number)
        failures = checks[checks["fails"]].sort_values("p_value", kind="stable")["cause"]
        causes = [*failures[failures != ""].unique(), *[GENERAL] * any(failures == "")]
        targets = checks[checks["cause"].isin(case.causes)]
        rows.append(
            {
                "replicate": number,
                "status": fit.status,
                "causes": " ".join(checks["cause"].replace("", GENERAL).unique()),
                "failures": " ".join(causes),
                "effect": targets["effect"].iloc[0] if len(targets) else np.nan,
            }
        )
    return pd.DataFrame(rows).sort_values("replicate")


def _describe_case(case: Case) -> dict[str, Any]:
    settings = FitSettings.parse({"model": case.model})
    posterior_spec = _build_replicate_model(case, settings, 0).posterior_spec
    priors = sorted(posterior_spec.spec.prior_names)
    return {
        "scenario": asdict(case.scenario),
        "design": posterior_spec.problems.digest,
        "model": case.model,
        "causes": case.causes,
        "priors": {name: str(getattr(posterior_spec.priors, name)) for name in priors},
        "draws": DRAW_COUNT,
        "check_version": CHECK_VERSION,
        "sampler_version": versions.SAMPLER_VERSIONS[settings.engine],
    }


def _build_replicate_model(case: Case, settings: FitSettings, replicate: int) -> DataModel:
    table = case.scenario.simulate_table(replicate)
    return build_model(read_model_choices(table, settings), settings)


def _run_checks(
    data_model: DataModel, settings: FitSettings, fit: Fit, number: int
) -> pd.DataFrame:
    assert fit.draws is not None, fit.reason
    draws = fit.draws.reshape(len(fit.draws), -1)
    pointwise = compute_pointwise_draws(
        data_model.posterior_spec,
        data_model.data.chosen,
        draws[:, :: draws.shape[1] // DRAW_COUNT],
        create_rng(settings.seed, "replicated", number),
    )
    return tabulate_checks(data_model, settings, pointwise)
