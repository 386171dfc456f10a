"""The `seulab fit` options that a plan simulates and prints, and the plan's key."""

import shlex
from typing import Any

import numpy as np

from seulab import versions
from seulab.data.factors import CONDITION
from seulab.data.problems import Problems
from seulab.data.trials import NO_TRIALS
from seulab.intervals import DEFAULT_LEVEL
from seulab.model import registry
from seulab.model.builder import FitSettings, select_model
from seulab.model.comparisons import list_prior_keys
from seulab.model.components.power_utility import PowerUtility
from seulab.model.model_settings import STANDARDIZED_FEATURES, ModelSettings
from seulab.planning.effects import list_formulas
from seulab.planning.resizing import convert_alpha_to_gamma0, drop_uninformed_terms
from seulab.planning.targets import Target
from seulab.studies.keys import compute_digest, compute_fitting_key
from seulab.studies.study import Study


def get_fit_options(
    study: Study, target: Target, resized_design: Problems | None = None
) -> dict[str, Any]:
    """Return the keywords of `seulab.fit`: what the study sets, over `fit`'s own defaults.

    Added conditions are always fitted by the default model, since every preset gives them the
    same utilities. The study's preset then describes the simulated subjects only. The keywords
    omit any component that `resized_design` cannot inform.
    """
    design = study.design
    options: dict[str, Any] = {}
    if "model" in study.model_fields_set and not (target.adds_conditions or study.is_default):
        options["model"] = study.model
    # In a table, a factor with numeric levels is a numeric column.
    numeric_names = [
        factor.name
        for factor in design.factors
        if factor.name != CONDITION and np.isfinite(factor.parse_levels()).any()
    ]
    formulas = [f.mark_categorical(numeric_names) for f in list_formulas(study, target)]
    excluded = list(study.exclude)
    if "model" not in options and design.amounts is not None and not study.spec.has_power_utility:
        excluded = list(dict.fromkeys([PowerUtility.name, *excluded]))
    options |= {
        "include": list(study.include),
        "exclude": excluded,
        "formula": list(map(str, formulas)),
    }
    priors = study.priors.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    is_standardized = "model" not in options and STANDARDIZED_FEATURES not in study.exclude
    if is_standardized and not study.should_standardize():
        priors.pop("beta_sd", None)  # The study's value is for features in their original units.
    pooling = study.pooling.model_dump(exclude_unset=True) if study.spec.hierarchical else {}
    if target.adds_cells and not study.spec.hierarchical:
        priors = convert_alpha_to_gamma0(priors, study.priors.alpha)
        if design.M and target.vary == "problems":  # One decision maker, with one set of beliefs.
            pooling["beta"] = "shared"
    predictors = [
        term.name
        for term, values in zip(design.predictor_terms, design.predictors.T, strict=True)
        # `--predictors` would split a name at a comma.
        if np.ptp(values) and "," not in term.name and not term.is_id_level
    ]
    if any(formula.parameter == "alpha" for formula in formulas):
        predictors = []
    options |= {"priors": priors, "pooling": pooling, "predictors": predictors}
    options["consequences"] = None if design.offers_lotteries else design.K
    options["level"] = target.level * (target.level != DEFAULT_LEVEL)
    if name := target.distinguish:
        is_automatic = "model" not in options and registry.get_component(name).is_default
        is_fitted = name in study.spec.include or (is_automatic and name not in excluded)
        options["compare"] = f"no_{name}" if is_fitted else name
    if resized_design is not None:
        options = drop_uninformed_terms(options, resized_design)
    return {keyword: value for keyword, value in options.items() if value}


def format_fit_command(options: dict[str, Any]) -> str:
    """Return the shell command that passes `options` to `seulab fit`."""
    arguments = ["seulab", "fit", "choices.csv", "--out", "fit"]
    for keyword, value in options.items():
        flag = "--prior" if keyword == "priors" else f"--{keyword}"
        if isinstance(value, dict):
            for key, entry in value.items():
                arguments += [flag, f"{key}={_format_value(entry)}"]
        else:
            for entry in value if keyword == "formula" else [value]:
                arguments += [flag, _format_value(entry)]
    return shlex.join(arguments)


def _format_value(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def compute_plan_key(study: Study, target: Target) -> str:
    """Return the key of a plan, which is independent of its replicate count and `target.most`.

    The key includes every prior that `fit` will use, so a changed default makes the plan stale.
    """
    options = get_fit_options(study, target)
    model = select_model(FitSettings.parse(options))
    # Which priors the default model uses depends on the size.
    settings = (
        model.model_dump(mode="json", exclude={"priors": _list_unusable_priors(model, study)})
        if model.is_default
        else model.describe_model(study.spec)
    )
    return compute_digest(
        {
            "study": compute_fitting_key(study),
            "target": target.model_dump(exclude={"most"}, exclude_defaults=True),
            "fit_options": options,
            "fitted_model": settings,
            "plan_version": versions.TASK_VERSIONS["plan"],
        }
    )


def _list_unusable_priors(model: ModelSettings, study: Study) -> set[str]:
    """Return the keys of the value terms that the default `model` lacks at every size."""
    usable_names = [
        term.name
        for term in registry.VALUE_TERMS
        if (term.is_default or term.name in model.include)
        and not term.find_missing_data(study.design, NO_TRIALS)
    ]
    all_keys = list_prior_keys(term.name for term in registry.VALUE_TERMS)
    return all_keys - list_prior_keys(usable_names)
