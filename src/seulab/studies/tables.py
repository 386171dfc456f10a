"""Reduce blocks of fits to the tables of a recovery study, in constant memory."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from seulab.arrays import Columns
from seulab.diagnostics import calibration, recovery
from seulab.diagnostics.recovery import ScoreAccumulator
from seulab.inference.options import FAILED, OK, UNCONVERGED
from seulab.io import schemas
from seulab.model.marginals import compute_prior_marginals
from seulab.model.parameter_index import get_family
from seulab.studies.replicate_fits import RANKED_DRAW_COUNT, ReplicateFits
from seulab.studies.study import Study


def tabulate_replicates(fits: ReplicateFits, parameter_names: Sequence[str]) -> Columns:
    """Return one row per replicate and parameter."""
    columns = {
        "replicate": fits.replicate.repeat(len(parameter_names)),
        "parameter": np.tile(np.array(parameter_names, object), len(fits.replicate)),
        "truth": fits.truth.ravel(),
        "mean": fits.mean.ravel(),
        "sd": fits.sd.ravel(),
        "q05": fits.q05.ravel(),
        "q50": fits.q50.ravel(),
        "q95": fits.q95.ravel(),
        "rank": np.ma.masked_less(fits.rank.ravel(), 0),
        "n_ranked": np.where(fits.rank < 0, 0, RANKED_DRAW_COUNT).ravel(),
        "rhat": fits.rhat.ravel(),
        "ess_bulk": fits.ess_bulk.ravel(),
        "ess_tail": fits.ess_tail.ravel(),
        "status": fits.status.astype(object).repeat(len(parameter_names)),
    }
    return schemas.apply_schema(schemas.REPLICATES_SCHEMA, columns)


def tabulate_fits(fits: ReplicateFits) -> Columns:
    """Return one row per replicate, with its sampler diagnostics."""
    columns = {
        "replicate": fits.replicate,
        "status": fits.status.astype(object),
        "attempts": fits.attempts,
        "divergence_rate": fits.divergence_rate,
        "rhat": np.fmax.reduce(fits.rhat, axis=1),
        "ess_bulk": np.fmin.reduce(fits.ess_bulk, axis=1),
        "ess_tail": np.fmin.reduce(fits.ess_tail, axis=1),
        "reason": fits.reason.astype(object),
        "sampler": fits.sampler.astype(object),
        "pareto_k": fits.pareto_k,
    }
    return schemas.apply_schema(schemas.FITS_SCHEMA, columns)


class RecoveryAccumulator:
    """Running totals over the fits of a study. Unconverged fits are included."""

    def __init__(self, study: Study) -> None:
        #: The parameter names, and their families.
        self.names = study.parameter_index.names
        self.families: list[str] = []
        self.status_counts: Counter[str] = Counter()
        #: parameters x ranks: how many replicates had each rank.
        self.ranks = np.zeros((len(self.names), RANKED_DRAW_COUNT + 1), int)
        self.fixed_families = study.fixed_families
        #: Whether each parameter is estimated. The others have no metrics and no test of ranks.
        self.is_estimated = np.array([get_family(n) not in self.fixed_families for n in self.names])
        self._prior = compute_prior_marginals(study.posterior_spec, study.parameter_index)
        self._parameter_scores = ScoreAccumulator()
        self._family_scores = ScoreAccumulator()

    def add(self, fits: ReplicateFits) -> recovery.Scores:
        """Accumulate a block, and return its scores as replicates x families."""
        prior = self._prior._replace(sd=np.where(self.is_estimated, self._prior.sd, np.nan))
        scores = recovery.compute_scores(fits.truth, fits, prior)
        self.families, family_scores = recovery.average_by_family(scores, self.names)
        self._parameter_scores.add(scores)
        self._family_scores.add(family_scores)
        self.status_counts.update(fits.status.tolist())
        self.ranks += calibration.count_ranks(fits.rank, RANKED_DRAW_COUNT)
        return family_scores

    def count_fits(self) -> dict[str, int]:
        """Return the numbers of all, unconverged and failed fits, under their stored names."""
        return {
            "n_fits": sum(self.status_counts[status] for status in (OK, UNCONVERGED, FAILED)),
            "n_unconverged": self.status_counts[UNCONVERGED],
            "n_failed": self.status_counts[FAILED],
        }

    def tabulate_summary(self) -> Columns:
        """Return the metrics of each parameter."""
        columns = self._tabulate_metrics("parameter", self.names, self._parameter_scores)
        return schemas.apply_schema(schemas.SUMMARY_SCHEMA, columns)

    def tabulate_families(self) -> Columns:
        """Return the metrics of each family, averaged over its parameters."""
        columns = self._tabulate_metrics("family", self.families, self._family_scores)
        return schemas.apply_schema(schemas.FAMILIES_SCHEMA, columns)

    def tabulate_calibration(self) -> Columns:
        """Return a uniformity test of each parameter's ranks."""
        tests = calibration.compute_uniformity_tests(self.ranks)
        columns = self._build_table("parameter", self.names, tests)
        return schemas.apply_schema(schemas.CALIBRATION_SCHEMA, columns)

    def _tabulate_metrics(
        self, label_column: str, labels: Sequence[str], scores: ScoreAccumulator
    ) -> Columns:
        columns = self._build_table(label_column, labels, scores.compute_metrics())
        is_parameter = columns[label_column] != "log_lik"
        return {name: column[is_parameter] for name, column in columns.items()}

    def _build_table(self, label_column: str, labels: Sequence[str], columns: Columns) -> Columns:
        """Return `columns` with `labels` and the fit counts, without the fixed parameters."""
        counts = {name: np.full(len(labels), count) for name, count in self.count_fits().items()}
        table = {label_column: np.array(labels, object)} | columns | counts
        is_estimated = [get_family(label) not in self.fixed_families for label in labels]
        return {name: column[is_estimated] for name, column in table.items()}
