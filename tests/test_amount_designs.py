"""Designs with amounts and ambiguity: listed and generated lotteries, their files and trials."""

import itertools
import json

import numpy as np
import pytest

from seulab import InputError, StudyDesign, trial_list
from seulab.data.readers.dispatch import read_choices
from seulab.data.readers.options import ReaderOptions
from seulab.io.spreadsheets import write_csv
from seulab.planning.experiment import Experiment
from seulab.planning.resizing import resize_study
from seulab.planning.targets import Target
from seulab.studies.study import Study

KINDS = ["gains", "losses", "mixed"]
LOTTERIES = [
    {"x": 5},
    {"x": [10, 0], "p": [0.5, 0.5], "ambiguity": 0.5},
    {"x": [20, -5, 0], "p": [0.33, 0.33, 0.33]},
]
ORDINAL_LOTTERIES = [{"p": [0, 1, 0]}, {"p": [0.5, 0, 0.5], "ambiguity": 0.4}]
UNCERTAIN = {"M": 2, "mixed_problems": 6, "R": 3, "D": 2, "max_alts_per_problem": 3}
SETTINGS = {
    "generated": {"N": 12, "lotteries": KINDS, "ambiguous_fraction": 0.3, "cells": 2},
    "large_menus": {"N": 9, "lotteries": "Mixed", "K": 4, "max_alts_per_problem": 5},
    "listed": {"N": 12, "lotteries": LOTTERIES, "max_alts_per_problem": 3},
    "menus": {"lotteries": LOTTERIES, "menus": [[1, 2], [3, 1], [1, 2, 3]]},
    "ordinal": {"lotteries": ORDINAL_LOTTERIES, "menus": [[1, 2]]},
    "uncertain": {"N": 3, "lotteries": [*LOTTERIES, {"x": [1, 50], "p": [1, 0]}], **UNCERTAIN},
}
parametrize_settings = pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)


def describe_member(problems, member):
    if (index := member - problems.R) < 0:
        return (tuple(problems.features[member]), 0)
    x = range(problems.K) if problems.amounts is None else problems.amounts[index]
    outcomes = zip(x, problems.lotteries[index], strict=True)
    ambiguity = 0 if problems.ambiguity is None else problems.ambiguity[index]
    return tuple((x, p) for x, p in outcomes if p), ambiguity


def list_menus(problems, cell=0):
    """Return the menus of `cell` as sets, in a form that does not depend on the pool's order."""
    menus = problems.menus
    return [{describe_member(problems, m) for m in menus[i]} for i in problems.cell_problems[cell]]


def test_listed_lotteries_are_ranked_and_rescaled():
    design = StudyDesign(**SETTINGS["menus"])
    assert design.amounts.tolist() == [[5, 5, 5], [0, 10, 10], [-5, 0, 20]]
    np.testing.assert_allclose(design.lotteries, [[1, 0, 0], [0.5, 0.5, 0], [1 / 3] * 3])
    assert (design.ambiguity.tolist(), design.menus) == ([0, 0.5, 0], [[0, 1], [0, 2], [0, 1, 2]])
    assert StudyDesign(**SETTINGS["menus"], N=5).menus == (2 * design.menus)[:5]


def test_uncertain_alternatives_have_every_listed_amount_as_a_consequence():
    design = StudyDesign(**SETTINGS["uncertain"])
    assert design.amounts.tolist() == [[-5, 0, 1, 5, 10, 20, 50]] * 4
    design = StudyDesign(**SETTINGS["listed"], D=2).extend_with_alternatives(2, 3)
    assert design.amounts.tolist() == [[-5, 0, 5, 10, 20]] * 3


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"K": 5, "max_alts_per_problem": 4, "max_amount": 12},
        {"K": 20, "ambiguous_fraction": 0.5, "max_amount": 1000},
    ],
)
def test_generated_menus_are_similar_distinct_and_undominated(settings):
    design = StudyDesign(N=150, lotteries=KINDS, **settings)
    max_amount = settings.get("max_amount", 100)
    assert np.abs(design.amounts).max() == max_amount
    assert len(set(map(tuple, design.menus))) == 150
    assert settings.get("K", 2) // 2 < design.K <= settings.get("K", 2)
    assert design.sizes.max() == settings.get("max_alts_per_problem", 2)
    step = {12: 0.5, 100: 5, 1000: 50}[max_amount]
    assert not (design.amounts % step).any()
    np.testing.assert_allclose(100 * design.lotteries, (100 * design.lotteries).round(), atol=1e-9)
    for menu, kind in zip(design.menus, itertools.cycle(KINDS)):
        x, p = design.amounts[menu], design.lotteries[menu]
        assert (x.max() > 0, x.min() < 0) == (kind != "losses", kind != "gains")
        assert np.ptp((x * p).sum(axis=1)) <= 0.2 * np.ptp(x) + 1e-9
        cdfs = np.array([(p * (x <= amount)).sum(axis=1) for amount in np.unique(x)]).T
        assert all((a - b).max() > 1e-9 for a, b in itertools.permutations(cdfs, 2))


