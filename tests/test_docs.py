"""The manual's examples run as written, on small inputs that are simulated here."""

import inspect
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from capabilities import requires_pipeline
from known_curves import replace_simulations
from test_fit_outputs import build_result, build_table

import seulab
from analysis.case_studies import mixed_gambles
from seulab.cli import main
from seulab.data.generator_settings import GeneratorSettings
from seulab.data.readers.wide_mapping import WideMapping
from seulab.model.distributions import Distribution
from seulab.model.priors import WIDE_PRIORS, Priors
from seulab.site.results import find_project
from seulab.studies.study import Study
from seulab.studies.study_file import PipelineSettings, read_study_file

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
#: The pages whose examples are not run here, and what runs them.
PAGES_RUN_ELSEWHERE = {
    "adaptive.md": "tests/test_adaptive_examples.py",
    "add-a-component.md": "tests/test_components.py",
    "api.qmd": "the site's render",
    "checks.qmd": "the site's render",
    "installation.md": "scripts/check_install.sh",
    "performance.md": "the benchmarks",
}
RUN_PAGES = [
    "after-a-fit",
    "clusters",
    "fitting",
    "mixed-gambles",
    "model-recovery",
    "pipeline",
    "planning",
    "recovery",
    "reference",
    "reports",
    "study-files",
    "tables",
    "tutorial",
]


def read_code_blocks(page):
    """Return each code block's language, file name and text. Every fence must match."""
    # The site's render runs the executable cells.
    source = re.sub(r"(?ms)^```\{python\}\n.*?^```$", "", (DOCS / page).read_text())
    pattern = r'^```\{?\.?(\w+)(?: filename="([^"]+)"\})?\n(.*?)^```$'
    code_blocks = re.findall(pattern, source, re.DOTALL | re.MULTILINE)
    assert 2 * len(code_blocks) == len(re.findall("```|~~~", source)), page
    return code_blocks


def run_seulab_command(arguments):
    assert arguments[0] == "seulab"
    assert main(arguments[1:]) == 0, arguments


