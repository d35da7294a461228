# Sizes, and their division among threads.

ctypedef Py_ssize_t Index

cdef struct Span:
    Index start, stop


cdef inline Index ceil_div(Index a, Index b) noexcept nogil:
    return (a + b - 1) // b


cdef inline Index round_up(Index a, Index multiple) noexcept nogil:
    return ceil_div(a, multiple) * multiple


cdef inline Span partition(Index total, Index part, Index parts, Index multiple) noexcept nogil:
    """One of `parts` nearly equal spans of `total`, cut at multiples of `multiple`.

    Later spans get the spare blocks, since the last block may be short.
    """
    cdef Index blocks = ceil_div(total, multiple)
    if parts == 1:
        return Span(0, total)
    return Span(blocks * part // parts * multiple, min(total, blocks * (part + 1) // parts * multiple))
