"""Express a table of new menus in a fit's own terms: its cells, consequences and scalings."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd

from seulab.arrays import BoolArray, FloatArray, IntArray, LabelArray
from seulab.data.choice_data import ChoiceData
from seulab.data.factors import (
    CONDITION,
    ID_FACTORS,
    SUBJECT,
    Factor,
    PredictorColumns,
    PredictorTerm,
    encode_treatment,
)
from seulab.data.formulas import Formula, convert_to_factor, encode_formula
from seulab.data.lotteries import spread_outcomes
from seulab.data.problems import MAX_FEATURES, Problems
from seulab.data.readers.positions import parse_position_label
from seulab.data.trials import MENU_SIZE, TRIAL, Variable
from seulab.errors import InputError, format_suggestion, prefix_errors
from seulab.model.builder import DataModel
from seulab.model.cell_effects import UNFITTED, TargetCells
from seulab.model.components.ambiguity_aversion import AmbiguityAversion


@dataclass(frozen=True, eq=False, repr=False)
class _ScaledProblems(Problems):
    """Problems whose utilities are 0 and 1 at the ends of another table's amounts."""

    max_feature_count: ClassVar[int] = MAX_FEATURES + 1
    fitted_amounts: FloatArray = field(default_factory=lambda: np.zeros(0))

    @property
    def distinct_amounts(self) -> FloatArray:
        return self.fitted_amounts

    def _validate_amounts(self) -> None:
        """Beliefs are over the amounts of the first lottery, so the others may differ from it."""


class NewMenus(NamedTuple):
    """Menus that a fitted model can evaluate."""

    #: In one cell. The first member of each kind in the pool is the fit's, and is on no menu.
    problems: Problems
    #: Per slot: its index among the fit's positions.
    position: IntArray
    #: Per problem: its cell.
    cells: TargetCells
    #: By link: problems x trial-level terms, centred and scaled as the fit's were.
    trial_predictors: dict[str, FloatArray]


def list_required_variables(fitted: DataModel) -> list[str]:
    """Return the columns that the fitted model reads besides menus, subjects and conditions."""
    data = fitted.data
    id_names = {name for name, factor in data.factors.items() if factor.name in ID_FACTORS}
    names = [name for formula in fitted.model.formula for name in formula.variable_names]
    names += [term.variable for term in data.problems.predictor_terms if term.level is None]
    return [name for name in dict.fromkeys(names) if name not in (MENU_SIZE, *id_names)]


def repeat_for_conditions(fitted: DataModel, data: ChoiceData) -> ChoiceData:
    """Return `data`, once for each of the fit's conditions if it names none and they matter."""
    levels = fitted.data.condition.levels
    if CONDITION in data.factors or not _has_condition_effects(fitted):
        return data
    problems, count = data.problems, len(levels)
    rows, slots = (np.tile(np.arange(len(a)), count) for a in (problems.sizes, problems.members))
    condition = Factor(CONDITION, levels, np.arange(count).repeat(len(problems.sizes)))
    assert data.table_rows is not None
    return replace(
        data,
        problems=problems.replace_menus(problems.members[slots], problems.sizes[rows]),
        chosen=data.chosen[rows],
        problem_names=data.problem_names.iloc[rows].reset_index(drop=True),
        factors={name: f.select_units(rows) for name, f in data.factors.items()}
        | {CONDITION: condition},
        covariates={name: values[rows] for name, values in data.covariates.items()},
        position=data.position and data.position.select_units(slots),
        slot_alternatives=data.slot_alternatives and data.slot_alternatives.select_units(slots),
        table_rows=data.table_rows[slots],
    )


def convert_menus(fitted: DataModel, data: ChoiceData) -> NewMenus:
    """Convert a result of `repeat_for_conditions`. Raise `InputError` for what the fit lacks."""
    if CONDITION in data.factors and CONDITION in fitted.data.factors:
        _match_levels(fitted.data.condition, data.condition, data)
    cell_predictors, trial_predictors = {}, {}
    for name, values in _encode_predictors(fitted, data).items():
        cell_term_count = fitted.posterior_spec.design_matrices[name].cell_values.shape[1]
        cell_predictors[name], trial_predictors[name] = np.hsplit(values, [cell_term_count])
    return NewMenus(
        _convert_problems(fitted, data),
        _convert_positions(fitted, data),
        TargetCells(*_find_cells(fitted, data), cell_predictors),
        trial_predictors,
    )


