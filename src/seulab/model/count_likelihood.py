"""The count form of the softmax likelihood: the fast path of models without a `Term`.

It reads only how often each option was chosen, takes one exponential per option rather than per
slot, and has a hand-written gradient. Tests hold it equal to the per-trial form, `SoftmaxChoice`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from seulab.model.array_ops import find_max_slot, sum_slots
from seulab.model.kernels.grid_map import Gather, Scatter, index_grid, map_grid
from seulab.model.menus import Menus

#: The largest rounding error in a log-likelihood for which single precision is used.
_MAX_ROUNDING_ERROR = 0.01
#: It takes the entries of a table, and a `MenuGroup.mask`. It returns each slot's weight, and the
#: logarithm of the factor by which a menu's weights were divided.
type _Form = Callable[[Array, Array | None], tuple[Array, Any]]


@jax.custom_jvp
def compute_count_log_likelihood(values: Array, counts: Array, menus: Menus) -> Array:
    """Return cells x batch from the options' `values` and `counts`, both cells x options x batch.

    It is the difference of two large sums, which are therefore taken in double precision.
    """
    return _compute_log_likelihood(values, counts, menus)


@partial(compute_count_log_likelihood.defjvp, symbolic_zeros=True)
def _compute_count_log_likelihood_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    tangent = (_compute_gradient(*primals) * tangents[0]).sum(axis=1)
    return compute_count_log_likelihood(*primals), tangent.astype(float)


@partial(jax.jit, inline=True)  # A sampler traces it several times.
def _compute_log_likelihood(values: Array, counts: Array, menus: Menus) -> Array:
    def sum_log_totals(form: _Form, table: Array) -> Array:
        def compute_log_total(entries: Array, mask: Array | None, repeats: Array) -> Array:
            weights, log_factor = form(entries, mask)
            return repeats * (jnp.log(sum_slots(weights)) + log_factor)[:, 0].astype(float)

        return _sum_menus(compute_log_total, table, menus, is_by_option=False)[:, 0]

    # The two sums cancel only if they round `values` alike, which a fused multiply-add would not.
    values = jax.lax.optimization_barrier(values)
    half_range = _compute_half_range(values, menus)
    log_likelihood = (counts * (values - half_range[:, None]).astype(float)).sum(axis=1)
    log_likelihood -= _evaluate_cheapest_form(sum_log_totals, values, half_range, menus, float)
    # At an extreme alpha even double precision rounds, which must not make a mode.
    return jnp.minimum(log_likelihood, 0)


@partial(jax.jit, inline=True)
def _compute_gradient(values: Array, counts: Array, menus: Menus) -> Array:
    """The derivative in each option's value is its count less its expected count."""

    def compute_residuals(form: _Form, table: Array) -> Array:
        def compute_expected_counts(entries: Array, mask: Array | None, repeats: Array) -> Array:
            weights, _ = form(entries, mask)
            return weights * (repeats[:, None] / sum_slots(weights))

        return counts - _sum_menus(compute_expected_counts, table, menus, is_by_option=True)

    half_range = _compute_half_range(values, menus)
    return _evaluate_cheapest_form(compute_residuals, values, half_range, menus, values.dtype)


def _sum_menus(
    function: Callable[..., Array], table: Array, menus: Menus, *, is_by_option: bool
) -> Array:
    """Sum `function` of each menu's entries of `table`, its mask and its repeats.

    `table` and the result are cells x options x batch. Unless `is_by_option`, the function has one
    result per menu, and the options' axis has length 1.
    """
    rows = jax.lax.collapse(table, 0, 2)
    sums: Any = None
    for options, mask, repeats, cell in menus.groups:
        length, index = (len(rows), options) if is_by_option else (len(table), cell)
        inputs = Gather(rows, options), mask, repeats
        sums = map_grid(function, inputs, Scatter(length, index, sums))
    return jnp.reshape(sums, (len(table), -1, table.shape[-1]))


def _compute_half_range(values: Array, menus: Menus) -> Array:
    """Return cells x batch: half the maximum of the non-negative `values`, which centres them."""
    return (values * menus.offered[..., None]).max(axis=1) / 2


def _compute_weights(values: Array, half_range: Array, dtype: DTypeLike) -> Array:
    rows = jax.lax.collapse(values, 0, 2)
    index = index_grid(1, len(rows))
    weights = map_grid(
        lambda value, centre: jnp.exp((value - centre).astype(dtype)),
        (Gather(rows, index), Gather(half_range, index // values.shape[1])),
        Scatter(len(rows), index),
    )
    return weights.reshape(values.shape)


def _mask_weights(weights: Array, mask: Array | None) -> tuple[Array, float]:
    return weights if mask is None else weights * mask, 0.0


def _compute_shifted_weights(values: Array, mask: Array | None) -> tuple[Array, Array]:
    maxima = find_max_slot(values)
    return _mask_weights(jnp.exp(values - maxima), mask)[0], maxima


def _evaluate_cheapest_form(
    evaluate: Callable[[_Form, Array], Array],
    values: Array,
    half_range: Array,
    menus: Menus,
    dtype: DTypeLike,
) -> Array:
    """Call `evaluate`, whose result is cells x ... x batch, in the cheapest form that is accurate.

    One exponential per option holds to an alpha of 140 in single precision, or less if repeats
    multiply its rounding, and to 1,100 in double. One per slot always holds, at ten times the
    cost. Each batch element's form is independent of the others'.
    """

    def evaluate_with(precisions: list[Any]) -> Array:
        if not precisions:
            centred = (values - half_range[:, None]).astype(float)
            return evaluate(_compute_shifted_weights, centred).astype(dtype)
        weights = _compute_weights(values, half_range, precisions[0])
        result = evaluate(_mask_weights, weights).astype(dtype)
        limits = np.finfo(precisions[0])
        max_half_range = _MAX_ROUNDING_ERROR / float(limits.eps) / menus.repeats_norm
        overflows = half_range > jnp.minimum(max_half_range, 0.8 * float(np.log(limits.max)))

        def replace_invalid_cells() -> Array:
            is_invalid = jnp.expand_dims(overflows, range(1, result.ndim - 1))
            return jnp.where(is_invalid, evaluate_with(precisions[1:]), result)

        return jnp.asarray(jax.lax.cond(overflows.any(), replace_invalid_cells, lambda: result))

    return evaluate_with(list(dict.fromkeys([values.dtype, jnp.result_type(float)])))
