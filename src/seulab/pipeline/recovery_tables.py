"""The stored tables of a recovery study."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from seulab.arrays import Columns, IntArray
from seulab.studies import tables
from seulab.studies.replicate_fits import ReplicateFits
from seulab.studies.study import Study
from seulab.studies.study_file import PipelineSettings

#: A task's tables by file name, and the fields that it adds to `record.json`.
type TaskOutput = tuple[dict[str, Columns], Mapping[str, object]]

_SCORE_COLUMNS = ("rmse", "width", "coverage", "contraction")


def build_recovery_tables(
    study: Study, options: PipelineSettings, chunks: Iterable[ReplicateFits]
) -> TaskOutput:
    """Reduce the fits in `chunks` to the tables that `options` selects."""
    accumulator = tables.RecoveryAccumulator(study)
    omitted = {"log_lik", *accumulator.fixed_families}
    parameter_indices = study.parameter_index.select(options.keep)
    score_parts, estimate_parts, diagnostic_parts = [], [], []
    for fits in chunks:
        scores = accumulator.add(fits)
        family_indices = [
            i for i, family in enumerate(accumulator.families) if family not in omitted
        ]
        if options.scores:
            score_parts.append({name: scores[name][:, family_indices] for name in _SCORE_COLUMNS})
        estimate_parts.append(_select_estimates(fits, parameter_indices))
        diagnostic_parts.append(tables.tabulate_fits(fits))
    diagnostics = _concatenate_tables(diagnostic_parts)
    replicates = diagnostics["replicate"]
    files = {
        "summary.csv": accumulator.tabulate_summary(),
        "families.csv": accumulator.tabulate_families(),
    }
    if options.scores:
        families = [accumulator.families[index] for index in family_indices]
        all_scores = _concatenate_tables(score_parts)
        files["scores.parquet"] = build_long_table(replicates, "family", families, all_scores)
    if parameter_indices:
        names = [accumulator.names[index] for index in parameter_indices]
        estimates = _concatenate_tables(estimate_parts)
        files["rows.parquet"] = build_long_table(replicates, "parameter", names, estimates)
    if options.ranks:
        files["ranks.parquet"] = build_rank_table(accumulator.names, accumulator.ranks)
    return files, accumulator.count_fits() | summarize_diagnostics(diagnostics)


def build_long_table(
    replicates: IntArray, name_column: str, names: Sequence[str], wide_columns: Columns
) -> Columns:
    """Reshape (replicate, name) arrays to a row per name and replicate, grouped by name."""
    index = {
        name_column: np.array(names, object).repeat(len(replicates)),
        "replicate": np.tile(replicates, len(names)),
    }
    return index | {column: array.T.ravel() for column, array in wide_columns.items()}


def build_rank_table(names: Sequence[str], counts: IntArray) -> Columns:
    """Reshape (parameter, rank) `counts` to a row per parameter and rank, in ascending rank."""
    return {"parameter": np.array(names, object).repeat(counts.shape[1]), "count": counts.ravel()}


def summarize_diagnostics(diagnostics: Columns) -> dict[str, float]:
    """Reduce the table of `tables.tabulate_fits` to its worst values and counts."""
    ess = np.fmin(diagnostics["ess_bulk"], diagnostics["ess_tail"])
    return {
        "worst_rhat": round(float(np.fmax.reduce(diagnostics["rhat"])), 4),
        "lowest_ess": round(float(np.fmin.reduce(ess)), 0),
        "n_with_divergences": int((diagnostics["divergence_rate"] > 0).sum()),
        "n_retried": int((diagnostics["attempts"] > 1).sum()),
    }


def _select_estimates(fits: ReplicateFits, parameter_indices: Sequence[int]) -> Columns:
    """Return the value columns of `rows.parquet`, as (replicate, parameter) arrays."""
    return {
        "truth": fits.truth[:, parameter_indices],
        "mean": fits.mean[:, parameter_indices],
        "q05": fits.q05[:, parameter_indices],
        "q95": fits.q95[:, parameter_indices],
        "delta_correlation": fits.delta_correlation[:, parameter_indices],
    }


def _concatenate_tables(parts: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
