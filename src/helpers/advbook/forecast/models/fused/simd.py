"""A vector of float32 lanes for numba, with the few operations that the kernel needs.

LLVM's loop vectoriser does not keep a block of sums in registers. Explicit vectors do, and LLVM
lowers them to whatever instructions the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

# Two registers' worth: the kernel's four sums then fill the eight slots of the multiply-add pipeline.
_FEATURES = binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 32 if "+avx512f" in _FEATURES else 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


_lanes = _Lanes()


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _widen(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """A vector as it is, or a number in every lane."""
    if kind == _lanes:
        return value
    number = context.cast(builder, value, kind, types.float32)
    single = builder.insert_element(_VECTOR(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(single, single, ir.VectorType(ir.IntType(32), LANES)([0] * LANES))


def _element(context: Any, builder: Any, signature: Any, arguments: Any, stride: int) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(data, [builder.mul(index, index.type(stride))], inbounds=True)


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """Row `row` of a contiguous float32 array read as rows of `LANES`. There is no bounds check."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _element(context, builder, signature, arguments, LANES)
        return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return _lanes(array, row), emit


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    """The reverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _element(context, builder, signature, arguments, LANES)
        vector = _widen(context, builder, arguments[2], signature.args[2])
        builder.store(vector, builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return types.none(array, row, value), emit


@intrinsic
def spread(_: Any, array: Any, index: Any) -> Any:
    """`array[index]` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number = builder.load(_element(context, builder, signature, arguments, 1))
        return _widen(context, builder, number, types.float32)

    return _lanes(array, index), emit


def _lanewise(instruction: Callable[..., Any]) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return instruction(builder, *(_widen(context, builder, *pair) for pair in pairs))

    return emit


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`."""

    def instruction(builder: Any, *operands: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32")
        return builder.call(function, operands)

    return _lanes(a, b, c), _lanewise(instruction)


@intrinsic
def clamp(_: Any, x: Any, low: Any, high: Any) -> Any:
    """`x` held between `low` and `high`. A NaN stays a NaN, as in torch."""

    def instruction(builder: Any, x: Any, low: Any, high: Any) -> Any:
        x = builder.select(builder.fcmp_ordered(">", low, x), low, x)
        return builder.select(builder.fcmp_ordered("<", high, x), high, x)

    return _lanes(x, low, high), _lanewise(instruction)


def _define(symbol: Callable[..., Any], name: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _lanes(a, b), _lanewise(lambda builder, x, y: getattr(builder, name)(x, y))

    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _lanes in (a, b) else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@njit(forceinline=True)
def tanh(x: Any) -> Any:
    """A minimax rational approximation, within 1.3e-6 everywhere and never outside [-1, 1]."""
    x = clamp(x, -7.0285287, 7.0285287)  # where it first is exactly 1, so that a saturated gate has no slope
    square = x * x
    above = fma(fma(fma(square, 3.993743987e-06, 0.002292675297), square, 0.1232170578), square, 1.0)
    below = fma(fma(fma(square, 0.0001439367564, 0.02114988205), square, 0.4565436798), square, 1.0)
    return x * above / below


@njit(forceinline=True)
def flushed(x: Any) -> Any:
    """Zero for lanes below 1e-31. Fading gradients would turn denormal, which stalls some processors."""
    return (x + 1e-24) - 1e-24


@njit
def rows(count: int) -> np.ndarray:
    """Zeros of shape `(count, LANES)` that start on a cache line."""
    raw = np.zeros(count * LANES + 16, np.float32)
    skip = (16 - np.intp(raw.ctypes.data) // 4 % 16) % 16
    return raw[skip : skip + count * LANES].reshape(count, LANES)