def find_new_subjects(fitted: DataModel, data: ChoiceData) -> BoolArray | None:
    """Return a mask of the problems of unfitted subjects, or None if subjects do not differ."""
    subjects = _get_cell_subjects(fitted)
    if len(set(subjects)) == 1:
        return None
    if SUBJECT not in data.factors:
        return np.ones(len(data.chosen), bool)
    return np.asarray(~pd.Index(data.subject.labels).isin(subjects))


def _has_condition_effects(fitted: DataModel) -> bool:
    """Return whether the model tells conditions apart. A single-level preset needs a formula."""
    data = fitted.data
    names = {name for formula in fitted.model.formula for name in formula.variable_names}
    is_in_formula = any(f.name == CONDITION for name, f in data.factors.items() if name in names)
    return is_in_formula or len(data.cell_condition.levels) > 1


def _reject_slots(data: ChoiceData, mask: BoolArray, cause: str, *details: LabelArray) -> None:
    """Raise for the first table row in `mask`. Each of `details` fills a field of `cause`."""
    assert data.table_rows is not None
    if len(slots := np.flatnonzero(mask)):
        slot = slots[data.table_rows[slots].argmin()]
        message = cause.format(*(values[slot] for values in details)) if details else cause
        raise InputError(f"row {data.table_rows[slot]}: {message}")


def _match_levels(fitted: Factor, new: Factor, data: ChoiceData) -> IntArray:
    """Return each problem's index among the levels of `fitted`, which must have its level."""
    indices = pd.Index(fitted.levels).get_indexer(new.levels)
    for index in np.flatnonzero(indices < 0)[:1]:
        level = new.levels[index]
        cause = f"the fit has no {fitted.name} '{level}'; {format_suggestion(level, fitted.levels)}"
        _reject_slots(data, (new.indices == index)[data.problems.slot_problem], cause)
    return np.asarray(indices[new.indices])


def _get_cell_subjects(fitted: DataModel) -> LabelArray:
    """Return each cell's subject. The cells of plain Stan data have only their names."""
    data = fitted.data
    if data.table_rows is None:
        return np.array(data.problems.cell_names, object)
    return data.cell_subject.labels


def _find_cells(fitted: DataModel, data: ChoiceData) -> tuple[IntArray, IntArray]:
    """Return each problem's fitted cell and fitted block, or `UNFITTED`."""
    subjects, conditions = _get_cell_subjects(fitted), fitted.data.cell_condition.labels
    problem_count, blocks = len(data.chosen), fitted.posterior_spec.cell_block
    new_subjects = data.subject.labels if SUBJECT in data.factors else np.full(problem_count, "")
    if len(set(subjects)) == 1:
        if len(fitted.data.subject.levels) == 1 and SUBJECT in fitted.data.factors:
            cause = f"the fit has only subject '{subjects[0]}', so it cannot predict another"
            is_other = (new_subjects != subjects[0]) & (new_subjects != "")
            _reject_slots(data, is_other[data.problems.slot_problem], cause)
        new_subjects = np.full(problem_count, subjects[0])
    new_conditions = data.condition.labels
    if len(set(conditions)) == 1 or fitted.data.table_rows is None:
        conditions, new_conditions = np.full(len(subjects), ""), np.full(problem_count, "")
    index = pd.MultiIndex.from_arrays([subjects, conditions])
    cell = index.get_indexer(pd.MultiIndex.from_arrays([new_subjects, new_conditions]))
    if not fitted.model.is_default:  # A preset's cells are independent.
        return cell, np.where(cell == UNFITTED, UNFITTED, blocks[cell])
    subject_blocks = dict(zip(subjects, blocks, strict=True))
    return cell, np.array([subject_blocks.get(subject, UNFITTED) for subject in new_subjects])


def _convert_positions(fitted: DataModel, data: ChoiceData) -> IntArray:
    """Without positions every slot gets the first, so that no position is favoured."""
    if data.position is None or not fitted.posterior_spec.sizes["position"]:
        return np.zeros_like(data.problems.members)
    assert fitted.data.position
    levels = fitted.data.position.levels
    by_key = {parse_position_label(level): index for index, level in enumerate(levels)}
    indices = np.array([by_key.get(parse_position_label(x), -1) for x in data.position.levels])
    position = indices[data.position.indices]
    listed = np.broadcast_to(", ".join(levels), position.shape)
    cause = "the fit has no position '{}'; it has {}"
    _reject_slots(data, position < 0, cause, data.position.labels, listed)
    return np.asarray(position)


