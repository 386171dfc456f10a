"""How a model uses an optional column, which decides what an invalid value in it causes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from seulab.errors import InputError

#: The model needs the column, it takes the column if the table has it, or it has no term for it.
type ColumnUse = Literal["required", "automatic", "optional"]


@dataclass
class ColumnErrorHandler:
    """Turns an invalid column into an error or a note, according to `use`."""

    use: ColumnUse
    #: What the column holds, as a plural noun.
    description: str
    #: The model component that reads the column.
    component_name: str
    notes: list[str] = field(default_factory=list)

    @contextmanager
    def handle_errors(self) -> Iterator[None]:
        """Add advice to an `InputError` in the block, or record it if the column is optional."""
        try:
            yield
        except InputError as error:
            if self.use == "optional":
                self.notes.append(f"The {self.description} are not used: {error}.")
                return
            advice = f". To fit without {self.description}, use --exclude {self.component_name}"
            raise InputError(f"{error}{advice * (self.use == 'automatic')}") from None
