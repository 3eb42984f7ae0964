"""A numba type for 256 bytes in vector registers. Its main operation is a byte shuffle, for table look-ups."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

from voxsieve_engine.index.columns import CACHE_LINE_BYTES
from voxsieve_engine.index.pq.codebook import LEVEL_COUNT
from voxsieve_engine.index.pq.intrinsics import emit_call, select_lanes
from voxsieve_engine.index.pq.layout import BLOCK_ROWS

VECTOR_BYTES = BLOCK_ROWS
_LINE_COUNT = VECTOR_BYTES // CACHE_LINE_BYTES
_BYTE, _INDEX, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_LINE, _WORD_LINE = ir.VectorType(_BYTE, CACHE_LINE_BYTES), ir.VectorType(_WORD, CACHE_LINE_BYTES // 8)
_LINES = ir.ArrayType(_LINE, _LINE_COUNT)


class _VectorType(types.Type):  # type: ignore[misc]
    """`VECTOR_BYTES` bytes in registers: one for each row of a block, or a bit for each row of a tile."""


_VECTOR = _VectorType("Vector")
register_model(_VectorType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _LINES))


def select_shuffle() -> tuple[str | None, int]:
    """LLVM's name for the processor's widest byte shuffle, and its width in bytes."""
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    if triple.startswith(("aarch64", "arm64")):  # All have NEON, although LLVM does not list it on every system.
        return "llvm.aarch64.neon.tbl1.v16i8", 16
    if "+avx512bw" in features.split(","):
        return "llvm.x86.avx512.pshuf.b.512", 64
    return ("llvm.x86.avx2.pshuf.b", 32) if "+avx2" in features.split(",") else (None, LEVEL_COUNT)


def _define_vector_intrinsic(*argument_types: Any) -> Callable[..., Any]:
    """Make an intrinsic that returns a vector, from a function that emits the code for one of its cache lines.

    The function gets the builder, and that line of each argument: a pointer for an address, and otherwise its bytes.
    """

    def decorate(emit_line: Callable[..., Any]) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            result = _LINES(None)
            for line in range(_LINE_COUNT):
                arguments = [_get_line(builder, value, line) for value in cgutils.unpack_tuple(builder, values[0])]
                result = builder.insert_value(result, emit_line(builder, *arguments), line)
            return result

        return intrinsic(lambda typing, *arguments: (_VECTOR(types.StarArgTuple(argument_types)), generate_code))

    return decorate


def _get_line(builder: Any, value: Any, line: int) -> Any:
    if value.type == _LINES:
        return builder.extract_value(value, line)
    if value.type == _WORD:
        return builder.inttoptr(builder.add(value, _WORD(line * CACHE_LINE_BYTES)), _LINE.as_pointer())
    return select_lanes(builder, builder.bitcast(value, ir.VectorType(_BYTE, 1)), [0] * CACHE_LINE_BYTES)


fill_vector = _define_vector_intrinsic(types.uint8)(lambda builder, line: line)
load_vector = _define_vector_intrinsic(types.int64)(lambda builder, pointer: builder.load(pointer, align=1))


@_define_vector_intrinsic(types.int64, _VECTOR)
def store_vector(builder: Any, pointer: Any, line: Any) -> Any:
    builder.store(line, pointer, align=1)
    return line


@_define_vector_intrinsic(_VECTOR, _VECTOR)
def add_saturating(builder: Any, left: Any, right: Any) -> Any:
    return emit_call(builder, f"llvm.uadd.sat.v{CACHE_LINE_BYTES}i8", _LINE, left, right)


@_define_vector_intrinsic(types.int64, types.int64)
def unpack_codes(builder: Any, pointer: Any, output: Any) -> Any:
    """Store the low nibbles as a vector, and the high nibbles as the next one."""
    low, high = _emit_nibbles(builder, pointer)
    builder.store(low, output, align=1)
    builder.store(high, builder.gep(output, [_WORD(_LINE_COUNT)]), align=1)
    return low


@_define_vector_intrinsic(_VECTOR, _VECTOR, _VECTOR, types.int64)
def subtract_packed(builder: Any, totals: Any, low_table: Any, high_table: Any, pointer: Any) -> Any:
    """Subtract two codes' entries in tables from `load_table`, saturating at 0. Their sum must fit in a byte."""
    return _emit_subtraction(builder, totals, (low_table, high_table), _emit_nibbles(builder, pointer))


