"""The effect that a plan targets: its term, and the true coefficients that simulate it."""

from typing import Any

import numpy as np

from seulab.data.design_matrix import DesignMatrix
from seulab.data.factors import CONDITION
from seulab.data.formulas import Formula
from seulab.data.readers.raw_table import normalize_column_name
from seulab.errors import InputError, format_suggestion
from seulab.model import registry
from seulab.model.posterior_spec import PosteriorSpec
from seulab.planning.targets import Target
from seulab.studies.study import Study
lazy from seulab.studies.simulation import draw_study_truths

#: The number of a pilot's draws from which the other coefficients' means are estimated.
_PILOT_DRAW_COUNT = 200


def find_term(posterior_spec: PosteriorSpec, target: Target) -> int:
    """Return the index of the target's term among those of its parameter, or raise `InputError`."""
    matrix, key = (
        posterior_spec.design_matrices.get(target.name),
        normalize_column_name(target.term),
    )
    terms = matrix.terms if matrix else ()
    for names in ([term.name for term in terms], [term.variable for term in terms]):
        if (keys := list(map(normalize_column_name, names))).count(key) == 1:
            return keys.index(key)
    advice = f"add it to the study's formula, as in '{target.name} ~ {target.term}'"
    if terms:
        advice = format_suggestion(target.term, [term.name for term in terms])
    raise InputError(f"{target.name} has no term '{target.term}'; {advice}")


def list_formulas(study: Study, target: Target) -> list[Formula]:
    """Return the study's formulas. If the plan adds conditions, the target's has that term."""
    return [
        formula._replace(expression=f"{CONDITION} + {formula.expression}")
        if target.adds_conditions
        and formula.parameter == target.name
        and CONDITION not in map(normalize_column_name, formula.variable_names)
        else formula
        for formula in study.formula
    ]


def list_true_coefficients(
    study: Study, resized: Study, target: Target, effect: float | None
) -> dict[str, Any]:
    """Return the keys of `truth` that give `resized`, a resized `study`, the target's `effect`.

    Conditions that the plan adds differ in nothing else. The other terms of a parameter whose
    coefficients are set have the study's numbers or the pilot's means, and otherwise 0.
    """
    generator, truths = resized.generator, {}
    for name, matrix in generator.design_matrices.items():
        is_condition = [CONDITION in term.variable.split(":") for term in matrix.terms]
        is_target = name == target.name and effect is not None
        link = registry.LINKS[name]
        entry_count = link.get_entry_count(generator.sizes)
        if not (entry_count and (is_target or (target.adds_conditions and any(is_condition)))):
            continue
        known, values = (
            _get_known_coefficients(study, name, matrix),
            np.zeros((len(matrix.terms), entry_count)),
        )
        for index, term in enumerate(matrix.terms):
            if term.name in known and not (target.adds_conditions and is_condition[index]):
                values[index] = np.resize(known[term.name], entry_count)
        if name == target.name and effect is not None:
            index = find_term(generator, target)
            values[index] = effect * matrix.scales[index]
        flat = values.ravel().tolist()
        truths[link.coefficient.name] = flat if len(set(flat)) > 1 else flat[0]
    return truths


def _get_known_coefficients(study: Study, name: str, resized: DesignMatrix) -> dict[str, Any]:
    """Return each term's entries for the link `name`, if `truth` fixes them or a pilot has them."""
    key, matrix = registry.LINKS[name].coefficient.name, study.generator.design_matrices.get(name)
    truth = getattr(study.truth, key)
    is_from_pilot = truth is None and study.pilot and key not in study.uninformed_keys
    is_known = is_from_pilot or isinstance(truth, float | tuple)
    if not (matrix and matrix.terms and is_known):
        return {}
    draws = draw_study_truths(study, range(_PILOT_DRAW_COUNT if truth is None else 1), study.seed)
    means = draws[key].mean(axis=-1).reshape(len(matrix.terms), -1)
    if is_from_pilot:  # Its coefficients are per original unit, and a truth's are per SD.
        scales = dict(zip(resized.names, resized.scales, strict=True))
        means *= np.divide([scales.get(term, 1) for term in matrix.names], matrix.scales)[:, None]
    return dict(zip(matrix.names, means, strict=True))
