"""The `stan` engine: CmdStan's NUTS on one data set at a time. It is the reference."""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import cmdstanpy
import numpy as np

from seulab.arrays import FloatArray, IntArray
from seulab.inference.long_tail import find_long_tail
from seulab.inference.options import SamplingSettings
from seulab.inference.protocol import Dataset, Draws
from seulab.inference.stan import compilation
from seulab.runtime.random_streams import create_rng


class StanTarget(Protocol):
    """What this sampler needs to know of a posterior."""

    dimension: int
    #: The cost of a gradient, in menu slots.
    gradient_cost: int
    #: Whether a dense mass matrix would help.
    is_correlated: bool
    #: Whether a short warm-up is likely to suffice.
    is_near_prior: bool

    def build_data(self, counts: IntArray, *, join_modes: bool = False) -> dict[str, Any]:
        """Return the program's data. `join_modes` selects coordinates that may diverge more."""

    def to_values(self, variables: Mapping[str, FloatArray]) -> Mapping[str, Any]:
        """Convert the program's `variables`, each with a last axis over draws."""

    def get_tail_statistic(self, values: Mapping[str, Any]) -> FloatArray:
        """Return, for each draw, the quantity whose upper tail needs short steps."""


class NutsConfig(NamedTuple):
    """The settings of one attempt."""

    warmup_count: int
    target_acceptance: float
    thin: int
    join_modes: bool = False


_NEAR_PRIOR_CONFIG = NutsConfig(200, 0.7, 1)
_SCHEDULE = (
    NutsConfig(750, 0.9, 1),
    NutsConfig(1000, 0.95, 3, True),
    NutsConfig(2000, 0.99, 10, True),
)
#: Stan has one step size for the whole posterior, so it must be short enough for the tail.
_LONG_TAIL_ACCEPTANCE = 0.9999
#: With more reported parameters than this, a dense mass matrix adapts too slowly.
_MAX_DENSE_DIMENSION = 100
#: CmdStanPy's message lists each chain's exit status, which is negative after a signal.
_SIGNAL_PATTERN = re.compile(r"retcodes=\[[^\]]*-(\d+)")


class ChainError(Exception):
    """A chain was killed, timed out or found no initial values. Other data sets may still fit."""


class StanSampler:
    """NUTS, with longer runs and smaller steps on each attempt."""

    def __init__(self, target: StanTarget, sampling: SamplingSettings, *, cores: int = 1) -> None:
        self.target, self.sampling, self.cores = target, sampling, cores
        self.program = compilation.load_stan_model()
        self.schedule = (_NEAR_PRIOR_CONFIG,) * target.is_near_prior + _SCHEDULE
        self.attempts = len(self.schedule)
        self._long_tailed_numbers: set[int] = set()

    def sample(
        self, datasets: Sequence[Dataset], attempt: int
    ) -> Iterator[tuple[Dataset, Draws | str]]:
        """Fit each data set from the start. Only a `ChainError` counts as a failed fit."""
        for dataset in datasets:
            result: Draws | str
            try:
                result = self._sample_with_tail_check(dataset, attempt)
            except ChainError as error:
                result = str(error)
            yield dataset, result

    def get_timeout(self, iteration_count: int) -> float:
        """Return a chain's limit in seconds: far more than its deepest trees could take."""
        return 60 + 2e-4 * iteration_count * self.target.gradient_cost

    def _sample_with_tail_check(self, dataset: Dataset, attempt: int) -> Draws:
        """Sample, and sample again with short steps on first finding a long tail."""
        config = self.schedule[attempt]
        if dataset.number not in self._long_tailed_numbers:
            draws = self._run_chains(dataset, attempt, config)
            if np.isinf(find_long_tail(self.target.get_tail_statistic(draws.values))):
                return draws
            self._long_tailed_numbers.add(dataset.number)
        return self._run_chains(
            dataset, attempt, config._replace(target_acceptance=_LONG_TAIL_ACCEPTANCE)
        )

    def _run_chains(self, dataset: Dataset, attempt: int, config: NutsConfig) -> Draws:
        with tempfile.TemporaryDirectory() as directory, cmdstanpy.disable_logging():
            try:
                fit = self._call_cmdstan(dataset, attempt, config, Path(directory))
            except TimeoutError as error:
                raise ChainError(error) from None
            except RuntimeError as error:
                _raise_for_chain_failure(error, Path(directory))
                raise
            variables = {
                name: np.moveaxis(draws[config.thin - 1 :: config.thin], 0, -1)
                for name, draws in fit.stan_variables().items()
            }
            divergent = fit.method_variables()["divergent__"].T.astype(bool)
        divergent = divergent.reshape(self.sampling.chains, -1, config.thin)
        values = self.target.to_values(variables)
        return Draws(values, divergent.any(axis=2), float(divergent.mean()), sampler="nuts")

    def _call_cmdstan(
        self, dataset: Dataset, attempt: int, config: NutsConfig, directory: Path
    ) -> cmdstanpy.CmdStanMCMC:
        data_path, iteration_count = directory / "data.json", self.sampling.draws * config.thin
        data = self.target.build_data(dataset.counts, join_modes=config.join_modes)
        cmdstanpy.write_stan_json(str(data_path), data)
        is_dense = self.target.is_correlated and self.target.dimension <= _MAX_DENSE_DIMENSION
        return self.program.sample(
            data_path,
            chains=self.sampling.chains,
            parallel_chains=self.cores,
            seed=int(create_rng(dataset.seed, "stan", dataset.number, attempt).integers(2**31)),
            inits=0.5,
            iter_warmup=config.warmup_count,
            iter_sampling=iteration_count,
            adapt_delta=config.target_acceptance,
            metric="dense_e" if is_dense else "diag_e",
            output_dir=directory,
            show_progress=False,
            timeout=self.get_timeout(config.warmup_count + iteration_count),
        )


def _raise_for_chain_failure(error: RuntimeError, directory: Path) -> None:
    """Raise `ChainError`, unless the cause is in the program or its data, as a bad index is."""
    if match := _SIGNAL_PATTERN.search(str(error)):
        raise ChainError(f"a chain was terminated by signal {match[1]}") from None
    if any(b"Initialization failed" in path.read_bytes() for path in directory.glob("*.txt")):
        raise ChainError("a chain found no initial values with a finite log density") from None
