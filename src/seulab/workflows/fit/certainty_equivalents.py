"""A fit's table of certainty equivalents, under power utility."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from seulab.arrays import FloatArray
from seulab.data.problems import Problems
from seulab.model import curves
from seulab.model.builder import DataModel
from seulab.workflows.fit import schema
from seulab.workflows.fit.estimates import compute_intervals
from seulab.workflows.fit.phrases import format_amount
from seulab.workflows.fit.subjects import compute_subject_draws

#: The population's table has this many of the lotteries, the most often offered.
_MAX_LOTTERY_COUNT = 500
#: Thinning keeps subjects x lotteries x draws near this size, with at least `_MIN_DRAW_COUNT`.
_TARGET_SIZE, _MIN_DRAW_COUNT = 500_000, 400
#: The fraction of the odds that the ambiguous reference gamble hides.
_REFERENCE_AMBIGUITY = 0.5


class _Lotteries(NamedTuple):
    """Named lotteries, with arrays as in `Problems`."""

    names: Sequence[str]
    probabilities: FloatArray
    amounts: FloatArray
    ambiguity: FloatArray | None
    is_reference: bool


def tabulate_certainty_equivalents(
    data_model: DataModel, draws: Mapping[str, FloatArray], level: float
) -> pd.DataFrame:
    """Return rows for the reference gambles, the table's lotteries, and each subject's references.

    The population's rows have no `subject`. Without power utility there are no rows.
    """
    data, spec = data_model.data, data_model.posterior_spec.spec
    if not spec.has_power_utility:
        return schema.TABLES["certainty_equivalents"].create_empty_table()
    population = {name: draws[name][None] for name in curves.NEUTRAL_VALUES if name in draws}
    references = _build_reference_gambles(data.problems, "ambiguity_aversion" in spec.include)
    parts = [(references, population, [""]), (_select_lotteries(data_model), population, [""])]
    by_subject = {
        n: rows for n, rows in compute_subject_draws(data_model, draws) if n in population
    }
    if any(len(rows) > 1 for rows in by_subject.values()):
        parts.append((references, by_subject, list(data.subject.levels)))
    tables = [
        _tabulate_lotteries(spec.include, *part, level) for part in parts if len(part[0].names)
    ]
    return pd.concat(tables, ignore_index=True)


def _build_reference_gambles(problems: Problems, has_ambiguity: bool) -> _Lotteries:
    """Return even chances that span the table's gains, its losses, and both; and one ambiguous."""
    smallest, largest = problems.distinct_amounts[[0, -1]].tolist()
    stake = min(largest, -smallest)
    spans = (max(smallest, 0), largest), (smallest, min(largest, 0)), (-stake, stake)
    pairs = [(worse, better) for worse, better in spans if worse < better]
    ambiguity = [0.0] * len(pairs) + [_REFERENCE_AMBIGUITY] * has_ambiguity
    pairs += pairs[:1] * has_ambiguity
    names = [
        f"even chances of {format_amount(better)} or {format_amount(worse)}"
        + f" with {hidden:.0%} of the odds hidden" * bool(hidden)
        for (worse, better), hidden in zip(pairs, ambiguity, strict=True)
    ]
    amounts = np.array(pairs, float)
    return _Lotteries(names, np.full_like(amounts, 0.5), amounts, np.array(ambiguity), True)


def _select_lotteries(data_model: DataModel) -> _Lotteries:
    """Return the most often offered lotteries that are not sure amounts."""
    problems = data_model.data.problems
    assert problems.amounts is not None
    counts = np.bincount(problems.members, minlength=problems.R + problems.S)[problems.R :]
    counts *= np.count_nonzero(problems.lotteries, axis=1) > 1
    indices = np.argsort(-counts, kind="stable")[
        : min(np.count_nonzero(counts), _MAX_LOTTERY_COUNT)
    ]
    probabilities = problems.lotteries[indices]
    return _Lotteries(
        data_model.data.alternative_names[problems.R + indices].tolist(),
        probabilities / probabilities.sum(axis=1, keepdims=True),
        problems.amounts[indices],
        None if problems.ambiguity is None else problems.ambiguity[indices],
        False,
    )


def _tabulate_lotteries(
    components: Sequence[str],
    lotteries: _Lotteries,
    values: Mapping[str, FloatArray],
    subjects: Sequence[str],
    level: float,
) -> pd.DataFrame:
    """Return a row per subject and lottery. `values` has subjects (or 1) x draws, by parameter."""
    names, probabilities, amounts, ambiguity, is_reference = lotteries
    draw_count = max(_MIN_DRAW_COUNT, _TARGET_SIZE // (len(subjects) * len(names)))
    step = math.ceil(values["curvature"].shape[1] / draw_count)
    thinned = {name: rows[:, ::step] for name, rows in values.items()}
    equivalents = curves.compute_certainty_equivalents(
        components, probabilities, amounts, thinned, ambiguity
    )
    return pd.DataFrame(
        {
            "subject": [subject for subject in subjects for _ in names],
            "lottery": list(names) * len(subjects),
            "is_reference": is_reference,
            "expected_value": np.tile((probabilities * amounts).sum(axis=1), len(subjects)),
            **compute_intervals(equivalents, level=level),
        }
    )
