"""Choose menus that maximise expected information, by coordinate exchange.

The criterion is the mean, over draws of the parameters, of the log determinant of the target's
posterior precision, in the normal approximation with the other parameters integrated out.
With a correlation rho between repeats, n showings of one menu count as n / (1 + (n - 1) rho).
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from seulab.arrays import BoolArray, FloatArray, IntArray
lazy from seulab.model.menu_information import MenuInformation

#: Takes a partial menu and candidates, and returns the gain in the criterion from adding each.
type _GainFunction = Callable[[list[int], IntArray], FloatArray]
#: The number of problems that offer each set of options.
type _Showings = Counter[frozenset[int]]

#: A menu grows by one option only if that multiplies its gain by more than this.
_MIN_GAIN_RATIO = 1.02


class MenuTemplate(NamedTuple):
    """The constraints on one distinct menu of the design."""

    #: The options that may fill each of its first positions.
    leading_candidates: tuple[IntArray, ...]
    #: The options that may fill any further position.
    trailing_candidates: IntArray
    #: The number of problems that offer it.
    problem_count: int

    def get_candidates(self, position: int) -> IntArray:
        """Return the options that may fill `position`."""
        is_leading = position < len(self.leading_candidates)
        return self.leading_candidates[position] if is_leading else self.trailing_candidates


class CoordinateExchange:
    """A search that replaces one option of one menu at a time."""

    # A dataclass would evaluate the annotation `MenuInformation`, and so import JAX.
    def __init__(
        self,
        information: MenuInformation,
        is_target: BoolArray,
        menu_sizes: range,
        rng: np.random.Generator,
        repeat_correlation: FloatArray | None = None,
    ) -> None:
        """Set up a search for the precision of the coordinates that `is_target` marks.

        `repeat_correlation` has a value for each draw of `information`. None means independence.
        """
        self.information, self.is_target = information, is_target
        self.menu_sizes, self.rng = menu_sizes, rng
        self.repeat_correlation = repeat_correlation

    def optimize_menus(self, templates: list[MenuTemplate], pass_count: int) -> list[list[int]]:
        """Return a menu of option indices for each template, after `pass_count` passes."""
        menus: list[list[int]] = [[] for _ in templates]
        draw_count, _, column_count = self.information.jacobian.shape
        precision = np.tile(np.eye(column_count), (draw_count, 1, 1))
        showings: _Showings = Counter()

        def add_showings(menu: list[int], count: int) -> FloatArray:
            """Add `count` showings, which may be negative, and return the change in precision."""
            weight = count * self._compute_efficiency(showings[frozenset(menu)], count)
            showings[frozenset(menu)] += count
            return weight[:, None, None] * self.information.compute_matrix(menu)

        for _ in range(pass_count):
            for index, template in enumerate(templates):
                count = template.problem_count
                if menus[index]:
                    precision += add_showings(menus[index], -count)
                compute_gains = self._build_gain_function(precision, count, +showings)
                menus[index] = self._improve_menu(template, compute_gains, menus[index])
                precision += add_showings(menus[index], count)
        return menus

    def _compute_efficiency(self, previous_count: int, added_count: int) -> FloatArray:
        """Return the effective choices per added showing of a menu, at each draw."""
        if (rho := self.repeat_correlation) is None:
            return np.ones(1)
        before, after = (
            count / (1 + max(count - 1, 0) * rho)
            for count in (previous_count, previous_count + added_count)
        )
        return (after - before) / added_count

    def _build_gain_function(
        self, precision: FloatArray, problem_count: int, showings: _Showings
    ) -> _GainFunction:
        """Return the gain from `problem_count` choices, given the other menus' `precision`."""
        covariance = np.linalg.inv(precision)
        target_rows = covariance[:, self.is_target]
        target_factor = np.linalg.cholesky(target_rows[:, :, self.is_target])
        # These whiten the target's marginal posterior, and the joint posterior.
        projections = np.linalg.solve(target_factor, target_rows).mT, np.linalg.cholesky(covariance)
        jacobians = [(self.information.jacobian @ p).astype(np.float32) for p in projections]

        def compute_gains(partial_menu: list[int], candidates: IntArray) -> FloatArray:
            target_trace, total_trace = self.information.compute_traces(
                jacobians, partial_menu, candidates, problem_count
            )
            if self.repeat_correlation is not None:
                efficiency = np.tile(
                    self._compute_efficiency(0, problem_count)[:, None], len(candidates)
                )
                for menu, count in showings.items():
                    if len(menu) == len(partial_menu) + 1 and menu.issuperset(partial_menu):
                        (option,) = menu.difference(partial_menu)
                        repeat_efficiency = self._compute_efficiency(count, problem_count)
                        efficiency[:, candidates == option] = repeat_efficiency[:, None]
                target_trace, total_trace = efficiency * target_trace, efficiency * total_trace
            # This is exact for a pair, whose information has rank one, and close for larger menus.
            nuisance_trace = np.maximum(total_trace - target_trace, 0)
            return np.asarray(np.log1p(target_trace / (1 + nuisance_trace)).mean(axis=0))

        return compute_gains

    def _improve_menu(
        self, template: MenuTemplate, compute_gains: _GainFunction, current_menu: list[int]
    ) -> list[int]:
        """Improve `current_menu` and a random menu, a position at a time, and return the better."""
        # The two searches often reach the same partial menu.
        gain_cache: dict[tuple[tuple[int, ...], bytes], FloatArray] = {}

        def insert_best_option(partial_menu: list[int], position: int) -> tuple[float, list[int]]:
            candidates = np.setdiff1d(template.get_candidates(position), partial_menu)
            if not len(candidates):
                return -np.inf, partial_menu
            if (key := (tuple(partial_menu), candidates.tobytes())) not in gain_cache:
                gain_cache[key] = compute_gains(partial_menu, candidates)
            gains = gain_cache[key]
            option = int(candidates[gains.argmax()])
            return float(gains.max()), [*partial_menu[:position], option, *partial_menu[position:]]

        min_size, max_size = self.menu_sizes[0], self.menu_sizes[-1]
        random_menu = [int(self.rng.choice(template.get_candidates(0)))]
        for position in range(1, min_size):
            random_menu = insert_best_option(random_menu, position)[1]
            if len(random_menu) == position:
                raise ValueError(
                    f"no option can fill position {position + 1} of a menu of {min_size}"
                )
        results = []
        for menu in filter(None, (current_menu, random_menu)):
            for position in range(len(menu)):
                gain, menu = insert_best_option(menu[:position] + menu[position + 1 :], position)
            while len(menu) < max_size:
                extended_gain, extended_menu = insert_best_option(menu, len(menu))
                if not extended_gain > _MIN_GAIN_RATIO * gain:
                    break
                gain, menu = extended_gain, extended_menu
            results.append((gain, menu))
        return max(results)[1]
