"""`map_grid`: apply a function to each entry of a grid of rows x columns x batch, in one loop.

XLA's CPU backend makes a pass over memory for each intermediate array, scatters slowly, and leaves
most of a vector unused if the batch is short. A kernel keeps the intermediate values in registers,
and fills its vectors with several columns. Its gradient is a second kernel, which recomputes them.
On a GPU, or if a kernel cannot hold the function, XLA evaluates the same function on whole arrays.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from seulab.model.kernels.ir import UnsupportedFunctionError
from seulab.model.kernels.loops import GridShape, Operand, run_kernel
from seulab.runtime.llvm_ffi import get_vector_bytes


class Gather(NamedTuple):
    """An input that is `table[index]`, and may be differentiated."""

    #: any length x ... x batch (or 1). A table of length 1 serves every index.
    table: Any
    #: rows (or 1) x any slots x columns
    index: Any


class Scatter(NamedTuple):
    """An output: a table of this `length`, to which results are added at `index`."""

    length: int
    index: Any
    #: The table before the results are added, in place. By default it is zero.
    initial: Any = None


def map_grid(
    function: Callable[..., Any], inputs: Sequence[Any], outputs: Any, register_count: int = 2
) -> Any:
    """Evaluate `function(*inputs)` at each entry of a grid, and sum its results into `outputs`.

    Parameters
    ----------
    function
        It takes and returns arrays of rows x ... x lanes, where a lane is one batch element of one
        column. It must treat rows and lanes independently, and capture no traced array.
    inputs
        Pytrees. A leaf is a `Gather`, or a constant of rows (or 1) x ... x columns x batch (or 1).
    outputs
        A `Scatter` for each leaf of the function's result, in the same structure.
    register_count
        The vector registers for each value. More help a short function, and spill in a long one.

    Returns
    -------
    pytree
        The table of each `Scatter`.

    Examples
    --------
    >>> column_cell = np.array([[0, 0, 1]])
    >>> inputs = Gather(jnp.ones((2, 4)), column_cell), jnp.ones((5, 3, 1))
    >>> map_grid(jnp.multiply, inputs, Scatter(2, column_cell))[:, 0].tolist()
    [10.0, 5.0]
    """
    leaves, structure = jax.tree.flatten(inputs, _is_gather)
    scatters, output_structure = jax.tree.flatten(outputs, lambda node: isinstance(node, Scatter))

    def call_flattened(*arrays: jax.Array) -> list[jax.Array]:
        return jax.tree.leaves(function(*jax.tree.unflatten(structure, arrays)))

    operands = list(map(_to_operand, leaves))
    for table, index in operands:
        _check_bounds(index, len(table))
    for length, index, _ in scatters:
        _check_bounds(index, length)
    tables = _map_flattened(call_flattened, operands, scatters, register_count)
    return jax.tree.unflatten(output_structure, tables)


def map_items(function: Callable[..., Any], inputs: Sequence[Any], outputs: Any = 0) -> Any:
    """Evaluate `function` in one loop, on pytrees of arrays of items (or 1) x ... x batch (or 1).

    `outputs` has the structure of the result.
    """
    count = max(map(len, jax.tree.leaves(inputs)))
    index = index_grid(1, count)
    gathers = jax.tree.map(lambda array: Gather(array, index), inputs)
    return map_grid(function, gathers, jax.tree.map(lambda _: Scatter(count, index), outputs), 1)


def index_grid(row_count: int, column_count: int) -> Any:
    """Return rows x columns of indices into a table that has each column's rows together."""
    return np.arange(column_count * row_count, dtype=np.int32).reshape(column_count, row_count).T


def expand_inputs[Tree](inputs: Tree, shape: GridShape) -> Tree:
    """Return the arrays that the function of `map_grid` would receive for the whole grid."""
    expanded: Tree = jax.tree.map(
        lambda leaf: _expand_operand(_to_operand(leaf), shape), inputs, is_leaf=_is_gather
    )
    return expanded


