"""The keywords of an adaptive experiment."""

from typing import Annotated

from pydantic import Field

from seulab.data.generator_settings import Seed
from seulab.data.readers.options import Names
from seulab.settings import Settings


class AdaptiveSettings(Settings):
    """What to learn, and when to stop."""

    seed: Seed = 0
    target: Names = ()
    trials: int = Field(ge=1)
    #: By row of the summary or family of rows: a mean width of the 90% intervals.
    width: dict[str, Annotated[float, Field(gt=0)]] = {}
