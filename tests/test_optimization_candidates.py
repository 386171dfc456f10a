"""The search for menus terminates when there are few candidates."""

import faulthandler
import sys

import numpy as np
import pytest
from cases import build_study

from seulab import InputError, StudyDesign
from seulab.cli import main
from seulab.data.problems import Problems
from seulab.model.menu_information import MenuInformation
from seulab.planning.exchange import CoordinateExchange, MenuTemplate
from seulab.planning.optimization import optimize_design
from seulab.studies.simulation import draw_study_truths

LOTTERIES = [[0.5, 0, 0.5], [0, 1, 0], [0.1, 0.2, 0.7]]


@pytest.fixture(autouse=True)
def fail_on_timeout():
    faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


def build_menu_size_settings(size):
    return {"min_alts_per_problem": size, "max_alts_per_problem": size}


def build_design(feature_count, lottery_count, menu):
    features = np.arange(feature_count, dtype=float).reshape(-1, 1)
    lotteries = np.array(LOTTERIES)[:lottery_count]
    return StudyDesign.from_problems(Problems(features, lotteries, menu, [len(menu)], [0]))


@pytest.mark.parametrize(
    ("design", "message"),
    [
        (
            {"N": 2, "K": 2, "S": 30} | build_menu_size_settings(22),
            r"design.min_alts_per_problem is 22, .* risky menus .* only 21 .* K = 2",
        ),
        (
            {"mixed_problems": 2, "K": 2, "S": 30, "R": 2, "D": 1} | build_menu_size_settings(31),
            r"design.min_alts_per_problem is 31, .* mixed menus .* only 23 \(R = 2 and",
        ),
        (build_design(0, 2, [0, 1, 1]), r"smallest menu has 3 .* only 2 \(S = 2\)"),
        (build_design(0, 1, [0, 0]), r"smallest menu has 2 .* only 1 \(S = 1\)"),
        (build_design(2, 3, [0, 1, 1]), r"smallest menu has 3 .* only 2 \(R = 2\)"),
        (build_design(1, 1, [0, 1, 1]), r"mixed menus .* only 2 \(R = 1 and S = 1\)"),
    ],
)
def test_optimize_design_rejects_too_few_candidates(design, message):
    with pytest.raises(InputError, match=message):
        optimize_design(build_study(model="m_1", design=design), "alpha")


@pytest.mark.parametrize(
    ("model", "design", "size"),
    [
        ("m_1", {"N": 2, "K": 2, "S": 30}, 21),
        ("m_1", {"N": 2, "lotteries": [LOTTERIES[0]] * 2 + [LOTTERIES[1]]}, 3),
        ("m_1", {"mixed_problems": 2, "K": 3, "S": 2, "R": 1, "D": 1}, 3),
    ],
)
def test_optimize_design_accepts_exactly_enough_candidates(model, design, size):
    result = optimize_design(
        build_study(model=model, design=design | build_menu_size_settings(size)), "alpha"
    )
    assert result.menus == [list(range(size))] * 2


def test_exchange_raises_when_candidates_are_exhausted():
    settings, options = build_study("all risky"), np.arange(2)
    information = MenuInformation(settings.posterior_spec, draw_study_truths(settings, [1], 0))
    is_target = information.coordinates.families == "log_alpha"
    exchange = CoordinateExchange(information, is_target, range(3, 4), np.random.default_rng(0))
    with pytest.raises(ValueError, match="position 3 of a menu of 3"):
        exchange.optimize_menus([MenuTemplate((options,), options, 1)], pass_count=1)


def test_optimize_command_names_the_menu_size_key_in_its_error(tmp_path, capsys):
    design = {"N": 2, "K": 2, "S": 30} | build_menu_size_settings(22)
    (path := tmp_path / "study.yaml").write_text(f"model: m_1\ndesign: {design}\n")
    assert main(["optimize", str(path), "--for", "alpha", "--out", str(tmp_path / "d.json")]) == 2
    assert "design.min_alts_per_problem is 22" in capsys.readouterr().err
