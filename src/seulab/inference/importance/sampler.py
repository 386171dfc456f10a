"""The importance resampler: draws for the data sets that a shared proposal set covers."""

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtri

from seulab.inference.importance.limits import get_replicates_per_proposal_set
from seulab.inference.importance.proposals import build_proposal_set
from seulab.inference.importance.protocol import LinearPosterior
from seulab.inference.importance.resampling import resample_datasets
from seulab.inference.importance.variates import build_variate_buffer
from seulab.inference.options import SamplingSettings
from seulab.inference.protocol import Dataset, Draws
from seulab.runtime.random_streams import create_rng

#: The size of the buffer of standard normal variates, per draw.
_NORMALS_PER_DRAW = 64


@dataclass(frozen=True)
class ImportanceResampler:
    """Resamples proposals that data sets with consecutive numbers share."""

    posterior: LinearPosterior
    sampling: SamplingSettings
    proposals_per_draw: int

    def sample(
        self, datasets: Sequence[Dataset]
    ) -> Generator[tuple[Dataset, Draws], None, list[Dataset]]:
        """Yield the draws of each data set that the proposals cover; return the other data sets."""
        remaining = {dataset.number: dataset for dataset in datasets}
        for (seed, set_index), group in groupby(datasets, self._get_proposal_set_key):
            rng = create_rng(seed, "proposals", set_index)
            for dataset, draws in self._sample_group(list(group), rng):
                del remaining[dataset.number]
                yield dataset, draws
        return list(remaining.values())

    def _get_proposal_set_key(self, dataset: Dataset) -> tuple[int, int]:
        replicate_count = get_replicates_per_proposal_set(self.proposals_per_draw)
        return dataset.seed, math.ceil(dataset.number / replicate_count)

    def _sample_group(
        self, datasets: Sequence[Dataset], rng: np.random.Generator
    ) -> Generator[tuple[Dataset, Draws]]:
        """Sample `datasets` from one proposal set, which `rng` determines."""
        posterior = self.posterior
        divergent = np.zeros((self.sampling.chains, self.sampling.draws), bool)
        draw_count = divergent.size
        normals = sliding_window_view(
            build_variate_buffer(ndtri, _NORMALS_PER_DRAW * draw_count, draw_count, rng), draw_count
        )
        proposals = build_proposal_set(posterior, draw_count * self.proposals_per_draw, rng)
        statistics = posterior.compute_statistics([dataset.counts for dataset in datasets])
        for resample in resample_datasets(proposals, datasets, statistics, draw_count, rng):
            auxiliary = normals[resample.rng.integers(1, len(normals), posterior.auxiliary_count)]
            values = posterior.complete_draws(
                proposals.gather_values(resample.indices), resample.log_weights, auxiliary
            )
            draws = Draws(values, divergent, 0.0, sampler="importance", pareto_k=resample.pareto_k)
            yield resample.dataset, draws
