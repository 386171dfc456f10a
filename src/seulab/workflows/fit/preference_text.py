"""The sentences on risk aversion, loss aversion, probability weighting and ambiguity aversion."""

import numpy as np
lazy import pandas as pd

from seulab.formatting import format_significant
from seulab.intervals import get_bounds
from seulab.model import registry
from seulab.model.components.regression import widen_bounds
from seulab.model.components.tk_weighting import MIN_MONOTONE_EXPONENT, TkWeighting
from seulab.model.curves import NEUTRAL_VALUES
from seulab.workflows.fit.model_text import (
    format_ending,
    format_scope,
    list_components,
    list_unidentified_families,
)
from seulab.workflows.fit.phrases import capitalize_first, format_interval, join_words
lazy from seulab.workflows.fit.contents import FitContents

_WEIGHTING_MEANINGS = (
    "an inverse-S shape: small probabilities are overweighted, and large ones underweighted",
    "no weighting, as under expected utility",
    "an S shape: small probabilities are underweighted",
)
#: What a parameter means below, at and above its neutral value. Curvature depends on the signs.
_MEANINGS = {
    "loss_aversion": (
        "that a loss counts for less than an equal gain",
        "no loss aversion",
        "that a loss counts for more than an equal gain",
    ),
    "ambiguity_aversion": (
        "ambiguity seeking: hidden odds are taken to favour the better outcome",
        "indifference to ambiguity",
        "that hidden odds are taken to favour the worse outcome",
    ),
    "weighting": _WEIGHTING_MEANINGS,
    "loss_weighting": _WEIGHTING_MEANINGS,
}
#: A subject's median above this fraction of a bound is held by it.
_NEAR_BOUND_FRACTION = 0.93
_LOSS_AVERSION_NOTE = (
    "Here λ multiplies the utility of a loss. Some papers multiply the amount, as in (λx)^r; "
    "their λ is this one to the power 1/r."
)


def list_preferences(result: FitContents) -> list[str]:
    """Return the names of the value terms' parameters that the fit has, fixed or not."""
    return [name for name in NEUTRAL_VALUES if (result.summary["parameter"] == name).any()]


def format_preferences(result: FitContents) -> list[str]:
    """Return a paragraph on each free parameter of a value term, and on certainty equivalents."""
    paragraphs = [
        " ".join(_format_preference(result, name))
        for name in list_preferences(result)
        if name not in result.record["fixed"]
    ]
    return paragraphs + _format_certainty_equivalents(result)


def format_monotonicity_warning(result: FitContents) -> list[str]:
    """Warn if any estimate gives a Tversky-Kahneman function that falls over part of its range."""
    if TkWeighting.name not in list_components(result.record):
        return []
    names = [name for name in list_preferences(result) if name.endswith("weighting")]
    population = result.summary.set_index("parameter")["q50"][names]
    subjects = result.subjects[[f"{name}_q50" for name in names]]
    count = int((subjects < MIN_MONOTONE_EXPONENT).any(axis=1).sum())
    if (population < MIN_MONOTONE_EXPONENT).any():
        scope = ""
    elif count:
        scope = f" for {count:,} of {len(subjects):,} subjects"
    else:
        return []
    return [
        f"The weighting exponent is below {MIN_MONOTONE_EXPONENT}{scope}. There the "
        "Tversky-Kahneman function gives some larger probabilities less weight; prelec_weighting "
        "never does."
    ]


def format_bound_warning(result: FitContents) -> list[str]:
    """Count the subjects whose Tversky-Kahneman exponent is held by its upper bound."""
    subjects, population = result.subjects, result.summary.set_index("parameter")["q50"]
    if TkWeighting.name not in list_components(result.record) or len(subjects) < 2:
        return []
    is_near = pd.Series(False, subjects.index)
    for name in (name for name in list_preferences(result) if name.endswith("weighting")):
        _, upper = widen_bounds(TkWeighting.subject_bounds, np.array(population[name]))
        is_near |= subjects[f"{name}_q50"] > _NEAR_BOUND_FRACTION * upper
    if not is_near.any():
        return []
    return [
        f"For {is_near.sum():,} of {len(subjects):,} subjects, a weighting exponent is at its "
        "upper bound, and their other estimates may absorb the rest. prelec_weighting has no bound."
    ]


