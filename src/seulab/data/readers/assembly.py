"""Validate the rows of a `LongTable` against each other, and assemble them into `ChoiceData`."""

import shlex
from collections.abc import Collection
from contextlib import AbstractContextManager

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from seulab.arrays import BoolArray, FloatArray, IntArray, LabelArray
from seulab.data.choice_data import ChoiceData
from seulab.data.factors import (
    CONDITION,
    ID_FACTORS,
    TABLE_SEPARATOR,
    Factor,
    PredictorColumns,
    PredictorTerm,
    encode_treatment,
    join_levels,
    quote_name,
    stack_predictors,
)
from seulab.data.problems import MAX_CELLS, MAX_CONDITIONS, Problems
from seulab.data.readers.long_table import COPY, FILE, PROBLEM_KEY, LongTable, sort_naturally
from seulab.data.readers.pool import build_pool
from seulab.data.readers.purpose import ReadPurpose
from seulab.data.trials import POSITION
from seulab.errors import InputError

#: An alternative's name shows at most this many ids, and this many features or probabilities.
_MAX_IDS_IN_NAME, _MAX_NUMBERS_IN_NAME = 3, 7


def assemble_choices(
    table: LongTable,
    consequence_count: int | None,
    variable_names: Collection[str],
    ambiguity_context: AbstractContextManager[None],
    purpose: ReadPurpose,
) -> ChoiceData:
    """Build the data set. The result is the same for any order of rows.

    It is an error if a variable in `variable_names` is missing, or differs within a problem.
    The ambiguity is validated within `ambiguity_context`, and dropped if that suppresses an error.
    """
    ids = pd.DataFrame({role: sort_naturally(values) for role, values in table.ids.items()})
    if FILE in ids:  # The files have an order of their own.
        ids[FILE] = table.ids[FILE]
    key = [role for role in PROBLEM_KEY if role in ids]
    problem = ids.groupby(key, observed=True).ngroup().to_numpy()
    _validate_menus(table, ids, problem)
    is_used, notes, unanswered_count = _select_answered(table, problem, purpose.needs_choices)
    table, ids = table.select_rows(is_used), ids[is_used]
    problem = np.unique(problem[is_used], return_inverse=True)[1]

    pool = build_pool(table, consequence_count, ambiguity_context, purpose.fitted)
    position = None if table.position is None else sort_naturally(table.position)
    order = _sort_slots(table, problem, pool.member, position)
    sizes = np.bincount(problem)
    starts = np.cumsum(sizes) - sizes
    first_rows = order[starts]
    id_factors = [
        _build_factor(role, ids[role].array[first_rows]) for role in ID_FACTORS if role in ids
    ]
    cell, cell_factors = _assign_cells(id_factors, len(sizes))
    columns, scales = _build_predictors(table, cell[problem], cell_factors, purpose.needs_choices)
    problems = Problems(
        pool.features,
        pool.lotteries,
        pool.member[order],
        sizes,
        cell,
        *stack_predictors(columns, int(cell.max()) + 1),
        cell_names=join_levels(cell_factors, TABLE_SEPARATOR) or ("1",),
        factors=cell_factors,
        amounts=pool.amounts,
        ambiguity=pool.ambiguity,
    )
    factors, covariates = _collapse_variables(table, problem, first_rows, variable_names)
    chosen_slots = np.flatnonzero(table.chosen[order]) if purpose.needs_choices else starts
    alternatives = ids["alternative"].array[order] if "alternative" in ids else None
    return ChoiceData(
        problems,
        chosen=chosen_slots - starts,
        alternative_names=_build_alternative_names(table, problems, pool.member),
        feature_names=pool.feature_names,
        problem_names=_build_problem_names(ids.iloc[first_rows].reset_index(drop=True)),
        factors=factors | {factor.name: factor for factor in id_factors},
        covariates=covariates,
        position=None if position is None else _build_factor(POSITION, position[order]),
        predictor_scales=scales,
        notes=notes,
        unanswered_count=unanswered_count,
        table_rows=table.row_numbers[order],
        feature_levels=pool.feature_levels,
        slot_alternatives=None
        if alternatives is None
        else _build_factor("alternative", alternatives),
    )


def _build_problem_names(ids: pd.DataFrame) -> pd.Series:
    names = ids["problem"].astype(str)
    if COPY in ids:
        names += "#" + ids[COPY].astype(str)
    return (ids[FILE].astype(str) + ":" + names if FILE in ids else names).rename(None)


