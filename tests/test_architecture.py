import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "module",
    ["seulab.cli", "seulab.workflows.recover.api", "seulab.workflows.fit.runner", "seulab.site"],
)
def test_the_users_own_process_never_loads_jax_or_restyles_matplotlib(module):
    check = (
        "import os, sys, matplotlib; before = dict(os.environ), dict.copy(matplotlib.rcParams);"
        f"import {module}; assert 'jax' not in sys.modules;"
        "assert before == (dict(os.environ), dict.copy(matplotlib.rcParams))"
    )
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


@pytest.mark.parametrize("mistake", [["missing.csv"], [__file__, "--consequences", "1"]])
def test_a_wrong_path_or_option_is_refused_before_pandas_loads(mistake, tmp_path):
    check = (
        "import sys; from seulab.cli import main;"
        "assert main(sys.argv[1:]) == 2 and 'pandas' not in sys.modules"
    )
    command = [sys.executable, "-c", check, "fit", *mistake, "--out", tmp_path]
    assert subprocess.run(command).returncode == 0
