"""Simulate binary risky choices into long tables, with none of the package's model code."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit

from seulab.arrays import BoolArray, FloatArray
from seulab.runtime.random_streams import create_rng

CONDITIONS = "ABCD"
_SEED = 2027
#: Probabilities are multiples of the inverse of this.
_GRID_SIZE = 20


@dataclass(frozen=True)
class Design:
    """Each subject sees the same pairs of lotteries over three consequences, in each condition."""

    menu_count: int
    #: The showings of a menu in one cell are `trial_count / menu_count` on average.
    trial_count: int
    subject_count: int = 1
    condition_count: int = 1
    #: Whether each subject meets only one condition.
    is_between_subjects: bool = False
    has_positions: bool = False
    #: Whether the table has each subject's age, which never has an effect.
    has_age: bool = False

    @cached_property
    def trials(self) -> pd.DataFrame:
        """One row per trial, with indices from 0. `is_swapped` puts the menu's second one first."""
        subjects = np.arange(self.subject_count)
        if self.is_between_subjects:
            cells = np.array([subjects, subjects * self.condition_count // self.subject_count])
        else:
            cells = np.indices((self.subject_count, self.condition_count)).reshape(2, -1)
        subject, condition = cells.repeat(self.trial_count, axis=1)
        cell, trial = np.divmod(np.arange(len(subject)), self.trial_count)
        showing, menu = np.divmod(trial, self.menu_count)
        is_swapped = create_rng(_SEED, "positions").random(len(trial)) < 0.5
        columns = {"subject": subject, "condition": condition, "cell": cell, "trial": trial}
        return pd.DataFrame(columns | {"menu": menu, "showing": showing, "is_swapped": is_swapped})

    @cached_property
    def lotteries(self) -> FloatArray:
        """Trials x 2 x 3 probabilities. The menus are distinct, and neither lottery dominates."""
        rng = create_rng(_SEED, "menus")
        menus: dict[bytes, FloatArray] = {}
        while len(menus) < self.menu_count:
            pair = rng.multinomial(_GRID_SIZE, rng.dirichlet(np.ones(3), 2))
            worst_difference, _, best_difference = pair[0] - pair[1]
            if worst_difference * best_difference > 0:
                menus.setdefault(pair[np.argsort(pair[:, 0])].tobytes(), pair / _GRID_SIZE)
        return np.array(list(menus.values()))[self.trials["menu"]]

    def build_table(self, chooses_first: BoolArray) -> pd.DataFrame:
        """Return the long table in which each trial's first lottery is chosen or not."""
        trials = self.trials.loc[self.trials.index.repeat(2)].reset_index(drop=True)
        is_second = trials.index % 2 == 1
        table = pd.DataFrame(self.lotteries.reshape(-1, 3), columns=["p1", "p2", "p3"]).assign(
            problem=trials["trial"] + 1, chosen=(chooses_first.repeat(2) != is_second).astype(int)
        )
        if self.subject_count > 1:
            table["subject"] = trials["subject"] + 1
        if self.condition_count > 1:
            table["condition"] = np.array(list(CONDITIONS))[trials["condition"]]
        if self.has_positions:
            table["position"] = 1 + (trials["is_swapped"] != is_second)
        if self.has_age:
            ages = create_rng(_SEED, "ages").integers(20, 60, self.subject_count)
            table["age"] = ages[trials["subject"]]
        return table


@dataclass(frozen=True)
class Scenario:
    """A fixed design, and the process that makes choices in it."""

    design: Design
    #: The median over attentive subjects, in the first condition.
    alpha: float = 12
    #: The SD of log alpha over subjects.
    subject_sd: float = 0
    #: The factor on alpha in the last condition.
    last_condition_ratio: float = 1
    #: The utility of the middle consequence: one for all conditions, or one for each.
    middle_utilities: tuple[float, ...] = (0.6,)
    #: The logit that is added to the lottery in position 1.
    position_bonus: float = 0
    lapse_rate: float = 0
    #: The urn's correlation between showings of a menu. At 1, the first answer is copied.
    repeat_correlation: float = 0
    #: The SD of a normal logit that persists over one subject's showings of a menu.
    shock_sd: float = 0
    #: The number of subjects who choose at random.
    inattentive_count: int = 0

    def compute_utility_differences(self) -> FloatArray:
        """Return each trial's expected utility of the first lottery minus that of the second."""
        design = self.design
        utilities = np.broadcast_to(self.middle_utilities, design.condition_count)
        _, middle, best = (design.lotteries[:, 0] - design.lotteries[:, 1]).T
        return middle * utilities[design.trials["condition"]] + best

    def simulate_table(self, replicate: int) -> pd.DataFrame:
        """Return a replicate's long table."""
        return self.design.build_table(self.simulate_choices(replicate))

    def simulate_choices(self, replicate: int) -> BoolArray:
        """Return whether each trial's first lottery is chosen. Subjects are drawn anew."""
        design, rng = self.design, create_rng(_SEED, "choices", replicate)
        subject, condition, cell, menu, showing, is_swapped = (
            design.trials[name].to_numpy()
            for name in ("subject", "condition", "cell", "menu", "showing", "is_swapped")
        )
        alpha = self.alpha * rng.lognormal(0, self.subject_sd, design.subject_count)[subject]
        alpha[condition == design.condition_count - 1] *= self.last_condition_ratio
        alpha[subject < self.inattentive_count] = 0
        shocks = rng.normal(0, self.shock_sd, (design.subject_count, design.menu_count))
        logits = alpha * self.compute_utility_differences() + shocks[subject, menu]
        logits += np.where(is_swapped, -1, 1) * self.position_bonus
        probabilities = (1 - self.lapse_rate) * expit(logits) + self.lapse_rate / 2
        uniforms, rho = rng.random(len(logits)), self.repeat_correlation
        chooses_first = uniforms < probabilities
        first_counts = np.zeros((cell.max() + 1, design.menu_count))
        for previous_count in range(showing.max() + 1):
            rows = showing == previous_count
            groups = cell[rows], menu[rows]
            if previous_count:
                weights = (1 - rho) * probabilities[rows] + rho * first_counts[groups]
                chooses_first[rows] = uniforms[rows] * (1 - rho + rho * previous_count) < weights
            first_counts[groups] += chooses_first[rows]
        return chooses_first
