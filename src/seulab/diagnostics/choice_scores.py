"""Score statistics of the observed choices, with their moments under replicated choices.

A *direction* is a change of each slot's logit, and its *score* the derivative of each slot's log
probability along it. Both are draws x slots, in the order of `Problems.slot_layout`.
A statistic sums the scores of the chosen slots. Its moments condition on the earlier showings of
each menu, so they hold under dependent repeats too.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from seulab.arrays import Array, FloatArray, IntArray
from seulab.data.lotteries import compute_upper_tails
from seulab.model import registry
from seulab.model.aggregation import describe_lotteries
from seulab.model.components.ordinal_utility import DELTA_LINK
from seulab.model.curves import NEUTRAL_VALUES, evaluate_lotteries
from seulab.model.menus import Menus
from seulab.model.parameters import Parameter, ParameterValues
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.spec import ModelSpec
from seulab.model.utilities import to_utilities
lazy from seulab.model.prediction import Prediction

#: Keeps a ratio finite where choices are certain, and its denominator 0.
TINY = 1e-30
#: A score of which a projection leaves less than this fraction of the variance is rounding error.
_MIN_RESIDUAL_FRACTION = 1e-6
#: The step of the finite differences of eta.
_STEP = 1e-6


class Statistic(NamedTuple):
    """A statistic with mean 0 under the model. Each field has a value per draw."""

    value: FloatArray
    variance: FloatArray
    third_moment: FloatArray
    #: A first-order estimate of the omitted parameter.
    estimate: FloatArray
    #: The derivative of the fitted log alpha with respect to the omitted parameter.
    alpha_slope: FloatArray


class ScoreDesign:
    """What the scores read of a posterior and its choices, apart from the draws."""

    def __init__(self, posterior_spec: PosteriorSpec, chosen: IntArray) -> None:
        self.posterior_spec, self.problems = posterior_spec, posterior_spec.problems
        problems, self.layout, self.chosen = self.problems, self.problems.slot_layout, chosen
        self.chosen_slots = self.layout.get_chosen_slots(chosen)
        self.slot_cell = problems.cell[self.layout.slot_menu]
        self.menu_sizes = self.to_slots(problems.sizes)
        self.is_all_risky = self.to_slots(problems.all_risky)

    def to_slots(self, by_problem: np.ndarray) -> FloatArray:
        """Give each slot its problem's entry on the last axis of `by_problem`."""
        return by_problem.astype(np.float32, copy=False).take(self.layout.slot_menu, axis=-1)

    def sum_within_menus(self, by_slot: FloatArray) -> FloatArray:
        """Give each slot the sum of `by_slot` over its menu."""
        return self.layout.broadcast_reduction(np.add, by_slot)

    def gather_cells(self, rows: FloatArray) -> FloatArray:
        """Convert cells x draws to draws x slots. A single cell is left to broadcast."""
        columns = rows.reshape(-1, rows.shape[-1]).T.astype(np.float32)
        return columns if columns.shape[1] == 1 else columns.take(self.slot_cell, axis=1)

    @cached_property
    def decumulative_probabilities(self) -> FloatArray:
        """(K - 1) x slots: P(above each consequence) on menus of lotteries, and 0 on others."""
        problems = self.problems
        by_lottery = compute_upper_tails(problems.lotteries).astype(np.float32)
        indices = np.maximum(problems.members - problems.R, 0)
        return self.layout.arrange_slots(by_lottery, indices) * self.is_all_risky

    @cached_property
    def lotteries(self) -> Menus:
        """What value terms read of each cell's lotteries, whether or not the model has any."""
        aggregation = self.posterior_spec.aggregation
        start = aggregation.menus.features.shape[1]
        pools = aggregation.pool_index[:, start : start + aggregation.menus.lotteries.shape[1]]
        return describe_lotteries(self.problems, self.posterior_spec.spec, pools - self.problems.R)

    @cached_property
    def slot_lottery(self) -> IntArray:
        """Each slot's flat index among the cells x lotteries. For other slots it is arbitrary."""
        aggregation = self.posterior_spec.aggregation
        menus, lottery_count = aggregation.menus, aggregation.menus.lotteries.shape[1]
        option = self.layout.arrange_slots(menus.slot_option, aggregation.slot)
        option %= menus.offered.shape[1]
        return self.slot_cell * lottery_count + (option - menus.features.shape[1]) % lottery_count

    @cached_property
    def previous_counts(self) -> FloatArray:
        """How often each slot was chosen in earlier showings, shared among duplicates."""
        repeats = self.posterior_spec.repeats
        counts = repeats.count_previous(self.chosen) / repeats.multiplicity
        return self.layout.arrange_slots(counts.astype(np.float32))


