"""Instructions that test many bytes at once, and find those that passed with no branch on each."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from anchorflow.kernels.compiler import instruction

MASK_BYTES = 64
_BYTES = ir.VectorType(ir.IntType(8), MASK_BYTES)


def _comparison(sign: str) -> Callable[..., Any]:
    """A call `(data, start, byte)` that tests MASK_BYTES bytes at once, unchecked, and gives a bit for each."""

    def compare(_: Any, data: Any, start: Any, byte: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            first = builder.gep(context.make_array(data)(context, builder, arguments[0]).data, [arguments[1]])
            stretch = builder.load(builder.bitcast(first, _BYTES.as_pointer()), align=1)
            one = builder.insert_element(ir.Constant(_BYTES, None), arguments[2], ir.IntType(32)(0))
            everywhere = builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(ir.IntType(32), MASK_BYTES), None))
            return builder.bitcast(builder.icmp_unsigned(sign, stretch, everywhere), ir.IntType(MASK_BYTES))

        is_bytes = (data.dtype, data.layout) == (types.uint8, "C")
        return (types.uint64(data, types.intp, types.uint8), emit) if is_bytes else None

    return instruction(compare)


bytes_above = _comparison(">")
bytes_equal = _comparison("==")


@instruction
def lowest_bit(_: Any, mask: Any) -> Any:
    """The place of the lowest bit that is set, or 64 if none is."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.uint64), emit
