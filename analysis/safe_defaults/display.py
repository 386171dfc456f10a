"""The figure and the tables of the page "Are the defaults safe?"."""

import pandas as pd
from matplotlib import ticker
from matplotlib.figure import Figure

from analysis.safe_defaults.scores import (
    COMPARISONS,
    COVERAGE,
    FALSE_DIFFERENCES,
    MIN_CONVERGED_FRACTION,
    POWER,
    WIDTH,
    Scores,
)
from analysis.safe_defaults.simulations import MODELS
from seulab.formatting import Z90, format_lower_bound
from seulab.reporting.plots.style import BLUE, GREEN, ORANGE, add_legend, create_panels

#: By measure: the title of its panel, and whether its target is a maximum.
_PANELS = {
    FALSE_DIFFERENCES: ("Studies that find a difference in α that is not there", True),
    POWER: ("Studies that find a difference that is there", False),
    COVERAGE: ("90% intervals that hold α", False),
    WIDTH: ("Width of α's interval, relative to the preset's", True),
}
_SERIES_STYLES = {"preset": ("Published preset", ORANGE, "s"), "default": ("Default", BLUE, "o")}


def plot_scores(scores: Scores) -> Figure:
    """Plot a panel per measure, with a row per comparison and the target shaded."""
    keys = {
        measure: [key for key, comparison in COMPARISONS.items() if comparison.measure == measure]
        for measure in _PANELS
    }
    figure, axes = create_panels(len(keys), 1, height_ratios=list(map(len, keys.values())))
    figure.set_size_inches(6.4, 6.6)
    for ax, (measure, (title, is_maximum)) in zip(axes, _PANELS.items(), strict=True):
        rows, limits = range(len(keys[measure])), (0.98, 1.4) if measure == WIDTH else (-0.02, 1.02)
        edge, bound = limits[0 if is_maximum else 1], scores.compute_bound(keys[measure][0])
        ax.axvspan(edge, bound, color=GREEN, alpha=0.15, linewidth=0, label="Target")
        for model, shift in zip(MODELS, (-0.13, 0.13), strict=True):
            label, color, marker = _SERIES_STYLES[model]
            estimates = [scores.estimate(key, model) for key in keys[measure]]
            ax.errorbar(
                [estimate.value for estimate in estimates],
                [row + shift for row in rows],
                xerr=[Z90 * estimate.error for estimate in estimates],
                fmt=marker,
                color=color,
                label=label,
            )
        ax.set_yticks(rows, [COMPARISONS[key].label for key in keys[measure]])
        ax.set(xlim=limits, ylim=(len(rows) - 0.5, -0.5))
        ax.set_title(title, loc="left")
        ax.grid(axis="y", alpha=0.2)
        if measure != WIDTH:
            ax.xaxis.set_major_formatter(ticker.PercentFormatter(1))
    add_legend(figure)
    return figure


def tabulate_targets(scores: Scores) -> pd.DataFrame:
    """Return each comparison that has a target, with both models' results."""
    rows = []
    for key, comparison in COMPARISONS.items():
        if not comparison.has_target:
            continue
        sign = "≤" if _PANELS[comparison.measure][1] else "≥"
        rows.append(
            {"Scenario": comparison.label, "Measure": comparison.measure}
            | scores.estimate(key, "preset").to_columns("Preset")
            | scores.estimate(key, "default").to_columns("Default")
            | {"Target": f"{sign}\xa0{scores.compute_bound(key):.3g}"}
            | {"Met": "yes" if scores.meets_target(key) else "no"}
        )
    return pd.DataFrame(rows)


def tabulate_alpha_errors(scores: Scores) -> pd.DataFrame:
    """Return the coverage, bias and spread of alpha's posterior, where alpha is the estimand."""
    return pd.DataFrame(
        {"Scenario": comparison.label, "Model": model.capitalize()}
        | scores.estimate_coverage(key, model).to_columns("Coverage")
        | scores.estimate_relative_median(key, model).to_columns("Median / truth")
        | scores.estimate_interval_factor(key, model).to_columns("Upper / lower end")
        for key, comparison in COMPARISONS.items()
        if comparison.estimand == "alpha"
        for model in MODELS
    )


def describe_convergence(scores: Scores) -> str:
    """State how many fits of each model converged."""
    counts = scores.count_fits()
    default, preset = (counts.xs(model, level="model") for model in ("default", "preset"))
    min_fraction = format_lower_bound((default["converged"] / default["fits"]).min(), ".1%")
    return (
        f"Of {default['fits'].sum():,} fits of each model, {default['converged'].sum():,} of the "
        f"default and {preset['converged'].sum():,} of the preset converged; any other stays in "
        f"the results. The default model's lowest rate in a scenario is {min_fraction}, against a "
        f"target of {MIN_CONVERGED_FRACTION:.0%}."
    )
