"""Schedule a fit's task on a worker, and manage its output directory."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from seulab import versions
from seulab.data.choice_data import ChoiceData
from seulab.errors import SeulabError
from seulab.inference.stan import compilation
from seulab.io import files, manifests
from seulab.model.builder import DataModel, FitSettings, build_model
from seulab.runtime import workers
from seulab.runtime.worker_process import import_modules
from seulab.studies.keys import compute_digest
from seulab.workflows.fit import schema
from seulab.workflows.fit.progress import ProgressDisplay, format_model_size, submit_task
from seulab.workflows.fit.record import append_note, build_fit_record, describe_reader_options
from seulab.workflows.fit.resources import get_sampler_options, select_jax_config
from seulab.workflows.fit.transfer import export_checkpoint, restore_draws, sample_to_checkpoint
lazy from seulab.reporting.images import FigureRenderer
lazy from seulab.workflows.fit.comparison import build_comparison_models
lazy from seulab.workflows.fit.comparison_runner import run_comparison
lazy from seulab.workflows.fit.result import FitResult, read_table, save_fit
lazy from seulab.workflows.fit.summaries import build_fit_result

#: Modules that are slow to import, and so are preloaded while the worker samples.
_SUMMARY_MODULES = ("seulab.workflows.fit.summaries", "scipy.special")
_WRITER_MODULES = ("seulab.workflows.fit.report", "netCDF4")


def run_fit(
    choices: ChoiceData,
    settings: FitSettings,
    output_directory: Path | None,
    cores: int | None,
    on_main_fit: Callable[[FitResult], object] | None = None,
    *,
    source: str,
    overwrite: bool = False,
    progress: bool = False,
) -> FitResult:
    """Fit the model and save it in `output_directory`; then do the same for any comparison.

    `on_main_fit` receives the saved fit before the comparison starts. `source` names the data.
    """
    models = {} if settings.compare is None else build_comparison_models(choices, settings)
    data_model = next(iter(models.values())) if models else build_model(choices, settings)
    record, cores = build_fit_record(data_model, settings), workers.get_core_count(cores)
    record["source"] = source
    record[manifests.READER_OPTIONS_KEY] = describe_reader_options(settings)
    display = ProgressDisplay(progress)
    get_checkpoint_path = partial(_get_checkpoint_path, output_directory, settings)

    def compare_fit(result: FitResult) -> FitResult:
        if on_main_fit:
            on_main_fit(result)
        return run_comparison(result, models, settings, get_checkpoint_path, cores, display)

    def open_pool() -> AbstractContextManager[workers.WorkerPool]:
        return workers.open_pool(1, select_jax_config(data_model.posterior_spec, cores))

    def fit_model(pool: workers.WorkerPool, path: Path | None) -> FitResult:
        result = _fit_model(pool, data_model, settings, record, path, cores, display)
        return replace(result, data=choices)

    if output_directory is None:
        with open_pool() as pool:
            result = fit_model(pool, None)
        return compare_fit(result) if models else result
    with manifests.reserve_directory(output_directory, record, overwrite=overwrite):
        path = get_checkpoint_path(data_model)
        if path and not path.exists():
            _reuse_stored_draws(data_model, record, path)
        with open_pool() as pool:
            main_result = fit_model(pool, path)
            result = _restore_comparison(main_result, output_directory)
            renderer = FigureRenderer(pool if cores > 1 else None)
            save_fit(result, output_directory, renderer, overwrite=overwrite)
        if models:
            # The images are reused, unless one shows a restored comparison.
            renderer = FigureRenderer(images=renderer.images if result.comparison.empty else {})
            result = compare_fit(main_result)
            save_fit(result, output_directory, renderer)
        for path in output_directory.glob(schema.CHECKPOINT_FILE_NAME.format(key="*")):
            path.unlink(missing_ok=True)
    return result


def _get_checkpoint_path(
    output_directory: Path | None, settings: FitSettings, data_model: DataModel
) -> Path | None:
    if output_directory is None:
        return None
    record_key = build_fit_record(data_model, settings)["key"]
    key = compute_digest([record_key, data_model.label, versions.SAMPLER_VERSIONS[settings.engine]])
    return output_directory.absolute() / schema.CHECKPOINT_FILE_NAME.format(key=key)


def _reuse_stored_draws(data_model: DataModel, record: dict[str, Any], path: Path) -> None:
    """Write the checkpoint `path` from its directory's fit, if that is the fit of `record`."""
    with suppress(SeulabError):  # The directory has no complete fit.
        stored = files.read_json(path.parent / manifests.RECORD_FILE_NAME)
        if all(stored.get(name) == record[name] for name in ("key", "versions")):
            export_checkpoint(FitResult.load(path.parent), data_model.posterior_spec, path)


def _restore_comparison(result: FitResult, directory: Path) -> FitResult:
    """Add the comparison stored in `directory` to `result`, if this release computed it."""
    try:  # `FitResult.load` would also read the stored draws into memory.
        record = manifests.read_record(directory, schema.FORMAT, schema.VERSION)
        tables = {name: read_table(directory, record, name) for name in schema.COMPARISON_TABLES}
    except SeulabError, OSError, ValueError:
        return result
    if tables["comparison"].empty or record["key"] != result.record["key"]:
        return result
    if (release := record["versions"]["seulab"]) == versions.__version__:
        details = {schema.COMPARISON_KEY: record.get(schema.COMPARISON_KEY, {})}
        return replace(result, record=result.record | details, **tables)
    note = f"The comparison from seulab {release} is not carried over; --compare makes a new one."
    return replace(result, record=append_note(result.record, note))


def _fit_model(
    pool: workers.WorkerPool,
    data_model: DataModel,
    settings: FitSettings,
    record: dict[str, Any],
    checkpoint_path: Path | None,
    cores: int,
    display: ProgressDisplay,
) -> FitResult:
    """Sample and summarise `data_model`. Without a `checkpoint_path`, it will not be saved."""
    display.show_message(format_model_size(data_model, settings))
    if settings.engine == "stan":
        compilation.load_stan_model()
    posterior_spec, chosen = data_model.posterior_spec, data_model.data.chosen
    options = get_sampler_options(settings, cores)
    temporary_path = pool.create_temporary_path(".npz")
    path = checkpoint_path or temporary_path
    task = submit_task(pool, sample_to_checkpoint, posterior_spec, chosen, path, **options)
    if checkpoint_path and cores > 1:  # The worker will then draw some of the report's images.
        pool.submit(import_modules, ["seulab.reporting.images"])
    import_modules(_SUMMARY_MODULES + (_WRITER_MODULES if checkpoint_path else ()))
    sample, limits = display.wait_for_result(task, "Sampling")
    display.show_message("Checking the fit.")
    sample = restore_draws(sample, path)
    temporary_path.unlink(missing_ok=True)
    return build_fit_result(data_model, settings, sample, record | {"limits": limits})
