"""The priors that a fit uses, and the distributions that simulated truths come from.

The keys of both come from the components' declarations.
"""

import math
import reprlib
from functools import partial
from typing import Annotated, Any, Self

from pydantic import PlainSerializer, PlainValidator, create_model

from seulab.model.components.risky_sensitivity import RiskySensitivity
from seulab.model.distributions import Distribution, LogNormal
from seulab.model.parameters import Parameter
from seulab.model.registry import COMPONENTS, PARAMETERS
from seulab.model.spec import ModelSpec
from seulab.settings import Settings

#: The presets' priors suit low sensitivity. These, for real data, leave it to the choices: 90% of
#: the prior on alpha lies between 0.3 and 200.
WIDE_PRIORS = {name: str(p.fit_prior) for name, p in PARAMETERS.items() if p.fit_prior}
_AS_TEXT = PlainSerializer(lambda value: str(value) if isinstance(value, Distribution) else value)


def _parse_number(prior: Distribution, value: Any) -> float:
    try:
        number = float(value)
    except TypeError, ValueError, OverflowError:
        number = math.nan
    if not abs(number) <= 1e6:
        raise ValueError(f"expected a number up to a million in size, got {reprlib.repr(value)}")
    if not prior.is_valid_value(number):
        raise ValueError(f"should be {prior.support}, got {value!r}")
    return number


def _parse_prior(default: Distribution, value: Any) -> Distribution:
    """Accept a distribution of the `default`'s family, or a number, which fixes the parameter."""
    if isinstance(value, Distribution):
        value = str(value)
    try:
        float(value)
    except TypeError, ValueError, OverflowError:
        return default.parse(value)
    return default.from_value(_parse_number(default, value))


def _parse_truth(
    parameter: Parameter, value: Any
) -> Distribution | float | tuple[float, ...] | None:
    """Accept a distribution of the prior's family, a number, or a number for each entry."""
    assert parameter.prior is not None
    if value is None:
        return None
    if parameter.dims and isinstance(value, list | tuple):
        return tuple(_parse_number(parameter.prior, entry) for entry in value)
    if isinstance(value, Distribution) or (isinstance(value, str) and "(" in value):
        return parameter.prior.parse(value)
    return _parse_number(parameter.prior, value)


def _build_base_classes() -> tuple[Any, Any]:
    prior_fields: dict[str, Any] = {}
    truth_fields: dict[str, Any] = {}
    for name, parameter in PARAMETERS.items():
        if prior := parameter.prior:
            validator = PlainValidator(partial(_parse_prior, prior))
            prior_fields[name] = Annotated[Any, validator, _AS_TEXT], prior
            validator = PlainValidator(partial(_parse_truth, parameter))
            truth_fields[name] = Annotated[Any, validator, _AS_TEXT], None
    for component in COMPONENTS:
        prior_fields |= component.prior_fields
        truth_fields |= component.truth_fields
    return (
        create_model("PriorFields", __base__=Settings, **prior_fields),
        create_model("TruthFields", __base__=Settings, **truth_fields),
    )


_PriorFields, _TruthFields = _build_base_classes()


class Priors(_PriorFields):  # type: ignore[misc,valid-type]
    """Every prior of every model. A model reads only those in `ModelSpec.prior_names`."""

    def get_omega_prior(self, spec: ModelSpec) -> LogNormal:
        """Return the marginal prior of the sensitivity on all-risky menus."""
        for component in spec.components:
            if isinstance(component, RiskySensitivity):
                return component.get_omega_prior(dict(self))
        return self.alpha

    def to_numbers(self) -> dict[str, Any]:
        """Return each distribution's location and scale, and each other setting as it is."""
        return {
            name: [prior.location, prior.scale] if isinstance(prior, Distribution) else prior
            for name, prior in self
            if prior is not None
        }

    @property
    def fixed_keys(self) -> list[str]:
        """The keys that fix a parameter."""
        keys = [name for name, prior in self if isinstance(prior, Distribution) and prior.is_fixed]
        return keys + ["delta"] * (self.delta is not None)

    def widen_defaults(self) -> Self:
        """Return these priors with `WIDE_PRIORS` for the keys that were not set."""
        explicit = {key: getattr(self, key) for key in self.model_fields_set}
        wide = {key: _parse_prior(getattr(self, key), text) for key, text in WIDE_PRIORS.items()}
        return self.model_construct(set(explicit), **wide | explicit)


class Truth(_TruthFields):  # type: ignore[misc,valid-type]
    """Where simulated truths differ from the priors. A number fixes a value."""
