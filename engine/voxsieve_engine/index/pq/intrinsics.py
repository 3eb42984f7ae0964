"""LLVM intrinsics for what numba cannot express.

Addresses are in bytes. Numba frees an array after its last use, so an address is valid only while a caller or a later
statement holds its array.
"""

import functools
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from voxsieve_engine.index.columns import CACHE_LINE_BYTES

_BYTE, _INDEX, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)


@intrinsic
def count_ones(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, values: builder.ctpop(values[0])


@intrinsic
def dot_shifted_words(typing: Any, words_address: Any, weights_address: Any) -> Any:
    """Σ (words[i] >> 4j) × weights[j, i] modulo 2¹⁶, over a cache line of 16-bit words and j from 0 to 3.

    The result is four 16-bit partial sums. The caller adds those for many rows at once, which is quicker.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(ir.IntType(16), CACHE_LINE_BYTES // 2)

        def load_words(address: Any, line: int) -> Any:
            return builder.load(builder.gep(builder.inttoptr(address, vector.as_pointer()), [_WORD(line)]), align=2)

        words = load_words(values[0], 0)
        products = [
            builder.mul(builder.lshr(words, vector([4 * nibble] * vector.count)), load_words(values[1], nibble))
            for nibble in range(4)
        ]
        total = functools.reduce(builder.add, products)
        while (half := total.type.count // 2) >= 4:
            total = builder.add(*(select_lanes(builder, total, range(start, start + half)) for start in (0, half)))
        return builder.bitcast(total, _WORD)

    return types.int64(types.int64, types.int64), generate_code


@intrinsic
def add_scaled_line(typing: Any, total_address: Any, line_address: Any, scale: Any) -> Any:
    """total += scale × line, for a cache line of float32 values. LLVM would unroll a loop, and not vectorise it."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(ir.FloatType(), CACHE_LINE_BYTES // 4)
        total, line = (builder.inttoptr(address, vector.as_pointer()) for address in values[:2])
        scales = select_lanes(builder, builder.insert_element(vector(None), values[2], _INDEX(0)), [0] * vector.count)
        product = builder.fmul(scales, builder.load(line, align=4))
        builder.store(builder.fadd(builder.load(total, align=4), product), total, align=4)

    return types.void(types.int64, types.int64, types.float32), generate_code


@intrinsic
def get_address(typing: Any, array: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, values[0]).data, _WORD)

    return types.int64(array), generate_code


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Start loading the cache line at `address`, which may be invalid."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.inttoptr(values[0], _BYTE.as_pointer())
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *map(_INDEX, (0, 3, 1)))

    return types.void(types.int64), generate_code


def select_lanes(builder: Any, first: Any, lanes: Sequence[int], second: Any = None) -> Any:
    return builder.shuffle_vector(first, second or first, ir.VectorType(_INDEX, len(lanes))(list(lanes)))


def emit_call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)
