"""Compare draws with the posterior that importance sampling gives."""

import numpy as np
import oracle
from scipy import stats

from seulab.inference import summary
from seulab.inference.protocol import Dataset
from seulab.studies.simulation import simulate_replicates

#: The probability that a correct sampler fails one test.
FALSE_ALARM = 1e-4


def simulate_dataset(settings):
    chosen = next(simulate_replicates(settings, [1])).chosen
    return chosen, Dataset(settings.posterior_spec.count_choices(chosen), settings.seed, 1)


def assert_is_posterior(settings, chosen, draws):
    """Compare the mass below the posterior's 10%, 50% and 90% points, for every parameter."""
    rows, weights = oracle.draw_weighted_prior(settings, chosen)
    assert 1 / (weights**2).sum() > 500, "the oracle has too few effective draws"
    # Compare at the draws' precision. The log-likelihood's error is absolute, not relative.
    rows, draws = rows.astype(draws.dtype), draws.copy()
    rows[-1], draws[-1] = rows[-1].round(2), draws[-1].round(2)
    is_fixed = np.isclose(rows.min(axis=1), rows.max(axis=1))
    assert np.allclose(draws[is_fixed], rows[is_fixed, :1, None])
    rows, draws, scores = rows[~is_fixed], draws[~is_fixed], []
    for points in np.quantile(draws, [0.1, 0.5, 0.9], axis=(1, 2)):
        sampled = summary.summarize_draws((draws <= points[:, None, None]).astype(float))
        below = rows <= points[:, None]
        mass = below @ weights
        variance = (below - mass[:, None]) ** 2 @ weights**2 + sampled.sd**2 / sampled.ess_bulk
        at_bound = (sampled.mean == 1) & (mass > 0.999)
        scores.append(np.where(at_bound, 0, (sampled.mean - mass) / np.sqrt(variance)))
    assert np.abs(scores).max() < stats.norm.isf(FALSE_ALARM / 2 / np.size(scores))
