"""The stored tables that compare the two engines, fit by fit, on the same data sets."""

import numpy as np

from seulab.pipeline.recovery_tables import (
    TaskOutput,
    build_long_table,
    build_rank_table,
    summarize_diagnostics,
)
from seulab.studies import tables
from seulab.studies.replicate_fits import ReplicateFits
from seulab.studies.study import Study

_STORED_PARAMETERS = ("log_alpha", "beta_contrast[2,1]", "delta[1]", "log_lik")


def build_agreement_tables(
    study: Study, jax_fits: ReplicateFits, stan_fits: ReplicateFits
) -> TaskOutput:
    """Compare the engines' posterior means and SDs, and count Stan's ranks."""
    accumulator = tables.RecoveryAccumulator(study)
    accumulator.add(stan_fits)
    # The difference of two posterior means, in units of its Monte Carlo standard error.
    variance = jax_fits.sd**2 / jax_fits.ess_bulk + stan_fits.sd**2 / stan_fits.ess_bulk
    z = (jax_fits.mean - stan_fits.mean) / np.sqrt(variance)
    indices = study.parameter_index.select(_STORED_PARAMETERS)
    columns = {
        "mean_jax": jax_fits.mean[:, indices],
        "sd_jax": jax_fits.sd[:, indices],
        "mean_stan": stan_fits.mean[:, indices],
        "sd_stan": stan_fits.sd[:, indices],
        "z": z[:, indices],
    }
    names = [accumulator.names[index] for index in indices]
    files = {
        "rows.parquet": build_long_table(stan_fits.replicate, "parameter", names, columns),
        "ranks.parquet": build_rank_table(accumulator.names, accumulator.ranks),
    }
    # The z of one fit are correlated, so the standard error is computed between fits.
    mean_squares = np.nanmean(z[np.isfinite(z).any(axis=1)] ** 2, axis=1)
    rms = np.sqrt(mean_squares.mean())
    agreement = {
        "z_count": int(np.isfinite(z).sum()),
        "z_rms": float(rms),
        "z_rms_se": float(mean_squares.std(ddof=1) / np.sqrt(len(mean_squares)) / (2 * rms)),
        "z_largest": float(np.nanmax(np.abs(z))),
        "sd_ratio": float(np.nanmean(jax_fits.sd / stan_fits.sd)),
    }
    diagnostics = summarize_diagnostics(tables.tabulate_fits(stan_fits))
    return files, accumulator.count_fits() | diagnostics | agreement
