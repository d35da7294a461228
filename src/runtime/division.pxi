# How a batch is divided among threads.
#
# It is worked off in micro-batches, so that memory stays bounded and Ctrl-C is heard, in one of two ways.
#
# Shared: the team runs the micro-batch's chunks forward and back. Then it splits the parameter blocks, and each
# block's gradient is summed over the chunks and applied while it is still in cache.
#
# Sharded, for networks whose gradient is cheaper to send between cores than their activations: a shard is
# some of the chunks, which one thread takes all the way to a gradient of their own. Shards are added in pairs,
# and pairs of pairs, so a thread can add up its own before the team splits the blocks and updates. Each thread
# works from a copy of the parameters, and finds the others' updates in its shard's gradient.
#
# The order of every sum follows from the shapes. Where the threads choose between the two ways, the shared one
# sums each half of its chunks apart, as two shards would, and so gives the same bits.

from platform.indexing cimport Index, ceil_div, round_up
from simd.vector cimport LANES, LINE
# from platform/tuning.pxi use CHUNK_ROWS, tuning
# from runtime/passes.pxi use chunk_count

cdef enum:
    MAX_SHARDS = 64

cdef enum Ownership:  # what a thread gets of the parameter blocks; a line that changes cores is dear
    BANDS  # few bands of columns, so that it reads few of the others' activations
    CONTIGUOUS  # one run of memory, which the others hand over fastest
    OWN_UNITS  # in each layer, the weights that it used in a forward pass that the team shared

cdef struct Division:
    Index batch, parameters
    int ops  # those not in place, which is to say barriers in a pass
    bint whole_batch  # whether an op needs all rows at once, so that the batch is one micro-batch
    bint updating  # otherwise one batch's gradient is the result
    bint measuring  # whether the gradient's norm is needed before the update
    bint rotating  # whether the update needs each weight's whole gradient
    bint several_terms  # whether a chunk adds to a gradient more than once, and so not as a shard's sum would
    # From those alone.
    Index micro_batch
    Index block_rows  # whose inputs should stay in cache from block to block
    Index natural_shards
    bint halves  # whether the shared way keeps two sums
    # For the present team.
    int threads
    Index shards  # 0 for the shared way


cdef void divide_batch(Division* division, double row_work) noexcept nogil:
    cdef Index batch = division.batch, shards = 1
    division.block_rows = min(batch, tuning.micro_batch_rows)
    division.micro_batch = batch if division.whole_batch else division.block_rows
    if may_switch(division):  # as for shards, which it may come to
        division.block_rows = min(batch, <Index>CHUNK_ROWS)
    division.halves = may_switch(division) and batch > 2 * CHUNK_ROWS
    if division.parameters > tuning.shard_parameters or batch < 2 * LINE:
        return
    # A shard of less than a chunk is slower, so only the first split goes below that.
    while (
        shards < MAX_SHARDS
        and 2 * shards * tuning.shard_work <= row_work * round_up(batch, LANES)
        and (shards == 1 or 2 * shards * CHUNK_ROWS <= batch)
    ):
        shards *= 2
    division.natural_shards, division.block_rows = shards, CHUNK_ROWS
    division.micro_batch = max(division.micro_batch, min(batch, shards * tuning.micro_batch_rows))


cdef inline bint may_switch(const Division* division) noexcept nogil:
    cdef bint repeats = division.updating or division.batch > tuning.micro_batch_rows  # or a second sum would not pay
    return repeats and division.parameters <= tuning.switch_parameters


cdef inline bint sums_like_halves(const Division* division, Index shards) noexcept nogil:
    cdef Index chunks = chunk_count(division.micro_batch)
    if shards == 2:
        return chunks >= 2 and division.micro_batch <= tuning.micro_batch_rows
    return shards == chunks <= 4 and not division.several_terms and division.batch <= tuning.micro_batch_rows


cdef void fit_to_team(Division* division, int threads, double work) noexcept nogil:
    """Take the way that suits up to `threads` threads."""
    cdef int sharing = <int>min(<double>threads, work / (3 * division.ops * tuning.shared_work + 1))
    cdef Index shards = division.natural_shards
    if may_switch(division) and shards and sharing >= 4 * shards and sums_like_halves(division, shards):
        shards, threads = 0, sharing
    elif may_switch(division) and not shards and threads > 1 and sums_like_halves(division, threads):
        shards = threads
    division.shards, division.threads = shards, <int>min(threads, shards or threads)


cdef inline Ownership ownership_for(const Division* division) noexcept nogil:
    if division.shards:
        return CONTIGUOUS
    return OWN_UNITS if division.batch <= CHUNK_ROWS else BANDS


cdef inline Index chunks_in(const Division* division, Index rows) noexcept nogil:
    return 2 if division.shards == 2 and division.batch <= CHUNK_ROWS and rows > LANES else chunk_count(rows)


cdef inline Index longest_chunk(const Division* division) noexcept nogil:
    """At most, for any team."""
    cdef bint halved = division.natural_shards == 2 and division.batch <= CHUNK_ROWS
    return round_up(ceil_div(division.batch, 2), LANES) if halved else division.micro_batch


cdef inline bint sums_by_shard(const Division* division) noexcept nogil:
    return division.micro_batch > tuning.micro_batch_rows and not division.whole_batch


cdef inline Index loss_sum_count(const Division* division) noexcept nogil:
    return division.shards if sums_by_shard(division) else chunks_in(division, division.micro_batch)


cdef inline Index gradient_count(const Division* division) noexcept nogil:
    return division.shards or 1 + division.halves


cdef inline Index partial_sum_count(const Division* division, int threads) noexcept nogil:
    """Of the gradients that are left to reduce: one for each thread, or enough to come out nearly even."""
    cdef Index sums = 1
    while sums < division.shards and sums < threads * (4 if threads & (threads - 1) else 1):
        sums *= 2
    return sums if division.shards else gradient_count(division)


cdef inline bint fuses_update(const Division* division) noexcept nogil:
    cdef bint needs_sums = division.measuring or division.rotating or division.shards
    return division.updating and not needs_sums and division.batch <= division.micro_batch
