"""A fit stores its data and settings, and they give the model that was fitted."""

import dataclasses
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from seulab import FitResult
from seulab.data.choice_files import read_choice_data, write_choice_data
from seulab.errors import InputError
from seulab.model.builder import FitSettings, build_model
from seulab.model.table_reading import read_model_choices
from seulab.workflows.fit.record import build_fit_record
from seulab.workflows.fit.stored_model import load_data_model

STORED = Path(__file__).parent / "stored"


def build_table(kind):
    rng = np.random.default_rng(0)
    index = pd.MultiIndex.from_product(
        [["Zoë", "None", "10"], ["b", "a"], range(12), ["left", "right"]],
        names=["subject", "condition", "problem", "position"],
    )
    table = index.to_frame(index=False)
    is_left, row_count = table.position == "left", len(table)
    table["chosen"] = (np.repeat(rng.random(row_count // 2) < 0.5, 2) == is_left).astype(int)
    table["trial"] = 20 - table.problem
    table["session"] = np.where(table.problem < 6, "early", "late")
    table["age"] = table.subject.map({"Zoë": 20, "None": 35, "10": 61})
    member = np.tile(rng.permutation(8), row_count // 8)
    if kind == "features":
        return table.assign(w1=100 + 7 * member, w2=np.sin(member))
    ambiguity = np.where(member < 3, 0.5, 0)
    return table.assign(p1=0.5, p2=0.5, x1=-member, x2=10 + member**2, ambiguity=ambiguity)


def assert_equal(actual, expected):
    """Compare recursively, so that a new field of `ChoiceData` fails until it is stored."""
    if dataclasses.is_dataclass(expected):
        for field in dataclasses.fields(expected):
            assert_equal(getattr(actual, field.name), getattr(expected, field.name))
    elif isinstance(expected, dict):
        assert list(actual) == list(expected)
        for key, value in expected.items():
            assert_equal(actual[key], value)
    else:
        np.testing.assert_equal(np.asarray(actual), np.asarray(expected))


def store_fit(source, keywords, path):
    """Return the model of `source`, and what `load_data_model` reads of its stored fit."""
    settings = FitSettings.parse(keywords)
    choices = read_model_choices(source, settings)
    data_model = build_model(choices, settings)
    write_choice_data(path, choices)
    record = json.loads(json.dumps(build_fit_record(data_model, settings)))
    return data_model, SimpleNamespace(record=record, data=read_choice_data(path))


@pytest.mark.parametrize(
    ("kind", "keywords"),
    [
        ("features", {"consequences": 3}),
        ("features", {"consequences": 3, "model": "m_0", "priors": {"delta": [0.3, 0.7]}}),
        ("features", {"consequences": 3, "model": "h_m01", "predictors": "age"}),
        ("features", {"consequences": 4, "pooling": {"delta": "shared"}, "exclude": "lapse"}),
        ("amounts", {"formula": ["alpha ~ session + age", "lapse ~ trial"], "seed": 3}),
        ("amounts", {"include": "prelec_weighting", "priors": {"curvature": 1, "lapse": 0}}),
        ("stan", {}),
    ],
)
def test_load_data_model_restores_fitted_model(kind, keywords, tmp_path):
    if kind == "stan":
        content = {"K": 3, "M": 2, "R": 3, "D": 1, "w": [[1], [2], [4]], "y": [1, 2]}
        source = tmp_path / "data.json"
        source.write_text(json.dumps(content | {"I": [[1, 1, 0], [0, 1, 1]]}))
    else:
        source = build_table(kind)
    expected, result = store_fit(source, keywords, tmp_path / "data.npz")
    actual = load_data_model(result)
    assert actual.model == expected.model
    assert_equal(actual.data, expected.data)
    assert actual.posterior_spec.spec == expected.posterior_spec.spec
    for name in ("problems", "trials", "design_matrices", "cell_subject"):
        assert_equal(getattr(actual.posterior_spec, name), getattr(expected.posterior_spec, name))


def test_load_data_model_rejects_another_model(tmp_path):
    _, result = store_fit(build_table("amounts"), {}, tmp_path / "data.npz")
    result.record["requested_model"]["exclude"] = ["lapse"]
    with pytest.raises(InputError, match="now give another model; run the fit again"):
        load_data_model(result)


def test_load_data_model_rejects_fit_of_earlier_release():
    with pytest.raises(InputError, match=r"seulab 0\.7\.0 did not store its data; run the fit"):
        load_data_model(FitResult.load(STORED / "0.7.0" / "fit"))
