"""The tables and figures of the page "Is it expected utility?"."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from seulab.reporting.labels import get_label
from seulab.reporting.plots.style import (
    BLUE,
    ORANGE,
    REFERENCE_LINE_STYLE,
    add_legend,
    create_panels,
    set_log_axis,
)
from seulab.site import Estimate, StudyResults
from seulab.site.estimates import estimate_correlation, estimate_mean
from seulab.site.results import ConditionResult

#: Display labels, by the prefix of a condition's name.
COMPONENT_LABELS = {
    "weighting": "Probability weighting",
    "loss_aversion": "Loss aversion",
    "ambiguity_aversion": "Ambiguity aversion",
}
#: Display labels, by the suffix of a condition of `omitted_components`.
_FIT_LABELS = {
    "included": "Included",
    "omitted": "Omitted",
    "omitted_with_lapse": "Omitted, with a lapse rate",
}
#: Display labels, by condition of `component_recovery`.
RECOVERY_LABELS = {
    "power_utility": "Power utility",
    "loss_aversion": "Loss aversion",
    "prelec_weighting": "Prelec",
    "tk_weighting": "Tversky-Kahneman",
    "ambiguity_aversion": "Ambiguity aversion",
    "combined": "Combined",
}
#: Display labels, by the last component of a model in a comparison of weighting functions.
_THEORY_LABELS = RECOVERY_LABELS | {"power_utility": "Expected utility"}


def estimate_alpha_ratio(
    condition: ConditionResult, baseline: ConditionResult | None = None
) -> Estimate:
    """Return the geometric mean ratio of α's estimate to its truth, or to that of `baseline`."""
    log_ratios = condition.rows("log_alpha")["error"]
    if baseline:
        log_ratios = log_ratios - baseline.rows("log_alpha")["error"]
    log_ratio = estimate_mean(log_ratios)
    ratio = float(np.exp(log_ratio.value))
    return Estimate(ratio, ratio * log_ratio.error)


def estimate_posterior_mean(condition: ConditionResult, parameter: str) -> Estimate:
    """Return the posterior mean of `parameter`, averaged over replicates."""
    return estimate_mean(condition.rows(parameter)["mean"])


def estimate_coverage(condition: ConditionResult, parameter: str) -> Estimate:
    """Return the coverage, with at least the error of one replicate so that 0 is not exact."""
    coverage = condition.metric(parameter, "coverage")
    return Estimate(coverage.value, max(coverage.error, 1 / (1 + condition.record["n_fits"])))


def estimate_truth_correlation(condition: ConditionResult, parameter: str) -> Estimate:
    """Return the correlation of the truth and the posterior mean of `parameter`."""
    rows = condition.rows(parameter)
    return estimate_correlation(rows["truth"], rows["mean"])


def tabulate_omissions(study: StudyResults) -> pd.DataFrame:
    """Tabulate α and the curvature in each condition of `omitted_components`."""
    return pd.DataFrame(
        {"Component": component_label, "In the fit": fit_label}
        | estimate_alpha_ratio(condition).to_columns("α / truth")
        | estimate_coverage(condition, "alpha").to_columns("α: coverage")
        | estimate_posterior_mean(condition, "curvature").to_columns("r")
        | estimate_coverage(condition, "curvature").to_columns("r: coverage")
        for component, component_label in COMPONENT_LABELS.items()
        for fit, fit_label in _FIT_LABELS.items()
        if (condition := study.get(f"{component}_{fit}"))
    )


