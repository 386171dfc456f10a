"""Resize a study: change its number of problems or subjects, or give it two conditions."""

import math
from typing import Any

import numpy as np

from seulab.data.factors import CONDITION, ID_FACTORS
from seulab.data.formulas import Formula
from seulab.data.problems import Problems
from seulab.data.study_design import StudyDesign
from seulab.data.trials import NO_TRIALS
from seulab.errors import InputError
from seulab.model import registry
from seulab.model.distributions import LogNormal
from seulab.planning.effects import list_formulas, list_true_coefficients
from seulab.planning.parameters import list_target_names, validate_estimated
from seulab.planning.subjects import (
    copy_problems,
    count_subjects,
    cycle_subjects,
    has_paired_cells,
    replicate_subjects,
    select_evenly,
    sort_levels,
)
from seulab.planning.targets import Target
from seulab.studies.study import Study

_PROBLEM_COUNT_KEYS = ("M", "N", "mixed_problems")


def get_current_size(study: Study, target: Target) -> int:
    """Return the number of subjects, or of problems per subject, according to `target.vary`."""
    design = study.design
    return count_subjects(design) if target.vary == "subjects" else count_problems(design)


def count_problems(design: Problems) -> int:
    """Return the number of problems per cell, rounded up."""
    return math.ceil(len(design.sizes) / design.cell_count)


def resize_study(study: Study, target: Target, size: int, *, null: bool = False) -> Study:
    """Return the study that simulates the choices at `size`. With `null`, the effect is 0."""
    _validate_target(study, target)
    design = _resize_problems(study.design, size) if target.vary == "problems" else study.design
    settings = study.to_settings()
    subject_count = size if target.vary == "subjects" else count_subjects(design)
    if target.adds_conditions:
        is_paired = _should_pair(study, target)
        design = replicate_subjects(design, subject_count, 2, is_paired=is_paired)
        formulas = list_formulas(study, target)
        if not study.is_default and target.name not in ("alpha", *(f.parameter for f in formulas)):
            formulas.append(Formula(target.name, CONDITION))
        settings["formula"] = list(map(str, formulas))
        if subject_count == 1 and is_paired:
            settings["pooling"] = {"beta": "shared"}
    elif target.adds_cells:
        design = cycle_subjects(design, subject_count)
    if target.term:
        design = sort_levels(design)
    if target.adds_cells and design.cell_count > 1:
        settings = convert_to_hierarchical(study, settings)
    settings = drop_uninformed_terms(settings, design) | {"design": design}
    if not target.term:
        return Study.parse(settings)
    # The terms, and so the number of each parameter's coefficients, may have changed.
    keys = {link.coefficient.name for link in registry.LINKS.values()}
    truths = {key: value for key, value in settings["truth"].items() if key not in keys}
    effect = 0 if null else target.true_effect
    coefficients = list_true_coefficients(
        study, Study.parse(settings | {"truth": truths}), target, effect
    )
    return Study.parse(settings | {"truth": settings["truth"] | coefficients})


def _should_pair(study: Study, target: Target) -> bool:
    """Return whether each subject meets both of the conditions that the plan adds."""
    if target.vary == "problems" and count_subjects(study.design) == 1:
        return True
    return has_paired_cells(study.design) if target.within is None else target.within


def _validate_target(study: Study, target: Target) -> None:
    if (name := target.name.removeprefix("log_")) in list_target_names():
        validate_estimated(study, name)
    if name in ("beta", "beta_contrast") and not study.design.M:
        raise InputError("the study's model has no beta: every alternative is a lottery")
    if target.family in study.spec.fixed:
        raise InputError(
            f"priors.{target.family} is a number, so there is nothing to estimate; use truth"
        )
    if not target.adds_cells:
        return
    names = {term.variable for term in study.design.predictor_terms if term.level is not None}
    if names - set(ID_FACTORS if study.is_default else [CONDITION]):
        raise InputError(
            "to plan for subjects or conditions, give a design whose only factor is condition; "
            "with model: auto, it may also have the factor subject"
        )
    if target.vary == "subjects" and study.pools_cells:
        raise InputError(
            "to vary subjects, the study must specify how they differ: use the model h_m01 or auto"
        )
    if study.spec.has_omega:
        raise InputError(f"{study.model} has two sensitivities; to plan for conditions, use m_1")
    if target.within and study.spec.hierarchical and not study.is_default:
        raise InputError(
            f"within: under {study.model} a subject's conditions are unrelated; use model: auto"
        )
    if target.within is False and _should_pair(study, target):
        raise InputError("within: one subject cannot be in two groups; use --vary subjects")


