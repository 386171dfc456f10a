"""Detect a posterior in which curvature trades off against the other parameters.

The design then identifies it in principle, so no check of rank reports it.
"""

import numpy as np

from seulab.arrays import FloatArray
from seulab.diagnostics.identifiability import IdentifiabilityWarning
from seulab.model.parameters import ParameterValues
from seulab.model.posterior_spec import PosteriorSpec

#: What the warning `affects`. It is no family, since the estimates remain valid.
RIDGE = "ridge"
#: On a ridge, the other parameters explain this fraction of the variance of log curvature.
_MIN_EXPLAINED_FRACTION = 0.8
#: A smaller posterior SD of log curvature is precise, whatever its correlations.
_MIN_LOG_SD = 0.1
_MAX_CELL_COUNT = 100


def find_ridges(
    posterior_spec: PosteriorSpec, draws: ParameterValues
) -> list[IdentifiabilityWarning]:
    """Return a warning if the median cell's curvature is on a ridge. `draws` is by family."""
    spec = posterior_spec.spec
    if not spec.has_power_utility or "curvature" in spec.fixed:
        return []
    linked = _collect_linked_draws(posterior_spec, draws)
    curvature, others = linked.pop("r"), np.stack(list(linked.values()), axis=1)
    covariances, variances = np.matvec(others, curvature), np.vecdot(curvature, curvature)
    slopes = np.matvec(np.linalg.pinv(others @ others.mT, hermitian=True), covariances)
    fraction = np.median(np.vecdot(slopes, covariances) / np.maximum(variances, 1e-30))
    if fraction < _MIN_EXPLAINED_FRACTION or np.median(curvature.std(axis=1)) < _MIN_LOG_SD:
        return []
    strengths = np.median(np.abs(covariances) / (np.linalg.norm(others, axis=2) + 1e-30), axis=0)
    text = (
        f"Curvature is on a ridge: {fraction:.0%} of its posterior variance"
        f"{' for the median subject or condition' * (len(curvature) > 1)} trades off against the "
        f"other parameters, most of all {list(linked)[strengths.argmax()]}. The choices determine "
        "their combination far better than each, so the priors matter. A wider range of amounts, "
        "or sure amounts against gambles, would separate them; --prior curvature=1 assumes linear "
        "utility."
    )
    return [IdentifiabilityWarning((RIDGE,), text)]


def _collect_linked_draws(
    posterior_spec: PosteriorSpec, draws: ParameterValues
) -> dict[str, FloatArray]:
    """Return centred cells x draws by label, for each parameter that the logits depend on."""
    spec, rows = posterior_spec.spec, {"α": np.atleast_2d(draws["log_alpha"])}
    for term in (*spec.value_terms, *(t for t in spec.choice_terms if t.precedes_softmax)):
        for link in term.links:
            values = link.distribution.apply_link(link.get_values(draws)[:_MAX_CELL_COUNT])
            rows[link.label] = values.reshape(len(values), -1, values.shape[-1]).mean(axis=1)
    arrays = np.broadcast_arrays(*(np.asarray(a[:_MAX_CELL_COUNT], float) for a in rows.values()))
    return {k: a - a.mean(axis=1, keepdims=True) for k, a in zip(rows, arrays, strict=True)}
