"""`ReadPurpose`: whether a table is read for its choices, or for its menus alone."""

from collections.abc import Collection
from typing import NamedTuple

from seulab.data.choice_data import ChoiceData


class ReadPurpose(NamedTuple):
    """What the caller needs from a table."""

    #: If false, choices and counts are ignored, every trial is retained, and `chosen` is all 0.
    needs_choices: bool = True
    #: A fit's data, whose feature columns and dummy coding the table must have.
    fitted: ChoiceData | None = None
    #: The roles in `ReaderOptions.columns` that are dropped if the table lacks their columns.
    optional_roles: Collection[str] = ()


FOR_FITTING = ReadPurpose()
