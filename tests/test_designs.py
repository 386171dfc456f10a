"""`StudyDesign`: generation, extension, factors and design files."""

import inspect
import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seulab import InputError, StudyDesign, trial_list
from seulab.data.design_files import read_design
from seulab.data.factors import Factor, PredictorTerm
from seulab.data.generator_settings import GeneratorSettings
from seulab.planning.subjects import replicate_subjects

BASE_SETTINGS = {"M": 25, "K": 3, "D": 5, "R": 15}
STAN_DATA = {
    **{"M": 2, "K": 3, "D": 1, "R": 3, "w": [[0.5], [1], [-2]], "I": [[1, 0, 1], [1, 1, 1]]},
    **{"N": 1, "S": 2, "x": [[0, 1, 0], [0.5, 0, 0.5]], "J": [[1, 1]], "y": [2, 3], "z": [1]},
}


def test_study_design_is_seeded_and_has_requested_sizes():
    design = StudyDesign(**BASE_SETTINGS, seed=1)
    assert design == StudyDesign(**BASE_SETTINGS, seed=1)
    assert design != StudyDesign(**BASE_SETTINGS, seed=2)
    assert (design.M, design.K, design.D, design.R) == (25, 3, 5, 15)
    assert {len(set(menu)) for menu in design.menus} == set(design.sizes) == {2, 3, 4, 5}
    assert (
        np.abs(design.features).max()
        > 1
        >= np.abs(StudyDesign(**BASE_SETTINGS, features="uniform").features).max()
    )


def test_study_design_of_smaller_size_is_prefix_of_larger():
    small, large = (
        StudyDesign(**BASE_SETTINGS),
        StudyDesign(**BASE_SETTINGS | {"M": 50, "N": 5, "S": 6}),
    )
    assert large.menus[:25] == small.menus
    np.testing.assert_array_equal(large.features, small.features)


def test_extend_preserves_existing_problems():
    design = StudyDesign(**BASE_SETTINGS)
    extended = design.extend(25)
    assert extended.menus[:25] == design.menus != extended.menus[25:]
    assert (extended.M, extended.R, design.M) == (50, 15, 25)
    assert extended == StudyDesign(**BASE_SETTINGS, extensions=[{"M": 25}])


@pytest.mark.parametrize("mix", [False, True])
def test_extend_with_alternatives_uses_separate_pool_unless_mixed(mix):
    design = StudyDesign(**BASE_SETTINGS, N=3, S=5)
    extended = design.extend_with_alternatives(25, 15, mix=mix)
    np.testing.assert_array_equal(extended.features[:15], design.features)
    added = {member for menu in extended.menus[28:] for member in menu}
    assert (min(added) < 15) == mix
    assert 15 <= max(added) < 30
    assert [[m - 15 for m in menu] for menu in extended.menus[25:28]] == design.menus[25:]


def test_study_design_generates_each_kind_of_lottery():
    dirichlet = StudyDesign(N=10, K=4, S=8).lotteries
    assert len(np.unique(dirichlet, axis=0)) == 8
    paired = StudyDesign(N=10, K=4, S=5, lotteries="sure_vs_gamble")
    assert paired.lotteries[2:, 3].tolist() == [0.25, 0.5, 0.75]
    assert all(sure < 2 <= gamble for sure, gamble in paired.menus)
    fixed = StudyDesign(N=2, lotteries=[[1, 0], [0.5, 0.5]], max_alts_per_problem=2)
    assert (fixed.K, fixed.S) == (2, 2)
    mixed = StudyDesign(**BASE_SETTINGS | {"M": 0}, S=4, mixed_problems=9)
    assert all(min(menu) < 15 <= max(menu) for menu in mixed.menus)


