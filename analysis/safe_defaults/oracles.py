"""Reference values that are computed from a scenario's truth, with no sampling."""

import numpy as np
from scipy import optimize, stats
from scipy.special import expit, log_expit

from analysis.safe_defaults.generation import Scenario
from seulab.arrays import FloatArray

_LOG_ALPHA_GRID = np.linspace(-3, 8, 551)
#: The prior of `fit` on log alpha. It keeps an estimate finite if a cell has no mistake.
_LOG_ALPHA_PRIOR = stats.norm(2, 2)


def compute_marginal_alpha(scenario: Scenario) -> float:
    """Return the alpha of the softmax that is closest to the probabilities averaged over shocks.

    Closest is in Kullback-Leibler divergence over the design, with the middle utility free too.
    """
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    logits = scenario.alpha * scenario.compute_utility_differences()
    p = expit(logits[:, None] + scenario.shock_sd * nodes) @ (weights / weights.sum())
    differences = (scenario.design.lotteries[:, 0] - scenario.design.lotteries[:, 1])[:, 1:]
    solution = optimize.root(lambda w: differences.T @ (p - expit(differences @ w)), np.zeros(2))
    return float(solution.x[1])


def compute_paired_t_statistics(scenario: Scenario, replicate_count: int) -> FloatArray:
    """Return replicates x later conditions: the paired t of log alpha against the first condition.

    Each cell's log alpha is its posterior mode, given the true utilities.
    """
    design = scenario.design
    shape = design.subject_count, design.condition_count, design.trial_count
    logits = scenario.compute_utility_differences().reshape(*shape, 1) * np.exp(_LOG_ALPHA_GRID)
    choices = np.reshape(
        [scenario.simulate_choices(i) for i in range(replicate_count)], (-1, *shape)
    )
    log_densities = np.einsum("rsct,sctg->rscg", choices, logits, optimize=True)
    log_densities += log_expit(-logits).sum(axis=2) + _LOG_ALPHA_PRIOR.logpdf(_LOG_ALPHA_GRID)
    log_alphas = _LOG_ALPHA_GRID[log_densities.argmax(axis=-1)]
    return stats.ttest_1samp(log_alphas[..., 1:] - log_alphas[..., :1], 0, axis=1).statistic
