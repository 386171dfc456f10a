"""Search for the smallest study size that reaches a target.

Normal approximations locate the size. A few studies of about that size are then sampled, which
corrects the approximations, and both are increased until the size is precise enough.
"""

import bisect
import math
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from seulab.arrays import FloatArray
from seulab.errors import InputError
from seulab.formatting import Z90, format_with_error
from seulab.inference.options import OK
from seulab.planning.correction import ScorePairs
from seulab.planning.resizing import get_current_size, resize_study
from seulab.planning.scores import SIZE_FACTORS, StudyScores, extrapolate_by_power_law
from seulab.planning.size_sample import SizeSample
from seulab.planning.study_size import StudySize
from seulab.planning.subjects import count_subjects
from seulab.planning.targets import Measurement, Target
from seulab.studies.study import Study

_MIN_SIZES = {"problems": 4, "subjects": 2}
#: The search starts at the study's own size, or at this one if that is larger.
_MIN_START_SIZES = {"problems": 4, "subjects": 12}
#: A size must reach the target by this many standard errors: a one-sided 95% bound.
CONFIRMATION_Z = Z90
#: By `Simulator.is_costly`: the first number of fits, and the standard error of the log size.
_MIN_FIT_COUNTS, _PRECISIONS = (64, 16), (0.03, 0.05)
#: The fits may account for this fraction of that error, since approximations are far cheaper.
_FIT_ERROR_FRACTION = 0.85
#: The approximations at a size that is only tried, at first at one that is sampled, and of the
#: false-positive rate.
_SEARCH_COUNT, _FIRST_CONFIRMATION_COUNT, _NULL_COUNT = 128, 512, 512
#: The limit on the approximations, as a multiple of that on the fits.
_APPROXIMATIONS_PER_FIT = 16
#: The largest ratio of the next size to the simulated one at which sampling starts, and at which
#: the sampled studies still correct the approximations.
_MAX_START_RATIO, _MAX_CORRECTION_RATIO = 1.35, 2
#: The same for extrapolating the approximations. Further random problems differ in information.
_MAX_EXTRAPOLATION_RATIOS = {"problems": 1.1, "subjects": 1.2}
#: A larger ratio of the answer to the estimate of the smallest size gets a caveat.
_MAX_EXCESS = 1.15
#: Approximations that miss their own extrapolation by this many standard errors stop guiding.
_CONTRADICTION_Z = 2.5
#: The step toward a goal that is beyond `SIZE_FACTORS`.
_LONG_STEP = 4
_MAX_SEARCH_COUNT, _MAX_CONFIRMATION_COUNT = 8, 16


class Simulator(Protocol):
    """Scores simulated studies of any size. A replicate has the same data in every call."""

    def approximate(self, size: int, numbers: range, *, null: bool = False) -> FloatArray:
        """Return the approximate `StudyScores.score` of these replicates."""

    def fit(self, size: int, numbers: range) -> StudyScores:
        """Return their sampled scores."""

    def is_costly(self, size: int) -> bool:
        """Return whether a fit at `size` takes seconds."""

    def describe_nonidentifiability(self, size: int) -> str:
        """Return why the design of `size` does not identify the target's parameter, or ""."""


@dataclass
class StudyPlan:
    """The result of a search: the size that reaches `target`, or the reason that none does."""

    study: Study
    target: Target
    #: Problems per subject, or subjects per condition; None if the target is out of reach.
    size: int | None = None
    reason: str = ""
    #: A sentence, if the limit on the fits left `size` imprecise.
    caveat: str = ""
    #: The sizes that were tried, in order. The last is the answer, if there is one.
    curve: list[Measurement] = field(default_factory=list)
    #: For an effect: the detection rate at `size` when the true effect is 0.
    false_positives: Measurement | None = None
    #: The studies behind the last of `curve`.
    sample: SizeSample | None = None


def find_sample_size(
    study: Study, target: Target, simulator: Simulator, max_fit_count: int
) -> StudyPlan:
    """Return the plan for `target`. At most `max_fit_count` studies of one size are sampled."""
    search = _Search(StudyPlan(study, target), simulator, max_fit_count)
    size, plan = search.locate_size(), search.plan
    if plan.reason:
        return plan
    sample, size, is_met = search.confirm_size(size)
    plan.curve.append(last := sample.measure(size, "confirmation"))
    if not is_met:
        return replace(plan, reason=search.explain_failure(last), sample=sample)
    null = None
    if target.true_effect:
        grid = simulator.approximate(sample.size, search.list_numbers(_NULL_COUNT), null=True)
        null = replace(sample, grid=grid).measure(sample.size, "null")
    caveat = ""
    estimate = max(sample.find_size(0), search.min_size)
    if (excess := size / estimate) > _MAX_EXCESS and size > estimate + 1:
        caveat = (
            f"With so few simulations, the margin for their error adds {excess - 1:.0%} to the "
            "size. More --replicates would reduce it."
        )
    return replace(plan, size=size, caveat=caveat, false_positives=null, sample=sample)


