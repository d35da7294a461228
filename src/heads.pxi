# What a forward pass makes of its scores. mlp_fast/losses.py has the definitions.

cdef enum Head:
    SCORES
    FINITE_SCORES
    VALUES  # the scores; from here to TOP_CLASS, a lone column loses its axis
    MEANS  # their first half
    RATES  # exp
    LABELS  # whether each is positive
    TOP_CLASS
    SOFTMAX
    SIGMOIDS  # for a lone score, those of both classes
    LOSS

HEADS = ("scores", "finite scores", "values", "means", "rates", "labels", "top class", "softmax", "sigmoids")


cdef inline Index head_columns(Head head, Index outputs) noexcept nogil:
    if head == MEANS:
        return outputs // 2
    return 1 if head == TOP_CLASS else 2 if head == SIGMOIDS and outputs == 1 else outputs


cdef void softmax(real* scores, Index outputs, Index stride) noexcept nogil:
    cdef vec top = largest(scores, outputs, stride), total = zero(), value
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


cdef bint write_head(Head head, const Chunk* chunk, Index panel, Index outputs, void* result) noexcept nogil:
    """Fill the chunk's rows of the result. Returns False for a score or a rate that is not finite."""
    cdef real* scores = chunk.space + panel
    cdef Index columns = head_columns(head, outputs), row = 0, column
    if head != SCORES and not all_finite(scores, chunk.stride, outputs, chunk.rows):
        return False
    while row < chunk.rows:
        transform(head, scores + row, outputs, chunk.stride)
        row += LANES
    if head in (LABELS, TOP_CLASS):
        for row in range(chunk.rows):
            for column in range(columns):
                (<int64_t*>result)[(chunk.first + row) * columns + column] = <int64_t>at(chunk, panel, column)[row]
    else:
        to_rows(chunk, panel, <real*>result + chunk.first * columns, columns, Span(0, columns))
    return head != RATES or all_finite(scores, chunk.stride, outputs, chunk.rows)
