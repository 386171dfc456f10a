"""`ModelSpec`: which components a model has, apart from any prior or design."""

from typing import Literal, NamedTuple, Self

from seulab.model import registry
from seulab.model.components.base import ChoiceTerm, Component, Step, Term, ValueTerm
from seulab.model.components.expected_utility import ExpectedUtility
from seulab.model.components.ordinal_utility import OrdinalUtility
from seulab.model.components.power_utility import PowerUtility
from seulab.model.components.regression import Regression
from seulab.model.components.risky_sensitivity import RiskySensitivity
from seulab.model.components.sensitivity import HierarchicalSensitivity, Sensitivity
from seulab.model.components.softmax_beliefs import SoftmaxBeliefs
from seulab.model.components.softmax_choice import SoftmaxChoice
from seulab.model.parameters import DimensionSizes, Parameter


class ModelSpec(NamedTuple):
    """A hashable description of a model, from which its components follow."""

    #: The sensitivity on all-risky menus: alpha itself, a free omega, or kappa * alpha.
    omega: Literal["alpha", "free", "proportional"] = "alpha"
    #: Whether each cell has a beta that is independent of the others.
    cell_beta: bool = False
    #: The names of the optional components, in the order of `registry.TERMS`.
    include: tuple[str, ...] = ()
    #: The parameters that differ between cells or trials, in the order of `registry.LINKS`.
    regressions: tuple[Regression, ...] = ()
    #: The keys of the priors that fix their parameters.
    fixed: tuple[str, ...] = ()
    #: Whether any outcome is a gain, and whether any is a loss. Ordinal ones count as gains.
    signs: tuple[bool, bool] = (True, False)

    def get_regression(self, name: str) -> Regression | None:
        """Return the regression on the link `name`, if there is one."""
        return next((r for r in self.regressions if r.link.name == name), None)

    def varies_by_cell(self, name: str) -> bool:
        """Return whether a regression gives each cell its own value of the link `name`."""
        regression = self.get_regression(name)
        return regression is not None and regression.varies_by_cell

    def add_regressions(self, *regressions: Regression) -> Self:
        """Return this model with `regressions`, in place of any on the same parameters."""
        by_name = {r.link.name: r for r in (*self.regressions, *regressions)}
        return self._replace(
            regressions=tuple(by_name[name] for name in registry.LINKS if name in by_name)
        )

    @property
    def hierarchical(self) -> bool:
        """Whether each cell has its own alpha."""
        return self.varies_by_cell("alpha")

    @property
    def cell_delta(self) -> bool:
        """Whether each cell has its own utilities."""
        return self.varies_by_cell("delta")

    @property
    def has_cell_values(self) -> bool:
        """Whether an alternative's eta may differ between cells."""
        return self.cell_beta or any(
            step < Step.SENSITIVITY and isinstance(c, Regression) and c.varies_by_cell
            for step, c in self.steps
        )

    @property
    def terms(self) -> list[Term]:
        """The optional components."""
        return [registry.get_component(name).select_signs(self.signs) for name in self.include]

    @property
    def value_terms(self) -> list[ValueTerm]:
        """The optional components that change the value of lotteries."""
        return [term for term in self.terms if isinstance(term, ValueTerm)]

    @property
    def choice_terms(self) -> list[ChoiceTerm]:
        """The optional components that change the choice rule."""
        return [term for term in self.terms if isinstance(term, ChoiceTerm)]

    @property
    def has_power_utility(self) -> bool:
        """Whether utility is a function of the amounts. Delta is then the single increment 1."""
        return PowerUtility.name in self.include

    @property
    def first_trial_step(self) -> Step:
        """The first step that is computed per slot, because a parameter of it varies by trial."""
        steps = (s for s, c in self.steps if isinstance(c, Regression) and c.has_trial_terms)
        return min(steps, default=Step.CHOICE)

    @property
    def has_omega(self) -> bool:
        """Whether menus of lotteries only have a sensitivity of their own."""
        return self.omega != "alpha"

    @property
    def has_linear_likelihood(self) -> bool:
        """Whether each option's count of choices is sufficient, as under a plain softmax."""
        return not self.include and self.first_trial_step == Step.CHOICE

    @property
    def local_families(self) -> list[str]:
        """The families of which each cell has its own, as `Coordinates.families` names them."""
        names = [
            r.link.name for r in self.regressions if r.varies_by_cell and r.link.name != "alpha"
        ]
        return [*["log_alpha"] * self.hierarchical, *["beta"] * self.cell_beta, *names]

    @property
    def components(self) -> tuple[Component, ...]:
        """The components, in the order of their parameters' rows in results."""
        return tuple(component for _, component in self._list_components())

    @property
    def steps(self) -> list[tuple[Step, Component]]:
        """The components with their steps, in the order of evaluation."""
        return sorted(self._list_components(), key=lambda pair: pair[0])

    def _list_components(self) -> list[tuple[Step, Component]]:
        """Follow each component by the regressions on its parameters, which share its step."""
        alpha = self.get_regression("alpha")
        components = (
            HierarchicalSensitivity(alpha) if alpha and alpha.varies_by_cell else Sensitivity(),
            *[RiskySensitivity(self.omega == "proportional")] * self.has_omega,
            SoftmaxBeliefs(self.cell_beta),
            OrdinalUtility("delta" in self.fixed),
            *self.value_terms,
            ExpectedUtility(),
            *(term for term in self.choice_terms if term.precedes_softmax),
            SoftmaxChoice(),
            *(term for term in self.choice_terms if not term.precedes_softmax),
        )
        return [
            (component.step, member)
            for component in components
            for member in (component, *(self.get_regression(x.name) for x in component.links))
            if member
        ]

    @property
    def prior_names(self) -> tuple[str, ...]:
        """The keys of the priors that this model reads."""
        return tuple(
            name
            for component in self.components
            if not (self.has_power_utility and isinstance(component, OrdinalUtility))
            for name in (
                *(p.name for p in component.parameters if p.prior),
                *component.prior_fields,
            )
        )

    def get_free_components(self, sizes: DimensionSizes) -> list[Component]:
        """Return the components whose parameters can vary on a design of these `sizes`."""
        return [component for component in self.components if not component.is_constant(sizes)]

    def get_parameters(self, sizes: DimensionSizes) -> list[Parameter]:
        """Return the parameters of `get_free_components`. Some may have no entries."""
        return [p for component in self.get_free_components(sizes) for p in component.parameters]