def run_page_examples(page, run_command=run_seulab_command):
    """Run the code blocks of `page` in order. `run_command` runs each shell command."""
    for language, name, text in read_code_blocks(page):
        if language == "yaml":
            assert name, f"{page}: a YAML example needs a file name"
            Path(name).write_text(text)
            assert (WideMapping.read if name.endswith("map.yaml") else read_study_file)(Path(name))
        elif language == "sh":
            for line in text.replace("\\\n", "").splitlines():
                run_command(shlex.split(line))
        else:
            assert language == "python", f"{page}: nothing runs an example in {language}"
            exec(text, {})


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def single_worker(monkeypatch):
    """Run every command on the same worker, which then imports and compiles once."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")


def test_every_page_with_an_example_is_run():
    fenced = {page.name for page in DOCS.iterdir() if re.search("```|~~~", page.read_text())}
    assert {Path(name).stem for name in fenced - PAGES_RUN_ELSEWHERE.keys()} == set(RUN_PAGES)


@pytest.mark.parametrize("page", ["tutorial.md", "reference.md", "study-files.md"])
def test_self_contained_examples_run(page):
    run_page_examples(page)
    assert list(Path().iterdir())


@pytest.mark.usefixtures("single_worker")
def test_recovery_examples_run():
    run_page_examples("recovery.md")
    measurement = seulab.RecoveryResult.load("subject-recovery").measurement
    assert measurement["parameter"].tolist() == ["log_alpha", "utility_2"]


@pytest.mark.usefixtures("single_worker")
def test_model_recovery_examples_run():
    run_page_examples("model-recovery.md")
    assert seulab.ModelRecoveryResult.load("models").record["compare"] == ["prelec_weighting"]


@pytest.mark.usefixtures("single_worker")
def test_fitting_examples_run():
    study = {"design": {"M": 30, "K": 3, "D": 2, "R": 5}, "truth": {"alpha": 3}}
    long = seulab.trial_list(study, simulate=True).drop(columns=["p1", "p2", "p3"])
    long.rename(columns={"w1": "price", "w2": "risk"}).to_csv("choices.csv", index=False)

    run_page_examples("fitting.md")
    plain, informed = (
        seulab.FitResult.load(directory).record for directory in ("results", "informed")
    )
    assert (plain["features"], plain["n_choices"]) == (["price", "risk", "(intercept)"], 30)
    assert informed["priors"]["alpha"] == "lognormal(3, 0.75)"

    menus = pd.read_csv("choices.csv").query("problem <= 2").drop(columns="chosen")
    menus.to_csv("menus.csv", index=False)
    run_page_examples("after-a-fit.md")
    assert pd.read_csv("predictions.csv")["probability"].sum() == pytest.approx(2)


def test_report_examples_run_and_every_plot_is_listed():
    build_result(build_table()).save("results")
    run_page_examples("reports.md")
    assert Path("subjects.pdf").read_bytes().startswith(b"%PDF")
    listed = re.findall(r"(?m)^\| `(plot_\w+)`", (DOCS / "reports.md").read_text("utf-8"))
    assert sorted(listed) == seulab.plots.__all__


@pytest.mark.usefixtures("single_worker")
def test_table_examples_run():
    rng = np.random.default_rng(0)
    win, shown = rng.choice([25, 50, 75], 30), np.arange(30) > 0
    wide = {"participant": "ann", "win": win, "share_hidden": 0.5, "urn_shown": 1 * shown}
    response = np.where(shown & (win < rng.logistic(50, 25, 30)), "right", "left")
    pd.DataFrame(wide | {"response": [*response[:-1], "No_resp"]}).to_csv("wide.csv", index=False)

    Path("gambles").mkdir()
    gain, loss = rng.integers(1, 20, (2, 40))
    gambles = pd.DataFrame({"gain": gain, "loss": loss, "hidden": [0, 50] * 20})
    gambles["accepted"] = 1 * (gain - 1.5 * loss > rng.logistic(0, 3, 40))
    gambles[:20].to_csv("gambles/sub-7_run-1.csv")
    gambles[20:].to_csv("gambles/sub-7_run-2.csv")

    run_page_examples("tables.md")
    gamble_result = seulab.FitResult.load("gamble_results")
    assert gamble_result.subjects[["subject", "trial_count"]].to_numpy().tolist() == [["7", 40]]
    wide = seulab.FitResult.load("wide_results").record
    assert (wide["model"], wide["n_choices"], wide["n_unanswered"]) == ("auto", 28, 1)


@pytest.mark.usefixtures("single_worker")
def test_mixed_gambles_example_runs():
    rng = np.random.default_rng(0)
    for subject, loss_aversion in (("01", 1), ("02", 3)):
        (directory := Path("ds000005", f"sub-{subject}", "func")).mkdir(parents=True)
        for run in (1, 2):
            gain, loss = rng.integers(10, 41, 30), rng.integers(5, 21, 30)
            accepted = 1 * (gain - loss_aversion * loss > rng.logistic(0, 5, 30))
            trials = pd.DataFrame({"gain": gain, "loss": loss, "respcat": [-1, *accepted[1:]]})
            path = directory / f"sub-{subject}_run-0{run}_events.tsv"
            trials.to_csv(path, sep="\t", index=False)

    run_page_examples("mixed-gambles.qmd")
    # The page's numbers come from the same mapping.
    assert WideMapping.read(Path("map.yaml")) == WideMapping.read(mixed_gambles.MAPPING)
    subjects = pd.read_csv("gambles/subjects.csv")
    assert subjects[["trial_count", "curvature_q05"]].to_numpy().tolist() == [[58, 1]] * 2
    assert subjects["loss_aversion_q50"].is_monotonic_increasing
    assert "position_bias_q50" in subjects


@pytest.mark.usefixtures("single_worker")
def test_planning_examples_run(monkeypatch):
    # With so few distinct menus, every size that the search tries has the same compiled shape.
    lotteries = [[0, 1, 0], [0.7, 0, 0.3], [0.3, 0, 0.7]]
    design = {"N": 400, "lotteries": lotteries, "max_alts_per_problem": 2}
    few_replicates = {"replicates": 8, "exclude": ["position_bias", "lapse", "repeat_correlation"]}
    priors = {"alpha": "lognormal(1.5, 0.2)", "delta_concentration": 5}
    study = few_replicates | {"model": "m_1", "design": design, "priors": priors}
    truth = {"gamma0": 1.5, "sigma": 0.3, "alpha_interaction_sd": 0.1, "delta": [0.5, 0.5]}
    groups = few_replicates | {"model": "auto", "design": design | {"cells": 2}, "truth": truth}
    Path("study.yaml").write_text(yaml.dump(study))
    Path("groups.yaml").write_text(yaml.dump(groups))

    trials = seulab.trial_list(groups, simulate=True)
    seulab.fit(trials, exclude=groups["exclude"], out="pilot_fit")
    trials.query("subject == '1'").drop(columns="chosen").to_csv("new_trials.csv", index=False)

    def run_command(arguments):
        with monkeypatch.context() as patch:
            if "--pilot" in arguments:  # With no limit on the replicates, these take a minute.
                replace_simulations(patch, 12)
            run_seulab_command(arguments)

    run_page_examples("planning.md", run_command)
    plans = [seulab.PlanResult.load(directory) for directory in Path().glob("plan_*")]
    assert [plan.curve["role"].iloc[-1] for plan in plans] == ["confirmation"] * 4
    trials = pd.read_csv("trials.csv")
    assert trials.groupby("subject")["problem"].nunique().tolist() == [400] * 20


@pytest.fixture
def project():
    """Copy what the pipeline needs, with only the studies that the pages' commands use."""
    for name in ("Snakefile", "run", "environment.yml", "_quarto.yml"):
        shutil.copy(ROOT / name, name)
    for name in ("profiles", "scripts", "results/routes"):
        shutil.copytree(ROOT / name, name)
    for name in ("analysis", "src", "stan"):
        Path(name).symlink_to(ROOT / name)
    for name in ("config", "site"):
        Path(name).mkdir()
    for name in ("recovery", "routes"):
        shutil.copy(ROOT / "config" / f"{name}.yaml", "config")
    # Snakemake's SLURM plugin asks for the cluster's settings whenever it starts. Where SLURM is
    # installed, that would reach a real cluster, or wait 9 seconds for one.
    (stub := Path("scripts/bin/scontrol")).write_text("#!/bin/sh\nexit 1\n")
    stub.chmod(0o755)
    find_project.cache_clear()
    yield
    find_project.cache_clear()


