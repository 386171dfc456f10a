"""A design as a table of trials to present, which `seulab fit` reads once it has choices."""

import numpy as np
import pandas as pd

from seulab.arrays import FloatArray, IntArray, LabelArray
from seulab.data.factors import CONDITION, SUBJECT, Factor, join_levels
from seulab.data.presentation import build_trials
from seulab.data.problems import MAX_SLOTS, Problems
from seulab.data.readers.options import AMBIGUITY, ROLES
from seulab.data.readers.raw_table import normalize_column_name
from seulab.data.study_design import StudyDesign
from seulab.data.trials import NO_TRIALS, POSITION, TRIAL, Trials
from seulab.errors import InputError
from seulab.studies.study import Study
lazy from seulab.studies.simulation import simulate_replicates


def build_trial_table(design: Problems, seed: int, chosen: IntArray | None = None) -> pd.DataFrame:
    """Return the long table in presentation order. Its `chosen` is blank if `chosen` is None."""
    variables = design.variables if isinstance(design, StudyDesign) else {}
    table = build_offer_table(design, chosen, build_trials(design, seed, variables))
    rows = np.lexsort((table[POSITION], table[TRIAL], design.cell[design.slot_problem]))
    return table.iloc[rows].reset_index(drop=True)


def build_offer_table(
    design: Problems, chosen: IntArray | None, trials: Trials = NO_TRIALS
) -> pd.DataFrame:
    """Return the long table with a row per slot, in the order of `design.members`."""
    problem = design.slot_problem
    cell = design.cell[problem]
    names = [f"A{r + 1}" for r in range(design.R)] + [f"L{s + 1}" for s in range(design.S)]
    columns: dict[str, np.ndarray | None] = {
        role: ids[cell] for role, ids in _get_cell_ids(design).items()
    }
    columns |= {
        **({} if trials.numbers is None else {TRIAL: trials.numbers[problem].astype(int)}),
        "problem": problem + 1,
        **({} if trials.position is None else {POSITION: trials.position.indices + 1}),
        "alternative": np.array(names, object)[design.members],
        "chosen": None
        if chosen is None
        else 1 * np.isin(np.arange(len(problem)), design.starts + chosen),
    }
    columns |= {name: values[design.members] for name, values in _tabulate_pool(design).items()}
    # Unless the design has ambiguity, a factor or predictor may have that name.
    reserved_keys = set(map(normalize_column_name, (*columns, *set(ROLES) - {AMBIGUITY})))
    for factor in design.factors:  # For a formula. The subject's id has these levels too.
        if factor.name and normalize_column_name(factor.name) not in reserved_keys:
            columns[factor.name] = factor.labels[cell]
    for term, values in zip(design.predictor_terms, design.predictors.T, strict=True):
        if normalize_column_name(term.name) in reserved_keys:
            raise InputError(f"predictors.{term.name}: a list of trials has that column; rename it")
        if not term.is_id_level:
            columns[term.name] = values[cell]
    for name, variable in trials.variables.items():  # A table of trials may have further ones.
        if name not in columns and normalize_column_name(name) not in reserved_keys:
            columns[name] = (variable.labels if isinstance(variable, Factor) else variable)[problem]
    return pd.DataFrame(columns)


def _tabulate_pool(design: Problems) -> dict[str, FloatArray]:
    """Return the columns that describe an alternative, with a value per member of the pool."""
    p, x = design.lotteries, design.amounts
    if x is not None and not design.R:  # With uncertain alternatives, every amount is listed.
        p, x = (np.where(design.lotteries > 0, values, np.nan) for values in (p, x))
    columns: dict[str, FloatArray] = {}
    # The p columns are written even if they are empty, since `fit` infers K from them.
    for prefix, values, start in (
        ("p", p, design.R),
        ("x", x, design.R),
        ("w", design.features, 0),
    ):
        if values is not None:
            padded = np.full((design.R + design.S, values.shape[1]), np.nan)
            padded[start : start + len(values)] = values
            columns |= {f"{prefix}{i + 1}": column for i, column in enumerate(padded.T)}
    if design.ambiguity is not None:
        columns[AMBIGUITY] = np.append(np.full(design.R, np.nan), design.ambiguity)
    return columns


def _get_cell_ids(design: Problems) -> dict[str, LabelArray]:
    """Return each cell's subject and condition. The other factors together name the subject."""
    condition = design.get_factor(CONDITION)
    if condition is None or len(condition.levels) == 1:
        return {SUBJECT: np.array(design.cell_names, object)} if design.cell_count > 1 else {}
    subjects = join_levels(factor for factor in design.factors if factor is not condition)
    ids = {SUBJECT: np.array(subjects, object)} if subjects else {}
    return ids | {CONDITION: condition.labels}


def validate_subject_count(design: Problems, subject_count: int) -> None:
    """Raise unless `design` has one cell, and `subject_count` copies are within the row limit."""
    if design.cell_count > 1:
        raise InputError(f"this design already has {design.cell_count} cells; omit subjects")
    if not 1 <= subject_count * len(design.members) <= MAX_SLOTS:
        raise InputError(
            f"subjects should be 1 or more, and give at most {MAX_SLOTS:,} rows, "
            f"got {subject_count:,}"
        )


def simulate_answers(study: Study, design: Problems, seed: int) -> IntArray:
    """Return choices for the table of `design` under `seed`, in a worker.

    `design` is the study's, or copies of it, which get the replicates 1, 2, and so on.
    """
    problem_count, slot_count = len(study.design.sizes), len(study.design.members)
    numbers = range(1, len(design.sizes) // problem_count + 1)
    if not study.generator.trials.position:
        return np.concatenate([r.chosen for r in simulate_replicates(study, numbers)])
    trials, choices = build_trials(design, seed), []
    assert trials.position is not None
    assert trials.numbers is not None
    for index, number in enumerate(numbers):
        problems = index * problem_count + np.arange(problem_count)
        position = trials.position.select_units(index * slot_count + np.arange(slot_count))
        variables = {**study.generator.trials.variables, TRIAL: trials.numbers[problems]}
        generator = study.build_generator(Trials(position, variables))
        choices += [r.chosen for r in simulate_replicates(study, [number], generator)]
    return np.concatenate(choices)
