"""A fit's tables of estimates, labelled with the names in the user's table."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from seulab.arrays import FloatArray
from seulab.diagnostics.ratios import compute_log_ratios_to_typical
from seulab.intervals import DEFAULT_LEVEL, get_stored_quantiles
from seulab.model import curves
from seulab.model.builder import DataModel
from seulab.model.marginals import compute_prior_marginals
from seulab.model.parameters import LOG_LIKELIHOOD, get_first_index
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.utilities import to_utilities
from seulab.workflows.fit import schema
from seulab.workflows.fit.pointwise import PointwiseDraws, list_reported_alternatives
from seulab.workflows.fit.sampling import PosteriorSample

#: Log ratios are clipped to this, above which their exponentials would overflow.
_MAX_LOG_RATIO = 700
#: The table of power utilities has at most this many amounts, evenly spaced in rank.
_MAX_AMOUNT_COUNT = 250
#: Draws are sorted in chunks of about this many values, which limits the size of the copy.
_CHUNK_SIZE = 2_000_000


def get_family_draws(
    posterior_spec: PosteriorSpec, sample: PosteriorSample
) -> dict[str, FloatArray]:
    """Return each parameter family's draws, with the chains concatenated on the last axis."""
    draws = sample.fit.draws
    assert draws is not None
    return posterior_spec.parameter_index.unstack(draws.reshape(len(draws), -1))


