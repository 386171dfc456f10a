"""The comparisons of adaptive trials with random, optimised and published lists."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analysis.adaptive_trials.subjects import SEED, SimulatedSubject
from analysis.case_studies import two_outcome_gambles
from analysis.case_studies.sources import SOURCES, fetch_dataset
from analysis.simulation_store import Simulation
from seulab import versions
from seulab.data.study_design import StudyDesign
from seulab.inference.summary import QUANTILES
from seulab.model.builder import FitSettings, build_model
from seulab.model.table_reading import read_model_choices
from seulab.planning.adaptive.builder import build_adaptive_design
from seulab.planning.adaptive.procedure import PROCEDURE_VERSION
from seulab.planning.optimization import optimize_design
from seulab.site.results import find_project
from seulab.studies.study import Study
from seulab.workflows.adaptive import tables
lazy from seulab.inference.protocol import Dataset
lazy from seulab.inference.retries import fit_datasets
lazy from seulab.model.samplers import build_sampler

UTILITY_STUDY: dict[str, Any] = {
    "model": "m_1",
    "design": {"N": 40, "K": 4, "S": 30},
    "priors": {"alpha": "lognormal(2.3, 0.4)"},
}
#: The prior on alpha is centred on the estimate for the people who answered the published list.
GAMBLE_STUDY: dict[str, Any] = {
    "model": "m_1",
    "include": ["power_utility", "tk_weighting"],
    "design": {"N": 138, "lotteries": ["gains", "losses", "mixed"], "max_amount": 1000},
    "priors": {"alpha": "lognormal(3.2, 0.5)"},
}
#: With lapses, position bias and correlated repeats, and the wide priors of `fit`.
DEFAULT_STUDY: dict[str, Any] = {
    "model": "auto",
    "design": {"N": 40, "lotteries": ["gains", "mixed"]},
}
PREFERENCES = tuple(two_outcome_gambles.PREFERENCES)
_GAMBLE_NAMES = tuple(f"log_{name}" for name in ("alpha", *PREFERENCES))
_DEFAULT_NAMES = (
    *("log_alpha", "curvature", "loss_aversion"),
    *("position_bias", "lapse", "repeat_correlation", "log_lik"),
)
#: This many subjects share a design, which another seed then generates or optimises anew.
_SUBJECTS_PER_DESIGN = 50


class Arm(NamedTuple):
    """One way to choose trials, on one task."""

    study: dict[str, Any]
    #: Where the candidates come from: "generated", or a key of `_LIST_BUILDERS`.
    source: str
    #: Whether trials are adaptive. Otherwise the list is shown in order.
    is_adaptive: bool
    targets: tuple[str, ...]
    trial_counts: tuple[int, ...]
    scored_names: tuple[str, ...]
    replicate_count: int


def _build_utility_arm(source: str, *trial_counts: int) -> Arm:
    is_adaptive = source == "generated"
    return Arm(UTILITY_STUDY, source, is_adaptive, ("delta",), trial_counts, ("delta",), 100)


ARMS = {
    "utility_adaptive": _build_utility_arm("generated", 10, 15, 40),
    "utility_optimized": _build_utility_arm("optimized", 40),
    "utility_random": _build_utility_arm("random", 40, 160),
    "gambles_list": Arm(GAMBLE_STUDY, "published", False, (), (138,), _GAMBLE_NAMES, 300),
    "gambles_preferences": Arm(
        GAMBLE_STUDY, "generated", True, PREFERENCES, (23, 35), _GAMBLE_NAMES, 300
    ),
    "gambles_list_candidates": Arm(
        GAMBLE_STUDY, "published", True, PREFERENCES, (23,), _GAMBLE_NAMES, 50
    ),
    "gambles_alpha": Arm(GAMBLE_STUDY, "generated", True, ("alpha",), (69, 92), ("log_alpha",), 50),
    "calibration": Arm(DEFAULT_STUDY, "generated", True, (), (10, 40, 200), _DEFAULT_NAMES, 100),
}
#: The subjects of this arm whose choices are also given to the sampler of `fit`.
_AGREEMENT_ARM = ARMS["calibration"]._replace(replicate_count=2)


def list_simulations() -> list[Simulation]:
    """Return a simulation for each arm, and the comparison with `fit`."""
    entries = [(name, arm, simulate_arm) for name, arm in ARMS.items()]
    return [
        Simulation(
            name,
            _describe_arm(arm),
            partial(compute_rows, arm),
            arm.replicate_count,
            _SUBJECTS_PER_DESIGN,
            replicate_cost=max(arm.trial_counts),
        )
        for name, arm, compute_rows in (*entries, ("agreement", _AGREEMENT_ARM, compare_with_fit))
    ]


def simulate_arm(arm: Arm, replicates: range) -> pd.DataFrame:
    """Return the scores of each subject's posterior, after each number of trials."""
    rows = []
    for subject, menus in _list_subjects(arm, replicates):
        for state in subject.answer_trials(arm.trial_counts, menus):
            rows += subject.score_posterior(state, arm.scored_names)
    return pd.DataFrame(rows)


