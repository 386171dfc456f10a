"""`AdaptiveExperiment` and `seulab adapt`, as a user runs them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pilots
import pytest
import yaml
from scipy import stats

import seulab
from seulab import AdaptiveExperiment, InputError, SeulabError
from seulab.cli import main

_LOTTERIES = [{"x": x} for x in (2, 4, 6)] + [{"x": [10, 0], "p": [p, 1 - p]} for p in (0.25, 0.75)]
_MENUS = [[sure, gamble] for sure in (1, 2, 3) for gamble in (4, 5)]
LISTED = {
    "model": "auto",
    "design": {"lotteries": _LOTTERIES, "menus": _MENUS},
    "priors": {"alpha": "lognormal(2.3, 0.4)"},
}
UNCERTAIN = {"model": "auto", "design": {"M": 9, "K": 3, "D": 2, "R": 5}}
_STORED_PATH = Path(__file__).parent / "stored" / "0.12.0" / "adaptive.json"


def answer_trials(experiment, count):
    """Choose the lottery with the best mean of the root of its amounts, or else the last row."""
    for _ in range(count):
        menu = experiment.select_trial()
        p, x = (menu.filter(regex=rf"^{prefix}\d").to_numpy() for prefix in "px")
        experiment.record_choice(
            np.nansum(p * abs(x) ** 0.5, axis=1).argmax() if x.size else len(menu) - 1
        )
    return experiment


def test_selected_rows_become_the_choices():
    experiment, menus = AdaptiveExperiment(LISTED), []
    assert experiment.get_choices().empty
    for index in (1, 0, np.int64(1)):
        menus.append(experiment.select_trial())
        pd.testing.assert_frame_equal(experiment.select_trial(), menus[-1])
        experiment.record_choice(index)
    choices = experiment.get_choices()
    pd.testing.assert_frame_equal(
        choices.drop(columns="chosen"), pd.concat(menus, ignore_index=True)
    )
    assert choices["chosen"].tolist() == [0, 1, 1, 0, 0, 1]
    assert choices["position"].tolist() == [1, 2] * 3
    assert choices["trial"].tolist() == [1, 1, 2, 2, 3, 3]


def test_summary_before_any_choice_is_the_prior():
    summary = AdaptiveExperiment(LISTED).get_summary().set_index("parameter")
    assert summary.columns.tolist() == ["mean", "sd", "q05", "q50", "q95"]
    expected = [2.3, 0.4, *stats.norm.ppf([0.05, 0.5, 0.95], 2.3, 0.4)]
    np.testing.assert_allclose(summary.loc["log_alpha"], expected, atol=0.06)


def test_summary_agrees_with_the_printed_fit_command(tmp_path, monkeypatch):
    study = LISTED | {"model": "m_1", "include": ["power_utility"]}
    experiment = answer_trials(AdaptiveExperiment(study), 12)
    monkeypatch.chdir(tmp_path)
    experiment.get_choices().to_csv("choices.csv", index=False)
    assert experiment.get_fit_command() == (
        "seulab fit choices.csv --out fit --model m_1 --include power_utility "
        "--prior 'alpha=lognormal(2.3, 0.4)'"
    )
    fitted = seulab.fit("choices.csv", cores=1, **experiment.get_fit_options()).summary
    summary = experiment.get_summary()
    assert summary["parameter"].tolist() == fitted["parameter"].tolist()
    errors = fitted["sd"] * np.sqrt(1 / fitted["ess_bulk"] + 1 / 2000)
    assert (abs(summary["mean"] - fitted["mean"]) < 4.5 * errors).all()


@pytest.mark.parametrize("study", [LISTED, UNCERTAIN], ids=["amounts", "features"])
@pytest.mark.parametrize("is_pending", [False, True])
def test_loaded_experiment_continues_as_the_original(study, is_pending, tmp_path):
    original = answer_trials(AdaptiveExperiment(study, seed=3, target="alpha", trials=9), 4)
    if is_pending:
        original.select_trial()
    original.save(tmp_path / "run.json")
    loaded = AdaptiveExperiment.load(tmp_path / "run.json")
    loaded.get_summary()  # It must not affect later trials.
    if is_pending:
        for experiment in (original, loaded):
            experiment.record_choice(1)
    for experiment in (original, loaded):
        answer_trials(experiment, 5 - is_pending)
        assert experiment.is_finished
    pd.testing.assert_frame_equal(loaded.get_choices(), original.get_choices())
    pd.testing.assert_frame_equal(loaded.get_summary(), original.get_summary(), check_exact=True)


def test_save_replaces_only_an_earlier_state_of_the_experiment(tmp_path):
    def record_choices(indices, seed=0):
        experiment = AdaptiveExperiment(LISTED, seed)
        for index in indices:
            experiment.select_trial()
            experiment.record_choice(index)
        return experiment

    (path := tmp_path / "run.json").touch()
    for indices in ([], [0], [0, 1], [0, 1]):
        record_choices(indices).save(path)
    (study_path := tmp_path / "study.yaml").write_text("model: auto")
    for indices, seed, output_path in (
        ([0], 0, path),
        ([0, 0, 1], 0, path),
        ([0, 1, 1], 1, path),
        ([0, 1, 1], 0, study_path),
    ):
        expected = output_path.read_bytes()
        with pytest.raises(InputError, match="not an earlier state of this experiment"):
            record_choices(indices, seed).save(output_path)
        assert output_path.read_bytes() == expected
    record_choices([1]).save(path, overwrite=True)
    assert AdaptiveExperiment.load(path).trial_count == 1


def test_experiment_saved_by_0_12_0_continues():
    experiment = AdaptiveExperiment.load(_STORED_PATH)
    assert experiment.get_choices().query("chosen == 1")["position"].tolist() == [1, 2, 2]
    experiment.record_choice(0)  # It was saved with a trial that awaited its answer.
    assert not experiment.is_finished
    assert answer_trials(experiment, 2).is_finished


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": "seulab-design"}, "expected the format 'seulab-adaptive'"),
        ({"format_version": 2}, "upgrade seulab"),
        ({"chosen": [1, 3, 1]}, r"chosen\[2\] is 3"),
        ({"chosen": [1]}, "chosen has 1 entries for 4 menus"),
        ({"menus": [[1, 2]] * 3}, r"menus\[1\] is not among the candidates"),
        ({"candidates": [[1, 99]]}, "outside the pool"),
        ({"lotteries": [[1], [0.5, 0.5]]}, "equal lengths"),
        ({"alternative_names": ["a"]}, "alternative_names: expected one for each"),
        ({"prior_quantiles": [[0]]}, "shapes"),
    ],
)
def test_invalid_file_is_rejected_with_its_cause(changes, message, tmp_path):
    (path := tmp_path / "run.json").write_text(
        json.dumps(json.loads(_STORED_PATH.read_text()) | changes)
    )
    with pytest.raises(InputError, match=rf"run\.json: .*{message}"):
        AdaptiveExperiment.load(path)


def test_stops_at_the_target_width():
    experiment, widths = AdaptiveExperiment(LISTED, trials=50, width={"curvature": 0.8}), []
    while not experiment.is_finished:
        summary = answer_trials(experiment, 1).get_summary().set_index("parameter")
        widths.append(summary.loc["curvature", "q95"] - summary.loc["curvature", "q05"])
    assert widths[-1] <= 0.8 < min(widths[:-1])


def test_first_trials_offer_the_extreme_amounts():
    extreme = [{"x": -50}, {"x": 100}]  # Their menus have obvious answers.
    design = {"lotteries": _LOTTERIES + extreme, "menus": [*_MENUS, [1, 6], [1, 7]]}
    choices = answer_trials(AdaptiveExperiment(LISTED | {"design": design}), 2).get_choices()
    assert {-50, 100} <= set(choices["x1"])


def test_invalid_choice_changes_nothing():
    experiment = AdaptiveExperiment(LISTED)
    with pytest.raises(SeulabError, match="call select_trial"):
        experiment.record_choice(0)
    menu = experiment.select_trial()
    for index in (2, -1, 0.5, "0", None, True):
        with pytest.raises(InputError, match="index should be an integer from 0 to 1"):
            experiment.record_choice(index)
    pd.testing.assert_frame_equal(experiment.select_trial(), menu)


@pytest.mark.parametrize(
    ("study", "keywords", "message"),
    [
        (LISTED, {"target": "curvatur"}, "did you mean 'curvature'"),
        (LISTED, {"width": {"delta": 0.2}}, "width: the model has no 'delta'"),
        (LISTED, {"width": {"alpha": 0}}, "width.alpha: should be greater than 0"),
        (LISTED, {"trials": 0}, "trials: should be greater"),
        (LISTED | {"priors": {"curvature": 1}}, {"target": "curvature"}, "does not estimate"),
        (LISTED | {"formula": "alpha ~ trial"}, {}, "cannot use the formula"),
        ({"model": "h_m01", "design": UNCERTAIN["design"] | {"cells": 2}}, {}, "one subject"),
        ({"design": UNCERTAIN["design"] | {"D": 60}}, {}, "K x D is 180"),
    ],
)
def test_invalid_settings_are_rejected(study, keywords, message):
    with pytest.raises(InputError, match=message):
        AdaptiveExperiment(study, **keywords)


def test_table_of_several_subjects_gives_candidates_with_its_feature_names():
    table = seulab.trial_list(UNCERTAIN, subjects=2).rename(columns={"w1": "price", "w2": "risk"})
    design = {"table": table, "features": ["price", "risk"]}
    experiment = answer_trials(AdaptiveExperiment({"model": "auto", "design": design}), 3)

    def list_menus(rows):
        return set(rows.groupby("problem")["price"].agg(frozenset))

    assert list_menus(experiment.get_choices()) <= list_menus(table)


def test_alternatives_of_a_table_keep_their_names(tmp_path):
    prices = {"tea": 4, "ale": 2, "rum": 3}
    names = ["tea", "ale", "rum", "tea", "ale", "rum"]
    table = pd.DataFrame({"problem": [1, 1, 2, 2, 3, 3], "alternative": names})
    table["price"] = table["alternative"].map(prices)
    table.to_csv(tmp_path / "trials.csv", index=False)
    design = {"table": str(tmp_path / "trials.csv"), "features": ["price"], "consequences": 2}
    study = {"model": "auto", "design": design}
    answer_trials(AdaptiveExperiment(study), 3).save(tmp_path / "run.json")
    assert export_tree(tmp_path, study, "--trials", 2) == 0
    tree = json.loads((tmp_path / "tree.json").read_text())
    choices = AdaptiveExperiment.load(tmp_path / "run.json").get_choices()
    for rows in (choices, pd.DataFrame(tree["alternatives"])):
        assert rows["alternative"].map(prices).tolist() == rows["price"].tolist()


def test_pilot_gives_its_population_as_the_prior(tmp_path):
    table = pilots.build_table(**LISTED["design"], cells={"subject": 3})
    posterior = {"gamma0": "normal(3, 0.3)", "sigma": 0.4, "curvature": 0.5}
    pilot = pilots.build_fit(table, posterior | {"curvature_subject_sd": 0.1})
    experiment = AdaptiveExperiment({"pilot": pilot})
    summary = experiment.get_summary().set_index("parameter")
    gamma0 = pilot.draws["gamma0"]
    expected = [gamma0.mean(), np.hypot(gamma0.std(), 0.4)]
    np.testing.assert_allclose(summary.loc["log_alpha", ["mean", "sd"]], expected, atol=0.04)
    expected = 0.5 * np.exp(0.1 * stats.norm.ppf([0.05, 0.5, 0.95]))
    np.testing.assert_allclose(summary.loc["curvature", "q05":], expected, atol=0.01)
    answer_trials(experiment, 3).save(tmp_path / "run.json")
    loaded = AdaptiveExperiment.load(tmp_path / "run.json")
    pd.testing.assert_frame_equal(loaded.get_summary(), experiment.get_summary())


def test_experiment_does_not_import_jax():
    script = (
        f"import sys, seulab; e = seulab.AdaptiveExperiment({UNCERTAIN}); e.select_trial(); "
        "e.record_choice(0); e.get_summary(); e.get_fit_command(); assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def export_tree(directory, study, *options):
    (directory / "study.yaml").write_text(yaml.dump(study))
    arguments = [directory / "study.yaml", "--out", directory / "tree.json", "--quiet", *options]
    return main(["adapt", *map(str, arguments)])


def test_tree_shows_the_live_experiments_menus_and_estimates(tmp_path, monkeypatch):
    # With small tasks, the subtrees are built in a worker.
    monkeypatch.setattr("seulab.workflows.adaptive.tree._MAX_TASK_LEAF_COUNT", 4)
    assert export_tree(tmp_path, LISTED, "--trials", 4, "--seed", 2, "--cores", 1) == 0
    tree = json.loads((tmp_path / "tree.json").read_text())
    for answers in ([0, 0, 0, 0], [1, 0, 1, 1]):
        experiment, node = AdaptiveExperiment(LISTED, seed=2), tree["root"]
        for index in answers:
            rows = pd.DataFrame(tree["alternatives"][member] for member in node["menu"])
            pd.testing.assert_frame_equal(rows, experiment.select_trial()[rows.columns])
            experiment.record_choice(index)
            node = node["next"][index]
        summary = experiment.get_summary().set_index("parameter")
        assert list(node["estimates"]) == ["alpha", "curvature"]
        for name, quantiles in node["estimates"].items():
            expected = np.log(summary.loc[name, "q05":].to_numpy(float))
            assert np.abs(np.log(quantiles) - expected).max() < 0.12 * np.ptp(expected)


def test_tree_is_refused_if_too_large_or_its_file_exists(tmp_path, capsys):
    triples = LISTED | {"design": {"lotteries": _LOTTERIES, "menus": [[1, 4, 5]]}}
    for study, trials, message in ((LISTED, 15, "at most 14"), (triples, 9, "limit here is 2")):
        assert export_tree(tmp_path, study, "--trials", trials) == 2
        assert message in capsys.readouterr().err
    (tmp_path / "tree.json").write_text("in use")
    assert export_tree(tmp_path, LISTED, "--trials", 2) == 2
    assert (tmp_path / "tree.json").read_text() == "in use"
