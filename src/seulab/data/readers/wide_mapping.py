"""The mapping file that describes a wide table, which has a row per trial."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from seulab.errors import prefix_errors
from seulab.io import files
from seulab.settings import ONE_OR_MANY, Settings

REST = "rest"
#: The column that names each row's question, if the mapping has `questions`.
QUESTION = "question"
NUMBER_PATTERN = re.compile(r"[-+]?\d*\.?\d+(e[-+]?\d+)?")


def _convert_to_text(value: object) -> object:
    """Convert a scalar that YAML parsed as a number or a boolean back to text."""
    return str(value).removesuffix(".0") if isinstance(value, int | float) else value


_Text = Annotated[str, BeforeValidator(_convert_to_text)]


class AlternativeMapping(Settings):
    """The columns that describe one alternative, and the values that indicate its choice."""

    #: Any of these: a value of the choice column, or the values of several columns at once.
    #: By default, the alternative's own name.
    chosen_if: Annotated[tuple[_Text | dict[str, _Text], ...], ONE_OR_MANY] = ()
    #: Each probability, amount, ambiguity or feature is a number or a column, optionally negated
    #: and divided by an integer.
    p: Annotated[tuple[_Text, ...], ONE_OR_MANY] = ()
    #: The amount beside each of `p`. A single one with no `p` is sure.
    x: Annotated[tuple[_Text, ...], ONE_OR_MANY] = ()
    ambiguity: _Text | None = None
    features: dict[str, _Text] = {}
    #: Whether this is a "none of these" alternative, which has no p, x or features.
    outside_option: bool = False
    #: A column of flags, or a filter such as ``task=risk``.
    available: str | None = None
    #: A number, a column, a word such as "left", or "rest" for the position that remains.
    position: _Text | None = None

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        if bool(self.p or self.x) + bool(self.features) + self.outside_option != 1:
            raise ValueError(
                "give either p, for a lottery, or x, for a sure amount, or features, or "
                "outside_option: true"
            )
        if self.x and len(self.x) != len(self.probabilities):
            raise ValueError(
                f"x and p need equal lengths, but have {len(self.x)} and {len(self.p)} entries"
            )
        if self.features and self.ambiguity:
            raise ValueError("ambiguity is for a lottery, and this alternative has features")
        if {} in self.chosen_if:
            raise ValueError("chosen_if: a rule should name at least one column")
        if self.p.count(REST) > 1:
            raise ValueError(f"only one probability can be '{REST}'")
        return self

    @property
    def probabilities(self) -> tuple[str, ...]:
        """The terms of `p`, or a probability of 1 for a sure amount that has none."""
        return self.p or ("1",) * bool(self.x)


class WideMapping(Settings):
    """The mapping from a row of a wide table to a problem."""

    choice: str
    alternatives: dict[_Text, AlternativeMapping]
    #: Values of the choice column, besides blanks, that mean no answer.
    unanswered: Annotated[tuple[_Text, ...], ONE_OR_MANY] = ()
    #: For a row per respondent: each column of answers, with the values or columns that the
    #: alternatives' terms have in that question. `choice` then names the stacked answers.
    questions: dict[_Text, dict[str, _Text] | None] = {}

    @model_validator(mode="after")
    def _validate_questions(self) -> Self:
        keys = {name: set(values or ()) for name, values in self.questions.items()}
        all_keys = set().union(*keys.values())
        for name, missing in ((name, all_keys - given) for name, given in keys.items()):
            if missing:
                raise ValueError(f"questions.{name}: give it {min(missing)}, as other questions do")
        for key in all_keys & {self.choice, QUESTION}:
            raise ValueError(f"questions: the name '{key}' is reserved; rename that value")
        return self

    @model_validator(mode="after")
    def _validate_alternatives(self) -> Self:
        if len(self.alternatives) < 2:
            raise ValueError("alternatives: a choice needs at least 2")
        lotteries = {name: a for name, a in self.alternatives.items() if a.probabilities}
        if any(a.x for a in lotteries.values()):
            for name in (name for name, a in lotteries.items() if not a.x):
                raise ValueError(f"alternatives.{name}: give it x, since other lotteries have it")
        elif len({len(a.p) for a in lotteries.values()}) > 1:
            raise ValueError(
                "alternatives: without x, every lottery needs the same number of probabilities"
            )
        if len({frozenset(a.features) for a in self.alternatives.values() if a.features}) > 1:
            raise ValueError("alternatives: all that have features need the same ones")
        positions = [a.position for a in self.alternatives.values() if not a.outside_option]
        if any(positions) and not all(positions):
            raise ValueError(f"alternatives: give each a position, or none; one may be '{REST}'")
        if len(self.alternatives) - len(positions) > 1:
            raise ValueError("alternatives: only one can be the outside option")
        if sum(a.position == REST and not a.available for a in self.alternatives.values()) > 1:
            raise ValueError(f"alternatives: only one position can be '{REST}'")
        return self

    @classmethod
    def read(cls, source: Path | dict[str, Any]) -> Self:
        """Read a mapping from a YAML file, or validate one that is already parsed."""
        with prefix_errors(source if isinstance(source, Path) else "wide"):
            return cls.parse(files.read_yaml(source) if isinstance(source, Path) else source)
