"""The published models by name."""

from seulab.data.problems import Problems
from seulab.errors import InputError
from seulab.model.components.regression import Regression
from seulab.model.components.sensitivity import ALPHA_LINK
from seulab.model.spec import ModelSpec

_HIERARCHY = ModelSpec(
    cell_beta=True,
    regressions=(Regression(ALPHA_LINK, has_cell_terms=True, has_subject_effects=True),),
)
PRESETS = {
    "m_0": ModelSpec(),
    "m_03": ModelSpec(),
    "m_1": ModelSpec(),
    "m_2": ModelSpec(omega="free"),
    "m_3": ModelSpec(omega="proportional"),
    "h_m01": _HIERARCHY,
    "h_m02": _HIERARCHY,
}
#: The name of the model that is built for the data when no preset is named.
DEFAULT_MODEL = "auto"
_UNCERTAIN_ONLY_PRESETS = ("m_0", "m_03")


def validate_preset(name: str, problems: Problems) -> None:
    """Raise `InputError` for problems that the preset `name` does not describe."""
    if (cell_count := problems.cell_count) > 1 and not PRESETS[name].hierarchical:
        raise InputError(f"{name} has one decision maker; for {cell_count} cells use h_m01")
    if problems.offers_lotteries and name in _UNCERTAIN_ONLY_PRESETS:
        raise InputError(f"{name} has no risky alternatives; for lotteries use m_1")
    if PRESETS[name].has_omega and not problems.N:
        raise InputError(f"{name} needs menus of lotteries only; without any, use m_1")
