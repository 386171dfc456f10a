"""Tables that several pages show in the same form."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from seulab.formatting import format_lower_bound, format_range, format_upper_bound
from seulab.reporting.labels import get_label
from seulab.site.results import ConditionResult
from seulab.site.tables import select_with_errors, stack_metrics

#: Results by display label.
type Conditions = Mapping[str, ConditionResult]

DEFAULT_METRICS = ("rmse", "prior_rmse", "width", "prior_width", "coverage", "contraction")
STAN_ONLY_NOTICE = "This run used the stan engine alone."
_PUBLISHED_VALUES_PATH = Path(__file__).parents[1] / "site" / "published.csv"
#: The published studies have 50 replicates.
_RESAMPLE_SIZE, _RESAMPLE_COUNT = 50, 4000


def tabulate_recovery(conditions: Conditions, families: Sequence[str]) -> pd.DataFrame:
    """Tabulate `DEFAULT_METRICS` by family and condition."""
    metrics = stack_metrics(conditions, families)
    return select_with_errors(metrics, "family", "condition", *DEFAULT_METRICS)


def tabulate_metric(conditions: Conditions, families: Sequence[str], metric: str) -> pd.DataFrame:
    """Tabulate one metric, with a row per condition and a column per family."""
    rows: list[dict[str, object]] = []
    for label, condition in conditions.items():
        rows.append({"condition": label})
        for family in families:
            if family in condition.families.index:
                rows[-1] |= condition.metric(family, metric).to_columns(get_label(family))
    return pd.DataFrame(rows)


def tabulate_changes(
    baseline: ConditionResult, conditions: Conditions, columns: Sequence[tuple[str, str]]
) -> pd.DataFrame:
    """Tabulate paired differences from `baseline`, for each (family, metric) of `columns`."""
    rows: list[dict[str, object]] = []
    for label, condition in conditions.items():
        rows.append({"condition": label})
        for family, metric in columns:
            change = condition.estimate_change(baseline, family, metric)
            rows[-1] |= change.to_columns(f"{get_label(family)}: {get_label(metric)}")
    return pd.DataFrame(rows)


def tabulate_diagnostics(conditions: Conditions) -> pd.DataFrame:
    """Tabulate each condition's sampler diagnostics."""
    titles = {
        "engine": "Engine",
        "n_fits": "Fits",
        "n_retried": "Retried",
        "n_unconverged": "Unconverged",
        "n_failed": "Failed",
        "n_with_divergences": "With a divergence",
    }
    return pd.DataFrame(
        {"condition": label}
        | {title: condition.record[key] for key, title in titles.items()}
        | {
            "Worst R-hat": format_upper_bound(condition.record["worst_rhat"], ".3f"),
            "Lowest ESS": format_lower_bound(condition.record["lowest_ess"], ",.0f"),
        }
        for label, condition in conditions.items()
    )


def tabulate_uniformity(conditions: Conditions) -> pd.DataFrame:
    """Summarise each condition's chi-squared tests of uniform ranks."""
    rows = []
    for label, condition in conditions.items():
        p_values = condition.uniformity_tests["p_value"]
        rows.append(
            {
                "condition": label,
                "Replicates": condition.record["n_fits"],
                "Quantities": len(p_values),
                "With p < 0.05": int((p_values < 0.05).sum()),
                "Smallest p": format_lower_bound(p_values.min(), ".3g"),
                "Bonferroni p": format_lower_bound(min(1.0, p_values.min() * len(p_values)), ".3f"),
                "Log-likelihood p": p_values["log_lik"],
            }
        )
    return pd.DataFrame(rows)


def tabulate_agreement(agreements: Conditions) -> pd.DataFrame:
    """Tabulate how closely the two engines agree in each condition."""
    titles = {
        "n_fits": "Fits",
        "n_unconverged": "Unconverged on Stan",
        "n_failed": "Failed on Stan",
        "z_rms": "RMS of z",
        "z_rms_se": "RMS of z_se",
        "z_largest": "Largest |z|",
        "z_count": "Means compared",
    }
    rows = [
        {"condition": label}
        | {title: agreement.record[key] for key, title in titles.items()}
        | {"Largest |z|": format_upper_bound(agreement.record["z_largest"], ".2f")}
        | {"Ratio of SDs": f"{agreement.record['sd_ratio']:.3f}"}
        for label, agreement in agreements.items()
    ]
    return pd.DataFrame(rows or [{"condition": STAN_ONLY_NOTICE}])


def compare_published_values(conditions: Conditions) -> pd.DataFrame:
    """Rank each published value within the same metric on bootstrap resamples of our replicates.

    The labels of `conditions` select rows of `site/published.csv` by its column `study`.
    """
    published = pd.read_csv(_PUBLISHED_VALUES_PATH)
    rows = []
    for study, family, metric, value in published[published["study"].isin(conditions)].to_numpy():
        scores = conditions[study].get_scores(family)[metric].dropna().to_numpy()
        rng = np.random.default_rng(0)
        means = rng.choice(scores, (_RESAMPLE_COUNT, _RESAMPLE_SIZE)).mean(axis=1)
        resampled = np.sqrt(means) if metric == "rmse" else means
        central_range = format_range(np.quantile(resampled, [0.05, 0.95]), ".3f")
        mid_rank = ((resampled < value - 1e-6).mean() + (resampled <= value + 1e-6).mean()) / 2
        rows.append(
            {"Study": study, "family": family, "Metric": metric, "Published": f"{value:.3f}"}
            | conditions[study].metric(family, metric).to_columns("Ours")
            | {"Ours, 50 at a time": central_range, "Percentile": round(100 * mid_rank)}
        )
    return pd.DataFrame(rows)
