"""Run one parameter or model recovery into an output directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path

from seulab.errors import InputError
from seulab.io import manifests
from seulab.runtime import workers
from seulab.studies import block_checkpoints, block_scheduler
from seulab.studies.model_comparison import ModelComparison
from seulab.studies.records import CHECKPOINT_DIRECTORY, build_study_record
from seulab.studies.replicate_fits import ReplicateFits
from seulab.studies.replicate_scores import ReplicateScores
from seulab.studies.study import Study
lazy from seulab.inference.stan import compilation
lazy from seulab.workflows.recover import model_fitting, model_tables, output
lazy from seulab.workflows.recover.fit_recovery import FitRecovery

type Recovered = Study | FitRecovery | ModelComparison


def run_recovery(
    recovered: Recovered,
    output_directory: Path,
    *,
    cores: int | None,
    progress: bool,
    name: str = "",
) -> output.RecoverySummary:
    """Fit the replicates that have no checkpoint, write the results, and return their summary.

    `name` is the study's, for the report.
    """
    cores, title = workers.get_core_count(cores), "" if progress else None
    study = recovered if isinstance(recovered, Study) else recovered.study
    is_fixed = study.parameter_index.shapes.keys() - study.fixed_families == {"log_lik"}
    if is_fixed and not isinstance(recovered, ModelComparison):
        raise InputError("priors: every parameter is fixed, so there is nothing to recover")
    checkpoint_directory = output_directory / CHECKPOINT_DIRECTORY
    with prepare_study_directory(output_directory, recovered):
        if study.engine == "stan":
            compilation.load_stan_model()
        if isinstance(recovered, ModelComparison):
            scores = model_fitting.score_blocks(recovered, checkpoint_directory, cores, title=title)
            return output.write_model_recovery(output_directory, recovered, scores, name)
        blocks = block_scheduler.fit_blocks(
            study,
            range(1, study.replicates + 1),
            checkpoint_directory,
            cores,
            title=title,
            # Import pandas, PyArrow and matplotlib in parallel with the sampling.
            while_waiting=partial(import_module, "seulab.workflows.recover.output"),
            fit_replicates=None if isinstance(recovered, Study) else recovered.fit_replicates,
        )
        with workers.open_pool(cores, block_scheduler.select_jax_config(study)) as pool:
            executor = pool if cores > 1 else None
            return output.write_recovery(output_directory, recovered, blocks, name, executor)


@contextmanager
def prepare_study_directory(directory: Path, study: Recovered) -> Iterator[None]:
    """Lock `directory` for `study`. Raise `InputError` if any stored result would be lost."""
    block_type: type[block_checkpoints.Block]
    if isinstance(study, ModelComparison):
        record, block_type = model_tables.build_comparison_record(study), ReplicateScores
    else:
        record = build_study_record(study) if isinstance(study, Study) else study.record
        block_type = ReplicateFits
    with manifests.prepare_output_directory(directory, record) as stored_record:
        stored_count = stored_record["replicates"] if "n_fits" in stored_record else 0
        surplus = range(study.replicates + 1, stored_count + 1)
        checkpoint_directory = directory / CHECKPOINT_DIRECTORY
        if (
            surplus
            and block_checkpoints.find_missing_replicates(
                checkpoint_directory, surplus, block_type
            ).size
        ):
            raise InputError(
                f"{directory} holds {surplus[-1]:,} replicates, and replicates={study.replicates} "
                "would discard some that have no checkpoint; choose another directory"
            )
        yield
