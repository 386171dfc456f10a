"""Run LLVM IR from inside a compiled JAX program, through XLA's foreign function interface (FFI).

Each call holds its IR as an attribute, so a program from a disk cache needs no other file. One
handler serves all calls, and compiles each kernel for this CPU when it first runs.
The machine code is cached on disk.
The offsets are those of `xla/ffi/api/c_api.h` on a 64-bit machine.
"""

import ctypes
import hashlib
import threading
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import jax
import llvmlite.binding as llvm
import numpy as np

from seulab.io import files
from seulab.runtime import disk_cache

TARGET_NAME = "seulab_llvm_kernel"
_API_VERSION = 0, 6
_API_OFFSET, _INPUTS_OFFSET, _OUTPUTS_OFFSET, _ATTRIBUTES_OFFSET = 16, 72, 112, 160
_METADATA_EXTENSION_TYPE, _INTERNAL_ERROR_CODE = 1, 13
#: The numbers of slots in the handler's table of kernels, and of files of machine code on disk.
_CACHE_SIZE, _MAX_ENTRY_COUNT = 2**16, 5000
_Handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
#: It calls the kernel of the attribute `key` if that is in `@cache`, and otherwise `@fallback`.
_HANDLER_SOURCE = f"""
@cache = global [{_CACHE_SIZE} x ptr] zeroinitializer
@fallback = global ptr null
define ptr @handler(ptr %frame) {{
  %extension.address = getelementptr i8, ptr %frame, i64 8
  %extension = load ptr, ptr %extension.address
  %is_call = icmp eq ptr %extension, null
  br i1 %is_call, label %lookup, label %miss
lookup:
  %attributes.address = getelementptr i8, ptr %frame, i64 {_ATTRIBUTES_OFFSET}
  %attributes = load ptr, ptr %attributes.address
  %scalar = load ptr, ptr %attributes
  %key.field = getelementptr i8, ptr %scalar, i64 8
  %key.address = load ptr, ptr %key.field
  %key = load i64, ptr %key.address
  %slot = urem i64 %key, {_CACHE_SIZE}
  %entry.address = getelementptr ptr, ptr @cache, i64 %slot
  %entry = load atomic ptr, ptr %entry.address acquire, align 8
  %is_empty = icmp eq ptr %entry, null
  br i1 %is_empty, label %miss, label %compare
compare:
  %entry.key = load i64, ptr %entry
  %is_equal = icmp eq i64 %entry.key, %key
  br i1 %is_equal, label %hit, label %miss
hit:
  %kernel.address = getelementptr i8, ptr %entry, i64 8
  %kernel = load ptr, ptr %kernel.address
  call void %kernel(ptr %frame)
  ret ptr null
miss:
  %fallback = load ptr, ptr @fallback
  %error = call ptr %fallback(ptr %frame)
  ret ptr %error
}}
"""
_lock = threading.Lock()


def call_kernel(
    body: str,
    inputs: Sequence[Any],
    outputs: Sequence[jax.ShapeDtypeStruct],
    initials: Mapping[int, Any] = frozendict(),
) -> Sequence[jax.Array]:
    """Run the basic blocks in `body`, which read `%input.0`, ... and write `%output.0`, ...

    Each of those is a pointer to a row-major array. `initials` has the initial contents of some
    outputs, by number.
    """
    lines = ["define void @kernel(ptr %frame) alignstack(64) {"]
    for kind, offset, count in (
        ("input", _INPUTS_OFFSET, len(inputs)),
        ("output", _OUTPUTS_OFFSET, len(outputs)),
    ):
        lines += _format_load(f"%{kind}s", "%frame", offset)
        for index in range(count):
            lines += _format_load(f"%{kind}.{index}.buffer", f"%{kind}s", 8 * index)
            lines += _format_load(f"%{kind}.{index}", f"%{kind}.{index}.buffer", 24)
    source = "\n".join([*lines, body, "ret void", "}"])
    key = np.int64(int.from_bytes(hashlib.sha256(source.encode()).digest()[:8]) >> 1)
    aliases = dict(enumerate(initials, len(inputs)))
    call = jax.ffi.ffi_call(TARGET_NAME, outputs, input_output_aliases=aliases)
    return call(*inputs, *initials.values(), key=key, source=source)


@cache
def get_vector_bytes() -> int:
    """Return the size of this CPU's vector registers."""
    features = llvm.get_host_cpu_features()
    return 64 if features.get("avx512f") else 32 if features.get("avx") else 16


def _format_load(name: str, pointer: str, offset: int) -> list[str]:
    return [
        f"{name}.address = getelementptr i8, ptr {pointer}, i64 {offset}",
        f"{name} = load ptr, ptr {name}.address",
    ]


@cache
def _compile_module(source: str) -> Any:
    """Return an execution engine, which owns the machine code."""
    module = llvm.parse_assembly(source)
    module.verify()
    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    features = llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features, jit=True)
    key = hashlib.sha256(f"{llvm.llvm_version_info, triple, cpu, features}{source}".encode())
    path = files.get_cache_directory() / "kernels" / f"{key.hexdigest()[:32]}.bin"
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.set_object_cache(
        lambda _, code: disk_cache.write_entry(path, code, _MAX_ENTRY_COUNT),
        lambda _: disk_cache.read_entry(path),
    )
    engine.finalize_object()
    return engine


@cache
def _build_cache_entry(key: int, source: str) -> Any:
    return (ctypes.c_uint64 * 2)(key, _compile_module(source).get_function_address("kernel"))


def _read_word(address: int, *offsets: int) -> int:
    """Add each of `offsets` in turn, and read the 64 bits there."""
    for offset in offsets:
        address = ctypes.c_uint64.from_address(address + offset).value
    return address


def _handle_cache_miss(frame: int) -> int | None:
    """Answer XLA's query for metadata, or compile and run a kernel. Return any error."""
    extension = _read_word(frame, 8)
    if extension and ctypes.c_int.from_address(extension + 8).value == _METADATA_EXTENSION_TYPE:
        (ctypes.c_int * 2).from_address(_read_word(extension, 24) + 24)[:] = [*_API_VERSION]
        return None
    key, text = (
        _read_word(frame, _ATTRIBUTES_OFFSET, 0, 8, 0),
        _read_word(frame, _ATTRIBUTES_OFFSET, 8),
    )
    source = ctypes.string_at(_read_word(text, 0), _read_word(text, 8)).decode()
    try:
        with _lock:
            entry = _build_cache_entry(key, source)
    except Exception as error:  # ctypes would only print it, and XLA would read unset outputs.
        message = ctypes.create_string_buffer(f"LLVM cannot compile a kernel: {error}".encode())
        arguments = (ctypes.c_uint64 * 4)(28, 0, ctypes.addressof(message), _INTERNAL_ERROR_CODE)
        return int(_Handler(_read_word(frame, _API_OFFSET, 48))(arguments))
    _cache[key % _CACHE_SIZE] = ctypes.addressof(entry)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(entry[1])(frame)
    return None


llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
_engine = _compile_module(_HANDLER_SOURCE)
_cache = (ctypes.c_uint64 * _CACHE_SIZE).from_address(_engine.get_global_value_address("cache"))
_fallback = _Handler(_handle_cache_miss)
ctypes.cast(_engine.get_global_value_address("fallback"), ctypes.POINTER(_Handler))[0] = _fallback
jax.ffi.register_ffi_target(
    TARGET_NAME, jax.ffi.pycapsule(_Handler(_engine.get_function_address("handler")))
)
