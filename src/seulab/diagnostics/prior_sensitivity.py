"""How far the estimates would move under other priors, to first order.

The derivative of a posterior mean in a prior's hyperparameter is the posterior covariance of the
quantity with the derivative of the log prior. So no refit is needed, and unlike power-scaling
this is sensitive to a flat Dirichlet prior too.
"""

from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np
import pandas as pd

from seulab.arrays import FloatArray, IntArray
from seulab.formatting import Z90
from seulab.model.components.link import Link
from seulab.model.curves import NEUTRAL_VALUES
from seulab.model.distributions import Distribution
from seulab.model.labels import get_parameter_label
from seulab.model.parameter_index import get_family
from seulab.model.parameters import ParameterValues
from seulab.model.posterior_spec import PosteriorSpec

#: A shift of this many posterior SDs, beyond its Monte Carlo error, gets a warning.
_NOTABLE_SHIFT = 0.5
#: That error is from this many batch means, each far longer than the autocorrelation time.
_BATCH_COUNT = 40
_MAX_RATIO_COUNT = 3


def compute_prior_sensitivity(
    posterior_spec: PosteriorSpec,
    draws: FloatArray,
    log_ratios: Mapping[str, FloatArray],
    sharpness: FloatArray,
    thinned: IntArray,
) -> pd.DataFrame:
    """Return a row per change of prior and quantity: the shift of its mean, in posterior SDs.

    `draws` is rows x chains x draws. `sharpness` is cells x draws, for the `thinned` indices of
    each chain. The quantities are the free primary parameters, the first `log_ratios`, and log
    `sharpness`. A choice term is a nuisance, so its shift under its own priors is never notable.
    """
    parameter_index, (row_count, chain_count, _) = posterior_spec.parameter_index, draws.shape
    rows = draws.reshape(row_count, -1)
    primary_rows = parameter_index.select(
        [p.name for p in parameter_index.parameters if p.is_primary]
    )
    names = {
        row: parameter_index.names[row]
        for row in primary_rows
        if row not in parameter_index.fixed_rows
    }
    quantities = {_get_label(name): rows[row] for row, name in names.items()}
    families = {_get_label(name): get_family(name) for name in names.values()}
    for name, log_ratio in islice(log_ratios.items(), _MAX_RATIO_COUNT):
        quantities[f"the ratio {name}"] = log_ratio.ravel()
    log_sharpness = np.log(np.asarray(sharpness, float) + 1e-300).mean(axis=0)
    records = []
    for change, scores, term_family in _compute_scores(
        posterior_spec, parameter_index.unstack(rows)
    ):
        records += [
            (change, name, *_estimate_shift(values, scores), families.get(name) == term_family)
            for name, values in quantities.items()
        ]
        thinned_scores = scores.reshape(chain_count, -1)[:, thinned].ravel()
        shift = _estimate_shift(log_sharpness, thinned_scores)
        records.append((change, "log α·sd(η)", *shift, False))
    table = pd.DataFrame(records, columns=["change", "quantity", "shift", "shift_se", "is_own"])
    is_large = table["shift"].abs() - Z90 * table["shift_se"] > _NOTABLE_SHIFT
    return table.assign(notable=is_large & ~table["is_own"].astype(bool)).drop(columns="is_own")


def _get_label(name: str) -> str:
    """Return a value term's parameter in words, since a lone letter such as a reads as one."""
    return name.replace("_", " ") if name in NEUTRAL_VALUES else get_parameter_label(name)


def _estimate_shift(values: FloatArray, scores: FloatArray) -> tuple[float, float]:
    """Return the covariance of standardised `values` with `scores`, and its Monte Carlo error."""
    terms = (values - values.mean()) / (values.std() or 1) * (scores - scores.mean())
    means = [batch.mean(dtype=float) for batch in np.array_split(terms, _BATCH_COUNT)]
    return float(terms.mean(dtype=float)), float(np.std(means, ddof=1) / np.sqrt(_BATCH_COUNT))


def _compute_scores(
    posterior_spec: PosteriorSpec, values: ParameterValues
) -> Iterator[tuple[str, FloatArray, str]]:
    """Yield each change of prior, with each draw's first-order change in log prior.

    The third item is the choice term's parameter that the prior belongs to, or is empty.
    """
    spec, priors = posterior_spec.spec, dict(posterior_spec.priors)
    term_families = {
        parameter.name: link.name
        for term in spec.choice_terms
        for link in term.links
        for parameter in (*term.parameters, link.coefficient, link.subject_sd, link.interaction_sd)
    }
    coefficient_links = {r.link.coefficient.name: r.link for r in spec.regressions}
    for parameter in posterior_spec.parameter_index.parameters:
        name, label = parameter.name, _get_label(parameter.name)
        if not parameter.prior or priors[name].is_fixed:
            continue
        z = _standardize(priors[name], values[name])
        if link := coefficient_links.get(name):
            z = _whiten(z, link, posterior_spec.design_matrices[link.name].correlation_factor)
        z, family = z.reshape(-1, z.shape[-1]), term_families.get(name, "")
        if not parameter.is_effect:
            yield f"{label} prior one SD higher", z.sum(axis=0), family
        yield f"{label} prior twice as wide", np.log(2) * (z**2).sum(axis=0), family
    for component in spec.get_free_components(posterior_spec.sizes):
        for change, scores in component.compute_prior_scores(values, priors).items():
            yield change, scores, ""


def _standardize(prior: Distribution, draws: FloatArray) -> FloatArray:
    """Return z-scores. A draw that rounded to an end of the support gets the nearest finite one."""
    with np.errstate(divide="ignore"):
        z = (prior.apply_link(np.asarray(draws, float)) - prior.location) / prior.scale
    is_finite = np.isfinite(z)
    return z.clip(z.min(initial=0, where=is_finite), z.max(initial=0, where=is_finite))


def _whiten(z: FloatArray, link: Link, correlation_factor: FloatArray | None) -> FloatArray:
    """Undo the prior correlation of coefficients, which are terms x the link's dims x draws."""
    if correlation_factor is not None:
        z = np.linalg.solve(correlation_factor, z.reshape(len(z), -1)).reshape(z.shape)
    if link.deviation_sd == 1:
        return z
    # Axis 1 holds differences from a first entry. With that entry, they are centred again.
    entries = np.insert(z, 0, 0, axis=1)
    return np.asarray(link.deviation_sd * (entries - entries.mean(axis=1, keepdims=True)))
