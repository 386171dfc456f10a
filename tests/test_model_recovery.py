"""Model recovery: the compared models, the confusion matrices, and the stored result."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

import seulab
from seulab.cli import main
from seulab.diagnostics.confusion import compute_confusion
from seulab.diagnostics.loo import ModelScore
from seulab.errors import InputError
from seulab.pipeline.jobs import fit_chunk, publish_result
from seulab.pipeline.project import Project
from seulab.planning.trials import build_trial_table
from seulab.reporting.plots.model_recovery import plot_selection_curves
from seulab.site.results import StudyResults
from seulab.studies.model_comparison import ModelComparison
from seulab.studies.replicate_scores import ReplicateScores
from seulab.studies.simulation import simulate_replicates
from seulab.studies.study_file import resolve_study
from seulab.workflows.fit.cross_validation import CrossValidation, select_problems
from seulab.workflows.recover import model_fitting, model_tables, model_text

#: With few distinct menus, the fits are cheap however many choices there are.
STUDY = {
    "model": "m_1",
    "design": {
        "N": 400,
        "lotteries": [[0, 1, 0], [0.9, 0, 0.1], [0.5, 0, 0.5], [0.1, 0, 0.9]],
        "max_alts_per_problem": 2,
    },
    "priors": {"alpha": "lognormal(3, 0.2)", "delta_concentration": 5},
    "truth": {"alpha": 20, "delta": [0.5, 0.5], "lapse": 0.3},
    "compare": ["lapse"],
    "replicates": 4,
}
LABELS = ["m_1", "m_1 + lapse"]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models") / "out"
    seulab.recover(STUDY, out=directory, cores=1, progress=False)
    return directory


def test_truths_and_priors_apply_only_to_the_models_with_that_component():
    priors = STUDY["priors"] | {"lapse": "logit-normal(-2, 1)"}
    plain, with_lapse = ModelComparison.parse(STUDY | {"priors": priors}).studies.values()
    assert (plain.truth_spec.include, with_lapse.truth_spec.include) == ((), ("lapse",))
    assert str(with_lapse.priors.lapse) == "logit-normal(-2, 1)"
    (first,), (second,) = (simulate_replicates(study, [1]) for study in (plain, with_lapse))
    np.testing.assert_allclose(second.probabilities, 0.7 * first.probabilities + 0.15)
    assert resolve_study(STUDY).truth_spec.include == ()


@pytest.mark.parametrize(("model", "compared"), [("auto", "m_2"), ("m_2", "auto")])
def test_compared_model_takes_the_priors_of_the_study(model, compared):
    settings = {"model": model, "compare": compared, "design": STUDY["design"]}
    comparison = ModelComparison.parse(settings)
    own, other = comparison.studies.values()
    assert other.priors.alpha == own.priors.alpha
    assert comparison.replicates == 100


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"compare": "lapes"}, "compare: unknown model or component 'lapes'"),
        ({"compare": ""}, "compare: expected at least one"),
        ({"compare": "no_lapse"}, "compare: no_lapse: the fitted model has no lapse"),
        ({"compare": "lapse,m_1"}, "compare: m_1: on this design it is the same model as m_1"),
        ({"compare": "lapse,m_0"}, "compare: m_0: model: m_0 has no risky alternatives"),
        ({"compare": "m_2"}, "truth.lapse: none of the compared models uses it"),
        ({"priors": {"kappa": "lognormal(0, 1)"}}, "priors.kappa: none of the compared"),
        ({"formula": "position_bias ~ trial"}, "formula.position_bias: none of the compared"),
        ({"truth": {"lapes": 0.1}}, "truth: unknown key 'lapes'"),
    ],
)
def test_invalid_comparison_raises_before_any_output(changes, message, tmp_path):
    with pytest.raises(InputError, match=re.escape(message)):
        seulab.recover(STUDY | changes, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_confusion_matches_a_worked_example():
    # The first model is selected in 3 of its own 4 data sets, and in 2 of the other's.
    leads = np.array([[1, 1], [2, 3], [3, -1], [-2, -5]])
    is_clear = np.abs(leads) >= 3
    matrices = compute_confusion(np.stack([leads, 0 * leads], axis=2) * 1.0, is_clear)
    np.testing.assert_allclose(matrices["p_selected"], [[3 / 4, 1 / 4], [2 / 4, 2 / 4]])
    np.testing.assert_allclose(matrices["p_true"], [[3 / 5, 1 / 3], [2 / 5, 2 / 3]])
    np.testing.assert_allclose(matrices["p_clear"], [[1 / 4, 0], [1 / 4, 1 / 4]])
    np.testing.assert_allclose(matrices["elpd_difference"], [[0, -1], [-0.5, 0]])
    np.testing.assert_allclose(matrices["pair_accuracy"], [[np.nan, 5 / 8], [5 / 8, np.nan]])
    assert matrices["p_clear_se"][0, 1] == 1 / 5


def test_errors_match_the_spread_over_repeated_studies_with_shared_random_numbers():
    rng, study_count = np.random.default_rng(0), 400
    shape = study_count, 200
    elpd = np.eye(3) + rng.normal(size=(*shape, 1, 3)) + 0.3 * rng.normal(size=(*shape, 3, 3))
    studies = [compute_confusion(values, values.max(axis=2) > 1) for values in elpd]
    for name in ("p_selected", "p_true", "p_clear", "elpd_difference", "pair_accuracy"):
        values, errors = (np.array([s[key][0, 1] for s in studies]) for key in (name, f"{name}_se"))
        assert errors.mean() == pytest.approx(values.std(), rel=4 / np.sqrt(2 * study_count)), name


@pytest.mark.parametrize(
    ("accuracy", "error", "expected"),
    [(0.9, 0.02, "? Yes."), (0.6, 0.02, "? No."), (0.75, 0.33, "? No, provisionally.")],
)
def test_answer_is_provisional_within_monte_carlo_error(accuracy, error, expected):
    confusion = pd.DataFrame({"true_model": list("aabb"), "model": list("abab")}).assign(
        pair_accuracy=accuracy, pair_accuracy_se=error, p_clear=0.0
    )
    assert model_text.format_answer({"models": ["a", "b"]}, confusion)[0].endswith(expected)


def test_large_effect_is_recovered_and_stored(directory):
    result = seulab.ModelRecoveryResult.load(directory)
    assert result.get_matrix().to_dict() == {
        "m_1": {"m_1": 1, "m_1 + lapse": 0},
        "m_1 + lapse": {"m_1": 0, "m_1 + lapse": 1},
    }
    behind = result.scores.query("selected == 0")
    is_clear = -behind["difference"] > np.maximum(4, 2 * behind["difference_se"])
    assert behind["verdict"].tolist() == np.where(is_clear, "clear", "unclear").tolist()
    assert np.trace(result.get_matrix("p_clear")) == is_clear.sum() / 4 > 0
    assert (result.record["n_fits"], result.record["unit"]) == (16, "choice")
    answer = "Can this design tell the theories apart? Yes, provisionally."
    assert str(result).startswith(answer)
    assert re.findall("<p>(.*?)</p>", (directory / "report.html").read_text())[1] == answer


def test_scores_match_those_of_fit_on_the_same_choices(directory):
    study = ModelComparison.parse(STUDY).studies["m_1"]
    (replicate,) = simulate_replicates(study, [1])
    table = build_trial_table(study.design, 0, replicate.chosen)
    priors = STUDY["priors"] | {"lapse": str(study.priors.lapse)}
    fit = seulab.fit(table, model="m_1", priors=priors, compare="lapse", cores=1)
    scores = seulab.ModelRecoveryResult.load(directory).scores
    scores = scores.query("replicate == 1 and true_model == 'm_1'").set_index("model")
    # With two or three parameters the log-likelihood's SD is near 1, and its ESS is at least 400.
    tolerance = 4 * np.sqrt(2 / 400)
    expected = fit.comparison.set_index("model")["elpd"][LABELS]
    np.testing.assert_allclose(scores["elpd"], expected, atol=tolerance)


def test_only_a_verdict_that_unreliable_estimates_could_change_is_refitted(monkeypatch):
    def refit_units(validation, posterior_spec, score):
        assert select_problems(posterior_spec, validation.units < 3).problems.N == 3
        return ModelScore(score.elpd + score.error_bound, 0 * score.error_bound)

    monkeypatch.setattr(CrossValidation, "refit_units", refit_units)
    comparison, units = ModelComparison.parse(STUDY), np.arange(400)
    validation = CrossValidation(0 * units, units, "jax", comparison.study, 0, 1)
    for difference, error_bound, expected_difference, expected_verdict in (
        (2, 40, 2, "unclear"),
        (10, 1, 10, "clear"),
        (10, 40, 50, "clear"),
    ):
        scores = {
            LABELS[0]: ModelScore(np.zeros(400), np.zeros(400)),
            LABELS[1]: ModelScore(np.full(400, difference / 400), np.full(400, error_bound / 400)),
        }
        table, verdict = model_fitting._compare_scores(comparison, validation, scores)
        assert (table["elpd"].iloc[1], verdict) == (
            pytest.approx(expected_difference),
            expected_verdict,
        )


def test_weighting_truth_reaches_either_weighting_function_and_no_other_model():
    settings = {
        "model": "auto",
        "design": {"N": 10, "lotteries": "mixed"},
        "truth": {"weighting": 0.6},
    }
    comparison = ModelComparison.parse(settings | {"compare": "prelec_weighting,tk_weighting"})
    studies = comparison.studies.values()
    assert [study.truth_spec == study.spec for study in studies] == [True] * 3
    assert [study.truth.weighting for study in studies] == [None, 0.6, 0.6]
    entries = model_tables.build_comparison_record(comparison)["near_nested"]
    assert [(e["parameter"], e["probability"]) for e in entries] == [("loss_weighting", 0.341)]


def test_resumed_run_with_other_blocks_gives_the_same_tables(directory, tmp_path):
    path, output = tmp_path / "study.yaml", tmp_path / "out"
    path.write_text(yaml.dump({key: STUDY[key] for key in STUDY.keys() - {"compare"}}))
    arguments = ["recover", str(path), "--out", str(output), "--cores", "1", "--compare"]
    assert main([*arguments, "lapse", "--replicates", "1"]) == 0
    first_block = next(output.glob("blocks/*.npz"))
    modification_time = first_block.stat().st_mtime_ns
    assert main([*arguments, "lapse"]) == 0
    assert first_block.stat().st_mtime_ns == modification_time
    for name in ("scores.csv", "confusion.csv"):
        assert (output / name).read_text() == (directory / name).read_text()
    with pytest.raises(InputError, match="differ in compare"):
        seulab.recover(path, compare="lapse,m_2", out=output)
    shutil.rmtree(output / "blocks")
    with pytest.raises(InputError, match="holds 4 replicates"):
        seulab.recover(STUDY, replicates=2, out=output)


def test_sweep_concatenates_the_confusion_tables(directory, tmp_path):
    path, output = tmp_path / "study.yaml", tmp_path / "out"
    path.write_text(yaml.dump(STUDY | {"sweep": {"design.N": [400]}}))
    shutil.copytree(directory, output / "N-400")
    (output / "conditions.json").write_text("{}")
    assert main(["recover", str(path), "--out", str(output), "--cores", "1"]) == 0
    assert pd.read_csv(output / "confusion.csv")["condition"].tolist() == ["N-400"] * 4


def test_failed_fit_omits_its_replicate_and_is_reported(directory):
    scores = ReplicateScores.load(next(directory.glob("blocks/*.npz")))
    status = scores.fit_status.astype(object)
    status[0, 0, 1], scores.elpd[0, 0, 1] = "failed", np.nan
    scores = scores._replace(fit_status=status)
    confusion = model_tables.tabulate_model_recovery(LABELS, scores)["confusion.csv"]
    assert confusion["n_failed"].tolist() == [0, 1, 0, 0]
    assert confusion["p_selected"].tolist() == [1, 0, 0, 1]
    record = seulab.ModelRecoveryResult.load(directory).record | model_tables.count_fits(scores)
    assert "use the 3 replicates with no failed fit" in model_text.format_status(record)[-1]


@pytest.mark.parametrize(
    ("lapse", "expected"),
    [(None, ["66%"]), ("logit-normal(-2, 0.5)", []), (0.01, [])],
)
def test_warning_names_a_truth_that_is_often_near_its_nested_value(lapse, expected):
    comparison = ModelComparison.parse(STUDY | {"truth": {"lapse": lapse}})
    warnings = model_text.format_truth_warnings(model_tables.build_comparison_record(comparison))
    assert re.findall(r"puts (\d+%) between 0 and 0.02", "".join(warnings)) == expected


def test_pipeline_stores_the_same_result_for_a_page(directory, tmp_path):
    (tmp_path / "config").mkdir()
    path = tmp_path / "config/lapses.yaml"
    path.write_text(yaml.dump(STUDY))
    (chunk_name,) = Project(tmp_path).chunks
    fit_chunk(Project(tmp_path), chunk_name, str(tmp_path / "log"), 1)
    publish_result(Project(tmp_path), "lapses/main", str(tmp_path / "log"), 1)
    stored = StudyResults(Project(tmp_path), "lapses")["main"]
    expected = seulab.ModelRecoveryResult.load(directory)
    pd.testing.assert_frame_equal(stored.confusion, expected.confusion, rtol=1e-4)
    assert stored.get_model_metric("p_selected", "m_1 + lapse") == (1, 0.2)
    np.testing.assert_allclose(stored.table["elpd"], expected.scores["elpd"], rtol=2**-11)
    figure = plot_selection_curves({400: stored.confusion}, "Choices")
    assert figure.axes[0].get_legend_handles_labels()[1] == LABELS
    for changes in ({"replicates": 5}, {"truth": {"lapse": 0.2}}, {"compare": "lapse,m_2"}):
        path.write_text(yaml.dump(STUDY | changes))
        project = Project(tmp_path)
        assert not project.is_current(project.results["lapses/main"])
