"""`ModelSettings`: what a user says about a model, before it meets any data."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    PlainSerializer,
    PlainValidator,
    field_validator,
    model_validator,
)

from seulab.data.formulas import Formula, parse_formula
from seulab.errors import InputError, format_suggestion
from seulab.model import registry
from seulab.model.presets import DEFAULT_MODEL, PRESETS
from seulab.model.priors import Priors
from seulab.model.spec import ModelSpec
from seulab.settings import Settings

#: The optional component that changes the data, not the likelihood; see `standardization`.
STANDARDIZED_FEATURES = "standardized_features"


def _parse_component_names(value: Any) -> tuple[str, ...]:
    """Accept a list or comma-separated text, and return distinct names in the registry's order."""
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ValueError("expected a component's name, or a list of names")
    names = [*filter(None, (name.strip().lower() for item in items for name in item.split(",")))]
    valid_names = [*(term.name for term in registry.TERMS), STANDARDIZED_FEATURES]
    for name in names:
        if name not in valid_names:
            raise ValueError(f"unknown component '{name}'; {format_suggestion(name, valid_names)}")
    return tuple(name for name in valid_names if name in names)


def _parse_formulas(value: Any) -> tuple[Formula, ...]:
    """Accept a formula or a list of them, and return them in the registry's order."""
    items = value if type(value) in (list, tuple) else [value]
    if not all(isinstance(item, str | Formula) for item in items):
        raise ValueError("expected a formula such as 'alpha ~ menu_size', or a list of formulas")
    formulas: dict[str, Formula] = {}
    for formula in (parse_formula(str(item)) for item in items):
        if (name := formula.parameter) not in registry.LINKS:
            raise ValueError(
                f"unknown parameter '{name}'; {format_suggestion(name, registry.LINKS)}"
            )
        if name in formulas:
            raise ValueError(f"{name} has two formulas; join their predictors with +")
        formulas[name] = formula
    return tuple(formulas[name] for name in registry.LINKS if name in formulas)


ComponentNames = Annotated[tuple[str, ...], BeforeValidator(_parse_component_names)]
Formulas = Annotated[
    Any, PlainValidator(_parse_formulas), PlainSerializer(lambda items: list(map(str, items)))
]


class Pooling(Settings):
    """What the cells share. The defaults are the presets'; the default model has its own."""

    beta: Literal["per_cell", "partial", "shared"] = "per_cell"
    delta: Literal["shared", "per_cell"] = "shared"


class ModelSettings(Settings):
    """A preset or the default model, with any changes to it, and its priors."""

    model: str = "m_0"
    include: ComponentNames = ()
    exclude: ComponentNames = ()
    formula: Formulas = ()
    priors: Priors = Priors()
    pooling: Pooling = Pooling()

    @field_validator("model")
    @classmethod
    def _validate_name(cls, name: str) -> str:
        if name.lower() not in (names := [DEFAULT_MODEL, *PRESETS]):
            raise ValueError(f"unknown model '{name}'; {format_suggestion(name, names)}")
        return name.lower()

    @model_validator(mode="after")
    def _validate_settings(self) -> Self:
        for name in self.include:
            if name in self.exclude:
                raise ValueError(f"exclude: {name} is also included")
            if name != STANDARDIZED_FEATURES:
                for other in set(registry.list_exclusive_terms(name)) & set(self.include):
                    raise ValueError(f"include: choose {name} or {other}; compare takes the other")
        if self.is_default:
            vars(self)["priors"] = self.priors.widen_defaults()
        elif self.pooling != Pooling() and self.pools_cells:
            raise ValueError(f"pooling: {self.model} has no cells to pool; use h_m01")
        return self

    @property
    def is_default(self) -> bool:
        """Whether this is the default model, whose components depend on the data."""
        return self.model == DEFAULT_MODEL

    @property
    def pools_cells(self) -> bool:
        """Whether this is a single-level preset, with one decision maker."""
        return not (self.is_default or PRESETS[self.model].hierarchical)

    def should_standardize(self, *, is_plain_stan_data: bool = False) -> bool:
        """Return whether the features are centred and scaled, with an intercept."""
        is_default = self.is_default and not is_plain_stan_data
        is_requested = STANDARDIZED_FEATURES in self.include
        return (is_default or is_requested) and STANDARDIZED_FEATURES not in self.exclude

    def validate_used(self, section: str, keys: Iterable[str], used_keys: Iterable[str]) -> None:
        """Raise `InputError` for a key of `section` that is not among `used_keys`."""
        used_keys = list(dict.fromkeys(used_keys))
        for key in keys:
            if key in used_keys:
                continue
            name = "the default model for these data" if self.is_default else self.model
            cause = f"{name} does not use it; it takes {', '.join(used_keys)}"
            owners = [t for t in registry.TERMS if key in (p.name for p in t.parameters)]
            if owners and not any(p.name in used_keys for p in owners[0].parameters):
                names = " or ".join(term.name for term in owners)
                cause = f"it belongs to the component {names}, which is not included"
            raise InputError(f"{section}.{key}: {cause}")

    def describe_model(self, spec: ModelSpec) -> dict[str, Any]:
        """Return these settings in plain types, with the pooling and priors that `spec` uses."""
        changes = self.model_dump(mode="json", include={"include", "exclude", "formula"})
        prior_keys = {*spec.prior_names, *self.priors.model_fields_set}
        pooling = self.pooling.model_dump()
        if self.is_default and spec.hierarchical:
            beta = "partial" if spec.varies_by_cell("beta") else "shared"
            pooling = {
                "beta": "per_cell" if spec.cell_beta else beta,
                "delta": "per_cell" if spec.cell_delta else "shared",
            }
        return {
            "model": self.model,
            **{key: items for key, items in changes.items() if items},
            "priors": self.priors.model_dump(mode="json", include=prior_keys, exclude_none=True),
            "pooling": pooling,
        }
