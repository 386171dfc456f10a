"""The Monte Carlo error of the difference between two computations of one stored table.

Both have the same truths and choices, so only the sampler's error separates them. Each public
function yields tables with the columns `label`, `metric`, `expected`, `actual` and `error`.
"""

import numpy as np
import pandas as pd
from scipy import stats

from seulab.inference.convergence import MIN_ESS
from seulab.inference.importance.limits import get_replicates_per_proposal_set
from seulab.model.marginals import compute_prior_marginals

#: The columns that name a row. They and `replicate` identify it.
_LABEL_COLUMNS = (
    *("study", "fit", "prior", "measure", "temperature", "session", "subject", "cell", "family"),
    *("parameter", "term", "ratio", "lottery", "check", "group", "true_model", "model"),
    *("estimand", "trials", "probability", "size", "role", "replicates"),
)
#: The relative precision of Parquet tables, which keep 11 bits of mantissa.
_PARQUET_PRECISION = 2.0**-11
_Z95 = stats.norm.isf(0.05)
#: The standard errors of a normal's median and 95% quantile, in SDs, from one effective draw.
_MEDIAN_ERROR, _TAIL_ERROR = (
    np.sqrt(p * (1 - p)) / stats.norm.pdf(stats.norm.isf(p)) for p in (0.5, 0.05)
)
#: The variance of the difference between two converged fits' means, over the posterior's, at most.
_MAX_VARIANCE_RATIO = 2 / MIN_ESS


def _align_rows(expected, actual):
    """Index both tables by a label and any replicate. A row that one lacks is NaN there."""

    def index_rows(table):
        names = [name for name in _LABEL_COLUMNS if name in table]
        labels = pd.Series("", table.index).str.cat(table[names].astype(str), sep=" ", na_rep="")
        index = [labels.str.strip().rename("label"), *["replicate"] * ("replicate" in table)]
        return table.drop(columns=names).set_index(index)

    return index_rows(expected).align(index_rows(actual), join="outer", axis=0)


def _build_rows(metric, expected, actual, error):
    columns = {"metric": metric, "expected": expected, "actual": actual, "error": error}
    return pd.DataFrame(columns).rename_axis("label").reset_index()


def compare_replicates(expected, actual):
    """Compare the mean over replicates of each numeric column, by paired differences.

    The error is not centred. So for any symmetric differences, however heavy-tailed or discrete,
    the ratio exceeds t with a probability of at most 2 exp(-t^2 / 2).
    """
    expected, actual = (
        table.select_dtypes(["number", "bool"]) for table in _align_rows(expected, actual)
    )
    expected, actual = (table.astype(float) for table in expected.align(actual, fill_value=0))
    for metric in expected:
        pairs = pd.DataFrame({"expected": expected[metric], "actual": actual[metric]}).dropna()
        pairs["square"] = (pairs["actual"] - pairs["expected"]) ** 2
        groups = pairs.groupby("label")
        means, error = groups.mean(), np.sqrt(groups["square"].sum()) / groups.size()
        yield _build_rows(metric, means["expected"], means["actual"], error)


def compare_exact_values(expected, actual):
    """Compare tables that involve no sampler, by the row that differs most in each column."""
    expected, actual = _align_rows(expected, actual)
    for metric in expected:
        # Null eigenvalues are rounding error of about 1e-15.
        error = _PARQUET_PRECISION * expected[metric].abs() + 1e-9
        rows = _build_rows(
            metric, *(x.droplevel(1) for x in (expected[metric], actual[metric], error))
        )
        yield rows.iloc[
            [((rows["actual"] - rows["expected"]).abs() / rows["error"]).fillna(0).argmax()]
        ]


def compare_estimates(expected, actual):
    """Compare each column that has a standard error, as if the two runs were independent.

    That error includes the variance between replicates, so it is an upper bound.
    """
    expected, actual = _align_rows(expected, actual)
    for metric in (name.removesuffix("_se") for name in expected if name.endswith("_se")):
        error = np.hypot(expected[f"{metric}_se"], actual[f"{metric}_se"])
        yield _build_rows(metric, expected[metric], actual[metric], error)


def compare_recovery(name, expected, actual, study):
    """Compare the table `name` of two recoveries, with the smallest error that applies to each row.

    `expected` and `actual` hold all their tables by name. `study` is None for an optimised design,
    whose choices may differ between the runs.
    """
    rows = pd.concat(compare_estimates(expected[name], actual[name])).set_index(["label", "metric"])
    replicate_count, metrics = expected[name]["n_fits"].max(), rows.index.get_level_values("metric")
    bounds = [rows["error"]]
    if study:
        bounds += [*_compute_paired_errors(expected, actual), *_bound_errors_by_ess(actual, study)]
    error = pd.concat([bound.reindex(rows.index) for bound in bounds], axis=1).min(axis=1)
    # Errors that do not average out: an estimated variance's bias of 1 / ESS, and a single interval
    # whose rounded ends are on the other side of the truth.
    floor = rows["expected"].where(metrics != "contraction", 1 - rows["expected"]) / (2 * MIN_ESS)
    floor = floor.where(metrics != "coverage", 1 / replicate_count)
    error = np.hypot(error, floor)
    if study and study.proposals_per_draw:
        # A proposal set's error is common to its replicates, and below that of a mean of all those.
        set_size = get_replicates_per_proposal_set(study.proposals_per_draw)
        error = np.hypot(error, rows["error"] * np.sqrt(replicate_count / set_size / 2))
    # A simplex's mean bias is 0 but for single-precision rounding.
    error = np.fmin(error, rows["error"]) + 1e-7
    # The prior's metrics depend only on the truths, and are stored with five digits.
    is_prior = metrics.str.startswith("prior_")
    yield rows.assign(
        error=error.mask(is_prior, 1e-4 * rows["expected"].abs() + 1e-9)
    ).reset_index()