def test_study_design_crosses_and_codes_factors():
    cells = {"agent": ["a", "b", "c"], "prompt": 2}
    sizes = BASE_SETTINGS | {"M": [1, 2, 3, 4, 5, 6]}
    design = StudyDesign(**sizes, cells=cells, cell_features="own", predictors={"t": [0, 1] * 3})
    assert design.cell_names[:3] == ("a/1", "a/2", "b/1")
    assert design.predictor_names == ("agent=b", "agent=c", "prompt=2", "t")
    assert design.predictors[3].tolist() == [1, 0, 1, 1]
    assert np.bincount(design.cell).tolist() == [1, 2, 3, 4, 5, 6]
    assert (design.members // 15 == design.cell[design.slot_problem]).all()
    assert StudyDesign(**BASE_SETTINGS, cells=4).predictors.shape == (4, 0)


@pytest.mark.parametrize(
    "settings",
    [
        BASE_SETTINGS,
        BASE_SETTINGS | {"N": 4, "S": 5, "cells": {"a": 2}},
        {"N": 4, "lotteries": np.eye(5)},
        BASE_SETTINGS | {"cells": 3},
    ],
)
def test_load_restores_saved_design_and_its_extensions(settings, tmp_path):
    design = StudyDesign(**settings)
    design.save(tmp_path / "design.json")
    loaded = StudyDesign.load(tmp_path / "design.json")
    assert loaded == design
    extension = {"M": 3} if design.M else {"N": 3}
    assert loaded.extend(**extension) == design.extend(**extension)


def test_read_design_interprets_stan_choices_as_menu_positions(tmp_path):
    (path := tmp_path / "data.json").write_text(json.dumps(STAN_DATA | {"other": "ignored"}))
    problems, _, chosen, _ = read_design(path)
    assert problems.menus == [[0, 2], [0, 1, 2], [3, 4]]
    assert problems.members[problems.starts + chosen].tolist() == [2, 2, 3]
    assert StudyDesign.load(path).extend(4).M == 6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"K": 1}, "K: should be greater than or equal to 2"),
        ({"I": [[1, 0, 0], [1, 1, 1]]}, "row 1 of I has a menu of 1"),
        ({"I": [[1, 2, 0], [1, 1, 1]]}, r"I\[1,2\] should be 0 or 1"),
        ({"w": [[0.5], [float("nan")], [1]]}, "feature 1 of alternative 2 is nan"),
        ({"w": [[0.5], [1]]}, "w should have length 3, got 2"),
        ({"x": [[0, 1, 0], [0.5, 0, 0.6]]}, "lottery 2 should be non-negative and sum to 1"),
        ({"w": [[0.5], [1, 2], [3]]}, r"w\[2\] should have length 1, got 2"),
        ({"w": [[0.5], ["big"], [3]]}, r"w\[2\]\[1\]: should be a valid number.*'big'"),
        ({"M": 2.5}, "M: should be a valid integer"),
        ({"y": [3, 3]}, "not the index in the pool"),
        ({"z": []}, "z should have length 1, got 0"),
        ({"format": "seulab-design", "format_version": 3}, "upgrade seulab"),
    ],
)
def test_load_error_names_file_and_cause(change, message, tmp_path):
    (path := tmp_path / "data.json").write_text(json.dumps(STAN_DATA | change))
    with pytest.raises(InputError, match=f"data.json: .*{message}"):
        StudyDesign.load(path)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-3, 8) | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=8,
)


@given(st.booleans(), st.data(), JSON)
def test_load_raises_only_input_error_for_fuzzed_values(
    tmp_path_factory, is_seulab_format, data, value
):
    path = tmp_path_factory.getbasetemp() / "any.json"
    StudyDesign(**BASE_SETTINGS, N=2, S=5).save(path)
    content = json.loads(path.read_text()) if is_seulab_format else STAN_DATA
    path.write_text(json.dumps(content | {data.draw(st.sampled_from(sorted(content))): value}))
    try:
        is_valid = StudyDesign.load(path).sizes.min() >= 2
    except InputError as error:
        is_valid = str(error).startswith(str(path))
    assert is_valid


def test_load_ignores_recipe_of_edited_design(tmp_path):
    StudyDesign(**BASE_SETTINGS).save(path := tmp_path / "design.json")
    assert StudyDesign.load(path).recipe is not None
    path.write_text(json.dumps(json.loads(path.read_text()) | {"menus": [[1, 2]] * 25}))
    edited = StudyDesign.load(path)
    assert (edited.recipe, edited.menus[3]) == (None, [0, 1])


def test_extend_with_alternatives_rejects_pool_smaller_than_menu():
    with pytest.raises(InputError, match="the extension's R = 4"):
        StudyDesign(**BASE_SETTINGS).extend_with_alternatives(10, 4)


def test_read_design_accepts_scalars_wrapped_in_lists(tmp_path):
    (path := tmp_path / "data.json").write_text(json.dumps(STAN_DATA | {"K": [3], "M": [2]}))
    assert read_design(path).problems.menus == [[0, 2], [0, 1, 2], [3, 4]]


