"""A study in the pipeline gives the same tables under any chunking, scheduler or interruption."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml
from capabilities import requires_pipeline
from processes import assert_terminated, wait_until
from test_model_recovery import STUDY as MODEL_RECOVERY

from seulab.pipeline import jobs, scheduling
from seulab.pipeline.project import Project
from seulab.studies.replicate_fits import ReplicateFits
from seulab.studies.replicate_scores import ReplicateScores

ROOT = Path(__file__).parents[1]
STUDY = {"model": "m_1", "design": {"N": 6, "K": 3, "S": 5}, "draws": 500, "replicates": 600}
# With truths that are not from the priors no proposals are shared, so a chunk has several blocks.
STUDY["truth"] = {"alpha": "lognormal(0.2, 1)"}
SNAKEMAKE = ["snakemake", "results", "--cores", "1"]
pytestmark = [requires_pipeline, pytest.mark.xdist_group("scale")]


def create_project(directory, **overrides):
    shutil.copytree(ROOT / "profiles", directory / "profiles", dirs_exist_ok=True)
    shutil.copy(ROOT / "Snakefile", directory)
    (directory / "config").mkdir(exist_ok=True)
    study = STUDY | {"pipeline": {"keep": ["alpha"], "ranks": True}} | overrides
    (directory / "config" / "mine.yaml").write_text(yaml.dump(study))
    return directory


def run_snakemake(directory, *options):
    process = subprocess.run([*SNAKEMAKE, *options], cwd=directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stderr


def read_tables(directory):
    (result,) = directory.glob("results/mine/*")
    return {path.name: path.read_bytes() for path in result.iterdir()}


@pytest.fixture(scope="module")
def expected_tables(tmp_path_factory):
    run_snakemake(directory := create_project(tmp_path_factory.mktemp("reference")))
    assert len(read_tables(directory)) == 6
    return read_tables(directory)


def run_cluster_jobs(directory, chunk_size):
    """Run the project in `directory` through a local submit script, and return the job count."""
    (submit := directory / "submit").write_text('#!/bin/sh\nsh "$1" >>jobs.log 2>&1 &\necho $!\n')
    submit.chmod(0o755)
    options = ["--executor", "cluster-generic", "--cluster-generic-submit-cmd", str(submit)]
    options += ["--jobs", "2", "--seconds-between-status-checks", "1"]
    log = run_snakemake(directory, *options, "--config", f"chunk={chunk_size}")
    return log.count("Submitted job")


def run_jobs_in_process(directory):
    project, log_path = Project(directory), str(directory / "job.log")
    for chunk_name in project.chunks:
        jobs.fit_chunk(project, chunk_name, log_path, 1)
    jobs.publish_result(project, "mine/main", log_path, 1)


def test_chunks_in_separate_cluster_jobs_merge_into_the_same_tables(expected_tables, tmp_path):
    assert run_cluster_jobs(create_project(tmp_path), 310) == 3
    assert read_tables(tmp_path / "runs" / "chunk-310") == expected_tables


def test_model_recovery_splits_into_cluster_jobs_and_reuses_completed_replicates(tmp_path):
    study_path = create_project(tmp_path) / "config/mine.yaml"
    study_path.write_text(yaml.dump(MODEL_RECOVERY))
    run_jobs_in_process(tmp_path)
    assert set(read_tables(tmp_path)) == {"confusion.csv", "rows.parquet", "record.json"}
    assert run_cluster_jobs(tmp_path, 3) == 3
    assert read_tables(tmp_path / "runs" / "chunk-3") == read_tables(tmp_path)

    (path,) = tmp_path.glob("work/fits/*/1-4.npz")
    ReplicateScores.load(path)._replace(reason=np.full(4, "marked")).save(path)
    study_path.write_text(yaml.dump(MODEL_RECOVERY | {"replicates": 5}))
    run_jobs_in_process(tmp_path)
    assert ReplicateScores.load(path.with_stem("1-5")).reason.tolist() == ["marked"] * 4 + [""]


def test_each_program_starts_once_before_the_other_chunks_and_longest_first(tmp_path):
    conditions = {
        "small": {"replicates": 10},
        "large": {"replicates": 1200, "design": {"N": 60}},
        "medium": {"replicates": 500, "design": {"N": 60}, "truth": {"alpha": 2}},
    }
    chunks = Project(create_project(tmp_path, conditions=conditions)).chunks
    priorities = scheduling.compute_priorities(chunks.values())
    ordered = sorted(priorities, key=priorities.get, reverse=True)
    assert [len(chunks[name].replicates) for name in ordered] == [1000, 10, 500, 200]


def test_pipeline_rejects_concurrent_run_and_resumes_after_kill(expected_tables, tmp_path):
    with psutil.Popen(SNAKEMAKE, cwd=create_project(tmp_path), stderr=subprocess.DEVNULL) as first:
        (block, *_) = wait_until(lambda: list(tmp_path.glob("work/fits/*/*.blocks/*.npz")))
        descendants = first.children(recursive=True)
        for process in (first, *descendants):
            process.suspend()
        second = subprocess.run(SNAKEMAKE, cwd=tmp_path, capture_output=True, text=True)
        first.kill()
        for process in descendants:
            process.resume()
    assert_terminated(descendants)
    assert (second.returncode, "already running" in second.stderr) == (1, True)
    marked_count = mark_fits(block)
    run_snakemake(tmp_path)
    assert count_marked_fits(tmp_path, "1-600") == marked_count
    assert read_tables(tmp_path) == expected_tables


def test_increasing_replicates_reuses_completed_chunks(expected_tables, tmp_path):
    run_snakemake(create_project(tmp_path, replicates=590))
    assert mark_fits(next(tmp_path.glob("work/fits/*/1-590.npz"))) == 590
    run_snakemake(create_project(tmp_path))
    assert count_marked_fits(tmp_path, "1-600") == 590
    assert read_tables(tmp_path) == expected_tables


@pytest.mark.parametrize(
    ("options", "worker_count"), [(["--jobs", "1"], 1), (["--cores", "3"], 3), (["-c3", "-j9"], 3)]
)
def test_jobs_option_limits_the_worker_count(options, worker_count, tmp_path):
    with (create_project(tmp_path) / "Snakefile").open("a") as snakefile:
        snakefile.write('\nsys.exit(f"{worker_count=}")\n')
    process = subprocess.run(["snakemake", *options], cwd=tmp_path, capture_output=True, text=True)
    assert f"{worker_count=}" in process.stderr


def test_missing_cmdstan_is_reported_before_any_job_starts(tmp_path):
    environment = os.environ | {"CMDSTAN": str(tmp_path / "missing")}
    directory = create_project(tmp_path, engine="stan")
    process = subprocess.run(
        SNAKEMAKE, cwd=directory, env=environment, capture_output=True, text=True
    )
    assert (process.returncode, "needs CmdStan" in process.stderr) == (1, True)
    assert "rule fit:" not in process.stderr


def mark_fits(path):
    """Write a sentinel to `reason`, which no table has, and return the number of fits."""
    fits = ReplicateFits.load(path)
    fits._replace(reason=np.full(len(fits.reason), "marked")).save(path)
    return len(fits.reason)


def count_marked_fits(directory, chunk):
    fits = ReplicateFits.load(next(directory.glob(f"work/fits/*/{chunk}.npz")))
    return (fits.reason == "marked").sum()
