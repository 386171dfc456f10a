"""`FitRecovery`: recovery of a fit's own model and trials, with truths from its posterior."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from seulab.arrays import FloatArray
from seulab.errors import prefix_errors
from seulab.inference.retries import Fit
from seulab.inference.summary import summarize_draws
from seulab.model.builder import DataModel
from seulab.model.priors import Truth
from seulab.model.simulation import build_truth_sampler, draw_parameters
from seulab.runtime.random_streams import create_rng
from seulab.studies.keys import compute_digest
from seulab.studies.model_comparison import COMPARE_KEY, ModelComparison
from seulab.studies.pilot_reading import read_pilot
from seulab.studies.records import build_study_record
from seulab.studies.replicate_fits import Estimates, ReplicateFits
from seulab.studies.study import Study
from seulab.workflows.fit.contents import FitContents
from seulab.workflows.fit.stored_model import load_data_model
from seulab.workflows.recover.quantities import Quantity, compute_quantities
lazy from seulab.studies import fitting
lazy from seulab.workflows.fit.result import FitResult

#: The default number of fits: for one cell with few choices, for few choices, and for any.
_FIT_COUNTS = 200, 40, 20
_MAX_FEW_CHOICE_COUNT = 5_000
_MIN_COMPARISON_REPLICATE_COUNT = 10
#: The prior's summaries use as many draws, within these bounds, as give `_PRIOR_VALUE_COUNT`.
_PRIOR_DRAW_COUNT_BOUNDS, _PRIOR_VALUE_COUNT = (200, 4000), 5_000_000
_SAMPLING_KEYS = "chains", "draws", "max_attempts", "engine", "seed"


@dataclass(frozen=True)
class FitRecovery:
    """A study that simulates and refits a fit's own subjects, and scores what that fit reports."""

    study: Study
    #: The fit's model, which is the study's, with the labels of its table.
    data_model: DataModel

    @property
    def replicates(self) -> int:
        """The number of simulated data sets."""
        return self.study.replicates

    def draw_prior_quantities(self) -> list[Quantity]:
        """Return the reported quantities, with their values under draws from the priors."""
        posterior_spec = self.data_model.posterior_spec
        index = posterior_spec.parameter_index
        count = int(np.clip(_PRIOR_VALUE_COUNT // index.size, *_PRIOR_DRAW_COUNT_BOUNDS))
        sampler = build_truth_sampler(
            posterior_spec, Truth(), 0, range(count), create_rng(0, "prior")
        )
        values = draw_parameters(posterior_spec, sampler) | {"log_lik": np.zeros(count)}
        return compute_quantities(self.data_model, index.stack(values))

    @cached_property
    def record(self) -> dict[str, Any]:
        """The study's record. Its key covers the quantities, since the checkpoints hold them."""
        record = build_study_record(self.study)
        rows = np.ones((self.study.parameter_index.size, 1))
        labels = [quantity[:3] for quantity in compute_quantities(self.data_model, rows)]
        return record | {"key": compute_digest([record["key"], labels])}

    def fit_replicates(
        self, replicate_numbers: Sequence[int], on_fit: Callable[[], object] = lambda: None
    ) -> ReplicateFits:
        """Fit the replicates in a worker. The reported quantities follow the parameters."""
        parameter_count = self.study.parameter_index.size
        fits = (
            (number, fit, self._compute_estimates(number, fit, truth))
            for number, truth, fit in fitting.simulate_and_fit(self.study, replicate_numbers)
        )
        quantity_count = len(self._stack_quantities(np.ones((parameter_count, 1))))
        row_count = parameter_count + quantity_count
        return ReplicateFits.from_fits(fits, replicate_numbers, row_count, on_fit)

    def _stack_quantities(self, rows: FloatArray) -> FloatArray:
        return np.vstack(
            [quantity.values for quantity in compute_quantities(self.data_model, rows)]
        )

    def _compute_estimates(self, number: int, fit: Fit, truth: FloatArray) -> Estimates:
        """Return the parameters' estimates, followed by the quantities', which have no ranks."""
        estimates = fitting.compute_estimates(self.study, number, fit, truth, np.arange(len(truth)))
        truths = np.append(truth, self._stack_quantities(truth[:, None]))
        if fit.draws is None or estimates.summary is None or estimates.rank is None:
            return Estimates(truth=truths)
        values = self._stack_quantities(fit.draws.reshape(len(truth), -1))
        summary = summarize_draws(values.reshape(len(values), *fit.draws.shape[1:]))
        ranks = np.append(estimates.rank, np.full(len(values), -1))
        return Estimates(np.hstack([estimates.summary, summary]), truths, ranks)


def build_fit_recovery(
    source: str | Path | FitContents, overrides: Mapping[str, Any]
) -> FitRecovery | ModelComparison:
    """Return the recovery of the fit `source`; a model recovery if `overrides` have `compare`."""
    path = Path(source) if isinstance(source, str | Path) else None
    result = FitResult.load(source) if isinstance(source, str | Path) else source
    with prefix_errors(path):
        data_model = load_data_model(result)
        pilot = read_pilot(result, retains_subjects=True)
    problems = data_model.posterior_spec.problems
    is_small = len(problems.sizes) <= _MAX_FEW_CHOICE_COUNT
    fit_count = _FIT_COUNTS[(0 if problems.cell_count == 1 else 1) if is_small else 2]
    settings = {
        "pilot": replace(pilot, source=path.as_posix()) if path else pilot,
        "formula": pilot.settings.get("formula", ()),
        "replicates": fit_count,
        **{key: result.record[key] for key in _SAMPLING_KEYS},
        **overrides,
    }
    if COMPARE_KEY not in settings:
        study = Study.parse(settings)
        assert study.posterior_spec.problems.digest == problems.digest
        return FitRecovery(study, data_model)
    comparison = ModelComparison.parse(settings)
    count = max(_MIN_COMPARISON_REPLICATE_COUNT, fit_count // len(comparison.studies) ** 2)
    return comparison if "replicates" in overrides else replace(comparison, replicates=count)
