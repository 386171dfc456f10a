"""Kernels give the results of plain JAX, for every layout of a grid."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from seulab.model.kernels import ir
from seulab.model.kernels.grid_map import Gather, Scatter, map_grid, map_items
from seulab.runtime import llvm_ffi

ROW_COUNT, CELL_COUNT, OPTION_COUNT = 3, 4, 6


def compute_terms(scale, values, weights):
    """Return a result for each slot and one for each menu, from rows x (slots x) lanes."""
    terms = weights * jnp.exp(scale[:, None] * values)
    return terms, jnp.log(terms.sum(axis=1))


def build_losses(column_count, batch_size):
    """Return the same loss by `map_grid` and by plain indexing, and arguments for them."""
    rng = np.random.default_rng(0)
    cell = rng.integers(CELL_COUNT, size=(1, column_count))
    option = rng.integers(OPTION_COUNT, size=(ROW_COUNT, 2, column_count))
    weights = rng.random((ROW_COUNT, 2, column_count, 1))

    def compute_by_grid(scale, values):
        inputs = Gather(scale, cell), Gather(values, option), weights
        outputs = Scatter(OPTION_COUNT, option, values**2), Scatter(CELL_COUNT, cell)
        return sum(jnp.sin(table).sum() for table in map_grid(compute_terms, inputs, outputs))

    def compute_by_indexing(scale, values):
        terms, totals = compute_terms(scale[cell], values[option], weights)
        by_option = (values**2).at[option].add(terms)
        by_cell = jnp.zeros((CELL_COUNT, batch_size)).at[cell[0]].add(totals.sum(axis=0))
        return jnp.sin(by_option).sum() + jnp.sin(by_cell).sum()

    arguments = rng.normal(size=(CELL_COUNT, 1)), rng.normal(size=(OPTION_COUNT, batch_size))
    return compute_by_grid, compute_by_indexing, arguments


def assert_same_results(actual_function, expected_function, arguments):
    results = (jax.jit(f)(*arguments) for f in (actual_function, expected_function))
    for actual, expected in zip(*map(jax.tree.leaves, results), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-10)


def has_kernel(function, *arguments):
    return llvm_ffi.TARGET_NAME in jax.jit(function).lower(*arguments).as_text()


@pytest.mark.parametrize(
    ("column_count", "batch_size"), [(1, 1), (37, 1), (11, 2), (5, 3), (2, 37)]
)
def test_map_grid_equals_indexing_in_value_and_gradient(column_count, batch_size):
    *losses, arguments = build_losses(column_count, batch_size)
    assert has_kernel(losses[0], *arguments)
    assert_same_results(*(jax.value_and_grad(loss, (0, 1)) for loss in losses), arguments)


def test_map_grid_falls_back_to_xla_if_the_function_is_too_long(monkeypatch):
    monkeypatch.setattr(ir, "MAX_INSTRUCTION_COUNT", 10)
    *losses, arguments = build_losses(11, 2)
    assert not has_kernel(losses[0], *arguments)
    assert_same_results(*(jax.value_and_grad(loss, (0, 1)) for loss in losses), arguments)


def test_map_grid_supports_vmap_and_second_derivatives():
    *losses, arguments = build_losses(5, 2)
    assert_same_results(*(jax.jacrev(jax.grad(loss, 1)) for loss in losses), arguments)


def test_map_grid_assigns_a_permutation_once_where_vectors_overlap():
    rng = np.random.default_rng(0)
    index, table = rng.permutation(22).reshape(2, 11), rng.normal(size=(22, 2))

    def compute_squares(table):
        return map_grid(jnp.square, [Gather(table, index[::-1])], Scatter(22, index))

    squares, pullback = jax.vjp(compute_squares, table)
    np.testing.assert_allclose(squares[index], table[index[::-1]] ** 2)
    np.testing.assert_allclose(pullback(np.ones_like(table))[0], 2 * table)


def test_map_items_falls_back_to_xla_for_an_unknown_primitive():
    def compute_sine(x):
        return map_items(jnp.sin, [x])

    x = np.random.default_rng(0).normal(size=(3, 2, 4))
    assert not has_kernel(compute_sine, x)
    np.testing.assert_allclose(compute_sine(x), np.sin(x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["exp", "log", "log1p"])
def test_elementary_function_is_accurate_over_its_range(name, dtype):
    limits = np.finfo(dtype)
    exponents = np.linspace(-1, 1, 20_001) * (np.log(limits.max) - 3)
    x = exponents if name == "exp" else np.exp(np.append(exponents, exponents / 1000))
    x = np.append(x, [0, -1e30, np.nan, np.inf, -np.inf, -1, -0.5]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(np.longdouble))
    actual = map_items(getattr(jnp, name), [x[None]])[0]
    np.testing.assert_allclose(actual, expected, rtol=3 * limits.eps)


def test_clip_propagates_nan():
    x = np.array([[np.nan, -1, 0.5, 2]])
    np.testing.assert_equal(np.asarray(map_items(lambda x: x.clip(0, 1), [x])), x.clip(0, 1))


def test_map_items_reads_each_entry_of_a_boolean_input():
    mask = np.array([[True, False, True, True]])
    actual = map_items(lambda mask, x: jnp.where(mask, x, 0), [mask, np.ones(mask.shape)])
    assert actual.tolist() == [[1, 0, 1, 1]]


def test_map_grid_sums_no_rows_to_zero():
    total = map_grid(jnp.exp, [np.ones((0, 2, 1))], Scatter(2, np.array([[0, 1]])))
    assert total.tolist() == [[0], [0]]


@pytest.mark.parametrize(
    ("value", "input_length", "output_length"), [(3, 3, 4), (3, 4, 3), (-1, 3, 3)]
)
def test_map_grid_rejects_an_index_outside_its_table(value, input_length, output_length):
    index = np.array([[0, value]])
    with pytest.raises(IndexError, match=f"index {value} is outside a table of length 3"):
        map_grid(
            jnp.exp, [Gather(np.ones((input_length, 2)), index)], Scatter(output_length, index)
        )


def test_map_grid_rejects_vmap_over_an_index():
    def compute_total(index):
        return map_grid(jnp.exp, [Gather(np.ones((2, 1)), index)], Scatter(2, index))

    with pytest.raises(NotImplementedError, match="over an index"):
        jax.vmap(compute_total)(np.zeros((3, 1, 2), int))


def test_invalid_ir_raises_an_error():
    output = jax.ShapeDtypeStruct((1,), np.float32)
    with pytest.raises(jax.errors.JaxRuntimeError, match="LLVM cannot compile a kernel"):
        jax.block_until_ready(llvm_ffi.call_kernel("not an instruction", [], [output]))
