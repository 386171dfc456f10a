"""The likelihood's fast paths, and the coordinates in which it is sampled."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import build_study
from density import FlatDensity

from seulab.inference.dtypes import cast_tree
from seulab.model import rotated_basis
from seulab.model.components.state import ModelState
from seulab.model.count_likelihood import compute_count_log_likelihood
from seulab.model.evaluation import evaluate_choices
from seulab.model.posterior.choice_posterior import build_posterior
from seulab.model.spec import ModelSpec
from seulab.studies.keys import compute_fitting_key
from seulab.studies.simulation import simulate_replicates


@pytest.mark.parametrize("case", ["m_2", "h_m02", "large pool"])
def test_count_form_equals_per_trial_form_in_value_and_gradient(case):
    aggregation = build_study(case).posterior_spec.aggregation
    menus, chosen = aggregation.menus, next(simulate_replicates(build_study(case), [1])).chosen
    values = np.random.default_rng(0).random((*menus.offered.shape, 4)) * [0.1, 10, 300, 5000]

    def compute_per_trial(values):
        state = ModelState({}, menus)
        logits = values.reshape(-1, values.shape[-1])[menus.slot_option]
        evaluate_choices(ModelSpec(), state, logits)
        return state.log_probabilities[aggregation.get_chosen_slots(chosen)].sum()

    def compute_from_counts(values):
        counts = aggregation.count_options(chosen)[..., None] * 1.0
        return compute_count_log_likelihood(values, counts, menus).sum()

    results = (
        jax.jit(jax.value_and_grad(f))(values) for f in (compute_per_trial, compute_from_counts)
    )
    for expected, actual in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-10)


def test_case_named_unordered_has_symmetry_moves():
    assert build_posterior(build_study("unordered").posterior_spec).has_symmetry_moves


def test_count_form_isolates_one_cells_overflow_from_other_cells():
    design = {"M": [8, 0], "N": [0, 6], "K": 3, "D": 2, "R": 6, "S": 5, "cells": 2}
    menus = cast_tree(build_study(model="h_m01", design=design).posterior_spec.aggregation.menus)
    values = np.random.default_rng(4).random((*menus.offered.shape, 50), np.float32)
    values[0] *= 1000
    gradient = jax.grad(lambda v: compute_count_log_likelihood(v, 0 * v, menus).sum())(values)
    np.testing.assert_allclose(gradient.sum(axis=1), np.repeat([[-8], [-6]], 50, axis=1), rtol=1e-5)


def test_log_likelihood_is_never_positive_at_extreme_alpha():
    density = FlatDensity(build_study("all risky", truth={"alpha": 1000}), np.float32)
    x = np.random.default_rng(4).normal(size=(density.size, 500))
    density.parameterization.split(density.to_position(x))["alpha"][0] = np.linspace(10, 80, 500)
    assert not (density(x).values["log_lik"] > 0).any()


@pytest.mark.parametrize("K", [3, 5])
def test_reflect_coordinates_is_an_involution_that_swaps_rows_of_equal_utility(K):
    rng = np.random.default_rng(5)
    utilities = np.sort(rng.random((1, K, 7)), axis=1)
    utilities[:, 2] = utilities[:, 1]
    basis, start = (
        rotated_basis.compute_basis(jnp.asarray(utilities)),
        rng.normal(size=(1, K - 1, 4, 7)),
    )
    reflected = rotated_basis.reflect_coordinates(basis, start, 1)
    np.testing.assert_allclose(rotated_basis.reflect_coordinates(basis, reflected, 1), start)
    before, after = (rotated_basis.to_contrasts(basis, x) for x in (start, reflected))
    np.testing.assert_allclose(after[:, :2], before[:, 1::-1])


def test_m_03_at_concentration_one_equals_m_0():
    m_0, same, other = (
        build_study(),
        *(build_study(model="m_03", priors={"delta_concentration": c}) for c in (1, 2)),
    )
    x = FlatDensity(m_0).draw_points()
    np.testing.assert_array_equal(FlatDensity(m_0)(x).density, FlatDensity(same)(x).density)
    assert not np.allclose(FlatDensity(m_0)(x).density, FlatDensity(other)(x).density)
    assert compute_fitting_key(m_0) == compute_fitting_key(same)
