"""Recompute the site from nothing in a separate directory, and record each stage's cost.

    ./run python benchmarks/site.py DIRECTORY [STAGE...]

The stages are results, analysis, case_studies and render; any other name is a Snakemake target.
The same command resumes a killed run. `compare_results.py` then checks the new tables.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
from measure import track_peak_memory

from seulab.io import files
from seulab.pipeline.project import Project, load_complete_record
from seulab.pipeline.rendering import CASE_STUDY_RESULTS

ROOT = Path(__file__).resolve().parents[1]
STAGES = ("results", "analysis", "case_studies", "render")
#: A list with an entry for each run of a stage. It also marks a directory as this script's.
_RUNS_FILE_NAME = "runs.json"
_SAVE_INTERVAL_SECONDS = 2


def copy_sources(directory):
    """Copy the checkout's tracked files, without its results."""
    command = ["git", "ls-files", "-z", "--", ":!results"]
    for name in subprocess.check_output(command, cwd=ROOT, text=True).split("\0")[:-1]:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(ROOT / name, directory / name)


def list_targets(directory, stage):
    """Return the Snakemake targets of `stage`. A stored case study has no key, and is skipped."""
    if stage == "analysis":
        return sorted(path.parent.name for path in directory.glob("analysis/*/simulations.py"))
    if stage == "case_studies":
        return [
            f"case_study_{path.name}"
            for path in sorted((ROOT / CASE_STUDY_RESULTS).iterdir())
            if not load_complete_record(directory / CASE_STUDY_RESULTS / path.name)
        ]
    return ["site" if stage == "render" else stage]


def run_stage(directory, stage, cores, cache_directory):
    """Run `stage`. Its cost is saved as it runs, so that a killed run counts too."""
    if not (targets := list_targets(directory, stage)):
        return
    runs_path, log_path = directory / _RUNS_FILE_NAME, directory / f"{stage}.log"
    earlier_runs = files.read_json(runs_path)["runs"]
    command = [directory / "run", "snakemake", *targets, "--keep-going", "--cores", str(cores)]
    environment = os.environ | {"SEULAB_CACHE": str(cache_directory)}
    print(f"{stage}: running; its log is {log_path}", flush=True)
    start_time = time.monotonic()
    with (
        log_path.open("a") as log,
        subprocess.Popen(
            command, cwd=directory, env=environment, stdout=log, stderr=log
        ) as process,
        track_peak_memory(process.pid) as peak,
    ):
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SAVE_INTERVAL_SECONDS)
            run = {
                "stage": stage,
                "minutes": (time.monotonic() - start_time) / 60,
                "gigabytes": peak.gigabytes,
                "exit_status": process.returncode,
            }
            files.write_json(runs_path, {"runs": [*earlier_runs, run]})
    if process.returncode:
        sys.exit(f"{stage} failed with exit status {process.returncode}; see {log_path}")


def sum_job_minutes(directory):
    """Return the minutes of each study's jobs. A shared chunk counts for the first that has it."""
    project, targets_by_log = Project(directory), {}
    for name, result in project.results.items():
        for log_name in (f"publish/{name}", *(f"fit/{chunk.name}" for chunk in result.chunks)):
            targets_by_log.setdefault(directory / f"work/logs/{log_name}.log", result.target)
    minutes = pd.Series(0.0, list(project.targets))
    for path, target in targets_by_log.items():
        if path.exists():
            minutes[target] += float(path.read_text().split()[-2]) / 60
    return minutes[minutes > 0].sort_values(ascending=False)


def print_costs(directory):
    """Print the cost of each stage, summed over its runs, and the size of the results."""
    if len(job_minutes := sum_job_minutes(directory)):
        print(f"Minutes in jobs:\n{job_minutes.round(2).to_string()}\n")
    runs = pd.DataFrame(files.read_json(directory / _RUNS_FILE_NAME)["runs"])
    stages = runs.groupby("stage", sort=False).agg(
        minutes=("minutes", "sum"), gigabytes=("gigabytes", "max"), runs=("minutes", "size")
    )
    size = sum(path.stat().st_size for path in directory.glob("results/**") if path.is_file())
    print(stages.round(2).to_string())
    print(
        f"In all: {stages['minutes'].sum():.1f} minutes, {stages['gigabytes'].max():.2f} GB "
        f"at the peak, and {size / 1e6:.2f} MB of results."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("stages", nargs="*", default=STAGES, help=f"default: {' '.join(STAGES)}")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--cache", type=Path, help="of compiled programs; default: DIRECTORY/cache")
    arguments = parser.parse_args()
    directory = arguments.directory.resolve()
    if not (directory / _RUNS_FILE_NAME).exists():
        if directory.is_file() or any(directory.glob("*")):
            parser.error(f"{directory} is not empty, and holds no earlier run of this script")
        files.write_json(directory / _RUNS_FILE_NAME, {"runs": []})
    copy_sources(directory)
    cache_directory = (arguments.cache or directory / "cache").resolve()
    for stage in arguments.stages:
        run_stage(directory, stage, arguments.cores, cache_directory)
    print_costs(directory)


if __name__ == "__main__":
    main()
