"""Find CmdStan, and compile the Stan program once into a cache."""

import hashlib
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import filelock
lazy import cmdstanpy

from seulab.errors import SeulabError
from seulab.io import files

_PACKAGE = Path(__file__).parents[2]
_STANC_OPTIONS = {"O1": True}
#: GCC then collects its garbage more often, which lowers its peak memory.
_CPP_OPTIONS = {"CXXFLAGS_OPTIM": "--param=ggc-min-expand=15"}


def get_source_path() -> Path:
    """Return the Stan program: inside the package if installed from a wheel, else beside it."""
    installed = _PACKAGE / "stan" / "seu.stan"
    return installed if installed.exists() else _PACKAGE.parents[1] / "stan" / "seu.stan"


@cache
def load_stan_model() -> cmdstanpy.CmdStanModel:
    """Return the compiled program, from the cache if it has one for this source and CmdStan."""
    try:
        cmdstan = cmdstanpy.cmdstan_path()
    except ValueError:
        raise SeulabError(
            "the stan engine needs CmdStan, which was not found. Install it with "
            "'conda install -c conda-forge cmdstan' or 'python -m cmdstanpy.install_cmdstan', "
            "or use the jax engine, which needs no compiler"
        ) from None
    source_directory = get_source_path().parent
    sources = [path.read_bytes() for path in sorted(source_directory.rglob("*.stan"))]
    toolchain = (cmdstan, cmdstanpy.cmdstan_version(), _STANC_OPTIONS, os.environ.get("CXX"))
    key = hashlib.sha256(repr((sources, toolchain)).encode()).hexdigest()[:16]
    directory = files.get_cache_directory() / "stan" / key
    executable = directory / ("seu.exe" if os.name == "nt" else "seu")
    directory.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(directory.parent / "build.lock"):
        if not executable.exists():
            _compile_program(source_directory, executable)
    return cmdstanpy.CmdStanModel(exe_file=executable)


def _compile_program(source_directory: Path, executable: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, files.replace_atomically(executable) as target:
        # CmdStan writes beside the source, which may be read-only.
        copy = shutil.copytree(
            source_directory, Path(scratch, "stan"), copy_function=shutil.copyfile
        )
        copy.chmod(0o700)
        try:
            built = cmdstanpy.compile_stan_file(
                copy / "seu.stan",
                stanc_options=dict(_STANC_OPTIONS),
                cpp_options=dict(_CPP_OPTIONS),
            )
        except ValueError as error:
            raise SeulabError(f"the Stan program did not compile. {error}") from None
        shutil.copy(built, target)
