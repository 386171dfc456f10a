"""`DesignMatrix`: the predictors of one parameter, on the scale of their coefficients' prior."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from seulab.arrays import FloatArray, IntArray
from seulab.data.factors import PredictorColumns, PredictorTerm
from seulab.data.problems import Problems
from seulab.data.trials import Trials
from seulab.errors import InputError

#: A column whose SD is below this fraction of its largest magnitude is constant but for rounding.
_MIN_RELATIVE_SD = 1e-12
#: A column that earlier ones predict to within this fraction of its norm depends on them.
_MIN_RELATIVE_RESIDUAL = 1e-7


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """The terms that are constant within each cell precede those that vary by trial."""

    terms: tuple[PredictorTerm, ...]
    #: cells x cell-level terms.
    cell_values: FloatArray
    #: problems x trial-level terms.
    trial_values: FloatArray
    #: Per term: the divisor of its original values. A coefficient over it is per original unit.
    scales: FloatArray
    #: The Cholesky factor of the coefficients' prior correlation; None if they are independent.
    correlation_factor: FloatArray | None = None

    @classmethod
    def from_predictors(cls, problems: Problems, trials: Trials) -> Self:
        """Take `problems.predictors` as they are, as the published hierarchy does."""
        scales = np.ones(len(problems.predictor_terms))
        for index, name in enumerate(problems.predictor_names):
            original, spread = trials.variables.get(name), np.ptp(problems.predictors[:, index])
            if isinstance(original, np.ndarray) and spread:
                scales[index] = np.ptp(original) / spread
        no_values = np.zeros((len(problems.sizes), 0))
        return cls(problems.predictor_terms, problems.predictors, no_values, scales)

    @classmethod
    def from_columns(
        cls,
        problems: Problems,
        by_cell: PredictorColumns,
        by_trial: PredictorColumns,
        *,
        drops_dependent: bool = False,
    ) -> Self:
        """Centre the columns of `split_columns`, and scale the numeric ones to an SD of 1.

        The indicators of one factor get a prior correlation of 1/2. Every difference between two
        levels then has the same prior, so that no result depends on which level is the reference.
        A term that follows from earlier ones is an error, unless `drops_dependent`.
        """
        cell_values, cell_scales = _standardize_columns(by_cell, problems.cell_count)
        trial_values, trial_scales = _standardize_columns(by_trial, len(problems.sizes))
        terms = (*by_cell, *by_trial)
        rows = _compress_rows(cell_values, trial_values, problems.cell)
        if (index := _find_dependent_column(rows)) is not None:
            if not drops_dependent:
                raise InputError(_format_dependence(rows, terms, index))
            by_cell, by_trial = (
                {term: values for term, values in columns.items() if term != terms[index]}
                for columns in (by_cell, by_trial)
            )
            return cls.from_columns(problems, by_cell, by_trial, drops_dependent=True)
        factors = np.array(["" if term.level is None else term.variable for term in terms], str)
        is_same_factor = (factors[:, None] == factors) & (factors != "")
        correlation = np.maximum(is_same_factor / 2, np.eye(len(terms)))
        is_correlated = np.count_nonzero(correlation) > len(terms)
        return cls(
            terms,
            cell_values,
            trial_values,
            np.append(cell_scales, trial_scales),
            np.linalg.cholesky(correlation) if is_correlated else None,
        )

    @property
    def names(self) -> tuple[str, ...]:
        """The label of each term."""
        return tuple(term.name for term in self.terms)

    def compute_cell_variances(self) -> FloatArray:
        """Return the prior variance of each cell's linear predictor, for coefficients of SD 1."""
        values, factor = self.cell_values, self.correlation_factor
        if factor is not None:
            values = values @ factor[: values.shape[1]]
        return np.asarray((values**2).sum(axis=1))


def split_columns(
    columns: PredictorColumns, problems: Problems
) -> tuple[PredictorColumns, PredictorColumns]:
    """Return a value per cell of the per-problem `columns` that have one, and then the others."""
    cell_problem = np.zeros(problems.cell_count, int)
    cell_problem[problems.cell] = np.arange(len(problems.cell))
    by_cell = {
        term: values[cell_problem]
        for term, values in columns.items()
        if np.array_equal(values[cell_problem][problems.cell], values)
    }
    return by_cell, {term: values for term, values in columns.items() if term not in by_cell}


def _standardize_columns(
    columns: PredictorColumns, row_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return the centred rows x terms, and their divisors. An indicator has a divisor of 1."""
    values = np.array(list(columns.values()), float).reshape(-1, row_count).T
    sds = values.std(axis=0)
    for term, sd, magnitude in zip(columns, sds, np.abs(values).max(axis=0), strict=True):
        if sd <= _MIN_RELATIVE_SD * magnitude:
            raise InputError(f"the term '{term.name}' is the same for every choice")
    scales = np.where([term.level is None for term in columns], sds, 1.0)
    return (values - values.mean(axis=0)) / scales, scales


def _compress_rows(cell_values: FloatArray, trial_values: FloatArray, cell: IntArray) -> FloatArray:
    """Return a matrix with the same linear dependencies as problems x terms, and far fewer rows."""
    means = np.zeros((len(cell_values), trial_values.shape[1]))
    np.add.at(means, cell, trial_values / np.bincount(cell)[cell, None])
    within = np.linalg.qr(trial_values - means[cell], mode="r") / np.sqrt(len(cell) / len(means))
    padding = np.zeros((len(within), cell_values.shape[1]))
    return np.block([[cell_values, means], [padding, within]])


def _find_dependent_column(rows: FloatArray) -> int | None:
    """Return the index of the first column that is a combination of earlier ones."""
    residual_norms = np.zeros(rows.shape[1])
    diagonal = np.abs(np.diag(np.linalg.qr(rows, mode="r")))
    residual_norms[: len(diagonal)] = diagonal
    is_dependent = residual_norms < _MIN_RELATIVE_RESIDUAL * np.linalg.norm(rows, axis=0)
    return int(is_dependent.argmax()) if is_dependent.any() else None


def _format_dependence(rows: FloatArray, terms: tuple[PredictorTerm, ...], index: int) -> str:
    weights = np.linalg.lstsq(rows[:, :index], rows[:, index])[0]
    names = [f"'{terms[i].name}'" for i in np.flatnonzero(np.abs(weights) > 1e-6)]
    return (
        f"the term '{terms[index].name}' follows from {', '.join(names)}, so their effects "
        "cannot be separated; remove one"
    )
