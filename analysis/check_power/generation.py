"""Simulate choices from menus of random lotteries, with none of the package's model code."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import softmax

from seulab.arrays import FloatArray, IntArray
from seulab.runtime.random_streams import create_rng

_SEED = 2028
#: Probabilities are multiples of the inverse of this.
_GRID_SIZE = 20


@dataclass(frozen=True)
class Design:
    """Every cell sees the same menus of lotteries over three consequences, in a numbered order."""

    menu_count: int
    showing_count: int = 1
    #: Menus have from 2 to this many lotteries, each size equally often.
    max_menu_size: int = 2
    #: Several subjects are divided among the conditions. A single one meets all of them.
    subject_count: int = 1
    condition_count: int = 1

    @property
    def cell_count(self) -> int:
        """The number of combinations of subject and condition."""
        return max(self.subject_count, self.condition_count)

    @cached_property
    def lotteries(self) -> FloatArray:
        """Menus x positions x 3 probabilities, uniform on a grid. None dominates another."""
        rng = create_rng(_SEED, "menus")
        menus: list[IntArray] = []
        while len(menus) < self.menu_count:
            shape = self.menu_count, self.max_menu_size
            counts = rng.multinomial(_GRID_SIZE, rng.dirichlet(np.ones(3), shape))
            first, second = np.triu_indices(self.max_menu_size, 1)
            worst, _, best = (counts[:, first] - counts[:, second]).T
            menus.extend(counts[(worst * best > 0).all(axis=0)])
        return np.array(menus[: self.menu_count]) / _GRID_SIZE

    @cached_property
    def trials(self) -> pd.DataFrame:
        """One row per trial, with indices from 0."""
        shape = self.cell_count, self.showing_count, self.menu_count
        cell, showing, menu = np.indices(shape).reshape(3, -1)
        return pd.DataFrame(
            {
                "subject": cell % self.subject_count,
                "condition": cell * self.condition_count // self.cell_count,
                "trial": showing * self.menu_count + menu,
                "menu": menu,
                "size": 2 + menu % (self.max_menu_size - 1),
            }
        )

    @property
    def is_offered(self) -> np.ndarray:
        """Trials x positions."""
        return np.arange(self.max_menu_size) < self.trials["size"].to_numpy()[:, None]

    def build_table(self, chosen: IntArray) -> pd.DataFrame:
        """Return the long table in which each trial's `chosen` position is chosen."""
        indices, positions = np.nonzero(self.is_offered)
        trials = self.trials.iloc[indices].reset_index(drop=True)
        table = pd.DataFrame(self.lotteries[trials["menu"], positions], columns=["p1", "p2", "p3"])
        return table.assign(
            subject=trials["subject"] + 1,
            condition=np.array(["A", "B"])[trials["condition"]],
            problem=trials["trial"] + 1,
            trial=trials["trial"] + 1,
            position=positions + 1,
            chosen=(chosen[indices] == positions).astype(int),
        )


@dataclass(frozen=True)
class Scenario:
    """A fixed design, and the process that makes choices in it. The defaults are a preset's."""

    design: Design
    #: At the middle trial, and on a menu of the middle size.
    alpha: float = 12
    #: The utility of the middle consequence: one for all conditions, or one for each.
    middle_utilities: tuple[float, ...] = (0.6,)
    #: The SD of that utility over subjects.
    utility_sd: float = 0
    #: The logit that is added to position 1.
    position_bonus: float = 0
    lapse_rate: float = 0
    #: The urn's correlation between showings of a menu. At 1, the first answer is copied.
    repeat_correlation: float = 0
    #: The factors on alpha for each further alternative, and from the first trial to the last.
    menu_size_ratio: float = 1
    trial_ratio: float = 1
    prelec_exponent: float = 1
    #: Whether the table lists the probabilities best first.
    is_reversed: bool = False

    def simulate_table(self, replicate: int) -> pd.DataFrame:
        """Return a replicate's long table. Subjects are drawn anew."""
        design, rng = self.design, create_rng(_SEED, "choices", replicate)
        totals = self._compute_probabilities(rng).cumsum(axis=1)
        chosen = (totals[:, :-1] < rng.random((len(totals), 1))).sum(axis=1)
        by_showing = chosen.reshape(design.cell_count, design.showing_count, design.menu_count)
        for count in range(1, design.showing_count):
            rho, shape = self.repeat_correlation, by_showing[:, :1].shape
            copies = np.take_along_axis(by_showing, rng.integers(count, size=shape), axis=1)
            is_copy = rng.random(shape) * (1 - rho + rho * count) < rho * count
            np.copyto(by_showing[:, count : count + 1], copies, where=is_copy)
        table = design.build_table(by_showing.ravel())
        return table.rename(columns={"p1": "p3", "p3": "p1"}) if self.is_reversed else table

    def _compute_probabilities(self, rng: np.random.Generator) -> FloatArray:
        """Return trials x positions."""
        design = self.design
        subject, condition, trial, menu, size = design.trials.to_numpy().T
        middle = np.broadcast_to(self.middle_utilities, design.condition_count)[condition]
        middle = np.clip(middle + rng.normal(0, self.utility_sd, design.cell_count)[subject], 0, 1)
        decumulative = np.stack([1 - design.lotteries[..., 0], design.lotteries[..., 2]])
        with np.errstate(divide="ignore"):
            weights = np.exp(-(np.abs(np.log(decumulative[:, menu])) ** self.prelec_exponent))
        values = middle[:, None] * weights[0] + (1 - middle[:, None]) * weights[1]
        alpha = self.alpha * self.menu_size_ratio ** (size - size.mean())
        alpha = alpha * self.trial_ratio ** (trial / trial.max() - 0.5)
        logits = np.where(design.is_offered, alpha[:, None] * values, -np.inf)
        logits[:, 0] += self.position_bonus
        uniform = design.is_offered / size[:, None]
        return (1 - self.lapse_rate) * softmax(logits, axis=1) + self.lapse_rate * uniform