def test_generated_pairs_have_sure_amounts_extreme_probabilities_and_ambiguity():
    design = StudyDesign(N=150, lotteries=KINDS, ambiguous_fraction=0.2, ambiguity_levels=[0.3, 1])
    p = design.lotteries[design.members]
    assert {0.01, 0.05, 0.5, 0.95, 0.99, 1} <= set(p.ravel())
    levels = design.ambiguity[design.members].reshape(50, 3, 2).max(axis=2)
    for kind_levels in levels.T:
        assert kind_levels[kind_levels > 0].tolist() == [0.3, 1] * 5


def test_generated_pairs_inform_curvature_loss_aversion_and_weighting():
    """At typical values, 150 pairs give each log parameter less than half its prior's SD."""
    design = StudyDesign(N=150, lotteries=KINDS)
    x, p = design.amounts, design.lotteries

    def compute_logits(log_values):
        alpha, curvature, loss_aversion, weighting = np.exp(log_values)
        utilities = np.abs(x) ** curvature * np.where(x < 0, -loss_aversion, 1)
        weights = p**weighting / (p**weighting + (1 - p) ** weighting) ** (1 / weighting)
        weights[:, 0] = np.where(x[:, 0] >= 0, 1 - weights[:, 1], weights[:, 0])
        weights[:, 1] = np.where(x[:, 1] < 0, 1 - weights[:, 0], weights[:, 1])
        values = alpha * (weights * utilities).sum(axis=1) / np.ptp(utilities)
        return np.diff(values[design.members].reshape(-1, 2)).ravel()

    logits = compute_logits(truth := np.log([25, 0.8, 1.5, 0.7]))
    jacobian = np.array([compute_logits(truth + 1e-6 * e) - logits for e in np.eye(4)]) / 1e-6
    information = jacobian / (2 + 2 * np.cosh(logits)) @ jacobian.T
    assert (np.sqrt(np.diag(np.linalg.inv(information)))[1:] < np.array([0.5, 0.6, 0.4]) / 2).all()


@parametrize_settings
def test_smaller_design_is_prefix_and_extension_continues_it(settings):
    small, large = (StudyDesign(**settings | {"N": N}) for N in (2, 7))
    assert list_menus(large)[:-5] == list_menus(small)
    extended = list_menus(small.extend(N=5))
    assert extended[:-5] == list_menus(small)
    if small.recipe.has_menu_sequence:
        assert extended == list_menus(large)


@parametrize_settings
def test_design_file_retains_lotteries_and_recipe(settings, tmp_path):
    design = StudyDesign(**settings).extend(N=2)
    design.save(path := tmp_path / "design.json")
    loaded = StudyDesign.load(path)
    assert (loaded, loaded.recipe) == (design, design.recipe)
    assert json.loads(path.read_text())["format_version"] == 2


def test_design_file_without_amounts_has_version_1_and_no_new_key(tmp_path):
    StudyDesign(N=3, K=3, S=5).save(path := tmp_path / "design.json")
    content = json.loads(path.read_text())
    assert (content["format_version"], content["recipe"]) == (1, {"K": 3, "N": [3], "S": 5})
    assert not content.keys() & {"amounts", "ambiguity"}


@parametrize_settings
def test_trial_list_is_read_back_to_the_same_lotteries(settings, tmp_path):
    design = StudyDesign(**settings)
    table = trial_list(design, subjects=2 if design.cell_count == 1 else None)
    write_csv(path := tmp_path / "trials.csv", table.assign(chosen=1 * (table.position == 1)))
    problems = read_choices(path, ReaderOptions()).problems
    assert list_menus(problems, 1) == list_menus(design)
    assert problems.distinct_amounts.tolist() == design.distinct_amounts.tolist()