def _convert_problems(fitted: DataModel, data: ChoiceData) -> Problems:
    reference, new = fitted.posterior_spec.problems, data.problems
    is_uncertain = new.members < new.R
    features = reference.features[: int(fitted.posterior_spec.D > 0)]
    if not len(features):
        _reject_slots(data, is_uncertain, "it has no probabilities, but the fit had only lotteries")
    elif new.R:
        scaling = fitted.data.feature_scaling
        new_features = (data.standardize(scaling) if scaling else data).problems.features
        features = np.vstack([features, new_features])
    lotteries, amounts, ambiguity = _convert_lotteries(fitted, data)
    return _ScaledProblems(
        features,
        lotteries,
        new.members + np.where(is_uncertain, 1, len(features) - new.R + len(lotteries) - new.S),
        new.sizes,
        np.zeros_like(new.sizes),
        amounts=amounts,
        ambiguity=ambiguity,
        fitted_amounts=reference.distinct_amounts,
    )


def _convert_lotteries(
    fitted: DataModel, data: ChoiceData
) -> tuple[FloatArray, FloatArray | None, FloatArray]:
    """Return probabilities, amounts and ambiguity: the fit's first lottery, then the new ones."""
    spec, reference, new = fitted.posterior_spec.spec, fitted.posterior_spec.problems, data.problems
    probabilities, amounts = new.lotteries, new.amounts
    ambiguity = np.zeros(new.S) if new.ambiguity is None else new.ambiguity

    def reject_lotteries(mask: BoolArray | bool, cause: str, *details: FloatArray) -> None:
        def to_slots(values: BoolArray | FloatArray | bool) -> np.ndarray:
            return np.pad(np.broadcast_to(values, new.S), (new.R, 0))[new.members]

        _reject_slots(data, to_slots(mask), cause, *map(to_slots, details))

    def reject_amounts(mask: BoolArray, cause: str) -> None:
        assert amounts is not None
        mask = mask & (probabilities > 0)
        reject_lotteries(mask.any(axis=1), cause, amounts[np.arange(new.S), mask.argmax(axis=1)])

    if reference.ambiguity is None and AmbiguityAversion.name not in spec.include:
        reject_lotteries(ambiguity > 0, "its odds are partly hidden, but the fit had no ambiguity")
    if amounts is None:
        reject_lotteries(spec.has_power_utility, "it has no amounts, which power utility needs")
        cause = f"it has {new.K} probabilities, but the fit has {reference.K} consequences"
        reject_lotteries(new.K != reference.K, cause)
        probabilities = probabilities.reshape(new.S, reference.K)
    elif reference.amounts is None:
        reject_lotteries(True, "it has amounts, but the fit's consequences had none")
    elif spec.has_power_utility:
        for has_sign, mask, noun in zip(
            spec.signs, (amounts > 0, amounts < 0), ("gain", "loss"), strict=True
        ):
            reject_amounts(mask & (not has_sign), f"{{:g}} is a {noun}, but the fit had none")
    else:
        consequences = reference.distinct_amounts
        listed = ", ".join(f"{amount:g}" for amount in consequences)
        cause = f"the fit has no utility for the amount {{:g}}, only for {listed}"
        reject_amounts(~np.isin(amounts, consequences), cause)
        amounts = np.where(probabilities > 0, amounts, consequences[0])
        probabilities, _ = spread_outcomes(probabilities, amounts, consequences)

    first, ambiguity = reference.lotteries[:1], np.append([0.0] * bool(reference.S), ambiguity)
    if not spec.has_power_utility:
        return np.vstack([first, probabilities]), None, ambiguity
    assert reference.amounts is not None
    if amounts is None:
        return first, reference.amounts[:1], ambiguity
    width = max(reference.K, new.K)
    if reference.R:  # The number of columns is that of beta's rows.
        width, counts = reference.K, np.count_nonzero(probabilities, axis=1)
        cause = f"it has {{}} outcomes, but a fit with features allows only its own {width}"
        reject_lotteries(counts > width, cause, counts)
        order = np.argsort(probabilities == 0, axis=1, kind="stable")[:, :width]
        probabilities, amounts = (np.take_along_axis(a, order, 1) for a in (probabilities, amounts))
        amounts = np.maximum.accumulate(amounts, axis=1)

    def pad_columns(array: FloatArray, *, repeats_last: bool) -> FloatArray:
        padding = (0, 0), (0, width - array.shape[1])
        return np.pad(array, padding, "edge") if repeats_last else np.pad(array, padding)

    return (
        np.vstack([pad_columns(a, repeats_last=False) for a in (first, probabilities)]),
        np.vstack([pad_columns(a, repeats_last=True) for a in (reference.amounts[:1], amounts)]),
        ambiguity,
    )


