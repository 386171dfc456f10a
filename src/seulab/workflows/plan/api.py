"""The public function `plan`.

The imports are lazy, so an invalid study or target is reported before pandas loads. The
annotations that name them are quoted, since `reject_unknown_keywords` reads the signature.
"""

from pathlib import Path
from typing import Literal

from seulab.errors import InputError
from seulab.inference.options import EngineName
from seulab.planning.targets import Target
from seulab.settings import reject_unknown_keywords
from seulab.studies.study import Study
from seulab.studies.study_file import StudySource, resolve_study
from seulab.workflows.keywords import drop_unset_keywords
lazy from seulab.workflows.fit.result import FitResult
lazy from seulab.workflows.plan.result import PlanResult
lazy from seulab.workflows.plan.runner import run_plan


@reject_unknown_keywords
def plan(
    study: StudySource | Study | None = None,
    *,
    pilot: str | Path | FitResult | None = None,
    parameter: str | None = None,
    width: float | None = None,
    ratio: float | None = None,
    effect: float | None = None,
    distinguish: str | None = None,
    power: float | None = None,
    level: float | None = None,
    within: bool | None = None,
    vary: Literal["problems", "subjects"] | None = None,
    most: int | None = None,
    replicates: int | None = None,
    engine: EngineName | None = None,
    out: str | Path | None = None,
    cores: int | None = None,
    progress: bool = True,
) -> "PlanResult":  # noqa: UP037
    """Find how many problems, or subjects, a study needs to reach a target.

    The target is one of: `parameter` with `width`; `ratio`; `parameter` with `effect`; or
    `distinguish`. All but the first take a `power`.

    Parameters
    ----------
    study : str, Path, dict or DataFrame, optional
        The path of a study file with one condition, or its settings; or a table of trials.
        Default: the model and the trials of `pilot`.
    pilot : str, Path or FitResult, optional
        A fit, or its directory. The simulated subjects come from its population, with its
        uncertainty.
    parameter : str, optional
        For `width`, a parameter such as "log_alpha", "delta", "curvature" or "sigma", or an effect
        as "PARAMETER:TERM". For `effect`, a parameter, with a term unless it is the condition.
    width : float, optional
        The target for the mean width of the interval of `parameter`.
    ratio : float, optional
        The ratio of alpha between two conditions that the study should detect.
    effect : float, optional
        The effect that the study should detect, on the scale of a fit's `effects`.
    distinguish : str, optional
        A component, such as "prelec_weighting". The subjects have it, and the study should show
        that by leave-one-out cross-validation.
    power : float, optional
        The target for the probability of detection. Default: 0.8.
    level : float, optional
        The probability of the intervals. Default: 0.9.
    within : bool, optional
        Whether each subject meets both conditions. Default: as in the design.
    vary : {"problems", "subjects"}, optional
        What the size counts: problems per subject, or subjects per condition. Default: subjects
        if `pilot` has several, and otherwise problems.
    most : int, optional
        The maximum size. Default: 2000 problems, or 100 subjects.
    replicates : int, optional
        The maximum number of fits at one size. Default: the study's, or 1000.
    engine : {"jax", "stan"}, optional
        The sampling engine. Default: the study's.
    out : str or Path, optional
        The output directory for the plan, its report and its checkpoints. By default nothing is
        retained.
    cores : int, optional
        The number of cores. Default: all available.
    progress : bool, default True
        Whether to show progress bars.

    Returns
    -------
    PlanResult
        The size, its design and the `fit_command` for which it holds. The size and the design
        are None if the target is out of reach.

    Raises
    ------
    InputError
        If the study or the target is invalid, or `out` holds other results.

    Examples
    --------
    >>> print(plan("study.yaml", parameter="delta", width=0.2))  # doctest: +SKIP
    >>> plan(pilot="fit", ratio=1.5, within=True, out="plan").size  # doctest: +SKIP
    """
    keywords = drop_unset_keywords(
        parameter=parameter,
        width=width,
        ratio=ratio,
        effect=effect,
        distinguish=distinguish,
        power=power,
        level=level,
        within=within,
        vary=vary,
        most=most,
    )
    target = Target.parse(keywords)
    if study is None and pilot is None:
        raise InputError("give a study or a pilot, or both")
    overrides = drop_unset_keywords(pilot=pilot, replicates=replicates, engine=engine)
    if isinstance(pilot, str | Path):  # It is not relative to the study file.
        overrides["pilot"] = Path(pilot)
    source = {} if study is None else study
    study = resolve_study(source, overrides)
    if study.pilot and study.design is study.pilot.design and not study.formula:
        overrides |= {"pilot": study.pilot, "formula": study.pilot.settings.get("formula", [])}
        study = resolve_study(source, overrides)  # The pilot's trials have those variables.
    if study.pilot and study.pilot.fit_record["n_subjects"] > 1 and not study.pools_cells:
        target = Target.parse({"vary": "subjects"} | keywords)
    return run_plan(study, target, None if out is None else Path(out), cores, progress=progress)