@pytest.mark.parametrize("has_recipe", [True, False])
@pytest.mark.parametrize("name", ["generated", "menus"])
def test_resized_study_retains_amounts_and_ambiguity(name, has_recipe):
    design = StudyDesign(**SETTINGS[name] | {"cells": 1})
    source = design if has_recipe else StudyDesign.from_problems(design)
    study = Study.parse({"model": "auto", "design": source})
    resized = resize_study(study, Target.parse({"ratio": 2}), 24).design
    assert len(menus := list_menus(resized, 1)) == 24
    assert menus[: design.N] == list_menus(design)


def test_plan_fits_the_lotteries_and_terms_that_it_simulates():
    design = SETTINGS["generated"] | {"cells": 1}
    settings = {"model": "auto", "include": ["tk_weighting"], "design": design}
    experiment = Experiment.build(Study.parse(settings), Target.parse({"ratio": 2}), 20)
    fitted, generator = experiment.posterior_spec, experiment.generator
    assert list_menus(fitted.problems, 1) == list_menus(generator.design)
    assert fitted.spec.include == generator.spec.include


def test_smaller_study_drops_terms_that_its_lotteries_cannot_inform():
    design = {"lotteries": [{"x": 4}, {"x": [9, 0], "p": [0.5, 0.5]}, *LOTTERIES[1:]]}
    design["menus"] = [[1, 2], [1, 3], [1, 4]]
    truth = {"curvature": 0.8, "loss_aversion": 2, "ambiguity_aversion": 0.5, "loss_weighting": 1}
    settings = {"model": "auto", "include": ["tk_weighting"], "design": design, "truth": truth}
    study, target = Study.parse(settings), Target.parse({"parameter": "alpha", "width": 1})
    assert resize_study(study, target, 1).truth_overrides == {"curvature": 0.8}
    assert resize_study(study, target, 3).truth_overrides == truth


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lotteries": "gain"}, "did you mean 'gains'"),
        ({"lotteries": ["gains", "loses"]}, "did you mean 'losses'"),
        ({"lotteries": "gains", "S": 9}, "remove S"),
        ({"lotteries": "gains", "R": 5, "D": 1}, "too many amounts for uncertain"),
        ({"lotteries": "gains", "N": 10_001}, "N up to 10,000"),
        ({"lotteries": "gains", "max_alts_per_problem": 9}, "max_alts_per_problem up to 8"),
        ({"lotteries": "gains", "ambiguity_levels": 0.5}, "needs an ambiguous_fraction"),
        ({"lotteries": "gains", "ambiguity_levels": [25]}, r"ambiguity_levels\[1\]: should be"),
        ({"lotteries": "gains", "menus": [[1, 2]]}, "menus needs a list of lotteries"),
        ({"lotteries": LOTTERIES, "max_amount": 5}, "max_amount needs lotteries: gains"),
        ({"lotteries": LOTTERIES, "K": 2}, "K is 2, but the lotteries give 3"),
        ({"lotteries": LOTTERIES, "menus": [[1, 2], [0, 1]]}, r"menus\[2\]: .* from 1 to 3"),
        ({"lotteries": LOTTERIES, "menus": [[]]}, r"menus\[1\]: expected two or more"),
        ({"lotteries": [{"x": 1}, {"x": [1, 2]}]}, r"lotteries\[2\]: give each amount in x a"),
        ({"lotteries": [{"x": [1, 2], "p": [1.5, -0.5]}]}, r"\[1\]: p should be non-negative"),
        ({"lotteries": [{"x": 1, "ambiguity": 0.5}]}, r"\[1\]: ambiguity needs two outcomes"),
        ({"lotteries": [{"x": 1}, {"p": [0, 1]}]}, r"\[2\]: give x to all lotteries or to none"),
        ({"lotteries": [{"x": 1}, [0, 1]]}, r"lotteries\[2\]: expected 'key: value' pairs"),
        ({"lotteries": [{"x": x} for x in range(21)], **UNCERTAIN}, "there are 21, and the limit"),
    ],
)
def test_invalid_design_is_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        StudyDesign(**{"N": 5} | settings)
