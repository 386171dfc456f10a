"""Score a plan's simulated studies on worker processes, with checkpoints."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from seulab.arrays import FloatArray
from seulab.diagnostics import identifiability
from seulab.errors import SeulabError
from seulab.planning.experiment import Experiment
from seulab.planning.scores import StudyScores
from seulab.planning.targets import Target
from seulab.runtime import workers
from seulab.studies import block_scheduler
from seulab.studies.study import Study
from seulab.workflows.plan.distinction import ComparisonExperiment

#: The number of approximations in a block is a multiple of the first, and at most the second.
_APPROXIMATION_BLOCK_SIZES = 16, 512
#: A regression needs this many fits that did not fail.
_MIN_FIT_COUNT = 4


def build_experiment(study: Study, target: Target, size: int, *, null: bool = False) -> Experiment:
    """Return the experiment that measures `target` at `size`, or raise `InputError`."""
    experiment_type = ComparisonExperiment if target.distinguish else Experiment
    return experiment_type.build(study, target, size, null=null)


@dataclass
class StudySimulator:
    """The `search.Simulator` of `study`, which runs on `cores` of `pool_size` workers."""

    study: Study
    target: Target
    checkpoint_directory: Path
    cores: int
    pool_size: int | None = None
    progress: bool = False
    _experiments: dict[tuple[int, bool], Experiment] = field(default_factory=dict)

    def get_experiment(self, size: int, *, null: bool = False) -> Experiment:
        """Return the experiment at `size`, which is built once."""
        if (size, null) not in self._experiments:
            self._experiments[size, null] = build_experiment(
                self.study, self.target, size, null=null
            )
        return self._experiments[size, null]

    def is_costly(self, size: int) -> bool:
        """Return whether a fit at `size` takes seconds."""
        return self.get_experiment(size).short_fits.is_costly

    def approximate(self, size: int, numbers: range, *, null: bool = False) -> FloatArray:
        """Return the approximate `StudyScores.score` of these replicates."""
        experiment, (batch_size, max_block_size) = (
            self.get_experiment(size, null=null),
            _APPROXIMATION_BLOCK_SIZES,
        )
        title = f"{size:,} {self.target.vary}{', no effect' * null}: approximating"
        blocks = block_scheduler.fit_blocks(
            experiment,
            numbers,
            self.checkpoint_directory / f"{experiment.key}-approximate",
            self.cores,
            pool_size=self.pool_size,
            title=title if self.progress else None,
            fit_replicates=experiment.approximate_replicates,
            block_type=StudyScores,
            batch_size=batch_size,
            max_block_size=max_block_size,
        )
        return StudyScores.join(list(blocks)).score

    def fit(self, size: int, numbers: range) -> StudyScores:
        """Return the sampled scores of these replicates, or raise if nearly all fits fail."""
        experiment = self.get_experiment(size)
        blocks = block_scheduler.fit_blocks(
            experiment,
            numbers,
            self.checkpoint_directory / experiment.key,
            self.cores,
            pool_size=self.pool_size,
            title=f"{size:,} {self.target.vary}: sampling" if self.progress else None,
            fit_replicates=experiment.fit_replicates,
            block_type=StudyScores,
            batch_size=experiment.short_fits.batch_size,
        )
        fits = StudyScores.join(list(blocks))
        if (has_score := np.isfinite(fits.score)).sum() < min(len(numbers), _MIN_FIT_COUNT):
            raise SeulabError(f"the fits failed: {fits.reason[~has_score][0]}")
        return fits

    def describe_nonidentifiability(self, size: int) -> str:
        """Return why the design of `size` does not identify the target's parameter, or ""."""
        posterior_spec = self.get_experiment(size).posterior_spec
        findings = workers.run_in_worker(
            self.pool_size or self.cores, identifiability.check_identifiability, posterior_spec
        )
        names = {self.target.name, f"log_{self.target.name}"}
        return " ".join(finding.text for finding in findings if names & set(finding.affects))
