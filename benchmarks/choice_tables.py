"""The tables of choices that the benchmarks simulate or read."""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from seulab import StudyDesign, trial_list
from seulab.data.problems import Problems

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT))
from analysis.case_studies.language_models import read_study_table  # noqa: E402


def get_data_path(name: str) -> Path:
    if "SEULAB_DATA" not in os.environ:
        sys.exit(f"{name} needs SEULAB_DATA, the directory of the public data sets")
    return Path(os.environ["SEULAB_DATA"], name)


def build_language_model_table(study: str) -> pd.DataFrame:
    return read_study_table(get_data_path("llm_choices") / study)


def simulate_study(study: dict) -> pd.DataFrame:
    return trial_list({"seed": 1} | study, simulate=True)


def simulate_distinct_pairs(menu_count: int) -> pd.DataFrame:
    """Return binary choices in which no alternative occurs twice."""
    features = np.random.default_rng(0).normal(size=(2 * menu_count, 5))
    sizes = np.full(menu_count, 2)
    problems = Problems(features, np.zeros((0, 3)), np.arange(2 * menu_count), sizes, 0 * sizes)
    return simulate_study({"design": StudyDesign.from_problems(problems), "truth": {"alpha": 10}})


def simulate_choices(table: pd.DataFrame, logits: np.ndarray, rng) -> pd.DataFrame:
    """Add the column `chosen` by the Gumbel-max trick. `problem` is unique over the table."""
    scores = pd.Series(logits + rng.gumbel(size=len(table)))
    return table.assign(chosen=(scores == scores.groupby(table.problem).transform("max")) * 1)


def build_risky_table(
    subject_count: int, condition_count: int, trial_count: int, max_menu_size: int = 2
) -> pd.DataFrame:
    """Return choices among lotteries, on the same `trial_count` menus in every cell.

    Subjects differ in alpha and in utility. Each condition multiplies alpha by 1.3.
    """
    rng = np.random.default_rng(0)
    sizes = rng.integers(2, max_menu_size + 1, trial_count)
    lotteries = rng.multinomial(100, rng.dirichlet(np.ones(3), sizes.sum())) / 100
    cell, row = np.indices((subject_count * condition_count, len(lotteries))).reshape(2, -1)
    subject, condition = np.divmod(cell, condition_count)
    problem = cell * trial_count + np.arange(trial_count).repeat(sizes)[row]
    table = pd.DataFrame(lotteries[row], columns=["p1", "p2", "p3"])
    table = table.assign(subject=subject, problem=problem)
    if condition_count > 1:
        table["condition"] = condition
    alpha = rng.lognormal(np.log(12), 0.5, subject_count)[subject] * 1.3**condition
    utility = expit(rng.normal(0.4, 0.5, subject_count))[subject]
    return simulate_choices(table, alpha * (table.p2 * utility + table.p3), rng)


def build_panel_table(
    subject_count: int = 360, trial_count: int = 12, feature_count: int = 6
) -> pd.DataFrame:
    """Return a survey panel: pairs of random profiles, with three levels of each feature."""
    rng = np.random.default_rng(0)
    problem = np.arange(subject_count * trial_count).repeat(2)
    subject = problem // trial_count
    features = rng.integers(-1, 2, (len(problem), feature_count))
    weights = rng.normal(rng.normal(0, 0.5, feature_count), 0.25, (subject_count, feature_count))
    alpha = rng.lognormal(np.log(6), 0.4, subject_count)
    table = pd.DataFrame(features).rename(columns=lambda index: f"w{index + 1}")
    logits = alpha[subject] * expit((features * weights[subject]).sum(axis=1))
    return simulate_choices(table.assign(subject=subject, problem=problem), logits, rng)
