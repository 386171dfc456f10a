"""The sentences that describe a simulated study, from its record, for both kinds of recovery."""

from collections.abc import Iterable, Mapping
from typing import Any

from seulab.model.comparisons import format_comparison_label
from seulab.reporting.references import format_citation
from seulab.workflows.recover.verdicts import MAX_UNCONVERGED_FRACTION, has_converged

type Record = Mapping[str, Any]

#: The work that defines each component which the published model lacks, if it has one.
_COMPONENT_REFERENCES = {"prelec_weighting": "prelec1998", "tk_weighting": "tversky1992"}


def join_names(names: Iterable[str], max_count: int = 8) -> str:
    """Return ``a, b and c``, with a count in place of the names beyond `max_count`."""
    items = list(names)
    if len(items) > max_count:
        items[max_count - 1 :] = [f"{len(items) - max_count + 1:,} others"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_count(count: int, noun: str) -> str:
    """Return ``1 subject`` or ``2 subjects``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def is_fit_recovery(record: Record) -> bool:
    """Return whether the study simulates a finished fit's own subjects."""
    return bool(record.get("pilot", {}).get("subjects") == "fitted")


def format_study_name(record: Record) -> str:
    """Return a noun phrase for the study's file, or for the fit that it recovers."""
    if is_fit_recovery(record):
        return f"the fit '{source}'" if (source := record["pilot"]["source"]) else "a fit"
    return f"the study '{name}'" if (name := record.get("name")) else "a study"


def describe_design(record: Record) -> str:
    """Return a noun phrase for the design's size."""
    design = record["design"]
    choices = format_count(design["M"] + design["N"], "choice")
    if is_fit_recovery(record):
        pilot = record["pilot"]
        conditions = f" in {pilot['n_conditions']:,} conditions" * (pilot["n_conditions"] > 1)
        return f"{choices} by {format_count(pilot['n_subjects'], 'subject')}{conditions}"
    if design["cells"] == 1:
        return f"{choices} by one decision maker"
    return f"{choices} in {design['cells']:,} cells (subjects or conditions)"


def describe_truths(record: Record) -> str:
    """Return a prepositional phrase for the source of the true values."""
    source = "the priors"
    if is_fit_recovery(record):
        source = "the fit's posterior"
    elif pilot := record.get("pilot"):
        name = f" '{pilot['source']}'" * bool(pilot["source"])
        source = f"the posterior of the pilot fit{name}, with new subjects"
    exceptions = [f"{key} = {value}" for key, value in record["truth"].items()]
    if uninformed := record.get("pilot", {}).get("uninformed"):
        exceptions.append(f"{join_names(uninformed)} (from the priors)")
    return f"from {source}" + f", except for {'; '.join(exceptions)}" * bool(exceptions)


def format_convergence_alarm(record: Record) -> list[str]:
    """Return a warning if too many fits are unconverged or failed."""
    if has_converged(record):
        return []
    return [
        f"Do not rely on these results: over {MAX_UNCONVERGED_FRACTION:.0%} of the fits did not "
        "converge. Use more draws, remove any max_attempts, or simplify the model."
    ]


def describe_model(model: Record) -> str:
    """Return a model's name, components and priors, from its entries in a record."""
    names = model.get("components", model.get("include", ()))
    components = (
        f"{name} {format_citation(key)}" if (key := _COMPONENT_REFERENCES.get(name)) else name
        for name in names
    )
    label = format_comparison_label({**model, "include": ()})
    priors = "; ".join(f"{key}: {value}" for key, value in model["priors"].items())
    return f"{label}{f', with {join_names(components)}' * bool(names)} (priors: {priors})"


def describe_sampling(record: Record, *, has_importance_sampling: bool = False) -> str:
    """Return the sentences of a methods paragraph on the sampler and its convergence."""
    sampler = f"Hamiltonian Monte Carlo {format_citation('neal2011')}"
    if record["engine"] == "stan":
        sampler += f" in Stan {format_citation('carpenter2017')}"
    elif has_importance_sampling:
        sampler = f"importance resampling or, where that was not accurate enough, by {sampler}"
    count = record["n_fits"] - record["n_unconverged"] - record["n_failed"]
    return (
        f"Posteriors were sampled with seulab {record['versions']['seulab']} by {sampler}, with "
        f"{record['chains']} chains of {record['draws']:,} draws (seed {record['seed']}). Of "
        f"{format_count(record['n_fits'], 'fit')}, {count:,} converged, with rank-normalised R-hat "
        f"at most 1.01 and effective sample sizes of at least 400 {format_citation('vehtari2021')}."
    )