class ChoiceScores:
    """The scores at one batch of draws. Single precision halves the memory traffic."""

    def __init__(
        self,
        design: ScoreDesign,
        values: ParameterValues,
        marginal: Prediction,
        conditional: Prediction,
        draws: slice,
    ) -> None:
        """`draws` selects from the last axis of `values` and of the two predictions from them."""
        self.design = design
        self._values = {name: array[..., draws] for name, array in values.items()}

        def gather_slots(array: FloatArray) -> FloatArray:
            slot = design.posterior_spec.aggregation.slot
            return design.layout.arrange_slots(array[:, draws].T.astype(np.float32, "C").T, slot)

        self.log_probabilities = gather_slots(marginal.log_probabilities)
        self.probabilities = self._conditional = _exponentiate(self.log_probabilities)
        self._eta = gather_slots(marginal.slot_eta)
        #: The probability that a choice copies no earlier one.
        self.fresh_probabilities: FloatArray | float = 1.0
        if marginal.copy_probabilities is not None:
            self.fresh_probabilities = 1 - gather_slots(marginal.copy_probabilities)
            self._conditional = _exponentiate(gather_slots(conditional.log_probabilities))
        # The part of each probability that is not a lapse, and so responds to the logits.
        self._responsive = self.probabilities
        if (lapse := self._values.get("lapse_cell", self._values.get("lapse"))) is not None:
            floor = design.gather_cells(lapse) / design.menu_sizes
            self._responsive = np.maximum(self.probabilities - floor, np.float32(1e-12))
        self._weights = self.fresh_probabilities * self._responsive / self.probabilities
        self._softmax = self._responsive / design.sum_within_menus(self._responsive)

    def to_score(self, direction: FloatArray) -> FloatArray:
        """Return the score of `direction`, which has mean 0 on each menu."""
        return self._weights * (direction - self.design.sum_within_menus(self._softmax * direction))

    @cached_property
    def sensitivity_score(self) -> FloatArray:
        """The score of log alpha, or of log omega on the menus that it governs."""
        return self.to_score(self._sensitivity * self._eta)

    @cached_property
    def utility_score(self) -> FloatArray:
        """The score of a rise in all interior utilities, per unit of the one nearest to 1/2."""
        utilities = to_utilities(DELTA_LINK.get_values(self._values), axis=1)
        shifts = utilities * (1 - utilities)
        shifts /= shifts.max(axis=1, keepdims=True) + TINY
        tails = self.design.decumulative_probabilities
        steps = map(self.design.gather_cells, np.diff(shifts, axis=1).swapaxes(0, 1))
        terms = (tail * step for tail, step in zip(tails, steps, strict=True))
        return self.to_score(self._sensitivity * sum(terms, np.float32(0)))

    @cached_property
    def value_scores(self) -> list[FloatArray]:
        """The scores of the free parameters of the model's value terms."""
        spec = self.design.posterior_spec.spec
        return [
            self._score_value_shift(spec, [parameter])
            for term in spec.value_terms
            for parameter in term.parameters
            if parameter.name not in spec.fixed
        ]

    def score_value_term(self, name: str) -> FloatArray:
        """Return the score of an omitted term's parameters together, where they have no effect."""
        spec = self.design.posterior_spec.spec
        names = tuple(term.name for term in registry.TERMS if term.name in (name, *spec.include))
        term = registry.get_component(name).select_signs(spec.signs)
        return self._score_value_shift(spec._replace(include=names), term.parameters)

    def _score_value_shift(self, spec: ModelSpec, parameters: Sequence[Parameter]) -> FloatArray:
        """Return the score of a shift on the link scale, on menus of lotteries."""
        values: dict[str, Array] = dict(self._value_parameters)
        for parameter in parameters:
            link = registry.LINKS[parameter.name]
            rows = link.get_values({link.name: np.array([NEUTRAL_VALUES[link.name]])} | values)
            values[link.cell_name] = link.distribution.shift_values(rows, np.array(_STEP))
        change = evaluate_lotteries(spec, values, self.design.lotteries) - self._lottery_eta
        slopes = (change / _STEP).astype(np.float32).reshape(-1, change.shape[-1])
        by_slot = slopes.T.take(self.design.slot_lottery, axis=1) * self.design.is_all_risky
        return self.to_score(self._sensitivity * by_slot)

    @cached_property
    def _value_parameters(self) -> dict[str, FloatArray]:
        """The values that lotteries depend on. A finite difference needs double precision."""
        return {
            name: array.astype(float)
            for name, array in self._values.items()
            if name.removesuffix("_cell") in ("delta", *NEUTRAL_VALUES)
        }

    @cached_property
    def _lottery_eta(self) -> FloatArray:
        spec = self.design.posterior_spec.spec
        return evaluate_lotteries(spec, self._value_parameters, self.design.lotteries)

    def compute_covariance(self, first: FloatArray, second: FloatArray) -> FloatArray:
        """Return the covariance of the statistics of two scores, summed over the problems."""
        return _sum_products(self.probabilities * first, second)

    def project_out(
        self, score: FloatArray, further: Sequence[FloatArray] = ()
    ) -> tuple[FloatArray, FloatArray]:
        """Regress `score` on those of sensitivity and utilities, and on `further` ones.

        Return the residual, and the coefficient of the sensitivity on menus of lotteries.
        """
        basis, gram = self._basis
        if further:
            basis = [*basis, *further]
            gram = self._compute_gram(basis)
        weighted = self.probabilities * score
        products = np.stack([_sum_products(weighted, member) for member in basis], axis=1)
        coefficients = _solve_normal_equations(gram, products)
        total = _sum_products(weighted, score)
        explained = np.einsum("id,di->d", coefficients, products)
        for member, coefficient in zip(basis, coefficients.astype(np.float32), strict=True):
            score = score - coefficient[:, None] * member
        score[~(total - explained > 100 * _MIN_RESIDUAL_FRACTION * total)] = 0
        return score, coefficients[0]

    def measure_score(self, score: FloatArray, further: Sequence[FloatArray] = ()) -> Statistic:
        """Return the statistic of `score`, after `project_out`."""
        residual, alpha_slope = self.project_out(score, further)
        slope = self.compute_covariance(residual, residual)
        return self.measure_residual(residual, slope)._replace(alpha_slope=alpha_slope)

    def measure_residual(self, residual: FloatArray, slope: FloatArray) -> Statistic:
        """Sum `residual` over the chosen slots. The omitted parameter shifts that by `slope`."""
        centred, weighted = self.centre_conditionally(residual)
        weighted *= centred
        value = self._sum_chosen(centred)
        return Statistic(
            value,
            sum_slots(weighted),
            _sum_products(weighted, centred),
            value / (slope + TINY),
            np.zeros_like(slope),
        )

    def compute_newton_step(self, scores: Sequence[FloatArray]) -> FloatArray:
        """Return scores x draws: the joint step toward the maximum of the likelihood."""
        totals = np.stack(
            [self._sum_chosen(self.centre_conditionally(score)[0]) for score in scores], axis=1
        )
        return _solve_normal_equations(self._compute_gram(scores), totals)

    def centre_marginally(self, by_slot: FloatArray) -> FloatArray:
        """Return `by_slot` less its mean on each menu."""
        return by_slot - self.design.sum_within_menus(self.probabilities * by_slot)

    def centre_conditionally(self, score: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return `score` less its conditional mean, and that times the conditional probability."""
        if self._conditional is not self.probabilities:
            score = score - self.design.sum_within_menus(self._conditional * score)
        return score, self._conditional * score

    def _sum_chosen(self, by_slot: FloatArray) -> FloatArray:
        return sum_slots(by_slot.take(self.design.chosen_slots, axis=1))

    @cached_property
    def _sensitivity(self) -> FloatArray:
        alpha = self.design.gather_cells(np.exp(self._values["log_alpha"]))
        if "log_omega" not in self._values:
            return alpha
        omega = self.design.gather_cells(np.exp(self._values["log_omega"]))
        return np.where(self.design.is_all_risky, omega, alpha)

    @cached_property
    def _basis(self) -> tuple[list[FloatArray], FloatArray]:
        """The scores of the fitted parameters that every check projects out, and their Gram."""
        problems, basis = self.design.problems, [self.sensitivity_score]
        if problems.N and problems.M:
            basis = [basis[0] * self.design.is_all_risky, basis[0] * (1 - self.design.is_all_risky)]
        if problems.N and self.design.posterior_spec.sizes["increment"] > 1:
            basis.append(self.utility_score)
        return basis, self._compute_gram(basis)

    def _compute_gram(self, basis: Sequence[FloatArray]) -> FloatArray:
        gram = np.empty((len(self.probabilities), len(basis), len(basis)))
        for i, j in combinations_with_replacement(range(len(basis)), 2):
            gram[:, i, j] = gram[:, j, i] = self.compute_covariance(basis[i], basis[j])
        return gram


def _solve_normal_equations(gram: FloatArray, products: FloatArray) -> FloatArray:
    """Return scores x draws, from draws x scores x scores and draws x scores. Rank may be low."""
    inverse = np.linalg.pinv(gram, _MIN_RESIDUAL_FRACTION, hermitian=True)
    return np.asarray(np.einsum("dij,dj->id", inverse, products))


def _exponentiate(log_probabilities: FloatArray) -> FloatArray:
    """The floor keeps products from becoming subnormal numbers, whose arithmetic is slow."""
    return np.asarray(np.exp(np.maximum(log_probabilities, -25)))


def sum_slots(by_slot: FloatArray) -> FloatArray:
    """Return the sum at each draw. NumPy sums pairwise, so single precision suffices."""
    return np.asarray(by_slot.sum(axis=1), float)


def _sum_products(first: FloatArray, second: FloatArray) -> FloatArray:
    return np.asarray(np.vecdot(first, second), float)
