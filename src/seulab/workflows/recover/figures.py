"""The figures of a parameter or model recovery, each a function of the result."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from seulab.model.parameter_index import get_family
from seulab.reporting.plots import calibration as calibration_plots
from seulab.reporting.plots import model_recovery as model_plots
from seulab.reporting.plots import recovery as recovery_plots
from seulab.reporting.plots.style import apply_style
from seulab.workflows.recover import measurement_text, text
from seulab.workflows.recover.contents import ModelRecoveryContents, RecoveryContents

MAX_PLOTTED_REPLICATES = 500
_MAX_QUANTITY_PANELS = 12


@apply_style
def plot_recovery(result: RecoveryContents) -> Figure:
    """Plot posterior means against true values, in a panel per main parameter or quantity.

    Parameters
    ----------
    result : RecoveryResult
        A parameter recovery. Its first 500 replicates are plotted.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> plot_recovery(RecoveryResult.load("recovery")).savefig("recovery.pdf")  # doctest: +SKIP
    """
    return recovery_plots.plot_truth_and_estimate(_select_rows(result), 3)


@apply_style
def plot_coverage(result: RecoveryContents) -> Figure:
    """Plot up to 100 of each main parameter's 90% intervals, marking those that miss the truth.

    Parameters
    ----------
    result : RecoveryResult
        A parameter recovery.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> plot_coverage(RecoveryResult.load("recovery")).savefig("coverage.pdf")  # doctest: +SKIP
    """
    return recovery_plots.plot_intervals(_select_rows(result))


@apply_style
def plot_calibration(result: RecoveryContents) -> Figure:
    """Plot histograms of the true values' ranks among the posterior draws.

    Parameters
    ----------
    result : RecoveryResult
        A parameter recovery. The first entry of each main parameter is plotted.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> plot_calibration(RecoveryResult.load("recovery")).savefig("ranks.pdf")  # doctest: +SKIP
    """
    ranked = result.replicates.dropna(subset="rank")
    rank_count = ranked["n_ranked"].max() + 1
    counts = {
        name: np.bincount(ranked["rank"][ranked["parameter"] == name].astype(int), None, rank_count)
        for name in list_ranked_parameters(result)
    }
    return plot_rank_counts(pd.DataFrame(counts).T)


def plot_rank_counts(counts: pd.DataFrame) -> Figure:
    """Plot a table with a row per parameter and a column per rank."""
    return calibration_plots.plot_rank_histograms({"": counts})


@apply_style
def plot_elpd_differences(result: ModelRecoveryContents) -> Figure:
    """Plot each other model's elpd minus the true model's, with a point per data set.

    Parameters
    ----------
    result : ModelRecoveryResult
        A model recovery.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> plot_elpd_differences(ModelRecoveryResult.load("models"))  # doctest: +SKIP
    """
    return model_plots.plot_elpd_differences(result.scores)


def list_ranked_parameters(result: RecoveryContents) -> list[str]:
    """Return the parameters whose ranks are plotted."""
    return [*_list_plotted_parameters(result), "log_lik"]


def _list_plotted_parameters(result: RecoveryContents) -> list[str]:
    return [
        next(name for name in result.summary["parameter"] if get_family(name) == family)
        for family in text.select_headline_families(result)
    ]


def _select_rows(result: RecoveryContents) -> dict[str, pd.DataFrame]:
    """Return the truths and estimates of each panel, by its title."""
    if result.measurement is None or result.estimates is None:
        table = result.replicates.dropna(subset="mean")
        return {
            name: table[table["parameter"] == name].head(MAX_PLOTTED_REPLICATES)
            for name in _list_plotted_parameters(result)
        }
    quantities = result.measurement[
        result.measurement["primary"] == result.measurement["primary"].max()
    ]
    quantities = quantities.head(_MAX_QUANTITY_PANELS)
    keys = ["kind", "parameter", "term"]
    return {
        label: result.estimates.merge(quantities[keys].iloc[[index]])
        for index, label in enumerate(measurement_text.list_labels(quantities))
    }
