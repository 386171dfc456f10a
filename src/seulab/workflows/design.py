"""The public functions that design a study: `optimize`, `alpha_prior` and `trial_list`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

lazy import pandas as pd

from seulab.data.study_design import StudyDesign
from seulab.errors import InputError
from seulab.runtime import workers
from seulab.studies.study import Study
from seulab.studies.study_file import resolve_study
lazy from seulab.planning.elicitation import elicit_sensitivity_priors
lazy from seulab.planning.optimization import optimize_design, parse_targets
lazy from seulab.planning.resizing import convert_to_hierarchical
lazy from seulab.planning.subjects import replicate_subjects
lazy from seulab.planning.trials import build_trial_table, simulate_answers, validate_subject_count


def optimize(
    study: str | Path | dict[str, Any] | Study,
    target: str | Sequence[str],
    *,
    cores: int | None = None,
) -> StudyDesign:
    """Choose the menus that are most informative about one or more parameters.

    Parameters
    ----------
    study : str, Path or dict
        The path of a study file with one condition, or its settings. It must have one
        cell and no formula.
    target : str or sequence of str
        The parameters whose joint posterior precision is maximised: any of "alpha", "delta",
        "curvature", "loss_aversion", "ambiguity_aversion", "weighting", "loss_weighting" and
        "lapse" that the study's model estimates.
    cores : int, optional
        The number of cores. Default: all available.

    Returns
    -------
    StudyDesign
        A design with the study's problem counts, within its menu sizes.

    Examples
    --------
    >>> optimize("study.yaml", "delta").save("design.json")  # doctest: +SKIP
    """
    study = resolve_study(study)
    parse_targets(study, target)
    return workers.run_in_worker(workers.get_core_count(cores), optimize_design, study, target)


def alpha_prior(
    study: str | Path | dict[str, Any] | Study, low: float, high: float, *, cores: int | None = None
) -> dict[str, str]:
    """Derive priors on sensitivity from a range for the probability of a best choice.

    Parameters
    ----------
    study : str, Path or dict
        The path of a study file with one condition, or its settings.
    low, high : float
        The probability of choosing a menu's best alternative, at the prior's 5% and 95%
        quantiles. If both exceed 1, they are percentages.
    cores : int, optional
        The number of cores. Default: all available.

    Returns
    -------
    dict
        Entries for the study's `priors`, under the keys that its model takes.

    Examples
    --------
    >>> alpha_prior("study.yaml", 0.6, 0.9)  # doctest: +SKIP
    {'alpha': 'lognormal(2.4, 0.63)'}
    """
    study = resolve_study(study)
    if min(low, high) > 1:
        low, high = low / 100, high / 100
    return workers.run_in_worker(
        workers.get_core_count(cores), elicit_sensitivity_priors, study, low, high
    )


def trial_list(
    source: StudyDesign | str | Path | dict[str, Any] | Study,
    *,
    seed: int = 0,
    subjects: int | None = None,
    simulate: bool = False,
) -> pd.DataFrame:
    """List a design's trials, in counterbalanced order and positions.

    Parameters
    ----------
    source : StudyDesign, str, Path or dict
        A design, the path of a design (``.json``) or of a study file, or a study's settings.
    seed : int, default 0
        The seed of the trial order and the positions.
    subjects : int, optional
        The number of subjects for whom to repeat a design with one cell.
    simulate : bool, default False
        Whether to fill `chosen` with choices simulated from the study, under the study's seed
        and in the table's order and positions.

    Returns
    -------
    DataFrame
        The long table that `fit` reads, with the further columns `trial` and `position`.

    Examples
    --------
    >>> trials = trial_list(StudyDesign(N=10, K=3, S=5), seed=7, subjects=2)
    >>> trials.groupby("subject")["trial"].max().tolist()
    [10, 10]
    """
    if seed < 0:
        raise InputError(f"seed should not be negative, got {seed}")
    if isinstance(source, str | Path) and Path(source).suffix.lower() == ".json":
        source = StudyDesign.load(source)
    if isinstance(source, StudyDesign):
        study, design = None, source
    else:
        study = resolve_study(source)
        design = study.design
    if subjects is not None:
        validate_subject_count(design, subjects)
        design = replicate_subjects(design, subjects)
    if not simulate:
        return build_trial_table(design, seed)
    if study is None:
        raise InputError("simulate needs a study file, since a design has no model or truths")
    if design.cell_count > study.design.cell_count and not study.pools_cells:
        # The subjects are the cells of one replicate. Nothing is sampled, so the fewest draws
        # keep the limit on a fit's memory from applying.
        settings = convert_to_hierarchical(study, study.to_settings()) | {"chains": 4, "draws": 250}
        study = Study.parse(settings | {"design": design})
    chosen = workers.run_in_worker(workers.get_core_count(), simulate_answers, study, design, seed)
    return build_trial_table(design, seed, chosen)
