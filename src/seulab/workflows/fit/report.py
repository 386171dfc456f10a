"""The HTML report of a fit."""

import numpy as np
import pandas as pd

from seulab.data.problems import MAX_CONSEQUENCES
from seulab.formatting import format_lower_bound, format_upper_bound
from seulab.intervals import format_level, get_bound_names
from seulab.reporting.html import HtmlReport
from seulab.reporting.images import FigureRenderer
from seulab.reporting.labels import get_label
from seulab.reporting.references import find_cited_keys
from seulab.workflows.fit import check_text, figures, text
from seulab.workflows.fit.comparison_section import add_comparison_section
from seulab.workflows.fit.comparison_text import format_comparison
from seulab.workflows.fit.contents import FitContents
from seulab.workflows.fit.effect_text import find_unidentified_ratios
from seulab.workflows.fit.methods_text import format_methods
from seulab.workflows.fit.model_text import format_model, format_scope
from seulab.workflows.fit.phrases import format_amount
from seulab.workflows.fit.preference_section import add_preference_section
from seulab.workflows.fit.preference_text import list_preferences
from seulab.workflows.fit.report_sections import (
    add_effect_section,
    add_subject_section,
    describe_rows,
    format_estimates,
    select_level,
)
from seulab.workflows.fit.row_labels import format_cell_labels, format_ratio_labels

#: The rows of beta, and of the cells' own values.
_LARGE_FAMILY_PATTERN = r"^beta(?:_contrast)?\[|alpha\[|_cell\["


def render_fit_report(result: FitContents, renderer: FigureRenderer | None = None) -> str:
    """Return the HTML of the report on `result`."""
    return build_fit_report(result, renderer).render()


def build_fit_report(result: FitContents, renderer: FigureRenderer | None = None) -> HtmlReport:
    """Return the report on `result`."""
    source = result.record.get("source", "a table of choices")
    report = HtmlReport(f"Sensitivity to expected utility in {source}", renderer)
    _add_opening(report, result)
    add_comparison_section(report, result)
    add_preference_section(report, result)
    _add_sensitivity_section(report, result)
    add_subject_section(report, result)
    add_effect_section(report, result)
    _add_utility_section(report, result)
    _add_prior_section(report, result)
    _add_check_section(report, result)
    _add_parameter_section(report, result)
    report.add_provenance(result.record)
    methods = format_methods(result)
    report.add_methods(methods, find_cited_keys(methods))
    return report


def _add_opening(report: HtmlReport, result: FitContents) -> None:
    """Name the data, say whether to trust the fit and what it found, and define the symbols."""
    warnings, caveats = text.format_warnings(result), text.format_caveats(result)
    report.add_text([" ".join(format_model(result.record))])
    report.add_text(warnings, "alarm")
    verdict = [] if warnings else text.format_verdict(result)
    report.add_text([*verdict, *caveats], "caution" if caveats else "answer", "Can it be trusted?")
    findings = [*text.format_findings(result), *format_comparison(result)]
    report.add_text(findings, "answer", "What was found")
    report.add_text(result.record["notes"], title="Notes on the data")
    families = map(str, result.draws)
    has_elpd = not result.comparison.empty
    report.add_symbols([*families, "eta", "sharpness", "best", *["elpd"] * has_elpd])


def _format_fixed_point(table: pd.DataFrame) -> pd.DataFrame:
    """Format the floating-point columns of `table`, which lie in [0, 1], to three decimals."""
    formatted = table.select_dtypes("floating").map("{:.3f}".format).replace("nan", "n/a")
    return table.assign(**{name: formatted[name] for name in formatted.columns})


