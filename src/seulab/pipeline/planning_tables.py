"""The stored tables of an optimised design, and of a sample-size search."""

import math
from collections import Counter
from pathlib import Path

import numpy as np

from seulab.data.study_design import StudyDesign
from seulab.pipeline.recovery_tables import TaskOutput, build_recovery_tables
from seulab.planning import optimization
from seulab.planning.fit_options import format_fit_command
from seulab.planning.resizing import drop_uninformed_terms
from seulab.planning.search import find_sample_size
from seulab.planning.study_size import StudySize
from seulab.planning.targets import Target
from seulab.runtime import workers
from seulab.studies import block_scheduler
from seulab.studies.keys import compute_fitting_key
from seulab.studies.study import Study
from seulab.studies.study_file import PipelineSettings
from seulab.workflows.plan.schema import CURVE_COLUMNS, encode_measurement
from seulab.workflows.plan.simulator import StudySimulator

#: The first replicate number of the independent simulation. No search reaches it.
_FIRST_HELD_OUT_REPLICATE = 10**6
#: A recommended size should be at most this multiple of the smallest that reaches its target.
_MAX_EXCESS = 1.15


def build_optimization_tables(
    study: Study, options: PipelineSettings, checkpoint_directory: Path, worker_count: int
) -> TaskOutput:
    """Optimise a design, and measure its recovery on truths that the search did not use."""
    optimization.parse_targets(study, str(options.target))
    design = workers.run_in_worker(
        worker_count, optimization.optimize_design, study, str(options.target)
    )
    optimized_study = Study.parse(
        drop_uninformed_terms(study.to_settings(), design) | {"design": design}
    )
    blocks = block_scheduler.fit_blocks(
        optimized_study,
        range(1, study.replicates + 1),
        checkpoint_directory / compute_fitting_key(optimized_study),
        1,
        pool_size=worker_count,
    )
    files, record_fields = build_recovery_tables(optimized_study, options, blocks)
    menu_counts = Counter(
        " ".join(_format_alternative(design, index) for index in menu) for menu in design.menus
    )
    menus, counts = zip(*menu_counts.most_common(), strict=True)
    files["menus.csv"] = {"menu": np.array(menus, object), "count": np.array(counts)}
    return files, record_fields


def build_plan_tables(
    study: Study, options: PipelineSettings, checkpoint_directory: Path, worker_count: int
) -> TaskOutput:
    """Search for a sample size, and check it by fitting held-out replicates, with no approximation.

    The check is at that size, and at the largest one that it exceeds by more than 15%.
    """
    target = Target.parse(options.target)
    simulator = StudySimulator(study, target, checkpoint_directory, 1, worker_count)
    plan = find_sample_size(study, target, simulator, study.replicates)
    points = [*plan.curve, *filter(None, [plan.false_positives])]
    if plan.size:
        held_out = range(_FIRST_HELD_OUT_REPLICATE, _FIRST_HELD_OUT_REPLICATE + study.replicates)
        for size in (math.ceil(plan.size / _MAX_EXCESS) - 1, plan.size):
            points.append(simulator.fit(size, held_out).measure(target, size, "independent"))
    experiment = simulator.get_experiment(plan.curve[-1].size)
    rows = [encode_measurement(point, CURVE_COLUMNS) for point in points]
    curve = {column: np.array([row[column] for row in rows]) for column in CURVE_COLUMNS}
    record_fields = {
        "size": plan.size,
        "goal": target.goal,
        "target": str(target),
        "unit": StudySize.from_design(experiment.generator.design).format_unit(target),
        "fit_command": format_fit_command(experiment.fit_options),
    }
    return {"curve.csv": curve}, record_fields


def _format_alternative(design: StudyDesign, index: int) -> str:
    """Return `A1` for the first uncertain alternative, and a lottery's outcomes."""
    if index < design.R:
        return f"A{index + 1}"
    row = index - design.R
    parts = [f"{p:g}" for p in design.lotteries[row]]
    if design.amounts is not None:
        outcomes = zip(design.lotteries[row], design.amounts[row], strict=True)
        parts = [f"{p:g} of {amount:g}" for p, amount in outcomes if p]
    if design.ambiguity is not None and design.ambiguity[row]:
        parts.append(f"ambiguity {design.ambiguity[row]:g}")
    return f"({', '.join(parts)})"
