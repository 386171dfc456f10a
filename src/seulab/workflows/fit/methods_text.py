"""The paragraph on a fit's methods, for a paper."""

from collections import defaultdict

from seulab.formatting import format_lower_bound, format_upper_bound
from seulab.intervals import format_level
from seulab.model import registry
from seulab.model.model_settings import STANDARDIZED_FEATURES
from seulab.model.presets import DEFAULT_MODEL
from seulab.reporting.labels import get_label
from seulab.reporting.references import format_citation
from seulab.workflows.fit.model_text import (
    Record,
    format_sample,
    format_variation,
    get_noun,
    list_components,
)
from seulab.workflows.fit.phrases import join_words
from seulab.workflows.fit.schema import COMPARISON_KEY
lazy from seulab.workflows.fit.contents import FitContents

_COMPONENT_REFERENCES = {"prelec_weighting": "prelec1998", "tk_weighting": "tversky1992"}
_SAMPLERS = {
    "hmc": f"Hamiltonian Monte Carlo {format_citation('neal2011')}",
    "tempered_hmc": f"Hamiltonian Monte Carlo {format_citation('neal2011')} with tempering",
    "nuts": f"Stan's No-U-Turn sampler {format_citation('carpenter2017')}",
}
#: What each prior that is keyed by a symbol is of.
_PRIOR_NOUNS = {
    "alpha": "α",
    "gamma0": "the intercept of log α",
    "gamma": "the coefficients of log α",
    "sigma": "the SD of log α",
    "tau": "the SD of utilities",
}
_PRIOR_TEMPLATES = {
    "_coefficient": "the coefficients of {}",
    "_subject_sd": "the SD of {}",
    "_interaction_sd": "the within-subject SD of {}",
}


def format_methods(result: FitContents) -> str:
    """Return the data, model, priors, sampling, diagnostics and checks, with their citations."""
    return " ".join(
        [
            *_format_model(result),
            *_format_priors(result),
            *_format_sampling(result),
            *_format_checks(result),
            f"We report posterior medians with central {format_level(result.level)} intervals.",
        ]
    )


def _format_model(result: FitContents) -> list[str]:
    record = result.record
    model = "default model" if record["model"] == DEFAULT_MODEL else f"model {record['model']}"
    sentences = [
        f"We analysed {record['n_choices']:,} choices{format_sample(record)} with the {model} of "
        f"seulab {record['versions']['seulab']}, a Bayesian model in which an alternative is "
        "chosen with probability proportional to exp(α·η), where η is its expected utility and α "
        f"is sensitivity {format_citation('helzner2026')}.",
        "Utility is scaled from 0 for the worst consequence to 1 for the best.",
    ]
    if record["features"]:
        adjective = "standardised " * (STANDARDIZED_FEATURES in record.get("components", ()))
        sentences.append(
            f"Beliefs about an uncertain alternative are a softmax of its {adjective}features, "
            "with weights β."
        )
    terms = [
        get_noun(name)
        + (f" {format_citation(key)}" if (key := _COMPONENT_REFERENCES.get(name)) else "")
        for name in list_components(record)
    ]
    if terms:
        sentences.append(f"The model allows for {join_words(terms)}.")
    sentences += format_variation(record)
    if "power_utility" in list_components(record):
        sentences.append(
            "Before scaling, the utility of an amount x is x^r for a gain and "
            f"−{'λ' * ('loss_aversion' in list_components(record))}(−x)^r for a loss."
        )
    if formulas := record.get("formula"):
        sentences.append(f"Regressions were specified as {join_words(formulas)}.")
    return sentences


def _format_priors(result: FitContents) -> list[str]:
    record, families = result.record, result.draws
    fixed = record.get("fixed", ())
    # A record also has priors that its model does not use.
    priors = {key: x for key, x in record["priors"].items() if key in families or key in fixed}
    beta_sd, concentration = map(record["priors"].get, ("beta_sd", "delta_concentration"))
    nouns_by_prior = defaultdict(list)
    for key in (key for key in priors if key not in fixed):
        nouns_by_prior[priors[key]].append(_describe_prior(key))
    if "delta" in families and "delta" not in fixed and len(result.utilities) > 2:
        nouns_by_prior[f"Dirichlet({concentration:g})"].append("the increments of utility")
    if record["features"]:
        nouns_by_prior[f"normal(0, {beta_sd:g})"].append("β")
    phrases = [f"{prior} for {join_words(nouns)}" for prior, nouns in nouns_by_prior.items()]
    sentences = [f"The priors were {'; '.join(phrases)}."] * bool(phrases)
    if any(key.endswith(("gamma", "sigma", "tau", *_PRIOR_TEMPLATES)) for key in priors):
        sentences.append("Effects and their SDs are on each parameter's unconstrained scale.")
    variation = record.get("variation", {}).values()
    if any(level is None for entry in variation for _, level in entry["terms"]):
        sentences.append("The prior on a numeric predictor's coefficient is per SD of it.")
    values = [f"{_describe_prior(key)} at {priors[key]}" for key in fixed]
    return sentences + [f"We fixed {join_words(values)}."] * bool(values)


def _describe_prior(key: str) -> str:
    for suffix, template in _PRIOR_TEMPLATES.items():
        if key.endswith(suffix):
            return template.format(get_noun(key.removesuffix(suffix)))
    description = key in registry.PARAMETERS and registry.PARAMETERS[key].description
    return _PRIOR_NOUNS.get(key) or description or get_label(key)


def _format_sampling(result: FitContents) -> list[str]:
    record, sizes = result.record, result.draws.sizes
    rows = result.summary[result.summary["q05"] < result.summary["q95"]]
    rhat = format_upper_bound(rows["rhat"].max(), ".3f")
    ess = format_lower_bound(rows[["ess_bulk", "ess_tail"]].min(axis=None), ",.0f")
    return [
        f"The posterior was sampled by {_get_sampler(record)}, in {sizes['chain']} chains of "
        f"{sizes['draw']:,} retained draws.",
        f"The largest rank-normalised R-hat was {rhat} and the smallest effective sample size "
        f"{ess} {format_citation('vehtari2021')}, and {record['divergence_rate']:.2%} of "
        "transitions diverged.",
        *["The fit did not converge."] * (not result.converged),
    ]


def _get_sampler(record: Record) -> str:
    """Describe the sampler. The earliest records have only the engine."""
    return _SAMPLERS[record.get("sampler") or ("nuts" if record["engine"] == "stan" else "hmc")]


def _format_checks(result: FitContents) -> list[str]:
    check_count, failure_count = len(result.checks), int(result.checks["fails"].sum())
    outcome = f"failed {failure_count} of" if failure_count else "passed all"
    sentences = [f"The model {outcome} {check_count} posterior predictive checks."]
    if not result.comparison.empty:
        unit = result.record.get(COMPARISON_KEY, {}).get("unit", "choice")
        left_out = "one choice" if unit == "choice" else "a subject's showings of one menu"
        sentences.append(
            "Models were compared by Pareto-smoothed leave-one-out cross-validation "
            f"{format_citation('vehtari2017')}, leaving out {left_out} at a time."
        )
    return sentences
