"""exp, log, sin and their relatives as vector code, right for subnormals, infinities and NaN."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp.compiler.codegen.builder import Val


class Format(NamedTuple):
    bits: str  # the unsigned integer of the same size
    fraction: int
    bias: int
    ln2_high: float  # has so few digits that its product with any exponent is exact
    ln2_low: float
    exp_series: Sequence[float]  # Chebyshev fit of (eʳ − 1 − r) / r² for |r| ≤ ln 2 / 2
    log_terms: int


_FORMATS = {
    8: Format(
        "u8",
        52,
        1023,
        0.6931471803691238,
        1.9082149292705877e-10,
        (
            0.5000000000000001,
            0.16666666666666669,
            0.04166666666662413,
            0.008333333333330062,
            0.0013888888917213717,
            0.00019841269863053618,
            2.4801521295954376e-05,
            2.7557268459997064e-06,
            2.7620088445409746e-07,
            2.510038549551032e-08,
        ),
        10,
    ),
    4: Format(
        "u4",
        23,
        127,
        0.693145751953125,
        1.4286068203094173e-06,
        (
            0.5,
            0.16666576989698775,
            0.041666554617204574,
            0.008363179052722578,
            0.0013926183587713494,
        ),
        4,
    ),
}


def _fma(x: Val, y: Any, z: Any) -> Val:
    return x.call("fmuladd", y, z)


def _polynomial(x: Val, coefficients: Sequence[Any]) -> Val:
    """Estrin's scheme, whose short chains keep a lone scalar from waiting on itself."""
    while True:
        pairs = zip(coefficients[::2], coefficients[1::2], strict=False)
        odd_one = coefficients[len(coefficients) // 2 * 2 :]
        coefficients = [*[_fma(x, high, low) for low, high in pairs], *odd_one]
        if len(coefficients) == 1:
            return coefficients[0]
        x = x * x


def _clamp(x: Val, low: float, high: float) -> Val:
    """A NaN passes. In this form each half is one instruction on x86."""
    x = x.like(low).compare(">", x).select(low, x)
    return x.like(high).compare("<", x).select(high, x)


def _reduce(x: Val, offset: int) -> tuple[Val, Val]:
    """q and the bits of n + offset, for eˣ = 2ⁿ (1 + q)."""
    form = _FORMATS[x.dtype.itemsize]
    magic = 1.5 * 2**form.fraction + offset  # adding it rounds to a whole number in the low bits
    shifted = _fma(x, 1 / math.log(2), magic)
    n = shifted - magic
    r = _fma(n, -form.ln2_low, _fma(n, -form.ln2_high, x))
    return _fma(r * r, _polynomial(r, form.exp_series), r), shifted.bits_as(form.bits)


def _scales(exponent: Val, dtype: Any) -> tuple[Val, Val]:
    """2ⁿ as two factors, since it can lie outside the normal range when the result does not."""
    half, places = exponent >> 1, _FORMATS[dtype.itemsize].fraction
    return (half << places).bits_as(dtype), ((exponent - half) << places).bits_as(dtype)


_SHORT_SERIES = {
    8: (
        0.5,
        0.16666666665301144,
        0.041666666664959766,
        0.008333449724528355,
        0.0013889034377693012,
    ),
    4: (0.5000097768731268, 0.16666862203692234),
}  # as `exp_series`, for |r| ≤ ln 2 / 32


def _exp_by_table(x: Val) -> Val:
    """AVX-512 looks up 2^(k/16) and scales by 2ⁿ in one instruction each, which halves the work."""
    form, builder = _FORMATS[x.dtype.itemsize], x.builder
    x = _clamp(x, -form.bias, form.bias)
    magic = 1.5 * 2 ** (form.fraction - 4)
    shifted = _fma(x, 1 / math.log(2), magic)
    n = shifted - magic
    r = _fma(n, -form.ln2_low, _fma(n, -form.ln2_high, x))
    q = _fma(r * r, _polynomial(r, _SHORT_SERIES[x.dtype.itemsize]), r)

    entries = [builder.constant(2 ** (k / 16), x.dtype) for k in range(16)]
    rows = [
        f"{x.type} <{', '.join(map(str, entries[k : k + x.lanes]))}>" for k in range(0, 16, x.lanes)
    ]
    lookup, kind = ("vpermi2var.pd", "pd") if len(rows) == 2 else ("permvar.sf", "ps")
    arguments = [rows[0], str(shifted.bits_as(form.bits)), *rows[1:]]
    power = x.new(builder.call(x.type, f"llvm.x86.avx512.{lookup}.512", arguments))
    arguments = [str(_fma(q, power, power)), str(n), str(x), f"i{x.lanes} -1", "i32 4"]
    return x.new(builder.call(x.type, f"llvm.x86.avx512.mask.scalef.{kind}.512", arguments))


def exp(x: Val) -> Val:
    if x.lanes * x.dtype.itemsize == x.builder.machine.vector_bytes == 64:
        return _exp_by_table(x)
    bias = _FORMATS[x.dtype.itemsize].bias
    q, exponent = _reduce(_clamp(x, -bias, bias), 2 * bias)
    first, second = _scales(exponent, x.dtype)
    scaled = _fma(q, first, first)
    return scaled.new(f"fmul {scaled}, {second.name}")  # not to be fused: it may overflow


def expm1(x: Val) -> Val:
    form = _FORMATS[x.dtype.itemsize]
    q, exponent = _reduce(_clamp(x, -form.fraction, form.bias), 2 * form.bias)
    first, second = _scales(exponent, x.dtype)
    return x.compare("==", 0).select(x, _fma(q, first, first - 1 / second) * second)


def tanh(x: Val) -> Val:
    form = _FORMATS[x.dtype.itemsize]
    y = -2 * abs(x)
    q, exponent = _reduce(
        y.like(-form.fraction).compare(">", y).select(-form.fraction, y), form.bias
    )
    scale = (exponent << form.fraction).bits_as(x.dtype)
    t = _fma(q, scale, scale - 1)
    return (t / (t + 2)).call("copysign", x)


def log(x: Val) -> Val:
    """log(2ⁿ m) = n log 2 + 2 atanh(s), for √½ ≤ m < √2 and s = (m − 1) / (m + 1)."""
    form = _FORMATS[x.dtype.itemsize]
    tiny = x.compare("<", np.finfo(x.dtype).smallest_normal)
    bits = tiny.select(x * 2.0**form.fraction, x).bits_as(form.bits)
    root_half, one, whole = np.array([0.5**0.5, 1, 2**form.fraction], x.dtype).view(form.bits)
    bits = bits + (one - root_half)
    f = ((bits & (2**form.fraction - 1)) + root_half).bits_as(x.dtype) - 1
    n = ((bits >> form.fraction) | whole).bits_as(x.dtype) - (2**form.fraction + form.bias)
    n = tiny.select(n - form.fraction, n)
    s = f / (f + 2)
    rest = s * s * _polynomial(s * s, [2 / (2 * k + 3) for k in range(form.log_terms)])
    result = _fma(n, form.ln2_high, f - _fma(s, f - rest, n * -form.ln2_low))
    result = x.compare("<", math.inf).select(result, x)
    return x.compare("<=", 0).select(x.compare("==", 0).select(x.like(-math.inf), math.nan), result)


def log1p(x: Val) -> Val:
    u = x.new(f"fadd {x}, {x.like(1).name}")
    lost = (x - (u - 1)) / u  # what rounding took from 1 + x
    return u.compare("==", 1).select(x, log(u) + lost.isnan().select(0, lost))


# π/2 in pieces of 33 bits, whose products with a whole number below 2²⁰ are exact.
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32)
SINE_RANGE = 1e6


def sine(x: Val, quarter_turns: int) -> Val:
    """sin(x + quarter_turns · π/2), for |x| up to `SINE_RANGE`."""
    dtype, x, magic = x.dtype, x.to(np.float64), 1.5 * 2**52
    shifted = _fma(x, 2 / math.pi, magic)
    n, r = shifted - magic, x
    for piece in _HALF_PI:
        r = _fma(n, -piece, r)
    square, terms = r * r, range(1, 9 if dtype.itemsize == 8 else 6)
    odd, even = ([(-1) ** k / math.factorial(2 * k + extra) for k in terms] for extra in (1, 0))
    sin_r = _fma(r * square, _polynomial(square, odd), r)
    cos_r = _fma(square, _polynomial(square, even), 1)
    quadrant = shifted.bits_as(np.uint64) + quarter_turns
    result = (quadrant & 1).compare("==", 0).select(x.compare("==", 0).select(x, sin_r), cos_r)
    return (result.bits_as(np.uint64) ^ ((quadrant >> 1) << 63)).bits_as(np.float64).to(dtype)
