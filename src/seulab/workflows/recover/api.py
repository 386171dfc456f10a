"""`recover` and `ParameterRecovery`: simulate choices from known truths, and fit them."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self, cast

lazy import pandas as pd

from seulab.data.study_design import StudyDesign
from seulab.inference.options import EngineName
from seulab.settings import reject_unknown_keywords
from seulab.studies.model_comparison import ModelComparison
from seulab.studies.study import Study
from seulab.studies.study_file import read_condition, resolve_condition
from seulab.studies.study_sources import is_fit
from seulab.workflows.keywords import drop_unset_keywords
from seulab.workflows.recover.runner import Recovered, run_recovery
lazy from seulab.workflows.fit.result import FitResult
lazy from seulab.workflows.recover.fit_recovery import build_fit_recovery
lazy from seulab.workflows.recover.model_result import ModelRecoveryResult
lazy from seulab.workflows.recover.result import RecoveryResult

#: The default of an override, since None removes a key from the study file.
UNSET = sentinel("UNSET")
#: Inspecting a signature that named these would trigger their lazy imports.
type _Result = ModelRecoveryResult | RecoveryResult
type _Table = pd.DataFrame
type _Fit = FitResult


@reject_unknown_keywords
def recover(
    study: str | Path | dict[str, Any] | _Table | _Fit,
    *,
    compare: str | Sequence[str] | None = None,
    out: str | Path | None = None,
    replicates: int | None = None,
    engine: EngineName | None = None,
    cores: int | None = None,
    progress: bool = True,
) -> _Result:
    """Simulate a study and fit it, to see whether it recovers parameters or tells models apart.

    Parameters
    ----------
    study : str, Path, dict, DataFrame or FitResult
        The path of a study file with one condition, or its settings. A table of trials is the
        design of the default model. A fit, or its directory, is recovered on its own trials and
        model, with truths from its posterior.
    compare : str or sequence of str, optional
        Models to compare with the study's: a component to add, ``no_`` and a component to remove,
        or a preset. It replaces the study's `compare`.
    out : str or Path, optional
        The output directory, whose checkpoints are reused. By default no files remain.
    replicates : int, optional
        The number of data sets from each model. By default the study's, or else 1,000 for
        parameter recovery and 100, 50 or 30 for a recovery of two, three or more models. For a fit
        it is 200, 40 or 20, by the size of the data.
    engine : {"jax", "stan"}, optional
        The sampling engine. By default, the study's.
    cores : int, optional
        The number of worker processes. By default, one per available core.
    progress : bool, default True
        Whether to show a progress bar.

    Returns
    -------
    ModelRecoveryResult or RecoveryResult
        The former if there are models to compare.

    Raises
    ------
    InputError
        If the study, a keyword or a value is invalid.

    Examples
    --------
    >>> recover("study.yaml", compare="prelec_weighting").get_matrix()  # doctest: +SKIP
    """
    overrides = drop_unset_keywords(compare=compare, replicates=replicates, engine=engine)
    recovered: Recovered
    if is_fit(study):
        recovered = build_fit_recovery(cast("str | Path | _Fit", study), overrides)
    else:
        recovered = resolve_condition(study, overrides).recovered
    name = Path(study).name if isinstance(study, str | Path) and not is_fit(study) else ""
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = Path(temporary_directory if out is None else out)
        run_recovery(recovered, output_directory, cores=cores, progress=progress, name=name)
        result_type = (
            ModelRecoveryResult if isinstance(recovered, ModelComparison) else RecoveryResult
        )
        return result_type.load(output_directory)


class ParameterRecovery:
    """A parameter recovery and calibration study.

    The keywords are the keys of a study file. One that is None takes its default.

    Parameters
    ----------
    design : StudyDesign, dict, DataFrame, str or Path
        A design, the keywords of `StudyDesign`, a table of trials, or the path of a saved design
        or a table. It is required unless there is a `pilot`.
    pilot : FitResult, str or Path, optional
        A fit, or its directory. Truths come from its posterior, with new subjects, and the model
        and the design default to its own.
    model : str, default "m_0"
        The name of a preset, or "auto" for the model that `fit` would build for the design.
    include, exclude : str or sequence of str, optional
        Model components to add, or to remove from the default model.
    formula : str or sequence of str, optional
        The predictors of a parameter, as in ``"alpha ~ menu_size"``.
    priors : mapping, optional
        Priors that replace the model's, such as ``{"alpha": "lognormal(1, 1)"}``. A number
        fixes a parameter.
    pooling : mapping, optional
        For a hierarchical model, whether `beta` and `delta` are "shared" or "per_cell". Beta
        may also be "partial".
    truth : mapping, optional
        Distributions or fixed values for the truths. By default they are drawn from the priors.
    replicates : int, default 1000
        The number of simulated data sets.
    seed : int, default 0
        The seed of truths, choices and sampling, and of a design that is given as a dict.
    engine : {"jax", "stan"}, default "jax"
        The sampling engine.
    chains : int, default 4
        The number of chains per fit.
    draws : int, default 1000
        The number of draws per chain.
    max_attempts : int, optional
        The maximum number of sampling attempts per fit. By default, the full retry schedule.

    Raises
    ------
    InputError
        If a keyword is unknown or a value is invalid.

    Examples
    --------
    >>> design = StudyDesign(M=25, K=3, D=5, R=15, seed=1)
    >>> recovery = ParameterRecovery(design, priors={"alpha": "lognormal(1, 1)"}, replicates=200)
    >>> recovery.run().summary  # doctest: +SKIP
    """

    @reject_unknown_keywords
    def __init__(
        self,
        /,
        design: StudyDesign | dict[str, Any] | _Table | str | Path | None = None,
        *,
        pilot: _Fit | str | Path | None = None,
        model: str | None = None,
        include: str | Sequence[str] | None = None,
        exclude: str | Sequence[str] | None = None,
        formula: str | Sequence[str] | None = None,
        priors: Mapping[str, str | float] | None = None,
        pooling: Mapping[str, str] | None = None,
        truth: Mapping[str, Any] | None = None,
        replicates: int | None = None,
        seed: int | None = None,
        engine: EngineName | None = None,
        chains: int | None = None,
        draws: int | None = None,
        max_attempts: int | None = None,
    ) -> None:
        settings = drop_unset_keywords(
            design=design,
            pilot=pilot,
            model=model,
            include=include,
            exclude=exclude,
            formula=formula,
            priors=priors,
            pooling=pooling,
            truth=truth,
            replicates=replicates,
            seed=seed,
            engine=engine,
            chains=chains,
            draws=draws,
            max_attempts=max_attempts,
        )
        self.study = Study.parse(settings)

    @classmethod
    def from_file(
        cls,
        path: str | Path,
        condition: str | None = None,
        *,
        design: StudyDesign | dict[str, Any] | str | Path | UNSET | None = UNSET,
        pilot: _Fit | str | Path | UNSET | None = UNSET,
        model: str | UNSET | None = UNSET,
        include: str | Sequence[str] | UNSET | None = UNSET,
        exclude: str | Sequence[str] | UNSET | None = UNSET,
        formula: str | Sequence[str] | UNSET | None = UNSET,
        priors: Mapping[str, str | float | None] | UNSET | None = UNSET,
        pooling: Mapping[str, str | None] | UNSET | None = UNSET,
        truth: Mapping[str, Any] | UNSET | None = UNSET,
        replicates: int | UNSET | None = UNSET,
        seed: int | UNSET | None = UNSET,
        engine: EngineName | UNSET | None = UNSET,
        chains: int | UNSET | None = UNSET,
        draws: int | UNSET | None = UNSET,
        max_attempts: int | UNSET | None = UNSET,
        **dotted_keys: object,
    ) -> Self:
        """Read one condition of a study file.

        Parameters
        ----------
        path : str or Path
            The study file.
        condition : str, optional
            The name of the condition. It is required if the file has several.
        design, pilot, model, include, exclude, formula, priors, pooling, truth : optional
            As in `ParameterRecovery`. A dict is merged into that section of the file, and any
            other value replaces the file's. None removes the key, as ``null`` does in a condition.
        replicates, seed, engine, chains, draws, max_attempts : optional
            As in `ParameterRecovery`. Each replaces the file's value.
        **dotted_keys
            Overrides within a section, such as ``**{"design.M": 50}``.

        Returns
        -------
        ParameterRecovery

        Raises
        ------
        InputError
            If the file, the condition, a keyword or a value is invalid.

        Examples
        --------
        >>> ParameterRecovery.from_file("study.yaml", replicates=50).run()  # doctest: +SKIP
        """
        overrides = {
            "design": design,
            "pilot": pilot,
            "model": model,
            "include": include,
            "exclude": exclude,
            "formula": formula,
            "priors": priors,
            "pooling": pooling,
            "truth": truth,
            "replicates": replicates,
            "seed": seed,
            "engine": engine,
            "chains": chains,
            "draws": draws,
            "max_attempts": max_attempts,
        }
        overrides = {key: value for key, value in overrides.items() if value is not UNSET}
        recovery = cls.__new__(cls)  # The study is already validated.
        recovery.study = read_condition(path, condition, **overrides | dotted_keys)
        return recovery

    def run(
        self, out: str | Path | None = None, *, cores: int | None = None, progress: bool = True
    ) -> RecoveryResult:
        """Run the study and load its tables.

        Parameters
        ----------
        out : str or Path, optional
            The output directory, whose checkpoints are reused. By default no files remain.
        cores : int, optional
            The number of worker processes. By default, one per available core.
        progress : bool, default True
            Whether to show a progress bar.

        Returns
        -------
        RecoveryResult

        Examples
        --------
        >>> recovery = ParameterRecovery({"M": 25, "K": 3, "D": 5, "R": 15}, replicates=50)
        >>> len(recovery.run("recovery").fits)  # doctest: +SKIP
        50
        """
        with tempfile.TemporaryDirectory() as temporary_directory:
            output_directory = Path(temporary_directory if out is None else out)
            self.write(output_directory, cores=cores, progress=progress)
            return RecoveryResult.load(output_directory)

    def write(self, out: str | Path, *, cores: int | None = None, progress: bool = True) -> str:
        """Run the study without loading its tables, which may be too large for memory.

        Parameters
        ----------
        out : str or Path
            The output directory, whose checkpoints are reused.
        cores : int, optional
            The number of worker processes. By default, one per available core.
        progress : bool, default True
            Whether to show a progress bar.

        Returns
        -------
        str
            The summary that ``seulab recover`` prints.

        Examples
        --------
        >>> recovery = ParameterRecovery({"M": 25, "K": 3, "D": 5, "R": 15}, replicates=100_000)
        >>> print(recovery.write("recovery"))  # doctest: +SKIP
        """
        return run_recovery(self.study, Path(out), cores=cores, progress=progress).text
