# Cutting a matrix product into tiles so that its operands are reused from the caches.

cdef inline Product product(real* c, Index c_row, Index rows, Index columns) noexcept nogil:
    """A plain product into c, still without operands."""
    return Product(
        rows=rows, columns=columns, a=NULL, a_row=0, a_step=0, b=NULL, b_step=0, c=c, c_row=c_row,
        depth=0, bias=NULL, accumulate=False, finish=KEEP, gate=NULL,
        ahead=0, ahead_step=0,
    )


cdef void multiply_block(const Product* p) noexcept nogil:
    cdef Index height = tile_height(TILE_VECTORS), depth = p.depth, band = p.rows
    cdef Span rows = Span(0, 0)
    if p.columns > STRIP_COLUMNS and band * depth * <Index>sizeof(real) > tuning.height_bytes:
        band = height * max(1, tuning.height_bytes // (height * depth * <Index>sizeof(real)))
    while rows.stop < p.rows:
        rows = Span(rows.stop, min(rows.stop + band, p.rows))
        multiply_band(p, rows)


cdef inline Index block_terms(Packing packing) noexcept nogil:
    if packing == UNPACKED:
        return tuning.depth_block
    return min(tuning.depth_block, <Index>(PACK_DEPTH << (packing == PAIRED)))


cdef void multiply(Product* p, Index depth, Packing packing) noexcept nogil:
    """Compute a product in blocks along k. Uses `p` up."""
    cdef Finish finish = p.finish
    while depth > 0:
        p.depth = min(depth, block_terms(packing))
        depth -= p.depth
        p.finish = KEEP if depth else finish
        if HAS_PAIRS and packing == PAIRED:
            paired_block(p)
        elif packing == GATHERED:
            gathered_block(p)
        else:
            multiply_block(p)
        p.a += p.depth * p.a_step
        p.b += p.depth * p.b_step
        p.bias, p.accumulate = NULL, True