def _compute_paired_errors(expected, actual):
    """Yield errors by label and metric, from each table of replicates that the result stores."""

    def score_estimates(rows):
        error = rows["mean"] - rows["truth"]
        is_covered = rows["truth"].between(rows["q05"], rows["q95"])
        return rows[["parameter", "replicate"]].assign(
            bias=error, rmse=error**2, width=rows["q95"] - rows["q05"], coverage=is_covered
        )

    for name, get_scores in {"scores": pd.DataFrame, "rows": score_estimates}.items():
        if name in expected:
            rows = pd.concat(
                compare_replicates(get_scores(expected[name]), get_scores(actual[name]))
            )
            is_squared = rows["metric"] == "rmse"
            rows.loc[is_squared, "error"] /= 2 * np.sqrt(rows.loc[is_squared, "expected"])
            yield rows.set_index(["label", "metric"])["error"]


def _bound_errors_by_ess(tables, study):
    """Yield the errors of each parameter's bias and RMSE if every fit had only the minimum ESS."""
    summary = tables["summary"].set_index("parameter")
    prior = compute_prior_marginals(study.posterior_spec, study.parameter_index)
    prior_variance = pd.Series(prior.sd**2, study.parameter_index.names)[summary.index]
    count = summary["n_fits"]
    # The first two moments of the posterior variance over replicates; 1e-5 is the rounding.
    variance = prior_variance * (1 - summary["contraction"] + 1e-5)
    squared_variance = variance**2 + count * (prior_variance * summary["contraction_se"]) ** 2
    fourth_moment = summary["rmse"] ** 4 + count * (2 * summary["rmse"] * summary["rmse_se"]) ** 2
    variances = {
        "bias": variance,
        "rmse": np.sqrt(fourth_moment * squared_variance) / summary["rmse"] ** 2,  # Cauchy-Schwarz
    }
    yield np.sqrt(pd.DataFrame(variances).mul(_MAX_VARIANCE_RATIO / count, axis=0)).stack()


def compare_posterior_summaries(expected, actual):
    """Compare the quantiles of single fits, at their stored ESS or else at the minimum."""
    expected, actual = _align_rows(expected, actual)
    for prefix in (name.removesuffix("q50") for name in expected if name.endswith("q50")):
        low, median, high = (expected[prefix + suffix] for suffix in ("q05", "q50", "q95"))
        quantiles = {
            "q05": (low, median, _TAIL_ERROR, "ess_tail"),
            "q50": (low, high, _MEDIAN_ERROR / 2, "ess_bulk"),
            "q95": (median, high, _TAIL_ERROR, "ess_tail"),
        }
        for suffix, (start, end, factor, ess_name) in quantiles.items():
            metric = prefix + suffix
            # A positive parameter may be nearer to normal on either scale; take the larger error.
            log_spread = expected[metric] * np.log(end.where(start > 0) / start)
            variance = sum(1 / table.get(ess_name, MIN_ESS) for table in (expected, actual))
            error = factor * np.fmax(end - start, log_spread) / _Z95 * np.sqrt(variance)
            # The tables have five decimals.
            yield _build_rows(metric, expected[metric], actual[metric], np.hypot(error, 1e-5))


def compare_checks(expected, actual):
    """Compare two-sided p-values, as fractions of the minimum number of effective draws."""
    expected, actual = (table["p_value"] for table in _align_rows(expected, actual))
    p_value = (expected + actual) / 2
    error = np.sqrt((p_value * (2 - p_value) + 2 / MIN_ESS) * _MAX_VARIANCE_RATIO)
    yield _build_rows("p_value", expected, actual, error)


def compare_draws(expected, actual):
    """Compare the means of posterior draws. The draw numbered 0 is a truth."""
    expected, actual = (
        (
            table.query("draw > 0").drop(columns="draw")
            if "draw" in table
            else table.assign(replicate=1)
        )
        .select_dtypes("number")
        .groupby("replicate")
        for table in (expected, actual)
    )
    error = expected.std() * np.sqrt(_MAX_VARIANCE_RATIO)
    for metric in error:
        yield _build_rows(metric, expected[metric].mean(), actual[metric].mean(), error[metric])


def compare_plan_checks(expected, actual):
    """Compare two curves' independent checks, in order. The searches visit different sizes."""

    def select_checks(curve):
        checks = curve.query("role == 'independent'")
        return checks.assign(size=range(len(checks)))

    return compare_estimates(select_checks(expected), select_checks(actual))


def compare_plan_sizes(expected, actual):
    """Compare two curves' recommended sizes: the error of the confirmation, over the slope."""
    sizes, errors = [], []
    for curve in (expected, actual):
        points = curve.query("role == 'independent'")[["size", "value"]].to_numpy()
        # A plan that found no size has no such points.
        (smaller_size, smaller_value), (size, value) = (
            points if points.size else np.full((2, 2), np.nan)
        )
        slope = (value - smaller_value) / (size - smaller_size)
        sizes.append(pd.Series({"recommended": size}))
        errors.append(np.divide(curve.query("role == 'confirmation'")["value_se"].max(), slope))
    yield _build_rows("size", *sizes, np.linalg.norm([*errors, 0.5]))  # A size is an integer.
