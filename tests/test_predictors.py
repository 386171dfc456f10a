"""The predictors that each parameter gets, on built models."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from test_ratios import build_table, build_table_model

import seulab
from seulab.errors import InputError
from seulab.studies.study import Study

SESSIONS = build_table().rename(columns={"condition": "session"})
SESSIONS["problem"] = SESSIONS["session"] + SESSIONS["problem"].astype(str)


def list_terms(model, name):
    matrix = model.posterior_spec.design_matrices.get(name)
    return matrix.names if matrix else ()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"formula": "alpha ~ session + menu_size + age"}, ("session=B", "session=C")),
        ({"formula": "alpha ~ heat * menu_size"}, ("heat",)),
        ({"formula": "alpha ~ C(menu_size)"}, ()),
        ({"formula": ["alpha ~ session", "delta ~ 1"]}, ()),
        ({"formula": "alpha ~ session", "pooling": {"delta": "shared"}}, ()),
        ({"formula": "alpha ~ session", "model": "h_m01"}, ()),
    ],
)
def test_default_utilities_take_the_terms_of_alpha_that_vary_within_a_cell(options, expected):
    assert list_terms(build_table_model(SESSIONS, **options), "delta") == expected


def test_single_beliefs_take_those_terms_too():
    table = SESSIONS.rename(columns={"p1": "w1", "p2": "w2"}).drop(columns="p3")
    table = table[table["subject"] == "s0"]
    model = build_table_model(table, consequences=2, formula="alpha ~ session")
    assert list_terms(model, "beta") == ("session=B", "session=C")


def test_term_of_alpha_that_follows_from_the_conditions_is_dropped_for_utilities():
    table = build_table(conditions="AB")
    table["block"] = table["condition"] + table["problem"].astype(str)
    terms = list_terms(build_table_model(table, formula="alpha ~ block"), "delta")
    assert terms == ("condition=B", "block=A3", "block=B2")
    with pytest.raises(InputError, match=r"'block=B3' follows from 'condition=B', 'block=B2'"):
        build_table_model(table, formula="alpha ~ condition + block")


def test_predictor_within_subjects_gets_a_note_on_pairing():
    def list_notes(formula):
        notes = build_table_model(SESSIONS, formula=formula).data.notes
        return [note for note in notes if "same for every subject" in note]

    assert "--column condition=session" in list_notes("alpha ~ session")[0]
    assert not list_notes("alpha ~ age + menu_size")


def test_memory_does_not_grow_with_conditions_times_trials():
    problem = np.arange(20_000).repeat(2)
    table = pd.DataFrame({"problem": problem, "chosen": np.resize([0, 1], len(problem))})
    table = table.assign(p1=np.resize([0.2, 0.6], len(problem)), p2=lambda t: 1 - t["p1"])
    peaks = []
    for condition_count in (2, 2, 200):  # The first run imports modules.
        tracemalloc.start()
        build_table_model(table.assign(condition=problem % condition_count))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 2 * peaks[1]


@pytest.mark.parametrize(
    "design",
    [
        {"N": 6, "S": 8, "cells": {"agent": 3, "condition": ["a", "b"]}},
        {"N": 6, "S": 30, "min_alts_per_problem": 22, "max_alts_per_problem": 25},
    ],
)
def test_default_model_of_a_study_is_that_of_its_trial_list(design):
    study = Study.parse({"model": "auto", "design": design | {"K": 3}})
    table = seulab.trial_list(study)
    fitted = build_table_model(table.assign(chosen=1 * (table["position"] == 1)))
    assert fitted.posterior_spec.spec == study.spec
    assert list_terms(fitted, "alpha") == list_terms(study, "alpha")


def test_panel_of_5000_subjects_is_within_the_limits():
    design = {"M": 2, "K": 4, "D": 6, "R": 20, "cells": 5000, "max_alts_per_problem": 2}
    study = Study.parse({"model": "auto", "design": design, "exclude": "repeat_correlation"})
    assert study.parameter_index.shapes["beta_cell"] == (5000, 3, 7)
