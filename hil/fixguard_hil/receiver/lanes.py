"""Sixteen single-precision numbers that compiled code handles as one.

LLVM vectorises long loops by itself, but not short rows like these. It fits them to whatever
registers the processor has.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_jitable,
    register_model,
    type_callable,
)
from numpy.typing import NDArray

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _LanesType(types.Type):
    pass


_LANES = _LanesType("lanes")


@register_model(_LanesType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)  # type: ignore[no-untyped-call]


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, values[0])
    index = cgutils.unpack_tuple(builder, values[1])
    pointer = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(pointer, _VECTOR.as_pointer())


def _load(_: Any, array: Any, index: Any) -> Any:
    """The row that starts at array[index]. Nothing checks its bounds."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return _LANES(array, types.UniTuple(types.intp, array.ndim)), generate


def _store(_: Any, array: Any, index: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.void(array, types.UniTuple(types.intp, array.ndim), _LANES), generate


def _spread(_: Any, value: Any) -> Any:
    """One number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), values[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _LANES(types.float32), generate


def _define(operation: Any, instruction: str) -> None:
    @type_callable(operation)
    def declare(context: Any) -> Any:
        return lambda left, right: _LANES if left == right == _LANES else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*values, flags=("contract",))

    lower_builtin(operation, _LANES, _LANES)(generate)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
spread: Any = intrinsic(_spread)


@register_jitable
def times(real: Any, imag: Any, by_real: float, by_imag: float) -> tuple[Any, Any]:
    """Sixteen complex numbers times one."""
    cosine, sine = spread(by_real), spread(by_imag)
    return real * cosine - imag * sine, real * sine + imag * cosine


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Starting on a cache line: a row that straddles two takes twice as long."""
    size_bytes = math.prod(shape) * dtype.itemsize
    room = np.zeros(size_bytes + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size_bytes].view(dtype).reshape(shape)
