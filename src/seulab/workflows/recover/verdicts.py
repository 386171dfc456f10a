"""The tests behind a recovery's verdicts on convergence and coverage."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy import special

from seulab.arrays import FloatArray

#: A recovery is unreliable if more than this fraction of its fits are unconverged or failed.
MAX_UNCONVERGED_FRACTION = 0.05
NOMINAL_COVERAGE = 0.9
#: The family-wise level of the tests of ranks, and of those of coverage.
TEST_LEVEL = 0.01
#: Fewer replicates give no verdict on calibration or coverage.
MIN_VERDICT_REPLICATE_COUNT = 20


def has_converged(record: Mapping[str, Any]) -> bool:
    """Return whether enough of a parameter or model recovery's fits converged."""
    count = record["n_unconverged"] + record["n_failed"]
    return bool(count <= MAX_UNCONVERGED_FRACTION * record["n_fits"])


def classify_coverage(table: pd.DataFrame, replicate_count: int) -> FloatArray:
    """Return -1 for each `coverage` that is clearly below nominal, 1 if above, and otherwise 0.

    In `table`, it is a mean over `n_entries` correlated intervals per replicate, with the error
    `coverage_se`. The tests are exact binomial ones at the effective number of intervals,
    which is between one and all of each replicate's, with Bonferroni's correction.
    """
    coverage, error, entry_counts = (
        table[["coverage", "coverage_se", "n_entries"]].to_numpy(float).T
    )
    tail_level = TEST_LEVEL / 2 / len(coverage)
    # The error is itself an estimate, so the count shrinks by the ratio of normal to t quantiles.
    shrinkage = special.ndtri(tail_level) / special.stdtrit(replicate_count - 1, tail_level)
    with np.errstate(divide="ignore", invalid="ignore"):
        counts = np.nan_to_num(coverage * (1 - coverage) * (shrinkage / error) ** 2)
    counts = np.clip(counts, replicate_count, replicate_count * entry_counts)
    lower_tail = special.betainc(
        (1 - coverage) * counts, coverage * counts + 1, 1 - NOMINAL_COVERAGE
    )
    # Misses cluster in a few replicates, and a sample without those understates its own error.
    hits, misses = coverage * replicate_count, (1 - coverage) * replicate_count
    is_high = special.betainc(hits, misses + 1, NOMINAL_COVERAGE) < tail_level
    return np.asarray(1.0 * is_high - (lower_tail < tail_level))
