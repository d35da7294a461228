# Batch normalisation by a batch's own statistics. It needs all rows at once, so it is no stage: it
# works on whole row-major matrices, a vector of columns at a time.

def batch_norm_forward(cnp.ndarray x, cnp.ndarray parameters, double epsilon, cnp.ndarray y, cnp.ndarray statistics):
    """`parameters` is weight, then bias. Sets y, and `statistics` to mean, variance and inverse deviation."""
    cdef Index rows = cnp.PyArray_DIM(x, 0), width = cnp.PyArray_SIZE(x) // rows, vector, column, left, row
    cdef const real* source = reals(x, rows * width)
    cdef const real* weight = reals(parameters, 2 * width)
    cdef real* target = reals(y, rows * width)
    cdef real* kept = reals(statistics, 3 * width)
    cdef vec mean, variance, inverse, value, gain, bias
    with nogil:
        for vector in range(ceil_div(width, LANES)):
            column = vector * LANES
            left, mean, variance = width - column, zero(), zero()
            for row in range(rows):
                mean += load_up_to(source + row * width + column, left)
            mean /= splat(rows)
            for row in range(rows):
                value = load_up_to(source + row * width + column, left) - mean
                variance = fused(value, value, variance)
            variance /= splat(rows)
            inverse = inverse_deviation(variance, epsilon)
            gain, bias = inverse * load_up_to(weight + column, left), load_up_to(weight + width + column, left)
            for row in range(rows):
                value = load_up_to(source + row * width + column, left) - mean
                store_up_to(target + row * width + column, fused(value, gain, bias), left)
            store_up_to(kept + column, mean, left)
            store_up_to(kept + width + column, variance, left)
            store_up_to(kept + 2 * width + column, inverse, left)


def batch_norm_backward(
    cnp.ndarray x, cnp.ndarray dy, cnp.ndarray parameters, cnp.ndarray statistics, cnp.ndarray dx, cnp.ndarray gradient
):
    """Sets dx, and `gradient`, which is laid out like `parameters`."""
    cdef Index rows = cnp.PyArray_DIM(x, 0), width = cnp.PyArray_SIZE(x) // rows, vector, column, left, row, i
    cdef const real* source = reals(x, rows * width)
    cdef const real* slope = reals(dy, rows * width)
    cdef const real* weight = reals(parameters, width)
    cdef const real* kept = reals(statistics, 3 * width)
    cdef real* target = reals(dx, rows * width)
    cdef real* sums = reals(gradient, 2 * width)
    cdef vec mean, inverse, along, total, value, gain
    with nogil:
        for vector in range(ceil_div(width, LANES)):
            column = vector * LANES
            left, along, total = width - column, zero(), zero()
            mean, inverse = load_up_to(kept + column, left), load_up_to(kept + 2 * width + column, left)
            for row in range(rows):
                i = row * width + column
                value = load_up_to(slope + i, left)
                along, total = fused(value, load_up_to(source + i, left) - mean, along), total + value
            store_up_to(sums + column, along * inverse, left)
            store_up_to(sums + width + column, total, left)
            along, total = along * inverse * inverse / splat(-rows), total / splat(rows)
            gain = inverse * load_up_to(weight + column, left)
            for row in range(rows):
                i = row * width + column
                value = fused(load_up_to(source + i, left) - mean, along, load_up_to(slope + i, left) - total)
                store_up_to(target + i, gain * value, left)
