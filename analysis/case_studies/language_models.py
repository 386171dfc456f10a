"""GPT-4o choosing at five temperatures (collected by Jeff Helzner)."""

import itertools
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from seulab import FitResult, StudyDesign, fit
from seulab.arrays import FloatArray
from seulab.workflows.fit.estimates import compute_intervals

TEMPERATURES = (0.0, 0.3, 0.7, 1.0, 1.5)
#: By study name.
PUBLISHED_ALPHA_PRIORS = {
    "temperature_study": "lognormal(3, 0.75)",
    "gpt4o_ellsberg_study": "lognormal(3.5, 0.75)",
}
#: By prior name: the SD of beta under the published prior on alpha, or None for `fit`'s defaults.
_BETA_SDS = {"beta_sd 0.5": 0.5, "published": 1.0, "beta_sd 2": 2.0, "default": None}
#: The group of `FitResult.posterior` that holds each measure.
_MEASURE_GROUPS = {
    "alpha": "posterior",
    "log_alpha": "posterior",
    "sharpness": "measures",
    "best": "measures",
}


def get_data_path(directory: Path, temperature: float) -> Path:
    """Return the file of plain Stan data at `temperature`, in a study's `directory`."""
    return directory / f"stan_data_T{str(temperature).replace('.', '_')}.json"


def read_study_table(directory: Path) -> pd.DataFrame:
    """Return a study's files as one long table, with a condition for each temperature."""
    tables = []
    for temperature in TEMPERATURES:
        data = json.loads(get_data_path(directory, temperature).read_text())
        problem, alternative = np.nonzero(data["I"])
        # `y` is the position among the alternatives on offer, from 1.
        position = np.arange(len(problem)) - np.searchsorted(problem, problem) + 1
        features = pd.DataFrame(np.array(data["w"])[alternative])
        tables.append(
            features.rename(columns=lambda index: f"w{index + 1}").assign(
                condition=_format_condition(temperature),
                temperature=temperature,
                problem=problem + 1,
                chosen=(position == np.array(data["y"])[problem]).astype(int),
            )
        )
    return pd.concat(tables, ignore_index=True)


def compute_summaries(
    data_directories: Mapping[str, Path], cores: int
) -> tuple[dict[str, pd.DataFrame], list[FitResult]]:
    """Return the summary tables to store, and a fit per study, prior and temperature."""

    def fit_case(case: tuple[str, str, float]) -> FitResult:
        study, prior, temperature = case
        beta_sd = _BETA_SDS[prior]
        # Each temperature has its own seed, so that draws from different fits are independent.
        result = fit(
            get_data_path(data_directories[study], temperature),
            model="m_0",
            priors={"alpha": PUBLISHED_ALPHA_PRIORS[study], "beta_sd": beta_sd} if beta_sd else {},
            seed=TEMPERATURES.index(temperature),
            cores=cores,
        )
        for unused_group in ("log_likelihood", "posterior_predictive"):  # They dominate memory.
            del result.posterior[unused_group]
        return result

    cases = list(itertools.product(PUBLISHED_ALPHA_PRIORS, _BETA_SDS, TEMPERATURES))
    with ThreadPoolExecutor(cores) as executor:
        fits = dict(zip(cases, executor.map(fit_case, cases), strict=True))
    draws = {}
    for study, prior in itertools.product(PUBLISHED_ALPHA_PRIORS, _BETA_SDS):
        results = [fits[study, prior, temperature] for temperature in TEMPERATURES]
        for measure in _MEASURE_GROUPS:
            draws[study, prior, measure] = _stack_draws(results, measure)
    files = pd.DataFrame(
        {"study": study, "temperature": temperature}
        | _summarize_dataset(get_data_path(data_directories[study], temperature), result)
        for (study, prior, temperature), result in fits.items()
        if prior == "published"
    )
    return _tabulate_trends(draws) | {"files": files}, list(fits.values())


def compute_default_summaries(
    data_directories: Mapping[str, Path], cores: int
) -> tuple[dict[str, pd.DataFrame], list[FitResult]]:
    """Return the summary tables to store, and the default model's fit to each study's table.

    The features stay as given, as they do when `fit` reads the plain Stan data themselves.
    """
    fits = {
        study: fit(
            read_study_table(directory),
            consequences=json.loads(get_data_path(directory, 0.0).read_text())["K"],
            predictors=["temperature"],
            exclude="standardized_features",
            cores=cores,
        )
        for study, directory in data_directories.items()
    }
    cells = list(map(_format_condition, TEMPERATURES))
    tables = _tabulate_trends(
        {
            (study, "auto", measure): np.reshape(
                _get_draws(result, measure).sel(cell=cells).T.values, (len(cells), -1)
            ).astype(float)
            for study, result in fits.items()
            for measure in _MEASURE_GROUPS
        }
    )
    for name in ("summary", "ratios", "effects", "checks"):
        rows = {study: getattr(result, name) for study, result in fits.items()}
        tables[name] = pd.concat(rows, names=["study"]).reset_index("study")
    tables["summary"] = tables["summary"].query("not parameter.str.match('beta|delta')")
    return tables, list(fits.values())


def _format_condition(temperature: float) -> str:
    return f"T={temperature}"


def _tabulate_trends(draws: Mapping[tuple[str, str, str], FloatArray]) -> dict[str, pd.DataFrame]:
    """Summarise (temperature, draw) arrays, by study, prior and measure, and their slopes."""
    levels, slopes = [], []
    for labels, values in draws.items():
        key = dict(zip(("study", "prior", "measure"), labels, strict=True))
        levels.append(pd.DataFrame(key | {"temperature": TEMPERATURES} | compute_intervals(values)))
        slope = np.polyfit(TEMPERATURES, values, 1)[0]
        slopes.append(
            pd.DataFrame(key | compute_intervals(slope) | {"negative": (slope < 0).mean()})
        )
    return {"levels": pd.concat(levels), "slopes": pd.concat(slopes)}


def _get_draws(result: FitResult, measure: str) -> xr.DataArray:
    return result.get_unthinned_group(_MEASURE_GROUPS[measure])[measure]


def _stack_draws(results: Sequence[FitResult], measure: str) -> FloatArray:
    """Return a (fit, draw) array of `measure`, truncated to the smallest number of draws."""
    rows = [np.ravel(_get_draws(result, measure)) for result in results]
    draw_count = min(map(len, rows))
    return np.array([row[:draw_count] for row in rows], float)


def _summarize_dataset(path: Path, result: FitResult) -> dict[str, object]:
    warnings, checks = result.record["limits"], result.checks
    return {
        "choices": result.record["n_choices"],
        "feature_sd": StudyDesign.load(path).features.var(axis=0).mean() ** 0.5,
        "chance": result.cells["chance"].iloc[0],
        "alpha_identified": not any("log_alpha" in warning["affects"] for warning in warnings),
        "failed_checks": "; ".join(checks["check"][checks["fails"]].unique()),
    }
