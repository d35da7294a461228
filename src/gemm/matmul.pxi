# Cutting a matrix product into tiles so that its operands are reused from the caches.

from gemm.product cimport (
    GATHERED, KEEP, PAIRED, STREAMED, STRIP_COLUMNS, UNPACKED, Epilogue, Packing, Product, tile_height,
)
from platform.indexing cimport Index, Span
from simd.vector cimport HAS_PAIRS, TILE_VECTORS, real
# from platform/tuning.pxi use tuning
# from gemm/tile.pxi use multiply_band
# from gemm/packing.pxi use PACK_DEPTH, gathered_block, paired_block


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
    if packing == STREAMED:
        return tuning.streams
    return min(tuning.depth_block, <Index>(PACK_DEPTH << (packing == PAIRED)))


cdef void multiply(Product* p, Index depth, Packing packing) noexcept nogil:
    """Compute a product in blocks along k. Uses `p` up."""
    cdef Epilogue epilogue = p.epilogue
    while depth > 0:
        p.depth = min(depth, block_terms(packing))
        depth -= p.depth
        p.epilogue = KEEP if depth else epilogue
        if HAS_PAIRS and packing == PAIRED:
            paired_block(p)
        elif packing == GATHERED:
            gathered_block(p)
        else:
            multiply_block(p)
        p.a += p.depth * p.a_step
        p.b += p.depth * p.b_step
        p.bias, p.accumulate = NULL, True
