"""The stored schema of a study's `record.json`."""

from typing import Any

from seulab.io import schemas
from seulab.studies.keys import compute_fitting_key
from seulab.studies.study import Study
from seulab.versions import get_software_versions

#: The subdirectory of an output directory that holds its block checkpoints.
CHECKPOINT_DIRECTORY = "blocks"
_DIGEST_LENGTH = 16


def _describe_structure(study: Study) -> dict[str, Any]:
    """Return what the design decided: the optional components, and each coefficient's terms."""
    matrices = study.posterior_spec.design_matrices
    terms = {
        regression.link.coefficient.name: list(matrices[regression.link.name].names)
        for regression in study.spec.regressions
        if regression.link.coefficient.name in study.parameter_index.shapes
    }
    return {"components": list(study.spec.include), "terms": terms}


def describe_pilot(study: Study) -> dict[str, Any]:
    """Return a record's entry `pilot`, or nothing if `study` has none."""
    if study.pilot is None:
        return {}
    return {"pilot": study.pilot.to_record() | {"uninformed": list(study.uninformed_keys)}}


def build_study_record(study: Study) -> dict[str, Any]:
    """Return the format, key, settings and software versions of `study`, as JSON values."""
    return {
        "format": schemas.RECOVERY_FORMAT,
        "format_version": schemas.RECOVERY_FORMAT_VERSION,
        "key": compute_fitting_key(study),
        **study.to_record(),  # The model's keys, which a fit's record has too.
        **(_describe_structure(study) if study.is_default or study.formula else {}),
        "truth": study.truth_overrides,
        **describe_pilot(study),
        "seed": study.seed,
        "chains": study.chains,
        "draws": study.draws,
        "max_attempts": study.max_attempts,
        "replicates": study.replicates,
        "engine": study.engine,
        "design": study.design.dimensions | {"digest": study.design.digest[:_DIGEST_LENGTH]},
        "truths_from_priors": not (study.truth_overrides or study.pilot),
        "versions": get_software_versions(study.engine),
    }
