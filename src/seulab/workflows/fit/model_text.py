"""The sentences that say which model was fitted, from a fit's record."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from seulab.data.factors import CONDITION, SUBJECT, PredictorTerm
from seulab.intervals import DEFAULT_LEVEL, format_level
from seulab.model.presets import DEFAULT_MODEL
from seulab.model.registry import CHOICE_TERMS, TERMS
from seulab.workflows.fit.phrases import join_words

_NOUNS = {
    "alpha": "sensitivity",
    "omega": "ω",
    "kappa": "κ",
    "beta": "beliefs",
    "delta": "utilities",
    "prelec_weighting": "Prelec probability weighting",
    "tk_weighting": "Tversky-Kahneman probability weighting",
    "weighting": "probability weighting",
    "loss_weighting": "probability weighting for losses",
    "lapse": "lapses",
    "repeat_correlation": "dependent repeats",
}
_MAX_VARIABLE_COUNT = 5

type Record = Mapping[str, Any]


def get_noun(name: str) -> str:
    """Return the word for a component or a parameter, as in ``utilities`` for ``delta``."""
    return _NOUNS.get(name, name.replace("_", " "))


def list_components(record: Record) -> list[str]:
    """Return the names of the model's optional terms. Earlier records have only `include`."""
    names = record.get("components", record.get("include", ()))
    return [term.name for term in TERMS if term.name in names]


def list_choice_terms(record: Record) -> list[str]:
    """Return the names of the model's choice terms."""
    return [term.name for term in CHOICE_TERMS if term.name in list_components(record)]


def list_unidentified_families(record: Record) -> set[str]:
    """Return the families that an identifiability warning names."""
    return {family for limit in record["limits"] for family in limit["affects"]}


def format_ending(record: Record, family: str) -> str:
    """Return the end of a sentence on an estimate: a full stop, after any caveat."""
    is_unidentified = family in list_unidentified_families(record)
    return ", but this design does not identify it." if is_unidentified else "."


def format_scope(record: Record, name: str) -> str:
    """Return whose value the intercept of the parameter `name` is, after a space, or nothing."""
    entry = record.get("variation", {}).get(name, {"groups": [], "terms": []})
    if SUBJECT in entry["groups"]:
        return " in the population"
    return " on average" if entry["groups"] or entry["terms"] else ""


def format_model(record: Record) -> list[str]:
    """Return the model's name, and then its terms in words."""
    components, sentences = list_components(record), []
    if record["model"] == DEFAULT_MODEL:
        model = "The default model"
        if components:
            sentences.append(f"It allows for {join_words(map(get_noun, components))}.")
    else:
        model = f"Model {record['model']}{' with ' * bool(components)}{join_words(components)}"
    source = f" from {record['source']}" if "source" in record else ""
    sentences += [*format_variation(record), *_format_fixed_values(record)]
    return [
        f"{model} was fitted to {record['n_choices']:,} choices{format_sample(record)}{source}. "
        f"Estimates are medians with {format_level(record.get('level', DEFAULT_LEVEL))} intervals.",
        *filter(None, [" ".join(sentences)]),
    ]


def format_sample(record: Record) -> str:
    """Return the numbers of subjects and conditions that exceed 1, each after a space."""
    return "".join(
        f" {preposition} {record[key]:,} {name}s"
        for preposition, key, name in (
            ("of", "n_subjects", SUBJECT),
            ("in", "n_conditions", CONDITION),
        )
        if record.get(key, 1) > 1
    )


def format_variation(record: Record) -> list[str]:
    """Say what each parameter varies by, and how subjects are pooled and paired."""
    variation: Mapping[str, Record] = record.get("variation", {})
    names_by_variables: dict[tuple[str, ...], list[str]] = {}
    for name, entry in variation.items():
        terms = itertools.starmap(PredictorTerm, entry["terms"])
        variables = (
            *entry["groups"],
            *("interactions" if t.name in record["interactions"] else t.variable for t in terms),
        )
        names_by_variables.setdefault(tuple(dict.fromkeys(variables)), []).append(name)
    shared_names = names_by_variables.pop((), [])
    every = f"every {'free ' * bool(record.get('fixed'))}parameter"
    clauses = [
        f"{every if len(names) == len(variation) > 2 else _join_nouns(names)} "
        f"{'vary ' * (index == 0)}by {join_words(variables, _MAX_VARIABLE_COUNT)}"
        for index, (variables, names) in enumerate(names_by_variables.items())
    ]
    if shared_names and record["design"]["cells"] > 1:
        clauses.append(f"all share the same {_join_nouns(shared_names)}")
    if not names_by_variables:
        return [f"{clause.capitalize()}." for clause in clauses]
    sentences = [f"It lets {'; '.join(clauses)}."]
    pooled = [name for name, entry in variation.items() if SUBJECT in entry["groups"]]
    if pooled and record["model"] == DEFAULT_MODEL:
        exception = " except in beliefs" * ("beta" in pooled and _has_independent_betas(record))
        pairing = ", and paired across conditions" * record["paired"]
        sentences.append(f"Subjects are partially pooled{exception}{pairing}.")
    elif pooled and record["design"]["cells"] > record["n_subjects"]:
        sentences.append("A subject's conditions count as independent, not as paired.")
    return sentences


def _has_independent_betas(record: Record) -> bool:
    return bool(record["pooling"]["beta"] == "per_cell")


def _join_nouns(names: Iterable[str]) -> str:
    return join_words(map(get_noun, names))


def _format_fixed_values(record: Record) -> list[str]:
    phrases = []
    for key in record.get("fixed", ()):
        value = record["priors"][key]
        text = f"({', '.join(f'{x:g}' for x in value)})" if isinstance(value, list) else value
        phrases.append(f"{key} at {text}")
    return [f"It fixes {join_words(phrases)}."] * bool(phrases)
