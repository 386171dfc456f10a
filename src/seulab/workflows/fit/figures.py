"""The figures of a fit, which its report shows and `seulab.plots` exports."""

import itertools
from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.figure import Figure

from seulab.arrays import FloatArray
from seulab.data.factors import CONDITION, SUBJECT
from seulab.errors import InputError, format_suggestion
from seulab.intervals import get_bounds, get_stored_quantiles
from seulab.model.comparisons import format_comparison_label
from seulab.model.curves import NEUTRAL_VALUES
from seulab.model.parameter_index import get_family
from seulab.model.registry import PARAMETERS
from seulab.reporting.labels import get_label
from seulab.reporting.plots import curves, differences, estimates
from seulab.reporting.plots.differences import MAX_NAMED_SUBJECTS
from seulab.reporting.plots.style import apply_style
from seulab.workflows.fit.contents import FitContents
from seulab.workflows.fit.curve_panels import build_curve_panels
from seulab.workflows.fit.phrases import capitalize_first, format_amount
from seulab.workflows.fit.row_labels import format_ratio_labels
from seulab.workflows.fit.schema import FREE_VALUE_MODEL, TYPICAL_SUFFIX

#: Up to this many cells or ratios, a figure names each; beyond it, it ranks them.
MAX_NAMED_ROWS = 60
MAX_RANKED_ROWS = 100
#: The title of each measure in the `cells` table, by column prefix.
MEASURE_TITLES = frozendict({"alpha": "α", "sharpness": "α·sd(η)", "best": "P(best)"})
#: The default numbers of panels, for named subjects and for ranked ones.
_MAX_NAMED_PANELS, _MAX_RANKED_PANELS = 4, 6
_MAX_PLOTTED_PARAMETERS = 12
_MAX_PLOTTED_MODELS = 4


@apply_style
def plot_subjects(result: FitContents, parameters: str | Sequence[str] | None = None) -> Figure:
    """Plot each subject's estimates, sorted, in a panel per parameter.

    Up to 20 subjects are named, in the order of the first panel. More are ranked anew in each
    panel. Subjects with too few choices are left out.

    Parameters
    ----------
    result : FitResult
        A fit whose subjects have estimates of their own.
    parameters : str or list of str, optional
        The names in `result.subjects` to plot, such as ``"alpha"`` or ``"loss_aversion"``. By
        default, the first few that differ between subjects.

    Returns
    -------
    matplotlib.figure.Figure
        Medians and intervals at the fit's level. A dashed line marks a value that has no effect.

    Examples
    --------
    >>> plot_subjects(result, ["alpha", "curvature"]).savefig("subjects.pdf")  # doctest: +SKIP
    """
    subjects, titles = select_informative_subjects(result), list_subject_titles(result)
    if len(subjects) < 2 or not titles:
        raise InputError("this fit has fewer than 2 subjects with estimates of their own")
    if parameters is None:
        count = max(_MAX_NAMED_PANELS, 1 + len(titles.keys() & NEUTRAL_VALUES.keys()))
        parameters = [*titles][
            : count if len(subjects) <= MAX_NAMED_SUBJECTS else _MAX_RANKED_PANELS
        ]
    names = _validate_names(parameters, list(titles))
    tables = _split_estimates(subjects, {name: titles[name] for name in names}, result.level)

    def is_logarithmic(name: str) -> bool:
        """An exponent or a ratio has a log axis if its intervals span a factor of 10."""
        lower, upper = get_bounds(tables[titles[name]], result.level)
        is_wide = NEUTRAL_VALUES.get(name) == 1 and upper.max() > 10 * lower.min()
        return name in ("alpha", "lapse") or is_wide

    return _plot_estimates(
        tables,
        result.level,
        "Subject",
        max_named_count=MAX_NAMED_SUBJECTS,
        logarithmic=[titles[name] for name in filter(is_logarithmic, names)],
        references={titles[name]: NEUTRAL_VALUES[name] for name in NEUTRAL_VALUES if name in names},
    )