def test_study_design_keywords_and_defaults_match_study_file_keys():
    assert inspect.signature(StudyDesign).parameters.keys() == GeneratorSettings.model_fields.keys()
    assert StudyDesign(**BASE_SETTINGS).recipe == GeneratorSettings.parse(BASE_SETTINGS)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (BASE_SETTINGS | {"sead": 1}, "unknown key 'sead'; did you mean 'seed'?"),
        (BASE_SETTINGS | {"self": 1}, "unknown key 'self'"),
        (BASE_SETTINGS | {"M": -1}, "M[1]: should be greater than or equal to 0, got -1"),
        ({"N": 2, "S": 5}, "K: this key is required"),
    ],
)
def test_study_design_raises_input_error_for_invalid_keywords(settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        StudyDesign(**settings)


RISKY_SETTINGS = {"N": 2, "K": 3, "S": 5}
SLASHED_CELLS = {"condition": ["gain/loss", "n/a"], "subject": ["a/1", "b"]}


def load_edited(design, directory, **changes):
    """Save `design`, apply `changes` to the file's keys, and load it. None deletes a key."""
    design.save(path := directory / "design.json")
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in content.items() if value is not None}))
    return StudyDesign.load(path)


def test_study_design_has_factors_and_predictor_terms():
    design = StudyDesign(**RISKY_SETTINGS, cells=SLASHED_CELLS, predictors={"a=b": [1, 2, 3, 5]})
    assert design.factors == (
        Factor("condition", ("gain/loss", "n/a"), np.array([0, 0, 1, 1])),
        Factor("subject", ("a/1", "b"), np.array([0, 1, 0, 1])),
    )
    assert design.predictor_terms == (("condition", "n/a"), ("subject", "b"), ("a=b", None))
    assert design.extend(N=1).factors == design.factors


def test_trial_list_preserves_level_names_that_contain_separator():
    trials = trial_list(StudyDesign(**RISKY_SETTINGS, cells=SLASHED_CELLS))
    assert set(trials.condition) == {"gain/loss", "n/a"}
    assert set(trials.subject) == {"a/1", "b"}
    assert not [name for name in trials if "=" in name]


def test_trial_list_includes_covariate_named_like_condition_level():
    design = StudyDesign(**RISKY_SETTINGS, cells=2, predictors={"condition=2": [0.5, 3]})
    assert set(trial_list(design)["condition=2"]) == {0.5, 3}


@pytest.mark.parametrize(
    ("cells", "changes"),
    [
        (SLASHED_CELLS, {"recipe": None}),
        (SLASHED_CELLS, {"factors": None}),
        (SLASHED_CELLS, {"factors": None, "menus": [[1, 2]] * 8}),
        ({"a=1": ["y", "x=2"], "condition": ["y", "b/c"]}, {"factors": None, "recipe": None}),
    ],
    ids=["stored factors", "recipe", "outdated recipe", "labels"],
)
def test_load_restores_factors_and_terms(cells, changes, tmp_path):
    design = StudyDesign(**RISKY_SETTINGS, cells=cells, predictors={"t": [0, 0, 1, 1]})
    loaded = load_edited(design, tmp_path, **changes)
    assert (loaded.factors, loaded.predictor_terms) == (design.factors, design.predictor_terms)


def test_load_restores_condition_of_planned_design_from_labels(tmp_path):
    problems = replicate_subjects(StudyDesign(**RISKY_SETTINGS), 3, condition_count=2)
    design = StudyDesign.from_problems(problems)
    loaded = load_edited(design, tmp_path, factors=None)
    assert loaded.get_factor("condition") == design.get_factor("condition")
    assert loaded.predictor_terms == (PredictorTerm("condition", "2"),)
    assert trial_list(loaded).equals(trial_list(design))


def test_load_ignores_factors_that_contradict_edited_cell_names(tmp_path):
    changes = {"cell_names": ["ann", "bo"], "cell": [1, 2], "predictors": [[], []]}
    loaded = load_edited(StudyDesign(**RISKY_SETTINGS), tmp_path, **changes)
    assert [factor.levels for factor in loaded.factors] == [("ann", "bo")]


def test_load_rejects_level_index_out_of_range(tmp_path):
    factors = [{"name": "", "levels": ["1"], "cell_levels": [0]}]
    with pytest.raises(InputError, match=r"design.json: factors\[1\].cell_levels should be from 1"):
        load_edited(StudyDesign(**RISKY_SETTINGS), tmp_path, factors=factors)
