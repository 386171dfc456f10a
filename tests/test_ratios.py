"""Ratios of alpha, on built models with given coefficients."""

import itertools

import numpy as np
import pandas as pd
import pytest

from seulab.data.readers.dispatch import read_choices
from seulab.diagnostics.ratios import (
    compute_log_ratios,
    compute_log_ratios_to_typical,
    list_unidentified_ratios,
)
from seulab.model.builder import FitSettings, build_model


def build_table(subject_count=4, conditions="ABC"):
    """Return a paired design with a menu of 2 and one of 3 in each cell."""
    rows = [
        {
            "subject": f"s{subject}",
            "condition": condition,
            "problem": size,
            "chosen": int(slot == 0),
            "p1": 0.2 * slot,
            "p2": 0.1 * size,
            "p3": 1 - 0.2 * slot - 0.1 * size,
            "age": 20 + 3 * subject,
            "group": "xy"[subject % 2],
            "heat": 0.5 * conditions.index(condition),
        }
        for subject, condition, size in itertools.product(range(subject_count), conditions, (2, 3))
        for slot in range(size)
    ]
    return pd.DataFrame(rows)


def build_table_model(table, **options):
    settings = FitSettings.parse(options)
    data = read_choices(table, settings.get_reader_options(), variable_names=settings.column_names)
    return build_model(data, settings)


def draw_rows(data_model):
    """Return arbitrary draws by family, as chains x draws."""
    parameter_index = data_model.posterior_spec.parameter_index
    return parameter_index.unstack(
        np.random.default_rng(0).normal(size=(parameter_index.size, 2, 3))
    )


def compute_linear_predictor(data_model, draws):
    """Return the population's log alpha less its intercept, as problems x chains x draws."""
    matrix = data_model.posterior_spec.design_matrices["alpha"]
    rows = np.hstack([matrix.cell_values[data_model.data.problems.cell], matrix.trial_values])
    return np.tensordot(rows, draws["gamma"], 1)


@pytest.mark.parametrize(
    ("options", "trends"),
    [
        ({}, []),
        ({"predictors": "age"}, ["age"]),
        ({"formula": "alpha ~ condition * age"}, ["age"]),
        ({"formula": "alpha ~ condition * menu_size"}, ["menu_size"]),
        ({"model": "m_1", "formula": "alpha ~ menu_size + condition"}, ["menu_size"]),
    ],
)
def test_ratios_are_the_mean_effects_in_the_population(options, trends):
    data_model = build_table_model(build_table(), **options)
    data, draws = data_model.data, draw_rows(data_model)
    log_alphas = compute_linear_predictor(data_model, draws)
    means = {level: log_alphas[data.condition.labels == level].mean(axis=0) for level in "ABC"}
    expected = {f"{b} / {a}": means[b] - means[a] for a, b in itertools.combinations("ABC", 2)}
    for name in trends:
        values = (data.covariates | {"menu_size": data.problems.sizes})[name]
        slopes = np.polyfit(values, log_alphas.reshape(len(values), -1), 1)[0]
        expected[f"per unit of {name}"] = slopes.reshape(2, 3)
    log_ratios = compute_log_ratios(data_model, draws)
    assert log_ratios.keys() == expected.keys()
    for label, log_ratio in log_ratios.items():
        np.testing.assert_allclose(log_ratio, expected[label], atol=1e-9)


@pytest.mark.parametrize(
    ("subject_count", "conditions", "options", "labels"),
    [
        (4, "AB", {"formula": "alpha ~ group"}, ["group=y / group=x"]),
        (4, "AB", {"formula": "alpha ~ C(menu_size)"}, ["menu_size=3 / menu_size=2"]),
        (4, "AB", {"formula": "alpha ~ 1"}, []),
        (4, "AB", {"priors": {"alpha": 5}}, []),
        (1, "AB", {}, ["B / A"]),
        (1, "AB", {"model": "h_m01"}, ["B / A"]),
        (1, "AB", {"formula": "alpha ~ menu_size"}, ["per unit of menu_size"]),
        (1, "ABC", {"formula": "alpha ~ heat"}, ["per unit of heat"]),
        (4, "ABC", {"formula": "alpha ~ heat"}, ["per unit of heat"]),
        (4, "AB", {"formula": "alpha ~ heat"}, ["per unit of heat", "B / A"]),
        (2, "A", {}, ["s1 / s0"]),
        (4, "A", {"priors": {"alpha": 5}}, []),
        (2, "ABCDEFG", {}, [f"{level} / A" for level in "BCDEFG"]),
    ],
)
def test_ratios_that_the_model_fixes_are_left_out(subject_count, conditions, options, labels):
    data_model = build_table_model(build_table(subject_count, conditions), **options)
    draws = draw_rows(data_model)
    assert list(compute_log_ratios(data_model, draws)) == labels
    assert not compute_log_ratios_to_typical(data_model, draws)


@pytest.mark.parametrize("subject_count", [1, 4])
def test_conditions_that_a_predictor_replaces_are_compared_by_their_cells(subject_count):
    """A ratio from the trend's coefficient would hide a rise and a fall."""
    data_model = build_table_model(build_table(subject_count), predictors="heat")
    draws, labels = draw_rows(data_model), data_model.data.cell_condition.labels
    first, second = (draws["log_alpha"][labels == level].mean(axis=0) for level in "AB")
    np.testing.assert_allclose(compute_log_ratios(data_model, draws)["B / A"], second - first)


def test_step_of_a_trend_suits_the_scale_of_its_predictor():
    table = build_table()
    data_model = build_table_model(table.assign(age=table["age"] * 1000), predictors="age")
    draws = draw_rows(data_model)
    expected = draws["gamma"][0] / table["age"].std(ddof=0)
    np.testing.assert_allclose(compute_log_ratios(data_model, draws)["per 1,000 of age"], expected)


@pytest.mark.parametrize(
    ("subject_count", "conditions", "families", "cells", "expected"),
    [
        (2, "ABC", [], [], []),
        (2, "ABC", ["cells"], [1], []),
        (2, "ABC", ["cells"], [1, 4], ["B / A", "C / B"]),
        (2, "ABC", ["gamma"], [], ["per unit of menu_size"]),
        (2, "AB", ["log_alpha"], [], ["per unit of age", "per unit of menu_size", "B / A"]),
        (2, "A", ["cells"], [1], ["per unit of age", "s1 / s0"]),
    ],
)
def test_ratio_is_unidentified_if_either_side_is(
    subject_count, conditions, families, cells, expected
):
    formula = "alpha ~ age + menu_size" + " + condition" * (len(conditions) > 1)
    data_model = build_table_model(build_table(subject_count, conditions), formula=formula)
    labels = compute_log_ratios(data_model, draw_rows(data_model))
    assert list_unidentified_ratios(data_model, labels, families, cells) == expected