@apply_style
def plot_cells(result: FitContents) -> Figure:
    """Plot α, α·sd(η) and the probability of a best choice by subject and condition, sorted by α.

    Parameters
    ----------
    result : FitResult
        Any fit. Up to 60 cells are named, and more are ranked.

    Returns
    -------
    matplotlib.figure.Figure
        Medians and intervals at the fit's level. The dashed line is chance.

    Examples
    --------
    >>> plot_cells(result).savefig("conditions.pdf")  # doctest: +SKIP
    """
    cells = result.cells
    factor_names = [name for name in (SUBJECT, CONDITION) if name in cells]
    return _plot_estimates(
        _split_estimates(cells.set_index("name"), MEASURE_TITLES, result.level),
        result.level,
        " / ".join(factor_names).capitalize(),
        max_named_count=MAX_NAMED_ROWS,
        logarithmic=["α", "α·sd(η)"],
        references={"P(best)": cells["chance"].mean()},
    )


@apply_style
def plot_ratios(result: FitContents) -> Figure:
    """Plot the ratios of sensitivity between conditions or per step of a predictor, sorted.

    Parameters
    ----------
    result : FitResult
        A fit with such ratios. Those of each subject to the typical one are left out.

    Returns
    -------
    matplotlib.figure.Figure
        Medians and intervals at the fit's level. The dashed line is no difference.

    Examples
    --------
    >>> plot_ratios(result).savefig("ratios.pdf")  # doctest: +SKIP
    """
    if (ratios := select_contrast_ratios(result)).empty:
        raise InputError(
            "this fit has no ratios of sensitivity: it has no conditions or predictors"
        )
    title = "Ratio of sensitivity"
    return _plot_estimates(
        {title: ratios},
        result.level,
        "",
        max_named_count=MAX_NAMED_ROWS,
        logarithmic=[title],
        references={title: 1},
    )


@apply_style
def plot_preferences(result: FitContents) -> Figure:
    """Plot the utility of amounts, and any probability weighting functions.

    Parameters
    ----------
    result : FitResult
        A fit to a table with amounts, or with a weighting component.

    Returns
    -------
    matplotlib.figure.Figure
        The population's median and band at the fit's level, over a thin line per subject. The
        dashed lines are those of expected value.

    Examples
    --------
    >>> plot_preferences(result).savefig("curves.pdf")  # doctest: +SKIP
    """
    if not (panels := build_curve_panels(result)):
        raise InputError("this fit has neither amounts nor probability weighting")
    return curves.plot_curves(panels, result.level)


@apply_style
def plot_posteriors(result: FitContents) -> Figure:
    """Plot the posteriors of up to 12 main parameters, each over the central 90% of its prior.

    Parameters
    ----------
    result : FitResult
        Any fit with a free parameter. With subjects, the parameters are the population's.

    Returns
    -------
    matplotlib.figure.Figure
        A histogram per parameter.

    Examples
    --------
    >>> plot_posteriors(result).savefig("posteriors.pdf")  # doctest: +SKIP
    """
    if not (draws := get_global_draws(result)):
        raise InputError("every parameter of this fit is fixed")
    priors = result.priors.set_index(result.priors["parameter"].map(get_label))
    return estimates.plot_prior_and_posterior(draws, priors)


@apply_style
def plot_checks(result: FitContents) -> Figure:
    """Plot the general predictive checks: observed fractions against predicted ones.

    Parameters
    ----------
    result : FitResult
        Any fit.

    Returns
    -------
    matplotlib.figure.Figure
        A panel per check, with the predicted intervals at the fit's level.

    Examples
    --------
    >>> plot_checks(result).savefig("checks.pdf")  # doctest: +SKIP
    """
    return estimates.plot_predictive_checks(result.checks, result.level)


@apply_style
def plot_comparison(result: FitContents) -> Figure:
    """Plot how much better each compared model predicts each subject than the fitted one does.

    Parameters
    ----------
    result : FitResult
        A fit of several subjects, made with `compare`. Up to 4 models are plotted.

    Returns
    -------
    matplotlib.figure.Figure
        Sorted differences in leave-one-out elpd, each with ± 2 standard errors.

    Examples
    --------
    >>> plot_comparison(result).savefig("comparison.pdf")  # doctest: +SKIP
    """
    if (table := select_subject_differences(result)).empty:
        raise InputError("this fit has no comparison by subject: it needs subjects and compare")
    groups = itertools.islice(table.groupby("model", sort=False), _MAX_PLOTTED_MODELS)
    return differences.plot_subject_differences(
        {str(label): rows for label, rows in groups}, format_comparison_label(result.record)
    )


