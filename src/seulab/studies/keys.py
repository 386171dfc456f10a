"""Result keys: digests of a study's settings, its design and explicit version numbers.

The content of a key is a stored format. Its names are written out here, so that renaming a
Python field changes no key, and a setting added later must be absent at its default.
"""

import hashlib
import json
from typing import Any

from seulab import versions
from seulab.data.factors import Factor
from seulab.data.trials import Trials
from seulab.studies.model_comparison import ModelComparison
from seulab.studies.study import Study


def compute_digest(content: Any) -> str:
    """Return a short hash of JSON-serialisable `content`."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:10]


def compute_simulation_key(study: Study) -> str:
    """Identify a study's truths and choices. Presets that are the same model share a key."""
    settings, spec = study.to_record(), study.spec
    return compute_digest(
        {
            "omega": spec.omega,
            "hierarchical": spec.hierarchical,
            "beta_per_cell": spec.cell_beta,
            "delta_per_cell": spec.cell_delta,
            **({"include": list(spec.include)} if spec.include else {}),
            **({"formula": settings["formula"]} if study.formula else {}),
            **({"labels": _list_labels(study)} if study.formula else {}),
            **({"pooling": settings["pooling"]} if spec.get_regression("beta") else {}),
            **({"factors": _list_cell_levels(study)} if study.is_default or study.formula else {}),
            **({"model": study.model} if study.is_default else {}),
            **({"pilot": study.pilot.digest} if study.pilot else {}),
            **({"trials": _hash_trials(study.design.trials)} if study.design.trials else {}),
            "priors": settings["priors"],
            "truth": study.truth_overrides,
            "design": study.posterior_spec.problems.digest,
            "seed": study.seed,
            "simulation_version": versions.SIMULATION_VERSION,
        }
    )


def _hash_trials(trials: Trials) -> str:
    """Hash a table's positions and variables."""
    digest = hashlib.sha256()
    for name, variable in sorted({**trials.variables, "": trials.position}.items()):
        if isinstance(variable, Factor):
            digest.update(json.dumps([name, variable.levels]).encode())
            digest.update(variable.indices.astype("<i8").tobytes())
        elif variable is not None:
            digest.update(name.encode() + variable.astype("<f8").tobytes())
    return digest.hexdigest()


def _list_cell_levels(study: Study) -> dict[str, list[int]]:
    return {factor.name: factor.indices.tolist() for factor in study.design.factors}


def _list_labels(study: Study) -> list[tuple[str, ...]]:
    """Return the names that a formula refers to, and the levels that it may read as numbers."""
    return [study.design.predictor_names, *(factor.levels for factor in study.design.factors)]


def compute_fitting_key(study: Study) -> str:
    """Identify a study's fits, for any number of replicates."""
    return compute_digest(
        {
            "simulation": compute_simulation_key(study),
            "engine": study.engine,
            "chains": study.chains,
            "draws": study.draws,
            "max_attempts": study.max_attempts,
            "sampler_version": versions.SAMPLER_VERSIONS[study.engine],
            "scoring_version": versions.TASK_VERSIONS["scoring"],
        }
    )


def compute_comparison_key(comparison: ModelComparison) -> str:
    """Identify a model recovery's scores, for any number of replicates."""
    return compute_digest(
        {
            "models": [(label, compute_fitting_key(s)) for label, s in comparison.studies.items()],
            "model_recovery_version": versions.TASK_VERSIONS["model_recovery"],
        }
    )
