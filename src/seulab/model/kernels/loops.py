"""The loops of a kernel, with their loads and stores.

The outer loops take the columns and the batch a vector at a time, and the inner loop takes the
rows. Whatever is the same in all rows is loaded, computed or stored outside the inner loop.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Jaxpr

from seulab.model.kernels.interpreter import evaluate_jaxpr
from seulab.model.kernels.ir import Block, Builder, UnsupportedFunctionError, Value, get_type_name
from seulab.runtime import llvm_ffi


class Operand(NamedTuple):
    """An input or output of a kernel. Without an `index` it is dense; see `grid_map`."""

    array: Any
    index: Any = None

    @property
    def is_permutation(self) -> bool:
        """Whether the index is known to name each row of the table exactly once."""
        return isinstance(self.index, np.ndarray) and np.array_equal(
            np.sort(self.index, None), np.arange(self.array.shape[0])
        )


class GridShape(NamedTuple):
    """The extent of a kernel's loops."""

    row_count: int
    column_count: int
    batch_size: int


def run_kernel(
    jaxpr: Jaxpr,
    inputs: Sequence[Operand],
    outputs: Sequence[Operand],
    initials: Mapping[int, Any],
    shape: GridShape,
    max_lane_count: int,
) -> Sequence[jax.Array]:
    """Evaluate `jaxpr` at each entry. The arrays of `outputs` give only their shapes and types.

    `initials` has the initial tables of some outputs, by number. The others start at zero.
    """
    if 0 in shape:  # Each loop runs at least once.
        raise UnsupportedFunctionError(f"the empty grid {shape}")
    # LLVM packs a vector of booleans into bits, and `store_result` adds in floating point.
    if any(i.array.dtype == bool for i in inputs) or any(
        o.array.dtype.kind != "f" for o in outputs
    ):
        raise UnsupportedFunctionError("a boolean input, or an output that is not floating-point")
    batch_width = min(shape.batch_size, max_lane_count)
    max_column_width = min(max(max_lane_count // shape.batch_size, 1), shape.column_count)
    column_width = 2 ** int(math.log2(max_column_width))
    loops = _Loops(Builder(column_width * batch_width), shape, column_width, batch_width, [])
    results = evaluate_jaxpr(loops.builder, jaxpr, list(map(loops.load_operand, inputs)))
    zeroed = {}
    for number, (output, result) in enumerate(zip(outputs, results, strict=True)):
        is_assigned = number not in initials and output.is_permutation
        loops.store_result(f"%output.{number}", output, result, is_assigned=is_assigned)
        if not is_assigned and number not in initials:
            zeroed[number] = output.array
    body = loops.format_body(zeroed)
    used = list(dict.fromkeys(re.findall(r"%array\.(\d+)", body)))
    body = re.sub(r"%array\.(\d+)", lambda match: f"%input.{used.index(match[1])}", body)
    arrays = [loops.arrays[int(number)] for number in used]
    return llvm_ffi.call_kernel(body, arrays, [output.array for output in outputs], initials)


@dataclass
class _Loops:
    """A vector has `batch_width` batch elements of each of `column_width` columns."""

    builder: Builder
    shape: GridShape
    column_width: int
    batch_width: int
    arrays: list[Any]

    def load_operand(self, operand: Operand) -> Any:
        """Return an array of `Value`, with the shape that the function receives."""
        array, index = operand
        pointer, has_batch = self._name_array(array), array.shape[-1] > 1
        width = self.batch_width if has_batch else 1
        values = []
        if index is None:
            block, start = self._locate_row(array, pointer, array.shape[-1], has_batch)
            for entry in range(math.prod(array.shape[1:-2])):
                offset = entry * math.prod(array.shape[-2:])
                part = self._load(block, array.dtype, start, offset, self.column_width * width)
                values.append(self._join_parts(block, array.dtype, [part], width))
            return np.array(values, object).reshape(1, *array.shape[1:-2], 1)
        block, slots = self._locate_table_rows(array, pointer, index)
        for starts in slots:
            for offset in range(0, math.prod(array.shape[1:]), array.shape[-1]):
                parts = [self._load(block, array.dtype, start, offset, width) for start in starts]
                values.append(self._join_parts(block, array.dtype, parts, width))
        return np.array(values, object).reshape(1, *index.shape[1:-1], *array.shape[1:-1], 1)

    def store_result(
        self, pointer: str, output: Operand, result: Any, *, is_assigned: bool
    ) -> None:
        """Add or assign an array of `Value` to the rows of `output` that its index names."""
        (array, index), emit = output, self.builder.emit
        block, slots = self._locate_table_rows(array, pointer, index)
        store_block = Block.ROW if block == Block.ROW else Block.AFTER_ROWS
        part_type = self.builder.format_type(array.dtype, self.batch_width)
        by_slot = result.reshape(len(slots), math.prod(array.shape[1:-1]))
        for (slot, entry), value in np.ndenumerate(by_slot):
            total = value if block == Block.ROW else self._sum_rows(value)
            vector = str(total if is_assigned else self._mask_overlap(total))
            for column, start in enumerate(slots[slot]):
                lanes = range(column * self.batch_width, (column + 1) * self.batch_width)
                part = emit(store_block, _format_shuffle(vector, vector, lanes))
                address = self._offset(store_block, array.dtype, start, entry * array.shape[-1])
                if not is_assigned:
                    previous = emit(store_block, f"load {part_type}, {address}", is_pure=False)
                    part = emit(store_block, f"fadd contract {part_type} {previous}, {part}")
                store = f"store {part_type} {part}, {address}"
                self.builder.instructions.append((None, store_block, store))

    def format_body(self, zeroed: Mapping[int, jax.ShapeDtypeStruct]) -> str:
        """Return the whole kernel, which first clears the outputs in `zeroed`, by number."""
        (row_count, column_count, batch_size), blocks = self.shape, self.builder.format_blocks()
        clearing = "\n".join(
            f"call void @llvm.memset.p0.i64(ptr %output.{number}, i8 0, "
            f"i64 {array.size * array.dtype.itemsize}, i1 0)"
            for number, array in zeroed.items()
        )
        # The last vector of columns or of the batch may overlap the one before it.
        return f"""{clearing}
br label %start
start:
{_format_loop_start("next_column", "start")}
%column = call i64 @llvm.smin.i64(i64 %next_column, i64 {column_count - self.column_width})
{_format_loop_start("next_batch", "next_column.body")}
%batch = call i64 @llvm.smin.i64(i64 %next_batch, i64 {batch_size - self.batch_width})
{blocks[Block.BEFORE_ROWS]}
{_format_loop_start("row", "next_batch.body")}
{blocks[Block.ROW]}
{_format_loop_end("row", 1, row_count)}
{blocks[Block.AFTER_ROWS]}
{_format_loop_end("next_batch", self.batch_width, batch_size)}
{_format_loop_end("next_column", self.column_width, column_count)}"""

    def _name_array(self, array: Any) -> str:
        if not any(other is array for other in self.arrays):
            self.arrays.append(array)
        return f"%array.{[other is array for other in self.arrays].index(True)}"

    def _advance(self, block: Block, dtype: Any, pointer: str, index: str, stride: int) -> str:
        element = f"[{stride} x {get_type_name(dtype)}]"
        return self.builder.emit(block, f"getelementptr {element}, ptr {pointer}, {index}")

    def _offset(self, block: Block, dtype: Any, pointer: str, offset: int) -> str:
        """Return the last arguments of a load or store."""
        return f"ptr {self._advance(block, dtype, pointer, f'i64 {offset}', 1)}, align 4"

    def _load(self, block: Block, dtype: Any, pointer: str, offset: int, count: int) -> str:
        vector_type = self.builder.format_type(dtype, count)
        load = f"load {vector_type}, {self._offset(block, dtype, pointer, offset)}"
        return f"{vector_type} {self.builder.emit(block, load + ', !invariant.load !{}')}"

    def _locate_row(
        self, array: Any, pointer: str, column_stride: int, has_batch: bool
    ) -> tuple[Block, str]:
        """Return a pointer into rows (or 1) x ... x columns, and the block that has it."""
        pointer = self._advance(
            Block.BEFORE_ROWS, array.dtype, pointer, "i64 %column", column_stride
        )
        pointer = self._advance(
            Block.BEFORE_ROWS, array.dtype, pointer, "i64 %batch", 1 * has_batch
        )
        if len(array) == 1:
            return Block.BEFORE_ROWS, pointer
        row_stride = math.prod(array.shape[1:])
        return Block.ROW, self._advance(Block.ROW, array.dtype, pointer, "i64 %row", row_stride)

    def _locate_table_rows(
        self, table: Any, pointer: str, index: Any
    ) -> tuple[Block, list[list[str]]]:
        """Return pointers into `table` as slots x columns, and the block that has them."""
        has_batch, row_stride = table.shape[-1] > 1, math.prod(table.shape[1:])
        pointer = self._advance(
            Block.BEFORE_ROWS, table.dtype, pointer, "i64 %batch", 1 * has_batch
        )
        block, start = self._locate_row(index, self._name_array(index), 1, has_batch=False)

        def locate_row(offset: int) -> str:
            if table.shape[0] == 1:
                return pointer
            index_type, address = (
                get_type_name(index.dtype),
                self._offset(block, index.dtype, start, offset),
            )
            row = self.builder.emit(block, f"load {index_type}, {address}")
            return self._advance(block, table.dtype, pointer, f"{index_type} {row}", row_stride)

        slot_offsets = range(0, math.prod(index.shape[1:]), index.shape[-1])
        return block, [[locate_row(s + c) for c in range(self.column_width)] for s in slot_offsets]

    def _join_parts(self, block: Block, dtype: Any, parts: list[str], width: int) -> Value:
        """Concatenate vectors that have `width` elements per column, and broadcast to the batch."""
        count = self.column_width * width // len(parts)
        while len(parts) > 1:
            count *= 2
            shuffles = (
                _format_shuffle(parts[i], parts[i + 1], range(count))
                for i in range(0, len(parts), 2)
            )
            vector_type = self.builder.format_type(dtype, count)
            parts = [f"{vector_type} {self.builder.emit(block, text)}" for text in shuffles]
        name = parts[0].split()[-1]
        if width < self.batch_width:
            lanes = np.arange(self.column_width).repeat(self.batch_width)
            name = self.builder.emit(block, _format_shuffle(parts[0], parts[0], lanes))
        return Value(self.builder, name, np.dtype(dtype), block)

    def _sum_rows(self, value: Value) -> Value:
        if self.shape.row_count == 1:
            return value
        vector_type, instructions = self.builder.format_type(value.dtype), self.builder.instructions
        name = f"%sum.{len(instructions)}"
        phi = f"phi {vector_type} [zeroinitializer, %next_batch.body], [{name}.next, %row.latch]"
        instructions.append((name, Block.ROW, phi))
        instructions.append((f"{name}.next", Block.ROW, f"fadd contract {value}, {name}"))
        return Value(self.builder, f"{name}.next", value.dtype, Block.AFTER_ROWS)

    def _mask_overlap(self, value: Value) -> Value:
        """Zero the lanes that the previous vector had. Only one of the two axes can overlap."""
        builder, block = self.builder, Block.BEFORE_ROWS
        axis, overlap_count = "batch", -self.shape.batch_size % self.batch_width
        if self.column_width > 1:
            axis = "column"
            overlap_count = -self.shape.column_count % self.column_width * self.batch_width
        if not overlap_count:
            return value
        flags = ", ".join(f"i1 {int(lane < overlap_count)}" for lane in range(builder.lane_count))
        is_last = builder.emit(block, f"icmp ne i64 %{axis}, %next_{axis}")
        mask_type = builder.format_type(bool)
        mask = f"select i1 {is_last}, {mask_type} <{flags}>, {mask_type} zeroinitializer"
        return value.replace_where(
            Value(builder, builder.emit(block, mask), np.dtype(bool), block), 0
        )


def _format_shuffle(first: str, second: str, lanes: Any) -> str:
    mask = ", ".join(f"i32 {lane}" for lane in lanes)
    return f"shufflevector {first}, {second}, <{len(lanes)} x i32> <{mask}>"


def _format_loop_start(name: str, previous_label: str) -> str:
    return f"""br label %{name}.body
{name}.body:
%{name} = phi i64 [0, %{previous_label}], [%{name}.next, %{name}.latch]"""


def _format_loop_end(name: str, step: int, limit: int) -> str:
    return f"""br label %{name}.latch
{name}.latch:
%{name}.next = add i64 %{name}, {step}
%{name}.continues = icmp slt i64 %{name}.next, {limit}
br i1 %{name}.continues, label %{name}.body, label %{name}.exit
{name}.exit:"""
