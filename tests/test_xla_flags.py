"""Workers get the supported default flags, followed by the user's flags."""

import re
import subprocess
import sys

import cloudpickle
import pytest

from seulab import SeulabError
from seulab.runtime import workers, xla_flags
from seulab.workflows.fit.startup import start_fit_worker

# Workers cannot import test modules.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


@pytest.fixture(autouse=True)
def isolate_flags(monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")
    monkeypatch.setattr(workers, "_pools", pools := {})
    xla_flags._get_supported_flags.cache_clear()
    yield
    xla_flags._get_supported_flags.cache_clear()
    for pool in pools.values():
        pool.terminate()


def compile_and_increment(value):
    import jax

    jax.config.update("jax_enable_compilation_cache", False)
    return int(jax.jit(lambda x: x + 1)(value))


def test_installed_jaxlib_supports_all_default_flags():
    assert xla_flags.build_xla_flags().split() == list(xla_flags._DEFAULT_FLAGS)


def test_unknown_default_flag_is_omitted_and_probed_once_per_version(tmp_path, monkeypatch):
    monkeypatch.setenv("SEULAB_CACHE", str(tmp_path))
    known_flag = "--xla_cpu_prefer_vector_width=512"
    monkeypatch.setattr(xla_flags, "_DEFAULT_FLAGS", ("--xla_cpu_invented=1", known_flag))
    assert workers.run_in_worker(1, compile_and_increment, 1) == 2

    probes = []

    def record_probe(*flags):
        probes.append(flags)
        return True

    def build_in_new_process():
        xla_flags._get_supported_flags.cache_clear()
        return xla_flags.build_xla_flags()

    monkeypatch.setattr(xla_flags, "_probe_flags", record_probe)
    assert (build_in_new_process(), len(probes)) == (known_flag, 0)
    (cache_path,) = tmp_path.glob("xla_flags/*")
    cache_path.write_bytes(b"\xff garbage")
    assert build_in_new_process() == build_in_new_process()
    assert len(probes) == 1
    monkeypatch.setattr(xla_flags.metadata, "version", lambda _: "999")
    build_in_new_process()
    assert len(probes) == 2


def test_probe_that_fails_for_another_reason_is_not_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("SEULAB_CACHE", str(tmp_path))
    monkeypatch.setattr(xla_flags, "_PROBE_SCRIPT", "raise MemoryError")
    with pytest.raises(subprocess.CalledProcessError):
        xla_flags._probe_flags()
    assert xla_flags.build_xla_flags().split() == list(xla_flags._DEFAULT_FLAGS)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("from_file", [False, True])
def test_user_flags_override_defaults_and_the_rest_still_apply(from_file, tmp_path, monkeypatch):
    user_flags = (
        f"--xla_dump_to={tmp_path} --xla_cpu_prefer_vector_width=128 "
        "--xla_backend_extra_options=xla_cpu_user_option=1"
    )
    (flags_path := tmp_path / "flags.txt").write_text(user_flags)
    monkeypatch.setenv("XLA_FLAGS", str(flags_path) if from_file else user_flags)
    with workers.open_pool(1, workers.JaxConfig(disable_loop_unrolling=True)) as pool:
        assert pool.submit(compile_and_increment, 1).result() == 2
    options = next(tmp_path.glob("*.debug_options")).read_text()
    assert "xla_cpu_prefer_vector_width: 128" in options
    assert "xla_cpu_multi_thread_eigen: false" in options
    assert set(re.findall(r'key: "(xla_cpu\w+)"', options)) == {
        "xla_cpu_small_while_loop_byte_threshold",
        "xla_cpu_disable_loop_unrolling",
        "xla_cpu_user_option",
    }


def test_worker_that_was_started_early_gets_the_flags_of_its_fit(tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", f"--xla_dump_to={tmp_path}")
    start_fit_worker()
    (started_pool,) = workers._pools.values()
    with workers.open_pool(1, workers.JaxConfig(disable_loop_unrolling=True)) as pool:
        assert pool is started_pool
        assert pool.submit(compile_and_increment, 1).result() == 2
    options = next(tmp_path.glob("*.debug_options")).read_text()
    assert "xla_cpu_multi_thread_eigen: false" in options
    assert "xla_cpu_disable_loop_unrolling" in options
    start_fit_worker()
    assert list(workers._pools.values()) == [started_pool]


@pytest.mark.parametrize(
    ("user_flags", "expected"),
    [
        ("--xla_invented=1", "Unknown flag in XLA_FLAGS: --xla_invented=1"),
        ("--xla_cpu_prefer_vector_width=abc", "Couldn't interpret value abc"),
        ("--xla_backend_extra_options=invented", "Unknown command line argument 'invented'"),
        ("missing_file", 'Could not open file "missing_file"'),
    ],
)
def test_invalid_user_flag_is_reported(user_flags, expected, monkeypatch, capfd):
    monkeypatch.setenv("XLA_FLAGS", user_flags)
    with pytest.raises(SeulabError, match=expected) as raised:
        workers.run_in_worker(1, compile_and_increment, 1)
    assert f"unset the environment variable XLA_FLAGS='{user_flags}'" in str(raised.value)
    assert "memory" not in str(raised.value)
    assert capfd.readouterr().err == ""
