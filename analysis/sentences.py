"""Sentences that several pages compute from results."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from analysis.tables import STAN_ONLY_NOTICE, Conditions, tabulate_agreement
from seulab.formatting import format_lower_bound
from seulab.reporting.plots.calibration import compute_simultaneous_band


def describe_convergence(*groups: Conditions) -> str:
    """State how many fits converged. A result that is in several `groups` counts once."""
    records = {
        (condition.record["key"], condition.record["task"]): condition.record
        for group in groups
        for condition in group.values()
    }.values()
    fit_count, unconverged_count, failed_count = (
        sum(record[key] for record in records) for key in ("n_fits", "n_unconverged", "n_failed")
    )
    if not unconverged_count + failed_count:
        return f"All {fit_count:,} fits converged."
    min_fraction = min(
        1 - (record["n_unconverged"] + record["n_failed"]) / record["n_fits"] for record in records
    )
    return (
        f"Of {fit_count:,} fits, {unconverged_count:,} did not converge (such fits stay in the "
        f"metrics) and {failed_count or 'none'} failed; at least "
        f"{format_lower_bound(min_fraction, '.1%')} converged in every condition."
    )


def describe_ecdf_bands(rank_counts: Mapping[str, pd.DataFrame]) -> str:
    """State how many lines of `plot_ecdf_differences(rank_counts)` leave their band."""
    is_outside: list[bool] = []
    for table in rank_counts.values():
        replicate_count = int(table.iloc[0].sum())
        lower, upper = compute_simultaneous_band(replicate_count, table.shape[1])
        ecdf = table.to_numpy().cumsum(axis=1) / replicate_count
        is_outside.extend(((ecdf < lower[1:] - 1e-9) | (ecdf > upper[1:] + 1e-9)).any(axis=1))
    count = sum(is_outside)
    phrase = {0: "none leaves its", 1: "one leaves its"}.get(count, f"{count} leave their")
    return (
        f"Of the {len(is_outside)} lines drawn, {phrase} band; about one in twenty would by chance."
    )


def describe_agreement(agreements: Conditions) -> str:
    """State how closely the two engines agree over all conditions."""
    if not agreements:
        return STAN_ONLY_NOTICE
    table = tabulate_agreement(agreements)
    rms = np.sqrt(np.average(table["RMS of z"] ** 2, weights=table["Means compared"]))
    return (
        f"On {table['Fits'].sum():,} data sets fitted by both Stan and JAX, the posterior means "
        f"differ by {rms:.2f} Monte Carlo errors in root mean square, where two correct samplers "
        "would give about 1."
    )