def convert_to_hierarchical(study: Study, settings: dict[str, Any]) -> dict[str, Any]:
    """Convert the `settings` of `study` for a design with several cells.

    A single-level preset becomes `h_m01`, with cells that differ only by their predictors.
    """
    if study.spec.hierarchical or "alpha" in study.spec.fixed:
        return settings
    priors = convert_alpha_to_gamma0(settings.get("priors", {}), study.priors.alpha)
    truth = convert_alpha_to_gamma0(settings["truth"], study.truth.alpha)
    if study.is_default:
        return settings | {"priors": priors, "truth": truth}
    priors["sigma"] = "half-normal(0, 0.0001)"
    if study.pilot:  # Its own SD would replace that prior.
        truth["sigma"] = 0
    return settings | {"model": "h_m01", "priors": priors, "truth": truth}


def convert_alpha_to_gamma0(section: dict[str, Any], alpha: LogNormal | float) -> dict[str, Any]:
    """Return priors or truths with the same values for gamma0 as `section` gives log `alpha`."""
    if "alpha" not in section or (isinstance(alpha, LogNormal) and alpha.is_fixed):
        return dict(section)
    gamma0 = str(alpha.log) if isinstance(alpha, LogNormal) else math.log(alpha)
    return {key: value for key, value in section.items() if key != "alpha"} | {"gamma0": gamma0}


def drop_uninformed_terms(settings: dict[str, Any], design: Problems) -> dict[str, Any]:
    """Return `settings` without any key of a term that `design` cannot inform.

    A smaller design may repeat no menu, or have no loss or no ambiguous lottery. The term then
    changes no choice probability.
    """
    history_terms = (term for term in registry.CHOICE_TERMS if term.reads_history)
    terms = (*registry.VALUE_TERMS, *history_terms)
    names = tuple(
        name
        for term in terms
        if term.find_missing_data(design, NO_TRIALS)
        for name in (term.name, *(parameter.name for parameter in term.parameters))
    )
    names += ("loss_weighting",) * (not design.signs[1])
    result = dict(settings)
    # A parameter's prior keys and formulas start with its name.
    for key in result.keys() & {"include", "formula"}:
        result[key] = [item for item in result[key] if not item.startswith(names)]
    for key in result.keys() & {"priors", "truth"}:
        result[key] = {k: value for k, value in result[key].items() if not k.startswith(names)}
    return result


def _resize_problems(design: StudyDesign, size: int) -> StudyDesign:
    """Return `design` with a mean of `size` problems per cell, in the same proportions.

    The problems are regenerated if there is a recipe without extensions, and otherwise cycled.
    """
    recipe, scale = design.recipe, size * design.cell_count / len(design.sizes)
    if recipe and not recipe.extensions:
        counts = [recipe.broadcast_counts(getattr(recipe, key)) for key in _PROBLEM_COUNT_KEYS]
        cumulative = np.maximum(np.round(np.cumsum(counts, axis=0) * scale), 0).astype(int)
        scaled = np.diff(cumulative, axis=0, prepend=0).tolist()
        return StudyDesign(
            **recipe.model_dump() | dict(zip(_PROBLEM_COUNT_KEYS, scaled, strict=True))
        )
    selections = [
        indices[select_evenly(len(indices), round(len(indices) * scale))]
        for indices in design.cell_problems
    ]
    return copy_problems(design, np.concatenate(selections))
