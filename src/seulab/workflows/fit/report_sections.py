"""The sections of a fit's report on its subjects and its effects."""

from collections.abc import Collection, Mapping

import pandas as pd

from seulab.intervals import format_level, get_bound_names
from seulab.model import registry
from seulab.model.curves import NEUTRAL_VALUES
from seulab.reporting.html import HtmlReport
from seulab.reporting.labels import get_label
from seulab.reporting.plots.differences import MAX_NAMED_SUBJECTS
from seulab.reporting.plots.names import format_name_key
from seulab.workflows.fit import figures
from seulab.workflows.fit.contents import FitContents
from seulab.workflows.fit.model_text import get_noun
from seulab.workflows.fit.phrases import format_interval

_SCALES = {
    "alpha": "log α",
    "omega": "log ω",
    "kappa": "log κ",
    "delta": "the log of an increment in utility over the first increment",
    "beta": "a contrast of β, by consequence and feature",
}


def select_level(table: pd.DataFrame, level: float) -> pd.DataFrame:
    """Return `table` with the bounds at `level` in place of `q05` and `q95`."""
    lower, upper = get_bound_names(level)
    replacements = {"q05": lower, "q95": upper}
    return table[list(dict.fromkeys(replacements.get(name, name) for name in table.columns))]


def format_estimates(
    table: pd.DataFrame, titles: Mapping[str, str], level: float
) -> dict[str, list[str]]:
    """Return a column of intervals by title, for each name in `titles`."""
    rows = [row for _, row in table.iterrows()]
    return {
        title: [format_interval(r, f"{name}_", level=level, percent=name == "best") for r in rows]
        for name, title in titles.items()
    }


def describe_rows(names: Collection[str], max_named_count: int) -> str:
    """Return the sentences, after a space, on how a figure orders and labels the rows `names`."""
    if len(names) <= max_named_count:
        return format_name_key(names)
    is_thinned = len(names) > figures.MAX_RANKED_ROWS
    return " Each panel ranks them anew." + is_thinned * (
        f" It shows {figures.MAX_RANKED_ROWS} evenly spaced ranks of {len(names):,}."
    )


def add_subject_section(report: HtmlReport, result: FitContents) -> None:
    """Add the estimates that differ between subjects, if there are any."""
    subjects, titles = result.subjects, figures.list_subject_titles(result)
    if not titles:
        return
    report.add_heading("Subjects")
    level, informative = format_level(result.level), figures.select_informative_subjects(result)
    if len(informative) > 1:
        caption = f"Each subject's median and {level} interval, sorted."
        if titles.keys() & NEUTRAL_VALUES.keys():
            caption += " Dashed lines mark the values that have no effect."
        if flagged_count := len(subjects) - len(informative):
            caption += f" It leaves out {flagged_count:,} with too few choices."
        caption += describe_rows(informative.index, MAX_NAMED_SUBJECTS)
        report.add_figure(lambda: figures.plot_subjects(result), caption)

    def format_subjects(rows: pd.DataFrame) -> pd.DataFrame:
        flags = rows["low_information"].map({True: ", too few", False: ""})
        counts = rows["trial_count"].map("{:,}".format) + flags
        labels = {"Subject": rows["subject"], "Choices": counts}
        return pd.DataFrame({**labels, **format_estimates(rows, titles, result.level)})

    caption = f"Medians, with {level} intervals."
    if len(result.cells) > len(subjects):
        caption += " A subject's conditions are averaged on the link scale."
    report.add_table(subjects, caption, format_subjects)


def add_effect_section(report: HtmlReport, result: FitContents) -> None:
    """Add the table of coefficients, if there are any."""
    if result.effects.empty:
        return
    report.add_heading("Effects")
    scales = [
        f"for {get_noun(name)}, {_SCALES.get(name) or _describe_scale(name)}"
        for name, entry in result.record["variation"].items()
        if entry["terms"]
    ]
    # Beta's many rows go last, since a long table is truncated.
    order = result.effects["parameter"].str.startswith("beta").argsort(kind="stable")
    effects = select_level(result.effects.iloc[order], result.level)
    nouns = effects.pop("parameter").map(lambda n: get_label(n) if "[" in n else get_noun(n))
    effects.insert(0, "Effect", effects.pop("term") + " on " + nouns)
    owner = "The population's coefficients" if len(result.subjects) > 1 else "Coefficients"
    report.add_table(
        effects,
        f"{owner}, per unit of a numeric predictor or against a factor's first level. "
        f"Each is on its link scale: {'; '.join(scales)}.",
    )


def _describe_scale(name: str) -> str:
    distribution = registry.LINKS[name].distribution
    return {"logit-normal": "its log odds", "lognormal": "its log"}.get(distribution.name, "itself")
