"""Fits to public data sets, against reference values. Tests skip if their data are absent."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import log_expit, softmax

import seulab
from analysis.case_studies import language_models, people
from analysis.case_studies.results import load_case_study
from seulab.data.readers.dispatch import read_choices
from seulab.data.readers.options import ReaderOptions
from seulab.errors import SeulabError


def list_file_cases(engine):
    """Return a test case per data file. For Stan, all but one are marked slow."""
    return [
        pytest.param(engine, row, marks=[pytest.mark.slow] * (engine == "stan" and row != 4))
        for row in range(10)
    ]


@pytest.mark.parametrize(("engine", "row"), list_file_cases("jax") + list_file_cases("stan"))
def test_fit_matches_published_language_model_quantiles(real_data, engine, row):
    data_directory = real_data / "llm_choices"
    published = pd.read_csv(data_directory / "published_alpha.csv").iloc[row]
    prior = f"lognormal({published.alpha_prior_mu}, {published.alpha_prior_sigma})"
    result = seulab.fit(
        data_directory / published.file, model="m_0", priors={"alpha": prior}, engine=engine
    )
    assert result.converged, result.record["reason"]
    quantiles = ["q05", "q50", "q95"]
    np.testing.assert_allclose(
        result.summary.loc[0, quantiles].tolist(), published[quantiles].tolist(), rtol=0.07
    )
    assert "The features can fit anything" in str(result)


def test_language_model_table_has_the_choices_of_the_stan_data(real_data):
    def get_chosen_features(data):
        problems = data.problems
        return problems.features[problems.members[problems.starts + data.chosen]]

    directory = real_data / "llm_choices" / "gpt4o_ellsberg_study"
    paths = [language_models.get_data_path(directory, t) for t in language_models.TEMPERATURES]
    expected = [get_chosen_features(read_choices(path, ReaderOptions())) for path in paths]
    data = read_choices(language_models.read_study_table(directory), ReaderOptions(consequences=4))
    np.testing.assert_allclose(get_chosen_features(data), np.concatenate(expected))


def test_fit_pooled_risk_matches_maximum_likelihood(real_data):
    # The reference values read sub-1001's sure $7 as $5, and exclude only sub-1003's file.
    paths = sorted((real_data / "risk_ambiguity").glob("sub-*_beh.tsv"))
    trials = people.read_trials(path for path in paths if not path.name.startswith("sub-1003_"))
    result = people.fit_pooled_risk(trials)
    assert result.record["n_choices"] == 2624
    summary = result.summary.set_index("parameter")

    # The exact posterior, on a grid, from the raw trials.
    trials = trials.query("risk and response != 'No_resp'")
    sign = np.where((trials.response == "['f']") == (trials.left == 1), 1, -1)
    alpha, delta = np.meshgrid(np.linspace(7, 12, 61), np.linspace(0.51, 0.6, 61))
    logit = alpha[..., None] * (trials.known.to_numpy(float) / 100 - delta[..., None])
    weights = softmax(
        log_expit(sign * logit).sum(axis=2) + stats.lognorm.logpdf(alpha, 2, 0, np.e**2)
    )

    for name, grid, estimate, precision in (
        ("alpha", alpha, 9.13, 0.01),
        ("delta[1]", delta, 0.556, 0.001),
    ):
        row = summary.loc[name]
        assert row["mean"] == pytest.approx(
            estimate, abs=precision + 4 * row.sd / row.ess_bulk**0.5
        )
        sd = np.cov(grid.ravel(), aweights=weights.ravel(), ddof=0) ** 0.5
        assert row.sd == pytest.approx(sd, rel=4 / (2 * row.ess_tail) ** 0.5)
    assert result.posterior["posterior"].log_lik.max() == pytest.approx(-911.86, abs=0.02)
    assert "decision maker" in str(result)


def write_prize_file(directory, subject, task, **columns):
    path = directory / f"sub-{subject}_task-{task}_beh.tsv"
    pd.DataFrame(columns).to_csv(path, sep="\t", index=False)
    return path


def test_partition_files_selects_by_prize_columns(tmp_path):
    # In the real data, files with the first two names have other prizes.
    expected_included = [
        write_prize_file(tmp_path, 1001, "ambiguity", Money=[13, 13]),
        write_prize_file(tmp_path, 1003, "risk", Lot_mon=[13.0, 13.0], Sure_mon=[5, 5]),
    ]
    expected_excluded = [
        write_prize_file(tmp_path, 1, "risk", Lot_mon=[13, 13], Sure_mon=[7, 7]),
        write_prize_file(tmp_path, 2, "risk", Lot_mon=[8, 8], Sure_mon=[5, 5]),
        write_prize_file(tmp_path, 3, "risk", Lot_mon=[5, 5], Sure_mon=[13, 13]),
        write_prize_file(tmp_path, 4, "risk", Lot_mon=[13, 13], Sure_mon=[5, 7]),
        write_prize_file(tmp_path, 5, "risk", Lot_mon=[13, None], Sure_mon=[5, 5]),
        write_prize_file(tmp_path, 6, "ambiguity", Money=[13, 8]),
    ]
    assert people.partition_files(tmp_path) == (expected_included, expected_excluded)


@pytest.mark.parametrize(
    ("task", "columns", "message"),
    [
        ("risk", {"Lot_mon": [13]}, "missing prize columns: Sure_mon"),
        ("practice", {"Money": [13]}, "the task is 'practice'"),
        ("ambiguity", {"Money": [8]}, "no sub-.* file has the prizes"),
    ],
)
def test_partition_files_rejects_unusable_files(tmp_path, task, columns, message):
    write_prize_file(tmp_path, 1, task, **columns)
    with pytest.raises(SeulabError, match=message):
        people.partition_files(tmp_path)


def test_people_case_study_excludes_files_with_other_prizes(real_data):
    included, excluded = people.partition_files(real_data / "risk_ambiguity")
    assert [path.name for path in excluded] == [
        "sub-1001_task-ambiguity_beh.tsv",
        "sub-1001_task-risk_beh.tsv",
        "sub-1003_task-risk_beh.tsv",
    ]
    tables, fits = load_case_study("people", Path(__file__).parents[1])
    assert tables["file_counts"].to_dict("records") == [
        {"included": len(included), "excluded": len(excluded)}
    ]
    answered = people.read_trials(included).query("response != 'No_resp'")
    assert [fit["n_choices"] for fit in fits] == [answered.risk.sum(), len(answered)]
    assert set(tables["subjects"].name) == set(answered.subject)


def test_fit_reports_lottery_menus_as_unidentified(real_data):
    result = seulab.fit(real_data / "lottery_menus" / "choices.csv", model="m_1")
    assert result.converged, result.record["reason"]
    assert (
        "Not identified: α and δ. The differences between lotteries on a menu have rank 3"
        in str(result)
    )
