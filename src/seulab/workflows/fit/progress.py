"""Show on stderr the progress of a fit's tasks, which run in worker processes.

A task appends its sampler's events to a file, a JSON array per line, which the parent polls. So
the sampler never waits for the display.
"""

import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from seulab.inference.progress import LISTENER, EventKind
from seulab.model.builder import DataModel, FitSettings
from seulab.runtime.workers import WorkerPool

_POLL_SECONDS = 0.2
#: A log file gets a line at this interval, where a terminal or a notebook redraws one line.
_LOG_INTERVAL_SECONDS = 30
_BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar:15}| {n:,}/{total:,} [{elapsed}<{remaining}]"
#: For a task without a known length: one that is starting, or that samples with Stan.
_CLOCK_FORMAT = "{desc} [{elapsed}]"


class Task[T](NamedTuple):
    """A task that was submitted to a worker, and the file of its events."""

    future: Future[T]
    event_path: Path


def submit_task[T](
    pool: WorkerPool, function: Callable[..., T], *arguments: Any, **keywords: Any
) -> Task[T]:
    """Schedule `function` on `pool`, and record its sampler's events."""
    path = pool.create_temporary_path(".jsonl")
    return Task(pool.submit(_run_task, path, partial(function, *arguments, **keywords)), path)


def _run_task[T](event_path: Path, function: Callable[[], T]) -> T:
    def append_event(kind: EventKind, value: int | str) -> None:
        with suppress(OSError), event_path.open("a") as file:  # A full disk only stalls the bar.
            file.write(json.dumps([kind, value]) + "\n")

    with LISTENER.set(append_event):
        return function()


class ProgressDisplay(NamedTuple):
    """Writes messages and progress bars to stderr, unless it is disabled."""

    is_enabled: bool

    def show_message(self, message: str) -> None:
        """Write one line."""
        if self.is_enabled:
            print(message, file=sys.stderr, flush=True)

    def wait_for_result[T](self, task: Task[T], title: str) -> T:
        """Return the result of `task`, after showing a bar for each of its attempts."""
        if self.is_enabled:
            self._follow_events(task, title)
        task.future.exception()
        task.event_path.unlink(missing_ok=True)
        return task.future.result()

    def _follow_events(self, task: Task[Any], title: str) -> None:
        offset, retry_count, is_done = 0, 0, False
        bar = _open_bar(title)
        try:
            while not is_done:
                is_done = bool(wait([task.future], _POLL_SECONDS).done)
                events, offset = _read_events(task.event_path, offset)
                for kind, value in events:
                    if kind == "start":
                        bar.total, bar.bar_format, bar.n = value, _BAR_FORMAT, 0
                    elif kind == "advance":
                        if not bar.n:  # Compilation would inflate the estimate of the time left.
                            bar.initial = value
                            bar.start_t = bar.last_print_t = time.time()
                        bar.n += value
                    else:
                        bar.close()
                        self.show_message(f"Retrying, since {value}.")
                        retry_count += 1
                        bar = _open_bar(f"{title}, retry {retry_count}")
                bar.update(0)
        finally:
            bar.close()


def format_model_size(data_model: DataModel, settings: FitSettings) -> str:
    """Return a sentence with the sizes of the data, the model and the sample."""
    data = data_model.data
    groups = "".join(
        f" {preposition} {len(factor.levels):,} {factor.name}s"
        for preposition, factor in (("by", data.subject), ("in", data.condition))
        if len(factor.levels) > 1
    )
    # The last row is the log-likelihood.
    parameter_count = data_model.posterior_spec.parameter_index.size - 1
    return (
        f"Fitting model {data_model.label} to {len(data.chosen):,} choices{groups}: "
        f"{parameter_count:,} parameters, {settings.chains} chains of {settings.draws:,} draws."
    )


def _read_events(path: Path, offset: int) -> tuple[list[Any], int]:
    """Return the complete events after the byte `offset`, and the offset of their end."""
    try:
        with path.open("rb") as file:
            file.seek(offset)
            lines = [line for line in file if line.endswith(b"\n")]
    except FileNotFoundError:
        lines = []
    return list(map(json.loads, lines)), offset + sum(map(len, lines))


class _LogWriter:
    """A stream that writes each distinct state of a bar as a line, with no carriage return."""

    def __init__(self) -> None:
        self._last_line = ""

    def write(self, text: str) -> None:
        if (line := text.strip()) and line != self._last_line:
            print(line, file=sys.stderr, flush=True)
            self._last_line = line


def _open_bar(title: str) -> tqdm[Any]:
    # `tqdm.auto` warns in a notebook that lacks ipywidgets. Its stderr is not a terminal, but
    # does interpret carriage returns.
    can_redraw = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
    stream: Any = sys.stderr if can_redraw else _LogWriter()
    return tqdm(
        desc=title,
        file=stream,
        bar_format=_CLOCK_FORMAT,
        mininterval=_POLL_SECONDS if can_redraw else _LOG_INTERVAL_SECONDS,
        miniters=0,
        smoothing=0,
        position=0,
        dynamic_ncols=sys.stderr.isatty(),
    )
