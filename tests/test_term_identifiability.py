"""Identifiability under choice terms, trial-level predictors, fixed parameters and pooling."""

import numpy as np
import pandas as pd
import pytest

from seulab.data.readers.dispatch import read_choices
from seulab.diagnostics import term_identifiability
from seulab.diagnostics.identifiability import check_identifiability
from seulab.model.builder import FitSettings, build_model

BINARY = [[0.8, 0.2], [0.5, 0.5], [0.1, 0.9]]
TERNARY = [[0, 1, 0], [0.6, 0, 0.4], [0.3, 0, 0.7], [0.1, 0, 0.9], [0.2, 0.7, 0.1]]
RICH_MENUS = [[0, 1], [0, 2], [0, 3], [1, 4], [2, 3]]


def build_table(pool, menus, prefix="p", **columns):
    """Show each of `menus` three times."""
    menus = menus * 3
    members, sizes = np.concatenate(menus), list(map(len, menus))
    position = np.concatenate([np.arange(size) for size in sizes])
    table = pd.DataFrame(np.array(pool)[members]).rename(columns=lambda k: f"{prefix}{k + 1}")
    problem = np.repeat(range(len(menus)), sizes)
    return table.assign(problem=problem, chosen=1 * (position == 0), **columns)


def add_positions(table):
    return table.assign(position=table.groupby("problem").cumcount() + 1)


def check_table(table, **options):
    """Return the warnings that the text of a fit shows."""
    settings = FitSettings.parse(options)
    data = read_choices(table, settings.get_reader_options(), variable_names=settings.column_names)
    warnings = check_identifiability(build_model(data, settings).posterior_spec)
    return [warning for warning in warnings if warning.affects != ("eta",)]


def list_affected(table, **options):
    return [warning.affects for warning in check_table(table, **options)]


@pytest.mark.parametrize(
    ("lotteries", "menus", "cell_count", "expected"),
    [
        # Each distinct binary menu gives one equation; a ternary one gives two.
        (BINARY, [[0, 1]], 1, [("lapse", "log_alpha")]),
        (BINARY, [[0, 1]], 30, [("lapse", "log_alpha")]),
        (BINARY, [[0, 1], [0, 2]], 1, []),
        (BINARY, [[0, 1], [0, 2]], 30, []),
        (BINARY, [[0, 1, 2]], 1, []),
        (TERNARY, [[0, 1], [0, 2]], 1, [("lapse", "log_alpha", "delta")]),
        (TERNARY, [[0, 1], [0, 2], [0, 3]], 1, []),
    ],
)
def test_lapse_needs_one_more_equation(lotteries, menus, cell_count, expected):
    table = pd.concat(build_table(lotteries, menus, subject=s) for s in range(cell_count))
    assert list_affected(table, model="h_m01", include="lapse") == expected


def test_subset_of_menus_can_only_show_identifiability(monkeypatch):
    monkeypatch.setattr(term_identifiability, "_MAX_SCORE_COUNTS", (64,))
    for menus, expected in (([[0, 1], [0, 2]], []), ([[0, 1]], [("cells",)])):
        table = pd.concat(build_table(BINARY, menus, subject=s) for s in range(30))
        assert list_affected(table, model="h_m01", include="lapse") == expected


def test_default_model_on_one_binary_menu_names_the_lapse_rate_and_a_remedy():
    table = build_table(BINARY, [[0, 1]])
    (warning,) = check_table(table)
    assert warning.affects == ("lapse", "log_alpha")
    assert warning.text.startswith("Not identified: ε and α.")
    assert "--prior lapse=0 " in warning.text
    for priors in ({"lapse": 0}, {"lapse": 0.02}, {"alpha": 3}):
        assert check_table(table, priors=priors) == []


def test_position_bias_is_confounded_unless_positions_vary():
    (warning,) = check_table(add_positions(build_table(BINARY, [[0, 1]])), exclude="lapse")
    assert warning.affects == ("position_bias", "log_alpha")
    assert "always has the same position" in warning.text
    assert check_table(add_positions(build_table(BINARY, [[0, 1], [1, 0]])), exclude="lapse") == []


def test_unidentified_nuisance_term_gets_one_sentence():
    # Lapses do not change the choice between lotteries that are worth the same.
    table = build_table(TERNARY, [[0, 1]])
    (warning,) = check_table(table, priors={"alpha": 3, "delta": "0.4,0.6"})
    assert warning.text == "These menus do not identify the lapse rate ε."


@pytest.mark.parametrize(
    ("priors", "expected"),
    [
        ({}, [("log_alpha", "delta")]),
        ({"delta": "0.7,0.3"}, []),
        ({"alpha": 3}, []),
        ({"delta": "0.4,0.6"}, [("log_alpha",)]),  # The two lotteries are then worth the same.
        ({"alpha": 3, "delta": "0.7,0.3"}, []),
    ],
)
def test_fixed_parameter_identifies_the_other(priors, expected):
    table = pd.concat(build_table(TERNARY, [[0, 1]], subject=s) for s in range(2))
    assert list_affected(table, exclude="lapse", priors=priors) == expected


def test_trial_level_predictor_needs_shared_menus():
    options = {"exclude": "lapse", "formula": ["alpha ~ load", "delta ~ 1"]}
    confounded = build_table(TERNARY, [[0, 1], [0, 2]], load=lambda t: t.problem % 2)
    assert list_affected(confounded, **options) == [("log_alpha", "delta", "gamma")]
    crossed = build_table(TERNARY, [[0, 1], [0, 2]], load=lambda t: t.problem // 2)
    assert list_affected(crossed, **options) == []


def test_panel_with_pooled_beliefs_has_no_warning():
    rng = np.random.default_rng(0)
    table = pd.concat(
        build_table(rng.normal(size=(4, 4)), [[0, 1], [2, 3]], "w", subject=s) for s in range(20)
    )
    assert list_affected(table, consequences=2) == []
    assert ("log_alpha",) in list_affected(table, consequences=2, pooling={"beta": "per_cell"})


@pytest.mark.parametrize("subject_count", [1, 3])
def test_unidentified_condition_lists_its_cells(subject_count):
    table = pd.concat(
        build_table(TERNARY, menus, subject=subject, condition=condition)
        for subject in range(subject_count)
        for condition, menus in {"A": RICH_MENUS, "B": [[0, 1]]}.items()
    )
    alpha, delta = check_table(table)
    assert (alpha.affects, delta.affects, delta.alpha_cells) == (("cells",), ("cells",), ())
    assert alpha.alpha_cells == tuple(range(1, 2 * subject_count, 2))
    assert "B do not identify their own α" in alpha.text
