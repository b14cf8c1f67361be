"""Functions of a vector, built from its instructions."""

import math

import numpy as np

from kvlab_kernels.cpu.compiler import inlined
from kvlab_kernels.cpu.simd import LANES, Vec, fma, lane, maximum, power_of_two, splat, unzip

_HALVINGS = LANES.bit_length() - 1
_ROUNDER = 1.5 * 2**23  # adding this pushes a float32's fraction off the end
_LN2_HIGH = 355 / 512  # so short that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_LOG2_E = 1 / math.log(2)
_TAYLOR = tuple(1 / math.factorial(power) for power in range(7, -1, -1))


@inlined
def exp(x: Vec) -> Vec:
    """e ** x as 2 ** n * e ** r, with a small r. It is exactly zero below -88, and stays finite above 88."""
    x = maximum(splat(-88.0), x)
    x = splat(0.0) - maximum(splat(-88.0), splat(0.0) - x)
    n = fma(x, splat(_LOG2_E), splat(_ROUNDER)) - splat(_ROUNDER)
    r = fma(n, splat(-_LN2_LOW), fma(n, splat(-_LN2_HIGH), x))
    series = splat(_TAYLOR[0])
    for coefficient in _TAYLOR[1:]:
        series = fma(series, r, splat(coefficient))
    return series * power_of_two(n)


@inlined
def sum_lanes(x: Vec) -> np.float32:
    for _ in range(_HALVINGS):
        even, odd = unzip(x)
        x = even + odd
    return lane(x, 0)


@inlined
def max_lanes(x: Vec) -> np.float32:
    for _ in range(_HALVINGS):
        x = maximum(*unzip(x))
    return lane(x, 0)
