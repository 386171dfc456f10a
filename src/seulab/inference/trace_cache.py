"""Cache traced JAX programs on disk.

JAX caches compiled programs, but looks them up by tracing the Python code again, which takes
longer than the sampling of a small study.
"""

import hashlib
from collections.abc import Callable
from functools import partial, wraps
from importlib import metadata
from pathlib import Path

import jax
from jax import export

from seulab.inference.protocol import PyTree
from seulab.io import files
from seulab.runtime import disk_cache, llvm_ffi

type _Program = Callable[..., PyTree]

_MAX_ENTRY_COUNT = 500
#: JAX exports only custom calls that it knows. Ours hold their own code.
_KERNEL_CHECK = export.DisabledSafetyCheck.custom_call(llvm_ffi.TARGET_NAME)
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
#: The source code that a cached program may run. It is part of the cache key.
_SOURCE_CODE = Path(llvm_ffi.__file__).read_bytes() + b"".join(
    path.read_bytes()
    for package in ("inference", "model")
    for path in sorted((_PACKAGE_DIRECTORY / package).rglob("*.py"))
)
_VERSIONS = [metadata.version(name) for name in ("jax", "jaxlib", "blackjax")]


def jit_with_trace_cache(*output_types: type) -> Callable[[_Program], _Program]:
    """Return a decorator like `jax.jit` with a static first argument, which caches traces on disk.

    `output_types` are the named tuples that the function returns. Only changes to `inference`,
    `model` and `llvm_ffi` invalidate the cache, so the function must run no other code of seulab.
    """
    for output_type in output_types:
        export.register_namedtuple_serialization(output_type, serialized_name=output_type.__name__)

    def decorate(function: _Program) -> _Program:
        @partial(jax.jit, static_argnums=0)
        @wraps(function)
        def call_cached(static_argument: object, *arguments: PyTree) -> PyTree:
            leaves, structure = jax.tree.flatten(arguments)
            leaf_types = [jax.typeof(leaf) for leaf in leaves]
            path = _get_entry_path(function.__name__, static_argument, structure, leaf_types)

            def call_flattened(*leaves: jax.Array) -> PyTree:
                return function(static_argument, *jax.tree.unflatten(structure, leaves))

            if not (serialized := bytearray(disk_cache.read_entry(path) or b"")):
                exporter = export.export(jax.jit(call_flattened), disabled_checks=[_KERNEL_CHECK])
                serialized = exporter(*leaf_types).serialize()
                disk_cache.write_entry(path, serialized, _MAX_ENTRY_COUNT)
            return export.deserialize(serialized).call(*leaves)

        return call_cached

    return decorate


def _get_entry_path(*signature: object) -> Path:
    config = jax.default_backend(), jax.enable_x64.value, jax.default_matmul_precision.value
    # The vector size sets a kernel's order of summation, and machines may share the cache.
    settings = repr((signature, _VERSIONS, config, llvm_ffi.get_vector_bytes()))
    key = hashlib.sha256(settings.encode() + _SOURCE_CODE).hexdigest()
    return files.get_cache_directory() / "traced" / f"{key[:32]}.bin"
