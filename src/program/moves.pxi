# The kernels that a planner adds to those of the ops: into a chunk, between its layouts, and out of it.

from platform.indexing cimport Index, Span
from platform.system cimport atomic_add
from program.dataset cimport Dataset, Matrix, convert, is_plain, source_row, value_at
from program.types cimport INPUTS, JACOBIANS, TARGETS, Buffer, Call, Chunk, panel_at, rows_at
from simd.vector cimport LANES, all_finite, copy_values, load, load_up_to, real, store
# from simd/transpose.pxi use transpose, transpose_squares

cdef enum:
    FEW_ROWS_TO_MOVE = LANES // 8  # value by value; for more, a buffer has room for whole squares


cdef inline void fill_panel(
    const Chunk* chunk, const real* rows, Index stride, const Buffer* buffer, Span units
) noexcept nogil:
    cdef real* panel = panel_at(chunk, buffer.panel, units.start)
    transpose(rows + units.start, stride, panel, chunk.stride, chunk.rows, units.stop - units.start)


cdef inline void fill_rows(const Chunk* chunk, Index panel, real* rows, Index stride, Span units) noexcept nogil:
    cdef const real* source = panel_at(chunk, panel, units.start)
    transpose(source, chunk.stride, rows + units.start, stride, units.stop - units.start, chunk.rows)


cdef void to_panel(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    cdef const Buffer* buffer = call.target
    if chunk.rows <= FEW_ROWS_TO_MOVE:
        fill_panel(chunk, rows_at(chunk, buffer, 0), buffer.row_stride, buffer, units)
        return
    transpose_squares(
        rows_at(chunk, buffer, units.start), buffer.row_stride, panel_at(chunk, buffer.panel, units.start),
        chunk.stride, chunk.rows, units.stop - units.start,
    )


cdef void to_rows(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    cdef const Buffer* buffer = call.target
    if chunk.rows <= FEW_ROWS_TO_MOVE:
        fill_rows(chunk, buffer.panel, rows_at(chunk, buffer, 0), buffer.row_stride, units)
        return
    transpose_squares(
        panel_at(chunk, buffer.panel, units.start), chunk.stride, rows_at(chunk, buffer, units.start),
        buffer.row_stride, units.stop - units.start, chunk.rows,
    )


cdef inline const Matrix* origin_of(const Chunk* chunk, const Buffer* buffer) noexcept nogil:
    cdef const Dataset* data = &chunk.context.data
    if buffer.origin == JACOBIANS:
        return &data.jacobians
    return &data.x if buffer.origin == INPUTS else &data.y if buffer.origin == TARGETS else &data.weights


cdef inline void check_finite(
    const Chunk* chunk, const real* values, Index stride, Index lines, Index length
) noexcept nogil:
    if chunk.context.checked and not all_finite(values, stride, lines, length):
        atomic_add(&chunk.context.faults, 1)


cdef void gather_rows(const Buffer* buffer, const Chunk* chunk, Span units) noexcept nogil:
    cdef const Matrix* matrix = origin_of(chunk, buffer)
    cdef const Dataset* data = &chunk.context.data
    cdef const char* start = matrix.data + units.start * matrix.column_step
    cdef real* rows = rows_at(chunk, buffer, units.start)
    cdef Index stride = buffer.row_stride, width = units.stop - units.start, row_step = matrix.row_step, row, i
    cdef const real* source
    if not is_plain(matrix):
        for row in range(chunk.rows):
            convert(
                start + source_row(data, chunk.first + row) * row_step, matrix.column_step, matrix.element,
                rows + row * stride, width,
            )
        return
    for row in range(chunk.rows):
        source, i = <const real*>(start + source_row(data, chunk.first + row) * row_step), 0
        while i + LANES < width:
            store(rows + i, load(source + i))
            i += LANES
        store(rows + i, load_up_to(source + i, width - i))
        rows += stride


cdef void read_rows(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    cdef const Buffer* buffer = call.target
    gather_rows(buffer, chunk, units)
    check_finite(chunk, rows_at(chunk, buffer, units.start), buffer.row_stride, chunk.rows, units.stop - units.start)


cdef void read_panel(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    """May go by way of the buffer's rows."""
    cdef const Buffer* buffer = call.target
    cdef const Matrix* matrix = origin_of(chunk, buffer)
    cdef const char* corner = matrix.data + chunk.first * matrix.row_step
    cdef bint in_order = chunk.context.data.order == NULL
    cdef Index unit
    if in_order and is_plain(matrix):
        fill_panel(chunk, <const real*>corner, matrix.row_step // <Index>sizeof(real), buffer, units)
    elif in_order and 0 < matrix.row_step < matrix.column_step:  # column-major, as a panel is
        for unit in range(units.start, units.stop):
            convert(
                corner + unit * matrix.column_step, matrix.row_step, matrix.element,
                panel_at(chunk, buffer.panel, unit), chunk.rows,
            )
    else:
        gather_rows(buffer, chunk, units)
        to_panel(call, chunk, units)
    check_finite(chunk, panel_at(chunk, buffer.panel, units.start), chunk.stride, units.stop - units.start, chunk.rows)


cdef void read_column(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    """The same for a buffer of one unit."""
    cdef const Matrix* matrix = origin_of(chunk, call.target)
    cdef real* panel = chunk.space + call.target.panel
    cdef Index row
    for row in range(chunk.rows):
        panel[row] = <real>value_at(matrix, source_row(&chunk.context.data, chunk.first + row), 0)
    check_finite(chunk, panel, 0, 1, chunk.rows)


cdef inline real* result_rows(const Call* call, const Chunk* chunk) noexcept nogil:
    return chunk.context.results[call.result] + chunk.batch_row * call.target.width


cdef void write_panel(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    fill_rows(chunk, call.target.panel, result_rows(call, chunk), call.target.width, units)


cdef void write_rows(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    cdef const real* rows = rows_at(chunk, call.target, units.start)
    cdef real* result = result_rows(call, chunk) + units.start
    cdef Index row
    for row in range(chunk.rows):
        copy_values(rows + row * call.target.row_stride, result + row * call.target.width, units.stop - units.start)
