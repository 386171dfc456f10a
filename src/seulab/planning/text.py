"""The text summary of a plan."""

from collections.abc import Sequence

from seulab.formatting import format_with_error
from seulab.intervals import format_level
from seulab.planning.study_size import StudySize
from seulab.planning.targets import Measurement, Target

#: A larger fraction of unconverged fits could move a power by more than the search's margin.
_MAX_UNCONVERGED_FRACTION = 0.05


def format_warnings(curve: Sequence[Measurement], false_positives: Measurement | None) -> list[str]:
    """Return a warning if too many fits are unconverged in `curve[-1]` or `false_positives`."""
    for measurement, quantity in ((curve[-1], "answer"), (false_positives, "false-positive rate")):
        if measurement is None:
            continue
        unconverged_count, fit_count = measurement.unconverged_count, measurement.fit_count
        # One fit among a few is no evidence of a larger fraction.
        if unconverged_count > max(1, _MAX_UNCONVERGED_FRACTION * fit_count):
            return [
                f"THIS PLAN IS NOT RELIABLE: {unconverged_count:,} of the {fit_count:,} fits "
                f"behind its {quantity} did not converge. Raise max_attempts or draws in the "
                "study, or leave them out, and plan again in another directory."
            ]
    return []


def format_summary(
    target: Target,
    *,
    size: StudySize | None,
    reason: str,
    curve: Sequence[Measurement],
    false_positives: Measurement | None,
    notes: Sequence[str],
    fit_command: str | None,
) -> list[str]:
    """Return the size or the `reason` for none, its evidence, the `notes` and the command.

    These lines follow those of `format_warnings`. `fit_command` is None for a plan that did not
    simulate one.
    """
    is_reliable, last = not format_warnings(curve, false_positives), curve[-1]
    if size is None:
        outcome = "cannot be reached" if is_reliable else "was not reached"
        lines = [f"The target, {target}, {outcome}. {reason}"]
    else:
        lines = [
            f"{'Use' if is_reliable else 'The search ended at'} {size} for {target}. "
            f"From {last.replicate_count:,} simulated studies, that size gives "
            f"{'' if target.width else 'a power of '}"
            f"{format_with_error(last.value, last.standard_error)}."
        ]
    if false_positives:
        rate = format_with_error(false_positives.value, false_positives.standard_error)
        lines.append(
            f"With no true difference, the {format_level(target.level)} interval found one in a "
            f"fraction of {rate} of studies; {1 - target.level:.3g} is nominal."
        )
    lines += notes
    if size:
        lines += _format_fit_advice(fit_command)
    if last.fit_count:
        converged_count = last.fit_count - last.unconverged_count
        lines.append(
            f"{converged_count:,} of the {last.fit_count:,} fits behind this answer converged."
        )
    return lines


def _format_fit_advice(fit_command: str | None) -> list[str]:
    if fit_command is None:
        return [
            "This plan did not simulate the model that seulab fit runs; plan again to check it."
        ]
    return [
        "This holds for the model and priors of this command, on your choices.csv:",
        fit_command,
    ]
