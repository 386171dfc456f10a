"""Identifiability checks, against a dense reference and at large sizes."""

import tracemalloc

import numpy as np
import pytest
from cases import build_study
from scipy.linalg import helmert

from seulab.data.problems import Problems
from seulab.data.trials import NO_TRIALS
from seulab.diagnostics import null_space
from seulab.diagnostics.difference_jacobian import DifferenceJacobian, find_reference_options
from seulab.diagnostics.identifiability import check_identifiability
from seulab.model.model_settings import ModelSettings
from seulab.model.structure import resolve_model


@pytest.mark.parametrize("case", ["m_03", "m_2", "m_3", "h_m02", "own beta and delta"])
def test_jacobian_matches_finite_differences_of_the_option_values(case):
    posterior_spec, step_size = build_study(case).posterior_spec, 1e-5
    jacobian, problems = DifferenceJacobian(posterior_spec), posterior_spec.problems
    families, cell = jacobian.families, problems.cell_count - 1
    beta, delta = jacobian._draw_parameters(cell)
    shifts = step_size * np.hstack([np.eye(len(families)), -np.eye(len(families))])
    contrast_shifts = shifts[families == "beta"].reshape(problems.K - 1, problems.D, -1)
    betas = beta.T[..., None] + np.insert(contrast_shifts, 0, 0, axis=0)
    deltas = delta[:, None] * np.exp(helmert(problems.K - 1).T @ shifts[families == "delta"])
    values = {
        "log_alpha": shifts[families == "log_alpha"],
        "log_omega": shifts[families == "log_omega"],
        "beta": betas[None] / np.sqrt((problems.features**2).mean(axis=0))[:, None],
        "delta": deltas / deltas.sum(axis=0),
    }
    option_values = posterior_spec.predict(values).option_values[cell]
    gradients = np.subtract(*np.split(option_values, 2, axis=1)) / (2 * step_size)
    references = find_reference_options(posterior_spec.aggregation.menus)
    references = references.reshape(problems.cell_count, -1)[cell] % len(gradients)
    expected = (gradients - gradients[references])[references != np.arange(len(references))]
    np.testing.assert_allclose(np.vstack(list(jacobian.iterate_chunks(cell))), expected, atol=1e-9)


def find_unidentified_densely(jacobian, is_local, is_target):
    """Take one SVD of the Jacobian with a separate column for each cell's local parameters."""
    cell_count, column_count = len(jacobian.row_counts), len(is_local)
    columns = np.arange(column_count) + column_count * np.outer(range(cell_count), is_local)
    blocks = []
    for cell in range(cell_count):
        rows = np.vstack(list(jacobian.iterate_chunks(cell)))
        blocks.append(np.zeros((len(rows), cell_count * column_count)))
        blocks[-1][:, columns[cell]] = rows
    _, singular_values, right_vectors = np.linalg.svd(np.vstack(blocks))
    null_vectors = right_vectors[(singular_values > 1e-11).sum() :]
    return ((null_vectors**2).sum(axis=0) > 1e-14)[columns[:, is_target]]


@pytest.mark.parametrize("local_families", [(), ("beta",), ("delta",), ("beta", "delta")])
def test_elimination_matches_a_dense_svd(local_families):
    pooling = {f: "per_cell" if f in local_families else "shared" for f in ("beta", "delta")}
    outcomes = set()
    for counts in ([1, 1, 1], [1, 2, 200], [200, 200, 200], [2, 3, 4]):
        for risky_counts in (0, [0, 1, 9]):
            design = {"M": counts, "N": risky_counts, "K": 3, "D": 4, "R": 300, "S": 6, "cells": 3}
            posterior_spec = build_study(
                model="h_m01", design=design, pooling=pooling
            ).posterior_spec
            jacobian = DifferenceJacobian(posterior_spec)
            masks = (
                np.isin(jacobian.families, ["log_alpha", *local_families]),
                (jacobian.families != "beta"),
            )
            expected = find_unidentified_densely(jacobian, *masks)
            np.testing.assert_array_equal(null_space.find_unidentified(jacobian, *masks), expected)
            outcomes |= set(expected.ravel().tolist())
    assert outcomes == {False, True}


