"""The bodies of the Snakefile's rules `fit` and `publish`."""

import shutil
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import filelock

from seulab.arrays import Columns
from seulab.errors import SeulabError
from seulab.inference.options import FAILED
from seulab.io import files, manifests
from seulab.pipeline import planning_tables
from seulab.pipeline.agreement_tables import build_agreement_tables
from seulab.pipeline.compact import write_compact_table
from seulab.pipeline.project import Project
from seulab.pipeline.recovery_tables import TaskOutput, build_recovery_tables
from seulab.pipeline.specs import Chunk, ResultSpec
from seulab.runtime import workers
from seulab.studies import block_checkpoints, block_scheduler
from seulab.studies.records import build_study_record
from seulab.studies.replicate_fits import ReplicateFits
from seulab.studies.replicate_scores import ReplicateScores
from seulab.versions import get_software_versions
from seulab.workflows.recover import model_fitting, model_tables

# These import JAX, and are used only in workers.
lazy from seulab.studies.information import tabulate_information
lazy from seulab.studies.posterior_draws import tabulate_posterior_draws
lazy from seulab.studies.prior_predictive import tabulate_prior_predictive


def fit_chunk(project: Project, chunk_name: str, log_path: str, worker_count: int) -> None:
    """Fit a chunk on one worker, resuming from the checkpoints of its finished blocks."""
    chunk = project.chunks[chunk_name]
    path = project.get_chunk_path(chunk)
    block_directory = path.with_suffix(".blocks")
    block_type = ReplicateScores if chunk.comparison else ReplicateFits
    # A cluster job can outlive a killed run, and race with the same job of the next run.
    with filelock.FileLock(path.with_suffix(".lock")), _open_log(log_path) as log_lines:
        # Chunk boundaries move when `replicates` changes, so earlier chunks may have some fits.
        for earlier_path in filter(chunk.overlaps_file, path.parent.glob("*.npz")):
            block_checkpoints.save_completed_fits(block_directory, block_type.load(earlier_path))
        fits = _fit_replicates(chunk, block_directory, worker_count)
        if set(fits.status) == {FAILED}:
            raise SeulabError(f"every fit failed. One of them reported: {fits.reason[0]}")
        fits.save(path)
        shutil.rmtree(block_directory)
        log_lines.append(f"{chunk.study.to_settings()}\n{chunk.study.design}")
        for replicate, status, reason in zip(fits.replicate, fits.status, fits.reason, strict=True):
            if reason:
                log_lines.append(f"replicate {replicate}: {status}: {reason}")


def _fit_replicates(
    chunk: Chunk, block_directory: Path, worker_count: int
) -> ReplicateFits | ReplicateScores:
    if comparison := chunk.comparison:
        return model_fitting.score_blocks(
            comparison,
            block_directory,
            1,
            replicate_numbers=chunk.replicates,
            pool_size=worker_count,
        )
    blocks = block_scheduler.fit_blocks(
        chunk.study, chunk.replicates, block_directory, 1, pool_size=worker_count
    )
    return ReplicateFits.join(list(blocks))


def publish_result(project: Project, relative_path: str, log_path: str, worker_count: int) -> None:
    """Replace a result's tables and record, and delete those that its study no longer requests."""
    result = project.results[relative_path]
    directory = project.get_result_directory(result)
    with _open_log(log_path):
        tables, record_fields = _run_task(project, result, worker_count)
        if result.comparison:
            record = model_tables.build_comparison_record(result.comparison)
        else:
            record = build_study_record(result.study)
        record.update(format="seulab-result", key=result.key, task=result.task)
        if result.task == "agreement":
            record["versions"] |= get_software_versions("jax")
        with manifests.stage_files(directory) as staging_directory:
            for name, columns in tables.items():
                write_compact_table(staging_directory / name, columns)
            manifests.write_record(staging_directory, {**record, **record_fields}, tables)
        for path in directory.iterdir():
            if path.is_file() and path.name not in (*tables, manifests.RECORD_FILE_NAME):
                path.unlink()
        for sibling in directory.parent.iterdir():
            if f"{result.target}/{sibling.name}" not in project.results:
                shutil.rmtree(sibling, ignore_errors=True)


def _run_task(project: Project, result: ResultSpec, worker_count: int) -> TaskOutput:
    study, options = result.study, result.options
    checkpoint_directory = project.output_directory / "work" / "blocks"
    match result.task:
        case "recovery":
            fits = _load_chunks(project, result.chunks, ReplicateFits)
            return build_recovery_tables(study, options, fits)
        case "agreement":
            jax_fits, stan_fits = (
                ReplicateFits.join(list(_load_chunks(project, group, ReplicateFits)))
                for group in result.chunk_groups
            )
            return build_agreement_tables(study, jax_fits, stan_fits)
        case "model_recovery":
            assert result.comparison
            scores = list(_load_chunks(project, result.chunks, ReplicateScores))
            return _build_model_tables(
                list(result.comparison.studies), ReplicateScores.join(scores)
            )
        case "optimization":
            return planning_tables.build_optimization_tables(
                study, options, checkpoint_directory, worker_count
            )
        case "plan":
            return planning_tables.build_plan_tables(
                study, options, checkpoint_directory, worker_count
            )
        case _:
            rows = workers.run_in_worker(worker_count, _tabulate_simulation, result)
            return {"rows.parquet": rows}, {}


def _build_model_tables(labels: list[str], scores: ReplicateScores) -> TaskOutput:
    tables = model_tables.tabulate_model_recovery(labels, scores)
    compact_tables = {
        "confusion.csv": tables["confusion.csv"],
        "rows.parquet": tables["scores.csv"],
    }
    return compact_tables, model_tables.count_fits(scores)


def _tabulate_simulation(result: ResultSpec) -> Columns:
    """Run a task that has no input chunks. Call this only in a worker."""
    if result.task == "prior_predictive":
        return tabulate_prior_predictive(result.study)
    if result.task == "information":
        return tabulate_information(result.study)
    return tabulate_posterior_draws(result.study, result.options.keep)


def _load_chunks[B: block_checkpoints.Block](
    project: Project, chunks: Sequence[Chunk], block_type: type[B]
) -> Iterator[B]:
    """Yield each chunk's fits. A corrupt checkpoint is deleted, so that Snakemake rebuilds it."""
    for chunk in chunks:
        fits = block_type.load(path := project.get_chunk_path(chunk))
        if fits is None or fits.replicate.tolist() != list(chunk.replicates):
            path.unlink()
            raise SeulabError(f"{path} was corrupt and has been deleted; run again to refit it")
        yield fits


@contextmanager
def _open_log(path: str) -> Iterator[list[str]]:
    """Yield a list of lines, and write it to `path` with any traceback and the elapsed time."""
    lines: list[str] = []
    start_time = time.monotonic()
    try:
        yield lines
    except BaseException:
        lines.append(traceback.format_exc())
        raise
    finally:
        lines.append(f"{time.monotonic() - start_time:.1f} seconds\n")
        files.write_text(Path(path), "\n".join(lines))
