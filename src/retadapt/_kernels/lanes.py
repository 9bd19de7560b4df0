"""Eight floats as one value, for loops too short for the compiler to vectorise well.

LLVM's own vectoriser unrolls by 16 or 32 and finishes one float at a time, which is most of the
work in a row of 40. Rows padded to a multiple of `LANES` need no such tail. On a processor with
narrower registers, LLVM splits each operation.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext as Context
from numba.core.types import Type
from numba.core.typing import Signature
from numba.extending import models, register_model

from retadapt._arrays import Array
from retadapt._kernels.compiling import primitive

Builder: TypeAlias = ir.IRBuilder
Values: TypeAlias = Sequence[ir.Value]
# A primitive's signature, and the function that writes its instructions.
Definition: TypeAlias = tuple[
    Signature, Callable[[Context, Builder, Signature, Values], ir.Value | None]
]

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INT = ir.IntType(32)


class _LanesType(Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def padded(size: int) -> int:
    return -(-size // LANES) * LANES


def aligned_zeros(*shape: int) -> Array:
    """Zeros that start on a cache line, so that no load straddles two."""
    size = int(np.prod(shape))
    spare = np.zeros(size + LANES)
    skip = -spare.ctypes.data % 64 // 8
    return spare[skip : skip + size].reshape(shape)


def _address(
    context: Context, builder: Builder, signature: Signature, arguments: Values
) -> ir.Value:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    row, column = (
        context.cast(builder, arguments[i], signature.args[i], types.intp) for i in (1, 2)
    )
    return cgutils.get_item_pointer(context, builder, signature.args[0], array, [row, column])


@primitive
def load(typing: object, matrix: Type, row: Type, column: Type) -> Definition:
    def emit(
        context: Context, builder: Builder, signature: Signature, arguments: Values
    ) -> ir.Value:
        address = _address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=8)

    return _LANES(matrix, row, column), emit


@primitive
def store(typing: object, matrix: Type, row: Type, column: Type, value: Type) -> Definition:
    def emit(context: Context, builder: Builder, signature: Signature, arguments: Values) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[3], builder.bitcast(address, _VECTOR.as_pointer()), align=8)

    return types.void(matrix, row, column, value), emit


@primitive
def prefetch(typing: object, matrix: Type, row: Type, column: Type) -> Definition:
    def emit(context: Context, builder: Builder, signature: Signature, arguments: Values) -> None:
        address = _address(context, builder, signature, arguments)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(3), _INT(1)])

    return types.void(matrix, row, column), emit


@primitive
def spread(typing: object, value: Type) -> Definition:
    def emit(
        context: Context, builder: Builder, signature: Signature, arguments: Values
    ) -> ir.Value:
        first = builder.insert_element(_VECTOR(None), arguments[0], _INT(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INT, LANES)(None))

    return _LANES(types.float64), emit


@primitive
def multiply_add(typing: object, left: Type, right: Type, addend: Type) -> Definition:
    def emit(
        context: Context, builder: Builder, signature: Signature, arguments: Values
    ) -> ir.Value:
        product = builder.fmul(arguments[0], arguments[1], flags=["contract"])
        return builder.fadd(product, arguments[2], flags=["contract"])

    return _LANES(_LANES, _LANES, _LANES), emit


@primitive
def total(typing: object, value: Type) -> Definition:
    def emit(
        context: Context, builder: Builder, signature: Signature, arguments: Values
    ) -> ir.Value:
        vector, width = arguments[0], LANES
        while width := width // 2:
            low, high = (
                builder.shuffle_vector(
                    vector, vector, ir.VectorType(_INT, width)(list(range(first, first + width)))
                )
                for first in (0, width)
            )
            vector = builder.fadd(low, high)
        return builder.extract_element(vector, _INT(0))

    return types.float64(_LANES), emit


@primitive
def where_positive(typing: object, test: Type, value: Type) -> Definition:
    """`value` in the lanes where `test` is above 0, and 0 in the others."""

    def emit(
        context: Context, builder: Builder, signature: Signature, arguments: Values
    ) -> ir.Value:
        positive = builder.fcmp_unordered(">", arguments[0], _VECTOR(None))
        return builder.select(positive, arguments[1], _VECTOR(None))

    return value(test, value), emit
