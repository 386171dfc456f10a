"""The order of retry stages, with a stub sampler that draws normal variates."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from seulab.inference.protocol import Dataset, Draws
from seulab.inference.retries import fit_datasets
from seulab.inference.summary import summarize_draws_with_numpy

PARAMETER_INDEX = SimpleNamespace(
    fixed_rows=(), names=["x"], stack=lambda values: values["x"][None]
)
DATASET = Dataset(None, 0, 1)


def build_stub_sampler(chain_offset, *, second_stage_is_optional=False):
    """Return a sampler of 3 stages whose first chain is shifted by `chain_offset`."""
    rng, stages = np.random.default_rng(0), []

    def sample(datasets, stage):
        stages.append(stage)
        values = {"x": rng.normal(size=4000) + chain_offset * (np.arange(4000) < 1000)}
        next_is_optional = second_stage_is_optional and stage == 0
        draws = Draws(values, np.zeros((4, 1000), bool), 0.0, next_is_optional=next_is_optional)
        return [(dataset, draws) for dataset in datasets]

    return SimpleNamespace(attempts=3, sample=sample, stages=stages)


@pytest.mark.parametrize(
    ("chain_offset", "is_optional", "max_attempts", "expected_stages"),
    [
        (0, True, None, [0]),
        (0.5, True, None, [0, 1, 2]),
        (3, True, None, [0, 2]),
        (3, False, None, [0, 1, 2]),
        (3, True, 2, [0, 1]),
        (3, True, 1, [0]),
    ],
)
def test_fit_datasets_skips_only_an_optional_stage_at_high_rhat(
    chain_offset, is_optional, max_attempts, expected_stages
):
    sampler = build_stub_sampler(chain_offset, second_stage_is_optional=is_optional)
    ((_, fit),) = fit_datasets(sampler, [DATASET], PARAMETER_INDEX, max_attempts)
    assert (sampler.stages, fit.attempts) == (expected_stages, expected_stages[-1] + 1)


def test_fit_datasets_uses_the_summarizer_for_every_attempt():
    summarizer = mock.Mock(wraps=summarize_draws_with_numpy)
    sampler = build_stub_sampler(3)
    ((_, fit),) = fit_datasets(sampler, [DATASET], PARAMETER_INDEX, summarizer=summarizer)
    assert (summarizer.call_count, fit.status) == (3, "unconverged")
