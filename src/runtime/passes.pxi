# Running a plan's calls over some chunks.
#
# A thread that has its chunks to itself never waits. Threads that share chunks split each call, and meet at
# the plan's barriers.

from platform.indexing cimport Index, Span, ceil_div, partition, round_up
from program.types cimport ALL_ROWS, ALL_UNITS, BY_ROWS, NOTHING, Call, Chunk
from simd.vector cimport LANES
# from platform/tuning.pxi use CHUNK_ROWS
# from platform/team.pxi use Thread, barrier
# from losses/losses.pxi use LOSS_ROWS

cdef struct ThreadGroup:  # the threads that share some chunks, as one of them sees it
    Chunk* chunks
    Index count
    int rank, size
    Thread* thread


cdef ThreadGroup join_group(Chunk* chunks, Index count, Thread* thread) noexcept nogil:
    """Give each thread whole chunks if that comes out nearly even, and otherwise share them."""
    cdef int groups = thread.size
    if 8 * round_up(count, groups) > 9 * count:
        while count % groups or thread.size % groups:
            groups -= 1
    cdef int size = thread.size // groups
    cdef Span mine = partition(count, thread.rank // size, groups, 1)
    return ThreadGroup(chunks + mine.start, mine.stop - mine.start, thread.rank % size, size, thread)


cdef inline Span part_of(const Call* call, const Chunk* chunk, int rank, int size) noexcept nogil:
    if call.split == BY_ROWS:
        return partition(chunk.rows, rank, size, LOSS_ROWS)
    return partition(call.target.width, rank, size, LANES)


cdef inline void run_alone(const Call* call, const Chunk* chunk) noexcept nogil:
    while call != NULL:
        call.kernel(call, chunk, part_of(call, chunk, 0, 1))
        call = call.next


cdef void run_calls(const Call* first, const ThreadGroup* group) noexcept nogil:
    """Between two barriers, a chunk goes through all calls while it is in cache."""
    cdef const Call* stop
    cdef const Call* call
    cdef const Chunk* chunk
    cdef bint shares_units = group.size > 1, shares_rows = group.size < group.thread.size
    cdef Span part
    cdef Index c
    while first != NULL:
        if (first.waits == ALL_UNITS and shares_units) or (first.waits == ALL_ROWS and shares_rows):
            barrier(group.thread)
        stop = first.next
        while stop != NULL and stop.waits == NOTHING:
            stop = stop.next
        for c in range(group.count):
            call, chunk = first, &group.chunks[c]
            part = part_of(call, chunk, group.rank, group.size)
            while call != stop and part.start < part.stop:
                call.kernel(call, chunk, part)
                call = call.next
        first = stop


cdef inline Index chunk_count(Index rows) noexcept nogil:
    """Threads that have whole chunks need not meet, and an even number is easier to share out."""
    return round_up(ceil_div(rows, CHUNK_ROWS), 2) if rows > CHUNK_ROWS else 1
