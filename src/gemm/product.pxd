# A matrix product as the register tile takes it. gemm/tile.pxi gives the contract.

from platform.indexing cimport Index
from simd.vector cimport LANES, REGISTERS, TILE_VECTORS, at_least, if_less, load, real, vec, zero

cdef enum:
    TILE_ROWS = 8  # at most: more would run out of address registers
    STRIP_COLUMNS = TILE_VECTORS * LANES

cdef enum Epilogue:
    KEEP
    RECTIFY  # max(value, 0)
    MASK  # value where gate > 0, else 0
    SCALE  # value * gate

cdef struct Product:
    Index rows, columns  # of c
    Index depth  # terms in each sum
    const real* a
    Index a_row, a_step  # strides along i and along k
    const real* b
    Index b_step
    real* c
    Index c_row
    const real* bias  # or NULL
    bint accumulate
    Epilogue epilogue
    const real* gate  # laid out like c
    Index ahead, ahead_step  # where, from the tile's first a, to prefetch at each k

cdef enum Packing:
    UNPACKED
    STREAMED  # unpacked too, but a few terms at a time
    GATHERED
    PAIRED


cdef inline Product new_product(real* c, Index c_row, Index rows, Index columns) noexcept nogil:
    """A plain product into c, still without operands."""
    return Product(
        rows=rows, columns=columns, a=NULL, a_row=0, a_step=0, b=NULL, b_step=0, c=c, c_row=c_row,
        depth=0, bias=NULL, accumulate=False, epilogue=KEEP, gate=NULL,
        ahead=0, ahead_step=0,
    )


cdef inline vec after_epilogue(Epilogue epilogue, vec value, const real* gate, Index i) noexcept nogil:
    if epilogue == RECTIFY:
        return at_least(value, zero())
    if epilogue == MASK:
        return if_less(zero(), load(gate + i), value, zero())
    return value * load(gate + i) if epilogue == SCALE else value


cdef inline int tile_height(int width) noexcept nogil:
    """The most rows whose sums fit the registers, beside `width` vectors of b and one of a."""
    return min(<int>TILE_ROWS, (REGISTERS - width - 1) // width)