def _format_preference(result: FitContents, name: str) -> list[str]:
    record, parameter, neutral = result.record, registry.PARAMETERS[name], NEUTRAL_VALUES[name]
    row, noun = result.summary.set_index("parameter").loc[name], parameter.description
    if name == "weighting" and "loss_weighting" in list_preferences(result):
        noun += " for gains"
    sentences = [
        f"{capitalize_first(noun)}, {parameter.label}, is "
        f"{format_interval(row, level=result.level)}{format_scope(record, name)}"
        f"{format_ending(record, name)}"
    ]
    if result.converged and name not in list_unidentified_families(record):
        below, at, above = _MEANINGS.get(name) or _describe_curvature(result)
        lower, upper = get_bounds(row, result.level)
        if lower <= neutral <= upper:
            sentences.append(f"The interval includes {neutral:g}, which is {at}.")
        elif upper < neutral:
            sentences.append(f"Below {neutral:g}, it means {below}.")
        else:
            sentences.append(f"Above {neutral:g}, it means {above}.")
        sentences += _format_subjects(result.subjects, name, result.level)
    return sentences + [_LOSS_AVERSION_NOTE] * (name == "loss_aversion")


def _describe_curvature(result: FitContents) -> tuple[str, str, str]:
    """Return the meanings of a curvature below, at and above 1, for the signs of the amounts."""
    amounts, shapes = result.utilities["amount"], ("concave", "convex")
    attitudes = {"concave": "risk aversion", "convex": "risk seeking"}
    has_weighting = any(name.endswith("weighting") for name in list_preferences(result))

    def describe_shapes(gain_shape: str, loss_shape: str) -> str:
        phrases = [
            f"{attitudes[shape]} for {domain} ({shape} utility)"
            for shape, domain, occurs in (
                (gain_shape, "gains", amounts.max() > 0),
                (loss_shape, "losses", amounts.min() < 0),
            )
            if occurs
        ]
        return join_words(phrases) + ", apart from probability weighting" * has_weighting

    return describe_shapes(*shapes), "linear utility", describe_shapes(*reversed(shapes))


def _format_subjects(subjects: pd.DataFrame, name: str, level: float) -> list[str]:
    """Give the range of the subjects' medians, and how many intervals exclude the neutral value."""
    subjects, neutral = subjects[~subjects["low_information"]], NEUTRAL_VALUES[name]
    medians = subjects[f"{name}_q50"]
    if medians.nunique() < 2:
        return []
    lower, upper = get_bounds(subjects, level, f"{name}_")
    counts = {"below": (upper < neutral).sum(), "above": (lower > neutral).sum()}
    phrases = [
        f"{count:,} {'is' if count == 1 else 'are'} {side} {neutral:g}"
        for side, count in counts.items()
        if count
    ]
    ending = f"; of the {len(subjects):,} intervals, {join_words(phrases)}" * bool(phrases)
    lowest, highest = map(format_significant, (medians.min(), medians.max()))
    return [f"By subject it runs from {lowest} to {highest}{ending}."]


def _format_certainty_equivalents(result: FitContents) -> list[str]:
    table = result.certainty_equivalents
    references = table[table["is_reference"] & (table["subject"] == "")]
    if references.empty or list_unidentified_families(result.record) & NEUTRAL_VALUES.keys():
        return []
    phrases = [
        f"{format_interval(row, level=result.level)} for {row['lottery']}"
        for _, row in references.iterrows()
    ]
    scope = format_scope(result.record, "curvature")
    return [f"The certainty equivalent{scope} is {'; '.join(phrases)}."]
