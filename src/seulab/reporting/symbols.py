"""Definitions of the symbols and terms that reports use."""

from collections.abc import Iterable

from seulab.model.parameter_index import get_family
from seulab.model.registry import PARAMETERS
from seulab.reporting.labels import get_label

_COEFFICIENT = "γ", "A regression coefficient, on the link scale (log for α) of its parameter"
_RANDOM_EFFECT_SD = "σ", "The SD of a parameter's random effects, on its link scale"
#: The symbol and definition of each parameter family and term, in display order.
_DEFINITIONS = {
    "alpha": (
        "α",
        "Sensitivity: how consistently the better alternative is chosen. 0 is random choice",
    ),
    "omega": ("ω", "Sensitivity in choices between lotteries"),
    "kappa": ("κ", "The ratio ω / α"),
    "eta": ("η", "An alternative's expected utility, from 0 (worst consequence) to 1 (best)"),
    "sharpness": ("α·sd(η)", "Sensitivity relative to how much the alternatives differ"),
    "best": ("P(best)", "The probability of choosing a menu's best alternative"),
    "delta": ("δ", "The steps in utility from one consequence to the next; they sum to 1"),
    "beta": ("β", "The weights that turn an alternative's features into beliefs"),
    "curvature": ("r", "The curvature of utility, xʳ: 1 is linear, and less is concave for gains"),
    "loss_aversion": ("λ", "Loss aversion: the factor on the utility of a loss. 1 is none"),
    "ambiguity_aversion": ("a", "Ambiguity aversion: 0 is neutral, and more is averse"),
    "weighting": ("g", "Probability weighting: 1 is none, and less overweights rare extremes"),
    "loss_weighting": ("g⁻", "Probability weighting for losses"),
    "position_bias": ("b", "Position bias: the log odds of a position against the first"),
    "lapse": ("ε", "The lapse rate: the fraction of choices made at random"),
    "repeat_correlation": ("ρ", "The correlation between a subject's answers to one menu"),
    "gamma0": ("γ₀", "The intercept of log α"),
    "gamma": _COEFFICIENT,
    "sigma": _RANDOM_EFFECT_SD,
    "tau": ("τ", "The SD of the random effects on δ, on its link scale"),
    "rmse": ("RMSE", "The root mean square error of an estimate"),
    "coverage": ("Coverage", "The fraction of intervals that contain the true value"),
    "contraction": ("Contraction", "The fraction of the prior's variance that the data remove"),
    "elpd": ("elpd", "The log probability of held-out choices; higher predicts better"),
}


def define_symbols(names: Iterable[str]) -> dict[str, str]:
    """Return the definition of each symbol that `names` use, by symbol.

    `names` are parameters (``delta[1]``, ``log_alpha``, ``lapse_subject_sd``) and terms (``eta``,
    ``rmse``). A parameter without an entry of its own is defined by its `description`.
    """
    keys = dict.fromkeys(key for name in names for key in _list_keys(get_family(name)))
    definitions = dict(entry for key, entry in _DEFINITIONS.items() if key in keys)
    for key in keys:
        if key not in _DEFINITIONS and key in PARAMETERS and PARAMETERS[key].description:
            description = PARAMETERS[key].description
            definitions[get_label(key)] = description[0].upper() + description[1:]
    return definitions


def _list_keys(family: str) -> list[str]:
    """Return the keys of the symbols in the label of `family`: σ(r) has those of r and σ."""
    for suffix, key in (
        ("_coefficient", "gamma"),
        ("_subject_sd", "sigma"),
        ("_interaction_sd", "sigma"),
    ):
        if family.endswith(suffix):
            return [family.removesuffix(suffix), key]
    return [family.removeprefix("log_").removesuffix("_cell").removesuffix("_contrast")]
