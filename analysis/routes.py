"""The comparison of routes, which its own page, the home page and the README show."""

import pandas as pd
from matplotlib.figure import Figure

from seulab.reporting.plots.comparison import plot_by_condition
from seulab.site import StudyResults
from seulab.site.tables import stack_metrics

_ROUTE_LABELS = {
    "none": "Uncertain choices alone",
    "prior": "Tighter prior, wrong",
    "true_prior": "Tighter prior, right",
    "pooling": "Pooling",
    "risky": "Risky choices",
    "risky_pooling": "Risky and pooling",
    "all": "Risky, pooling, wrong prior",
}


def tabulate_routes(study: StudyResults) -> pd.DataFrame:
    """Return the metrics of delta, with a row per decision maker and route."""
    tables = []
    for sensitivity in ("noisy", "sharp"):
        baseline = study[f"none_{sensitivity}"]
        title = f"{sensitivity.capitalize()}, α = {baseline.study.truth.alpha:g}"
        for route, label in _ROUTE_LABELS.items():
            condition = study[f"{route}_{sensitivity}"]
            change = condition.estimate_change(baseline, "delta", "rmse")
            columns = change.to_columns("Paired change")
            if route in ("none", "true_prior"):  # The baseline itself, and a route on other truths.
                columns = dict.fromkeys(columns, float("nan"))
            metrics = stack_metrics({label: condition}, ["delta"])
            tables.append(metrics.assign(Chooser=title, **columns))
    return pd.concat(tables, ignore_index=True)


def plot_route_errors(study: StudyResults) -> Figure:
    """Plot the RMSE of delta by route, for the routes that have the same truths."""
    metrics = tabulate_routes(study)
    metrics = metrics[metrics["condition"] != _ROUTE_LABELS["true_prior"]]
    figure = plot_by_condition(metrics, [("delta", "rmse")], series="Chooser")
    figure.axes[0].set(title="Error in utilities after 100 choices", xlabel="RMSE of δ")
    return figure


def describe_best_route(study: StudyResults) -> str:
    """State which route to take, with its numbers."""
    rmse = {name: condition.metric("delta", "rmse") for name, condition in study.items()}
    return (
        "Offer lotteries with stated odds. Making half of the choices a sure outcome against a "
        f"gamble takes the RMSE of δ from {rmse['none_sharp']} to {rmse['risky_sharp']} for a "
        f"sharp decision maker, and from {rmse['none_noisy']} to {rmse['risky_noisy']} for a "
        "noisy one. Splitting the same choices among four agents does not help "
        f"({rmse['pooling_sharp']} for sharp ones). A tighter prior narrows the interval, but "
        "when it is wrong, the 90% interval covers only "
        f"{study['prior_noisy'].metric('delta', 'coverage').percent} of noisy decision makers' "
        "utilities."
    )