def _encode_predictors(fitted: DataModel, data: ChoiceData) -> dict[str, FloatArray]:
    """Return problems x terms for each link, with the fit's coding, centring and scaling.

    The terms are coded on the fitted and the new problems together. A design matrix is an affine
    function of those columns, whose offset the first fitted problem gives.
    """
    fitted_count, problems = len(fitted.data.chosen), fitted.posterior_spec.problems
    variables = _join_variables(fitted, data)
    defaults: PredictorColumns = encode_treatment(
        factor for factor in [variables.get(CONDITION)] if isinstance(factor, Factor)
    )
    defaults |= {PredictorTerm(k): v for k, v in variables.items() if not isinstance(v, Factor)}
    formulas = {formula.parameter: formula for formula in fitted.model.formula}
    encoded = {}
    for name, matrix in fitted.posterior_spec.design_matrices.items():
        columns = defaults
        if formula := formulas.get(name):
            columns = _encode_joined(formula, variables, fitted_count)
        elif formula := formulas.get("alpha"):
            formula = formula.drop_variables([MENU_SIZE, TRIAL])
            columns = defaults | _encode_joined(formula, variables, fitted_count)
        for term in set(matrix.terms) - columns.keys():
            raise InputError(f"the fit's predictor '{term.name}' is not a column of its table")
        raw = np.array([columns[term] for term in matrix.terms]).T
        raw = raw.reshape(fitted_count + len(data.chosen), len(matrix.terms))
        origin = np.append(matrix.cell_values[problems.cell[0]], matrix.trial_values[0])
        encoded[name] = origin + (raw[fitted_count:] - raw[0]) / matrix.scales
    return encoded


def _join_variables(fitted: DataModel, data: ChoiceData) -> dict[str, Variable]:
    """Return each variable that the model reads, over the fitted problems and then the new ones."""
    old, new = fitted.data.trials.variables, data.trials.variables
    names = list_required_variables(fitted)
    if _has_condition_effects(fitted):
        names += [name for name, factor in fitted.data.factors.items() if factor.name == CONDITION]
        new = {**new, **{name: data.condition for name in names if name not in new}}
    sizes = np.append(fitted.data.problems.sizes, data.problems.sizes)
    joined: dict[str, Variable] = {MENU_SIZE: sizes.astype(float)}
    for name in filter(old.__contains__, names):
        before, after = old[name], new[name]
        if isinstance(before, Factor):
            if not isinstance(after, Factor):  # These rows have only the levels that are numbers.
                after = convert_to_factor(name, after)
            indices = np.append(before.indices, _match_levels(before, after, data))
            joined[name] = replace(before, indices=indices)
        elif isinstance(after, Factor):
            is_text = np.isnan(after.parse_levels())[after.indices][data.problems.slot_problem]
            _reject_slots(data, is_text, f"{name} should be a number, as it was in the fit")
            joined[name] = np.append(before, after.parse_levels()[after.indices])
        else:
            joined[name] = np.append(before, after)
    return joined


def _encode_joined(
    formula: Formula, variables: dict[str, Variable], fitted_count: int
) -> PredictorColumns:
    """Encode `formula`, and raise if a number under ``C()`` is a level that the fit lacks."""
    fitted_variables = {
        name: v.select_units(np.arange(fitted_count)) if isinstance(v, Factor) else v[:fitted_count]
        for name, v in variables.items()
    }
    with prefix_errors(f"formula '{formula}'"):
        columns = encode_formula(formula, variables)
        fitted_terms = encode_formula(formula, fitted_variables).keys()
        if columns.keys() != fitted_terms:
            raise InputError(
                "the table has a value that is not among the fit's categories; the fit's terms are "
                + ", ".join(term.name for term in fitted_terms)
            )
    return columns
