# The product for an operand that a ReLU has filled with zeros, commonly half of it or more.
#
#     c[i][j] = epilogue(sum over the k with a[i][k] != 0 of a[i][k] * b[k][j]  (+ c[i][j]))
#
# One row of c is summed at a time, so every multiply-add needs a load. That keeps pace with the
# multipliers only from L1, which is why b is taken in blocks of SKIP_DEPTH by SKIP_VECTORS.
# `a` is contiguous along k. A block with few zeros goes to the register tile, which sums in the same
# order, so no result depends on that choice or on how the rows and the columns are cut.

from libc.stdint cimport uint64_t

from gemm.product cimport KEEP, MASK, RECTIFY, Product
from platform.indexing cimport Index, Span, ceil_div, partition
from platform.system cimport count_bits, lowest_bit
from simd.vector cimport (
    LANES, at_least, fused, if_less, load, load_up_to, nonzero_lanes, offset_or_null, opaque, prefetch_run, real, splat,
    store_up_to, vec, zero,
)
# from platform/tuning.pxi use tuning
# from simd/transpose.pxi use transpose
# from gemm/matmul.pxi use multiply_block

cdef enum:
    SKIP_DEPTH = 64  # the bits of a mask
    SKIP_VECTORS = 8  # enough independent sums to hide a multiply-add's latency
    SKIP_ROWS = 64  # of c, for each pass over b

cdef enum Operand:  # how b lies
    READY  # in aligned rows that spread over the cache's sets
    ROWS  # b[k][j]
    COLUMNS  # b[j][k]

cdef struct SkipBlock:
    const real* b
    Index b_step
    Index column
    int tail  # lanes of the last vector
    # `runs` runs of `length` values to prefetch, a few with each row.
    const real* ahead
    Index runs, length, run_step


cdef inline void sum_nonzeros(
    const Product* p, const uint64_t* masks, const SkipBlock* block, int width
) noexcept nogil:
    cdef vec sums[SKIP_VECTORS]
    cdef vec factor
    cdef Index b_step = block.b_step, each = ceil_div(block.runs, p.rows), row, run, k
    cdef const real* a
    cdef const real* b
    cdef real* c
    cdef uint64_t mask
    cdef int j, tail = block.tail
    for row in range(p.rows):
        a, c, mask = p.a + row * p.a_row, p.c + row * p.c_row + block.column, masks[row]
        for run in range(row * each, min((row + 1) * each, block.runs)):
            prefetch_run(block.ahead + run * block.run_step, block.length)
        for j in range(width):
            sums[j] = zero()
        while mask:
            k = lowest_bit(mask)
            mask &= mask - 1
            factor, b = splat(a[k]), opaque(block.b + k * b_step)
            for j in range(width):
                sums[j] = fused(factor, load(b + j * LANES), sums[j])
        if p.accumulate:
            for j in range(width):
                sums[j] += load_up_to(c + j * LANES, tail if j == width - 1 else LANES)
        if p.epilogue == RECTIFY:
            for j in range(width):
                sums[j] = at_least(sums[j], zero())
        elif p.epilogue == MASK:
            for j in range(width):
                sums[j] = if_less(zero(), load(p.gate + (c - p.c) + j * LANES), sums[j], zero())
        for j in range(width):
            store_up_to(c + j * LANES, sums[j], tail if j == width - 1 else LANES)


cdef void skip_block(const Product* p, const uint64_t* masks, const SkipBlock* block, Index vectors) noexcept nogil:
    # Locals, since vector stores could alias the fields.
    cdef Product whole = p[0]
    cdef SkipBlock part = block[0]
    if vectors == 8:
        sum_nonzeros(&whole, masks, &part, 8)
    elif vectors == 7:
        sum_nonzeros(&whole, masks, &part, 7)
    elif vectors == 6:
        sum_nonzeros(&whole, masks, &part, 6)
    elif vectors == 5:
        sum_nonzeros(&whole, masks, &part, 5)
    elif vectors == 4:
        sum_nonzeros(&whole, masks, &part, 4)
    elif vectors == 3:
        sum_nonzeros(&whole, masks, &part, 3)
    elif vectors == 2:
        sum_nonzeros(&whole, masks, &part, 2)
    else:
        sum_nonzeros(&whole, masks, &part, 1)