def select_informative_subjects(result: FitContents) -> pd.DataFrame:
    """Return the subjects that have enough choices, indexed by name."""
    return result.subjects[~result.subjects["low_information"]].set_index("subject")


def select_contrast_ratios(result: FitContents) -> pd.DataFrame:
    """Return the ratios that are not to the typical subject, indexed by their full labels."""
    ratios = result.ratios[~result.ratios["ratio"].astype(str).str.endswith(TYPICAL_SUFFIX)]
    return ratios.set_index(ratios["ratio"].map(format_ratio_labels(result)))


def select_subject_differences(result: FitContents) -> pd.DataFrame:
    """Return the comparison by subject without the baseline, or no rows for a lone subject."""
    table = result.subject_comparison[result.subject_comparison["model"] != FREE_VALUE_MODEL]
    return table if table["subject"].nunique() > 1 else table.iloc[:0]


def list_subject_titles(result: FitContents) -> dict[str, str]:
    """Return the title of each estimate that differs between subjects, by name; theories' first."""
    names = [
        column.removesuffix("_q50")
        for column, values in result.subjects.items()
        if isinstance(column, str) and column.endswith("_q50") and values.nunique() > 1
    ]
    names.sort(key=lambda name: name not in ("alpha", *NEUTRAL_VALUES))
    titles = {"alpha": "α"} | {
        f"utility_{number}": f"Utility of consequence {number}"
        for number in range(2, len(result.utilities))
    }
    titles |= {
        f"utility_{number}": f"Utility of {format_amount(amount)}"
        for number, amount in enumerate(result.utilities.get("amount", ()), 1)
    }
    return {name: titles.get(name) or capitalize_first(name.replace("_", " ")) for name in names}


def get_global_draws(result: FitContents) -> dict[str, FloatArray]:
    """Return the draws to plot against their priors, by label, with the primary parameters first.

    They are of the free global parameters that are primary, or have a prior and are not derived.
    """
    posterior = result.draws
    parameters = [
        parameter
        for name, parameter in PARAMETERS.items()
        if parameter.is_primary or (parameter.prior and not parameter.derive)
        if name in posterior and "cell" not in posterior[name].dims
    ]
    parameters.sort(key=lambda parameter: (not parameter.is_primary, len(parameter.dims)))
    families = result.priors["parameter"].map(get_family)
    draws: dict[str, FloatArray] = {}
    for parameter in parameters:
        names = result.priors["parameter"][families == parameter.name]
        rows = posterior[parameter.name].values.reshape(-1, len(names)).T
        draws.update(zip(map(get_label, names), rows, strict=True))
    free_draws = ((label, row) for label, row in draws.items() if row.min() < row.max())
    return dict(itertools.islice(free_draws, _MAX_PLOTTED_PARAMETERS))


def _validate_names(parameters: str | Sequence[str], valid_names: list[str]) -> list[str]:
    names = parameters.split(",") if isinstance(parameters, str) else list(parameters)
    if not names:
        raise InputError("parameters: expected at least one name")
    for name in (name for name in names if name not in valid_names):
        raise InputError(
            f"parameters: '{name}' is no estimate that differs between these subjects; "
            f"{format_suggestion(str(name), valid_names)}"
        )
    return names


def _split_estimates(
    table: pd.DataFrame, titles: Mapping[str, str], level: float
) -> dict[str, pd.DataFrame]:
    """Return a table of the quantiles at `level` by title, for each name in `titles`."""
    return {
        title: pd.DataFrame({q: table[f"{name}_{q}"] for q in get_stored_quantiles(level)})
        for name, title in titles.items()
    }


def _plot_estimates(
    tables: Mapping[str, pd.DataFrame],
    level: float,
    row_title: str,
    *,
    max_named_count: int,
    logarithmic: Sequence[str],
    references: Mapping[str, float],
) -> Figure:
    """Plot a sorted forest of named rows, or ranked intervals if there are too many to name."""
    if len(next(iter(tables.values()))) > max_named_count:
        return estimates.plot_ranked_intervals(
            tables,
            level=level,
            logarithmic=logarithmic,
            references=references,
            max_count=MAX_RANKED_ROWS,
        )
    return estimates.plot_forest(
        tables,
        level=level,
        logarithmic=logarithmic,
        references=references,
        row_title=row_title,
        is_sorted=True,
    )
