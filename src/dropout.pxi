# Dropout. Whether a value is dropped is a hash of the layer's seed, the step, the row's place in
# its batch and the unit, so masks need no state and no order. layers.Dropout defines the same hash.

cdef uint32_t GOLDEN = 0x9E3779B9U


cdef inline hashes scramble(hashes h) noexcept nogil:
    h = (h ^ (h >> 16)) * 0x7FEB352DU
    h = (h ^ (h >> 15)) * 0x846CA68BU
    return h ^ (h >> 16)


cdef void drop(const Stage* stage, const Place* place, const Chunk* chunk, Span units) noexcept nogil:
    cdef hashes key = scramble(scramble(to_hashes(zero()) + <uint32_t>chunk.step) + stage.drop_seed)
    cdef vec threshold = splat(math.floor(stage.drop_rate * (1 << 24)))
    cdef vec scale = splat(1 / (1 - stage.drop_rate)), factor
    cdef bint sloped = place.slope != ABSENT, activated = stage.activation != NO_ACTIVATION
    cdef real* values = chunk.space + place.output
    cdef real* slopes = chunk.space + place.slope
    cdef Index row = 0, stride = chunk.stride, unit, i
    cdef hashes row_keys
    while row < chunk.rows:
        row_keys = scramble(key + (to_hashes(lane_numbers()) + <uint32_t>(chunk.batch_row + row)) * GOLDEN)
        for unit in range(units.start, units.stop):
            i = unit * stride + row
            factor = if_less(from_hashes(scramble(row_keys + <uint32_t>unit * GOLDEN) >> 8), threshold, zero(), scale)
            store(values + i, load(values + i) * factor)
            if sloped:
                if activated:
                    factor *= load(slopes + i)
                store(slopes + i, factor)
        row += LANES