@_define_vector_intrinsic(_VECTOR, _VECTOR, _VECTOR, types.int64)
def subtract_unpacked(builder: Any, totals: Any, low_table: Any, high_table: Any, pointer: Any) -> Any:
    """As `subtract_packed`, for the output of `unpack_codes`."""
    codes = [builder.load(builder.gep(pointer, [_WORD(line)]), align=1) for line in (0, _LINE_COUNT)]
    return _emit_subtraction(builder, totals, (low_table, high_table), codes)


@intrinsic
def load_table(typing: Any, address: Any) -> Any:
    """`LEVEL_COUNT` bytes, repeated to fill a vector."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        table = builder.load(builder.inttoptr(values[0], ir.VectorType(_BYTE, LEVEL_COUNT).as_pointer()), align=1)
        line = select_lanes(builder, table, [lane % LEVEL_COUNT for lane in range(CACHE_LINE_BYTES)])
        return cgutils.pack_array(builder, [line] * _LINE_COUNT)

    return _VECTOR(types.int64), generate_code


@intrinsic
def store_top_bits(typing: Any, address: Any, vector: Any) -> Any:
    """Store the highest bit of each byte, packed."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        for index, line in enumerate(cgutils.unpack_tuple(builder, values[1], _LINE_COUNT)):
            pointer = builder.inttoptr(builder.add(values[0], _WORD(8 * index)), _WORD.as_pointer())
            builder.store(builder.bitcast(builder.icmp_signed("<", line, _LINE(None)), _WORD), pointer)

    return types.void(types.int64, _VECTOR), generate_code


def _overload_operator(name: str) -> None:
    apply_operator = _define_vector_intrinsic(_VECTOR, _VECTOR)(getattr(ir.IRBuilder, name))

    @overload(getattr(operator, name), inline="always")
    def select_implementation(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        return (lambda left, right: apply_operator(left, right)) if left == right == _VECTOR else None


for _name in ("and_", "or_", "xor", "add"):
    _overload_operator(_name)


@intrinsic
def count_vector_ones(typing: Any, bits: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lines = _unpack_words(builder, values[0])
        counts = [emit_call(builder, f"llvm.ctpop.v{_WORD_LINE.count}i64", _WORD_LINE, line) for line in lines]
        total = functools.reduce(builder.add, counts)
        return emit_call(builder, f"llvm.vector.reduce.add.v{_WORD_LINE.count}i64", _WORD, total)

    return types.int64(_VECTOR), generate_code


@intrinsic
def mask_nonzero_words(typing: Any, bits: Any) -> Any:
    """Bit i of the result is set if word i of the vector is not zero."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        mask = _WORD(0)
        for index, line in enumerate(_unpack_words(builder, values[0])):
            flags = builder.bitcast(builder.icmp_unsigned("!=", line, _WORD_LINE(None)), _BYTE)
            mask = builder.or_(mask, builder.shl(builder.zext(flags, _WORD), _WORD(index * _WORD_LINE.count)))
        return mask

    return types.int64(_VECTOR), generate_code


def _unpack_words(builder: Any, vector: Any) -> list[Any]:
    return [builder.bitcast(line, _WORD_LINE) for line in cgutils.unpack_tuple(builder, vector, _LINE_COUNT)]


def _emit_nibbles(builder: Any, pointer: Any) -> tuple[Any, Any]:
    packed = builder.load(pointer, align=1)
    return builder.and_(packed, _LINE(15)), builder.lshr(packed, _LINE(4))


def _emit_subtraction(builder: Any, totals: Any, tables: Sequence[Any], codes: Sequence[Any]) -> Any:
    # More execution ports can add without saturation than with it.
    entry_sums = builder.add(*(_emit_lookups(builder, *pair) for pair in zip(tables, codes, strict=True)))
    return emit_call(builder, f"llvm.usub.sat.v{CACHE_LINE_BYTES}i8", _LINE, totals, entry_sums)


def _emit_lookups(builder: Any, table: Any, codes: Any) -> Any:
    shuffle, width = select_shuffle()
    table = select_lanes(builder, table, range(width))
    parts = [
        _emit_shuffle(builder, shuffle, table, select_lanes(builder, codes, range(start, start + width)))
        for start in range(0, CACHE_LINE_BYTES, width)
    ]
    while len(parts) > 1:
        lanes = range(2 * parts[0].type.count)
        parts = [select_lanes(builder, low, lanes, high) for low, high in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _emit_shuffle(builder: Any, shuffle: str | None, table: Any, codes: Any) -> Any:
    if shuffle:
        return emit_call(builder, shuffle, table.type, table, codes)
    result = table
    for lane in map(_INDEX, range(LEVEL_COUNT)):
        entry = builder.extract_element(table, builder.extract_element(codes, lane))
        result = builder.insert_element(result, entry, lane)
    return result
