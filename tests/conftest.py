"""Tests that call an engine directly do so under the settings of a worker."""

import os
from pathlib import Path

import cmdstanpy
import pytest
from hypothesis import settings

from seulab.inference.stan import compilation
from seulab.runtime import workers

pytest.register_assert_rewrite("posteriors")
os.environ.update(workers.build_worker_environment())
settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def skip_stan_without_cmdstan():
    """Where CmdStan is not installed, skip a test when it first asks for the Stan program."""
    with pytest.MonkeyPatch.context() as patch:
        try:
            cmdstanpy.cmdstan_path()
        except ValueError:
            patch.setattr(compilation, "load_stan_model", lambda: pytest.skip("needs CmdStan"))
        yield


@pytest.fixture(scope="session")
def real_data():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.exists():
        pytest.skip("other people's data is not in the repository; see docs/pipeline.md")
    return directory
