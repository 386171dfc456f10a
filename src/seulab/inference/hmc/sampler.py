"""The `jax` engine's sampler: warm up, sample, and keep the chains for the next attempt."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import jax

from seulab.inference.convergence import MAX_DIVERGENCE_RATE
from seulab.inference.hmc.adaptation import ChainGroup
from seulab.inference.hmc.batch import (
    TEMPERATURE_COUNT,
    BatchRunner,
    SamplingTrace,
)
from seulab.inference.hmc.mixture import MAX_PROPOSAL_COUNT, MIN_PROPOSAL_COUNT
from seulab.inference.hmc.schedule import build_schedule, get_shard_count
from seulab.inference.hmc.widths import get_batch_width, get_single_fit_width
from seulab.inference.options import SamplingSettings
from seulab.inference.progress import LISTENER, emit_event
from seulab.inference.protocol import Dataset, Draws, FirstStageSampler, Posterior, PosteriorTraits
from seulab.runtime.random_streams import create_rng

#: A single fit, retries, and the fits that a first-stage sampler declines do not fill a batch. So
#: each chain splits into up to this many branches, which run side by side. Their common start
#: raises the variance of a mean by about (branches - 1) / ESS of the chain.
_MAX_BRANCH_COUNT = 4
#: It gives a search for modes other random streams than the tempered attempt.
_SEARCH_KEY = 1
#: The factor by which the step size shrinks after an attempt with too many divergences.
_STEP_SIZE_REDUCTION = 0.7


class HMCSampler:
    """Samples many data sets in batches. A fit's draws do not depend on any other fit.

    With `single_fit_cores`, a batch suits one data set. Otherwise it holds `batch_size`, or as many
    as suit the hardware. A `first_stage` sampler gets the first attempt, and HMC samples the data
    sets that it declines.
    """

    def __init__(
        self,
        posterior: Posterior,
        traits: PosteriorTraits,
        sampling: SamplingSettings,
        *,
        single_fit_cores: int = 0,
        first_stage: FirstStageSampler | None = None,
        batch_size: int | None = None,
    ) -> None:
        self.posterior, self.sampling, self.first_stage = posterior, sampling, first_stage
        self.schedule = build_schedule(traits, has_first_stage=first_stage is not None)
        width = get_batch_width(traits, on_gpu=jax.default_backend() != "cpu")
        if single_fit_cores:
            width = get_single_fit_width(traits)
        self._batch_size = batch_size or max(1, width // sampling.chains)
        self._traits, self._single_fit_cores = traits, single_fit_cores
        #: By data set number: its chains, and when tempering, its chains at each temperature.
        self._groups: dict[int, ChainGroup] = {}
        self._tempered_groups: dict[int, list[ChainGroup]] = {}

    @property
    def attempts(self) -> int:
        """The number of retry stages."""
        return len(self.schedule)

    def sample(self, datasets: Sequence[Dataset], attempt: int) -> Iterator[tuple[Dataset, Draws]]:
        """Run retry stage `attempt`, from the state in which earlier stages left the chains."""
        if attempt == 0:
            self._groups, self._tempered_groups = {}, {}
        emit_event("start", self.schedule[attempt].count_iterations(self.sampling.draws))
        if self.schedule[attempt].is_tempered:
            for dataset in datasets:
                yield dataset, self._sample_tempered(dataset, attempt)
            return
        if self.first_stage and attempt == 0:
            datasets = yield from self.first_stage.sample(datasets)
        # After attempt 0, the new data sets are those whose first-stage draws did not converge.
        new_groups = [
            self._initialize_chains(dataset)
            for dataset in datasets
            if dataset.number not in self._groups
        ]
        self._groups |= {group.dataset.number: group for group in new_groups}
        groups = [self._groups[dataset.number] for dataset in datasets]
        runner = self._build_runner(self._batch_size, attempt)
        _run_warmup(replace(runner, config=self.schedule[0]), new_groups)
        if attempt > 0:
            for group in groups:
                self._search_for_modes(group)
        # Proposals would hide from R-hat that the chains of a first attempt found several modes.
        first_count = 0 if self._traits.has_modes else MIN_PROPOSAL_COUNT
        proposal_count = MAX_PROPOSAL_COUNT if attempt else first_count
        for group in groups:
            group.adapt_mixture(proposal_count)
        if attempt > 0:
            _run_warmup(runner, groups)
        runner = replace(runner, branch_count=self._get_branch_count(attempt))
        for batch in runner.split_into_batches(groups):
            traces = runner.run_sampling(batch, self.sampling.draws)
            for group, trace in zip(batch, traces, strict=True):
                yield group.dataset, self._finish_attempt(runner, group, trace, attempt)

    def _build_runner(self, size: int, attempt: int) -> BatchRunner:
        """The division of a single fit's chains does not depend on the number of cores."""
        config, cores = self.schedule[attempt], self._single_fit_cores
        shard_count = math.gcd(get_shard_count(self._traits), self.sampling.chains) if cores else 1
        return BatchRunner(size, config, shard_count=shard_count, thread_count=max(cores, 1))

    def _get_branch_count(self, attempt: int) -> int:
        """Return the number of branches. Each has at least half the length of a first attempt."""
        if attempt == 0 and not (self.first_stage or self._single_fit_cores):
            return 1
        count = min(2 * self.schedule[attempt].thinning, _MAX_BRANCH_COUNT)
        return math.gcd(count, self._batch_size, self.sampling.draws)

    def _search_for_modes(self, group: ChainGroup) -> None:
        """Show the mixture a tempered warm-up: chains in separate modes may have missed others."""
        tempered = [attempt for attempt, config in enumerate(self.schedule) if config.is_tempered]
        if tempered and group.mixture and not group.proposal_count and group.has_separate_chains():
            with LISTENER.set(None):  # These iterations are in no attempt's count.
                cold_group = self._warm_up_tempered(group.dataset, tempered[0], _SEARCH_KEY)[0]
            group.recorded_draws += cold_group.recorded_draws

    def _sample_tempered(self, dataset: Dataset, attempt: int) -> Draws:
        """Run parallel tempering, with a batch that holds `dataset` at every temperature."""
        runner = self._build_runner(TEMPERATURE_COUNT, attempt)
        if runner.config.windows:
            self._tempered_groups[dataset.number] = self._warm_up_tempered(dataset, attempt)
        groups = self._tempered_groups[dataset.number]
        for group in groups:
            group.adapt_mixture(MIN_PROPOSAL_COUNT)
        cold_trace = runner.run_sampling(groups, self.sampling.draws)[0]
        return self._finish_attempt(runner, groups[0], cold_trace, attempt)

    def _warm_up_tempered(self, dataset: Dataset, attempt: int, *key: int) -> list[ChainGroup]:
        """Return new chains at each temperature, coldest first, after the warm-up of `attempt`."""
        runner = self._build_runner(TEMPERATURE_COUNT, attempt)
        groups = [
            self._initialize_chains(dataset, attempt, level, *key)
            for level in range(TEMPERATURE_COUNT)
        ]
        cold_group = groups[0]
        for window in runner.config.windows:
            for group, trace in zip(groups, runner.run_warmup(groups, window), strict=True):
                # Swaps need the same coordinates at every temperature.
                reparameterization = None if group is cold_group else cold_group.reparameterization
                group.adapt(window.stage, trace, reparameterization)
        return groups

    def _initialize_chains(self, dataset: Dataset, *key: int) -> ChainGroup:
        rng = create_rng(dataset.seed, "sampler", dataset.number, *key)
        return ChainGroup.initialize(self.posterior, dataset, self.sampling.chains, rng)

    def _finish_attempt(
        self, runner: BatchRunner, group: ChainGroup, trace: SamplingTrace, attempt: int
    ) -> Draws:
        """Convert `trace` to draws, and reduce the step size of `group` if too many diverged."""
        values, is_divergent = trace
        divergence_rate = float(is_divergent.mean())
        continues = group.can_continue and not runner.config.windows
        group.can_continue = divergence_rate < MAX_DIVERGENCE_RATE
        if not group.can_continue:
            group.step_size = _STEP_SIZE_REDUCTION * runner.get_sampling_step_size(group)
            group.has_diverged = True
        has_warmup = [bool(config.windows) for config in self.schedule[attempt + 1 : attempt + 3]]
        return Draws(
            group.posterior.constrain_fn(group.rng, values),
            is_divergent.any(axis=2),
            divergence_rate,
            continues,
            next_is_optional=has_warmup == [False, True],
            sampler="tempered_hmc" if runner.config.is_tempered else "hmc",
        )


def _run_warmup(runner: BatchRunner, groups: Sequence[ChainGroup]) -> None:
    for window in runner.config.windows:
        for batch in runner.split_into_batches(groups):
            for group, trace in zip(batch, runner.run_warmup(batch, window), strict=True):
                group.adapt(window.stage, trace)
