"""Vector values in LLVM IR, with Python's operators, in the blocks of a kernel's loops."""

import math
import re
import struct
from dataclasses import dataclass, field
from enum import IntEnum, auto
from itertools import batched
from typing import Any

import numpy as np

#: LLVM takes about a second for this many instructions, and more than linear time beyond.
MAX_INSTRUCTION_COUNT = 20_000
_TYPE_NAMES = {
    "float32": "float",
    "float64": "double",
    "int32": "i32",
    "int64": "i64",
    "bool": "i1",
}
_NAME_PATTERN = re.compile(r"%[\w.]+")


class UnsupportedFunctionError(Exception):
    """A function is too long for a kernel, or has an operation that kernels lack."""


class Block(IntEnum):
    """Where an instruction is: before, in or after the loop over rows."""

    BEFORE_ROWS = auto()
    ROW = auto()
    AFTER_ROWS = auto()


@dataclass
class Builder:
    """Collects instructions. Equal ones are emitted once, and unused ones not at all."""

    lane_count: int
    #: The name, block and text of each instruction, in order. A store has no name.
    instructions: list[tuple[str | None, Block, str]] = field(default_factory=list)
    _names: dict[str, str] = field(default_factory=dict)

    def emit(self, block: Block, text: str, *, is_pure: bool = True) -> str:
        """Add an instruction, and return the name of its result."""
        if not is_pure or text not in self._names:
            if len(self.instructions) == MAX_INSTRUCTION_COUNT:
                raise UnsupportedFunctionError(f"over {MAX_INSTRUCTION_COUNT} instructions")
            self._names[text] = f"%v{len(self.instructions)}"
            self.instructions.append((self._names[text], block, text))
        return self._names[text]

    def format_blocks(self) -> dict[Block, str]:
        """Return the text of each block, with only the stores and what they depend on."""
        definitions = {name: text for name, _, text in self.instructions}
        pending = [text for name, _, text in self.instructions if name is None]
        used: set[str | None] = {None}
        while pending:
            names = set(_NAME_PATTERN.findall(pending.pop())) - used
            used |= names
            pending += [definitions[name] for name in names if name in definitions]
        lines: dict[Block, list[str]] = {block: [] for block in Block}
        for name, block, text in sorted(self.instructions, key=lambda i: i[2][:3] != "phi"):
            if name in used:
                lines[block].append(f"{name} = {text}" if name else text)
        return {block: "\n".join(texts) for block, texts in lines.items()}

    def format_type(self, dtype: Any, lane_count: int | None = None) -> str:
        """Return the type of a vector, by default with all lanes."""
        return f"<{lane_count or self.lane_count} x {get_type_name(dtype)}>"

    def build_constant(self, number: Any, dtype: Any) -> Value:
        """Return `number` in every lane."""
        number = np.dtype(dtype).type(number).item()
        text = f"0x{struct.pack('>d', number).hex()}" if isinstance(number, float) else int(number)
        name = f"splat ({get_type_name(dtype)} {text})"
        return Value(self, name, np.dtype(dtype), Block.BEFORE_ROWS, number)


def get_type_name(dtype: Any) -> str:
    """Return LLVM's name for a NumPy type."""
    if (name := _TYPE_NAMES.get(str(np.dtype(dtype)))) is None:
        raise UnsupportedFunctionError(f"the type {dtype}")
    return name


