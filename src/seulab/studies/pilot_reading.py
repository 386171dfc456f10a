"""Build a `Pilot` from a fit's directory, or from a `FitResult`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import xarray as xr

from seulab.arrays import FloatArray
from seulab.data.choice_data import INTERCEPT_NAME, OUTSIDE_OPTION_NAME, ChoiceData
from seulab.data.choice_files import read_choice_data
from seulab.data.study_design import StudyDesign
from seulab.errors import InputError, prefix_errors
from seulab.inference.options import OK
from seulab.io import manifests, schemas
from seulab.io.netcdf import read_netcdf
from seulab.model import registry
from seulab.model.builder import DataModel, build_model
from seulab.model.components.link import Link, LogLink
from seulab.model.components.power_utility import PowerUtility
from seulab.model.components.sensitivity import ALPHA_LINK
from seulab.model.components.softmax_beliefs import BETA_LINK
from seulab.model.model_settings import STANDARDIZED_FEATURES
from seulab.model.presets import DEFAULT_MODEL
from seulab.model.stored_fit import REQUESTED_MODEL_KEY, read_fit_settings
from seulab.runtime.random_streams import create_rng
from seulab.studies.pilot import FittedDraws, Pilot
from seulab.studies.population import LinkDraws, Population, list_term_keys

#: A pilot retains evenly spaced draws: as many, within these bounds, as give `_MAX_VALUE_COUNT`.
_DRAW_COUNT_BOUNDS = 100, 1000
_MAX_VALUE_COUNT = 2_000_000
#: The intercept's feature in a saturated design; see `standardization`.
_SATURATED_INTERCEPT = 0.25

type _Draws = Mapping[str, FloatArray]


class FinishedFit(Protocol):
    """What a pilot reads of a `FitResult`."""

    @property
    def record(self) -> dict[str, Any]: ...
    @property
    def posterior(self) -> xr.DataTree: ...
    @property
    def utilities(self) -> pd.DataFrame: ...
    @property
    def data(self) -> ChoiceData | None: ...


class StoredFit(NamedTuple):
    """A `FinishedFit` from a directory."""

    record: dict[str, Any]
    posterior: xr.DataTree
    utilities: pd.DataFrame
    data: ChoiceData | None

    @classmethod
    def load(cls, directory: Path) -> StoredFit:
        """Read the fit in `directory`, or raise `InputError`."""
        if not (directory / manifests.RECORD_FILE_NAME).is_file():
            raise InputError(f"{directory} is not a directory that seulab fit wrote")
        record = manifests.read_record(directory, schemas.FIT_FORMAT, schemas.FIT_FORMAT_VERSION)
        has_data = schemas.FIT_DATA_FILE_NAME in record.get("files", ())
        try:
            posterior = read_netcdf(directory / schemas.FIT_POSTERIOR_FILE_NAME)
            utilities = pd.read_csv(directory / "utilities.csv")
        except OSError, ValueError:
            raise InputError(f"{directory}: the fit is corrupt; run it again") from None
        data = read_choice_data(directory / schemas.FIT_DATA_FILE_NAME) if has_data else None
        return cls(record, posterior, utilities, data)


def read_pilot(source: str | Path | FinishedFit, *, retains_subjects: bool = False) -> Pilot:
    """Return the pilot of a fit, or raise `InputError` if the fit did not converge.

    With `retains_subjects`, it has `fitted_draws`, which need a fit that stored its data.
    """
    is_path = isinstance(source, str | Path)
    fit = StoredFit.load(Path(source)) if isinstance(source, str | Path) else source
    with prefix_errors(source if is_path else None):
        pilot = _build_pilot(fit, retains_subjects)
    return replace(pilot, source=Path(str(source)).as_posix()) if is_path else pilot


def _build_pilot(fit: FinishedFit, retains_subjects: bool) -> Pilot:
    record, data = fit.record, fit.data
    if record["status"] != OK:
        raise InputError(
            f"the fit did not converge ({record['reason']}), so its draws may not represent its "
            "posterior; run it again with more --draws, or with a simpler model"
        )
    if retains_subjects and data is None:
        release = record["versions"]["seulab"]
        raise InputError(f"this fit of seulab {release} did not store its data; run the fit again")
    data_model = build_model(data, read_fit_settings(record)) if data else None
    draws = _read_draws(fit.posterior)
    design = fitted_draws = None
    if data and data_model:
        design = StudyDesign.from_choices(
            data.pool_cells() if data_model.model.pools_cells else data
        )
        if retains_subjects:
            posterior_spec, shapes = (
                data_model.posterior_spec,
                data_model.posterior_spec.parameter_index.shapes,
            )
            rows = np.vstack([draws[name].reshape(-1, draws[name].shape[-1]) for name in shapes])
            fitted_draws = FittedDraws(posterior_spec.spec, posterior_spec.problems.digest, rows)
    return Pilot(
        _build_population(fit, draws, data_model),
        _read_settings(record),
        design,
        tuple(name for name in record["features"] if name != INTERCEPT_NAME),
        "",
        {key: record.get(key) for key in ("key", "n_choices", "n_subjects", "n_conditions")},
        fitted_draws,
    )


def _read_draws(posterior: xr.DataTree) -> dict[str, FloatArray]:
    """Return each family's thinned draws, on the last axis."""
    groups = posterior.children
    dataset = groups.get(f"{schemas.FIT_UNTHINNED_PREFIX}posterior", groups["posterior"]).dataset
    total_count = dataset.sizes["chain"] * dataset.sizes["draw"]
    row_count = sum(variable.size for variable in dataset.values()) // total_count
    count = min(total_count, int(np.clip(_MAX_VALUE_COUNT // row_count, *_DRAW_COUNT_BOUNDS)))
    chains, indices = np.divmod(np.arange(count) * total_count // count, dataset.sizes["draw"])
    return {
        str(name): np.moveaxis(variable.values[chains, indices], 0, -1)
        for name, variable in dataset.items()
    }


def _read_settings(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that give the fitted model. An earlier record has the defaults too."""
    keys = ["model", "include", "exclude", "formula", "priors"]
    keys += ["pooling"] * (record["model"] != DEFAULT_MODEL)
    settings = dict(record.get(REQUESTED_MODEL_KEY) or {k: record[k] for k in keys if k in record})
    if record["design"]["M"]:
        # Plain Stan data are not standardised by default, and earlier presets were.
        is_standardized, is_default = "feature_scales" in record, record["model"] == DEFAULT_MODEL
        key = "include" if is_standardized else "exclude"
        if is_standardized != is_default and STANDARDIZED_FEATURES not in settings.get(key, ()):
            settings[key] = [*settings.get(key, ()), STANDARDIZED_FEATURES]
    return settings


def _build_population(fit: FinishedFit, draws: _Draws, data_model: DataModel | None) -> Population:
    record = fit.record
    names = record.get("components", record.get("include", ()))
    components = tuple(term.name for term in registry.TERMS if term.name in names)
    cell_count = record["design"]["cells"]
    has_subjects = min(cell_count, record.get("n_subjects", cell_count)) > 1
    links = {}
    for name, link in registry.LINKS.items():
        if (intercept := _get_intercept(link, draws)) is None:
            continue
        if not has_subjects:  # Independent betas are then those of one subject's conditions.
            intercept = intercept.mean(axis=0, keepdims=True)
        subject_sd, interaction_sd = (
            draws.get(p.name) for p in (link.subject_sd, link.interaction_sd)
        )
        sds = (subject_sd, interaction_sd) if has_subjects else (None, subject_sd)
        links[name] = _add_coefficients(LinkDraws(intercept, *sds), link, draws, data_model)
    amounts = fit.utilities["amount"].to_numpy(float) if "amount" in fit.utilities else None
    if amounts is not None and PowerUtility.name in components:
        amounts = amounts[[0, -1]]
    features = record["features"]
    outside_index = features.index(OUTSIDE_OPTION_NAME) if OUTSIDE_OPTION_NAME in features else None
    feature_map = _build_feature_map(record, data_model, outside_index)
    return Population(links, components, record["design"]["K"], amounts, feature_map, outside_index)


def _get_intercept(link: Link, draws: _Draws) -> FloatArray | None:
    """Return the rows of `LinkDraws.intercept`, or None if the fit has no such parameter."""
    if link is BETA_LINK:
        contrasts = draws.get("beta_contrast")
        return None if contrasts is None else contrasts.reshape(-1, *contrasts.shape[-3:])
    if not isinstance(link, LogLink):
        return draws[link.name][None] if link.name in draws else None
    if link is ALPHA_LINK:
        return draws.get(link.intercept_name, draws["log_alpha"])[None]
    if "log_omega" not in draws:
        return None
    return (draws["log_omega"] - draws["log_alpha"] * (link.name == "kappa"))[None]


def _add_coefficients(
    link_draws: LinkDraws, link: Link, draws: _Draws, data_model: DataModel | None
) -> LinkDraws:
    """Add the coefficients per original unit, and move the intercept to the predictors' mean."""
    if (coefficients := draws.get(link.coefficient.name)) is None:
        return link_draws
    if data_model is None:
        return _average_cells(link_draws, draws) if link is ALPHA_LINK else link_draws
    matrix = data_model.posterior_spec.design_matrices[link.name]
    if link is ALPHA_LINK:  # A preset does not centre its indicators.
        means = matrix.cell_values.mean(axis=0)
        intercept = link_draws.intercept + means @ coefficients[: len(means)]
        link_draws = link_draws._replace(intercept=intercept)
    keys = list_term_keys(data_model.posterior_spec, link)
    rows = (coefficients.T / matrix.scales).T
    return link_draws._replace(coefficients=dict(zip(keys, rows, strict=True)))


def _average_cells(link_draws: LinkDraws, draws: _Draws) -> LinkDraws:
    """Without stored predictors, estimate log alpha at their mean from the cells' values.

    Given those values and sigma, it is normal around their mean, as under a flat prior.
    """
    if "sigma" not in draws:
        return link_draws
    log_alpha = draws["log_alpha"]
    errors = create_rng(0, "pilot").standard_normal(log_alpha.shape[-1]) * draws["sigma"]
    intercept = log_alpha.mean(axis=0) + errors / np.sqrt(len(log_alpha))
    return link_draws._replace(intercept=intercept[None])


def _build_feature_map(
    record: Mapping[str, Any], data_model: DataModel | None, outside_index: int | None
) -> FloatArray:
    """Return `Population.feature_map`."""
    if "feature_scales" not in record:
        feature_count = record["design"]["D"] * bool(record["design"]["M"])
        return np.eye(feature_count + 1, feature_count)
    if data_model:
        intercept = data_model.data.problems.features[0, -1]
    else:  # Features that include an intercept of 1 have a norm of at least 1.
        intercept = 1 if record["logit_sd"] >= record["priors"]["beta_sd"] else _SATURATED_INTERCEPT
    scales = np.array(record["feature_scales"])
    slopes = 1 / np.where(scales > 0, scales, np.inf)
    feature_map = np.diag([*slopes, intercept])
    feature_map[-1, :-1] = -slopes * record["feature_means"]
    if outside_index is not None:  # The outside option's other features are set to their means.
        is_other = np.arange(len(feature_map)) < len(scales)
        is_other[outside_index] = False
        feature_map[outside_index, is_other] = -feature_map[-1, is_other]
    return feature_map
