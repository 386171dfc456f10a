"""Ambiguity aversion: hidden odds are taken to favour the worse outcome (Levy and others, 2010)."""

from dataclasses import dataclass

from seulab.data.problems import Problems
from seulab.data.trials import Trials
from seulab.model.components.base import Step, ValueTerm, declare_preference
from seulab.model.components.state import ModelState
from seulab.model.distributions import Normal
from seulab.model.outcomes import Tail


@dataclass(frozen=True)
class AmbiguityAversion(ValueTerm):
    """With a fraction A of the odds hidden, the better outcome's p is p - a A / 2, in [0, 1]."""

    name = "ambiguity_aversion"
    step = Step.BELIEFS
    parameters = (
        declare_preference("ambiguity_aversion", "a", Normal(0, 0.7), "ambiguity aversion"),
    )

    def find_missing_data(self, problems: Problems, trials: Trials) -> str:
        ambiguity = problems.ambiguity
        is_offered = ambiguity is not None and ambiguity[problems.offered_lotteries].any()
        return "" if is_offered else "a lottery with an ambiguity above 0"

    def apply(self, state: ModelState) -> None:
        assert state.menus.outcomes
        aversion = state.broadcast_to_lotteries(state.get_rows("ambiguity_aversion"))
        xp, (uppers, lowers) = aversion.__array_namespace__(), state.tails
        for index, (upper, lower) in enumerate(zip(uppers, lowers, strict=True)):
            shift = aversion * state.menus.outcomes.hidden[:, :, index] / 2
            above = xp.clip(upper.probability - shift, 0, 1)
            below = xp.clip(lower.probability + shift, 0, 1)
            uppers[index], lowers[index] = Tail.build(above, below), Tail.build(below, above)
