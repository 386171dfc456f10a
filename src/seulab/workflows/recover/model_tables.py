"""The stored tables and record of a model recovery."""

import math
from typing import Any

import numpy as np
lazy from scipy.special import ndtr

from seulab.arrays import Columns, FloatArray
from seulab.diagnostics.confusion import compute_confusion
from seulab.inference.options import FAILED, OK, UNCONVERGED
from seulab.io import schemas
from seulab.model.distributions import Distribution, LogitNormal
from seulab.studies.keys import compute_comparison_key
from seulab.studies.model_comparison import ModelComparison
from seulab.studies.records import build_study_record
from seulab.studies.replicate_scores import CLEAR, UNRELIABLE, ReplicateScores
from seulab.studies.study import Study
from seulab.workflows.recover.model_fitting import find_comparison_units

#: A rate below this is near 0, at which its component has no effect.
_MAX_NEAR_RATE = 0.02
#: Any other parameter has no effect at 0 on its link scale, and is near that within this distance.
_MAX_NEAR_DISTANCE = 0.2


def build_comparison_record(comparison: ModelComparison) -> dict[str, Any]:
    """Return the entries of a model recovery's record that are known before sampling."""
    studies = comparison.studies
    units = find_comparison_units(comparison)
    record = build_study_record(comparison.study) | {
        "format": schemas.MODEL_RECOVERY_FORMAT,
        "format_version": schemas.MODEL_RECOVERY_FORMAT_VERSION,
        "key": compute_comparison_key(comparison),
        "replicates": comparison.replicates,
        "compare": list(comparison.names),
        "truth": {k: v for study in studies.values() for k, v in study.truth_overrides.items()},
        "unit": "menu" if units.max() + 1 < len(units) else "choice",
        "unit_count": int(units.max()) + 1,
        "models": {
            label: study.to_record()
            | {"components": list(study.spec.include), "truth": study.truth_overrides}
            | ({"uninformed": list(study.uninformed_keys)} if study.pilot else {})
            for label, study in studies.items()
        },
        "near_nested": _list_near_nested_truths(list(studies.values())),
    }
    return record | {"truths_from_priors": not (record["truth"] or comparison.study.pilot)}


def _list_near_nested_truths(studies: list[Study]) -> list[dict[str, Any]]:
    """Describe each random truth of a component by which a model extends another."""
    entries = {}
    for study in studies:
        keys = set(study.spec.prior_names)
        nested_specs = [other.spec for other in studies if set(other.spec.prior_names) < keys]
        terms = [t for t in study.spec.terms if any(t not in spec.terms for spec in nested_specs)]
        for name in (p.name for term in terms for p in term.parameters if p.name in keys):
            source = getattr(study.truth, name)
            if source is None and study.pilot and name not in study.uninformed_keys:
                draws = study.pilot.population.links[name].intercept
                entries[name] = {
                    "parameter": name,
                    **_measure_near_mass(getattr(study.priors, name), draws),
                }
                continue
            source = getattr(study.priors, name) if source is None else source
            if isinstance(source, Distribution) and not source.is_fixed:
                entries[name] = {"parameter": name, **_measure_near_mass(source)}
    return list(entries.values())


def _measure_near_mass(source: Distribution, draws: FloatArray | None = None) -> dict[str, Any]:
    """Return the range of values near the one that has no effect, and its probability.

    That is under `source`, or under a pilot's `draws`, which then have the link of `source`.
    """
    nested, bounds = 0.0, np.array([-_MAX_NEAR_DISTANCE, _MAX_NEAR_DISTANCE])
    if isinstance(source, LogitNormal):
        nested, bounds = -math.inf, source.apply_link(np.array([0, _MAX_NEAR_RATE]))
    nested_value, low, high = source.invert_link(np.array([nested, *bounds])).round(2).tolist()
    if draws is None:
        (probability,) = np.diff(ndtr((bounds - source.location) / source.scale))
    else:
        linked = source.apply_link(draws)
        probability = ((bounds[0] <= linked) & (linked <= bounds[1])).mean()
    return {
        "distribution": str(source) if draws is None else "the fitted posterior",
        "nested_value": nested_value,
        "range": [low, high],
        "probability": round(float(probability), 3),
    }


def tabulate_model_recovery(labels: list[str], scores: ReplicateScores) -> dict[str, Columns]:
    """Return the tables by file name. `confusion.csv` omits any replicate with a failed fit."""
    is_complete = scores.status == OK
    difference = scores.elpd - scores.elpd.max(axis=2, keepdims=True)
    is_selected = scores.elpd.argmax(axis=2)[..., None] == np.arange(len(labels))
    is_selected &= np.isfinite(difference)
    is_clear = scores.verdict == CLEAR
    names = np.array(labels, object)
    pairs = {"true_model": names[:, None], "model": names}
    score_arrays = pairs | {
        "replicate": scores.replicate[:, None, None],
        "elpd": scores.elpd,
        "difference": difference,
        "difference_se": scores.difference_se,
        "selected": is_selected.astype(int),
        "verdict": scores.verdict[..., None].astype(object),
        "status": scores.fit_status.astype(object),
    }
    confusion_arrays = pairs | {
        **compute_confusion(scores.elpd[is_complete], is_clear[is_complete]),
        "n_fits": np.array(len(scores.replicate)),
        "n_unconverged": (scores.fit_status == UNCONVERGED).sum(axis=0),
        "n_failed": (scores.fit_status == FAILED).sum(axis=0),
    }
    return {
        "scores.csv": schemas.apply_schema(schemas.MODEL_SCORES_SCHEMA, _flatten(score_arrays)),
        "confusion.csv": schemas.apply_schema(schemas.CONFUSION_SCHEMA, _flatten(confusion_arrays)),
    }


def count_fits(scores: ReplicateScores) -> dict[str, int]:
    """Return the record's counts of fits, of unreliable verdicts and of complete replicates."""
    return {
        "n_fits": scores.fit_status.size,
        "n_unconverged": int((scores.fit_status == UNCONVERGED).sum()),
        "n_failed": int((scores.fit_status == FAILED).sum()),
        "n_unreliable": int((scores.verdict == UNRELIABLE).sum()),
        "n_complete_replicates": int((scores.status == OK).sum()),
    }


def _flatten(arrays: Columns) -> Columns:
    """Broadcast `arrays` against each other, and return a row per entry."""
    columns = (array.ravel() for array in np.broadcast_arrays(*arrays.values()))
    return dict(zip(arrays, columns, strict=True))
