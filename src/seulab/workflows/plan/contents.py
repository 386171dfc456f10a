"""`PlanContents`: a plan's record and tables, and what its text and report read of them."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from seulab.data.study_design import StudyDesign
from seulab.model.comparisons import format_comparison_label
from seulab.model.presets import DEFAULT_MODEL
from seulab.planning import text
from seulab.planning.fit_options import format_fit_command
from seulab.planning.study_size import StudySize
from seulab.planning.targets import Measurement, Target
from seulab.workflows.plan import schema


@dataclass(frozen=True, repr=False)
class PlanContents:
    """The fields of `PlanResult`."""

    record: dict[str, Any]
    curve: pd.DataFrame
    design: StudyDesign | None
    trade_off: pd.DataFrame

    @property
    def size(self) -> int | None:
        """Problems per subject, or subjects per condition; None if the target is out of reach."""
        return self.record["size"]

    @property
    def fit_command(self) -> str | None:
        """The `seulab fit` command that the plan simulated; None for plans from before 0.8.0."""
        options = self.record.get("fit_options")
        return None if options is None else format_fit_command(options)


def get_target(result: PlanContents) -> Target:
    """Return the target of `result`."""
    # The record holds every field, including a `power` that validation rejects beside a width.
    return Target.model_construct(**result.record["target"])


def get_counts(result: PlanContents) -> StudySize:
    """Return the counts at the last size of `result`."""
    if counts := result.record.get("counts"):
        return StudySize(**{name: counts[key] for key, name in schema.COUNT_KEYS.items()})
    if result.design is not None:
        return StudySize.from_design(result.design)
    # Before 0.12.0, a plan with no size stored only its study's own design.
    subject_count, has_conditions = result.record["design"]["cells"], bool(get_target(result).ratio)
    return StudySize(subject_count, 0, 1 + has_conditions, has_conditions and subject_count == 1)


def format_warnings(result: PlanContents) -> list[str]:
    """Return the warning on unconverged fits, if any, which precedes the summary."""
    return text.format_warnings(*_decode_measurements(result))


def format_summary(result: PlanContents) -> list[str]:
    """Return the size or the reason for none, and the evidence for it."""
    curve, false_positives = _decode_measurements(result)
    return text.format_summary(
        get_target(result),
        size=get_counts(result) if result.size else None,
        reason=result.record["reason"],
        curve=curve,
        false_positives=false_positives,
        notes=[*_format_assumptions(result), *result.record.get("notes", ())],
        fit_command=result.fit_command,
    )


def format_true_model(result: PlanContents) -> str:
    """Return the model that generated the choices, in words."""
    label = result.record.get("true_model") or format_comparison_label(result.record)
    name, separator, changes = label.partition(" ")
    return f"{'the default model' if name == DEFAULT_MODEL else name}{separator}{changes}"


def _format_assumptions(result: PlanContents) -> list[str]:
    if not (keys := result.record.get("assumed")):
        return []
    source = "pilot does not inform" if "pilot" in result.record else "study does not state"
    return [
        f"The {source} {', '.join(keys)}, so the simulated subjects follow the priors there. A "
        "study file can set any of these under truth."
    ]


def _decode_measurements(result: PlanContents) -> tuple[list[Measurement], Measurement | None]:
    """Return the curve and the false-positive rate."""
    rows, null = result.curve.to_dict("records"), result.record["false_positives"]
    return (
        [schema.decode_measurement(row, schema.CURVE_COLUMNS) for row in rows],
        null and schema.decode_measurement(null, schema.FALSE_POSITIVE_KEYS),
    )