class _Search:
    def __init__(self, plan: StudyPlan, simulator: Simulator, max_fit_count: int) -> None:
        self.plan, self.target, self.simulator = plan, plan.target, simulator
        self.max_fit_count, self.max_size = max_fit_count, plan.target.max_size
        self.min_size = min(find_min_size(plan.study, plan.target), self.max_size)
        #: Beliefs trade off against alpha, on a ridge that a normal approximation may not follow.
        self.has_beliefs = plan.study.design.M > 0
        #: The mean sampled score at each size that has one.
        self.sampled_means: dict[int, float] = {}
        #: Whether the approximations have agreed with the fits at every size so far.
        self.is_reliable = True

    def list_numbers(self, count: int) -> range:
        """Return the replicates of `count` approximations, within their limit."""
        return range(1, 1 + min(count, _APPROXIMATIONS_PER_FIT * self.max_fit_count))

    def limit_size(self, proposal: float, size: int) -> int:
        """Convert a result of `SizeSample.find_size` at `size` to a size that may be simulated."""
        return int(
            np.clip(
                np.clip(proposal, size // _LONG_STEP, size * _LONG_STEP),
                self.min_size,
                self.max_size,
            )
        )

    def locate_size(self) -> int:
        """Return a size near the answer, by approximations alone, or set the plan's `reason`."""
        size = max(
            get_current_size(self.plan.study, self.target), _MIN_START_SIZES[self.target.vary]
        )
        size = min(max(size, self.min_size), self.max_size)
        is_checked, previous = False, None
        for _ in range(_MAX_SEARCH_COUNT):
            grid = self.simulator.approximate(size, self.list_numbers(_SEARCH_COUNT))
            sample = SizeSample(self.target, size, grid)
            self.plan.curve.append(last := sample.measure(size, "search"))
            if previous and self._contradicts_extrapolation(previous, last):
                return previous.size  # Sampling is cheaper there.
            previous = sample
            if math.isinf(proposal := sample.find_size(0)) and not is_checked:
                if cause := self._describe_nonidentifiability(size):
                    self.plan.reason = f"{self._format_outcome(last)} {cause}"
                    break
                is_checked = True
            # The bound and the correction usually raise the size by about this much.
            proposal = self.limit_size(np.ceil(1.15 * proposal), size)
            if self.has_beliefs or _compute_ratio(proposal, size) <= _MAX_START_RATIO:
                break
            size = proposal
        return size

    def _contradicts_extrapolation(self, previous: SizeSample, last: Measurement) -> bool:
        """Return whether `last` is clearly worse than `previous` predicts for a smaller size."""
        if last.size < (size := int(previous.size * SIZE_FACTORS[-1])):
            return False
        predicted = previous.estimate_mean(size)
        prediction_error = (last.value - predicted.value) * (1 if self.target.width else -1)
        return prediction_error > _CONTRADICTION_Z * math.hypot(
            last.standard_error, predicted.standard_error
        )

    def confirm_size(self, size: int) -> tuple[SizeSample, int, bool]:
        """Return the last sample, its recommended size, and whether that reaches the goal."""
        fit_size, fit_count, count = size, 0, _FIRST_CONFIRMATION_COUNT
        tried_sizes: list[int] = []
        sufficient_samples: list[SizeSample] = []
        max_ratio = _MAX_EXTRAPOLATION_RATIOS[self.target.vary]
        for _ in range(_MAX_CONFIRMATION_COUNT):
            is_costly = self.simulator.is_costly(fit_size)
            fit_count = min(max(fit_count, _MIN_FIT_COUNTS[is_costly]), self.max_fit_count)
            sample = self._simulate(size, count, fit_size, fit_count)
            size = sample.size
            counts = self._increase_counts(sample, precision := _PRECISIONS[is_costly])
            required = sample.find_size(CONFIRMATION_Z)
            is_final = (
                counts == (fit_count, len(sample.grid))
                or required <= self.min_size
                or sample.find_size(-CONFIRMATION_Z) > self.max_size
            )
            expected = np.ceil((sample.find_size(0) - 0.5) * math.exp(CONFIRMATION_Z * precision))
            proposal = self.limit_size(required if is_final else expected, size)
            # Without reliable approximations, a few fits cannot justify a small change.
            limit = max_ratio if sample.is_reliable or is_final else _MAX_START_RATIO
            is_near = (ratio := _compute_ratio(proposal, size)) <= limit
            # Noise may alternate between two sizes. The larger one is then extrapolated.
            is_near |= proposal < size and proposal in tried_sizes and ratio < _MAX_START_RATIO
            if required <= size:
                sufficient_samples.append(sample)
            if not is_near and is_final and proposal in tried_sizes and sufficient_samples:
                break
            if not is_near:
                self.plan.curve.append(sample.measure(size, "search"))
                tried_sizes.append(size)
                size = proposal
                if _compute_ratio(size, fit_size) > _MAX_CORRECTION_RATIO:
                    fit_size, fit_count = size, 0
                elif not sample.is_reliable:
                    fit_size = size
            elif is_final:
                break
            else:
                fit_count, count = counts
        if not is_near and sufficient_samples:  # The estimates are too noisy to converge.
            sample = min(sufficient_samples, key=lambda candidate: candidate.size)
            return sample, sample.size, True
        if required > self.max_size or not is_near:
            return sample, sample.size, False
        smallest_size = math.ceil(SIZE_FACTORS[0] * sample.size)
        return sample, self.limit_size(required or smallest_size, sample.size), True

    def _simulate(self, size: int, count: int, fit_size: int, fit_count: int) -> SizeSample:
        fits = self.simulator.fit(fit_size, range(1, fit_count + 1))
        grid = self.simulator.approximate(size, self.list_numbers(max(count, fit_count)))
        own_numbers = self.list_numbers(max(_FIRST_CONFIRMATION_COUNT, fit_count))
        own_grid = grid if size == fit_size else self.simulator.approximate(fit_size, own_numbers)
        centre, has_score = SIZE_FACTORS.index(1), np.isfinite(fits.score)
        scores = own_grid[:, centre, centre]
        pairs = ScorePairs(
            scores[:fit_count][has_score], fits.score[has_score], float(scores.mean())
        )
        self.sampled_means[fit_size] = float(pairs.sampled.mean())
        # Widths may vary too little to show a correlation. Margins always have sampling error.
        needs_correlation = self.has_beliefs or not self.target.width
        self.is_reliable &= pairs.is_approximation_reliable(needs_correlation=needs_correlation)
        is_reliable = self.is_reliable
        if not is_reliable:
            grid = extrapolate_by_power_law(self.target, scores, self.sampled_means)
        unconverged_count = int((fits.status != OK).sum())
        size = size if is_reliable else fit_size
        return SizeSample(self.target, size, grid, pairs, fit_count, unconverged_count, is_reliable)

    def _increase_counts(self, sample: SizeSample, precision: float) -> tuple[int, int]:
        """Return the numbers of fits and approximations that give the log size `precision`."""
        mean, max_error = sample.mean, precision * sample.compute_gradient()
        fit_count, count = sample.fit_count, len(sample.grid)
        if mean.standard_error <= max_error:
            return fit_count, count

        def scale_count(current: int, error: float, limit: float, step: int) -> int:
            factor = min((error / limit) ** 2, 8)
            return current if factor <= 1 else step * math.ceil(current * factor / step)

        fit_error = min(mean.fit_error, _FIT_ERROR_FRACTION * max_error)
        replicate_error = 0.97 * math.sqrt(max_error**2 - fit_error**2)
        fit_count = scale_count(fit_count, mean.fit_error, _FIT_ERROR_FRACTION * max_error, 16)
        count = scale_count(count, mean.replicate_error, replicate_error, 32)
        return min(fit_count, self.max_fit_count), len(self.list_numbers(count))

    def _describe_nonidentifiability(self, size: int) -> str:
        if not self.target.parameter or self.target.term:
            return ""
        # More random problems may identify what a few do not.
        return self.simulator.describe_nonidentifiability(
            self.max_size if self.target.vary == "problems" else size
        )

    def _format_outcome(self, last: Measurement) -> str:
        design = resize_study(self.plan.study, self.target, last.size).design
        unit = StudySize.from_design(design).format_unit(self.target)
        return f"{last.size:,} {unit} give {format_with_error(last.value, last.standard_error)}."

    def explain_failure(self, last: Measurement) -> str:
        """Return the `last` measurement, and the cause of the failure or some advice."""
        study, target = self.plan.study, self.target
        if cause := self._describe_nonidentifiability(last.size):
            return f"{self._format_outcome(last)} {cause}"
        if not target.width and target.vary == "problems" and count_subjects(study.design) > 1:
            advice = "Subjects differ, which more problems cannot average out: try --vary subjects."
        elif target.distinguish:
            advice = (
                "Some true values may have almost no effect: fix them under truth, or raise --most."
            )
        elif target.parameter == "delta" and not study.design.N:
            advice = (
                "Uncertain choices say little of utilities: add risky ones, or try seulab optimize."
            )
        else:
            advice = "Raise --most, or try better menus with seulab optimize."
        return f"{self._format_outcome(last)} The search stopped there. {advice}"


def _compute_ratio(first: int, second: int) -> float:
    return max(first, second) / min(first, second)


def find_min_size(study: Study, target: Target) -> int:
    """Return the smallest size to try. A smaller one may lose a loss, a repeat or a predictor."""
    min_size, own_names = _MIN_SIZES[target.vary], set(study.spec.include)
    required_names = own_names & {target.name, target.distinguish}
    required_names |= {term.name for term in study.spec.value_terms}

    def has_every_term(size: int) -> bool:
        try:
            spec = resize_study(study, target, size).spec
        except InputError:  # The study's settings name a term that this design lacks.
            return False
        return required_names <= set(spec.include) and spec.signs == study.spec.signs

    sizes = range(min_size, get_current_size(study, target))
    if not sizes or has_every_term(min_size):
        return min_size
    return min_size + bisect.bisect(sizes, False, key=has_every_term)
