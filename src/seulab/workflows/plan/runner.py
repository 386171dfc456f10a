"""Run a plan's search, and manage its output directory."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from seulab.errors import InputError
from seulab.io import files, manifests, spreadsheets
from seulab.model.comparisons import format_comparison_label
from seulab.planning.experiment import Experiment
from seulab.planning.fit_options import compute_plan_key, get_fit_options
from seulab.planning.resizing import get_current_size
from seulab.planning.scores import interpolate_scores
from seulab.planning.search import StudyPlan, find_sample_size
from seulab.planning.short_fits import ShortFits
from seulab.planning.study_size import StudySize
from seulab.planning.targets import Target
from seulab.runtime import workers
from seulab.studies.records import CHECKPOINT_DIRECTORY, build_study_record
from seulab.studies.study import Study
from seulab.workflows.plan import schema
from seulab.workflows.plan.result import PlanResult
from seulab.workflows.plan.simulator import StudySimulator
lazy from seulab.workflows.plan.report import build_plan_report

#: The most fits of one size, unless the study sets `replicates`, and the minimum of that.
_DEFAULT_REPLICATE_COUNT = 1000
_MIN_REPLICATE_COUNT = 8
#: The multiples of the answer's subjects, and of its problems, in the trade-off table.
_TRADE_OFF_FACTORS = 2 ** np.linspace(-1, 1, 5)


def run_plan(
    study: Study,
    target: Target,
    output_directory: Path | None,
    cores: int | None,
    *,
    progress: bool,
) -> PlanResult:
    """Search for the size that reaches `target`, and save the result in `output_directory`."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = output_directory or Path(temporary_directory)
        simulator = StudySimulator(
            study,
            target,
            directory / CHECKPOINT_DIRECTORY,
            workers.get_core_count(cores),
            progress=progress,
        )
        # An invalid study must fail here, before the output directory is reserved.
        simulator.get_experiment(max(2, get_current_size(study, target)))
        record = build_plan_record(study, target)
        with manifests.prepare_output_directory(directory, record) as stored_record:
            _validate_stored_plan(directory, stored_record, record["replicates"], target)
            plan = find_sample_size(study, target, simulator, record["replicates"])
            result = build_plan_result(plan, simulator.get_experiment(plan.curve[-1].size), record)
            if output_directory:
                _write_plan(output_directory, result)
    return result


def build_plan_record(study: Study, target: Target) -> dict[str, Any]:
    """Return the entries of a plan's record that are known before the search."""
    has_count = "replicates" in study.model_fields_set
    replicate_count = study.replicates if has_count else _DEFAULT_REPLICATE_COUNT
    if replicate_count < _MIN_REPLICATE_COUNT:
        raise InputError(
            f"a plan needs at least {_MIN_REPLICATE_COUNT} replicates, got {replicate_count}"
        )
    sampling = ShortFits.select(study, study.posterior_spec).sampling
    return build_study_record(study) | {
        "sampling": {"chains": sampling.chains, "draws": sampling.draws},
        "format": schema.FORMAT,
        "format_version": schema.VERSION,
        "key": compute_plan_key(study, target),
        "replicates": replicate_count,
        "target": target.model_dump(),
        "fit_options": get_fit_options(study, target),
    }


def build_plan_result(
    plan: StudyPlan, experiment: Experiment, record: dict[str, Any]
) -> PlanResult:
    """Combine `plan` and the `experiment` at its last size with `build_plan_record`'s `record`."""
    null, design = plan.false_positives, experiment.generator.design
    counts = StudySize.from_design(design)
    outcome = {
        "size": plan.size,
        "reason": plan.reason,
        "counts": {key: getattr(counts, name) for key, name in schema.COUNT_KEYS.items()},
        "true_model": format_comparison_label(experiment.generator),
        "assumed": _list_assumed_keys(experiment),
        "fit_options": experiment.fit_options,
        "false_positives": null and schema.encode_measurement(null, schema.FALSE_POSITIVE_KEYS),
        "notes": list(filter(None, [plan.caveat])),
    }
    curve = [schema.encode_measurement(point, schema.CURVE_COLUMNS) for point in plan.curve]
    trade_off = _tabulate_trade_off(plan, counts)
    return PlanResult(
        record | outcome, pd.DataFrame(curve), design if plan.size else None, trade_off
    )


def _list_assumed_keys(experiment: Experiment) -> list[str]:
    """Return the keys whose truths come from priors, although the answer may depend on them."""
    study = experiment.generator
    if study.pilot:
        return list(study.uninformed_keys)
    regression = study.truth_spec.get_regression(experiment.target.name.removeprefix("log_"))
    stated_keys = {*study.truth_overrides, *study.priors.model_fields_set}
    sds = regression.sd_parameters if regression else ()
    return [sd.name for sd in sds if sd.name not in stated_keys]


def _tabulate_trade_off(plan: StudyPlan, counts: StudySize) -> pd.DataFrame:
    """Return the width or power around `counts`, which are those of the plan's last size."""
    if (sample := plan.sample) is None or counts.subject_count == 1:
        return pd.DataFrame(columns=list(schema.TRADE_OFF_COLUMNS))
    centre = np.array([counts.subject_count, counts.problem_count])
    axes = (np.unique(np.maximum(np.round(n * _TRADE_OFF_FACTORS), min(n, 2))) for n in centre)
    sizes = np.reshape(np.meshgrid(*axes), (2, -1)).astype(int)
    centre[int(plan.target.vary == "problems")] = sample.size
    scores = interpolate_scores(plan.target, sample.grid, *(sizes / centre[:, None]))
    columns = *sizes, sample.predict_values(scores).round(4)
    return pd.DataFrame(dict(zip(schema.TRADE_OFF_COLUMNS, columns, strict=True)))


def _validate_stored_plan(
    directory: Path, stored_record: dict[str, Any], replicate_count: int, target: Target
) -> None:
    """Raise if `directory` holds a plan with more replicates, or a size above the maximum."""
    if stored_record["files"] and stored_record["replicates"] > replicate_count:
        raise InputError(
            f"{directory} holds a plan from {stored_record['replicates']:,} replicates, more than "
            f"the requested {replicate_count:,}; choose another directory"
        )
    if (stored_size := stored_record.get("size") or 0) > target.max_size:
        raise InputError(
            f"{directory} holds a plan of size {stored_size:,}, but --most is "
            f"{target.max_size:,}; choose another directory"
        )


def _write_plan(directory: Path, result: PlanResult) -> None:
    file_names = [schema.CURVE_FILE_NAME]
    with manifests.stage_files(directory) as staging_directory:
        spreadsheets.write_csv(staging_directory / schema.CURVE_FILE_NAME, result.curve)
        if len(result.trade_off):
            spreadsheets.write_csv(staging_directory / schema.TRADE_OFF_FILE_NAME, result.trade_off)
            file_names.append(schema.TRADE_OFF_FILE_NAME)
        if result.design is not None:
            result.design.save(staging_directory / schema.DESIGN_FILE_NAME)
            file_names.append(schema.DESIGN_FILE_NAME)
        manifests.write_record(staging_directory, result.record, file_names)
    for name in {schema.DESIGN_FILE_NAME, schema.TRADE_OFF_FILE_NAME} - set(file_names):
        (directory / name).unlink(missing_ok=True)
    files.write_text(directory / schema.REPORT_FILE_NAME, build_plan_report(result).render())
