"""The figures of a plan."""

from matplotlib.figure import Figure

from seulab.errors import InputError
from seulab.intervals import format_level
from seulab.reporting.plots import planning
from seulab.reporting.plots.style import apply_style
from seulab.workflows.plan.contents import PlanContents, get_counts, get_target


def format_measure(result: PlanContents) -> str:
    """Return the name of what `result` measures."""
    target = get_target(result)
    return f"{format_level(target.level)} width" if target.width else "Power"


@apply_style
def plot_plan_curve(result: PlanContents) -> Figure:
    """Plot a plan's width or power at each size that it simulated, and mark its answer.

    Parameters
    ----------
    result : PlanResult
        The plan.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, with 90% Monte Carlo intervals.

    Examples
    --------
    >>> plot_plan_curve(PlanResult.load("plan")).savefig("curve.pdf")  # doctest: +SKIP
    """
    target = get_target(result)
    unit = get_counts(result).format_unit(target).capitalize()
    curve = planning.SizeCurve(result.curve, format_measure(result), unit, target.goal, result.size)
    return planning.plot_size_curves([curve])


@apply_style
def plot_trade_off(result: PlanContents) -> Figure:
    """Plot a plan's width or power against subjects, for several numbers of problems.

    Parameters
    ----------
    result : PlanResult
        A plan for several subjects.

    Returns
    -------
    matplotlib.figure.Figure
        The figure.

    Examples
    --------
    >>> plot_trade_off(PlanResult.load("plan")).savefig("trade_off.pdf")  # doctest: +SKIP
    """
    if result.trade_off.empty:
        raise InputError("this plan has no trade-off between subjects and problems")
    counts = get_counts(result)
    answer = (counts.subject_count, result.curve["value"].iloc[-1]) if result.size else None
    labels = format_measure(result), counts.subject_unit.capitalize()
    return planning.plot_trade_off(result.trade_off, *labels, get_target(result).goal, answer)
