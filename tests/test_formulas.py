"""Formulas: what is accepted, how terms are named and coded, and how they meet a table."""

import json
from contextlib import suppress

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seulab import InputError
from seulab.data.factors import Factor, PredictorTerm
from seulab.data.formulas import encode_formula, parse_formula
from seulab.model.builder import FitSettings, build_model
from seulab.model.table_reading import read_model_choices
from seulab.studies.study import Study

_INDICES = np.arange(24)
VARIABLES = {
    "a": Factor("a", ("x", "y", "z"), _INDICES % 3),
    "b": Factor("b", ("p", "q[T.r]"), _INDICES // 3 % 2),
    "dose": 2.0 * (_INDICES // 6),
    "trial": _INDICES + 1.0,
    "Time (s)": np.sqrt(_INDICES + 1.0),
    "typo": Factor("typo", ("1", "2", "3o"), _INDICES % 3),
    "single": Factor("single", ("x",), 0 * _INDICES),
    "gaps": np.where(_INDICES == 3, np.nan, 1.0),
}


def encode_expression(expression, variables=VARIABLES):
    return encode_formula(parse_formula(f"alpha ~ {expression}"), variables)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" Alpha~a+b*dose ", "alpha ~ a + b * dose"),
        ("alpha ~ a : b+I( -dose ^ 2/3 )", "alpha ~ a:b + I(-dose**2 / 3)"),
        ("alpha ~ `a`+log (`Time (s)`)+Menu_Size", "alpha ~ a + log(`Time (s)`) + menu_size"),
        ("lapse~1", "lapse ~ 1"),
    ],
)
def test_parse_formula_normalizes_text(text, expected):
    assert str(parse_formula(text)) == str(parse_formula(expected)) == expected


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("", "expected 'PARAMETER ~ PREDICTORS'"),
        ("a +", "invalid syntax"),
        ("a b", "invalid syntax"),
        ("log(a", "invalid syntax"),
        ("a ~ b", "unexpected '~'"),
        ("0 + a", "intercept cannot be removed"),
        ("a - 1", "intercept cannot be removed"),
        ("a + (1|subject)", "subject effects are automatic"),
        ("a:Subject", "subject cannot be a term"),
        ("print(a)", "unknown function 'print'"),
        ("np.log(a)", "unknown function 'np.log'"),
        ("I(a[0])", r"unexpected '\['"),
        ("{a}", "unexpected '{'"),
        ("I((a)(b))", "takes one argument"),
        ("log(C(a))", "takes one argument"),
        ("2:dose", "reads no column"),
        ("dose^2", r"write I\(x\*\*2\)"),
        ("(a + b)**99", "an order from 1 to 5"),
        ("*".join("abcdefghijklmnopqrstuvwxyz"), "too many terms"),
        (":".join("abcdef"), "at most 5 variables"),
        ("(" * 500 + "a" + ")" * 500, "more than 200 names"),
    ],
    ids=lambda value: value[:20],
)
def test_parse_formula_rejects_invalid_expression(expression, message):
    with pytest.raises(InputError, match=message):
        parse_formula(f"alpha ~ {expression}")


@given(
    st.lists(st.sampled_from([*"ab+-*/:^()01 .`", "dose", "C(", "log(", "2", "1e9"]), max_size=9)
)
def test_encode_formula_raises_only_input_error_for_fuzzed_text(tokens):
    with suppress(InputError):
        assert all(np.isfinite(v).all() for v in encode_expression("".join(tokens)).values())


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("1", []),
        ("A + dose", [("a", "y"), ("a", "z"), ("dose", None)]),
        ("C(dose)", [("dose", "2"), ("dose", "4"), ("dose", "6")]),
        (
            "a * b - a",
            [("b", "q[T.r]"), *(("a:b", f"{a}:{b}") for a in "yz" for b in VARIABLES["b"].levels)],
        ),
        ("b * trial", [("b", "q[T.r]"), ("trial", None), ("(b=q[T.r]):trial", None)]),
        ("log(`time (S)`)", [("log(time (S))", None)]),
        ("C(typo)", [("typo", "2"), ("typo", "3o")]),
    ],
)
def test_encode_formula_names_terms(expression, expected):
    assert list(encode_expression(expression)) == expected