def compute_intervals(
    draws: FloatArray, prefix: str = "", *, level: float = DEFAULT_LEVEL
) -> dict[str, FloatArray]:
    """Return the quantiles of `draws` (rows x draws) that are stored at `level`, by column name."""
    rows, quantiles = draws.reshape(-1, draws.shape[-1]), get_stored_quantiles(level)
    # NumPy's vectorised sort is faster than the selection in `quantile`, which then does little.
    chunks = [
        np.quantile(np.sort(chunk), list(quantiles.values()), axis=1, overwrite_input=True)
        for chunk in np.array_split(rows, 1 + rows.size // _CHUNK_SIZE)
    ]
    names = [prefix + name for name in quantiles]
    return dict(zip(names, np.hstack(chunks).astype(float), strict=True))


def tabulate_parameters(
    posterior_spec: PosteriorSpec, sample: PosteriorSample, level: float
) -> pd.DataFrame:
    """Return a row of posterior summaries per parameter."""
    summary, draws = sample.fit.summary, sample.fit.draws
    assert summary is not None
    assert draws is not None
    is_stored = level == DEFAULT_LEVEL
    return pd.DataFrame(
        {
            "parameter": posterior_spec.parameter_index.names,
            **({} if is_stored else compute_intervals(draws.reshape(len(draws), -1), level=level)),
            "mean": summary.mean,
            "sd": summary.sd,
            "q05": summary.q05,
            "q50": summary.q50,
            "q95": summary.q95,
            "rhat": summary.rhat,
            "ess_bulk": summary.ess_bulk,
            "ess_tail": summary.ess_tail,
        }
    )


def tabulate_priors(posterior_spec: PosteriorSpec) -> pd.DataFrame:
    """Return a row of prior summaries per parameter. The log-likelihood has none."""
    parameter_index = posterior_spec.parameter_index
    prior = compute_prior_marginals(posterior_spec)
    table = pd.DataFrame(
        {
            "parameter": parameter_index.names,
            "mean": prior.mean,
            "sd": prior.sd,
            "q05": prior.q05,
            "q95": prior.q95,
        }
    )
    return table[table["parameter"] != LOG_LIKELIHOOD.name].reset_index(drop=True)


def tabulate_cells(
    data_model: DataModel, draws: Mapping[str, FloatArray], pointwise: PointwiseDraws, level: float
) -> pd.DataFrame:
    """Return a row per cell. A single-level model has one."""
    problems = data_model.data.problems
    # A fixed alpha is one row for all cells.
    alpha = np.broadcast_to(draws["alpha"], (problems.cell_count, draws["alpha"].shape[-1]))
    table = pd.DataFrame(
        {
            "cell": np.arange(problems.cell_count) + 1,
            "name": problems.cell_names,
            "choices": np.bincount(problems.cell),
            **compute_intervals(alpha, "alpha_", level=level),
            **compute_intervals(pointwise.sharpness, "sharpness_", level=level),
            **compute_intervals(pointwise.best, "best_", level=level),
            "chance": pointwise.chance.mean(axis=1),
        }
    )
    return table.join(data_model.data.cell_ids)


def tabulate_utilities(
    posterior_spec: PosteriorSpec, draws: Mapping[str, FloatArray], level: float
) -> pd.DataFrame:
    """Return a row per consequence, worst first, or under power utility per distinct amount."""
    problems = posterior_spec.problems
    amounts: FloatArray | None
    if posterior_spec.spec.has_power_utility:
        amounts = problems.distinct_amounts
        indices = np.linspace(0, len(amounts) - 1, min(len(amounts), _MAX_AMOUNT_COUNT))
        amounts = amounts[indices.round().astype(int)]
        (utilities,) = curves.compute_utilities(amounts / np.abs(amounts).max(), draws)
        utilities = (utilities - utilities[0]) / (utilities[-1] - utilities[0])
    else:
        amounts = None if problems.amounts is None else problems.amounts[0]
        utilities = to_utilities(draws.get("delta", np.ones((1, 1))))
        utilities[-1] = 1  # The sum of the increments has rounding error.
    table = pd.DataFrame(
        {"consequence": np.arange(len(utilities)) + 1, **compute_intervals(utilities, level=level)}
    )
    return table if amounts is None else table.assign(amount=amounts)


def tabulate_alternatives(
    data_model: DataModel, pointwise: PointwiseDraws, level: float
) -> pd.DataFrame:
    """Return a row per alternative, and per cell if expected utilities differ by cell."""
    data, spec = data_model.data, data_model.posterior_spec.spec
    cell_indices, pool_indices = list_reported_alternatives(data_model.posterior_spec)
    table = pd.DataFrame(
        {
            "alternative": data.alternative_names[pool_indices],
            **compute_intervals(pointwise.eta, level=level),
        }
    )
    has_cell_beliefs = spec.cell_beta or spec.varies_by_cell("beta")
    has_cell_preferences = any(map(spec.varies_by_cell, ("delta", *curves.NEUTRAL_VALUES)))
    if has_cell_preferences or (has_cell_beliefs and data_model.posterior_spec.D):
        table.insert(0, "name", np.array(data.problems.cell_names, object)[cell_indices])
        return table
    return table[~pd.Series(pool_indices).duplicated()].sort_values(
        "q50", ascending=False, ignore_index=True
    )


def tabulate_ratios(
    data_model: DataModel,
    draws: Mapping[str, FloatArray],
    log_ratios: Mapping[str, FloatArray],
    level: float,
) -> pd.DataFrame:
    """Return a row per entry of `log_ratios`, and then per subject's ratio to the typical one."""
    log_ratios = dict(log_ratios) | {
        subject + schema.TYPICAL_SUFFIX: log_ratio
        for subject, log_ratio in compute_log_ratios_to_typical(data_model, draws).items()
    }
    if not log_ratios:
        return pd.DataFrame(columns=schema.TABLES["ratios"].columns)
    stacked = np.array(list(log_ratios.values()))
    intervals = {
        name: np.exp(np.minimum(quantiles, _MAX_LOG_RATIO))
        for name, quantiles in compute_intervals(stacked, level=level).items()
    }
    return pd.DataFrame(
        {"ratio": list(log_ratios), **intervals, "above_one": (stacked > 0).mean(axis=1)}
    )


def tabulate_effects(
    posterior_spec: PosteriorSpec, draws: Mapping[str, FloatArray], level: float
) -> pd.DataFrame:
    """Return a row per coefficient, on its link scale and per original unit of its predictor.

    `parameter` has indices only if the parameter has several entries on that scale.
    """
    tables = []
    for link in (regression.link for regression in posterior_spec.spec.regressions):
        if (coefficients := draws.get(link.coefficient.name)) is None:
            continue
        matrix, shape = posterior_spec.design_matrices[link.name], coefficients.shape[1:-1]
        first_indices = np.array([*map(get_first_index, link.dims)], int)
        indices = [first_indices + offsets for offsets in np.ndindex(shape)]
        entries = [f"{link.name}[{','.join(map(str, index))}]" for index in indices]
        labels = {
            "parameter": (entries if len(entries) > 1 else [link.name]) * len(matrix.terms),
            "term": [name for name in matrix.names for _ in entries],
        }
        intervals = compute_intervals((coefficients.T / matrix.scales).T, level=level)
        tables.append(pd.DataFrame(labels | intervals))
    if not tables:
        return schema.TABLES["effects"].create_empty_table()
    return pd.concat(tables, ignore_index=True)
