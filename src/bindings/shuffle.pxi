# The order that NumPy's shuffle gives, without its hard-to-predict branch on each rejected draw.
# On small networks that branch costs a twentieth of an epoch.

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int64_t, uint32_t

from platform.indexing cimport Index
from simd.arrays cimport array_data

cdef extern from "numpy/random/bitgen.h" nogil:
    ctypedef struct bitgen_t:
        void* state
        uint32_t (*next_uint32)(void* state) noexcept nogil

cdef enum:
    DRAWS = 256  # that are made before their swaps, whose misses of the cache can then overlap


def shuffle(generator, cnp.ndarray order):
    """Shuffle fewer than 2^32 row numbers in place, drawing from a NumPy bit generator."""
    cdef bitgen_t* source = <bitgen_t*>PyCapsule_GetPointer(generator.capsule, "BitGenerator")
    cdef int64_t* rows = <int64_t*>array_data(order, cnp.NPY_INT64, 0)
    cdef Index last = len(order) - 1, mask = (1 << (<object>last).bit_length()) - 1, accepted, i
    cdef uint32_t drawn[DRAWS]
    with generator.lock, nogil:
        while last > 0:
            accepted = 0
            for i in range(min(last - (mask >> 1), <Index>DRAWS)):  # so few that the mask holds for all
                drawn[accepted] = source.next_uint32(source.state) & mask
                accepted += drawn[accepted] <= last - accepted
            for i in range(accepted):
                rows[last - i], rows[drawn[i]] = rows[drawn[i]], rows[last - i]
            last -= accepted
            mask >>= last <= mask >> 1
