"""A `search.Simulator` whose true width or power is known at every size."""

import numpy as np
from scipy import stats

from seulab.planning.scores import SIZE_FACTORS, StudyScores
from seulab.workflows.plan.simulator import StudySimulator

Z90 = stats.norm.ppf(0.95)


class KnownCurve:
    """The target is met exactly at `smallest_size`. The approximations are biased and noisy."""

    def __init__(
        self,
        target,
        smallest_size,
        seed=0,
        *,
        is_costly=False,
        unconverged_count=0,
        is_misleading=False,
    ):
        self.target, self.smallest_size, self.seed = target, smallest_size, seed
        self._is_costly, self.unconverged_count = is_costly, unconverged_count
        #: Whether the approximations are unrelated to the fits, and barely depend on the size.
        self.is_misleading = is_misleading

    def compute_value(self, size):
        if self.target.width:
            return self.target.width * np.sqrt(self.smallest_size / size)
        return stats.norm.cdf(self._compute_mean_z(size) - Z90)

    def _compute_mean_z(self, size):
        return (stats.norm.ppf(self.target.power) + Z90) * np.sqrt(size / self.smallest_size)

    def _draw_scores(self, size, numbers, factors, null=False):
        """Return the exact scores, and independent standard normal errors."""
        noise, error = (
            np.random.default_rng([self.seed, size]).normal(size=(numbers.stop, 2))[numbers].T
        )
        noise = noise.reshape(-1, *[1] * np.ndim(factors))
        if self.target.width:
            return self.compute_value(size * factors) * np.exp(0.3 * noise - 0.3**2 / 2), error
        return ((not null) * self._compute_mean_z(size * factors) + noise) / Z90, error

    def approximate(self, size, numbers, *, null=False):
        scores, error = self._draw_scores(size, numbers, np.outer(SIZE_FACTORS, SIZE_FACTORS), null)
        error = error[:, None, None]
        if self.is_misleading:
            factors = size * np.outer(SIZE_FACTORS, SIZE_FACTORS)
            return (
                2 * self.target.goal * factors ** (-0.05 if self.target.width else 0.05)
            ) * np.exp(0.2 * error)
        return 1.15 * (scores * np.exp(0.07 * error) if self.target.width else scores + 0.1 * error)

    def fit(self, size, numbers):
        status = np.where(np.arange(len(numbers)) < self.unconverged_count, "unconverged", "ok")
        return StudyScores(
            np.array(numbers), status, status, self._draw_scores(size, numbers, 1.0)[0]
        )

    def is_costly(self, size):
        return self._is_costly

    def describe_nonidentifiability(self, size):
        return ""


def replace_simulations(monkeypatch, smallest_size, **options):
    """Make every plan simulate a `KnownCurve`."""
    for name in ("approximate", "fit", "describe_nonidentifiability"):

        def call_curve(simulator, *arguments, name=name, **keywords):
            curve = KnownCurve(simulator.target, smallest_size, **options)
            return getattr(curve, name)(*arguments, **keywords)

        monkeypatch.setattr(StudySimulator, name, call_curve)
