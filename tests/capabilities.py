"""Marks that skip a test where its platform or program is missing. See also conftest.py."""

import os
import shutil
import sys

import pytest

requires_posix = pytest.mark.skipif(
    os.name != "posix", reason="needs POSIX signals, resource limits or permissions"
)
requires_memory_limit = pytest.mark.skipif(
    sys.platform != "linux", reason="only Linux applies `ulimit -d` to all allocations"
)
requires_pipeline = pytest.mark.skipif(
    not (shutil.which("snakemake") and shutil.which("quarto")),
    reason="needs Snakemake and Quarto, which ./run installs",
)
