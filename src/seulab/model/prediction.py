"""What given parameter values imply, in double precision, with NumPy arrays in and out."""

from typing import NamedTuple

import jax
import numpy as np

from seulab.arrays import FloatArray, IntArray
from seulab.inference.trace_cache import jit_with_trace_cache
from seulab.model.components.softmax_beliefs import compute_contrasts
from seulab.model.components.state import ModelState
from seulab.model.evaluation import evaluate_choices, evaluate_options
from seulab.model.menus import Menus
from seulab.model.parameters import ParameterValues
from seulab.model.spec import ModelSpec


class Prediction(NamedTuple):
    """Each array has a last axis over draws. Slots are those of the distinct menus."""

    eta: FloatArray  #: cells x alternatives, with any trial-level predictors at their means
    option_values: FloatArray  #: cells x options: sensitivity times that eta
    log_probabilities: FloatArray  #: of choosing each slot
    slot_eta: FloatArray  #: each slot's expected utility, on its own trial
    #: Per slot: the probability that its menu's choice copies an earlier one, if any can.
    copy_probabilities: FloatArray | None


def evaluate_components(
    spec: ModelSpec, values: ParameterValues, menus: Menus, previous_counts: jax.Array | None = None
) -> ModelState:
    """Apply each component in turn to JAX arrays of `values`."""
    values = {**values, "contrasts": compute_contrasts(values)}
    state = ModelState(values, menus, previous_counts=previous_counts)
    evaluate_options(spec, state)
    evaluate_choices(spec, state)
    return state


@jit_with_trace_cache()
def _predict(
    spec: ModelSpec, values: ParameterValues, menus: Menus, previous_counts: jax.Array | None
) -> tuple[jax.Array, ...]:
    state = evaluate_components(spec, values, menus, previous_counts)
    return tuple(getattr(state, name) for name in Prediction._fields)


def compute_prediction(
    spec: ModelSpec, values: ParameterValues, menus: Menus, previous_counts: IntArray | None = None
) -> Prediction:
    """Return the expected utilities and choice probabilities under each draw of `values`."""
    with jax.enable_x64(True):
        doubles = {name: np.asarray(array, float) for name, array in values.items()}
        return Prediction(
            *jax.tree.map(np.asarray, _predict(spec, doubles, menus, previous_counts))
        )
