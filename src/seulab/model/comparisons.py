"""The models that `--compare` names: a preset, `auto`, or the fitted model with one change."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, cast

from seulab.data.problems import Problems
from seulab.data.trials import Trials
from seulab.errors import InputError, format_suggestion
from seulab.model import registry
from seulab.model.components.ordinal_utility import DELTA_LINK
from seulab.model.components.power_utility import PowerUtility
from seulab.model.components.regression import Regression
from seulab.model.labels import format_model_label
from seulab.model.model_settings import ModelSettings, Pooling
from seulab.model.presets import DEFAULT_MODEL, PRESETS
from seulab.model.priors import Priors
from seulab.model.spec import ModelSpec
from seulab.model.structure import list_removed_terms, resolve_model

_REMOVAL_PREFIX = "no_"
_MODEL_NAMES = (DEFAULT_MODEL, *PRESETS)


def parse_comparison_name(name: str) -> str:
    """Return `name` in lower case. Raise `InputError` unless it is a model, NAME or no_NAME."""
    components = [term.name for term in registry.TERMS]
    valid_names = [*components, *(_REMOVAL_PREFIX + c for c in components), *_MODEL_NAMES]
    if (parsed := name.strip().lower()) not in valid_names:
        suggestion = format_suggestion(parsed, valid_names)
        raise InputError(f"unknown model or component '{name}'; {suggestion}")
    return parsed


def is_component_change(name: str) -> bool:
    """Return whether the comparison `name` adds or removes a component."""
    return parse_comparison_name(name) not in _MODEL_NAMES


def apply_comparison[T: ModelSettings](settings: T, name: str) -> T:
    """Return the settings of the model that `name` compares with `settings`.

    ``NAME`` adds a component, and ``no_NAME`` removes one with its priors and formulas. A preset
    or ``auto`` has no further component or formula. The result is not validated against any data:
    see `validate_comparison` and `drop_unused_settings`.
    """
    name = parse_comparison_name(name)
    if name in _MODEL_NAMES:
        return _select_named_model(settings, name)
    if name.startswith(_REMOVAL_PREFIX):
        return _remove_component(settings, name.removeprefix(_REMOVAL_PREFIX))
    return _add_component(settings, name)


def validate_comparison(spec: ModelSpec, name: str) -> None:
    """Raise `InputError` if `name` adds a component that `spec` has, or removes one it lacks."""
    name = parse_comparison_name(name)
    component = name.removeprefix(_REMOVAL_PREFIX)
    if name in spec.include:
        raise InputError(
            f"the fitted model already has {name}; {_REMOVAL_PREFIX}{name} compares it with the "
            "model without it"
        )
    if component != name and component not in spec.include:
        raise InputError(
            f"{name}: the fitted model has no {component} to remove; its optional components "
            f"are: {', '.join(spec.include) or 'none'}"
        )


def drop_unused_settings[T: ModelSettings](settings: T, problems: Problems, trials: Trials) -> T:
    """Return `settings` without the formulas and priors that its model lacks on these data."""
    spec = resolve_model(_replace_fields(settings, formula=()), problems, trials).spec
    link_names = {link.name for component in spec.components for link in component.links}
    if spec.has_power_utility:
        link_names.remove(DELTA_LINK.name)
    formulas = tuple(formula for formula in settings.formula if formula.parameter in link_names)
    if formulas:
        spec = resolve_model(_replace_fields(settings, formula=formulas), problems, trials).spec
    priors = _select_priors(settings.priors, (*spec.prior_names, *list_removed_terms(settings)))
    return _replace_fields(settings, formula=formulas, priors=priors)


def list_prior_keys(component_names: Iterable[str]) -> set[str]:
    """Return the keys, under `priors` or `truth`, of components and of regressions on them."""
    return {
        parameter.name
        for term in map(registry.get_component, component_names)
        for component in (term, *(Regression(x, True, True, True, True) for x in term.links))
        for parameter in component.parameters
        if parameter.prior
    }


def format_comparison_label(settings: ModelSettings | Mapping[str, Any]) -> str:
    """Return a model's name with every change to it, from its settings or its record."""
    if isinstance(settings, ModelSettings):
        keys = {"model", "include", "exclude", "formula"}
        settings = settings.model_dump(mode="json", include=keys)
    label = format_model_label(settings["model"], settings.get("include", ()))
    if excluded := settings.get("exclude"):
        label += " without " + " and ".join(filter(None, [", ".join(excluded[:-1]), excluded[-1]]))
    if formulas := settings.get("formula"):
        label += f" ({'; '.join(formulas)})"
    return label


def _select_named_model[T: ModelSettings](settings: T, name: str) -> T:
    priors, pooling = settings.priors, settings.pooling
    if spec := PRESETS.get(name):
        has_tau = spec.hierarchical and pooling.delta == "per_cell"
        priors = _select_priors(priors, (*spec.prior_names, *["tau"] * has_tau))
        pooling = pooling if spec.hierarchical else Pooling()
    else:
        priors = priors.widen_defaults()
    return _replace_fields(
        settings, model=name, include=(), exclude=(), formula=(), priors=priors, pooling=pooling
    )


def _add_component[T: ModelSettings](settings: T, name: str) -> T:
    replaced = set(registry.list_exclusive_terms(name))
    # A rate that is fixed at 0 would remove the component again.
    dropped_keys = {name} & set(list_removed_terms(settings))
    if name == PowerUtility.name:  # It replaces delta.
        pooling = settings.pooling.model_dump(exclude={"delta"}, exclude_unset=True)
        settings = _replace_fields(settings, pooling=Pooling.parse(pooling))
    return _replace_fields(
        settings,
        include=_sort_components({*settings.include} - replaced | {name}),
        exclude=_sort_components({*settings.exclude} - {name}),
        priors=_select_priors(settings.priors, settings.priors.model_fields_set - dropped_keys),
    )


def _remove_component[T: ModelSettings](settings: T, name: str) -> T:
    term = registry.get_component(name)
    removed = {name, *(other.name for other in registry.TERMS if other.extends == name)}
    is_automatic = bool(term.extends) or (settings.is_default and term.is_default)
    dropped_keys = list_prior_keys(removed)
    return _replace_fields(
        settings,
        include=_sort_components({*settings.include} - removed),
        exclude=_sort_components({*settings.exclude, *[name] * is_automatic}),
        formula=tuple(f for f in settings.formula if f.parameter not in dropped_keys),
        priors=_select_priors(settings.priors, settings.priors.model_fields_set - dropped_keys),
    )


def _sort_components(names: Iterable[str]) -> tuple[str, ...]:
    return ModelSettings.parse({"exclude": list(names)}).exclude


def _select_priors(priors: Priors, keys: Collection[str]) -> Priors:
    """Return `priors` with the defaults, wide or not as before, for all but `keys`."""
    explicit = {key: getattr(priors, key) for key in priors.model_fields_set if key in keys}
    selected = Priors.model_construct(set(explicit), **explicit)
    is_wide = dict(priors) == dict(priors.widen_defaults())
    return selected.widen_defaults() if is_wide else selected


def _replace_fields[T: ModelSettings](settings: T, **changes: Any) -> T:
    """Copy `settings` without its cached properties, which `model_copy` would retain."""
    fields = {key: getattr(settings, key) for key in type(settings).model_fields}
    changed_keys = {key for key, value in changes.items() if value != fields[key]}
    fields_set = settings.model_fields_set | changed_keys
    return cast(T, type(settings).model_construct(fields_set, **fields | changes))
