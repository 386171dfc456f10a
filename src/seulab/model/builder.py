"""Build the model that is fitted, from settings and a design or a table of choices."""

import shlex
from dataclasses import replace
from typing import Any, NamedTuple

import pydantic

from seulab.data.factors import CONDITION, SUBJECT
from seulab.data.generator_settings import Seed
from seulab.data.problems import Problems
from seulab.data.readers.options import Names, ReaderOptions
from seulab.data.trials import MENU_SIZE, TRIAL, Trials
from seulab.errors import InputError, prefix_errors
from seulab.inference.options import EngineName, SamplingSettings
from seulab.intervals import DEFAULT_LEVEL, MAX_LEVEL, MIN_LEVEL
from seulab.model import registry
from seulab.model.labels import format_model_label
from seulab.model.model_settings import ComponentNames, Formulas, ModelSettings
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.presets import DEFAULT_MODEL, validate_preset
from seulab.model.structure import list_removed_terms, resolve_model
lazy from seulab.data.choice_data import ChoiceData

#: A field's annotation would trigger the lazy import, and with it that of pandas.
type _ChoiceData = ChoiceData


class FitSettings(ReaderOptions, SamplingSettings):
    """Every argument of `fit` except the data and the output directory."""

    model: str | None = None
    include: ComponentNames = ()
    exclude: ComponentNames = ()
    formula: Formulas = ()
    priors: dict[str, Any] = {}
    pooling: dict[str, Any] = {}
    engine: EngineName = "jax"
    seed: Seed = 0
    #: The presets, and the components to add or remove, that are compared by leave-one-out.
    compare: Names | None = None
    #: The probability in each reported interval. It is no part of a fit's key.
    level: float = pydantic.Field(DEFAULT_LEVEL, ge=MIN_LEVEL, le=MAX_LEVEL)

    @property
    def column_names(self) -> list[str]:
        """The columns that the formulas read."""
        names = (name for formula in self.formula for name in formula.variable_names)
        return [name for name in dict.fromkeys(names) if name != MENU_SIZE]

    def get_reader_options(self) -> ReaderOptions:
        """Return the settings that say how to read a table."""
        return ReaderOptions.model_construct(
            **{key: getattr(self, key) for key in ReaderOptions.model_fields}
        )


class DataModel(NamedTuple):
    """A model with its priors, on data in the form that it takes."""

    model: ModelSettings
    data: _ChoiceData
    posterior_spec: PosteriorSpec

    @property
    def label(self) -> str:
        """The name with any included components, as in ``m_1 + lapse``."""
        return format_model_label(self.model.model, self.model.include)


def build_posterior_spec(
    model: ModelSettings, problems: Problems, trials: Trials, sampling: SamplingSettings
) -> PosteriorSpec:
    """Put a model on problems, or raise `InputError`. Every command builds its model here."""
    if not model.is_default:
        with prefix_errors("model"):
            validate_preset(model.model, problems)
    posterior_spec = resolve_model(model, problems, trials)
    used_keys = (*posterior_spec.spec.prior_names, *list_removed_terms(model))
    _validate_value_settings(model, posterior_spec)
    model.validate_used("priors", sorted(model.priors.model_fields_set), used_keys)
    if (
        model.priors.delta is not None
        and len(model.priors.delta) != (K := posterior_spec.problems.K) - 1
    ):
        raise InputError(f"priors.delta: K = {K} needs {K - 1} increments")
    sampling.validate_memory(posterior_spec.parameter_index.size)
    return posterior_spec


def _validate_value_settings(model: ModelSettings, posterior_spec: PosteriorSpec) -> None:
    """Raise `InputError` for a setting on values that these data leave with no effect."""
    spec, problems = posterior_spec.spec, posterior_spec.problems
    if spec.has_power_utility and model.pooling.delta == "per_cell":
        raise InputError(
            "pooling.delta: power utility has no delta; without --model, the default model gives "
            "each subject a curvature"
        )
    for term in registry.VALUE_TERMS:
        for key in (p.name for p in term.parameters if p.name in model.priors.model_fields_set):
            if missing := term.find_missing_data(problems, posterior_spec.trials):
                raise InputError(f"priors.{key}: the component {term.name} needs {missing}")


def build_model(
    data: ChoiceData, settings: FitSettings, model: ModelSettings | None = None
) -> DataModel:
    """Prepare a table for `model`, by default the one that `settings` select."""
    model = model or select_model(settings)
    if model.pools_cells:
        if settings.predictors:
            raise InputError(f"predictors: {model.model} has no cells to predict; use h_m01")
        data = data.pool_cells()
    if settings.predictors and any(formula.parameter == "alpha" for formula in model.formula):
        raise InputError("predictors: the formula for alpha replaces them; add them to it instead")
    if data.problems.M and model.should_standardize(is_plain_stan_data=data.table_rows is None):
        data = data.standardize()
    posterior_spec = build_posterior_spec(model, data.problems, data.trials, settings)
    data = replace(data, problems=posterior_spec.problems)
    return DataModel(model, _add_pairing_note(data, posterior_spec), posterior_spec)


def _add_pairing_note(data: ChoiceData, posterior_spec: PosteriorSpec) -> ChoiceData:
    """Add a note if subjects meet several levels of a predictor, which has no random effect."""
    matrix = posterior_spec.design_matrices.get("alpha")
    if matrix is None or not data.problems.get_factor(SUBJECT):
        return data
    names = [term.variable for term in matrix.terms[matrix.cell_values.shape[1] :]]
    if not (names := [n for n in names if n in data.trials.variables and n != TRIAL]):
        return data
    note = (
        f"The effect of {names[0]} on α is taken to be the same for every subject, so its interval "
        "is too narrow if they differ in it."
    )
    if not data.problems.get_factor(CONDITION):
        option = shlex.join(["--column", f"condition={names[0]}"])
        note += f" If it marks conditions, {option} allows for that."
    return replace(data, notes=(*data.notes, note))


def select_model(settings: FitSettings) -> ModelSettings:
    """Return the model's settings, with the priors for real data as their defaults."""
    keys = "include", "exclude", "formula", "priors", "pooling"
    selection = {key: getattr(settings, key) for key in keys}
    model = ModelSettings.parse(selection | {"model": settings.model or DEFAULT_MODEL})
    return model.model_copy(update={"priors": model.priors.widen_defaults()})