@pytest.mark.parametrize(
    "expression",
    ["a * b", "a:b", "a / dose", "(a + b + trial)**2", "C(dose):b + I(-trial**2 / 3) + log(trial)"],
)
def test_encode_formula_gives_columns_of_formulaic(expression):
    frame = pd.DataFrame({k: getattr(v, "labels", v) for k, v in VARIABLES.items()})
    expected = formulaic.model_matrix(expression, frame.astype({"a": "category", "b": "category"}))
    actual = sorted(values.tolist() for values in encode_expression(expression).values())
    np.testing.assert_allclose(actual, sorted(expected.to_numpy(float).T[1:].tolist()))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("doze", "did you mean 'dose'"),
        ("log(dose)", r"log\(dose\) is -inf where dose is 0"),
        ("I(dose * 9**9**9)", "is nan where dose is 0"),
        ("sqrt(a)", "needs numbers, but a holds 'x'"),
        ("typo", r"also '3o'; correct that, or write C\(typo\)"),
        ("single", "same for every choice"),
        ("gaps", "missing for 1 of"),
        ("a + C(a)", "'a=y' occurs twice"),
        ("C(trial):C(`Time (s)`)", "575 terms.*'trial' has 24 levels"),
    ],
)
def test_encode_formula_rejects_invalid_values(expression, message):
    with pytest.raises(InputError, match=message):
        encode_expression(expression)


WIDE_TABLE = pd.DataFrame(
    {
        "Person": np.repeat(["ann", "bob"], 12),
        "Session": np.tile(np.repeat([1, 2, 4], 4), 2),
        "step": np.tile(np.arange(12), 2),
        "win": np.linspace(0.1, 0.9, 24),
        "pick": ["a", "b"] * 12,
    }
)
WIDE_OPTIONS = {
    "wide": {
        "choice": "pick",
        "alternatives": {"a": {"p": [0, 1, 0]}, "b": {"p": ["rest", 0, "win"]}},
    },
    "columns": {"subject": "person", "condition": "session", "trial": "step"},
}


def build_matrix(source, **options):
    settings = FitSettings.parse(options)
    model = build_model(read_model_choices(source, settings), settings)
    return model.posterior_spec.design_matrices["alpha"]


@pytest.mark.parametrize("name", ["condition", "session", "C(SESSION)"])
def test_formula_finds_condition_by_role_or_column(name):
    matrix = build_matrix(WIDE_TABLE, formula=f"alpha ~ {name} + trial", **WIDE_OPTIONS)
    assert matrix.terms == (("condition", "2"), ("condition", "4"), ("trial", None))
    assert (matrix.cell_values.shape, matrix.trial_values.shape) == ((6, 2), (24, 1))


def test_formula_converts_numeric_conditions_in_arithmetic():
    matrix = build_matrix(WIDE_TABLE, formula="alpha ~ log(session)", **WIDE_OPTIONS)
    np.testing.assert_allclose(
        matrix.cell_values[:3, 0] * matrix.scales, np.log([0.5, 1, 2]), atol=1e-12
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "alpha ~ person"}, "subject cannot be a term"),
        ({"formula": "alpha ~ wim"}, "no column 'wim'; did you mean 'win'"),
        ({"predictors": "win"}, "varies by trial, use --formula 'alpha ~ win'"),
    ],
)
def test_table_rejects_invalid_predictor(options, message):
    with pytest.raises(InputError, match=message):
        build_matrix(WIDE_TABLE, **WIDE_OPTIONS, **options)


def test_menu_size_needs_no_column_in_stan_data(tmp_path):
    content = {"K": 2, "M": 2, "R": 3, "D": 1, "w": [[0], [1], [2]], "y": [1, 3]}
    path = tmp_path / "data.json"
    path.write_text(json.dumps(content | {"I": [[1, 1, 0], [1, 1, 1]]}))
    assert build_matrix(path, formula="alpha ~ MENU_SIZE").terms == (PredictorTerm("menu_size"),)


def test_study_formula_reads_factors_predictors_and_trials():
    design = {"K": 3, "N": 6, "S": 6, "cells": {"subject": 3, "prompt": ["short", "long"]}}
    design["predictors"] = {"age": [20, 20, 30, 30, 50, 50]}
    formula = "alpha ~ Prompt + age + trial + menu_size"
    study = Study.parse({"design": design, "model": "auto", "formula": formula})
    names = study.posterior_spec.design_matrices["alpha"].names
    assert names == ("prompt=long", "age", "trial", "menu_size")