def _build_factor(name: str, labels: pd.Categorical) -> Factor:
    labels = labels.remove_unused_categories()
    return Factor(name, tuple(labels.categories), labels.codes.astype(int))


def _validate_menus(table: LongTable, ids: pd.DataFrame, problem: IntArray) -> None:
    def format_problem(i: int) -> str:
        return ", ".join(
            f"{role} '{ids[role][i]}'" for role in (*ID_FACTORS, "problem") if role in ids
        )

    def find_first_row(i: int, mask: ArrayLike) -> int:
        row_number = table.row_numbers[(problem == problem[i]) & np.asarray(mask)].min()
        return int(table.sources.locate_rows(row_number)[1])

    advice = "If problem ids restart, name the column they restart by: --column subject=NAME"
    table.reject_rows(
        table.chosen & pd.Series(np.where(table.chosen, problem, -1)).duplicated(),
        lambda i: (
            f"{format_problem(i)} is chosen here and in "
            f"row {find_first_row(i, table.chosen)}. {advice}"
        ),
    )
    if "alternative" in ids:
        names = ids["alternative"]
        table.reject_rows(
            ids.duplicated(),
            lambda i: (
                f"{format_problem(i)} lists '{names[i]}' here and in "
                f"row {find_first_row(i, names == names[i])}. {advice}"
            ),
        )
    table.reject_rows(
        table.chosen & ~table.available,
        lambda _: "the chosen alternative is marked unavailable",
    )
    table.reject_rows(
        (np.bincount(problem) == 1)[problem],
        lambda i: f"{format_problem(i)} has only this row; a choice needs 2 alternatives",
    )


def _select_answered(
    table: LongTable, problem: IntArray, needs_choices: bool
) -> tuple[BoolArray, tuple[str, ...], int]:
    """Return a mask of the rows to fit, notes on the others, and the unanswered problem count."""
    is_answered = (np.bincount(problem, table.chosen) > 0) | (not needs_choices)
    is_used = is_answered & (np.bincount(problem, table.available) > 1)
    if not is_answered.any():
        raise InputError("no problem is answered: nothing is marked as chosen")
    if not is_used.any():
        raise InputError(f"no {'answered ' * needs_choices}problem has 2 available alternatives")
    excluded_counts = {
        "unanswered": int((~is_answered).sum()),
        "having only one available alternative": int((is_answered & ~is_used).sum()),
    }
    notes = tuple(
        f"Problems left out as {reason}: {count:,} of {len(is_used):,}."
        for reason, count in excluded_counts.items()
        if count
    )
    return is_used[problem] & table.available, notes, excluded_counts["unanswered"]


def _sort_slots(
    table: LongTable, problem: IntArray, member: IntArray, position: pd.Categorical | None
) -> IntArray:
    """Return the row indices sorted by problem, member and choice, then by position."""
    tie_breakers = [] if position is None else [position.codes]
    return np.lexsort((*tie_breakers, table.chosen, member, problem))


def _assign_cells(
    id_factors: list[Factor], problem_count: int
) -> tuple[IntArray, tuple[Factor, ...]]:
    """Return each problem's cell index, and the factors that vary, over the cells."""
    for factor in id_factors:
        if factor.name == CONDITION and len(factor.levels) > MAX_CONDITIONS:
            raise InputError(
                f"{len(factor.levels):,} conditions exceed the limit of {MAX_CONDITIONS:,}"
            )
    varying = [factor for factor in id_factors if len(factor.levels) > 1]
    combination = np.zeros(problem_count, int)
    for factor in varying:
        combination = combination * len(factor.levels) + factor.indices
    _, first_problems, cell = np.unique(combination, return_index=True, return_inverse=True)
    if len(first_problems) > MAX_CELLS:
        raise InputError(
            f"{len(first_problems):,} subjects and conditions exceed the limit of {MAX_CELLS:,}"
        )
    return cell, tuple(factor.select_units(first_problems) for factor in varying)


def _build_predictors(
    table: LongTable, row_cell: IntArray, cell_factors: tuple[Factor, ...], must_vary: bool
) -> tuple[PredictorColumns, dict[str, float]]:
    """Return the standardised numeric predictors with any condition indicators, and the SDs.

    Conditions are coded only if one of them has several cells, and no predictor determines them.
    """
    columns: PredictorColumns = {}
    scales = {}
    first_rows = np.unique(row_cell, return_index=True)[1]
    for name, row_values in table.predictors.items():
        values = row_values[first_rows]
        _validate_predictor(table, name, values[row_cell])
        if not np.ptp(values):
            if must_vary:
                raise InputError(
                    f"the predictor '{name}' is the same for every subject and condition"
                )
            continue
        scales[name] = float(values.std())
        columns[PredictorTerm(name)] = (values - values.mean()) / scales[name]
    for factor in cell_factors:
        if factor.name != CONDITION or len(factor.levels) == len(first_rows):
            continue
        if all(pd.Series(v).groupby(factor.indices).nunique().max() > 1 for v in columns.values()):
            columns |= encode_treatment([factor])
    return columns, scales


