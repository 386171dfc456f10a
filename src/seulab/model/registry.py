"""The components that a model can include, and every parameter that a model can have."""

from seulab.errors import format_suggestion
from seulab.model.components.ambiguity_aversion import AmbiguityAversion
from seulab.model.components.base import ChoiceTerm, Component, Term, ValueTerm
from seulab.model.components.lapse import Lapse
from seulab.model.components.loss_aversion import LossAversion
from seulab.model.components.ordinal_utility import OrdinalUtility
from seulab.model.components.position_bias import PositionBias
from seulab.model.components.power_utility import PowerUtility
from seulab.model.components.prelec_weighting import PrelecWeighting
from seulab.model.components.regression import Regression
from seulab.model.components.repeat_correlation import RepeatCorrelation
from seulab.model.components.risky_sensitivity import RiskySensitivity
from seulab.model.components.sensitivity import ALPHA_LINK, HierarchicalSensitivity, Sensitivity
from seulab.model.components.softmax_beliefs import SoftmaxBeliefs
from seulab.model.components.tk_weighting import TkWeighting
from seulab.model.parameters import LOG_LIKELIHOOD, Parameter

#: The optional components, in the order in which they apply. Those that declare the same
#: parameter exclude each other.
VALUE_TERMS: tuple[ValueTerm, ...] = (
    PowerUtility(),
    LossAversion(),
    AmbiguityAversion(),
    PrelecWeighting(),
    TkWeighting(),
)
CHOICE_TERMS: tuple[ChoiceTerm, ...] = (
    PositionBias(),
    Lapse(),
    RepeatCorrelation(),
)
TERMS: tuple[Term, ...] = (*VALUE_TERMS, *CHOICE_TERMS)

#: With a regression on each of their links, these declare every parameter and setting.
COMPONENTS: tuple[Component, ...] = (
    Sensitivity(),
    RiskySensitivity(),
    RiskySensitivity(is_proportional=True),
    HierarchicalSensitivity(Regression(ALPHA_LINK, has_cell_terms=True, has_subject_effects=True)),
    SoftmaxBeliefs(),
    OrdinalUtility(),
    *TERMS,
)
#: The link of each parameter that a formula may have on its left side, by name.
LINKS = {link.name: link for component in COMPONENTS for link in component.links}


def _index_parameters() -> dict[str, Parameter]:
    parameters: dict[str, Parameter] = {}
    # Omega and kappa exist only in single-level presets, whose predictors all vary by trial.
    regressions = (
        Regression(link, True, True, has_cells, has_cells and link.has_interaction)
        for link in LINKS.values()
        for has_cells in [link.cell_name != "log_omega"]
    )
    for component in (*COMPONENTS, *regressions):
        for parameter in component.parameters:
            parameters.setdefault(parameter.name, parameter)
    return parameters | {LOG_LIKELIHOOD.name: LOG_LIKELIHOOD}


#: Each parameter's first declaration, by name. A hierarchy adds `cell` to some of their `dims`.
PARAMETERS = _index_parameters()


def get_component(name: str) -> Term:
    """Return the optional component called `name`, or raise `ValueError`."""
    terms = {term.name: term for term in TERMS}
    if name not in terms:
        raise ValueError(f"unknown component '{name}'; {format_suggestion(name, terms)}")
    return terms[name]


def list_exclusive_terms(name: str) -> list[str]:
    """Return the other terms that declare a parameter of the term `name`."""
    parameters = get_component(name).parameters
    return [
        term.name
        for term in TERMS
        if term.name != name and any(p in parameters for p in term.parameters)
    ]
