"""What every peer is given and returns, and the measure that all samplers share.

A peer is a context manager: given a `Task`, it yields a function from a `Tuning` and `TimeLimits`
to a `Run`, which raises `TimeoutError` if a fit exceeds the timeout. Its start-up and compilation
are not timed. It makes no retries, so its rate is reported with and without its unconverged fits.
"""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from seulab.inference.options import OK
from seulab.inference.protocol import Dataset
from seulab.inference.retries import fit_datasets
from seulab.model.posterior_spec import PosteriorSpec
from seulab.runtime import workers

CHAIN_COUNT, DRAW_COUNT = 4, 1000
#: An upper bound on `Fit.ess`. Tail ESS is that of an indicator with a probability of 0.05, whose
#: autocorrelation is at least -0.05 / 0.95, so antithetic chains gain at most about a tenth.
MAX_ESS = 1.1 * CHAIN_COUNT * DRAW_COUNT


class Task(NamedTuple):
    """A posterior and its data sets. A single fit repeats one data set, under several seeds."""

    posterior_spec: PosteriorSpec
    #: Per data set: the chosen index in each problem's menu.
    choices: list[np.ndarray]
    is_single_fit: bool

    @property
    def stream_count(self):
        """The number of concurrent fits. A study runs one on each core."""
        return 1 if self.is_single_fit else workers.get_core_count()

    @property
    def cores_per_fit(self):
        return workers.get_core_count() // self.stream_count

    def list_datasets(self, stream):
        """Return the data sets of one stream. Each one's number is its index in `choices`."""
        indices = range(stream, len(self.choices), self.stream_count)
        return [Dataset(self.posterior_spec.count_choices(self.choices[i]), 0, i) for i in indices]


class TimeLimits(NamedTuple):
    #: Each stream starts fits until it has sampled for this long.
    min_seconds: float
    #: The limit on one fit, or on one batch of fits.
    timeout: float


class Fit(NamedTuple):
    """The summary of one fit. Arrays have an entry per reported parameter, without `log_lik`."""

    #: The index of its data set in `Task.choices`.
    index: int
    #: Why it is unconverged; empty if it converged.
    reason: str
    mean: np.ndarray
    sd: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray

    @property
    def ess(self):
        """The smallest bulk or tail ESS. That of a constant parameter is NaN, and counts as 0."""
        return np.nan_to_num([self.ess_bulk, self.ess_tail]).min()


class Run(NamedTuple):
    """The fits of one sampler under one tuning, and their cost."""

    fits: list[Fit]
    #: Wall time; for concurrent streams, their mean.
    seconds: float
    cpu_seconds: float
    #: Including warm-up; 0 if the sampler does not report it.
    gradient_count: int = 0


def summarize_fit(posterior_spec, index, draws):
    """Apply seulab's diagnostics and convergence rule to `draws`, or to an error message."""
    dataset, parameter_index = Dataset(None, 0, index), posterior_spec.parameter_index
    sampler = SimpleNamespace(attempts=1, sample=lambda *_: [(dataset, draws)])
    ((_, fit),) = fit_datasets(sampler, [dataset], parameter_index)
    columns = (
        np.full(parameter_index.size, np.nan) if fit.summary is None else getattr(fit.summary, name)
        for name in Fit._fields[2:]
    )
    return Fit(index, "" if fit.status == OK else fit.reason, *(c[:-1] for c in columns))
