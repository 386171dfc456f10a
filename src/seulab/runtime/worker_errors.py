"""Error messages for a worker process that has terminated."""

import os
import re
import signal

from seulab.runtime.xla_flags import is_flag_error

_MAX_QUOTED_LINES = 3
_SIGNAL_HINTS = {
    "SIGKILL": "The out-of-memory killer often sends this signal: if memory is low, "
    "use fewer cores",
    "SIGILL": "A library or a cached program may have been compiled for another CPU: if machines "
    "share the cache directory, set SEULAB_CACHE to a separate one on each",
}
#: The prefix of XLA's error and fatal log lines: severity, date, time, thread and source line.
_XLA_ERROR_LINE = re.compile(r"^([EF])\d{4} [^\]\n]*\] (.*)", re.MULTILINE)
_STACK_DUMP_HEADER = re.compile(r"^(?:Current thread|Thread 0x|Stack \()", re.MULTILINE)


def format_worker_error(error: BaseException, stderr: str) -> str:
    """Describe loky's `error` for a broken pool, given the workers' native `stderr` output."""
    if error.__cause__ is not None:  # For example, a task or a result failed to unpickle.
        summary = str(error).split(". ")[0]
        traceback = str(error.__cause__).strip().removesuffix('"""')
        exception = re.split(r'^  File ".*\n(?:    .*\n)*', traceback, flags=re.MULTILINE)[-1]
        return f"a worker process failed. {summary}: {exception.strip()}"
    # loky provides exit codes only in its message, as "{SIGKILL(-9), EXIT(1)}", and not on Windows.
    match = re.search(r"\{(\w+)\((-?\d+)\)", str(error))
    name, exit_code = (match[1], int(match[2])) if match else ("", None)
    if exit_code is None:
        cause = "terminated unexpectedly"
    elif exit_code < 0:
        cause = f"was terminated by signal {-exit_code} ({name}, {signal.strsignal(-exit_code)})"
    else:
        cause = f"exited with status {exit_code}"
    # These signals come from another process, so earlier output is unrelated.
    fatal_message = "" if name in ("SIGKILL", "SIGTERM") else _extract_fatal_message(stderr)
    hint = _SIGNAL_HINTS.get(name)
    if is_flag_error(fatal_message) and (user_flags := os.environ.get("XLA_FLAGS")):
        hint = f"Correct or unset the environment variable XLA_FLAGS={user_flags!r}"
    summary = f"a worker process {cause}; completed fits are saved"
    return "\n  ".join(filter(None, [summary, *fatal_message.splitlines(), hint]))


def _extract_fatal_message(stderr: str) -> str:
    """Return the last lines of `stderr`, without stack dumps or XLA's usage text."""
    xla_errors = _XLA_ERROR_LINE.findall(stderr)
    if any(severity == "F" for severity, _ in xla_errors):
        lines = [message for _, message in xla_errors]
    else:
        lines = _STACK_DUMP_HEADER.split(stderr)[0].splitlines()
    unique_lines = list(dict.fromkeys(line.strip() for line in lines if line.strip()))
    quoted_lines = unique_lines[-_MAX_QUOTED_LINES:]
    if frame := re.search(r"^(?:Current thread|Stack \().*\n +(File .*)", stderr, re.MULTILINE):
        quoted_lines.append(frame[1])
    return "\n".join(quoted_lines)
