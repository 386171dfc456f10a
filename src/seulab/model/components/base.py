"""`Component`: one step from parameters to choice probabilities, with its parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any, ClassVar, Self

from seulab.arrays import FloatArray
from seulab.data.design_matrix import DesignMatrix
from seulab.data.problems import Problems
from seulab.data.trials import Trials
from seulab.model.components.link import Link
from seulab.model.components.state import DensityState, ModelState, TruthSampler
from seulab.model.distributions import Distribution
from seulab.model.parameters import DimensionSizes, Parameter, ParameterValues

#: Each prior's `Distribution`, or its one number, by key.
type PriorsByKey = Mapping[str, Any]
#: The predictors of each parameter that has a `Regression`, by the name of its link.
type DesignMatrices = Mapping[str, DesignMatrix]
#: The pydantic type and default of each key.
type SettingFields = Mapping[str, tuple[Any, Any]]


class Step(IntEnum):
    """The steps of the model, in the order of evaluation."""

    UTILITY = auto()
    BELIEFS = auto()
    VALUE = auto()
    SENSITIVITY = auto()
    CHOICE = auto()


@dataclass(frozen=True)
class Component:
    """The base of every component. Each method's default does nothing.

    A component whose parameters all have a `prior` needs only `parameters` and `apply`. The other
    methods are for parameters with a joint prior, such as a simplex.
    """

    step: ClassVar[Step]
    #: Whether it turns logits into probabilities.
    normalizes: ClassVar[bool] = False
    #: Keys under `priors` and `truth`, besides those of the parameters that have a `prior`.
    prior_fields: ClassVar[SettingFields] = {}
    truth_fields: ClassVar[SettingFields] = {}

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The parameters, in the order of their rows in results."""
        return ()

    @property
    def links(self) -> tuple[Link, ...]:
        """The link of each parameter that may have a `Regression`."""
        return tuple(
            Link(
                p.name, p.label, p.prior, p.dims, p.effect_scale, p.subject_scale, p.has_interaction
            )
            for p in self.parameters
            if p.prior
        )

    def is_constant(self, sizes: DimensionSizes) -> bool:
        """Return whether a design of these `sizes` leaves the parameters no freedom."""
        return False

    def apply(self, state: ModelState) -> None:
        """Compute this step from `state.values`, and store the result in `state`.

        The arrays are NumPy's or JAX's, so take functions from their `__array_namespace__()`.
        """

    def get_coordinate_sizes(self, sizes: DimensionSizes) -> tuple[dict[str, int], dict[str, int]]:
        """Return the sizes of its global sampler coordinates, and of each cell's local ones."""
        return {}, {}

    def constrain(self, state: DensityState) -> None:
        """Set its values from its coordinates, and add their log prior and log Jacobian."""

    def draw_truths(self, sampler: TruthSampler, values: ParameterValues) -> ParameterValues:
        """Return true values for simulation, given the `values` drawn so far."""
        return {}

    def compute_marginals(
        self, priors: PriorsByKey, sizes: DimensionSizes, design_matrices: DesignMatrices
    ) -> dict[str, FloatArray]:
        """Return each parameter's prior mean, SD, and 5% and 95% points, on a last axis."""
        return {}

    def compute_prior_scores(
        self, values: ParameterValues, priors: PriorsByKey
    ) -> dict[str, FloatArray]:
        """Return each draw's first-order change in log prior, for each named change of prior."""
        return {}


@dataclass(frozen=True)
class Term(Component):
    """An optional component, which users include or exclude by name."""

    #: The name for `--include`, and of its Stan include.
    name: ClassVar[str]
    #: Whether the default model has it, on data that can inform it.
    is_default: ClassVar[bool] = True
    #: The term that it needs. Any model with that one has this one too, unless it is excluded.
    extends: ClassVar[str] = ""
    #: Whether it reads `Menus.slot_position`, and `Menus.history`. Problems that differ in those
    #: are then not merged.
    reads_positions: ClassVar[bool] = False
    reads_history: ClassVar[bool] = False

    def find_missing_data(self, problems: Problems, trials: Trials) -> str:
        """Name what the data lack to inform it, if anything."""
        return ""

    def select_signs(self, signs: tuple[bool, bool]) -> Self:
        """Return this term with only the parameters that outcomes of these `signs` inform."""
        return self


@dataclass(frozen=True)
class ValueTerm(Term):
    """A term that changes the value of lotteries."""

    #: The range within which each subject's parameters are kept, if any; see `widen_bounds`.
    subject_bounds: ClassVar[tuple[float, float] | None] = None


@dataclass(frozen=True)
class ChoiceTerm(Term):
    """A term that changes the softmax's choice probabilities."""

    step = Step.CHOICE
    #: Whether it changes `state.logits`. Otherwise it changes both forms of the probabilities.
    precedes_softmax: ClassVar[bool] = False


def declare_preference(name: str, label: str, prior: Distribution, description: str) -> Parameter:
    """Declare a value term's parameter, whose response to a condition may differ by subject."""
    return Parameter(
        name,
        label,
        prior=prior,
        description=description,
        is_primary=True,
        effect_scale=0.5,
        subject_scale=0.5,
        has_interaction=True,
    )
