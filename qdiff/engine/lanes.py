"""A Numba type for one SIMD register of real numbers, or a pair for complex ones.

Kernels compute with lanes as with Python numbers, and each lane follows another row. Spelling the
vectors out makes SIMD certain, where LLVM's vectoriser gives up on loops that update in place.

A *tile* is an array of shape (size, 2, lanes): real and imaginary parts apart, rows innermost.
"""

import operator
from collections.abc import Callable
from typing import Annotated, TypeAlias

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.imputils import lower_builtin, lower_getattr
from numba.core.types import Type
from numba.core.typing import Signature
from numba.core.typing.templates import AttributeTemplate, bound_function, infer_getattr
from numba.extending import intrinsic, models, register_model, type_callable
from numpy.typing import DTypeLike

REGISTER_BYTES = 32
_FUSE = ("contract", "nsz")
_INDEX = ir.IntType(32)
Tile: TypeAlias = Annotated[np.ndarray, "size 2 lanes"]
Parts: TypeAlias = tuple[Value, Value]  # the real vector, and the imaginary one or None
Values: TypeAlias = tuple[Value, ...]
Intrinsic: TypeAlias = tuple[Signature, Callable]  # its type, and what emits its code


def new_tiles(count: int, size: int, dtype: DTypeLike) -> np.ndarray:
    """`count` uninitialised tiles of a real `dtype`, aligned to cache lines."""
    n_bytes = count * size * 2 * REGISTER_BYTES
    raw = np.empty(n_bytes + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + n_bytes].view(dtype).reshape(count, size, 2, -1)


class Lanes(types.Type):
    def __init__(self, real: types.Float, is_complex: bool) -> None:
        self.real, self.is_complex = real, is_complex
        self.count = 8 * REGISTER_BYTES // real.bitwidth
        scalar = ir.DoubleType() if real.bitwidth == 64 else ir.FloatType()
        self.vector = ir.VectorType(scalar, self.count)
        super().__init__(f"Lanes({real}, {is_complex})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: object, lanes: Lanes) -> None:
        pair = ir.LiteralStructType([lanes.vector] * 2)
        super().__init__(manager, lanes, pair if lanes.is_complex else lanes.vector)


def _pack(builder: IRBuilder, real: Value, imag: Value) -> Value:
    return real if imag is None else cgutils.make_anonymous_struct(builder, [real, imag])


def _vector(builder: IRBuilder, lanes: Lanes, scalars: list[Value]) -> Value:
    vector = ir.Constant(lanes.vector, ir.Undefined)
    for lane, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar, _INDEX(lane))
    return vector


def _parts(
    context: BaseContext, builder: IRBuilder, value: Value, kind: Type, lanes: Lanes
) -> Parts:
    """Take lanes apart, or copy a scalar to every lane."""
    is_complex = _is_complex(kind)
    parts = [builder.extract_value(value, i) for i in (0, 1)] if is_complex else [value]
    if not isinstance(kind, Lanes):
        source = kind.underlying_float if is_complex else kind
        scalars = [context.cast(builder, part, source, lanes.real) for part in parts]
        parts = [_vector(builder, lanes, [scalar] * lanes.count) for scalar in scalars]
    return parts[0], parts[1] if is_complex else None


def _is_complex(kind: Type) -> bool:
    return kind.is_complex if isinstance(kind, Lanes) else isinstance(kind, types.Complex)


def _add(builder: IRBuilder, x: Parts, y: Parts) -> Parts:
    def add(p: Value, q: Value) -> Value:
        return q if p is None else p if q is None else builder.fadd(p, q, flags=_FUSE)

    return add(x[0], y[0]), add(x[1], y[1])


def _negate(builder: IRBuilder, x: Parts) -> Parts:
    return builder.fneg(x[0]), None if x[1] is None else builder.fneg(x[1])


def _subtract(builder: IRBuilder, x: Parts, y: Parts) -> Parts:
    return _add(builder, x, _negate(builder, y))


def _multiply(builder: IRBuilder, x: Parts, y: Parts) -> Parts:
    def times(p: Value, q: Value) -> Value:
        return None if p is None or q is None else builder.fmul(p, q, flags=_FUSE)

    from_real = times(x[0], y[0]), times(x[0], y[1])
    if x[1] is None:
        return from_real
    return _add(builder, from_real, (times(builder.fneg(x[1]), y[1]), times(x[1], y[0])))


def _define(operation: Callable, emit: Callable[..., Parts], arity: int, **result: bool) -> None:
    """Teach Numba an operation on any mix of lanes and scalars."""

    def result_type(*operands: Type) -> Lanes | None:
        lanes = [kind for kind in operands if isinstance(kind, Lanes)]
        if not lanes or not all(isinstance(kind, Lanes | types.Number) for kind in operands):
            return None
        return Lanes(lanes[0].real, result.get("is_complex", any(map(_is_complex, operands))))

    def lower(context: BaseContext, builder: IRBuilder, call: Signature, values: Values) -> Value:
        operands = [
            _parts(context, builder, value, kind, call.return_type)
            for value, kind in zip(values, call.args, strict=True)
        ]
        return _pack(builder, *emit(builder, *operands))

    if arity == 1:
        type_callable(operation)(lambda _: lambda x: result_type(x))
        lower_builtin(operation, Lanes)(lower)
    else:
        type_callable(operation)(lambda _: lambda x, y: result_type(x, y))
        for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
            lower_builtin(operation, *operands)(lower)


def _round(builder: IRBuilder, x: Parts) -> Parts:
    vector = x[0].type
    name = f"llvm.rint.v{vector.count}{vector.element.intrinsic_name}"
    rint = cgutils.get_or_insert_function(builder.module, ir.FunctionType(vector, [vector]), name)
    return builder.call(rint, [x[0]]), None


