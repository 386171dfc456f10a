"""The sentences on ratios of sensitivity, and on the effects on other parameters."""

import itertools
from statistics import NormalDist

import pandas as pd

from seulab.data.factors import CONDITION, SUBJECT, PredictorTerm
from seulab.diagnostics.ratios import list_compared_pairs
from seulab.intervals import get_bound_probabilities, get_bounds
from seulab.model import registry
from seulab.model.parameter_index import get_family
from seulab.workflows.fit.model_text import Record, get_noun, list_unidentified_families
from seulab.workflows.fit.phrases import capitalize_first, format_interval, join_words
from seulab.workflows.fit.row_labels import format_ratio_labels, is_population_ratio
from seulab.workflows.fit.schema import TYPICAL_SUFFIX
lazy from seulab.workflows.fit.contents import FitContents

_MAX_RATIO_COUNT = 6
_MAX_EFFECT_COUNT = 4


def find_unidentified_ratios(result: FitContents) -> pd.Series:
    """Return a mask of the ratios that the design does not identify."""
    labels = result.ratios["ratio"]
    if "unidentified_ratios" in result.record:
        return labels.isin(result.record["unidentified_ratios"])
    # Earlier records do not say which ratios a warning concerns.
    families = list_unidentified_families(result.record) & {"log_alpha", "log_omega", "cells"}
    return pd.Series(bool(families), labels.index)


def format_ratios(result: FitContents) -> list[str]:
    """Return the first ratios of sensitivity, except those that concern a flagged subject."""
    ratios = result.ratios.assign(is_unidentified=find_unidentified_ratios(result))
    # A loaded table has only the label to mark the ratios to the typical subject.
    ratios = ratios[~ratios["ratio"].str.endswith(TYPICAL_SUFFIX)]
    ratios = ratios[~ratios["ratio"].isin(_list_ratios_of_flagged_subjects(result))]
    # One more ratio takes no more room than the sentence that would count it.
    listed = ratios.head(_MAX_RATIO_COUNT + (len(ratios) == _MAX_RATIO_COUNT + 1))
    lines, labels = [], format_ratio_labels(result)
    for _, row in listed.iterrows():
        lower, upper = get_bounds(row, result.level)
        if row["is_unidentified"]:
            verdict = ", but this design does not identify it"
        elif result.converged and lower < upper:
            verdict = f", which {'includes' if lower <= 1 <= upper else 'excludes'} 1"
        else:
            verdict = ""
        opening = "In the population, the" if is_population_ratio(result, row["ratio"]) else "The"
        label, interval = labels[row["ratio"]], format_interval(row, level=result.level)
        lines.append(f"{opening} ratio of sensitivity, {label}, is {interval}{verdict}.")
    if len(ratios) > len(listed):
        lines.append(f"ratios.csv has {len(ratios) - len(listed):,} more ratios.")
    return lines


def format_effects(result: FitContents) -> list[str]:
    """Return a sentence on the clear effects that no ratio reports, if the fit converged.

    A parameter whose formula has none is mentioned too, since the user asked about it.
    """
    record, effects = result.record, result.effects
    if effects.empty or not result.converged:
        return []
    terms = {
        name: {term.name: term for term in itertools.starmap(PredictorTerm, entry["terms"])}
        for name, entry in record["variation"].items()
    }
    effects = effects.assign(family=effects["parameter"].map(get_family))
    is_interaction = effects["term"].isin(record["interactions"])
    effects = effects[
        ((effects["family"] != "alpha") | is_interaction)
        & ~effects["family"].isin(_list_unidentified_links(record))
        & (effects["q05"] < effects["q95"])
    ]
    if effects.empty:
        return []
    # An effect is clear at the fit's level, over all coefficients together.
    tail_probability, _ = get_bound_probabilities(result.level)
    bound_score, min_score = (
        -NormalDist().inv_cdf(tail_probability / n) for n in (1, len(effects))
    )
    # The half-width on the side of 0 allows for a skewed posterior.
    lower, upper = get_bounds(effects, result.level)
    half_widths = (effects["q50"] - lower.where(effects["q50"] > 0, upper)).abs()
    is_clear = effects["q50"].abs() * bound_score > min_score * half_widths
    phrases, formula_names = [], [text.partition(" ~")[0] for text in record.get("formula", ())]
    for name, rows in effects.assign(is_clear=is_clear).groupby("family", sort=False):
        clear_rows = rows[rows["is_clear"]]
        if len(clear_rows):
            phrases.append(_format_effect(str(name), clear_rows, terms[str(name)]))
        elif name in formula_names:
            variables = dict.fromkeys(terms[str(name)][term].variable for term in rows["term"])
            phrases.append(
                f"no effect of {join_words(variables, _MAX_EFFECT_COUNT)} on "
                f"{get_noun(str(name))} is clear"
            )
    scope = "in the population, " * (len(result.subjects) > 1)
    return [f"{capitalize_first(scope + '; '.join(phrases))} (see effects.csv)."] * bool(phrases)


def _list_ratios_of_flagged_subjects(result: FitContents) -> list[str]:
    """Return the labels of the ratios of which one side is a single, flagged subject."""
    if SUBJECT not in result.cells:
        return []
    sides = result.cells.groupby(CONDITION if CONDITION in result.cells else SUBJECT, sort=False)
    flagged = result.subjects[SUBJECT][result.subjects["low_information"]]
    is_flagged = (sides.size() == 1) & sides[SUBJECT].first().isin(flagged)
    flagged_sides = set(is_flagged.index[is_flagged])
    pairs = list_compared_pairs(is_flagged.index)
    return [label for label, pair in pairs.items() if flagged_sides.intersection(pair)]


def _list_unidentified_links(record: Record) -> list[str]:
    families = list_unidentified_families(record)
    return [
        name
        for name, link in registry.LINKS.items()
        if families & {name, link.cell_name, link.coefficient.name}
    ]


def _format_effect(name: str, rows: pd.DataFrame, terms: dict[str, PredictorTerm]) -> str:
    """Give the direction of a parameter's only clear effect, and otherwise the variables."""
    row, term = rows.iloc[0], terms[rows["term"].iloc[0]]
    if len(rows) > 1 or row["parameter"] != name or name == "alpha":
        variables = dict.fromkeys(terms[label].variable for label in rows["term"])
        return f"{join_words(variables, _MAX_EFFECT_COUNT)} clearly " + (
            f"{'affects' if len(variables) == 1 else 'affect'} {get_noun(name)}"
        )
    # A positive coefficient on delta enlarges the upper increment.
    is_positive = (row["q50"] > 0) != (name == "delta")
    noun = "the middle utility" if name == "delta" else registry.PARAMETERS[name].description
    if term.level is None:
        return f"{noun or get_noun(name)} {'rises' if is_positive else 'falls'} with {term.name}"
    return f"{noun or get_noun(name)} is {'higher' if is_positive else 'lower'} for {term.name}"
