"""The harness of the page "Are the defaults safe?": its generator, its keys and its store."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from posteriors import FALSE_ALARM
from scipy import optimize, stats
from scipy.special import expit, log_expit

from analysis import simulation_store
from analysis.replicate_fitting import replace_choices
from analysis.safe_defaults import oracles, simulations
from analysis.safe_defaults.generation import Design, Scenario
from analysis.safe_defaults.scenarios import SCENARIOS
from analysis.simulation_store import Simulation
from seulab.errors import SeulabError
from seulab.model.builder import FitSettings

REPLICATE_COUNT = 2000


def assert_mean(values, expected):
    """Compare the mean over replicates, the first axis, with `expected` in every entry."""
    z = (values.mean(axis=0) - expected) / stats.sem(values)
    assert np.abs(z).max() < stats.norm.isf(FALSE_ALARM / 2 / np.size(z))


@pytest.mark.parametrize("rho", [0, 0.5, 1])
def test_urn_keeps_the_marginal_probability_and_has_the_stated_correlation(rho):
    scenario = Scenario(Design(5, 15), alpha=4, repeat_correlation=rho)
    choices = np.array([scenario.simulate_choices(number) for number in range(REPLICATE_COUNT)])
    p = expit(4 * scenario.compute_utility_differences())
    assert_mean(choices, p)
    residuals = (choices - p) / np.sqrt(p * (1 - p))
    assert_mean(residuals[:, :5] * residuals[:, 10:], rho)


def test_table_has_the_position_bonus_and_lapses_of_its_scenario():
    design = Design(8, 8, has_positions=True)
    scenario = Scenario(design, position_bonus=1.5, lapse_rate=0.3)
    choices = np.array([scenario.simulate_choices(number) for number in range(REPLICATE_COUNT)])
    table = design.build_table(choices[0])
    logits = (12 * (0.6 * table.p2 + table.p3) + 1.5 * (table.position == 1)).to_numpy()
    assert_mean(choices, 0.7 * expit(logits[::2] - logits[1::2]) + 0.15)
    assert table.chosen[::2].tolist() == choices[0].tolist()


def test_marginal_alpha_solves_the_score_equation_of_the_simulated_choices():
    assert oracles.compute_marginal_alpha(SCENARIOS["repeats"]) == pytest.approx(12)
    scenario = SCENARIOS["shocks"]
    choices = np.array([scenario.simulate_choices(number) for number in range(REPLICATE_COUNT)])
    # The middle utility is all but unchanged by the shocks, so the score is taken at its truth.
    differences = scenario.compute_utility_differences()
    residuals = choices - expit(oracles.compute_marginal_alpha(scenario) * differences)
    assert_mean(residuals @ differences, 0)


def test_paired_t_statistics_match_a_direct_optimization():
    scenario = SCENARIOS["paired"]
    signs = 2 * scenario.simulate_choices(0) - 1
    log_alphas = [
        optimize.minimize_scalar(
            lambda x, cell=cell: (x - 2) ** 2 / 8 - log_expit(np.exp(x) * cell).sum(),
            bounds=(-3, 8),
        ).x
        for cell in (signs * scenario.compute_utility_differences()).reshape(32, 60)
    ]
    first, *later = np.round(np.reshape(log_alphas, (8, 4)).T / 0.02) * 0.02  # The oracle's grid.
    expected = [stats.ttest_rel(row, first).statistic for row in later]
    np.testing.assert_allclose(oracles.compute_paired_t_statistics(scenario, 1)[0], expected)


@pytest.mark.parametrize("name", SCENARIOS)
def test_replicates_of_a_scenario_share_one_posterior(name):
    settings = simulations.select_settings(SCENARIOS[name], "default")
    first, second = (
        simulations.build_replicate_model(SCENARIOS[name], settings, i) for i in (0, 1)
    )
    assert first.data.problems.digest == second.data.problems.digest
    np.testing.assert_array_equal(first.data.table_rows, second.data.table_rows)
    assert (first.data.chosen != second.data.chosen).any()
    replaced = replace_choices(first, SCENARIOS[name].simulate_table(1))
    np.testing.assert_array_equal(replaced.data.chosen, second.data.chosen)


def test_key_changes_with_the_scenario_a_term_or_a_prior():
    scenario = SCENARIOS["lapses"]
    cases = [
        (scenario, {}),
        (replace(scenario, lapse_rate=0.0501), {}),
        (scenario, {"exclude": "lapse"}),
        (scenario, {"priors": {"alpha": "lognormal(2, 1)"}}),
    ]
    settings = [simulations.describe_fits(s, FitSettings.parse(options)) for s, options in cases]
    assert len({str(entry) for entry in settings}) == len(cases)


def test_store_resumes_from_checkpoints_and_rejects_stale_results(tmp_path, monkeypatch):
    def compute_rows(log_path, replicates):
        if replicates.start and not log_path.with_suffix(".enabled").exists():
            raise SeulabError("interrupted")
        with log_path.open("a") as log:
            log.write(f"{replicates.start} ")
        return pd.DataFrame({"replicate": replicates})

    (tmp_path / "_quarto.yml").touch()
    log_path = tmp_path / "chunks.log"
    study = [Simulation("first", {"size": 1}, partial(compute_rows, log_path), 5, chunk_size=2)]
    monkeypatch.setattr(simulation_store, "list_simulations", lambda _: study)
    with pytest.raises(SeulabError, match="interrupted"):
        simulation_store.update_study(tmp_path, "example", 1)
    log_path.with_suffix(".enabled").touch()
    for _ in range(2):
        simulation_store.update_study(tmp_path, "example", 1)
    assert log_path.read_text() == "0 2 4 "
    table = simulation_store.load_study("example", tmp_path)["first"]
    assert table.replicate.tolist() == [0, 1, 2, 3, 4]

    study[0] = replace(study[0], settings={"size": 2})
    with pytest.raises(SeulabError, match=r"out of date: first\. Run: \./run snakemake example"):
        simulation_store.load_study("example", tmp_path)
    with pytest.raises(SeulabError, match="'second' matches none of first"):
        simulation_store.update_study(tmp_path, "example", 1, ["second"])


def test_store_starts_every_simulation_before_any_second_chunk(tmp_path, monkeypatch):
    def compute_rows(name, replicates):
        with (tmp_path / "chunks.log").open("a") as log:
            log.write(f"{name}{replicates.start} ")
        return pd.DataFrame({"replicate": replicates})

    study = [
        Simulation(name, {}, partial(compute_rows, name), 4, chunk_size=2, replicate_cost=cost)
        for name, cost in {"short": 1, "long": 5}.items()
    ]
    monkeypatch.setattr(simulation_store, "list_simulations", lambda _: study)
    simulation_store.update_study(tmp_path, "example", 1)
    assert (tmp_path / "chunks.log").read_text() == "long0 short0 long2 short2 "
    assert all(s.is_stored_in(tmp_path / "results/simulations/example" / s.name) for s in study)
