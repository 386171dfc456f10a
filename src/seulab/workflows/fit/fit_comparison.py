"""The public function `compare`: leave-one-out cross-validation of finished fits."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from seulab.errors import InputError, prefix_errors
from seulab.model.comparisons import format_comparison_label
from seulab.model.stored_fit import read_fit_settings
from seulab.runtime import workers
from seulab.workflows.fit import schema
from seulab.workflows.fit.choice_matching import find_difference
from seulab.workflows.fit.comparison_runner import ComparedModel, cross_validate_models
from seulab.workflows.fit.comparison_text import format_comparison
from seulab.workflows.fit.progress import ProgressDisplay
from seulab.workflows.fit.result import FitResult
from seulab.workflows.fit.stored_model import load_data_model
lazy from seulab.workflows.fit.comparison_section import build_comparison_report

type FitSource = FitResult | str | Path


@dataclass(frozen=True, repr=False)
class ComparisonResult:
    """The leave-one-out comparison of several fits. Printing it gives the verdicts and scores.

    Parameters
    ----------
    comparison : DataFrame
        A row per fit and one for chance, best first, with the columns of `comparison.csv`. Its
        "fitted" model is the first fit.
    subject_comparison : DataFrame
        Each other fit's difference from the first, by subject.
    unit : {"choice", "menu"}
        What was left out at a time: a choice, or all of a subject's showings of one menu.
    verdicts : tuple of str
        What the differences show, and how they were computed.

    Examples
    --------
    >>> seulab.compare("plain", "weighted").comparison["elpd"]  # doctest: +SKIP
    """

    comparison: pd.DataFrame
    subject_comparison: pd.DataFrame
    unit: str
    verdicts: tuple[str, ...]

    def __repr__(self) -> str:
        names = ["model", "elpd", "elpd_se", "difference", "difference_se", "unreliable", "status"]
        table = self.comparison[names].to_string(index=False, float_format="{:z,.1f}".format)
        return "\n".join([*self.verdicts, "", table])

    def _repr_html_(self) -> str:
        return build_comparison_report(self.comparison, self.verdicts).render_for_notebook()


def compare(
    *fits: FitSource | Iterable[FitSource] | Mapping[str, FitSource],
    cores: int | None = None,
    progress: bool = True,
) -> ComparisonResult:
    """Compare fits of the same choices by leave-one-out cross-validation, as ``--compare`` does.

    If any model has `repeat_correlation`, all of a subject's showings of a menu are left out
    together, for every model. A model is refitted only without a unit whose Pareto k is high, and
    only if a verdict depends on that. No directory is changed.

    Parameters
    ----------
    *fits : FitResult, str or Path
        Two or more results or fit directories; or one list of them; or one dict of them, by name.
        Otherwise a fit is named after its model, or after its directory if two have the same model.
    cores : int, optional
        The number of cores. Default: all available.
    progress : bool, default True
        Whether to show the progress on stderr.

    Returns
    -------
    ComparisonResult
        The scores, overall and by subject, and the verdicts.

    Raises
    ------
    InputError
        If the fits are of different choices, or one was stored without its data.

    Examples
    --------
    >>> print(seulab.compare({"plain": "fit1", "weighted": "fit2"}))  # doctest: +SKIP
    """
    cores, results, models = workers.get_core_count(cores), _load_fits(fits), {}
    first_name, first = next(iter(results.items()))
    for name, result in results.items():
        with prefix_errors(name):
            settings = load_data_model(result), read_fit_settings(result.record)
        models[name] = ComparedModel(*settings, result=result)
        assert first.data
        assert result.data
        if difference := find_difference(first.data, result.data):
            raise InputError(
                f"'{first_name}' and '{name}' are fits of different data, so their scores are not "
                f"comparable: {difference}"
            )
    table, subject_table, details = cross_validate_models(models, cores, ProgressDisplay(progress))
    record = {"model": first_name, schema.COMPARISON_KEY: details}
    named = replace(first, record=record, comparison=table, subject_comparison=subject_table)
    return ComparisonResult(table, subject_table, details["unit"], tuple(format_comparison(named)))


def _load_fits(arguments: tuple[object, ...]) -> dict[str, FitResult]:
    """Return the fits that the `arguments` of `compare` give, by unique name."""
    names: list[str] = []
    sources = list(arguments)
    match arguments:
        case [Mapping() as by_name]:
            names, sources = list(map(str, by_name)), list(by_name.values())
        case [Iterable() as items] if not isinstance(items, str):
            sources = list(items)
    if len(sources) < 2:
        raise InputError(f"compare needs at least 2 fits, got {len(sources)}")
    results = list(map(_load_fit, sources))
    if not names:
        names = [format_comparison_label(result.record) for result in results]
        counts = Counter(names)
        for index, (name, source) in enumerate(zip(names, sources, strict=True)):
            if counts[name] > 1:
                is_loaded = isinstance(source, FitResult)
                names[index] = f"{name} (fit {index + 1})" if is_loaded else str(source)
    for name, count in Counter([*names, schema.CHANCE_MODEL, schema.FREE_VALUE_MODEL]).items():
        if count > 1:
            raise InputError(f"the name '{name}' is used twice, or is that of a baseline")
    return dict(zip(names, results, strict=True))


def _load_fit(source: object) -> FitResult:
    if isinstance(source, str | Path):
        return FitResult.load(source)
    if not isinstance(source, FitResult):
        raise InputError(f"expected a FitResult or a fit's directory, got {type(source).__name__}")
    return source
