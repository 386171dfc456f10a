"""A corrupt entry in Numba's or JAX's cache is rebuilt silently, once."""

import os
import random
import runpy
import subprocess
import sys

import cloudpickle
import numba
import pandas as pd
import pytest

from seulab import RecoveryResult
from seulab.runtime import workers

# Workers cannot import test modules.
cloudpickle.register_pickle_by_value(sys.modules[__name__])

CORRUPTIONS = {
    "truncated": lambda content: content[: len(content) // 2],
    "empty": lambda content: b"",
    "garbage": lambda content: random.Random(0).randbytes(len(content)),
}


def corrupt_files(paths, corruption):
    paths = list(paths)
    assert paths
    for path in paths:
        path.write_bytes(corruption(path.read_bytes()))


@pytest.fixture
def run_numba(tmp_path, monkeypatch):
    """Return a function that reloads a kernel, checks its results and counts its compilations."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    (source := tmp_path / "kernel.py").write_text(
        "from seulab.runtime.numba_jit import compile_numba\n"
        "@compile_numba\ndef double(x): return 2 * x\n"
    )

    def count_compilations(*values):
        double = runpy.run_path(str(source), run_name="builtins")["double"]
        assert [double(value) for value in values] == [2 * value for value in values]
        return double.stats.cache_misses.total()

    return count_compilations


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize(("pattern", "expected_count"), [("*.nbi", 2), ("*.2.nbc", 1)])
def test_corrupt_numba_entry_is_rebuilt(pattern, expected_count, corruption, run_numba, tmp_path):
    assert run_numba(3, 0.25) == 2
    corrupt_files(tmp_path.rglob(pattern), CORRUPTIONS[corruption])
    assert [run_numba(3, 0.25), run_numba(3, 0.25)] == [expected_count, 0]


def test_flipped_bit_in_numba_data_is_detected(run_numba, tmp_path):
    def flip_bit(content):
        content = bytearray(content)
        content[len(content) // 2] ^= 1
        return content

    run_numba(3)
    corrupt_files(tmp_path.rglob("*.nbc"), flip_bit)
    assert [run_numba(3), run_numba(3)] == [1, 0]


def test_numba_data_for_another_signature_is_rebuilt(run_numba, tmp_path):
    run_numba(3, 0.25)
    integer_path, float_path = sorted(tmp_path.rglob("*.nbc"))
    integer_path.copy(float_path)
    assert [run_numba(0.25), run_numba(0.25)] == [1, 0]


def run_jax():
    """Compile one function for two shapes, and return the results and the cache hit count."""
    import jax
    import numpy as np

    events = []
    jax.clear_caches()
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
    results = [jax.jit(lambda x: 2 * x)(np.ones(size)).tolist() for size in (1, 2)]
    return results, events.count("/jax/compilation_cache/cache_hits")


def test_only_the_corrupt_jax_entry_is_rebuilt(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("SEULAB_CACHE", str(tmp_path))
    with workers.WorkerPool(1) as pool:
        expected, _ = pool.submit(run_jax).result()
        paths = sorted(tmp_path.glob("jax/*-cache"))
        assert len(paths) == 2
        for corruption in CORRUPTIONS.values():
            for path in paths:
                corrupt_files([path], corruption)
                assert pool.submit(run_jax).result() == (expected, 1)
                assert pool.submit(run_jax).result() == (expected, 2)
        assert pool.drain_stderr() == ""
    assert capfd.readouterr().err == ""


def test_concurrent_first_runs_share_caches_that_recover_from_corruption(tmp_path):
    (tmp_path / "study.yaml").write_text("model: m_1\ndesign: {N: 6, K: 3, S: 5}\nreplicates: 16\n")
    cache_directory = tmp_path / "cache"

    def run_concurrently(*output_directories):
        command = [sys.executable, "-m", "seulab", "recover", "study.yaml", "--cores=1", "--quiet"]
        environment = os.environ | {"SEULAB_CACHE": str(cache_directory)}
        options = {"env": environment, "cwd": tmp_path, "stderr": subprocess.PIPE}
        runs = [subprocess.Popen([*command, "--out", out], **options) for out in output_directories]
        assert [(run.communicate()[1], run.returncode) for run in runs] == [(b"", 0)] * len(runs)

    def get_modification_times(*patterns):
        paths = [path for pattern in patterns for path in cache_directory.glob(pattern)]
        return {path: path.stat().st_mtime_ns for path in paths}

    patterns = ["jax/*-cache", "traced/*", "numba/*/*.nbc", "xla_flags/*"]
    run_concurrently("first", "second")
    entries = [max(cache_directory.glob(pattern), key=os.path.getsize) for pattern in patterns]
    corrupt_files(entries, CORRUPTIONS["truncated"])
    before_repair = get_modification_times(*patterns)
    run_concurrently("corrupt")
    after_repair = get_modification_times(*patterns)
    assert {path for path, _ in before_repair.items() ^ after_repair.items()} == set(entries)
    run_concurrently("warm")
    assert get_modification_times(*patterns) == after_repair
    expected = RecoveryResult.load(tmp_path / "first").replicates
    for name in ("second", "corrupt", "warm"):
        pd.testing.assert_frame_equal(RecoveryResult.load(tmp_path / name).replicates, expected)