def _add_sensitivity_section(report: HtmlReport, result: FitContents) -> None:
    report.add_heading("Sensitivity")
    report.add_text(
        [
            "α multiplies expected utility η, so its scale depends on how far apart the model "
            "puts the alternatives. Two measures depend on that much less: α·sd(η), and P(best), "
            "the mean probability of choosing a menu's best alternative."
        ]
    )
    cells, level = result.cells, format_level(result.level)
    # With several subjects, their section has the figure.
    if len(cells) > 1 and len(result.subjects) < 2:
        report.add_figure(
            lambda: figures.plot_cells(result),
            f"Medians and {level} intervals, sorted by α; the dashed line is chance."
            f"{describe_rows(cells['name'], figures.MAX_NAMED_ROWS)}",
        )
    _add_ratios(report, result)

    def format_cells(rows: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "Whose choices": format_cell_labels(rows) if len(cells) > 1 else "all",
                "Count": rows["choices"],
                **format_estimates(rows, figures.MEASURE_TITLES, result.level),
                "Chance": rows["chance"].map("{:.0%}".format),
            }
        )

    report.add_table(cells, f"Medians, with {level} intervals.", format_cells)


def _add_ratios(report: HtmlReport, result: FitContents) -> None:
    if result.ratios.empty:
        return
    if len(contrasts := figures.select_contrast_ratios(result)) > 2:
        report.add_figure(
            lambda: figures.plot_ratios(result),
            f"Medians and {format_level(result.level)} intervals, sorted; the dashed line is no "
            f"difference.{describe_rows(contrasts.index, figures.MAX_NAMED_ROWS)}",
        )
    ratios = select_level(result.ratios, result.level)
    ratios["ratio"] = ratios["ratio"].map(format_ratio_labels(result))
    if (is_unidentified := find_unidentified_ratios(result)).any():
        ratios["Identified"] = is_unidentified.map({True: "no", False: "yes"})
    caption = "Ratios of sensitivity."
    if ratios["ratio"].str.startswith("per ").any():
        caption += " A trend is the ratio per step of its predictor."
    if len(contrasts) < len(ratios):
        caption += " The typical subject has the geometric mean of all subjects' α."
    report.add_table(ratios.rename(columns={"ratio": "Ratio", "above_one": "P(above 1)"}), caption)


def _add_utility_section(report: HtmlReport, result: FitContents) -> None:
    report.add_heading("Utilities and expected utilities")
    # The opening has every other warning.
    report.add_text([x["text"] for x in result.record["limits"] if x["affects"] == ["eta"]])
    utilities = select_level(result.utilities, result.level).rename(
        columns={"consequence": "Consequence"}
    )
    if "amount" in utilities:
        labels = utilities.pop("amount").map(format_amount)
        utilities = utilities.assign(Consequence=labels).rename(columns={"Consequence": "Amount"})
    elif names := result.record.get("consequence_names"):
        utilities.insert(1, "Name", names)
    scope = format_scope(
        result.record, "curvature" if "curvature" in list_preferences(result) else "delta"
    )
    caption = f"Utilities{scope}, worst first. The two ends are fixed at 0 and 1."
    if len(utilities) > MAX_CONSEQUENCES:
        utilities = utilities.iloc[np.linspace(0, len(utilities) - 1, MAX_CONSEQUENCES).astype(int)]
        caption += " The CSV file has more amounts."
    report.add_table(_format_fixed_point(utilities), caption)
    is_weighted = {*list_preferences(result)} - {"curvature", "loss_aversion"}
    caption = f"Expected utilities η{', under the decision weights' * bool(is_weighted)}."
    cell_labels = dict(zip(result.cells["name"], format_cell_labels(result.cells), strict=True))

    def format_alternatives(rows: pd.DataFrame) -> pd.DataFrame:
        rows = select_level(rows, result.level).rename(columns={"alternative": "Alternative"})
        if "name" in rows:
            rows["Alternative"] = rows.pop("name").map(cell_labels) + ": " + rows["Alternative"]
        return _format_fixed_point(rows)

    report.add_table(result.alternatives, caption, format_alternatives)


