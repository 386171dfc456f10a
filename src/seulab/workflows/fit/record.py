"""The settings, key and notes that a fit's `record.json` stores."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from seulab import versions
from seulab.arrays import FloatArray, IntArray
from seulab.data.choice_data import ChoiceData
from seulab.data.factors import SUBJECT
from seulab.diagnostics.ratios import list_interactions
from seulab.io import files
from seulab.model.builder import DataModel, FitSettings
from seulab.model.model_settings import STANDARDIZED_FEATURES
from seulab.model.stored_fit import REQUESTED_MODEL_KEY, describe_requested_model
from seulab.studies.keys import compute_digest
from seulab.workflows.fit import schema


def build_fit_record(data_model: DataModel, settings: FitSettings) -> dict[str, Any]:
    """Return the entries of a fit's record that are known before sampling."""
    data, problems = data_model.data, data_model.data.problems
    posterior_spec, spec = data_model.posterior_spec, data_model.posterior_spec.spec
    keyed_settings = {
        **data_model.model.describe_model(spec),
        "chains": settings.chains,
        "draws": settings.draws,
        "max_attempts": settings.max_attempts,
        "engine": settings.engine,
        "seed": settings.seed,
    }
    key_content = [keyed_settings, problems.digest, problems.cell_names, data.chosen.tolist()]
    if structure := _describe_structure(data_model):
        key_content.append(structure)
    return {
        "format": schema.FORMAT,
        "format_version": schema.VERSION,
        "key": compute_digest(key_content),
        **keyed_settings,
        "level": settings.level,
        REQUESTED_MODEL_KEY: describe_requested_model(data_model.model),
        "components": [*spec.include, *[STANDARDIZED_FEATURES] * bool(data.feature_scaling)],
        "variation": _describe_variation(data_model),
        "interactions": sorted({term.name for term in list_interactions(posterior_spec)}),
        "paired": posterior_spec.cell_subject is not None,
        "fixed": list(spec.fixed),
        "design": problems.dimensions,
        "features": list(data.feature_names),
        **_get_feature_scaling(data),
        **_describe_predictors(data_model),
        "positions": list(data.position.levels) if data.position else [],
        "logit_sd": data_model.model.priors.beta_sd * _compute_feature_norm(data_model),
        "n_choices": len(data.chosen),
        "n_unanswered": data.unanswered_count,
        "n_subjects": len(data.subject.levels),
        "n_conditions": len(data.condition.levels),
        "notes": list(data.notes),
        "versions": versions.get_software_versions(settings.engine),
    }


def describe_reader_options(settings: FitSettings) -> dict[str, Any]:
    """Return the reader options that were set, as JSON values, with any mapping file's content."""
    options = settings.get_reader_options()
    if isinstance(options.wide, Path):
        options = options.model_copy(update={"wide": files.read_yaml(options.wide)})
    return options.model_dump(mode="json", exclude_defaults=True)


def append_note(record: dict[str, Any], note: str) -> dict[str, Any]:
    """Return a copy of `record` with `note` at the end of its notes."""
    return record | {"notes": [*record["notes"], note]}


def _get_feature_scaling(data: ChoiceData) -> dict[str, list[float]]:
    if (scaling := data.feature_scaling) is None:
        return {}
    return {"feature_means": scaling.means.tolist(), "feature_scales": scaling.scales.tolist()}


def _describe_structure(data_model: DataModel) -> dict[str, Any]:
    """Return what else determines the posterior, for the key. It is empty for a plain preset."""
    posterior_spec, spec = data_model.posterior_spec, data_model.posterior_spec.spec
    structure: dict[str, Any] = {}
    if any(term.reads_positions for term in spec.terms) and posterior_spec.trials.position:
        structure["positions"] = _hash_arrays(posterior_spec.trials.position.indices)
    if any(term.reads_history for term in spec.terms):
        repeats = posterior_spec.repeats
        structure["repeats"] = _hash_arrays(repeats.group, repeats.showing)
    if data_model.model.is_default or data_model.model.formula:
        structure |= {"components": spec.include, "blocks": _hash_arrays(posterior_spec.cell_block)}
        for regression in spec.regressions:
            matrix = posterior_spec.design_matrices[regression.link.name]
            structure[f"regression on {regression.link.name}"] = [
                [parameter.name for parameter in regression.sd_parameters],
                matrix.terms,
                _hash_arrays(matrix.cell_values, matrix.trial_values),
            ]
    return structure


def _hash_arrays(*arrays: FloatArray | IntArray) -> str:
    """Hash `arrays` in single precision, which is exact for indices and ignores rounding error."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(
            f"{array.shape}".encode() + (np.round(array, 9) + 0.0).astype("<f4").tobytes()
        )
    return digest.hexdigest()


def _describe_variation(data_model: DataModel) -> dict[str, Any]:
    """Return, for each free parameter, the factors of its random effects and its terms."""
    posterior_spec, spec = data_model.posterior_spec, data_model.posterior_spec.spec
    cell_factors = [factor.name for factor in posterior_spec.problems.factors]
    has_subject_blocks = data_model.model.is_default and SUBJECT in cell_factors
    variation = {}
    for component in spec.get_free_components(posterior_spec.sizes):
        for name in (link.name for link in component.links if link.name not in spec.fixed):
            regression, groups = spec.get_regression(name), []
            if (name == "beta" and spec.cell_beta) or (regression and regression.has_interaction):
                groups = cell_factors
            elif regression and regression.has_subject_effects:
                groups = [SUBJECT] if has_subject_blocks else cell_factors
            terms = posterior_spec.design_matrices[name].terms if regression else ()
            variation[name] = {"groups": list(groups), "terms": list(map(list, terms))}
    return variation


def _describe_predictors(data_model: DataModel) -> dict[str, Any]:
    """Return the names of alpha's terms, and the SDs by which the numeric ones were divided."""
    matrix = data_model.posterior_spec.design_matrices.get("alpha")
    scales = dict(zip(matrix.terms, matrix.scales.tolist(), strict=True)) if matrix else {}
    return {
        "predictors": [term.name for term in scales],
        "predictor_scales": {term.name: sd for term, sd in scales.items() if term.level is None},
    }


def _compute_feature_norm(data_model: DataModel) -> float:
    """Return the root mean square norm of the feature vectors, which scales the belief logits."""
    if not data_model.posterior_spec.D:
        return 1.0
    features = data_model.data.problems.features
    return float(((features**2).sum() / len(features)) ** 0.5)
