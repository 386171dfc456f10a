"""Each file in config/ is a study and a target. See docs/pipeline.md."""

import functools
import sys

from seulab.errors import SeulabError
from seulab.pipeline import rendering, scheduling, sentinels
from seulab.pipeline.project import Project

try:
    project = Project(config=config)
    if workflow.is_main_process:
        sentinels.update_sentinels(project)
except SeulabError as error:
    sys.exit(f"error: {error}")

work_directory = project.output_directory / "work"
# Local jobs use one worker pool. A cluster job has the one core that it requested.
worker_count = 1
if workflow.is_main_process:
    # The profile sets --cores, so Snakemake does not take --jobs as its alias.
    worker_count = min(workflow.cores, workflow.nodes or workflow.cores)


onstart:
    scheduling.acquire_pipeline_lock(work_directory)
    fit_jobs = (job for job in workflow.dag.needrun_jobs() if job.name == "fit")
    scheduling.precompile_stan(project.chunks[job.wildcards.chunk].study for job in fit_jobs)


def estimate_resources(wildcards):
    return scheduling.estimate_resources(project.chunks[wildcards.chunk])


@functools.cache
def compute_priorities():
    # A cluster job parses this file too, and has no jobs to order.
    return scheduling.compute_priorities(project.chunks.values() if workflow.is_main_process else ())


def list_chunk_files(wildcards):
    chunks = project.results[wildcards.result].chunks
    return [ancient(project.get_chunk_path(chunk)) for chunk in chunks]


rule site:
    """Bring every result up to date, and render the site."""
    input:
        sentinels.list_sentinels(project, *project.targets),
    output:
        rendering.get_site_sentinel_path(project),
    log:
        work_directory / "logs/site.log",
    threads: 1
    resources:
        mem_mb=1500,
        runtime=15,
    localrule: True
    run:
        rendering.render_site(project, log[0])


rule results:
    """Bring every result up to date."""
    input:
        sentinels.list_sentinels(project, *project.targets),


for target in project.targets:

    rule:
        name:
            target
        input:
            sentinels.list_sentinels(project, target),


rule fit:
    """Simulate and fit one chunk of one condition's replicates."""
    output:
        work_directory / "fits/{chunk}.npz",
    log:
        work_directory / "logs/fit/{chunk}.log",
    threads: 1
    priority: lambda wildcards: compute_priorities().get(wildcards.chunk, 0)
    resources:
        mem_mb=lambda wildcards, attempt: attempt * estimate_resources(wildcards).memory_mb,
        runtime=lambda wildcards, attempt: attempt * estimate_resources(wildcards).runtime_minutes,
    run:
        from seulab.pipeline.jobs import fit_chunk

        fit_chunk(project, wildcards.chunk, log[0], worker_count)


rule publish:
    """Reduce one condition to the summary tables that pages read."""
    input:
        list_chunk_files,
    output:
        touch(sentinels.get_sentinel_path(project, "{result}")),
    log:
        work_directory / "logs/publish/{result}.log",
    threads: 1
    # Before any fit: a plan has no chunks, and is among the longest jobs.
    priority: 1
    resources:
        mem_mb=lambda wildcards, attempt: attempt * 1500,
        runtime=lambda wildcards, attempt: attempt * 30,
    run:
        from seulab.pipeline.jobs import publish_result

        publish_result(project, wildcards.result, log[0], worker_count)


# Third-party data. These rules have no outputs, so they run exactly when they are requested.
CASE_STUDIES = [
    *("people", "people_default", "language_models", "language_models_default"),
    *("two_outcome_gambles", "mixed_gambles"),
]
for target, case_study_names in {
    "case_studies": CASE_STUDIES,
    **{f"case_study_{name}": [name] for name in CASE_STUDIES},
}.items():

    rule:
        name:
            target
        params:
            case_study_names=case_study_names,
        threads: worker_count
        resources:
            mem_mb=2000,
            runtime=30,
        localrule: True
        run:
            # Snakemake puts the Snakefile's directory on sys.path.
            from analysis.case_studies.refit import refit_case_study

            for name in params.case_study_names:
                refit_case_study(project.output_directory, name, threads)


# Each package with a `simulations` module is a study; see analysis/simulation_store.py.
for module_path in sorted(project.directory.glob("analysis/*/simulations.py")):

    rule:
        name:
            module_path.parent.name
        params:
            study=module_path.parent.name,
        threads: worker_count
        resources:
            mem_mb=4000,
            runtime=120,
        localrule: True
        run:
            from analysis.simulation_store import update_study

            update_study(project.directory, params.study, threads)
