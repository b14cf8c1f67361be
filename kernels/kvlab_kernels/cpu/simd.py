"""A float32 vector register as a Numba type, and the few instructions that the kernels need.

Arrays are flat, and `at` counts elements. NumPy lacks the narrow floats, so an array of integers
stands for one: int16 is bfloat16, uint16 is float16 and uint8 is fp8 (e4m3).
"""

import operator
import os
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

Vec = Any  # a value of the type `vector`, which exists only inside compiled code


def _host_lanes() -> int:
    features = binding.get_host_cpu_features()
    return 16 if features.get("avx512f") else 8 if features.get("avx2") else 4


# LLVM builds any width from the registers that there are, so tests can run the widths of other machines.
LANES = int(os.environ.get("KVLAB_LANES") or _host_lanes())

I32, I64 = ir.IntType(32), ir.IntType(64)
FLOATS, INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(I32, LANES)


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{LANES}")


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOATS)


vector = VectorType()


# Helpers that write LLVM instructions.


def emit_call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def emit_address(context: Any, builder: Any, array_type: Any, array: Any, at: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [at])


def emit_splat(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, I32(0)), empty, INTS([0] * LANES))


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return emit_call(builder, f"llvm.fmuladd.v{LANES}f32", FLOATS, a, b, c)


def _emit_mask(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", INTS(list(range(LANES))), emit_splat(builder, builder.trunc(count, I32)))


def _emit_widen(builder: Any, raw: Any, dtype: Any) -> Any:
    shorts, halves = ir.VectorType(ir.IntType(16), LANES), ir.VectorType(ir.HalfType(), LANES)
    if dtype == types.int16:  # bfloat16 is the upper half of a float32
        return builder.bitcast(builder.shl(builder.zext(raw, INTS), INTS([16] * LANES)), FLOATS)
    if dtype == types.uint16:
        return builder.fpext(builder.bitcast(raw, halves), FLOATS)
    if dtype == types.uint8:  # moved to a float16's places, e4m3's bits read as the number / 256
        bits = builder.shl(builder.sext(raw, shorts), shorts([7] * LANES))
        bits = builder.and_(bits, shorts([~0x4000] * LANES))
        return builder.fmul(_emit_widen(builder, bits, types.uint16), FLOATS([256.0] * LANES))
    return raw


# Memory.


@intrinsic
def load(_: Any, array: Any, at: Any, count: Any) -> Any:
    """array[at:at + LANES] as float32. Lanes from `count` on are zero, and their memory is not touched."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(context.get_data_type(array.dtype), LANES)
        pointer = builder.bitcast(emit_address(context, builder, array, *args[:2]), kind.as_pointer())
        raw = cgutils.alloca_once(builder, kind)
        with builder.if_else(builder.icmp_signed(">=", args[2], I64(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(pointer, align=1), raw)
            with part:
                name = f"llvm.masked.load.v{LANES}{kind.element.intrinsic_name}.p0"
                mask = _emit_mask(builder, args[2])
                builder.store(emit_call(builder, name, kind, pointer, I32(1), mask, kind(None)), raw)
        return _emit_widen(builder, builder.load(raw), array.dtype)

    return vector(array, types.int64, types.int64), emit


@intrinsic
def load_bfloat16_pairs(_: Any, array: Any, at: Any) -> Any:
    """Two vectors from one load of 32-bit pairs: a shift widens the low halves, and a mask the high."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.bitcast(emit_address(context, builder, array, *args), INTS.as_pointer())
        bits = builder.load(pointer, align=1)
        halves = builder.shl(bits, INTS([16] * LANES)), builder.and_(bits, INTS([-1 << 16] * LANES))
        return context.make_tuple(
            builder, signature.return_type, [builder.bitcast(h, FLOATS) for h in halves]
        )

    return types.UniTuple(vector, 2)(array, types.int64), emit


def emit_store(builder: Any, address: Any, value: Any, count: Any) -> None:
    pointer = builder.bitcast(address, FLOATS.as_pointer())
    with builder.if_else(builder.icmp_signed(">=", count, I64(LANES)), likely=True) as (whole, part):
        with whole:
            builder.store(value, pointer, align=1)
        with part:
            name = f"llvm.masked.store.v{LANES}f32.p0"
            emit_call(builder, name, ir.VoidType(), value, pointer, I32(1), _emit_mask(builder, count))


@intrinsic
def store(_: Any, array: Any, at: Any, value: Any, count: Any) -> Any:
    """Write up to `count` lanes to a float32 array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_store(builder, emit_address(context, builder, array, *args[:2]), *args[2:])

    return types.void(array, types.int64, vector, types.int64), emit


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Ask for a cache line early. Any address is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(emit_address(context, builder, array, *args), cgutils.voidptr_t)
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))

    return types.void(array, types.int64), emit


# Arithmetic.


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    """One number in every lane."""
    return vector(types.float32), lambda context, builder, signature, args: emit_splat(builder, args[0])


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""
    return vector(a, b, c), lambda context, builder, signature, args: emit_fma(builder, *args)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args), *args)

    return vector(a, b), emit


@intrinsic
def lane(_: Any, value: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(*args)

    return types.float32(vector, types.int32), emit


@intrinsic
def unzip(_: Any, value: Any) -> Any:
    """The even lanes, twice over, and likewise the odd ones."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        orders = (INTS([(2 * i + odd) % LANES for i in range(LANES)]) for odd in (0, 1))
        halves = [builder.shuffle_vector(args[0], args[0], order) for order in orders]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(vector, 2)(vector), emit


@intrinsic
def power_of_two(_: Any, exponent: Any) -> Any:
    """2 ** n for whole n from -126 to 127, and zero for -127."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        biased = builder.add(builder.fptosi(args[0], INTS), INTS([127] * LANES))
        return builder.bitcast(builder.shl(biased, INTS([23] * LANES)), FLOATS)

    return vector(vector), emit


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return vector(a, b), lambda context, builder, signature, args: getattr(builder, instruction)(*args)

    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == vector else None)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