def _validate_predictor(table: LongTable, name: str, expected: FloatArray) -> None:
    values, prefix = table.predictors[name], f"the predictor '{name}'"
    table.reject_rows(np.isnan(values), lambda _: f"{prefix} is empty")
    table.reject_rows(
        values != expected,
        lambda _: (
            f"{prefix} changes within one subject and condition; for a predictor that varies by "
            f"trial, use --formula {shlex.quote(f'alpha ~ {quote_name(name)}')}"
        ),
    )


def _collapse_variables(
    table: LongTable, problem: IntArray, first_rows: IntArray, required_names: Collection[str]
) -> tuple[dict[str, Factor], dict[str, FloatArray]]:
    """Return the factors and covariates, with one value per problem.

    A value that is missing, or differs between a problem's rows, is an error for `required_names`,
    and is otherwise missing.
    """
    factors = {}
    covariates = {name: values[first_rows] for name, values in table.predictors.items()}
    for name, values in table.variables.items():
        codes = pd.factorize(values)[0]
        is_inconsistent = np.bincount(problem, codes != codes[first_rows][problem]) > 0
        if name in required_names:
            _validate_variable(table, name, codes < 0, is_inconsistent[problem])
        values = values[first_rows]
        values[is_inconsistent] = np.nan
        if isinstance(values, pd.Categorical):
            factors[name] = _build_factor(name, sort_naturally(values))
        else:
            covariates[name] = values
    return factors, covariates


def _validate_variable(
    table: LongTable, name: str, is_missing: BoolArray, is_inconsistent: BoolArray
) -> None:
    table.reject_rows(is_missing, lambda _: f"{name} is empty")
    table.reject_rows(is_inconsistent, lambda _: f"{name} differs between the rows of this problem")


def _build_alternative_names(table: LongTable, problems: Problems, member: IntArray) -> LabelArray:
    """Name each member of the pool by its ids, with its numbers if that name is not unique."""
    ids = sort_naturally(table.ids["alternative"]) if "alternative" in table.ids else ""
    pairs = pd.DataFrame({"member": member, "id": ids}).drop_duplicates()
    pairs = pairs.sort_values(["member", "id"]).astype({"id": str})
    ranks, pair_ids = pairs.groupby("member").cumcount().to_numpy(), pairs["id"].to_numpy(object)
    names = pair_ids[ranks == 0]
    for rank in range(1, _MAX_IDS_IN_NAME + 1):  # Ids with the same numbers are one alternative.
        names[pairs["member"][ranks == rank]] += " = " + (
            pair_ids[ranks == rank] if rank < _MAX_IDS_IN_NAME else "…"
        )
    if "alternative" not in table.ids:
        names[member[table.is_outside]] = "outside option"
    for i in np.flatnonzero(pd.Series(names).duplicated(keep=False) | (names == "")):
        text = _format_numbers(problems, int(i))
        is_standalone = not names[i] and problems.amounts is not None and i >= problems.R
        names[i] = text if is_standalone else f"{names[i]} ({text})".strip()
    return names


def _format_numbers(problems: Problems, member: int) -> str:
    """List a member's features, probabilities or outcomes, with any ambiguity."""
    index = member - problems.R
    numbers = (problems.features[member] if index < 0 else problems.lotteries[index]).tolist()
    if index < 0 or problems.amounts is None:
        parts = [f"{number:.3g}" for number in numbers[: _MAX_NUMBERS_IN_NAME + 1]]
    else:
        outcomes = zip(problems.amounts[index].tolist(), numbers, strict=True)
        parts = [
            f"{x:.10g} for sure" if p == 1 else f"{100 * p:.3g}% of {x:.10g}"
            for x, p in outcomes
            if p
        ][::-1]
    text = ", ".join(parts[:_MAX_NUMBERS_IN_NAME]) + ", …" * (len(parts) > _MAX_NUMBERS_IN_NAME)
    if index >= 0 and problems.ambiguity is not None and problems.ambiguity[index]:
        text += f"; {100 * problems.ambiguity[index]:.3g}% hidden"
    return text
