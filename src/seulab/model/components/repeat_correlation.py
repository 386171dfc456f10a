"""Dependent repeats: a Pólya urn over one subject's showings of one menu in one condition."""

from dataclasses import dataclass

from seulab.data.problems import Problems
from seulab.data.repeats import Repeats
from seulab.data.trials import Trials
from seulab.model.components.base import ChoiceTerm
from seulab.model.components.state import ModelState
from seulab.model.distributions import LogitNormal
from seulab.model.parameters import Parameter

#: In single precision a larger correlation could round to 1, which rules out any change of answer.
_MAX_CORRELATION = 1 - 2**-23


@dataclass(frozen=True)
class RepeatCorrelation(ChoiceTerm):
    """After n showings, of which c chose it, p becomes ((1 - rho) p + rho c) / (1 - rho + rho n).

    That is the same as copying a random earlier answer, with probability rho n over that
    denominator. So the marginal choice probability, and the meaning of alpha, are unchanged.
    """

    name = "repeat_correlation"
    parameters = (
        Parameter(
            "repeat_correlation",
            "ρ",
            prior=LogitNormal(-2, 2.5),
            description="the correlation between repeats of a menu",
            is_primary=True,
        ),
    )
    reads_history = True

    def find_missing_data(self, problems: Problems, trials: Trials) -> str:
        has_repeats = Repeats.find(problems, trials).showing.any()
        return "" if has_repeats else "a menu that a subject meets again in one condition"

    def apply(self, state: ModelState) -> None:
        grid = state.grid
        if grid.showing is None:
            return
        xp = state.probabilities.__array_namespace__()
        rho = xp.minimum(state.get_slot_values("repeat_correlation"), _MAX_CORRELATION)
        total = 1 - rho + rho * grid.showing
        state.copy_probabilities = rho * grid.showing / total
        if (counts := state.previous_counts) is None:
            return
        weights = (1 - rho) * state.probabilities + rho * counts
        state.probabilities = weights / total
        # Without a count the probability may underflow, but its logarithm is known.
        log_factor = xp.log(xp.where(counts > 0, weights, 1 - rho) / total)
        state.log_probabilities = log_factor + xp.where(counts > 0, 0, state.log_probabilities)
