"""Sixteen float32 values as one Numba value, and matrices padded to hold whole ones.

Rows of a topic matrix are short, and the compiler's own vectorizer spends most of such a loop in its scalar tail.
Kernels therefore work on matrices padded to whole vectors, and step through a row by `WIDTH`.
LLVM maps a vector onto the registers that the CPU has.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from anchorflow.arrays import Floats
from anchorflow.kernels.compiler import instruction

WIDTH = 16
_LINE_BYTES = 64

LOOK_AHEAD = 12
"""Entries between a prefetch and its use."""

_LLVM_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_LLVM_BITS = ir.VectorType(ir.IntType(32), WIDTH)


def padded_width(n_columns: int) -> int:
    return -(-n_columns // WIDTH) * WIDTH


def padded_zeros(n_rows: int, n_columns: int) -> Floats:
    """A float32 matrix whose rows are whole vectors and start on a cache line."""
    width = padded_width(n_columns)
    spare = np.zeros(n_rows * width + WIDTH, np.float32)
    start = -spare.ctypes.data % _LINE_BYTES // spare.itemsize
    return spare[start : start + n_rows * width].reshape(n_rows, width)


def padded(matrix: Floats) -> Floats:
    """The matrix with columns of zeros added, or the matrix itself if it needs no change."""
    fits = matrix.dtype == np.float32 and matrix.shape[1] % WIDTH == 0 and matrix.ctypes.data % _LINE_BYTES == 0
    if fits and matrix.flags.c_contiguous and matrix.flags.writeable:
        return matrix
    copy = padded_zeros(*matrix.shape)
    copy[:, : matrix.shape[1]] = matrix
    return copy


class _VectorType(types.Type):  # type: ignore[misc]
    pass


_VECTOR = _VectorType("float32x16")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _LLVM_VECTOR))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    matrix = context.make_array(signature.args[0])(context, builder, arguments[0])
    index = [context.cast(builder, arguments[axis], signature.args[axis], types.intp) for axis in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, signature.args[0], matrix, index)
    return builder.bitcast(pointer, _LLVM_VECTOR.as_pointer())


def _bits(number: int) -> Any:
    return ir.Constant(_LLVM_BITS, [number] * WIDTH)


def _shuffle(builder: Any, left: Any, right: Any, places: Iterable[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(_LLVM_BITS, list(places)))


def _is_padded_matrix(kind: Any) -> bool:
    return bool((kind.dtype, kind.ndim, kind.layout) == (types.float32, 2, "C"))


@instruction
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column : column + WIDTH]`, unchecked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return (_VECTOR(matrix, row, column), emit) if _is_padded_matrix(matrix) else None


@instruction
def store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """`matrix[row, column : column + WIDTH] = vector`, unchecked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=4)

    return (types.void(matrix, row, column, vector), emit) if _is_padded_matrix(matrix) else None


@instruction
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Start to bring a vector into the cache. A large vocabulary's rows lie in main memory, in no order."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, number = _address(context, builder, signature, arguments), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        for_reading, keep_close, is_data = number(0), number(3), number(1)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, for_reading, keep_close, is_data])

    return (types.void(matrix, row, column), emit) if _is_padded_matrix(matrix) else None


@instruction
def spread(_: Any, number: Any) -> Any:
    """One number in every place."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = context.cast(builder, arguments[0], signature.args[0], types.float32)
        first = builder.insert_element(ir.Constant(_LLVM_VECTOR, None), value, ir.IntType(32)(0))
        return _shuffle(builder, first, first, [0] * WIDTH)

    return _VECTOR(number), emit


@instruction
def total(_: Any, vector: Any) -> Any:
    """The sum of all places, always in the same order."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        folded, half = arguments[0], WIDTH // 2
        while half:
            folded = builder.fadd(folded, _shuffle(builder, folded, folded, [place ^ half for place in range(WIDTH)]))
            half //= 2
        return builder.extract_element(folded, ir.IntType(32)(0))

    return types.float32(vector), emit


@instruction
def totals(_: Any, vectors: Any) -> Any:
    """The `total` of each of 2, 4, 8 or 16 vectors, in the first places of one. That is far cheaper than one by one."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        level = cgutils.unpack_tuple(builder, arguments[0])
        evens, odds = range(0, 2 * WIDTH, 2), range(1, 2 * WIDTH, 2)
        for _ in range(WIDTH.bit_length() - 1):
            pairs = zip(level[::2], level[1::2] or level, strict=True)
            level = [builder.fadd(_shuffle(builder, *pair, evens), _shuffle(builder, *pair, odds)) for pair in pairs]
        return level[0]

    return _VECTOR(vectors), emit


@instruction
def pack(_: Any, first: Any, second: Any) -> Any:
    """Two vectors of positive numbers in the room of one, each to within 0.4%."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        high, low = (builder.bitcast(vector, _LLVM_BITS) for vector in arguments)
        low = builder.lshr(builder.add(low, _bits(1 << 15)), _bits(16))
        # The second's bits stay on as the first's last digits, which spares `unpack` a mask. Rounding allows for them.
        high = builder.and_(builder.add(builder.sub(high, low), _bits(1 << 15)), _bits(-1 << 16))
        return builder.bitcast(builder.or_(high, low), _LLVM_VECTOR)

    return _VECTOR(first, second), emit


@instruction
def unpack(_: Any, packed: Any) -> Any:
    """The two vectors that `pack` was given."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        second = builder.bitcast(builder.shl(builder.bitcast(arguments[0], _LLVM_BITS), _bits(16)), _LLVM_VECTOR)
        return context.make_tuple(builder, signature.return_type, [arguments[0], second])

    return types.UniTuple(_VECTOR, 2)(packed), emit


@instruction
def larger(_: Any, left: Any, right: Any) -> Any:
    """The larger of two vectors, place by place."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)

    return _VECTOR(left, right), emit


@instruction
def reaching(_: Any, left: Any, right: Any) -> Any:
    """A bit for each place where the left vector is at least the right one."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = builder.bitcast(builder.fcmp_ordered(">=", *arguments), ir.IntType(WIDTH))
        return builder.zext(flags, ir.IntType(64))

    return types.uint64(left, right), emit


@instruction
def count_bits(_: Any, bits: Any) -> Any:
    """The number of set bits in a uint64."""
    return types.uint64(types.uint64), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@instruction
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest set bit in a uint64."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.uint64(types.uint64), emit


def _define_arithmetic(operation: Callable[..., Any], name: str) -> None:
    type_callable(operation)(lambda _: lambda left, right: _VECTOR if left == right == _VECTOR else None)
    lower_builtin(operation, _VectorType, _VectorType)(
        lambda context, builder, signature, arguments: getattr(builder, name)(*arguments, flags=["contract"])
    )


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")
_define_arithmetic(operator.truediv, "fdiv")
