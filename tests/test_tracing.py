"""The trace cache stores traced programs on disk, and reuses one only for an identical call."""

import os

import jax
import numpy as np
import pytest

from seulab.inference import trace_cache
from seulab.runtime import disk_cache, llvm_ffi


@pytest.fixture
def traced_exponents(tmp_path, monkeypatch):
    """Use an empty cache, and return the list to which each tracing appends its exponent."""
    monkeypatch.setenv("SEULAB_CACHE", str(tmp_path / "cache"))
    return []


@pytest.fixture
def compute_power(traced_exponents):
    """Return a function that calls a cached program as a new process would."""

    def call_new_program(exponent, base):
        @trace_cache.jit_with_trace_cache()
        def raise_to_power(exponent, base):
            traced_exponents.append(exponent)
            return {"result": base**exponent}

        return jax.device_get(raise_to_power(exponent, np.float32(base)))["result"].tolist()

    return call_new_program


def test_trace_cache_retraces_only_if_the_signature_or_source_changes(
    compute_power, traced_exponents, monkeypatch
):
    assert [compute_power(2, 3), compute_power(2, 4), compute_power(3, 2)] == [9, 16, 8]
    assert traced_exponents == [2, 3]
    assert compute_power(2, [1, 2]) == [1, 4]
    monkeypatch.setattr(trace_cache, "_SOURCE_CODE", b"edited")
    assert compute_power(2, 3) == 9
    assert traced_exponents == [2, 3, 2, 2]


def test_trace_cache_has_an_entry_for_each_vector_size(
    compute_power, traced_exponents, monkeypatch
):
    for size in (32, 64, 32):
        monkeypatch.setattr(llvm_ffi, "get_vector_bytes", lambda size=size: size)
        assert compute_power(2, 3) == 9
    assert traced_exponents == [2, 2]


def test_trace_cache_retraces_if_its_directory_is_unwritable(
    compute_power, traced_exponents, tmp_path
):
    (tmp_path / "cache").write_text("a file in place of the cache directory")
    assert [compute_power(2, 3), compute_power(2, 3)] == [9, 9]
    assert traced_exponents == [2, 2]


@pytest.mark.parametrize(
    "corrupt_content",
    [lambda content: content[:-20], lambda content: b"", lambda content: content[::-1]],
    ids=["truncated", "empty", "reversed"],
)
def test_trace_cache_replaces_a_corrupt_entry(
    corrupt_content, compute_power, traced_exponents, tmp_path
):
    compute_power(2, 3)
    (path,) = (tmp_path / "cache" / "traced").iterdir()
    path.write_bytes(corrupt_content(path.read_bytes()))
    assert [compute_power(2, 3), compute_power(2, 3)] == [9, 9]
    assert traced_exponents == [2, 2]


def test_trace_cache_evicts_the_oldest_entries(
    compute_power, traced_exponents, tmp_path, monkeypatch
):
    monkeypatch.setattr(trace_cache, "_MAX_ENTRY_COUNT", 2)
    assert [compute_power(exponent, 2) for exponent in range(1, 5)] == [2, 4, 8, 16]
    assert compute_power(4, 2) == 16
    assert traced_exponents == [1, 2, 3, 4]
    assert len(list((tmp_path / "cache" / "traced").iterdir())) == 2


def test_disk_cache_evicts_to_below_its_limit(tmp_path):
    for number in range(21):
        assert len(list(tmp_path.iterdir())) == number
        disk_cache.write_entry(path := tmp_path / f"{number}.bin", b"content", 20)
        os.utime(path, (10**9 + number,) * 2)
    assert sorted(int(path.stem) for path in tmp_path.iterdir()) == list(range(3, 21))
