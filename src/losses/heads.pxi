# What a forward pass makes of its scores. mlp_fast/_losses has the definitions.

from libc.stdint cimport int64_t

from platform.indexing cimport Index, Span
from platform.system cimport atomic_add
from program.types cimport AS_PANEL, BY_ROWS, Call, Chunk
from simd.vector cimport LANES, all_finite, at_least, if_less, load, one, real, splat, store, vec, zero
# from simd/elementary.pxi use exp, exp_negative
# from program/moves.pxi use fill_rows
# from program/planner.pxi use OUTPUT_RESULT, Plan
# from ops/activation.pxi use sigmoid
# from losses/losses.pxi use top_score

cpdef enum Head:  # Python's names, in upper case
    SCORES
    FINITE_SCORES
    VALUES  # the scores
    MEANS  # their first half
    RATES  # exp
    LABELS  # whether each is positive
    TOP_CLASS
    SOFTMAX
    SIGMOIDS  # for a lone score, those of both classes


cdef inline bint gives_integers(Head head) noexcept nogil:
    return head in (LABELS, TOP_CLASS)


cdef inline bint drops_lone_column(Head head) noexcept nogil:
    return head in (VALUES, MEANS, RATES, LABELS, TOP_CLASS)


cdef inline Index head_columns(Head head, Index outputs) noexcept nogil:
    if head == MEANS:
        return outputs // 2
    return 1 if head == TOP_CLASS else 2 if head == SIGMOIDS and outputs == 1 else outputs


cdef void softmax(real* scores, Index outputs, Index stride) noexcept nogil:
    cdef vec top = top_score(scores, outputs, stride), total = zero(), value
    cdef Index unit
    for unit in range(outputs):
        value = exp_negative(load(scores + unit * stride) - top)
        total += value
        store(scores + unit * stride, value)
    total = one() / total
    for unit in range(outputs):
        store(scores + unit * stride, load(scores + unit * stride) * total)


cdef void top_class(real* scores, Index outputs, Index stride) noexcept nogil:
    """Leaves its index in place of the first score."""
    cdef vec top = load(scores), best = zero(), value
    cdef Index unit
    for unit in range(1, outputs):
        value = load(scores + unit * stride)
        best = if_less(top, value, splat(unit), best)
        top = at_least(top, value)
    store(scores, best)


cdef void transform(Head head, real* scores, Index outputs, Index stride) noexcept nogil:
    """One vector of rows, in place. There is room for a second score."""
    cdef vec value
    cdef Index unit
    if head == SOFTMAX:
        softmax(scores, outputs, stride)
    elif head == TOP_CLASS:
        top_class(scores, outputs, stride)
    elif head in (RATES, LABELS, SIGMOIDS):
        if head == SIGMOIDS and outputs == 1:
            value, outputs = load(scores), 2
            store(scores, -value)
            store(scores + stride, value)
        for unit in range(outputs):
            value = load(scores + unit * stride)
            if head == LABELS:
                value = if_less(zero(), value, one(), zero())
            else:
                value = exp(value) if head == RATES else sigmoid(value, zero()).value
            store(scores + unit * stride, value)


cdef void apply_head(const Call* call, const Chunk* whole, Span rows) noexcept nogil:
    """Fill some rows of the result. A score or a rate that is not finite is a fault."""
    cdef Head head = (<const Head*>whole.context.ending)[0]
    cdef Chunk chunk = whole[0]
    cdef Index panel = call.target.panel, outputs = call.target.width, columns = head_columns(head, outputs)
    cdef Index row = 0, column
    cdef real* result = chunk.context.results[OUTPUT_RESULT]
    chunk.space, chunk.first, chunk.rows = chunk.space + rows.start, chunk.first + rows.start, rows.stop - rows.start
    cdef real* scores = chunk.space + panel
    cdef int64_t* integers = <int64_t*>result + chunk.first * columns
    if not all_finite(scores, chunk.stride, outputs, chunk.rows):
        atomic_add(&chunk.context.faults, 1)
        return
    while row < chunk.rows:
        transform(head, scores + row, outputs, chunk.stride)
        row += LANES
    if gives_integers(head):
        for row in range(chunk.rows):
            for column in range(columns):
                integers[row * columns + column] = <int64_t>scores[column * chunk.stride + row]
    else:
        fill_rows(&chunk, panel, result + chunk.first * columns, columns, Span(0, columns))
    if head == RATES and not all_finite(scores, chunk.stride, outputs, chunk.rows):
        atomic_add(&chunk.context.faults, 1)


cdef int plan_head(Plan plan) except -1:
    plan.need(plan.output, AS_PANEL)
    plan.add_call(apply_head, "head", NULL, plan.output, plan.output, BY_ROWS)
    return 0