def test_sketch_preserves_directions_that_only_one_row_spans():
    rows = np.zeros((20_000, 60))
    rows[:, 0] = 1
    rows[np.arange(1, 50) * 400, np.arange(1, 50)] = 1
    sketch = null_space.compress_rows(np.array_split(rows, 7), *rows.shape)
    assert len(sketch) < 300
    assert np.linalg.matrix_rank(sketch) == 50


def build_posterior_spec(features, lotteries, menus, cells=None, **settings):
    cells = np.zeros(len(menus), int) if cells is None else cells
    cell_count = cells.max() + 1
    problems = Problems(
        features,
        lotteries,
        menus.ravel(),
        np.full(len(menus), menus.shape[1]),
        cells,
        predictors=np.zeros((cell_count, 0)),
        cell_names=tuple(f"s{cell}" for cell in range(cell_count)),
    )
    return resolve_model(ModelSettings.parse(settings), problems, NO_TRIALS)


def build_chain(option_count):
    """Return pairs that connect all options."""
    return np.column_stack([np.arange(option_count - 1), np.arange(1, option_count)])


@pytest.mark.parametrize(
    ("distinct_count", "expected"), [(600, [("log_alpha", "delta")]), (30_000, [])]
)
def test_design_with_500_features_is_checked_in_bounded_memory(distinct_count, expected):
    # 600 distinct feature rows give fewer comparisons than the 1,000 belief parameters.
    distinct = np.random.default_rng(0).standard_normal((distinct_count, 500))
    features = distinct[np.arange(30_000) % distinct_count]
    posterior_spec = build_posterior_spec(features, np.zeros((0, 3)), build_chain(30_000))
    assert posterior_spec.aggregation.menus.slot_option.size == 59_998
    # A small check first, so that the import of JAX is not traced.
    check_identifiability(build_posterior_spec(distinct[:3], np.zeros((0, 3)), build_chain(3)))
    tracemalloc.start()
    try:
        warnings = check_identifiability(posterior_spec)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [warning.affects for warning in warnings] == expected
    assert peak_bytes < 30_000 * 1002 * 8 / 2  # Half of the dense Jacobian.


def test_check_flags_one_unidentified_cell_of_1000_with_local_beta_and_delta():
    features = np.random.default_rng(0).standard_normal((200, 3))
    chains = [build_chain(6 if cell == 617 else 200) for cell in range(1000)]
    cells = np.repeat(range(1000), list(map(len, chains)))
    settings = {"model": "h_m01", "pooling": {"delta": "per_cell"}}
    posterior_spec = build_posterior_spec(
        features, np.zeros((0, 3)), np.vstack(chains), cells, **settings
    )
    assert [warning.text.split(",")[0] for warning in check_identifiability(posterior_spec)] == [
        f"The choices of s617 do not identify their own {name}" for name in "αδ"
    ]


def test_rank_of_many_lotteries_is_reported():
    rng = np.random.default_rng(0)
    lotteries = rng.dirichlet([1] * 4, 120_000) @ rng.dirichlet([1] * 20, 4)
    (warning,) = check_identifiability(
        build_posterior_spec(np.zeros((0, 0)), lotteries, build_chain(120_000))
    )
    assert warning.affects == ("log_alpha", "delta")
    assert "have rank 3, and it takes 19" in warning.text


def test_intractable_check_is_reported():
    features = np.random.default_rng(0).standard_normal((6000, 500))
    (warning,) = check_identifiability(
        build_posterior_spec(features, np.zeros((0, 20)), build_chain(6000))
    )
    assert "check for α and δ did not run" in warning.text
    assert "5,999 comparisons x 9,519 parameters" in warning.text
    # The summary prints warnings on cells, without declaring any parameter unidentified.
    assert warning.affects == ("cells",)