def plot_omissions(study: StudyResults) -> Figure:
    """Plot each replicate's estimates of α and the curvature, in a panel per component."""
    figure, axes = create_panels(len(COMPONENT_LABELS), row_height=3.2, sharex=True, sharey=True)
    for ax, (component, title) in zip(axes, COMPONENT_LABELS.items(), strict=True):
        for fit, color, marker in (("included", BLUE, "o"), ("omitted", ORANGE, "^")):
            condition = study[f"{component}_{fit}"]
            curvature, log_alpha = condition.rows("curvature"), condition.rows("log_alpha")
            x, y, label = curvature["mean"], np.exp(log_alpha["mean"]), _FIT_LABELS[fit]
            ax.scatter(x, y, 11, color, marker=marker, alpha=0.6, linewidths=0, label=label)
        ax.axvline(curvature["truth"].iloc[0], label="Truth", **REFERENCE_LINE_STYLE)
        ax.axhline(np.exp(log_alpha["truth"].iloc[0]), **REFERENCE_LINE_STYLE)
        ax.set(title=title, xlabel="Estimate of curvature r")
    set_log_axis(axes[0].yaxis)
    axes[0].set_ylabel("Estimate of α")
    add_legend(figure)
    return figure


def list_recovered_parameters(study: StudyResults) -> list[tuple[str, str]]:
    """Return each condition of `component_recovery` with each parameter whose rows it keeps."""
    return [
        (name, parameter)
        for name, condition in study.items()
        for parameter in condition.table["parameter"].unique()
    ]


def tabulate_component_recovery(study: StudyResults) -> pd.DataFrame:
    """Tabulate the recovery of each of `list_recovered_parameters`."""
    return pd.DataFrame(
        {"Model": RECOVERY_LABELS[name], "parameter": parameter}
        | estimate_coverage(study[name], parameter).to_columns("coverage")
        | study[name].metric(parameter, "rmse").to_columns("rmse")
        | study[name].metric(parameter, "prior_rmse").to_columns("prior_rmse")
        | estimate_truth_correlation(study[name], parameter).to_columns("Correlation")
        for name, parameter in list_recovered_parameters(study)
    )


def select_separate_rows(study: StudyResults) -> dict[str, pd.DataFrame]:
    """Return the rows of each parameter by panel title, without the condition `combined`."""
    return {
        f"{RECOVERY_LABELS[name]}: {get_label(parameter)}": study[name].rows(parameter)
        for name, parameter in list_recovered_parameters(study)
        if name != "combined"
    }


def select_sizes(study: StudyResults, component: str) -> dict[int, ConditionResult]:
    """Return the conditions of `model_recovery` that compare `component`, by choice count."""
    return {
        condition.study.design.N: condition
        for name, condition in study.items()
        if name.startswith(f"{component}-")
    }


def get_detection_rate(condition: ConditionResult, column: str, *, is_present: bool) -> Estimate:
    """Return the confusion matrix's `column` for the larger of two nested models.

    `is_present` says whether the larger model generated the choices.
    """
    models = condition.record["models"]
    smaller, larger = sorted(models, key=lambda label: len(models[label]["components"]))
    return condition.get_model_metric(column, larger if is_present else smaller, larger)


def tabulate_detection(study: StudyResults) -> pd.DataFrame:
    """Tabulate how often each component is selected, if present and if absent, by choice count."""
    columns = {
        "Present: selected": ("p_selected", True),
        "Present: clearly": ("p_clear", True),
        "Absent: selected": ("p_selected", False),
        "Absent: clearly": ("p_clear", False),
    }
    rows = []
    for component, label in COMPONENT_LABELS.items():
        for choice_count, condition in select_sizes(study, component).items():
            rows.append({"Component": label, "Choices": choice_count})
            for title, (column, is_present) in columns.items():
                rate = get_detection_rate(condition, column, is_present=is_present)
                rows[-1] |= rate.to_columns(title)
    return pd.DataFrame(rows)


def relabel_confusion(condition: ConditionResult) -> pd.DataFrame:
    """Return the table `confusion`, with each model labelled by its weighting function."""
    models = condition.record["models"]
    labels = {name: _THEORY_LABELS[model["components"][-1]] for name, model in models.items()}
    return condition.confusion.replace({"true_model": labels, "model": labels})
