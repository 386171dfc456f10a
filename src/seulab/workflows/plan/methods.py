"""The methods paragraph of a plan."""

from seulab.formatting import format_with_error
from seulab.intervals import format_level
from seulab.reporting.references import format_citation
from seulab.workflows.plan.contents import (
    PlanContents,
    format_true_model,
    format_warnings,
    get_counts,
    get_target,
)


def format_methods(result: PlanContents) -> str:
    """Return a paragraph for a preregistration."""
    record, target, last = result.record, get_target(result), result.curve.iloc[-1]
    sentences = [
        f"We planned the study by simulation with seulab {record['versions']['seulab']}, which "
        f"implements the model of sensitivity to subjective expected utility "
        f"{format_citation('helzner2026')}.",
        _format_population(result),
        _format_criterion(result),
    ]
    if last.get("fits"):
        sampler = format_citation("carpenter2017" if record["engine"] == "stan" else "neal2011")
        sentences.append(
            f"We approximated the posterior of each of {last['replicates']:,} simulated studies by "
            "a normal distribution, and corrected those results by regression on "
            f"{last['fits']:,} studies that we also fitted by Hamiltonian Monte Carlo {sampler}."
        )
    if warnings := format_warnings(result):
        sentences += warnings
    elif result.size:
        value = format_with_error(last["value"], last["value_se"])
        sentences.append(
            f"We will use {get_counts(result)} for {target}: the estimate at that size, with its "
            f"Monte Carlo standard error, is {value}."
        )
    else:
        sentences.append(f"No size that we simulated gave {target}.")
    return " ".join(sentences)


def _format_population(result: PlanContents) -> str:
    record, model = result.record, format_true_model(result)
    fixed = ", ".join(f"{key} = {value}" for key, value in record["truth"].items())
    exception = f", except for {fixed}" * bool(fixed)
    if not (pilot := record.get("pilot")):
        return f"Choices were simulated from {model}, with parameters from its priors{exception}."
    keys = ", ".join(record["assumed"])
    assumed = f" It did not inform {keys}, for which we used the priors." * bool(keys)
    subjects = f"{pilot['n_subjects']:,} subject{'s' * (pilot['n_subjects'] > 1)}"
    return (
        f"Choices were simulated from {model}. Each simulated study drew its population from the "
        f"posterior of a pilot ({subjects}, {pilot['n_choices']:,} choices){exception}, so the "
        f"result allows for the pilot's uncertainty {format_citation('ohagan2005')}.{assumed}"
    )


def _format_criterion(result: PlanContents) -> str:
    target = get_target(result)
    interval = f"central {format_level(target.level)} posterior interval"
    if target.distinguish:
        return (
            f"A study succeeded if leave-one-out cross-validation {format_citation('vehtari2017')} "
            f"clearly favoured the model with {target.distinguish}."
        )
    if target.width:
        return f"The criterion was the mean width of the {interval} of {target.estimand}."
    return (
        f"A study succeeded if the {interval} of {target.estimand} excluded 0 on the correct side."
    )