cdef void full_block(Product p, const SkipBlock* block, Index width) noexcept nogil:
    p.b, p.b_step, p.a_step = block.b, block.b_step, 1
    p.c, p.gate, p.columns = p.c + block.column, offset_or_null(<real*>p.gate, block.column), width
    multiply_block(&p)


cdef inline uint64_t nonzeros(const real* values, Index count) noexcept nogil:
    """A bit for each of up to 64 values. Reads whole vectors."""
    cdef uint64_t mask = 0
    cdef int i
    for i in range(SKIP_DEPTH // LANES):
        if i * LANES < count:
            mask |= nonzero_lanes(load(values + i * LANES)) << (i * LANES)
    return mask & (~<uint64_t>0 >> (SKIP_DEPTH - count))


cdef void skip_segment(const Product* p, Operand layout, Index ahead) noexcept nogil:
    """Up to SKIP_ROWS rows and SKIP_DEPTH terms. Unless `ahead` is 0, the next segment's b lies that far on."""
    cdef vec packed[SKIP_DEPTH * SKIP_VECTORS]
    cdef uint64_t masks[SKIP_ROWS]
    cdef Index blocks = ceil_div(p.columns, SKIP_VECTORS * LANES), number, row, k, j, width, vectors
    cdef Index depth = p.depth, filled = 0
    cdef const real* source
    cdef Span columns
    cdef SkipBlock block
    for row in range(p.rows):
        masks[row] = nonzeros(p.a + row * p.a_row, depth)
        filled += count_bits(masks[row])
    for number in range(blocks):
        columns = partition(p.columns, number, blocks, LANES)
        width = columns.stop - columns.start
        vectors = ceil_div(width, LANES)
        source = p.b + columns.start * (p.b_step if layout == COLUMNS else 1)
        block = SkipBlock(
            b=<real*>&packed[0], b_step=vectors * LANES, column=columns.start, tail=width - (vectors - 1) * LANES,
            ahead=source + ahead, runs=depth, length=width, run_step=p.b_step,
        )
        if layout == READY:
            block.b, block.b_step = source, p.b_step
        elif layout == ROWS:
            for k in range(depth):
                for j in range(vectors):
                    packed[k * vectors + j] = load(source + k * p.b_step + j * LANES)
        else:
            transpose(source, p.b_step, <real*>&packed[0], block.b_step, width, depth)
            block.runs, block.length = width, depth
        if ahead == 0:
            block.runs = 0
        if 100 * filled <= tuning.skip_percent * p.rows * depth:
            skip_block(p, masks, &block, vectors)
        else:
            full_block(p[0], &block, width)


cdef void multiply_skipping(const Product* whole, Index depth, Operand layout) noexcept nogil:
    """A gate needs a product of up to SKIP_ROWS rows."""
    cdef Index jump = SKIP_DEPTH * (1 if layout == COLUMNS else whole.b_step)
    cdef Index parts = ceil_div(whole.rows, SKIP_ROWS), part, left
    cdef Product p
    cdef Span rows
    for part in range(parts):
        p, rows, left = whole[0], partition(whole.rows, part, parts, 1), depth
        p.rows, p.a, p.c = rows.stop - rows.start, p.a + rows.start * p.a_row, p.c + rows.start * p.c_row
        while left > 0:
            p.depth = min(left, <Index>SKIP_DEPTH)
            left -= p.depth
            p.epilogue = KEEP if left else whole.epilogue
            skip_segment(&p, layout, jump if left else 0)
            p.a += p.depth
            p.b += jump
            p.accumulate = True
