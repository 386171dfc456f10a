"""What `fit` shows while it runs, and what `--overwrite` replaces."""

import io
import re
import shutil
from concurrent.futures import Future
from pathlib import Path

import pytest

import seulab
from seulab import FitResult, SeulabError
from seulab.cli import main
from seulab.workflows.fit import api, progress, runner

pytestmark = pytest.mark.xdist_group("fit_progress")
STORED = Path(__file__).parent / "stored"
CHOICES = "problem,chosen,p1,p2\n1,1,0.2,0.8\n1,0,0.6,0.4\n2,0,0.2,0.8\n2,1,0.1,0.9\n"
COMMAND = ["fit", "choices.csv", "--cores", "1", "--out", "out"]


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("choices.csv").write_text(CHOICES)


def read_visible_files():
    return {path.name: path.read_bytes() for path in Path("out").glob("[!.]*")}


def test_log_has_the_size_and_a_complete_bar_for_each_attempt(capsys):
    # With only 1,000 draws, the first attempt falls short of an ESS of 400.
    result = seulab.fit("choices.csv", chains=2, draws=500, cores=1)
    output, log = capsys.readouterr()
    assert not output
    assert "\r" not in log
    assert log.startswith("Fitting model auto to 2 choices: 3 parameters, 2 chains of 500 draws.\n")
    counts = re.findall(r"100%.* ([\d,]+)/([\d,]+) ", log)
    assert all(done == total for done, total in counts)
    assert int(counts[0][0].replace(",", "")) > 500
    assert len(counts) == log.count("Retrying, since ") + 1
    assert (len(counts) > 1) == (result.record["attempts"] > 1)


def test_terminal_redraws_one_line_for_each_attempt(tmp_path, monkeypatch):
    terminal, future = io.StringIO(), Future()
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stderr", terminal)
    future.set_result("draws")
    events = '["start", 100]\n["advance", 100]\n["retry", "R-hat of alpha is 1.2"]\n["start", 80]\n'
    (path := tmp_path / "events").write_text(events + '["advance", 20]\n["advance", 2')
    display = progress.ProgressDisplay(is_enabled=True)
    assert display.wait_for_result(progress.Task(future, path), "Sampling") == "draws"
    first, retry, second, _ = (line.split("\r")[-1] for line in terminal.getvalue().split("\n"))
    assert re.match(r"Sampling: 100%.* 100/100 ", first)
    assert retry == "Retrying, since R-hat of alpha is 1.2."
    assert re.match(r"Sampling, retry 1:  25%.* 20/80 ", second)


def test_overwrite_replaces_only_the_fit_and_only_once_the_new_one_is_complete(monkeypatch, capsys):
    shutil.copytree(STORED / "0.7.0" / "fit", "out")  # It has a comparison.
    Path("out/notes.txt").write_text("mine")
    before = read_visible_files()

    def raise_error(*_, **__):
        raise SeulabError("failed")

    for target, name in ((runner, "restore_draws"), (seulab.workflows.fit.result, "write_netcdf")):
        with monkeypatch.context() as patch:
            patch.setattr(target, name, raise_error)
            assert main([*COMMAND, "--overwrite"]) == 2
        assert read_visible_files() == before
    capsys.readouterr()
    assert main([*COMMAND, "--overwrite", "--quiet"]) == 0
    assert not capsys.readouterr().err
    first = FitResult.load("out")
    assert first.record["n_choices"] == 2
    assert first.comparison.empty
    assert Path("out/notes.txt").read_text() == "mine"
    assert read_visible_files()["report.html"] != before.get("report.html")
    assert not list(Path("out").glob(".draws*"))
    assert main([*COMMAND, "--overwrite", "--seed", "1"]) == 0
    assert not FitResult.load("out").draws.equals(first.draws)


@pytest.fixture(scope="module")
def small_fit(tmp_path_factory):
    (path := tmp_path_factory.mktemp("data") / "choices.csv").write_text(CHOICES)
    return seulab.fit(path, cores=1, progress=False)


@pytest.mark.parametrize(
    ("options", "difference"),
    [
        (["--seed", "3"], "seed (stored: 0; now: 3)"),
        (["--exclude", "lapse"], "exclude (stored: none; now: lapse)"),
        (["--prior", "alpha=lognormal(1, 1)"], "priors.alpha (stored: lognormal(2, 2); now: logn"),
        (["--filter", "problem=1"], "reader_options.filter (stored: none; now: problem=1)"),
    ],
)
def test_refusal_names_the_setting_that_differs(small_fit, options, difference, capsys):
    small_fit.save("out")
    assert main([*COMMAND, *options]) == 2
    message = capsys.readouterr().err
    assert f"differ in {difference}" in message
    assert message.count("stored:") == 1
    assert message.endswith("or pass --overwrite\n")


@pytest.mark.parametrize("source", [STORED / "0.8.0" / "recovery", STORED / "0.8.0"])
def test_overwrite_refuses_a_directory_that_holds_no_fit(source):
    shutil.copytree(source, "out")
    before = sorted(Path("out").rglob("*"))
    assert main([*COMMAND, "--overwrite"]) == 2
    assert sorted(Path("out").rglob("*")) == before


@pytest.mark.parametrize("container", [tuple, set, iter])
def test_fit_names_the_files_of_any_collection_of_paths(container, monkeypatch):
    monkeypatch.setattr(api, "run_fit", lambda *_, source, **__: source)
    assert seulab.fit(container([Path("choices.csv")])) == "choices.csv"


def test_another_level_reuses_the_stored_draws(small_fit, capsys):
    small_fit.save("out")
    result = seulab.fit("choices.csv", out="out", level=0.5, cores=1)
    assert "%|" not in capsys.readouterr().err
    assert result.draws.equals(small_fit.draws)
