"""The fits that a plan samples. They are short, since only their mean result is used."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Self

from seulab.arrays import IntArray
from seulab.inference import progress, resources
from seulab.inference.convergence import DEFAULT_CRITERIA, Criteria
from seulab.inference.options import EngineName, SamplingSettings
from seulab.inference.protocol import Dataset
from seulab.model.posterior.traits import compute_traits
from seulab.model.posterior_spec import PosteriorSpec
from seulab.studies.study import Study
lazy from seulab.inference.retries import Fit, fit_datasets
lazy from seulab.model.samplers import build_sampler

#: Each fit's Monte Carlo error averages out over the fits, so these only exclude chains that do
#: not mix.
SHORT_SAMPLING, SHORT_CRITERIA = {"chains": 2, "draws": 250}, Criteria(1.1, 50, 0.01)
#: Above this gradient cost a fit takes about a second, and a plan samples fewer.
_MAX_CHEAP_GRADIENT_COST = 1600
#: The number of chains in a batch of cheap fits, and of costly ones.
_BATCH_WIDTHS = 32, 16


class ShortFits(NamedTuple):
    """How to sample a plan's data sets."""

    engine: EngineName
    sampling: SamplingSettings
    criteria: Criteria
    seed: int
    is_costly: bool
    #: The number of data sets that are sampled at once.
    batch_size: int

    @classmethod
    def select(cls, study: Study, posterior_spec: PosteriorSpec) -> Self:
        """Return short fits, unless `study` sets `chains` or `draws`."""
        sampling = study.model_dump(include=set(SamplingSettings.model_fields))
        is_short = study.model_fields_set.isdisjoint(SHORT_SAMPLING)
        sampling |= SHORT_SAMPLING if is_short else {}
        traits = compute_traits(posterior_spec)
        is_unbatched = study.engine == "stan" or resources.should_fit_sequentially(traits)
        is_costly = is_unbatched or traits.gradient_cost > _MAX_CHEAP_GRADIENT_COST
        return cls(
            study.engine,
            SamplingSettings.model_construct(**sampling),
            SHORT_CRITERIA if is_short else DEFAULT_CRITERIA,
            study.seed,
            is_costly,
            1 if is_unbatched else _BATCH_WIDTHS[is_costly] // sampling["chains"],
        )

    def run(
        self,
        posterior_spec: PosteriorSpec,
        choices: Mapping[int, IntArray],
        on_fit: Callable[[], object],
    ) -> Iterator[tuple[int, Fit]]:
        """Yield each key of `choices` with its fit, in a worker.

        `on_fit` is called once per fit. A batch's fits finish together, so the calls are spread
        over the iterations of the first attempt.
        """
        datasets = [
            Dataset(posterior_spec.count_choices(chosen), self.seed, number)
            for number, chosen in choices.items()
        ]
        sampler = build_sampler(
            self.engine, posterior_spec, self.sampling, batch_size=self.batch_size
        )
        counter = _FitCounter(len(datasets), self.batch_size, on_fit)
        with progress.LISTENER.set(counter.handle_event):
            for dataset, fit in fit_datasets(
                sampler,
                datasets,
                posterior_spec.parameter_index,
                self.sampling.max_attempts,
                criteria=self.criteria,
            ):
                yield dataset.number, fit
        counter.advance_to(len(datasets))


class _FitCounter:
    """Converts a sampler's progress events to a number of fits."""

    def __init__(self, fit_count: int, batch_size: int, on_fit: Callable[[], object]) -> None:
        self._fit_count, self._on_fit = fit_count, on_fit
        self._batch_count = math.ceil(fit_count / batch_size)
        self._total_iterations = self._iterations = self._reported_count = 0

    def handle_event(self, kind: progress.EventKind, value: int | str) -> None:
        if kind == "start" and not self._total_iterations:
            self._total_iterations = int(value) * self._batch_count
        elif kind == "advance":
            self._iterations += int(value)
            count = self._fit_count * self._iterations // self._total_iterations
            self.advance_to(min(count, self._fit_count - 1))

    def advance_to(self, count: int) -> None:
        for _ in range(self._reported_count, count):
            self._on_fit()
            self._reported_count += 1
