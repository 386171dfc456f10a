"""The target of a plan, and the measurements that simulations make of it."""

import math
from typing import Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from seulab.data.factors import CONDITION
from seulab.errors import format_suggestion
from seulab.intervals import DEFAULT_LEVEL, MAX_LEVEL, MIN_LEVEL, format_level
from seulab.model import registry
from seulab.model.labels import get_parameter_label
from seulab.settings import Settings

#: The default of `Target.most`, by `Target.vary`.
_DEFAULT_MAX_SIZES = {"problems": 2000, "subjects": 100}
#: Widths of these parameters are on the log scale.
_LOG_NAMES = ("alpha", "omega")
_LINK_PREFIXES = {"lognormal": "log ", "logit-normal": "logit "}
#: Choices inform only beta's contrasts, and a coefficient is named by its parameter and term.
_UNPLANNED_NAMES = {"beta", "log_lik", *(link.coefficient.name for link in registry.LINKS.values())}


class Measurement(NamedTuple):
    """A mean interval width, or a power, at one study size."""

    size: int
    value: float
    standard_error: float
    #: The number of simulated studies.
    replicate_count: int
    #: How many of `fit_count` did not converge.
    unconverged_count: int
    #: `search` guides the search, `confirmation` decides it, and `null` has no true effect.
    role: str
    #: The number of studies that were sampled, and not only approximated.
    fit_count: int = 0


class Target(Settings):
    """A `width` or an `effect` of `parameter`, a `ratio`, or a component to `distinguish`.

    The field names are stored.
    """

    #: A name in a fit's summary, or ``PARAMETER:TERM`` for a row of its effects.
    parameter: str | None = None
    width: float | None = Field(None, gt=0)
    ratio: float | None = Field(None, gt=0)
    effect: float | None = Field(None, ge=-1e6, le=1e6)
    distinguish: str | None = None
    power: float = Field(0.8, gt=0.2, le=0.99)
    level: float = Field(DEFAULT_LEVEL, ge=MIN_LEVEL, le=MAX_LEVEL)
    vary: Literal["problems", "subjects"] = "problems"
    #: Whether each subject meets both conditions. By default, as in the design.
    within: bool | None = None
    #: The user's bound on the size; see `max_size`.
    most: int | None = Field(None, ge=1)

    @field_validator("distinguish")
    @classmethod
    def _parse_component(cls, name: str | None) -> str | None:
        return name if name is None else registry.get_component(name.strip().lower()).name

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        goals = self.width, self.ratio, self.effect, self.distinguish
        needs_parameter = self.width is not None or self.effect is not None
        if sum(goal is not None for goal in goals) != 1 or needs_parameter != bool(self.parameter):
            raise ValueError(
                "give one target: a width or an effect with its parameter, such as delta; a "
                "ratio; or a component to distinguish"
            )
        if self.width and "power" in self.model_fields_set:
            raise ValueError("power applies to a ratio, an effect or a component, not to a width")
        if self.distinguish and "level" in self.model_fields_set:
            raise ValueError("level applies to intervals; a comparison of models has its own rule")
        if self.ratio == 1 or self.effect == 0:
            null = "ratio must not be 1" if self.ratio else "effect must not be 0"
            raise ValueError(f"{null}, which is no difference to detect")
        if self.parameter:
            vars(self)["parameter"] = self._parse_parameter(self.parameter)
        if self.within is not None and not self.adds_conditions:
            raise ValueError(
                "within applies to a difference between two conditions: a ratio, an effect with "
                "no term, or a width for PARAMETER:condition"
            )
        return self

    def _parse_parameter(self, text: str) -> str:
        name, separator, term = (part.strip() for part in text.partition(":"))
        name = name.lower()
        if separator or self.effect:
            name, valid_names = name.removeprefix("log_"), list(registry.LINKS)
        else:
            valid_names = [key for key in registry.PARAMETERS if key not in _UNPLANNED_NAMES]
        if name not in valid_names:
            raise ValueError(f"'{name}' cannot be a target; {format_suggestion(name, valid_names)}")
        if separator or self.effect:
            return f"{name}:{CONDITION if term.lower() in ('', CONDITION) else term}"
        return f"log_{name}" if name in _LOG_NAMES else name

    def __str__(self) -> str:
        if self.width:
            return f"a mean {format_level(self.level)} width of {self.width:g} for {self.estimand}"
        if self.distinguish:
            return f"{self.power:.0%} power to show that the model needs {self.distinguish}"
        difference = f"a ratio of {self.ratio or 1:g} in α"
        if self.effect:
            difference = f"an effect of {self.effect:g} of {self.term} on {self._label}"
        if self.effect and self.adds_conditions:
            difference = f"a difference of {self.effect:g} in {self._label}"
        interval = f" with a {format_level(self.level)} interval" * (self.level != DEFAULT_LEVEL)
        return f"{self.power:.0%} power to detect {difference}{interval}"

    @property
    def estimand(self) -> str:
        """A noun phrase for what is estimated."""
        if self.term:
            return f"the effect of {self.term} on {self._label}"
        return "the population's log α" if self.family == "gamma0" else self._label

    @property
    def _label(self) -> str:
        """The parameter in words, with the link scale of any effect on it."""
        name, prior = self.name, registry.PARAMETERS[self.name].prior
        scale = _LINK_PREFIXES.get(prior.name, "") if prior and self.term else ""
        has_symbol = name in ("delta", "alpha", "log_alpha")
        return scale + (get_parameter_label(name) if has_symbol else name.replace("_", " "))

    @property
    def name(self) -> str:
        """The parameter, without any term. It is empty for a component to distinguish."""
        return "alpha" if self.ratio else (self.parameter or "").partition(":")[0]

    @property
    def term(self) -> str:
        """The predictor whose coefficient is estimated, if any."""
        return CONDITION if self.ratio else (self.parameter or "").partition(":")[2]

    @property
    def true_effect(self) -> float | None:
        """The coefficient to detect, on the link scale and per original unit of its term."""
        return math.log(self.ratio) if self.ratio else self.effect

    @property
    def goal(self) -> float:
        """The width or the power to reach."""
        return self.width or self.power

    @property
    def max_size(self) -> int:
        """The largest size to consider: problems per subject, or subjects per condition."""
        return self.most or _DEFAULT_MAX_SIZES[self.vary]

    @property
    def adds_conditions(self) -> bool:
        """Whether the plan gives the study two conditions of its own."""
        return self.term == CONDITION

    @property
    def adds_cells(self) -> bool:
        """Whether the plan gives the study two conditions, or another number of subjects."""
        return self.adds_conditions or self.vary == "subjects"

    @property
    def family(self) -> str:
        """The parameter family whose width is measured. For subjects, log alpha is `gamma0`."""
        if self.term:
            return registry.LINKS[self.name].coefficient.name
        return "gamma0" if self.name == "log_alpha" and self.vary == "subjects" else self.name

    def is_met_by(self, value: float) -> bool:
        """Return whether the width or power `value` reaches the goal."""
        return value <= self.goal if self.width else value >= self.goal

    def compute_bound(self, value: float, standard_error: float, z: float) -> float:
        """Return `value`, `z` standard errors wider or less powerful."""
        return value + z * standard_error * (1 if self.width else -1)