@dataclass(eq=False, slots=True)
class Value:
    """One scalar of the function, for each lane of a vector."""

    builder: Builder
    name: str
    dtype: np.dtype[Any]
    #: The first block in which it is available.
    block: Block
    #: Its number, if it is a constant.
    constant: Any = None

    def __str__(self) -> str:
        return f"{self.builder.format_type(self.dtype)} {self.name}"

    def derive(self, text: str, *operands: Value, dtype: Any = None) -> Value:
        """Emit an instruction that reads this value and `operands`, outside the rows if it can."""
        block = max(value.block for value in (self, *operands))
        dtype = np.dtype(dtype or self.dtype)
        return Value(self.builder, self.builder.emit(block, text), dtype, block)

    def to_value(self, other: Any) -> Value:
        """Convert a number to a constant of this type."""
        return other if isinstance(other, Value) else self.builder.build_constant(other, self.dtype)

    def combine(self, opcode: str, other: Any, dtype: Any = None) -> Value:
        """Apply a binary instruction."""
        other = self.to_value(other)
        return self.derive(f"{opcode} {self}, {other.name}", other, dtype=dtype)

    def _calculate(self, opcode: str, other: Any) -> Value:
        if self.dtype.kind != "f":
            raise UnsupportedFunctionError(f"{opcode} of {self.dtype}")
        return self.combine(f"{opcode} contract nsz", other)

    def __add__(self, other: Any) -> Value:
        other = self.to_value(other)
        if 0 in (self.constant, other.constant):  # Gradients of slices add many zeros.
            return other if self.constant == 0 else self
        return self._calculate("fadd", other)

    def __sub__(self, other: Any) -> Value:
        return self._calculate("fsub", other)

    def __mul__(self, other: Any) -> Value:
        other = self.to_value(other)
        if 0 in (self.constant, other.constant):
            return self.to_value(0)
        return self._calculate("fmul", other)

    def __truediv__(self, other: Any) -> Value:
        return self._calculate("fdiv", other)

    def __neg__(self) -> Value:
        return self.to_value(0) - self

    def compare(self, predicate: str, other: Any) -> Value:
        """Compare floating-point values by one of LLVM's predicates."""
        if self.dtype.kind != "f":
            raise UnsupportedFunctionError(f"a comparison of {self.dtype}")
        return self.combine(f"fcmp {predicate}", other, bool)

    def replace_where(self, condition: Value, other: Any) -> Value:
        """Return `other` where `condition` holds, and this value elsewhere."""
        other = self.to_value(other)
        return self.derive(f"select {condition}, {other}, {self}", condition, other)

    def call_intrinsic(self, name: str) -> Value:
        """Apply a unary function that LLVM has."""
        return self.derive(f"call {self.builder.format_type(self.dtype)} @llvm.{name}({self})")

    def cast(self, dtype: Any, opcode: str | None = None) -> Value:
        """Convert to `dtype`: by default numerically, to a floating-point type."""
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        if not opcode and self.constant is not None:
            return self.builder.build_constant(self.constant, dtype)
        if not opcode and dtype.kind != "f":
            raise UnsupportedFunctionError(f"a conversion to {dtype}")
        resize = "fpext" if dtype.itemsize > self.dtype.itemsize else "fptrunc"
        opcode = opcode or {"b": "uitofp", "i": "sitofp", "f": resize}[self.dtype.kind]
        return self.derive(f"{opcode} {self} to {self.builder.format_type(dtype)}", dtype=dtype)


def compute_maximum(x: Value, y: Any) -> Value:
    """Return the larger value, or `x` if either is NaN."""
    return x.replace_where(x.compare("olt", y), y)


def compute_minimum(x: Value, y: Any) -> Value:
    """Return the smaller value, or `x` if either is NaN."""
    return x.replace_where(x.compare("ogt", y), y)


def compute_exp(x: Value) -> Value:
    """Return 2 ** n times a Taylor series in x - n log 2. LLVM's own would call libm by lane."""
    limits, integer = np.finfo(x.dtype), f"i{x.dtype.itemsize}"
    bias, log_2 = limits.maxexp - 1, math.log(2)
    x = compute_minimum(compute_maximum(x, -bias * log_2), (bias + 1) * log_2)
    shift = 1.5 * 2**limits.nmant + bias  # Adding it rounds n into the last bits, with its bias.
    shifted = x * (1 / log_2) + shift
    n, high_part = shifted - shift, 355 / 512
    remainder = x - n * high_part - n * -2.1219444005469058277e-4  # Those two sum to log 2.
    series = [1 / math.factorial(k) for k in range(8 if limits.bits == 32 else 14)]
    power = shifted.cast(integer, "bitcast").combine("shl", limits.nmant).cast(x.dtype, "bitcast")
    return _evaluate_polynomial(series, remainder) * power


def compute_log(x: Value) -> Value:
    """Return n log 2 + 2 atanh((m - 1) / (m + 1)), where x = 2 ** n m and m is near 1."""
    limits, integer = np.finfo(x.dtype), f"i{x.dtype.itemsize}"
    bits = x.cast(integer, "bitcast")
    n = bits.combine("sub", x.dtype.type(0.5**0.5).view(integer)).combine("ashr", limits.nmant)
    m = bits.combine("sub", n.combine("shl", limits.nmant)).cast(x.dtype, "bitcast")
    ratio = (m - 1) / (m + 1)
    series = [2 / (2 * k + 1) for k in range(5 if limits.bits == 32 else 11)]
    result = n.cast("i4", "trunc").cast(x.dtype) * math.log(2)
    result += ratio * _evaluate_polynomial(series, ratio * ratio)
    result = result.replace_where(x.compare("ueq", math.inf), x)
    result = result.replace_where(x.compare("oeq", 0), -math.inf)
    return result.replace_where(x.compare("olt", 0), math.nan)


def compute_log1p(x: Value) -> Value:
    """Return log(1 + x), with the rounding error of that sum divided out."""
    total = x + 1
    rounded = total - 1
    correction = (x / rounded).replace_where(rounded.compare("oeq", x), 1)
    return (compute_log(total) * correction).replace_where(total.compare("oeq", 1), x)


def _evaluate_polynomial(coefficients: list[float], x: Value) -> Value:
    """Use Estrin's scheme, whose chain of dependent instructions is shorter than Horner's."""
    terms = list(map(x.to_value, coefficients))
    while len(terms) > 1:
        pairs = batched(terms, 2, strict=False)
        terms, x = [pair[1] * x + pair[0] if pair[1:] else pair[0] for pair in pairs], x * x
    return terms[0]
