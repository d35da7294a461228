# The compiled forms of the two functions of mlp_fast/_optimizers/inverse_hessian.py.

cimport numpy as cnp
from libc.stdint cimport int64_t

from platform.indexing cimport Index
from simd.arrays cimport array_data, real_data
from simd.vector cimport LANES, add_run, real
# from platform/team.pxi use run_released, threads_for
# from optimizers/inverse_hessian.pxi use BAND, MAX_GROUPS, TrianglePass, add_then_dot, first_row_of_group,
#     triangle_worker
# from bindings/program.pxi use new_matrix


def update_and_multiply(int threads, cnp.ndarray triangle, double scale, cnp.ndarray factors, cnp.ndarray vector):
    cdef Index size = len(vector), area = size * (size + BAND) // 2, groups = 1, group
    if size % BAND:
        raise ValueError("the kernels were given a triangle that is not made of whole bands")
    while groups < MAX_GROUPS and 12 * BAND * groups <= size:
        groups *= 2
    cdef cnp.ndarray products = new_matrix(groups, size)
    cdef TrianglePass job = TrianglePass(
        real_data(triangle, area), real_data(factors, 4 * size), real_data(vector, size), real_data(products, 0), scale,
        size, groups,
    )
    cdef double work = 6.0 * area / LANES
    run_released(triangle_worker, &job, <int>min(<Index>threads_for(work, threads), groups), work)
    for group in range(groups - 1):  # the last is the longest
        add_run(job.products + (groups - 1) * size, job.products + group * size, first_row_of_group(&job, group + 1))
    return products[groups - 1]


def two_loop(cnp.ndarray pairs, cnp.ndarray curvatures, cnp.ndarray order, double scale, cnp.ndarray vector):
    cdef Index size = len(vector), count = len(order), room = len(curvatures), i
    if count and not 0 <= order.min() <= order.max() < room:
        raise IndexError("the kernels were given a step that does not exist")
    cdef cnp.ndarray result = vector.copy(), weights = new_matrix(1, count)
    cdef const int64_t* places = <const int64_t*>array_data(order, cnp.NPY_INT64, count)
    cdef const real* steps = real_data(pairs, 2 * room * size)
    cdef const real* changes = steps + size
    cdef const real* divisors = real_data(curvatures, room)
    cdef real* product = real_data(result, size)
    cdef real* first_weights = real_data(weights, count)
    cdef const real* added = product
    cdef real weight = 0
    with nogil:  # each pass adds the last pair's term, and finds the next one's weight
        for i in range(count - 1, -1, -1):
            weight = -add_then_dot(product, weight, added, steps + 2 * size * places[i], size) / divisors[places[i]]
            added, first_weights[i] = changes + 2 * size * places[i], -weight
        add_then_dot(product, weight, added, product, size)
        for i in range(size):
            product[i] *= scale
        weight = 0
        for i in range(count):
            weight = -add_then_dot(product, weight, added, changes + 2 * size * places[i], size) / divisors[places[i]]
            added, weight = steps + 2 * size * places[i], first_weights[i] + weight
        add_then_dot(product, weight, added, product, size)
    return result
