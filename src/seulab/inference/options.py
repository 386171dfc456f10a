"""The sampler settings and fit statuses that are common to all engines."""

from typing import Literal, Self

from pydantic import Field, model_validator

from seulab.errors import InputError
from seulab.settings import Settings

EngineName = Literal["jax", "stan"]
#: The values of `Fit.status`.
OK, UNCONVERGED, FAILED = "ok", "unconverged", "failed"
#: The maximum parameters x chains x draws of one fit, all of which are held in memory.
MAX_VALUE_COUNT = 600_000_000
#: The maximum number of draws per chain.
MAX_DRAW_COUNT = 20_000
_MIN_TOTAL_DRAW_COUNT = 1000


class SamplingSettings(Settings):
    """The number of draws to retain. A retry runs longer chains and thins them to that number."""

    chains: int = Field(4, ge=2, le=16)
    draws: int = Field(1000, ge=100, le=MAX_DRAW_COUNT, multiple_of=2)
    #: The maximum number of attempts per fit. By default, the sampler's entire retry schedule.
    max_attempts: int | None = Field(None, ge=1)

    def validate_memory(self, parameter_count: int) -> None:
        """Raise `InputError` if the draws of `parameter_count` parameters exceed the limit."""
        if (value_count := parameter_count * self.chains * self.draws) > MAX_VALUE_COUNT:
            raise InputError(
                f"parameters x chains x draws is {value_count:,}; the limit is {MAX_VALUE_COUNT:,}"
            )

    @model_validator(mode="after")
    def _validate_draw_count(self) -> Self:
        if self.chains * self.draws < _MIN_TOTAL_DRAW_COUNT:
            raise ValueError(
                f"{self.chains} chains of {self.draws} draws are too few to show convergence; "
                f"chains x draws should be at least {_MIN_TOTAL_DRAW_COUNT:,}"
            )
        return self
