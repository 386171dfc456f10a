"""The progress events that samplers emit. They are discarded unless a listener is set."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Literal

#: `start`: an attempt begins, with this many iterations per chain. `advance`: this many more are
#: complete. `retry`: the attempt did not converge, for this reason.
type EventKind = Literal["start", "advance", "retry"]
type Listener = Callable[[EventKind, int | str], None]

LISTENER: ContextVar[Listener | None] = ContextVar("progress_listener", default=None)


def emit_event(kind: EventKind, value: int | str) -> None:
    """Pass an event to this thread's `LISTENER`. The counts are meaningful for a single fit."""
    if listener := LISTENER.get():
        listener(kind, value)
