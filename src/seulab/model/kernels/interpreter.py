"""Translate a jaxpr to straight-line IR, by evaluating it on NumPy arrays of `Value` objects.

Reshaping, slicing and concatenating only move those objects, and so emit no instruction.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from jax.extend.core import Jaxpr, Literal

from seulab.model.kernels import ir
from seulab.model.kernels.ir import Builder, UnsupportedFunctionError, Value


def _compute_integer_power(x: Value, y: int) -> Value:
    power = reduce(operator.mul, [x] * abs(y) or [x.to_value(1)])
    return power if y >= 0 else x.to_value(1) / power


def _build_comparison(predicate: str) -> Callable[[Value, Value], Value]:
    return lambda x, y: x.compare(predicate, y)


def _order_constant_last(rule: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """`rule` propagates NaN only from its first operand, and `jnp.clip` has its bounds first."""
    return lambda x, y: rule(x, y) if x.constant is None else rule(y, x)


#: By primitive: a function of scalars.
_ELEMENTWISE_RULES: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "add_any": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "square": lambda x: x * x,
    "max": _order_constant_last(ir.compute_maximum),
    "min": _order_constant_last(ir.compute_minimum),
    "exp": ir.compute_exp,
    "log": ir.compute_log,
    "log1p": ir.compute_log1p,
    "logistic": lambda x: x.to_value(1) / (ir.compute_exp(-x) + 1),
    "sqrt": lambda x: x.call_intrinsic("sqrt"),
    "abs": lambda x: x.call_intrinsic("fabs"),
    "and": lambda x, y: x.combine("and", y),
    "or": lambda x, y: x.combine("or", y),
    "select_n": lambda condition, on_false, on_true: on_false.replace_where(condition, on_true),
    "ne": _build_comparison("une"),
    **{name: _build_comparison(f"o{name}") for name in ("eq", "lt", "le", "gt", "ge")},
}


def _broadcast(x: Any, shape: Any, broadcast_dimensions: Any, **_: Any) -> Any:
    new_axes = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(x, tuple(new_axes)), shape)


def _slice(x: Any, start_indices: Any, limit_indices: Any, strides: Any) -> Any:
    return x[*map(slice, start_indices, limit_indices, strides or [1] * x.ndim, strict=True)]


def _pad(x: Any, fill: Any, padding_config: Any) -> Any:
    if any(low < 0 or high < 0 or interior for low, high, interior in padding_config):
        raise UnsupportedFunctionError(f"the padding {padding_config}")
    return np.pad(x, [widths[:2] for widths in padding_config], constant_values=fill)


def _multiply_tensors(x: Any, y: Any, dimension_numbers: Any, **_: Any) -> Any:
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    batch_shape, size = [x.shape[a] for a in x_batch], math.prod(x.shape[a] for a in x_summed)
    x = np.moveaxis(x, [*x_batch, *x_summed], [*range(len(x_batch)), *range(-len(x_summed), 0)])
    y = np.moveaxis(y, [*y_batch, *y_summed], range(len(y_batch) + len(y_summed)))
    shape = *x.shape[: x.ndim - len(x_summed)], *y.shape[len(y_batch) + len(y_summed) :]
    return (x.reshape(*batch_shape, -1, size) @ y.reshape(*batch_shape, size, -1)).reshape(shape)


def _map_values(function: Callable[..., Value], *arrays: Any) -> Any:
    return np.frompyfunc(function, len(arrays), 1)(*arrays)


_MAXIMUM = np.frompyfunc(ir.compute_maximum, 2, 1)
#: By primitive: a function of arrays, with the primitive's parameters as keywords.
_ARRAY_RULES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "slice": _slice,
    "pad": _pad,
    "reshape": lambda x, new_sizes, dimensions, **_: (
        x if dimensions is None else x.transpose(dimensions)
    ).reshape(new_sizes),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "concatenate": lambda *arrays, dimension: np.concatenate(arrays, dimension),
    "stack": lambda *arrays, axis: np.stack(arrays, axis),
    "unstack": lambda x, axis: np.unstack(x, axis=axis),
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "tile": lambda x, reps: np.tile(x, reps),
    "reduce_sum": lambda x, axes, **_: x.sum(axes),
    "reduce_max": lambda x, axes, **_: _MAXIMUM.reduce(x, axes),
    "dot_general": _multiply_tensors,
    "integer_pow": lambda x, y: _map_values(partial(_compute_integer_power, y=y), x),
    "convert_element_type": lambda x, new_dtype, **_: _map_values(lambda v: v.cast(new_dtype), x),
    "stop_gradient": lambda x: x,
    "optimization_barrier": lambda *arrays: arrays,
}
#: By primitive: the parameter with the jaxpr that it calls.
_CALL_PARAMETERS = {
    "jit": "jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}


def evaluate_jaxpr(builder: Builder, jaxpr: Jaxpr, inputs: Sequence[Any]) -> list[Any]:
    """Emit the instructions of `jaxpr`. `inputs` and the result are arrays of `Value`."""

    def build_constants(array: Any, variable: Any) -> Any:
        build_constant = partial(builder.build_constant, dtype=variable.aval.dtype)
        return np.asarray(_map_values(build_constant, np.asarray(array)))

    def read_variable(variable: Any) -> Any:
        is_literal = isinstance(variable, Literal)
        return build_constants(variable.val, variable) if is_literal else arrays[variable]

    arrays = dict(zip(jaxpr.invars, inputs, strict=True))
    arrays |= {v: build_constants(c, v) for v, c in zip(jaxpr.constvars, jaxpr.consts, strict=True)}
    for equation in jaxpr.eqns:
        name, operands = equation.primitive.name, list(map(read_variable, equation.invars))
        if name in _CALL_PARAMETERS:
            results = evaluate_jaxpr(builder, equation.params[_CALL_PARAMETERS[name]], operands)
        elif name in ("reduce_sum", "dot_general") and not operands[0].size:
            output: Any = equation.outvars[0]
            results = build_constants(np.zeros(output.aval.shape), output)
        elif name in _ARRAY_RULES:
            results = _ARRAY_RULES[name](*operands, **equation.params)
        elif name in _ELEMENTWISE_RULES:
            results = _map_values(_ELEMENTWISE_RULES[name], *operands)
        else:
            raise UnsupportedFunctionError(f"the primitive {name}")
        results = results if equation.primitive.multiple_results else [results]
        arrays |= zip(equation.outvars, map(np.asarray, results), strict=True)
    return list(map(read_variable, jaxpr.outvars))
