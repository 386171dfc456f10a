"""An output directory is locked and checked before sampling, and never mixes releases."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from capabilities import requires_posix

from seulab import FitResult, RecoveryResult, versions
from seulab.cli import main
from seulab.io import files, manifests

STORED = Path(__file__).parent / "stored"
CHOICES = "problem,chosen,p1,p2\n1,1,0.2,0.8\n1,0,0.6,0.4\n2,0,0.2,0.8\n2,1,0.1,0.9\n"
COMMANDS = [
    ["fit", "choices.csv"],
    ["recover", "study.yaml"],
    ["recover", "sweep.yaml"],
    ["plan", "study.yaml", "--width", "delta=0.5"],
]


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = "model: m_1\ndesign: {N: 6, K: 3, S: 5}\nreplicates: 8\n"
    Path("study.yaml").write_text(study)
    Path("sweep.yaml").write_text(study + "sweep: {seed: [1, 2]}")
    Path("choices.csv").write_text(CHOICES)


@pytest.fixture
def forbid_sampling(monkeypatch):
    monkeypatch.setattr(
        "seulab.runtime.workers.open_pool", lambda *_: pytest.fail("sampling started")
    )


@pytest.mark.usefixtures("forbid_sampling")
@pytest.mark.parametrize("command", COMMANDS)
def test_directory_in_use_is_rejected_before_sampling(command, capsys):
    script = (
        "import pathlib; from seulab.io import manifests\n"
        "with manifests.lock_directory(pathlib.Path('out')): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as lock_holder:
        lock_holder.stdout.readline()
        exit_status = main([*command, "--out", "out"])
        lock_holder.kill()
    assert exit_status == 2
    assert "out is in use by another run" in capsys.readouterr().err
    with manifests.lock_directory(Path("out")):  # The lock ended with its process.
        assert [path.name for path in Path("out").iterdir()] == [".lock"]


@pytest.mark.usefixtures("forbid_sampling")
@pytest.mark.parametrize("command", COMMANDS)
def test_directory_that_cannot_be_created_is_rejected_before_sampling(command, capsys):
    assert main([*command, "--out", "choices.csv/out"]) == 2
    assert f"{Path('choices.csv/out')}: cannot write there: " in capsys.readouterr().err


@requires_posix
def test_unwritable_directory_is_rejected_before_sampling():
    limited_command = [
        "bash",
        "-c",
        'ulimit -f 0 && exec "$@"',
        "-",
        sys.executable,
        "-B",
        "-m",
        "seulab",
    ]
    process = subprocess.run(
        [*limited_command, *COMMANDS[0], "--out=out"], capture_output=True, text=True
    )
    assert (process.returncode, process.stderr) == (
        2,
        "seulab: error: out: cannot write there: File too large\n",
    )


@requires_posix
def test_staging_directory_has_the_permissions_of_its_parent():
    with manifests.stage_files(Path("out")) as staging_directory:
        assert staging_directory.stat().st_mode == Path("out").stat().st_mode
    assert not list(Path("out").iterdir())


@pytest.mark.parametrize(("release", "row_count"), [(None, 3), ("0.7.0", 0)])
def test_refit_keeps_a_comparison_only_from_this_release(release, row_count, capsys):
    command = [*COMMANDS[0], "--out", "out"]
    assert main([*command, "--compare"]) == 0
    record = json.loads(Path("out/record.json").read_text())
    record["versions"]["seulab"] = release or record["versions"]["seulab"]
    files.write_json(Path("out/record.json"), record)
    assert main(command) == 0
    assert len(FitResult.load("out").comparison) == row_count
    assert ("from seulab 0.7.0 is not carried over" in capsys.readouterr().out) == bool(release)


@pytest.mark.usefixtures("forbid_sampling")
def test_study_from_other_sampler_version_is_not_extended(monkeypatch, capsys):
    shutil.copytree(STORED / "0.8.0", ".", dirs_exist_ok=True)
    monkeypatch.setitem(versions.SAMPLER_VERSIONS, "jax", 1000)
    monkeypatch.setattr(versions, "__version__", "1000.0.0")
    assert main(["recover", "study.yaml", "--out", "recovery"]) == 2
    assert "They still load, but cannot be extended" in capsys.readouterr().err
    assert len(RecoveryResult.load("recovery").fits) == 8
