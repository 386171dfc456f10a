"""`Trials`: what a table or a design says about its problems besides their menus."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from seulab.arrays import FloatArray
from seulab.data.factors import Factor

TRIAL, POSITION = "trial", "position"
#: Each position but the first has a parameter.
MAX_POSITIONS = 20
#: The variable that every formula may use without a column: the number of alternatives offered.
MENU_SIZE = "menu_size"

type Variable = Factor | FloatArray


@dataclass(frozen=True, eq=False)
class Trials:
    """How each problem was presented, and the variables that a formula may use."""

    #: Per slot: where it was displayed. The first level is the reference.
    position: Factor | None = None
    #: Per problem, in original units: any subject, condition, trial number and predictors.
    variables: Mapping[str, Variable] = field(default_factory=dict)

    @property
    def numbers(self) -> FloatArray | None:
        """Per problem: its numeric `trial`, which orders a subject's choices, if there is one."""
        numbers = self.variables.get(TRIAL)
        return None if isinstance(numbers, Factor) else numbers


#: For problems with no positions and no variables.
NO_TRIALS = Trials()
