"""Time each feature as users meet it: at a usual size and at ten times that, by each interface.

    ./run python benchmarks/features.py [NAME...] [--interfaces NAME...] [--scales N...]

Each run is a new process. `first-fit` has empty caches. Every other run has the caches that one
earlier fit, of other data, leaves. Python calls write no files, except for `report`.
"""

import argparse
import os
import shutil
import sys
import tempfile
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from choice_tables import ROOT, simulate_study
from measure import measure_command, measure_seulab
from workloads import BASE_DESIGN, GAMBLES_STUDY, RISKY_STUDY, write_study

INTERFACES = {"cli": "Command line", "python": "Python", "pipeline": "Pipeline"}


class Job(NamedTuple):
    """One feature at one size."""

    size: str
    #: The arguments of `seulab`, apart from `--out`.
    cli: tuple
    #: A statement, after `import seulab`.
    python: str
    #: The path of the study, if the pipeline can run it.
    pipeline: Path | None = None
    #: The output of an earlier run, which each run gets a copy of as `out`.
    earlier_output: Path | None = None


class Workspace:
    """A temporary directory, with the inputs of the jobs and the earlier fit."""

    def __init__(self, directory):
        self.directory = directory

    def write_gambles(self, subject_count, trial_count):
        design = GAMBLES_STUDY["design"] | {"N": trial_count, "cells": {"subject": subject_count}}
        study = GAMBLES_STUDY | {"design": design, "truth": {"gamma0": 3, "sigma": 0.4}}
        path = self.directory / f"gambles-{subject_count}x{trial_count}.csv"
        simulate_study(study).to_csv(path, index=False)
        return path

    def write_recovery_study(self, scale):
        study = {"design": BASE_DESIGN, "replicates": 1000 * scale}
        return write_study(self.directory, "recovery", study)

    @cached_property
    def earlier_fit(self):
        """The directory of a fit. Its caches are in `cache` beside it."""
        environment = os.environ | {"SEULAB_CACHE": str(self.directory / "cache")}
        output_directory = self.directory / "fit"
        measure_seulab("fit", self.write_gambles(8, 50), "--out", output_directory, env=environment)
        return output_directory


def build_fit_job(workspace, scale, compare=None):
    path = workspace.write_gambles(10 * scale, 60)
    return Job(
        f"{10 * scale} subjects × 60 gambles",
        ("fit", path, *("--compare", compare) * bool(compare)),
        f"seulab.fit({str(path)!r}, compare={compare!r})",
    )


def build_prediction_job(workspace, scale):
    fit_directory, path = workspace.earlier_fit, workspace.write_gambles(8, 125 * scale)
    return Job(
        f"{1000 * scale:,} menus",
        ("predict", fit_directory, path),
        f"seulab.FitResult.load({str(fit_directory)!r}).predict({str(path)!r})",
    )


def build_plan_job(workspace, scale):
    """The number of problems that a width needs is inversely proportional to its square."""
    path, width = write_study(workspace.directory, "plan", RISKY_STUDY), 0.15 / scale**0.5
    target = {"parameter": "delta", "width": width, "most": 2000 * scale}
    # The pipeline then checks two sizes, with `replicates` fits of each.
    settings = {"replicates": 50, "pipeline": {"task": "plan", "target": target}}
    return Job(
        f"a width of {width:.2f} for δ",
        ("plan", path, "--width", f"delta={width}", "--most", target["most"]),
        f"seulab.plan({str(path)!r}, **{target})",
        pipeline=write_study(workspace.directory, "checked_plan", RISKY_STUDY | settings),
    )


def build_adaptive_job(workspace, scale):
    """Each further trial doubles a tree. In Python, one subject answers the trials."""
    study = GAMBLES_STUDY | {"truth": {}, "priors": {"alpha": "lognormal(3, 0.5)"}}
    path, depth = write_study(workspace.directory, "adaptive", study), 4 + scale.bit_length()
    return Job(
        f"a tree of {2**depth} leaves, or {40 * scale} trials",
        ("adapt", path, "--trials", depth),
        f"experiment = seulab.AdaptiveExperiment({str(path)!r})\n"
        f"for trial in range({40 * scale}):\n"
        "    experiment.record_choice(int(experiment.select_trial().x1.argmax()))\n"
        "experiment.get_summary()",
    )


