"""The value terms in NumPy: utility and weighting curves, and certainty equivalents.

`values` holds parameters by name, each as draws or as rows x draws. Any may be absent, and then
has the value at which it has no effect.
"""

from collections.abc import Collection

import numpy as np

from seulab.arrays import FloatArray
from seulab.model import registry
from seulab.model.components.expected_utility import compute_lottery_eta
from seulab.model.components.ordinal_utility import DELTA_LINK
from seulab.model.components.power_utility import PowerUtility
from seulab.model.components.state import ModelState
from seulab.model.components.weighting import Weighting
from seulab.model.menus import Menus
from seulab.model.outcomes import Amounts, Outcomes, Tail, map_arrays
from seulab.model.parameters import ParameterValues
from seulab.model.spec import ModelSpec

#: The value at which each parameter of a value term gives risk-neutral expected utility.
NEUTRAL_VALUES = frozendict(
    {
        parameter.name: float(parameter.prior.invert_link(np.zeros(())))
        for term in registry.VALUE_TERMS
        for parameter in term.parameters
        if parameter.prior
    }
)


def evaluate_lotteries(spec: ModelSpec, values: ParameterValues, menus: Menus) -> FloatArray:
    """Return eta as cells x lotteries x draws. Here `values` is as in `ModelState`."""
    state = ModelState(dict(values), menus)
    state.increments = DELTA_LINK.get_values(values)
    for term in spec.value_terms:
        term.apply(state)
    return np.asarray(compute_lottery_eta(state))


def compute_values(
    names: Collection[str],
    probabilities: FloatArray,
    amounts: FloatArray,
    values: ParameterValues,
    ambiguity: FloatArray | None = None,
) -> FloatArray:
    """Return rows x lotteries x draws: values on the scale where a gain of 1 has the utility 1.

    `names` are a model's components. The three arrays are as in `Problems`.
    """
    ends = np.array([-1.0, 1.0])
    skipped = ["ambiguity_aversion"] * (ambiguity is None)
    include = {*names, PowerUtility.name, "loss_aversion"} - set(skipped)
    spec = ModelSpec(
        include=tuple(term.name for term in registry.VALUE_TERMS if term.name in include),
        signs=(True, True),
    )
    outcomes = Outcomes.build(probabilities, ambiguity, amounts, ends)
    menus = Menus.from_alternatives(
        outcomes=map_arrays(lambda table: table[None, ..., None], outcomes),
        consequences=Amounts.build(ends[:, None], ends),
    )
    cell_values = {f"{name}_cell": _get_rows(values, name) for name in NEUTRAL_VALUES}
    eta = evaluate_lotteries(spec, {"delta": np.ones((1, 1)), **cell_values}, menus)
    loss_aversion = _get_rows(values, "loss_aversion")[:, None]
    return np.asarray(eta * (1 + loss_aversion) - loss_aversion)


def compute_utilities(amounts: FloatArray, values: ParameterValues) -> FloatArray:
    """Return rows x amounts x draws, on the scale of `compute_values`."""
    sure = np.tile([1.0, 0.0], (len(amounts), 1))
    return compute_values((), sure, np.column_stack([amounts, amounts]), values)


def compute_weights(name: str, probabilities: FloatArray, exponents: FloatArray) -> FloatArray:
    """Return rows x probabilities x draws under the weighting component `name`."""
    term = registry.get_component(name)
    assert isinstance(term, Weighting)
    tail = Tail.build(probabilities[:, None], 1 - probabilities[:, None])
    return np.asarray(term.compute_weight(tail, np.atleast_2d(exponents)[:, None]))


def compute_certainty_equivalents(
    names: Collection[str],
    probabilities: FloatArray,
    amounts: FloatArray,
    values: ParameterValues,
    ambiguity: FloatArray | None = None,
) -> FloatArray:
    """Return the sure amounts that are worth as much as the lotteries of `compute_values`."""
    # In a common unit, a small lottery's value would be lost to rounding at a high curvature.
    unit = np.abs(amounts).max(axis=1, keepdims=True)
    unit = np.where(unit > 0, unit, 1)
    utilities = compute_values(names, probabilities, amounts / unit, values, ambiguity)
    curvature, loss_aversion = (
        _get_rows(values, name)[:, None] for name in ("curvature", "loss_aversion")
    )
    sizes = np.maximum(utilities, -utilities / loss_aversion) ** (1 / curvature)
    return np.asarray(unit * np.sign(utilities) * sizes)


def _get_rows(values: ParameterValues, name: str) -> FloatArray:
    return np.atleast_2d(np.asarray(values.get(name, NEUTRAL_VALUES[name]), float))
