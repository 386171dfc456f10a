"""The `XLA_FLAGS` of worker processes.

XLA exits on an unknown flag, has no option to ignore one, and removes flags between releases.
So our flags are probed in a subprocess, once per jaxlib version.
"""

import hashlib
import json
import os
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from seulab.io import files

# The second flag uses AVX-512 at full width if the CPU has it. The last two disable code
# generators that are slower on small arrays.
_DEFAULT_FLAGS = (
    "--xla_cpu_multi_thread_eigen=false",
    "--xla_cpu_prefer_vector_width=512",
    "--xla_cpu_experimental_ynn_fusion_type=",
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=0",
)
_NO_UNROLLING_FLAG = "--xla_backend_extra_options=xla_cpu_disable_loop_unrolling"
_PROBE_SCRIPT = "import jax; jax.jit(lambda x: x + 1)(1)"


def build_xla_flags(*, unroll_loops: bool = True) -> str:
    """Return our supported flags followed by the user's, since XLA uses a flag's last value."""
    user_flags = os.environ.get("XLA_FLAGS", "").strip()
    if user_flags and not user_flags.startswith("-"):  # XLA reads such a value as a file path.
        try:
            user_flags = Path(user_flags).read_text()
        except OSError, ValueError:
            return user_flags  # XLA reports the error.
    excluded = user_flags.split() + [_NO_UNROLLING_FLAG] * unroll_loops
    supported = _get_supported_flags((*_DEFAULT_FLAGS, _NO_UNROLLING_FLAG))
    return " ".join([*(flag for flag in supported if flag not in excluded), user_flags]).strip()


@cache
def _get_supported_flags(flags: tuple[str, ...]) -> list[str]:
    """Return the `flags` that the installed jaxlib accepts, from the disk cache if possible."""
    key = hashlib.sha256(repr((metadata.version("jaxlib"), flags)).encode()).hexdigest()
    path = files.get_cache_directory() / "xla_flags" / f"{key[:32]}.json"
    with suppress(OSError, ValueError, LookupError, TypeError):
        is_supported = json.loads(path.read_bytes())
        return [flag for flag in flags if is_supported[flag]]
    try:
        all_supported = _probe_flags(*flags)
        is_supported = {flag: all_supported or _probe_flags(flag) for flag in flags}
    except subprocess.CalledProcessError:
        return list(flags)  # The probe is inconclusive. If JAX cannot run, a worker reports why.
    with suppress(OSError):
        files.write_json(path, is_supported)
    return [flag for flag in flags if is_supported[flag]]


def _probe_flags(*flags: str) -> bool:
    """Return whether XLA accepts all `flags`. Raise `CalledProcessError` on any other failure."""
    variables = {
        "XLA_FLAGS": " ".join(flags),
        "JAX_PLATFORMS": "cpu",
        "JAX_ENABLE_COMPILATION_CACHE": "false",
    }
    command = [sys.executable, "-P", "-c", _PROBE_SCRIPT]
    probe = subprocess.run(command, env=os.environ | variables, capture_output=True)
    if probe.returncode and is_flag_error(probe.stderr.decode(errors="replace")):
        return False
    probe.check_returncode()
    return True


def is_flag_error(stderr: str) -> bool:
    """Return whether `stderr` has one of XLA's messages for an unknown flag or an invalid value."""
    markers = ("XLA_FLAGS", "Flag parsing failed", "Unknown command line argument")
    return any(marker in stderr for marker in markers)