_define(operator.add, _add, 2)
_define(operator.iadd, _add, 2)
_define(operator.sub, _subtract, 2)
_define(operator.mul, _multiply, 2)
_define(operator.neg, _negate, 1)
_define(round, _round, 1)
_define(complex, lambda _, real, imag: (real[0], imag[0]), 2, is_complex=True)


@infer_getattr
class _LanesAttributes(AttributeTemplate):
    key = Lanes

    def resolve_real(self, lanes: Lanes) -> Lanes:
        return Lanes(lanes.real, False)

    resolve_imag = resolve_real

    @bound_function("lanes.conjugate")
    def resolve_conjugate(self, lanes: Lanes, args: tuple, kwargs: dict) -> Signature:
        return lanes()


lower_getattr(Lanes, "real")(lambda _, builder, kind, value: builder.extract_value(value, 0))
lower_getattr(Lanes, "imag")(lambda _, builder, kind, value: builder.extract_value(value, 1))


@lower_builtin("lanes.conjugate", Lanes)
def _conjugate(context: BaseContext, builder: IRBuilder, call: Signature, values: Values) -> Value:
    real, imag = (builder.extract_value(values[0], i) for i in (0, 1))
    return _pack(builder, real, builder.fneg(imag))


def _data(context: BaseContext, builder: IRBuilder, kind: Type, array: Value) -> Value:
    return context.make_array(kind)(context, builder, array).data


def _tile_entry(
    context: BaseContext, builder: IRBuilder, call: Signature, values: Values
) -> list[Value]:
    vector = Lanes(call.args[0].dtype, False).vector
    start = builder.bitcast(_data(context, builder, call.args[0], values[0]), vector.as_pointer())
    real = builder.gep(start, [builder.add(values[1], values[1])], source_etype=vector)
    return [real, builder.gep(real, [_INDEX(1)], source_etype=vector)]


@intrinsic
def load(_: object, tile: Type, index: Type) -> Intrinsic:
    """``load(tile, i)``: entry i of a tile, as complex lanes."""
    lanes = Lanes(tile.dtype, True)

    def emit(context: BaseContext, builder: IRBuilder, call: Signature, values: Values) -> Value:
        pointers = _tile_entry(context, builder, call, values)
        return _pack(builder, *(builder.load(at, align=4, typ=lanes.vector) for at in pointers))

    return lanes(tile, types.intp), emit


@intrinsic
def store(_: object, tile: Type, index: Type, value: Type) -> Intrinsic:
    """``store(tile, i, value)``: set entry i of a tile to complex lanes or a complex scalar."""

    def emit(context: BaseContext, builder: IRBuilder, call: Signature, values: Values) -> None:
        parts = _parts(context, builder, values[2], value, Lanes(tile.dtype, True))
        for part, at in zip(parts, _tile_entry(context, builder, call, values), strict=True):
            builder.store(part, at, align=4)

    return types.void(tile, types.intp, value), emit


def _array_lanes(array: Type) -> Lanes:
    return Lanes(getattr(array.dtype, "underlying_float", array.dtype), _is_complex(array.dtype))


def _lane_pointers(
    context: BaseContext, builder: IRBuilder, call: Signature, values: Values
) -> list[Value]:
    array, starts = (_data(context, builder, call.args[i], values[i]) for i in (0, 1))
    count = _array_lanes(call.args[0]).count
    offsets = [builder.load(builder.gep(starts, [_INDEX(lane)])) for lane in range(count)]
    return [builder.gep(array, [builder.add(offset, values[2])]) for offset in offsets]


@intrinsic
def gather(_: object, array: Type, starts: Type, index: Type) -> Intrinsic:
    """``gather(array, starts, i)``: ``array.flat[starts[lane] + i]`` in each lane."""
    lanes = _array_lanes(array)

    def emit(context: BaseContext, builder: IRBuilder, call: Signature, values: Values) -> Value:
        items = [builder.load(at) for at in _lane_pointers(context, builder, call, values)]
        if not lanes.is_complex:
            return _vector(builder, lanes, items)
        parts = ([builder.extract_value(item, i) for item in items] for i in (0, 1))
        return _pack(builder, *(_vector(builder, lanes, part) for part in parts))

    return lanes(array, starts, types.intp), emit


@intrinsic
def scatter(_: object, array: Type, starts: Type, index: Type, value: Type) -> Intrinsic:
    """``scatter(array, starts, i, value)``: the reverse of `gather`, for a complex array."""

    def emit(context: BaseContext, builder: IRBuilder, call: Signature, values: Values) -> None:
        parts = _parts(context, builder, values[3], value, value)
        for lane, at in enumerate(_lane_pointers(context, builder, call, values)):
            scalars = (builder.extract_element(part, _INDEX(lane)) for part in parts)
            builder.store(_pack(builder, *scalars), at)

    return types.void(array, starts, types.intp, value), emit


@intrinsic
def count_bits(_: object, value: Type) -> Intrinsic:
    """The number of set bits in an integer."""
    return types.intp(types.intp), lambda _, builder, call, values: builder.ctpop(values[0])


@intrinsic
def prefetch(_: object, array: Type, index: Type) -> Intrinsic:
    """``prefetch(array, i)``: start to bring ``array.flat[i]`` into the cache."""

    def emit(context: BaseContext, builder: IRBuilder, call: Signature, values: Values) -> None:
        item = builder.gep(_data(context, builder, call.args[0], values[0]), [values[1]])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        to_read, keep_near, is_data = _INDEX(0), _INDEX(3), _INDEX(1)
        builder.call(
            function, [builder.bitcast(item, cgutils.voidptr_t), to_read, keep_near, is_data]
        )

    return types.void(array, types.intp), emit
