"""An adaptive experiment as `seulab fit` sees it: its long table, options and summary."""

from typing import Any

import numpy as np
import pandas as pd

from seulab.arrays import FloatArray
from seulab.data.problems import Problems
from seulab.data.trials import POSITION, TRIAL
from seulab.inference.summary import QUANTILES
from seulab.model.components.base import Term
from seulab.model.distributions import Distribution
from seulab.model.model_settings import STANDARDIZED_FEATURES
from seulab.model.priors import Priors
from seulab.planning.adaptive.design import AdaptiveDesign, build_positions
from seulab.planning.adaptive.procedure import AdaptiveState
from seulab.planning.trials import build_offer_table

#: The columns of the standardised features are this prefix and a number.
_STANDARDIZED_PREFIX = "standardized_"


def tabulate_pool(design: AdaptiveDesign) -> pd.DataFrame:
    """Return the long table's columns that describe an alternative, by pool index."""
    candidates = design.candidates
    size = candidates.R + candidates.S
    pool = build_offer_table(candidates.replace_menus(np.arange(size), np.array([size])), None)
    if design.alternative_names:
        pool["alternative"] = list(design.alternative_names)
    names = _list_standardized_names(design)
    standardized = pd.DataFrame(design.features[:, : len(names)], columns=names)
    pool = pool.rename(columns={f"w{i}": name for i, name in enumerate(design.feature_names, 1)})
    return pool.drop(columns=["problem", "chosen"]).join(standardized)


def tabulate_menus(pool: pd.DataFrame, members: np.ndarray, first_trial: int) -> pd.DataFrame:
    """Return the rows of trials x slots of `members`, which are padded with -1."""
    trials, positions = np.nonzero(members >= 0)
    numbers = {
        TRIAL: first_trial + trials,
        "problem": first_trial + trials,
        POSITION: positions + 1,
    }
    rows = pool.take(members[trials, positions]).reset_index(drop=True)
    is_copy = pd.Index(zip(trials, rows["alternative"], strict=True)).duplicated()
    if is_copy.any():  # `fit` takes a name that a menu lists twice for an error.
        rows.loc[is_copy, "alternative"] += [f"_{position + 1}" for position in positions[is_copy]]
    return pd.concat([pd.DataFrame(numbers), rows], axis=1)


def tabulate_choices(pool: pd.DataFrame, state: AdaptiveState) -> pd.DataFrame:
    """Return the long table of the trials so far."""
    table = tabulate_menus(pool, state.menus.members, 1)
    is_chosen = table[POSITION] == state.chosen[table[TRIAL] - 1] + 1
    table.insert(table.columns.get_loc("alternative") + 1, "chosen", 1 * is_chosen)
    return table


def tabulate_summary(state: AdaptiveState) -> pd.DataFrame:
    """Return a row for each parameter that `fit` would report for the choices so far."""
    draws, index = state.posterior_draws, state.design.posterior_spec.parameter_index
    quantiles = dict(zip(("q05", "q50", "q95"), np.quantile(draws, QUANTILES, axis=1), strict=True))
    moments = {"mean": draws.mean(axis=1), "sd": draws.std(axis=1, ddof=1)}
    summary = pd.DataFrame({"parameter": index.names, **moments, **quantiles})
    if not state.trial_count:
        return summary
    absent = [p.name for term in _list_uninformed_terms(state) for p in term.parameters]
    sizes = range((state.menus.members >= 0).sum(axis=1).max(), state.menus.members.shape[1])
    absent += [f"position_bias[{size + 1}]" for size in sizes]
    return summary.drop(index=index.select(absent)).reset_index(drop=True)


def compute_width(design: AdaptiveDesign, draws: FloatArray, name: str) -> float:
    """Return the mean width of the 90% intervals of the row or family `name`."""
    rows = draws[design.posterior_spec.parameter_index.select([name])]
    return float(np.ptp(np.quantile(rows, QUANTILES, axis=1), axis=0).mean())


def build_fit_options(state: AdaptiveState) -> dict[str, Any]:
    """Return the keywords with which `fit` has the experiment's model and priors."""
    design, model = state.design, state.design.model
    uninformed = _list_uninformed_terms(state) if state.trial_count else []
    absent = {name for t in uninformed for name in (t.name, *(p.name for p in t.parameters))}
    # A preset's defaults are narrower in a study than in `fit`.
    defaults, used_keys = Priors().widen_defaults(), design.posterior_spec.spec.prior_names
    priors = {
        key: str(prior) if isinstance(prior, Distribution) else prior
        for key, prior in model.priors
        if key in {*used_keys, *model.priors.fixed_keys} - absent
        and prior != getattr(defaults, key)
    }
    features = _list_standardized_names(design)
    options = {
        "model": None if model.is_default else model.model,
        "include": [name for name in model.include if name not in {*absent, STANDARDIZED_FEATURES}],
        "exclude": [*model.exclude, *[STANDARDIZED_FEATURES] * bool(features)],
        "features": features or list(design.feature_names),
        "consequences": None if design.candidates.offers_lotteries else design.candidates.K,
        "priors": priors,
    }
    return {keyword: value for keyword, value in options.items() if value}


def _list_standardized_names(design: AdaptiveDesign) -> list[str]:
    """Name the features that the model reads, if they are not those that the subject sees."""
    count = design.features.shape[1]
    is_standardized = count > design.candidates.D  # They then end with an intercept.
    return [f"{_STANDARDIZED_PREFIX}{number + 1}" for number in range(count * is_standardized)]


def _list_uninformed_terms(state: AdaptiveState) -> list[Term]:
    """Return the choice terms for which the trials so far have no data."""
    members, candidates = state.menus.members, state.design.candidates
    sizes = (members >= 0).sum(axis=1)
    # Choice terms read no amounts, and the first trials may offer too few for valid problems.
    problems = Problems(
        candidates.features, candidates.lotteries, members[members >= 0], sizes, 0 * sizes
    )
    terms, trials = state.design.posterior_spec.spec.choice_terms, build_positions(problems)
    return [term for term in terms if term.find_missing_data(problems, trials)]