def _check_bounds(index: Any, length: int) -> None:
    """Check a constant `index`, since a kernel has no bounds checks. A traced one must be valid."""
    if isinstance(index, np.ndarray) and length != 1:
        invalid = index[(index < 0) | (index >= length)]
        if invalid.size:
            raise IndexError(f"the index {invalid[0]} is outside a table of length {length}")


def _is_gather(node: object) -> bool:
    return isinstance(node, Gather)


def _to_operand(leaf: Any) -> Operand:
    return Operand(*leaf) if _is_gather(leaf) else Operand(leaf)


def _map_flattened(
    function: Callable[..., Any],
    operands: list[Operand],
    scatters: list[Scatter],
    register_count: int,
) -> Any:
    """Evaluate the function, with a derivative rule in which gathers and scatters swap roles."""
    originals = operands

    def restore_indices(operands: list[Operand], outputs: list[Operand]) -> tuple[Any, Any]:
        """Undo the tracing of constant indices, from which a kernel can tell a permutation."""

        def select(original: Any, traced: Any) -> Any:
            return original if isinstance(original, np.ndarray) else traced

        return (
            [
                Operand(t.array, select(o.index, t.index))
                for o, t in zip(originals, operands, strict=True)
            ],
            [
                Scatter(s.length, select(s.index, t.index), t.array)
                for s, t in zip(scatters, outputs, strict=True)
            ],
        )

    @jax.custom_batching.custom_vmap
    def evaluate_primal(operands: list[Operand], outputs: list[Operand]) -> Any:
        return _evaluate(function, *restore_indices(operands, outputs), register_count)

    @evaluate_primal.def_vmap
    def evaluate_mapped(size: int, is_mapped: Any, *arguments: list[Operand]) -> Any:
        if any(operand.index for operands in is_mapped for operand in operands):
            raise NotImplementedError("map_grid does not support jax.vmap over an index")
        shape = size, max(operand.array.shape[-1] for operand in arguments[0])

        def merge_operand(operand: Operand, flags: Operand, *, is_output: bool) -> Operand:
            array = operand.array
            if array is None or not (flags.array or is_output or array.shape[-1] > 1):
                return operand
            return operand._replace(array=_merge_mapped_axis(array, flags.array, shape))

        merged = [
            [merge_operand(*pair, is_output=n == 1) for pair in zip(*pairs, strict=True)]
            for n, pairs in enumerate(zip(arguments, is_mapped, strict=True))
        ]
        tables = [table.reshape(*table.shape[:-1], *shape) for table in evaluate_primal(*merged)]
        return [jnp.moveaxis(table, -2, 0) for table in tables], [True] * len(tables)

    evaluate = jax.custom_vjp(evaluate_primal.__call__)

    def evaluate_forward(*arguments: Any) -> Any:
        is_perturbed = tuple(operand.array.perturbed for operand in arguments[0])
        values = jax.custom_derivatives.custom_vjp_primal_tree_values(arguments)
        return evaluate(*values), (values, {n: None for n, flag in enumerate(is_perturbed) if flag})

    def evaluate_backward(residuals: Any, cotangents: list[Any]) -> Any:
        arguments, perturbed = residuals
        operands, outputs = restore_indices(*arguments)
        nonzero = [n for n, c in enumerate(cotangents) if not isinstance(c, SymbolicZero)]

        def pull_back(*arrays: jax.Array) -> Any:
            def call_function(variables: dict[int, jax.Array]) -> list[jax.Array]:
                results = function(*(variables.get(n, arrays[n]) for n in range(len(operands))))
                return [results[n] for n in nonzero]

            _, pullback = jax.vjp(call_function, {n: arrays[n] for n in perturbed})
            return jax.tree.leaves(pullback(list(arrays[len(operands) :])))

        tables = _map_flattened(
            pull_back,
            [*operands, *(Operand(cotangents[n], outputs[n].index) for n in nonzero)],
            [Scatter(len(operands[n].array), operands[n].index) for n in perturbed],
            register_count,
        )
        gradients = [Operand(None)] * len(operands)
        for n, table in zip(perturbed, tables, strict=True):
            is_broadcast = operands[n].array.shape != table.shape
            gradients[n] = Operand(table.sum(axis=-1, keepdims=True) if is_broadcast else table)
        initial_gradients = [
            Operand(cotangents[n] if output.initial is not None and n in nonzero else None)
            for n, output in enumerate(outputs)
        ]
        return gradients, initial_gradients

    evaluate.defvjp(evaluate_forward, evaluate_backward, symbolic_zeros=True)
    return evaluate(operands, [Operand(scatter.initial, scatter.index) for scatter in scatters])


