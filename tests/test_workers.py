"""A worker's termination is reported with its cause, and workers exit with their parent."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from capabilities import requires_posix
from processes import assert_terminated, wait_until

from seulab import SeulabError
from seulab.cli import main
from seulab.runtime import workers

STUDY = "model: m_1\ndesign: {N: 6, K: 3, S: 5}\nreplicates: 16\n"
CHOICES = "problem,chosen,p1,p2\n1,1,0.2,0.8\n1,0,0.6,0.4\n2,0,0.2,0.8\n2,1,0.1,0.9\n"


@pytest.fixture(autouse=True)
def isolate_pools(monkeypatch):
    monkeypatch.setattr(workers, "_pools", pools := {})
    yield
    for pool in pools.values():
        pool.terminate()


def find_workers(parent):
    with suppress(psutil.Error):
        return [
            child
            for child in parent.children()
            if "loky.backend.popen_loky_posix" in child.cmdline()
        ]
    return []


def get_error_message(function, *arguments):
    with pytest.raises(SeulabError) as raised:
        workers.run_in_worker(2, function, *arguments)
    return str(raised.value)


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGSEGV", "SIGILL", "SIGABRT"])
@requires_posix
def test_signal_is_reported_with_only_the_relevant_hint(name, capfd):
    def crash_worker():
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.write(2, b"native message\n")
        signal.raise_signal(signal.Signals[name])

    message = get_error_message(crash_worker)
    is_crash = name not in ("SIGKILL", "SIGTERM")
    assert name in message
    assert ("native message" in message) == ("in crash_worker" in message) == is_crash
    assert ("memory" in message) == (name == "SIGKILL")
    assert ("SEULAB_CACHE" in message) == (name == "SIGILL")
    assert "XLA_FLAGS" not in message
    assert capfd.readouterr().err == ""
    assert workers.run_in_worker(2, abs, -1) == 1


@requires_posix
def test_exit_status_is_reported():
    assert "exited with status 7" in get_error_message(os._exit, 7)


def test_initializer_failure_is_reported(tmp_path, monkeypatch, capfd):
    with monkeypatch.context() as patch:
        patch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
        message = get_error_message(abs, -1)
    assert "failed to initialize: FileNotFoundError" in message
    assert str(tmp_path / "missing") in message
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("source", ["task", "result"])
def test_unpickling_failure_is_reported(source, capfd):
    class FailsToUnpickle:
        def __reduce__(self):
            return int, ("text",)

    call = (repr, FailsToUnpickle()) if source == "task" else (FailsToUnpickle,)
    assert get_error_message(*call).endswith(
        f"A {source} has failed to un-serialize: "
        "ValueError: invalid literal for int() with base 10: 'text'"
    )
    assert capfd.readouterr().err == ""


def test_worker_that_was_started_early_is_retained_after_a_large_first_task():
    def allocate_memory():
        sys.retained_bytes = b"x" * 350_000_000  # loky allows a growth of 300 MB.
        time.sleep(1.1)  # It checks at most once a second.
        return os.getpid(), "colorsys" in sys.modules

    workers.start_pool(1, ["colorsys", "no_such_module"])
    assert workers.run_in_worker(1, allocate_memory) == (workers.run_in_worker(1, os.getpid), True)


@pytest.mark.parametrize("has_run_task", [False, True])
def test_worker_that_terminates_while_idle_is_replaced(has_run_task):
    workers.start_pool(1, [])
    if has_run_task:
        workers.run_in_worker(1, abs, -1)
    (pool,) = workers._pools.values()
    psutil.Process(*pool._processes).kill()
    wait_until(lambda: pool._flags.broken)
    assert workers.run_in_worker(1, abs, -1) == 1


def test_nonfatal_output_reaches_stderr_once(capfd):
    def write_output():
        print("from Python", file=sys.stderr)
        os.write(2, b"from native code\n")

    workers.run_in_worker(1, write_output)
    workers.run_in_worker(1, abs, -1)
    assert capfd.readouterr().err.split() == ["from", "Python", "from", "native", "code"]


@pytest.mark.parametrize("command", [["fit", "choices.csv"], ["recover", "study.yaml"]])
@requires_posix
def test_command_reports_a_worker_killed_at_startup(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.yaml").write_text(STUDY)
    (tmp_path / "choices.csv").write_text(CHOICES)
    arguments = [*command, "--out=out"]
    program = [sys.executable, "-m", "seulab"]
    with psutil.Popen([*program, *arguments], stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None:  # A worker that is killed before its pool opens is replaced.
            for worker in find_workers(process):
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
            time.sleep(0.05)
        stderr = process.communicate()[1]
    assert process.returncode == 2
    assert "SIGKILL" in stderr
    assert "Traceback" not in stderr
    assert main(arguments) == 0


def test_orphaned_worker_exits_with_its_children_and_files(tmp_path):
    # As on Windows, where the parent's id never changes and `exec` starts another process.
    (tmp_path / "sitecustomize.py").write_text(
        "import os; parent_pid = os.getppid(); os.getppid = lambda: parent_pid; del os.execv"
    )
    script = (
        "import os, subprocess, sys, tempfile; from seulab.runtime import workers\n"
        "def start_child():\n"
        "    child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(60)'])\n"
        "    return f'{os.getpid()} {child.pid} {tempfile.gettempdir()}'\n"
        "print(workers.run_in_worker(1, start_child), flush=True); input()"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], env=environment, **options) as parent:
        *pids, temporary_directory = parent.stdout.readline().strip().split(maxsplit=2)
        processes = [psutil.Process(int(pid)) for pid in pids]
        assert Path(temporary_directory, "stderr.log").exists()
        parent.kill()
        assert_terminated(processes)
    wait_until(lambda: not Path(temporary_directory).exists(), timeout_seconds=20)
