"""The public function `fit`.

The imports are lazy, so an invalid option or path is reported before pandas loads. The
annotations that name them are quoted, since `reject_unknown_keywords` reads the signature.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

lazy import pandas as pd

from seulab.data.readers.paths import PATH_SOURCE_TYPES, PathSource, expand_paths
from seulab.inference.options import EngineName
from seulab.model.builder import FitSettings
from seulab.settings import reject_unknown_keywords
from seulab.workflows.keywords import drop_unset_keywords
lazy from seulab.model.table_reading import read_model_choices
lazy from seulab.workflows.fit.result import FitResult
lazy from seulab.workflows.fit.runner import run_fit
lazy from seulab.workflows.fit.source import describe_source
lazy from seulab.workflows.fit.startup import start_fit_worker


@reject_unknown_keywords
def fit(
    data: "pd.DataFrame | PathSource",
    *,
    out: str | Path | None = None,
    consequences: int | None = None,
    features: str | Sequence[str] | None = None,
    probabilities: str | Sequence[str] | None = None,
    amounts: str | Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    wide: str | Path | Mapping[str, Any] | None = None,
    sheet: str | None = None,
    path_pattern: str | None = None,
    filter: str | Sequence[str] | None = None,
    outside_option: str | None = None,
    model: str | None = None,
    include: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    formula: str | Sequence[str] | None = None,
    priors: Mapping[str, Any] | None = None,
    pooling: Mapping[str, str] | None = None,
    predictors: str | Sequence[str] | None = None,
    compare: str | Sequence[str] | None = None,
    level: float | None = None,
    chains: int | None = None,
    draws: int | None = None,
    seed: int | None = None,
    max_attempts: int | None = None,
    engine: EngineName | None = None,
    cores: int | None = None,
    overwrite: bool = False,
    progress: bool = True,
    on_main_fit: "Callable[[FitResult], object] | None" = None,
) -> "FitResult":
    """Fit a model to a table of choices, and check the fit.

    The keywords are the options of ``seulab fit``, and None selects the default. A list of names
    may also be one comma-separated string.

    Parameters
    ----------
    data : DataFrame, str, Path or list of paths
        The choices, or the path of a table or of Stan JSON. The formats are CSV, TSV, Excel, .ods,
        Parquet, JSON, JSON Lines, Stata, SPSS and R data, and may be compressed. Several files may
        be given as a list, a glob pattern or a directory.
    out : str or Path, optional
        The output directory for the tables, draws and report. By default nothing is written.
    consequences : int, optional
        The number of consequences, K. Required if the table has no probability columns.
    features : list of str, optional
        The feature columns. Text is coded as dummies, as is a column written ``"C(name)"``.
        Default: ``w1``, ``w2``, ...
    probabilities : list of str, optional
        The probability columns, worst consequence first. Default: ``p1``, ``p2``, ...
    amounts : list of str, optional
        The column of each probability's amount, or ``"none"``. Default: any ``x1``, ``x2``, ...
    columns : dict, optional
        The table's column name for each role, as in ``{"subject": "participant"}``.
    wide : str, Path or dict, optional
        For a table with one row per trial: its mapping, or the path of the mapping file.
    sheet : str, optional
        The sheet to read from a workbook.
    path_pattern : str, optional
        A regular expression whose named groups become columns, with values from each file's
        path, as in ``"sub-(?P<subject>[0-9]+)"``.
    filter : str or list of str, optional
        Comparisons that a row must all match, as in ``["task=choice", "rt>0.2"]``.
    outside_option : str, optional
        The id of a long table's "none of these" alternative. If no row has it, it is added to
        every menu, and is chosen where all rows are marked as not chosen.
    model : str, optional
        The name of a preset. Default: ``"auto"``, which is built for the table.
    include : list of str, optional
        Optional model components to add, as in ``["lapse"]``.
    exclude : list of str, optional
        Components to remove from the default model.
    formula : str or list of str, optional
        The predictors of a parameter, as in ``"alpha ~ condition + menu_size"``.
    priors : dict, optional
        Priors that replace the defaults, as in ``{"alpha": "lognormal(3, 1)"}``. A number fixes
        a parameter, as in ``{"lapse": 0.02, "delta": [0.5, 0.5]}``.
    pooling : dict, optional
        ``"shared"`` or ``"per_cell"``, for the keys ``"beta"`` and ``"delta"``. Beta may also be
        ``"partial"``.
    predictors : list of str, optional
        Numeric columns that may predict log alpha.
    compare : list of str, optional
        Models to compare by leave-one-out cross-validation: ``"NAME"`` adds a component to the
        fitted model, ``"no_NAME"`` removes one, and a preset stands for itself. Chance is compared
        too, and so is a free value per alternative unless only components are named.
    level : float, optional
        The probability in each interval of the text, report and plots, from 0.5 to 0.999.
        Default: 0.9. The tables keep `q05` and `q95`, and gain columns such as `q025` and `q975`.
    chains : int, optional
        The number of chains. Default: 4.
    draws : int, optional
        The number of draws retained per chain. Default: 1000.
    seed : int, optional
        The random seed. Default: 0.
    max_attempts : int, optional
        The maximum number of sampling attempts. Default: every retry stage of the engine.
    engine : {"jax", "stan"}, optional
        The sampling engine. Default: ``"jax"``.
    cores : int, optional
        The number of cores. Default: all available.
    overwrite : bool, default False
        Whether to replace a different fit in `out`, once this one is complete. Other files there
        are retained, and any other kind of result is still an error.
    progress : bool, default True
        Whether to show the size of the model, a progress bar and each retry, on stderr.
    on_main_fit : callable, optional
        With `compare`, it is called with the saved fit before the comparison starts.

    Returns
    -------
    FitResult
        The estimates, checks and draws. An unconverged fit is returned too: test `converged`.

    Raises
    ------
    InputError
        If the table or a keyword is invalid, or `out` holds other results.

    Examples
    --------
    >>> result = fit("choices.csv", consequences=3, features=["price", "risk"])  # doctest: +SKIP
    >>> result.converged  # doctest: +SKIP
    True
    """
    settings = FitSettings.parse(
        drop_unset_keywords(
            consequences=consequences,
            features=features,
            probabilities=probabilities,
            amounts=amounts,
            columns=columns,
            wide=wide,
            sheet=sheet,
            path_pattern=path_pattern,
            filter=filter,
            outside_option=outside_option,
            model=model,
            include=include,
            exclude=exclude,
            formula=formula,
            priors=priors,
            pooling=pooling,
            predictors=predictors,
            compare=compare,
            level=level,
            chains=chains,
            draws=draws,
            seed=seed,
            max_attempts=max_attempts,
            engine=engine,
        )
    )
    if isinstance(data, PATH_SOURCE_TYPES):
        data = expand_paths(data)
    start_fit_worker()
    choices = read_model_choices(data, settings)
    return run_fit(
        choices,
        settings,
        None if out is None else Path(out),
        cores,
        on_main_fit,
        source=describe_source(data, sheet),
        overwrite=overwrite,
        progress=progress,
    )