def compare_with_fit(arm: Arm, replicates: range) -> pd.DataFrame:
    """Return, for each quantile in a summary, the fraction of `fit`'s draws that are below it."""
    rows = []
    for subject, _ in _list_subjects(arm, replicates):
        for state in subject.answer_trials(arm.trial_counts):
            settings = FitSettings.parse(tables.build_fit_options(state))
            choices = tables.tabulate_choices(tables.tabulate_pool(state.design), state)
            _, data, model = build_model(read_model_choices(choices, settings), settings)
            dataset = Dataset(model.count_choices(data.chosen), settings.seed, 0)
            sampler = build_sampler(settings.engine, model, settings)
            ((_, fit),) = fit_datasets(sampler, [dataset], model.parameter_index)
            assert fit.draws is not None, fit.reason
            assert fit.summary is not None
            summary = tables.tabulate_summary(state)
            assert summary["parameter"].tolist() == model.parameter_index.names
            draws = fit.draws.reshape(len(fit.draws), -1)
            rows += [
                {
                    "replicate": subject.replicate,
                    "trials": state.trial_count,
                    "parameter": name,
                    "probability": probability,
                    "fit_probability": (draws[row] < summary[column][row]).mean(),
                    "fit_ess": (fit.summary.ess_bulk if column == "q50" else fit.summary.ess_tail)[
                        row
                    ],
                    "status": fit.status,
                }
                for row, name in enumerate(summary["parameter"])
                for column, probability in zip(("q05", "q50", "q95"), QUANTILES, strict=True)
                if name != "alpha"
            ]
    return pd.DataFrame(rows)


def _list_subjects(
    arm: Arm, replicates: range
) -> list[tuple[SimulatedSubject, list[list[int]] | None]]:
    """Return the subjects of one chunk, each with their list unless trials are adaptive."""

    def build_study(seed: int) -> Study:
        if arm.source == "generated":
            return Study.parse(arm.study | {"seed": seed})
        sizes = arm.study["design"] | {"N": max(arm.trial_counts)}
        study = Study.parse(arm.study | {"design": sizes, "seed": seed})
        return Study.parse(arm.study | {"design": _LIST_BUILDERS[arm.source](study, arm.targets)})

    subjects = []
    for replicate in replicates:
        if arm.source == "random" or replicate == replicates[0]:
            study = build_study(SEED + replicate)
            design = build_adaptive_design(study, arm.targets)
        # The published list has identical lotteries, which the candidates merge.
        menus = (design.candidates if arm.source == "published" else study.design).menus
        subjects.append((SimulatedSubject(design, replicate), None if arm.is_adaptive else menus))
    return subjects


def _read_published_list() -> StudyDesign:
    """Return the 138 problems of Glöckner and Pachur (2012), which are not in this repository."""
    directory = fetch_dataset("two_outcome_gambles", find_project().directory / "work" / "data")
    trials = two_outcome_gambles.read_trials(directory).drop_duplicates("gamble_no")
    amounts, probabilities = (
        trials[[f"{prefix}{number}" for number in (1, 2, 3, 4)]].to_numpy(float).reshape(-1, 2)
        for prefix in "op"
    )
    lotteries = [{"x": [*x], "p": [*p]} for x, p in zip(amounts, probabilities, strict=True)]
    menus = np.arange(1, len(lotteries) + 1).reshape(-1, 2).tolist()
    return StudyDesign(lotteries=lotteries, menus=menus)


_LIST_BUILDERS: dict[str, Callable[[Study, Sequence[str]], StudyDesign]] = {
    "random": lambda study, _: StudyDesign.from_problems(study.design),
    "optimized": optimize_design,
    "published": lambda *_: _read_published_list(),
}


def _describe_arm(arm: Arm) -> dict[str, Any]:
    study = Study.parse(arm.study)
    return arm._asdict() | {
        "priors": study.to_record()["priors"],
        "data": SOURCES["two_outcome_gambles"].url if arm.source == "published" else None,
        "seed": SEED,
        "procedure_version": PROCEDURE_VERSION,
        "optimization_version": versions.TASK_VERSIONS["optimization"],
    }
