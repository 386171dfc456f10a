"""The rates of samplers on one workload, their ratios, and the check that they agree."""

from typing import NamedTuple

import numpy as np
from peers.protocol import MAX_ESS, Run

#: Posterior means are compared where both fits have at least this ESS.
_MIN_COMPARED_ESS = 100
#: The limit on a typical fit's largest difference of means, in Monte Carlo errors. The largest of
#: 1,000 standard normal variates exceeds it in one fit of 1,700.
_MAX_DIFFERENCE = 5
PEER_NAMES = {"nutpie": "nutpie", "numpyro": "NumPyro", "stan": "Stan"}
TABLE_COLUMNS = (
    *("Workload", "Seconds", "Memory", "Converged", "Effective draws a second"),
    *(f"{name} (converged; all fits counted)" for name in PEER_NAMES.values()),
    *("Ours ÷ fastest peer", "All its fits counted"),
)


class Rate(NamedTuple):
    """Effective draws per second, and its relative error over fits; NaN for a single fit."""

    value: float
    relative_error: float = np.nan
    is_upper_bound: bool = False


class Measurement(NamedTuple):
    #: `ours`, or a key of `PEER_NAMES`.
    sampler: str
    label: str
    #: None if a fit exceeded the `timeout`.
    run: Run | None
    gigabytes: float
    timeout: float = np.inf
    #: The number of fits that ran at once.
    concurrent_fit_count: int = 1

    def compute_rate(self, *, counts_unconverged=False):
        if self.run is None:
            return Rate(MAX_ESS * self.concurrent_fit_count / self.timeout, is_upper_bound=True)
        ess = np.array([fit.ess * (counts_unconverged or not fit.reason) for fit in self.run.fits])
        if len(ess) < 2 or not ess.any():
            return Rate(ess.sum() / self.run.seconds)
        relative_error = ess.std(ddof=1) / ess.mean() / len(ess) ** 0.5
        return Rate(ess.sum() / self.run.seconds, relative_error)

    def compute_total_rate(self):
        return self.compute_rate(counts_unconverged=True).value

    def format_convergence(self):
        return f"{sum(not fit.reason for fit in self.run.fits):,} of {len(self.run.fits):,}"

    def __str__(self):
        rate, run = self.compute_rate().value, self.run
        if run is None:
            return f"{self.label:52} stopped after {self.timeout:.0f} s: under {rate:,.1f} ESS/s"
        gradients = f", {run.gradient_count:,} gradients" * bool(run.gradient_count)
        reason = next((f" ({fit.reason})" for fit in run.fits if fit.reason), "")
        return (
            f"{self.label:52} {rate:9,.0f} ESS/s ({self.compute_total_rate():,.0f} of all fits), "
            f"{run.seconds:.1f} s, "
            f"{run.cpu_seconds:.1f} CPU s, {self.gigabytes:.2f} GB{gradients}, "
            f"{self.format_convergence()} converged{reason}"
        )


def find_best_rate(measurements, **options):
    """Return the highest rate. A bound counts only if it exceeds every measured rate."""
    rates = [measurement.compute_rate(**options) for measurement in measurements]
    return max(
        rates, key=lambda rate: (round(rate.value, 6), not rate.is_upper_bound), default=None
    )


def describe_disagreement(ours, peer, *, is_single_fit):
    """Return a message if the posterior means of two measurements differ, and otherwise "".

    It is None if the two have no pair of fits with enough effective draws to compare.
    """
    our_fits, differences = {fit.index: fit for fit in ours.run.fits}, []
    for fit in peer.run.fits if peer.run else ():
        expected = ours.run.fits[0] if is_single_fit else our_fits[fit.index]
        if min(fit.ess, expected.ess) >= _MIN_COMPARED_ESS:
            error = np.sqrt(sum(f.sd**2 / f.ess_bulk for f in (fit, expected)))
            differences.append(np.max(np.abs(fit.mean - expected.mean) / error))
    if not differences:
        return None
    # A peer misses a mode in some fits of a study, whereas another model would differ in most.
    if (median := np.median(differences)) <= _MAX_DIFFERENCE:
        return ""
    return f"{peer.label}: posterior means differ from ours by {median:.1f} Monte Carlo errors"


def format_table_row(workload, ours, peers, *, is_single_fit):
    """Return the Markdown row of `TABLE_COLUMNS`. The seconds of a single fit are its mean."""
    rate, seconds = ours.compute_rate(), ours.run.seconds
    cells = (
        workload,
        f"{seconds / len(ours.run.fits) if is_single_fit else seconds:.1f}",
        f"{ours.gigabytes:.1f} GB",
        ours.format_convergence(),
        f"{rate.value:,.0f}",
        *(_format_best_tuning([m for m in peers if m.sampler == name]) for name in PEER_NAMES),
        _format_ratio(rate, find_best_rate(peers)),
        _format_ratio(rate, find_best_rate(peers, counts_unconverged=True)),
    )
    return f"| {' | '.join(cells)} |"


def _format_best_tuning(measurements):
    if (rate := find_best_rate(measurements)) is None:
        return "not run"
    if rate.is_upper_bound:
        return f"< {np.ceil(rate.value):,.0f}"
    # If no tuning converged, the best is the fastest with its unconverged fits counted.
    _, total_rate, convergence = max(
        (m.compute_rate().value, m.compute_total_rate(), m.format_convergence())
        for m in measurements
        if m.run
    )
    return f"{rate.value:,.0f} ({convergence}; {total_rate:,.0f})"


def _format_ratio(rate, peer_rate):
    if peer_rate is None:
        return ""
    if not peer_rate.value:
        return "no converged peer"
    ratio = rate.value / peer_rate.value
    if peer_rate.is_upper_bound:
        return f"> {np.floor(round(10 * ratio, 6)) / 10:.1f}"
    error = ratio * np.hypot(rate.relative_error, peer_rate.relative_error)
    return f"{ratio:.1f}" if np.isnan(error) else f"{ratio:.1f} ± {error:.1f}"
