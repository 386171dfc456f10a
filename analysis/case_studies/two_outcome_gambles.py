"""People choosing between two-outcome gambles in two sessions (Glöckner and Pachur, 2012)."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy import rdata

from analysis.case_studies.mappings import get_mapping_path
from analysis.case_studies.maximum_likelihood import maximize_likelihood
from analysis.case_studies.summaries import select_population, stack_by_fit, tabulate_intervals
from seulab import FitResult, fit
from seulab.arrays import FloatArray
from seulab.diagnostics.loo import Outcome, classify_difference
from seulab.model import curves
from seulab.reporting.plots.curves import CurvePanel

MAPPING = get_mapping_path("two_outcome_gambles")
#: The table's own column `condition` is the order of its two sets of problems.
COLUMNS = {"condition": "repetition", "trial": "order"}
PREFERENCES = ["curvature", "loss_aversion", "weighting", "loss_weighting"]
#: By session: the paper's medians of `PREFERENCES`, as the R package cognitivemodels quotes them.
_PUBLISHED_MEDIANS = {1: (0.74, 1.27, 0.61, 0.89), 2: (0.76, 1.19, 0.58, 0.89)}
_WEIGHTING_FUNCTIONS = ["tk_weighting", "prelec_weighting"]
_UNWEIGHTED_START = {"alpha": 25.0, "curvature": 0.8, "loss_aversion": 1.3}
_NEUTRAL_WEIGHTING = {"weighting": 1.0, "loss_weighting": 1.0}
_STORED_DRAW_COUNT = 500


def read_trials(data_directory: Path) -> pd.DataFrame:
    """Return the wide table, with a row per choice."""
    constructors: dict[str | bytes, Any] = {"data.table": rdata.conversion.dataframe_constructor}
    table = rdata.read_rda(data_directory / "cpttest.RData", constructor_dict=constructors)[
        "cpttest"
    ]
    return pd.DataFrame({name: column.to_numpy() for name, column in table.items()})


def compute_summaries(
    data_directory: Path, cores: int
) -> tuple[dict[str, pd.DataFrame], list[FitResult]]:
    """Return the summary tables to store, and the fits without and with weighting."""
    trials = read_trials(data_directory)
    unweighted = fit(
        trials, wide=MAPPING, columns=COLUMNS, compare=_WEIGHTING_FUNCTIONS, cores=cores
    )
    weighted = fit(trials, wide=MAPPING, columns=COLUMNS, include="tk_weighting", cores=cores)
    fits = {"expected utility": unweighted, "tk_weighting": weighted}
    draws = pd.DataFrame({name: _get_draws(weighted, name) for name in PREFERENCES})
    tables = {
        "design": _describe_design(trials),
        "comparison": unweighted.comparison,
        "subject_comparison": unweighted.subject_comparison,
        "unpooled_comparison": compare_unpooled_subjects(trials),
        "pooled_maxima": tabulate_pooled_maxima(trials),
        "estimates": stack_by_fit({name: select_population(r.summary) for name, r in fits.items()}),
        "checks": stack_by_fit({name: result.checks for name, result in fits.items()}),
        "subjects": weighted.subjects.filter(regex="^(?!repeat_correlation)"),
        "effects": weighted.effects,
        "session_medians": _tabulate_session_medians(weighted),
        "stability": _tabulate_stability(weighted),
        "draws": draws.iloc[:: len(draws) // _STORED_DRAW_COUNT],
    }
    return tables, list(fits.values())


def tabulate_pooled_maxima(trials: pd.DataFrame) -> pd.DataFrame:
    """Return each theory's maximum if one person, who never lapses, had made every choice."""
    maxima = {"expected utility": maximize_likelihood(trials, [], [_UNWEIGHTED_START])}
    for name in _WEIGHTING_FUNCTIONS:
        maxima[name] = maximize_likelihood(trials, [name], [_UNWEIGHTED_START | _NEUTRAL_WEIGHTING])
    return pd.DataFrame(
        {"model": name, **maximum.values, "log_likelihood": maximum.log_likelihood.sum()}
        for name, maximum in maxima.items()
    )