def run_process(arguments):
    process = subprocess.run(arguments, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr[-3000:]
    return process.stdout + process.stderr


def list_planned_jobs(arguments):
    """Return the jobs that a command of the pipeline would run."""
    arguments = ["./run", "snakemake", "site"] if arguments == ["./run"] else arguments
    assert arguments[:2] == ["./run", "snakemake"]
    return re.findall(
        r"^(?:local)?rule (\w+):", run_process([*arguments, "--dry-run"]), re.MULTILINE
    )


@pytest.mark.usefixtures("project")
@requires_pipeline
def test_pipeline_command_table_runs():
    commands = re.findall(r"^\| `(\./run.*?)` \|", (DOCS / "pipeline.md").read_text(), re.MULTILINE)
    for arguments in map(shlex.split, commands):
        if "python" in arguments:
            run_process(arguments)
        else:
            assert list_planned_jobs(arguments), arguments
    assert Path("site/routes.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("project", "single_worker")
@requires_pipeline
def test_pipeline_and_cluster_examples_run():
    run_page_examples("pipeline.md", run_process)
    shutil.rmtree("results/my_study")
    shutil.rmtree("work")
    planned = []
    run_page_examples("clusters.md", lambda arguments: planned.append(list_planned_jobs(arguments)))
    assert planned == [["fit", "publish", "my_study"]] * 3


def test_every_key_and_default_prior_is_documented():
    text = "".join((DOCS / page).read_text() for page in ("study-files.md", "pipeline.md"))
    keys = [
        key
        for record in (Study, GeneratorSettings, Priors, PipelineSettings)
        for key in record.model_fields
    ]
    assert [key for key in keys if f"`{key}`" not in text] == []
    priors = (prior for _, prior in Priors() if isinstance(prior, Distribution))
    assert [prior for prior in map(str, priors) if prior not in text] == []
    assert all(prior in (DOCS / "fitting.md").read_text() for prior in WIDE_PRIORS.values())


@pytest.mark.parametrize("name", [n for n in seulab.__all__ if not n.endswith(("Error", "plots"))])
def test_public_name_has_inspectable_signature(name):
    assert inspect.signature(getattr(seulab, name)).parameters


@pytest.mark.parametrize(
    "name",
    [
        *("fit", "plan", "recover", "optimize", "alpha_prior", "trial_list"),
        *("FitResult", "PlanResult", "ModelRecoveryResult"),
    ],
)
def test_public_docstring_describes_each_parameter(name):
    function = getattr(seulab, name)
    entries = re.findall(r"^(\w[\w, ]*) : ", inspect.getdoc(function), re.MULTILINE)
    assert ", ".join(entries).split(", ") == list(inspect.signature(function).parameters)
