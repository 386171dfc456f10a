"""Lapses: choices made at random, whatever the alternatives are worth."""

from dataclasses import dataclass

from seulab.model.components.base import ChoiceTerm
from seulab.model.components.state import ModelState
from seulab.model.distributions import LogitNormal
from seulab.model.parameters import Parameter


@dataclass(frozen=True)
class Lapse(ChoiceTerm):
    """A choice probability p becomes (1 - lapse) * p + lapse / menu size."""

    name = "lapse"
    parameters = (
        Parameter(
            "lapse",
            "ε",
            prior=LogitNormal(-4.5, 1.5),
            fit_prior=LogitNormal(-4.2, 1),
            description="the lapse rate",
            is_primary=True,
            # A subject who chooses at random then has a low alpha. A wider prior adds a second
            # mode, in which that subject always lapses.
            subject_scale=0.5,
        ),
    )

    def apply(self, state: ModelState) -> None:
        lapse = state.get_slot_values("lapse")
        state.probabilities = (1 - lapse) * state.probabilities + lapse / state.grid.menu_size
        state.log_probabilities = lapse.__array_namespace__().log(state.probabilities)
