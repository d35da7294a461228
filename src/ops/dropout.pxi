# Dropout. Whether a value is dropped is a hash of the layer's seed, the step, the row's place in
# its batch and the unit, so masks need no state and no order. The NumPy layer defines the same hash.

from libc cimport math
from libc.stdint cimport uint32_t

from gemm.product cimport SCALE
from platform.indexing cimport Index, Span
from program.types cimport ABSENT, AS_PANEL, BY_UNITS, IN_TRAINING, NEVER, Buffer, Call, Chunk, Op
from simd.vector cimport (
    LANES, from_hashes, hashes, if_less, lane_numbers, load, real, splat, store, to_hashes, vec, zero,
)
# from program/binding.pxi use BoundOp, OpKind, register_op
# from program/planner.pxi use Plan
# from ops/shared.pxi use plan_slope

cdef uint32_t GOLDEN = 0x9E3779B9U

cdef struct Dropout:
    double rate
    uint32_t seed


cdef inline hashes scramble(hashes h) noexcept nogil:
    h = (h ^ (h >> 16)) * 0x7FEB352DU
    h = (h ^ (h >> 15)) * 0x846CA68BU
    return h ^ (h >> 16)


cdef void drop(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    cdef const Dropout* dropout = <const Dropout*>call.op.arguments
    cdef hashes key = scramble(scramble(to_hashes(zero()) + <uint32_t>chunk.step) + dropout.seed)
    cdef vec threshold = splat(math.floor(dropout.rate * (1 << 24)))
    cdef vec scale = splat(1 / (1 - dropout.rate)), factor
    cdef bint sloped = call.target.slope != ABSENT, chained = call.op.saved != ABSENT
    cdef real* values = chunk.space + call.target.panel
    cdef real* slopes = chunk.space + call.target.slope
    cdef Index row = 0, stride = chunk.stride, unit, i
    cdef hashes row_keys
    while row < chunk.rows:
        row_keys = scramble(key + (to_hashes(lane_numbers()) + <uint32_t>(chunk.batch_row + row)) * GOLDEN)
        for unit in range(units.start, units.stop):
            i = unit * stride + row
            factor = if_less(from_hashes(scramble(row_keys + <uint32_t>unit * GOLDEN) >> 8), threshold, zero(), scale)
            store(values + i, load(values + i) * factor)
            if sloped:
                if chained:
                    factor *= load(slopes + i)
                store(slopes + i, factor)
        row += LANES


cdef int bind_dropout(Op* op, BoundOp given) except -1:
    cdef Dropout* dropout = <Dropout*>given.arguments(sizeof(Dropout))
    dropout.rate, dropout.seed = given.setting("rate"), <uint32_t>given.setting("seed")
    op.runs = IN_TRAINING if dropout.rate > 0 else NEVER
    return 0


cdef int plan_dropout(Plan plan, Op* op) except -1:
    cdef Buffer* x = op.target
    plan.need(x, AS_PANEL)
    plan.add_call(drop, "dropout", op, x, x, BY_UNITS)
    plan.produce(x, AS_PANEL)
    op.saved = x.slope  # of the ops before it, which its own is multiplied into
    if x.delta != NULL and x.slope == ABSENT:
        x.gate, x.slope = SCALE, plan.reserve_panel(x.width)
    return 0


register_op("dropout", OpKind(
    bind=bind_dropout, plan_forward=plan_dropout, plan_backward=plan_slope, arity=1, in_place=True, applies_gate=False
))
