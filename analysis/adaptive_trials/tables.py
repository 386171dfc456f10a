"""The simulations' metrics with their Monte Carlo errors, as foundations/designing.qmd has them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from seulab.reporting.plots.style import MARKERS, add_legend, create_panels, set_log_axis
from seulab.site.estimates import Estimate, estimate_mean

type Tables = Mapping[str, pd.DataFrame]

#: The summary's 8,192 draws are taken to be worth this many independent ones.
_SUMMARY_ESS = 2048
_RANK_BIN_COUNT = 10
_UTILITY_ARMS = {
    "utility_random": "Random",
    "utility_optimized": "Optimised",
    "utility_adaptive": "Adaptive",
}
_GAMBLE_ARMS = {
    "gambles_list": "The list",
    "gambles_preferences": "Adaptive, for the four",
    "gambles_list_candidates": "The same, from the list",
    "gambles_alpha": "Adaptive, for α",
}
_GAMBLE_LABELS = {
    "log_curvature": "log r",
    "log_loss_aversion": "log λ",
    "log_weighting": "log g",
    "log_loss_weighting": "log g⁻",
    "log_alpha": "log α",
}


def estimate_width(tables: Tables, arm: str, trial_count: int) -> Estimate:
    """Return the mean width of delta's 90% intervals, with the subject as the unit."""
    rows = tables[arm]
    return estimate_mean(rows[rows["trials"] == trial_count].groupby("replicate")["width"].mean())


def estimate_rmse(
    tables: Tables, arm: str, trial_count: int, *parameters: str, column: str = "sd"
) -> Estimate:
    """Return the RMSE of the posterior mean, over `parameters`.

    Truths come from the prior, so the expected squared error is the expected posterior variance,
    whose mean has the smaller Monte Carlo error. The `column` "error" gives the observed RMSE.
    """
    rows = tables[arm]
    rows = rows[(rows["trials"] == trial_count) & rows["parameter"].isin(parameters)]
    return estimate_mean((rows[column] ** 2).groupby(rows["replicate"]).mean(), "rmse")


def plot_widths(tables: Tables) -> Figure:
    """Plot the width of delta's intervals against the number of trials, by kind of design."""
    figure, (axes,) = create_panels(1, row_height=3.2)
    for marker, (arm, label) in zip(MARKERS, _UTILITY_ARMS.items(), strict=False):
        counts = tables[arm]["trials"].unique()
        widths, errors = np.array([estimate_width(tables, arm, count) for count in counts]).T
        axes.errorbar(counts, widths, stats.norm.isf(0.05) * errors, marker=marker, label=label)
    axes.set(xlabel="Trials", ylabel="90% width of δ", xlim=(8, 210), ylim=(0, None))
    set_log_axis(axes.xaxis)
    add_legend(figure)
    return figure


def tabulate_gambles(tables: Tables) -> pd.DataFrame:
    """Return a row per arm and number of trials, with each parameter's RMSE."""
    return pd.DataFrame(
        {
            "Design": label,
            "Trials": count,
            "Subjects": tables[arm]["replicate"].nunique(),
            **{
                column: str(estimate_rmse(tables, arm, count, name))
                if name in set(tables[arm]["parameter"])
                else ""
                for name, column in _GAMBLE_LABELS.items()
            },
        }
        for arm, label in _GAMBLE_ARMS.items()
        for count in tables[arm]["trials"].unique()
    )


def tabulate_calibration(tables: Tables) -> pd.DataFrame:
    """Return a row per number of trials: coverage, rank uniformity, and agreement with `fit`."""
    agreement, rows = tables["agreement"], []
    probability = agreement["probability"]
    variance = probability * (1 - probability) * (1 / agreement["fit_ess"] + 1 / _SUMMARY_ESS)
    scores = (agreement["fit_probability"] - probability) / np.sqrt(variance)
    for count, ranks in tables["calibration"].groupby("trials"):
        is_covered = ranks["rank"].between(0.05, 0.95).groupby(ranks["replicate"]).mean()
        p_values = [
            stats.chisquare(np.histogram(values, _RANK_BIN_COUNT, (0, 1))[0]).pvalue
            for _, values in ranks.groupby("parameter")["rank"]
        ]
        count_scores = scores[agreement["trials"] == count]
        rows.append(
            {
                "Trials": count,
                "Coverage": estimate_mean(is_covered).percent,
                "Adjusted p": min(1, len(p_values) * min(p_values)),
                "RMS z": np.sqrt((count_scores**2).mean()),
                "Largest z": count_scores.abs().max(),
            }
        )
    return pd.DataFrame(rows)