def compare_unpooled_subjects(trials: pd.DataFrame) -> pd.DataFrame:
    """Return each subject's gain from Tversky-Kahneman weighting, fitted to their choices alone.

    The gain in elpd is estimated as by AIC: that in log-likelihood, minus the added parameters.
    """
    starts = [_UNWEIGHTED_START | {"alpha": alpha, "lapse": 0.1} for alpha in (20, 100)]
    rows = []
    for subject, choices in trials.groupby("subject"):
        unweighted = maximize_likelihood(choices, [], starts)
        weighted_starts = [
            unweighted.values | _NEUTRAL_WEIGHTING,
            *(start | _NEUTRAL_WEIGHTING | {"weighting": 0.5} for start in starts),
        ]
        weighted = maximize_likelihood(choices, ["tk_weighting"], weighted_starts)
        gains = weighted.log_likelihood - unweighted.log_likelihood
        difference = gains.sum() - len(_NEUTRAL_WEIGHTING)
        standard_error = np.sqrt(len(gains) * gains.var(ddof=1))
        is_clear = classify_difference(difference, standard_error, 0) == Outcome.CLEAR
        rows.append((subject, difference, standard_error, is_clear))
    return pd.DataFrame(rows, columns=["subject", "difference", "difference_se", "is_clear"])


def build_curve_panels(tables: dict[str, pd.DataFrame]) -> list[CurvePanel]:
    """Return the utility and weighting curves of the stored `tables`."""
    population = {name: tables["draws"][name].to_numpy() for name in PREFERENCES}
    subjects = {name: tables["subjects"][f"{name}_q50"].to_numpy() for name in PREFERENCES}
    grid = (1 - np.cos(np.linspace(0, np.pi, 61))) / 2
    amounts, unit = np.union1d(-grid, grid), -tables["design"]["min_amount"].item()
    draws, lines = (curves.compute_utilities(amounts, v)[0] for v in (population, subjects))
    band = tabulate_intervals(dict(enumerate(draws)))
    panels = [CurvePanel("Utility", "Amount", unit * amounts, band, lines.T, amounts)]
    for name, title in (("weighting", "Weighting, gains"), ("loss_weighting", "Weighting, losses")):
        draws, lines = (
            curves.compute_weights("tk_weighting", grid, values[name])[0]
            for values in (population, subjects)
        )
        band = tabulate_intervals(dict(enumerate(draws)))
        panels.append(CurvePanel(title, "Probability", grid, band, lines.T, grid))
    return panels


def _get_draws(result: FitResult, name: str) -> FloatArray:
    """Return the draws of a scalar, or draws x subjects x sessions for a parameter of the cells."""
    values = result.draws[name].to_numpy().astype(float)
    return values.ravel() if values.ndim == 2 else values.reshape(-1, len(result.subjects), 2)


def _describe_design(trials: pd.DataFrame) -> pd.DataFrame:
    amounts = trials.filter(regex=r"^o\d$").to_numpy()
    problem_columns = trials.filter(regex=r"^[op]\d$").columns.tolist()
    session_counts = trials.groupby(["subject", *problem_columns])["repetition"].nunique()
    design = {
        "choices_per_session": trials.groupby(["subject", "repetition"]).size().max(),
        "shared_problem_count": session_counts.eq(2).groupby("subject").sum().max(),
        "min_amount": amounts.min(),
        "max_amount": amounts.max(),
    }
    return pd.DataFrame([design])


def _tabulate_session_medians(result: FitResult) -> pd.DataFrame:
    """Return the posterior of the median over subjects in each session, beside the paper's."""
    tables = [
        tabulate_intervals(
            {
                name: np.median(_get_draws(result, f"{name}_cell")[..., session - 1], axis=1)
                for name in PREFERENCES
            }
        ).assign(session=session, published=published)
        for session, published in _PUBLISHED_MEDIANS.items()
    ]
    return pd.concat(tables)


def _tabulate_stability(result: FitResult) -> pd.DataFrame:
    """Return the fraction of each log parameter's variance that is between subjects.

    `median_correlation` is that of the sessions' partially pooled estimates, which is biased up.
    """
    prior_means = result.priors.set_index("parameter")["mean"]
    families = {"alpha": ("alpha", "sigma")}
    families |= {name: (f"{name}_cell", f"{name}_subject_sd") for name in PREFERENCES}
    fractions, prior_fractions, correlations = {}, {}, []
    # The ratio of two half-normal SDs is half-Cauchy. These are its evenly spaced quantiles.
    half_cauchy = np.tan(np.linspace(0, np.pi / 2, 1001))
    for name, (cell_name, subject_sd) in families.items():
        session_sd = f"{name}_interaction_sd"
        ratios = _get_draws(result, subject_sd) / _get_draws(result, session_sd)
        prior_ratios = half_cauchy * prior_means[subject_sd] / prior_means[session_sd]
        fractions[name], prior_fractions[name] = (r**2 / (1 + r**2) for r in (ratios, prior_ratios))
        medians = np.median(np.log(_get_draws(result, cell_name)), axis=0)
        correlations.append(np.corrcoef(medians.T)[0, 1])
    table = tabulate_intervals(fractions).assign(median_correlation=correlations)
    return table.merge(tabulate_intervals(prior_fractions, "prior_"), on="parameter")
