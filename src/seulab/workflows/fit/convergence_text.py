"""The warning on an unconverged fit, with the options that address what failed."""

import math
from dataclasses import replace

import pandas as pd

from seulab.inference.convergence import MAX_DIVERGENCE_RATE, MAX_RHAT, MIN_ESS
from seulab.inference.options import MAX_DRAW_COUNT, MAX_VALUE_COUNT
from seulab.model import registry
from seulab.model.components.link import Link
from seulab.model.components.regression import Regression
from seulab.model.curves import NEUTRAL_VALUES
from seulab.model.parameter_index import get_family
from seulab.model.presets import DEFAULT_MODEL
from seulab.workflows.fit.model_text import Record, get_noun, list_choice_terms
lazy from seulab.workflows.fit.contents import FitContents

#: Above this R-hat the chains are in different regions, which a longer run rarely resolves.
_MAX_SLOW_MIXING_RHAT = 1.05
#: An estimated ESS is noisy, so the suggested run aims at this multiple of the minimum.
_ESS_MARGIN = 1.5


def format_convergence_warning(result: FitContents) -> list[str]:
    """Return what failed and what to try, or nothing if the fit converged."""
    if result.converged:
        return []
    record, attempts = result.record, result.record["attempts"]
    diagnosis, remedies = _diagnose_failure(result.summary, record)
    if record["max_attempts"] is not None and attempts >= record["max_attempts"]:
        remedies.insert(0, "a run without --max-attempts, which retries with more careful settings")
    return [
        f"THIS FIT DID NOT CONVERGE: {record['reason']}, after "
        f"{attempts} attempt{'s' * (attempts != 1)}. Do not rely on these numbers.",
        f"{diagnosis} Try {'; or '.join(remedies)}. To replace this fit, add --overwrite.",
    ]


def _diagnose_failure(summary: pd.DataFrame, record: Record) -> tuple[str, list[str]]:
    """Return a sentence on the kind of failure, and the remedies, the most promising first."""
    is_constant = summary["rhat"].isna() | (summary["q05"] == summary["q95"])
    rhat = summary["rhat"].mask(is_constant, 1)
    ess = summary[["ess_bulk", "ess_tail"]].min(axis=1).mask(is_constant).fillna(math.inf)
    # The log-likelihood mixes badly only if a parameter does.
    is_parameter = summary["parameter"] != "log_lik"
    badness = rhat if rhat.max() > MAX_RHAT else -ess
    family = get_family(summary["parameter"][badness[is_parameter].idxmax()])
    link = _find_link(family)
    noun, changes = get_noun(link.name), _list_model_changes(family, link, record)
    other_engine = f"--engine {'stan' if record['engine'] == 'jax' else 'jax'}"
    if record["divergence_rate"] >= MAX_DIVERGENCE_RATE:
        diagnosis = f"More draws do not cure divergences. The chains mix worst in {noun}."
        return diagnosis, [*changes, other_engine]
    if rhat.max() > _MAX_SLOW_MIXING_RHAT:
        diagnosis = f"The chains disagree on {noun}, where the choices may allow several solutions."
        return diagnosis, [*changes, other_engine]
    if rhat.max() <= MAX_RHAT and ess.min() >= MIN_ESS:
        return "The chains did not move.", [f"--seed {record['seed'] + 1}", other_engine]
    draw_count = record["draws"] * max(2, math.ceil(_ESS_MARGIN * MIN_ESS / max(ess.min(), 1)))
    max_draw_count = min(MAX_DRAW_COUNT, MAX_VALUE_COUNT // (len(summary) * record["chains"]))
    draw_count = min(draw_count, max_draw_count // 100 * 100)
    longer_run = [f"--draws {draw_count}"] * (draw_count > record["draws"])
    return f"The chains mix slowly in {noun}.", [*longer_run, *changes] or [other_engine]


def _find_link(family: str) -> Link:
    """Return the link of the parameter that `family` belongs to."""
    for link in registry.LINKS.values():
        regression = Regression(link, True, True, True, True)
        names = [link.intercept_name, link.cell_name, *(p.name for p in regression.parameters)]
        if family in (link.name, *names) or family.startswith(f"{link.name}_"):
            return link
    raise ValueError(f"the family '{family}' belongs to no link")


def _list_model_changes(family: str, link: Link, record: Record) -> list[str]:
    """Return the options that simplify the model in `family`, or narrow its prior."""
    name, priors, changes = link.name, record["priors"], []
    if any(formula.startswith(f"{name} ~") for formula in record.get("formula", ())):
        changes.append(f"fewer terms in the --formula for {name}")
    elif name in record["pooling"] and record["design"]["cells"] > 1:
        pooling = record["pooling"][name]
        if name == "beta" and pooling == "per_cell" and record["model"] == DEFAULT_MODEL:
            changes.append("--pooling beta=partial")
        elif pooling != "shared":
            changes.append(f"--pooling {name}=shared, if {get_noun(name)} can be assumed equal")
    key = next((key for key in (family, link.intercept_name, name) if key in priors), None)
    if key and (default := registry.PARAMETERS[key].prior) and key not in record.get("fixed", ()):
        prior = default.parse(priors[key])
        changes.append(
            f"a narrower prior, as --prior '{key}={replace(prior, scale=prior.scale / 2)}'"
        )
    elif name == "beta":
        changes.append(f"a narrower prior, as --prior beta_sd={priors['beta_sd'] / 2:g}")
    elif name == "delta":
        concentration = 2 * priors["delta_concentration"]
        changes.append(f"a narrower prior, as --prior delta_concentration={concentration:g}")
    if name in NEUTRAL_VALUES and name not in record["fixed"]:
        changes.append(f"a fixed value, as --prior {name}={NEUTRAL_VALUES[name]:g}")
    if name in list_choice_terms(record):
        is_included = name in record.get("include", ()) and record["model"] != DEFAULT_MODEL
        option = f"a run without --include {name}" if is_included else f"--exclude {name}"
        changes.append(f"{option}, which may bias α")
    return changes
