"""Kills, crashes, races, full disks and oversized input, for every command."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import cmdstanpy
import numpy as np
import pandas as pd
import psutil
import pytest
import yaml
from capabilities import requires_memory_limit, requires_posix
from cases import build_study
from processes import assert_terminated, wait_until

import seulab
from seulab import FitResult, InputError, RecoveryResult
from seulab.cli import main
from seulab.inference.options import FAILED
from seulab.inference.stan import compilation
from seulab.studies import block_scheduler
from seulab.studies.fitting import fit_replicates
from seulab.studies.replicate_fits import ReplicateFits

SEULAB = [sys.executable, "-m", "seulab"]
STUDY = "model: m_1\ndesign: {N: 6, K: 3, S: 5}\nreplicates: 16\n"
CHOICES = "problem,chosen,p1,p2\n1,1,0.2,0.8\n1,0,0.6,0.4\n2,0,0.2,0.8\n2,1,0.1,0.9\n"


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study.yaml").write_text(STUDY)
    Path("choices.csv").write_text(CHOICES)


def find_descendants(process, argument):
    with suppress(psutil.Error):
        return [child for child in process.children(recursive=True) if argument in child.cmdline()]
    return []


def find_stan_chains(process):
    return find_descendants(process, "method=sample")


@requires_posix
def test_crashed_stan_chain_fails_only_its_fit(tmp_path, monkeypatch):
    compilation.load_stan_model()
    (temporary_directory := tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary_directory))

    def crash_chain():
        wait_until(lambda: find_stan_chains(psutil.Process()))[0].send_signal(signal.SIGSEGV)

    threading.Thread(target=crash_chain).start()
    fits = fit_replicates(build_study(engine="stan", draws=4000, max_attempts=1), [1, 2])
    assert (fits.status == FAILED).tolist() == [True, False]
    assert not list(temporary_directory.iterdir())


@pytest.mark.parametrize("phase", ["starting", "sampling"])
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGKILL"])
@requires_posix
def test_killed_stan_run_leaves_no_process_or_temporary_file(signal_name, phase, tmp_path):
    compilation.load_stan_model()
    (temporary_directory := tmp_path / "café").mkdir()
    command = [*SEULAB, "fit", "choices.csv", "--engine=stan", "--draws=20000", "--out=out"]
    with psutil.Popen(command, env=os.environ | {"TMPDIR": str(temporary_directory)}) as process:
        if phase == "sampling":
            wait_until(lambda: find_stan_chains(process))
        else:
            wait_until(lambda: [*temporary_directory.glob("seulab*")])
        process.suspend()  # So that it starts no process after they are listed.
        descendants = process.children(recursive=True)
        process.send_signal(signal.Signals[signal_name])
        process.resume()
    assert_terminated(descendants)
    # CmdStanPy makes an empty directory when it is imported.
    wait_until(lambda: not [*temporary_directory.glob("seulab*")], timeout_seconds=20)
    assert not [*temporary_directory.glob("*/*")]


def test_fit_blocks_refits_only_failed_fits():
    settings, directory = build_study(), Path("blocks")
    (original,) = block_scheduler.fit_blocks(settings, range(1, 6), directory, 1)
    status = original.status.astype("U9")
    status[2] = FAILED
    marked = original._replace(status=status, attempts=original.attempts + 50)
    marked.save(next(directory.iterdir()))
    resumed = ReplicateFits.join(
        list(block_scheduler.fit_blocks(settings, range(1, 6), directory, 1))
    )
    assert (resumed.attempts > 50).tolist() == [True, True, False, True, True]
    assert (resumed.mean == original.mean).all()


def test_concurrent_first_runs_compile_stan_once(tmp_path, monkeypatch):
    executable, builds = compilation.load_stan_model().exe_file, []

    def compile_slowly(source, **_):
        builds.append(source)
        time.sleep(0.5)
        return shutil.copy(executable, source.with_suffix(""))

    monkeypatch.setattr(cmdstanpy, "compile_stan_file", compile_slowly)
    monkeypatch.setenv("SEULAB_CACHE", str(tmp_path / "cache"))
    with ThreadPoolExecutor() as threads:
        programs = list(threads.map(lambda _: compilation.load_stan_model.__wrapped__(), range(2)))
    assert len(builds) == 1
    assert {Path(p.exe_file).read_bytes() for p in programs} == {Path(executable).read_bytes()}


def test_killed_plan_resumes_to_same_result():
    command = ["plan", "study.yaml", "--width", "log_alpha=2.5", "--quiet", "--out"]
    with psutil.Popen([*SEULAB, *command, "interrupted"]) as process:
        checkpoint = wait_until(lambda: list(Path().glob("interrupted/blocks/*/*.npz")))[0]
        descendants = process.children(recursive=True)
        modification_time = checkpoint.stat().st_mtime_ns
        process.kill()
    assert_terminated(descendants)
    assert main([*command, "interrupted"]) == main([*command, "uninterrupted"]) == 0
    assert checkpoint.stat().st_mtime_ns == modification_time
    for reduced_options in (["--replicates", "8"], ["--most", "2"]):
        assert main([*command, "uninterrupted", *reduced_options]) == 2
    assert Path("interrupted/curve.csv").read_text() == Path("uninterrupted/curve.csv").read_text()


def test_interrupted_fit_resumes_to_same_result(monkeypatch, capsys):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    command = ["fit", "choices.csv", "--compare", "--out"]
    with monkeypatch.context() as patch:
        patch.setattr("seulab.workflows.fit.comparison.compare_models", raise_interrupt)
        assert main([*command, "interrupted"]) == 130
        assert FitResult.load("interrupted").comparison.empty
        assert Path("interrupted/report.html").exists()
        assert "Sensitivity α is" in capsys.readouterr().out
        intact, truncated = Path("interrupted").glob(".draws*")
        modification_time, content = intact.stat().st_mtime_ns, truncated.read_bytes()
        truncated.write_bytes(content[:999])
        assert main([*command, "interrupted"]) == 130
        assert intact.stat().st_mtime_ns == modification_time
        assert len(truncated.read_bytes()) == len(content)
    assert main([*command, "interrupted"]) == main([*command, "uninterrupted"]) == 0
    assert not list(Path("interrupted").glob(".draws*"))
    # The record has a checksum of every table.
    assert FitResult.load("interrupted").record == FitResult.load("uninterrupted").record


def test_later_comparison_reuses_the_stored_draws():
    options = {"model": "m_1", "out": "out"}
    result = seulab.fit("choices.csv", **options)
    result.posterior["posterior"]["log_lik"].values[:] = -7  # Sampling again would undo this.
    result.save("out")
    compared = seulab.fit("choices.csv", compare="lapse", **options)
    assert compared.posterior["posterior"].equals(result.posterior["posterior"])
    in_memory = seulab.fit("choices.csv", model="m_1", compare="lapse")
    assert compared.comparison.equals(in_memory.comparison)


def test_fit_survives_full_disk_and_repairs_corrupt_table(monkeypatch, capsys):
    command = ["fit", "choices.csv", "--out", "out"]
    assert main(command) == 0
    before = FitResult.load("out")

    def fail_write(_, path, **options):
        path.write_text("partial")
        raise RuntimeError("NetCDF: HDF error")

    with monkeypatch.context() as patch:
        patch.setattr("xarray.DataTree.to_netcdf", fail_write)
        assert main([*command, "--compare"]) == 2
    assert "the disk may be full" in capsys.readouterr().err
    assert FitResult.load("out").record == before.record
    assert not list(Path("out").glob(".*partial"))

    assert main([*command, "--compare"]) == main(command) == 0
    assert len(FitResult.load("out").comparison) == 3

    summary = Path("out/summary.csv")
    summary.write_text("".join(summary.read_text().splitlines(keepends=True)[:2]))
    with pytest.raises(InputError, match=r"summary\.csv is corrupt"):
        FitResult.load("out")
    assert main(command) == 0
    pd.testing.assert_frame_equal(FitResult.load("out").summary, before.summary)


def test_truncated_record_is_rebuilt_only_if_its_key_is_intact(capsys):
    command, record = ["recover", "study.yaml", "--quiet", "--out", "out"], Path("out/record.json")
    assert main(command) == 0
    content = record.read_text()
    record.write_text(content[:200])
    assert main(command) == 0
    assert record.read_text() == content
    record.write_text(content[:10])
    assert main(command) == 2
    assert "not a complete record" in capsys.readouterr().err


def test_recover_rejects_fewer_replicates_without_checkpoints(capsys):
    command = ["recover", "study.yaml", "--quiet", "--out", "out", "--replicates"]
    assert main([*command, "9"]) == 0
    shutil.rmtree("out/blocks")
    assert main([*command, "3"]) == 2
    assert "holds 9 replicates" in capsys.readouterr().err
    assert len(RecoveryResult.load("out").fits) == 9


@pytest.mark.parametrize(
    "command", [["fit", "choices.csv"], ["plan", "study.yaml", "--width", "delta=0.5"]]
)
def test_directory_with_unrelated_files_is_rejected_unchanged(command, capsys):
    before = sorted(Path().iterdir())
    assert main([*command, "--out", "."]) == 2
    assert "already holds 'choices.csv'" in capsys.readouterr().err
    assert sorted(Path().iterdir()) == before


def test_exported_tables_and_report_escape_names():
    names = ["=1+1", "<script>"]
    design = {"N": 4, "K": 2, "S": 5, "cells": {"subject": 2, "condition": names}}
    table = seulab.trial_list({"model": "h_m01", "design": design}, simulate=True)
    seulab.StudyDesign(**design).save("design.json")
    assert main(["trials", "design.json", "--out", "trials.csv"]) == 0
    seulab.fit(table, out="out", max_attempts=1)
    for path in (Path("trials.csv"), *Path("out").glob("*.csv")):
        cells = pd.read_csv(path, dtype=str, header=None).fillna("")
        assert not cells.map(lambda cell: cell.startswith("=")).any(axis=None), path
    assert "'=1+1" in Path("trials.csv").read_text()
    assert "<script" not in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    "text",
    [
        "design: {M: 1000000, K: 3, D: 5, R: 15}",
        "design: {M: 1000000, K: 3, D: 5, R: 10000, max_alts_per_problem: 10000}",
        "model: h_m01\ndesign: {M: 2, K: 3, D: 500, R: 10000, cells: 1000, cell_features: own}",
        "model: h_m01\ndesign: {M: 2, K: 20, D: 500, R: 5, cells: 1000}",
        "design: {M: 2, K: 20, D: 500, R: 5}\nchains: 16\ndraws: 20000",
        "design: {M: 2, K: 3, D: 1, R: 5}\nreplicates: 1000000000",
        "design: huge.json",
        f"design: {{M: 2, K: 3, D: 1, R: 5}}\nsweep: {{seed: &a {[*range(99)]}, draws: *a}}",
    ],
)
@requires_memory_limit
def test_oversized_study_is_rejected_within_resource_limits(text):
    Path("study.yaml").write_text(text)
    with Path("huge.json").open("wb") as file:
        file.truncate(10**9)
    assert_rejected_under_resource_limits("recover", "study.yaml")


@pytest.mark.parametrize("table", ["long.csv", "long.parquet", "wide.csv"])
@requires_memory_limit
def test_oversized_table_is_rejected_within_resource_limits(table):
    options = ["--wide", "map.yaml"] * (table == "wide.csv")
    Path("long.csv").write_text("problem,chosen,p1,p2\n" + "1,1,0,1\n" * 3_000_001)
    pd.DataFrame({"chosen": np.zeros(3_000_001, bool)}).to_parquet("long.parquet")
    Path("wide.csv").write_text("pick,note\n" + "1,\n" * 10_000)
    lotteries = {number: {"p": [0, 1]} for number in range(301)}
    Path("map.yaml").write_text(yaml.dump({"choice": "pick", "alternatives": lotteries}))
    assert_rejected_under_resource_limits("fit", table, *options)


def assert_rejected_under_resource_limits(*command):
    limited_command = ["bash", "-c", 'ulimit -d 500000 -t 10 && exec "$@"', "-", *SEULAB]
    process = subprocess.run(
        [*limited_command, *command, "--out", "out"], capture_output=True, text=True
    )
    assert process.returncode == 2, process.stderr
    assert "limit" in process.stderr or "less than" in process.stderr
    assert not Path("out").exists()
