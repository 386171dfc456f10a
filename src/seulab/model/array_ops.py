"""Reductions over a menu's slots, in NumPy or JAX arrays of rows x slots x ... x batch."""

from functools import reduce
from typing import Any

import numpy as np
lazy import jax
lazy import jax.numpy as jnp

from seulab.arrays import Array

#: The most slices in one of XLA's fused loops.
_MAX_SLICE_COUNT = 8


def find_max_slot(array: Array) -> Any:
    """Return the maximum over axis 1, which keeps length 1, as a constant."""
    if isinstance(array, np.ndarray):
        return array.max(axis=1, keepdims=True)
    return _reduce_slots(jnp.maximum, jax.lax.stop_gradient(array))


def sum_slots(array: Array) -> Any:
    """Sum axis 1 to length 1."""
    if isinstance(array, np.ndarray):
        return array.sum(axis=1, keepdims=True)
    return _reduce_slots(jnp.add, array)


def _reduce_slots(operation: Any, array: jax.Array) -> Any:
    """On a CPU, XLA's own reduction over a leading axis is ten times slower than adding slices."""
    if array.shape[1] > _MAX_SLICE_COUNT:
        return operation.reduce(array, axis=1, keepdims=True)
    return reduce(operation, jnp.split(array, array.shape[1], axis=1))