def _add_prior_section(report: HtmlReport, result: FitContents) -> None:
    report.add_heading("What the priors contribute")
    if draws := figures.get_global_draws(result):
        legend = "".join(
            f"; {label} is for {name}"
            for number, name in enumerate(result.record["predictors"], 1)
            if (label := get_label(f"gamma[{number}]")) in draws
        )
        owner = " of the population" * (len(result.subjects) > 1)
        report.add_figure(
            lambda: figures.plot_posteriors(result),
            f"The posterior of each main parameter{owner}, over the central 90% of its "
            f"prior{legend}. The last table has more.",
        )
    if result.sensitivity.empty:
        return
    shifts = result.sensitivity.pivot(
        index="change", columns="quantity", values=["shift", "shift_se"]
    )
    table = pd.DataFrame({"Change": result.sensitivity["change"].unique()})
    names = text.format_quantity_names(result)
    for quantity in result.sensitivity["quantity"].unique():
        title = names.get(quantity, quantity).removeprefix("the ")
        table[title] = shifts["shift", quantity][table["Change"]].to_numpy()
        table[f"{title}_se"] = shifts["shift_se", quantity][table["Change"]].to_numpy()
    report.add_table(
        table,
        "How far each posterior mean would move under another prior, in posterior SDs, ± Monte "
        "Carlo error. These are first-order estimates: confirm a large one by refitting with "
        "--prior.",
    )


def _add_check_section(report: HtmlReport, result: FitContents) -> None:
    report.add_heading("Does the model fit?")
    aimed, general = check_text.split_checks(result.checks)
    if len(aimed):
        report.add_table(
            check_text.describe_aimed_checks(aimed),
            "Checks aimed at what this model omits. Each estimate is a first-order approximation, "
            "and is noise unless its check fails.",
        )
    report.add_figure(
        lambda: figures.plot_checks(result),
        "General checks: observed fractions against those of choices replicated from the "
        "posterior. All checks together fail a true model at most about 5% of the time.",
    )
    checks = (
        select_level(general, result.level)
        .loc[:, :"fails"]
        .assign(
            check=general["check"] + ": " + general["group"],
            fails=general["fails"].map(check_text.VERDICTS),
        )
    )
    titles = {
        "check": "Check",
        "count": "Count",
        "observed": "Observed",
        "fails": "Result",
    }
    report.add_table(
        _format_fixed_point(checks.drop(columns="group").rename(columns=titles)),
        "The same checks, with the predicted quantiles. Each posterior draw has its own bins and "
        "best alternatives, so counts and observed fractions are means over draws.",
    )


def _add_parameter_section(report: HtmlReport, result: FitContents) -> None:
    report.add_heading("Every parameter")
    record = result.record
    lists = {
        "Features, in order": record["features"],
        "Predictors of α, in order": record["predictors"],
        "Positions, in order": record.get("positions", ()),
    }
    report.add_text([f"{title}: {', '.join(names)}." for title, names in lists.items() if names])
    table = result.summary.merge(result.priors, "left", "parameter", suffixes=("", "_prior"))
    index_note = (
        " The first index of α, and of a parameter marked cell, is the row of the table under "
        "Sensitivity."
    ) * (len(result.cells) > 1)
    # The large families go last, since a long table is truncated.
    table = table.iloc[
        table["parameter"].str.contains(_LARGE_FAMILY_PATTERN).argsort(kind="stable")
    ]
    report.add_table(
        table,
        f"Posterior against prior.{index_note} Contraction is the fraction of the prior's "
        "variance that the data remove, and ESS the smaller of the bulk and tail effective sample "
        "sizes. R-hat is near 1 if the chains agree. "
        f"{record['divergence_rate']:.2%} of transitions diverged.",
        lambda rows: _format_parameters(rows, result.level),
    )


def _format_parameters(rows: pd.DataFrame, level: float) -> pd.DataFrame:
    contraction = 1 - (rows["sd"] / rows["sd_prior"].where(rows["sd_prior"] > 0)) ** 2
    is_constant = rows["q05"] == rows["q95"]
    lower, upper = get_bound_names(level)
    ess = rows[["ess_bulk", "ess_tail"]].min(axis=1)
    return rows[["parameter", lower, "q50", upper]].assign(
        **{"Prior 5%": rows["q05_prior"], "Prior 95%": rows["q95_prior"]},
        contraction=contraction.map("{:z.2f}".format).replace("nan", "n/a"),
        rhat=rows["rhat"].mask(is_constant).map(lambda rhat: format_upper_bound(rhat, ".3f")),
        ESS=ess.mask(is_constant).map(lambda size: format_lower_bound(size, ",.0f")),
    )