def _merge_mapped_axis(array: Any, is_mapped: bool, shape: tuple[int, int]) -> Any:
    """Merge the axis of a `jax.vmap` into the batch axis. `shape` has the length of each."""
    array = jnp.moveaxis(array if is_mapped else array[None], 0, -2)
    entry_shape = array.shape[:-2]
    return jnp.broadcast_to(array, (*entry_shape, *shape)).reshape(*entry_shape, math.prod(shape))


def _evaluate(
    function: Callable[..., Any],
    operands: list[Operand],
    scatters: list[Scatter],
    register_count: int,
) -> list[jax.Array]:
    grids = [array.shape[:-1] if index is None else index.shape for array, index in operands]
    grids += [scatter.index.shape for scatter in scatters]
    (batch_size,) = np.broadcast_shapes(*(array.shape[-1:] for array, _ in operands))
    (row_count,) = np.broadcast_shapes(*(grid[:1] for grid in grids))
    (column_count,) = {grid[-1] for grid in grids}
    shape = GridShape(row_count, column_count, batch_size)
    if jax.default_backend() == "cpu":
        jaxpr = jax.make_jaxpr(function)(*map(_describe_entry, operands))
        outputs = [
            Operand(
                jax.ShapeDtypeStruct((length, *r.shape[index.ndim - 1 : -1], batch_size), r.dtype),
                index,
            )
            for (length, index, _), r in zip(scatters, jaxpr.out_avals, strict=True)
        ]
        initials = {n: s.initial for n, s in enumerate(scatters) if s.initial is not None}
        with suppress(UnsupportedFunctionError):
            lane_count = register_count * get_vector_bytes() // 4
            return list(run_kernel(jaxpr, operands, outputs, initials, shape, lane_count))
    results = function(*(_expand_operand(operand, shape) for operand in operands))
    return [
        _scatter_result(r, scatter, shape) for r, scatter in zip(results, scatters, strict=True)
    ]


def _describe_entry(operand: Operand) -> jax.ShapeDtypeStruct:
    """Return the shape in which the function receives one row and one lane of `operand`."""
    array, index = operand
    shape = array.shape[1:-2] if index is None else (*index.shape[1:-1], *array.shape[1:-1])
    return jax.ShapeDtypeStruct((1, *shape, 1), array.dtype)


def _expand_operand(operand: Operand, shape: GridShape) -> jax.Array:
    """Return all of `operand`, as rows x ... x lanes."""
    array, index = operand
    if index is not None:
        array = jnp.moveaxis(jnp.take(array, index, axis=0, mode="clip"), index.ndim - 1, -2)
    array = jnp.broadcast_to(array, (shape.row_count, *array.shape[1:-2], *shape[1:]))
    return array.reshape(*array.shape[:-2], shape.column_count * shape.batch_size)


def _scatter_result(result: jax.Array, scatter: Scatter, shape: GridShape) -> jax.Array:
    length, index, table = scatter
    result = jnp.moveaxis(result.reshape(*result.shape[:-1], *shape[1:]), -2, index.ndim - 1)
    if len(index) == 1:
        result = result.sum(axis=0, keepdims=True)
    if table is None:
        table = jnp.zeros((length, *result.shape[index.ndim :]), result.dtype)
    return table.at[index].add(result, mode="clip")
