# Elementary functions on vectors, each to a few units in the last place. NaN passes through.

from libc cimport math
from libc.stdint cimport uint64_t

from simd.vector cimport (
    REAL_BITS, SINGLE, at_least, bits_of, from_bits, fused, if_less, one, real, splat, vec, words, zero,
)

cdef extern from *:
    enum:  # for float32, then for float64
        MANTISSA_BITS "BY_DTYPE(23, 52)"
        EXP_TERMS "BY_DTYPE(6, 12)"
        LOG_TERMS "BY_DTYPE(7, 16)"
        SINE_TERMS "BY_DTYPE(5, 9)"
        TAIL_TERMS "BY_DTYPE(9, 22)"

# Taylor series, lowest power first.
cdef real EXP_SERIES[EXP_TERMS]  # (exp(r) - 1 - r) / r^2
cdef real LOG_SERIES[LOG_TERMS]  # 2 atanh(s) / s, in s^2
cdef real SINE_SERIES[SINE_TERMS]  # sin(r) / r, in r^2
cdef real COSINE_SERIES[SINE_TERMS]  # cos(r), in r^2
# Chebyshev fit of Phi(-x) exp(x^2 / 2) / t in 2t - 1, with t = 4 / (4 + x), up to Phi's underflow.
cdef real TAIL_SERIES[TAIL_TERMS]


cdef void fill_series():
    tail = [
        0.1888212895, 0.1519742997, 0.09678376364, 0.04662745115, 0.01510815106, 0.001898974079,
        -0.0009172430313, -0.000409134013, 0.0001124403749,
    ] if SINGLE else [
        0.18882128260393788, 0.15197416049297274, 0.09678435018555112, 0.0466304644899434,
        0.01509914372284383, 0.0018850472407764675, -0.0008699230936025637, -0.0004077046013979807,
        3.3336090869307535e-05, 5.777363087424801e-05, -4.771044063780186e-07, -8.785682185583872e-06,
        1.7915387047869368e-07, 1.4785950202586915e-06, -1.5693555854244134e-07, -2.5272891055186513e-07,
        6.635897864914938e-08, 3.587518516939577e-08, -1.8871021986326752e-08, -1.818954841419871e-09,
        2.944623145408513e-09, -5.494082731493367e-10,
    ]
    cdef int k
    for k in range(TAIL_TERMS):
        TAIL_SERIES[k] = tail[k]
    for k in range(EXP_TERMS):
        EXP_SERIES[k] = 1 / math.tgamma(k + 3)
    for k in range(LOG_TERMS):
        LOG_SERIES[k] = 2.0 / (2 * k + 1)
    for k in range(SINE_TERMS):
        SINE_SERIES[k] = math.pow(-1, k) / math.tgamma(2 * k + 2)
        COSINE_SERIES[k] = math.pow(-1, k) / math.tgamma(2 * k + 1)


fill_series()


cdef struct Dual:  # a function's value and its derivative
    vec value, slope


cdef inline vec by_dtype(double single, double wide) noexcept nogil:
    return splat(single if SINGLE else wide)


cdef inline vec polynomial(vec x, const real* series, int terms) noexcept nogil:
    cdef vec total = splat(series[terms - 1])
    cdef int k
    for k in range(2, terms + 1):
        total = fused(total, x, splat(series[terms - k]))
    return total


cdef inline vec rounder() noexcept nogil:
    """Adding this rounds to an integer, which the sum then holds in its lowest bits."""
    return splat(1.5 * (<uint64_t>1 << MANTISSA_BITS))


cdef inline vec exp_parts(vec x, vec* power) noexcept nogil:
    """Return e and set a power of two such that exp(x) = power * (1 + e), for x up to 88 or 709."""
    # At this bound the power's exponent field is zero, so anything lower gives exactly 0.
    x = at_least(x, by_dtype(-88, -709))
    cdef vec shifted = fused(x, splat(math.M_LOG2E), rounder())
    cdef vec n = shifted - rounder()
    cdef vec r = fused(n, by_dtype(-0.693115234375, -0.6931471803691238), x)
    r = fused(n, by_dtype(-3.1946184945309415e-05, -1.9082149292705877e-10), r)
    power[0] = from_bits((bits_of(shifted) << MANTISSA_BITS) + bits_of(one()))
    return fused(r * r, polynomial(r, EXP_SERIES, EXP_TERMS), r)


cdef inline vec exp_negative(vec x) noexcept nogil:
    """exp(x) for an x that cannot overflow it."""
    cdef vec power
    cdef vec excess = exp_parts(x, &power)
    return fused(power, excess, power)


cdef inline vec exp(vec x) noexcept nogil:
    return if_less(by_dtype(88.3, 709.4), x, splat(math.INFINITY), exp_negative(x))


cdef inline vec expm1_negative(vec x) noexcept nogil:
    cdef vec power
    cdef vec excess = exp_parts(x, &power)
    return fused(power, excess, power - one())


cdef inline vec log1p_unit(vec x) noexcept nogil:
    """log(1 + x) for x in [0, 1]."""
    cdef vec s = x / (x + splat(2))
    return s * polynomial(s * s, LOG_SERIES, LOG_TERMS)


cdef inline vec log_large(vec x) noexcept nogil:
    """log(x) for a finite x of at least 1."""
    cdef words exponent = (bits_of(x) - bits_of(one())) >> MANTISSA_BITS
    cdef vec mantissa = from_bits(bits_of(x) - (exponent << MANTISSA_BITS))
    cdef vec n = from_bits(bits_of(rounder()) + exponent) - rounder()
    return fused(n, splat(math.M_LN2), log1p_unit(mantissa - one())) + (x - x)


cdef inline Dual normal_tail(vec x) noexcept nogil:
    """Phi(-x) and the normal density, for a finite x of at least 0."""
    cdef vec t = splat(4) / (x + splat(4))
    cdef vec bell = exp_negative(splat(-0.5) * x * x)
    cdef vec ratio = t * polynomial(fused(t, splat(2), splat(-1)), TAIL_SERIES, TAIL_TERMS)
    return Dual(bell * ratio, bell * splat(0.3989422804014327))


cdef inline vec sine_limit() noexcept nogil:
    """Up to here, multiples of the first two parts of pi / 2 are exact."""
    return by_dtype(8192, 1048576)


cdef inline Dual sine_cosine(vec x) noexcept nogil:
    """sin(x) and cos(x), for |x| up to sine_limit()."""
    cdef vec shifted = fused(x, splat(math.M_2_PI), rounder())
    cdef vec n = shifted - rounder()
    cdef vec r = fused(n, by_dtype(-1.5703125, -1.5707963267341256), x)
    r = fused(n, by_dtype(-0.0004837512969970703, -6.077100506303966e-11), r)
    r = fused(n, by_dtype(-7.549789954891882e-08, -2.0222662487959506e-21), r)
    cdef vec sin_r = r * polynomial(r * r, SINE_SERIES, SINE_TERMS)
    cdef vec cos_r = polynomial(r * r, COSINE_SERIES, SINE_TERMS)
    # An odd number of quarter turns swaps the two; each half turn flips both signs.
    cdef vec parity = from_bits(bits_of(one()) | (bits_of(shifted) << (REAL_BITS - 1)))
    cdef words flip = bits_of(shifted) >> 1 << (REAL_BITS - 1)
    return Dual(
        from_bits(bits_of(if_less(parity, zero(), cos_r, sin_r)) ^ flip),
        from_bits(bits_of(if_less(parity, zero(), -sin_r, cos_r)) ^ flip),
    )
