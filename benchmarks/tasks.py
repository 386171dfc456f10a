"""Build a workload's `Task` for the peers, and measure seulab's own command on the same data."""

import pandas as pd
from measure import format_options, get_cpu_seconds, measure_seulab, warm_compile_caches
from peers.protocol import Fit, Run, Task
from workloads import FITS, STUDIES, write_study

from seulab.model.builder import FitSettings, build_model
from seulab.model.table_reading import read_model_choices
from seulab.runtime import workers
from seulab.studies.study_file import resolve_study
lazy from seulab.studies.simulation import simulate_replicates

#: No peer fits more data sets than this within its time.
_MAX_DATASET_COUNT = 1000
_MAX_SEED_COUNT = 100


def build_task(name, directory):
    """Return the task, and the path of the study file or the data that it comes from."""
    if name in STUDIES:
        study = resolve_study(path := write_study(directory, name, STUDIES[name]))
        with workers.WorkerPool(1) as pool:
            choices = pool.submit(_simulate_choices, study).result()
        return Task(study.posterior_spec, choices, is_single_fit=False), path
    path, settings = FITS[name].prepare_data(directory), FitSettings(**FITS[name].keywords)
    model = build_model(read_model_choices(path, settings), settings)
    choices = [model.data.chosen] * _MAX_SEED_COUNT
    return Task(model.posterior_spec, choices, is_single_fit=True), path


def _simulate_choices(study):
    numbers = range(1, min(study.replicates, _MAX_DATASET_COUNT) + 1)
    return [replicate.chosen for replicate in simulate_replicates(study, numbers)]


def measure_study(task, study_path, output_directory):
    """Return the `Run` of `seulab recover` on warm caches, and its peak gigabytes."""
    warm_compile_caches(study_path)
    start_cpu_seconds = get_cpu_seconds()
    cost = measure_seulab("recover", study_path, "--quiet", "--out", output_directory)
    cpu_seconds = get_cpu_seconds() - start_cpu_seconds
    replicates = pd.read_parquet(output_directory / "replicates.parquet").groupby("replicate")
    fits = [
        _read_fit(task, number - 1, table, (table.status == "ok").all())
        for number, table in replicates
    ]
    return Run(fits, cost.seconds, cpu_seconds), cost.gigabytes


def measure_fit(task, data_path, keywords, directory, min_seconds):
    """Return the same for `seulab fit`, under as many seeds as start within `min_seconds`."""
    command = "fit", data_path, *format_options(keywords), "--out"
    measure_seulab(*command, directory / "warm")  # This fills the caches, for any retries too.
    fits, seconds, gigabytes, start_cpu_seconds = [], 0.0, 0.0, get_cpu_seconds()
    while seconds <= min_seconds:
        output_directory = directory / f"seed-{len(fits)}"
        cost = measure_seulab(*command, output_directory, "--seed", len(fits))
        seconds, gigabytes = seconds + cost.seconds, max(gigabytes, cost.gigabytes)
        summary = pd.read_csv(output_directory / "summary.csv")
        fits.append(_read_fit(task, len(fits), summary, cost.exit_status == 0))
    return Run(fits, seconds, get_cpu_seconds() - start_cpu_seconds), gigabytes


def _read_fit(task, index, table, is_converged):
    rows = table.set_index("parameter").loc[task.posterior_spec.parameter_index.names[:-1]]
    columns = (rows[name].to_numpy(float) for name in Fit._fields[2:])
    return Fit(index, "" if is_converged else "unconverged", *columns)