def build_recovery_job(workspace, scale):
    path = workspace.write_recovery_study(scale)
    size = f"{1000 * scale:,} replicates"
    return Job(size, ("recover", path), f"seulab.recover({str(path)!r})", pipeline=path)


def build_model_recovery_job(workspace, scale):
    settings = {"compare": ["prelec_weighting"], "replicates": 4 * scale}
    truth = {"truth": {"alpha": 20, "weighting": 0.6, "loss_weighting": 0.8}}
    path = write_study(workspace.directory, "models", GAMBLES_STUDY | settings | truth)
    size = f"{16 * scale} fits of two models"
    return Job(size, ("recover", path), f"seulab.recover({str(path)!r})", pipeline=path)


def build_report_job(workspace, scale):
    """A study whose replicates are all fitted writes only its tables and report."""
    path, output_directory = workspace.write_recovery_study(scale), workspace.directory / f"{scale}"
    measure_seulab("recover", path, "--out", output_directory)
    python = f"seulab.recover({str(path)!r}, out='out')"
    size = f"{1000 * scale:,} replicates"
    return Job(size, ("recover", path), python, earlier_output=output_directory)


FEATURES = {
    "first-fit": build_fit_job,
    "compare": partial(build_fit_job, compare="prelec_weighting"),
    "predict": build_prediction_job,
    "plan": build_plan_job,
    "adapt": build_adaptive_job,
    "recover": build_recovery_job,
    "model-recovery": build_model_recovery_job,
    "report": build_report_job,
}


def measure_job(job, interface, cache_directory):
    """Run `job` in a new working directory, with a copy of `cache_directory` if there is one."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for source, target in ((cache_directory, "cache"), (job.earlier_output, "out")):
            if source:
                shutil.copytree(source, directory / target)
        options = {"cwd": directory, "env": os.environ | {"SEULAB_CACHE": f"{directory}/cache"}}
        if interface == "cli":
            output = {"predict": "out.csv", "adapt": "out.json"}.get(job.cli[0], "out")
            return measure_seulab(*job.cli, "--out", output, **options)
        options["expected_statuses"] = (0,)
        if interface == "python":
            return measure_command(sys.executable, "-c", f"import seulab\n{job.python}", **options)
        shutil.copy(ROOT / "Snakefile", directory)
        shutil.copytree(ROOT / "profiles", directory / "profiles")
        (directory / "config").mkdir()
        shutil.copy(job.pipeline, directory / "config")
        return measure_command("snakemake", job.pipeline.stem, **options)


def measure_feature(name, scale, interfaces, workspace):
    """Return the Markdown row of one feature at one size."""
    job = FEATURES[name](workspace, scale)
    cache_directory = None if name == "first-fit" else workspace.earlier_fit.with_name("cache")
    cells = [
        " ".join(str(measure_job(job, interface, cache_directory)).split())
        if getattr(job, interface)
        else ""
        for interface in interfaces
    ]
    return f"| {name} | {job.size} | {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", choices=FEATURES)
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    parser.add_argument("--scales", nargs="+", type=int, default=[1, 10], metavar="N")
    arguments = parser.parse_args()
    print(f"| Feature | Size | {' | '.join(map(INTERFACES.get, arguments.interfaces))} |")
    print("|:--|:--|" + "--:|" * len(arguments.interfaces))
    with tempfile.TemporaryDirectory() as temporary_directory:
        workspace = Workspace(Path(temporary_directory))
        for name in arguments.names or FEATURES:
            for scale in arguments.scales:
                print(measure_feature(name, scale, arguments.interfaces, workspace), flush=True)
