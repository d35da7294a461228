# A batch's entries, grouped by the row of the table that each reads. A row's gradient is the sum, over its
# entries, of the entry's value times a row of deltas.
#
# The table's rows fall into parts, and each thread takes some of those. Sums are kept for each part, and a row's
# entries stand in the batch's order, so nothing depends on the team.

from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memset

from platform.indexing cimport Index
from program.dataset cimport Dataset, SparseMatrix, source_row
from program.table cimport Table, table_row
from program.types cimport ABSENT
from simd.vector cimport LANES, LINE, fused, load, real, splat, store, vec, zero

cdef enum:
    TABLE_PARTS = 64  # the bits of a mask

cdef struct Entry:
    const real* deltas
    Index earlier  # the same row's entry before it, or ABSENT
    real value

cdef struct UsedRow:
    Index row, last  # its number in the table, and its last entry

cdef struct Entries:  # of one thread
    Entry* entries
    UsedRow* used
    uint32_t* slots  # one more than a row's place among those used, or 0
    Index count, used_count
    Index slot_count
    int hash_shift  # 0 if each of the table's rows has a slot to itself
    int part_shift
    uint64_t parts  # the thread's own


cdef inline Index part_number(const Entries* found, Index row) noexcept nogil:
    return (row >> found.part_shift) & (TABLE_PARTS - 1)


cdef inline bint is_own(const Entries* found, Index row) noexcept nogil:
    return found.parts >> part_number(found, row) & 1


cdef Entries size_entries(const Table* table, Index most, bint lazy) noexcept nogil:
    """For a batch of up to `most` entries. It has no memory yet."""
    cdef Entries found = Entries(NULL, NULL, NULL, most, min(most, table.rows), table.rows, 0, 0, 0)
    cdef Index run = LINE if lazy else table.rows * table.width // (2 * TABLE_PARTS)  # of values in one part, at least
    while table.width << found.part_shift < max(run, <Index>LINE):
        found.part_shift += 1
    if lazy and table.rows > 8 * most:
        found.slot_count, found.hash_shift = 2, 63
        while found.slot_count < 4 * most:
            found.slot_count, found.hash_shift = 2 * found.slot_count, found.hash_shift - 1
    return found


cdef inline void link_entry(Entries* found, Index number) noexcept nogil:
    """Its `earlier` holds its row until now."""
    cdef Index row = found.entries[number].earlier, slot = row
    if found.hash_shift:
        slot = <uint64_t>row * 0x9E3779B97F4A7C15ULL >> found.hash_shift
        while found.slots[slot] and found.used[found.slots[slot] - 1].row != row:
            slot = (slot + 1) & (found.slot_count - 1)
    # Without a branch on whether the row is new, which no CPU could predict.
    found.used[found.used_count] = UsedRow(row, ABSENT)
    cdef Index known = found.slots[slot], place = known - 1 if known else found.used_count
    found.used_count += known == 0
    found.slots[slot], found.entries[number].earlier, found.used[place].last = place + 1, found.used[place].last, number


cdef void group_entries(
    Entries* shared, const Table* table, const Dataset* data, Index first, Index rows, const real* deltas, Index stride
) noexcept nogil:
    """Those of the thread's own parts, for `rows` positions from `first`. Stored zeros are none."""
    cdef Entries found = shared[0]
    cdef const SparseMatrix* x = &data.sparse
    cdef Index position, source, row, i
    found.count = found.used_count = 0
    for position in range(rows):
        source = source_row(data, first + position)
        for i in range(table.lookups):
            row = max(table_row(&table.columns[i], &data.x, source), 0)
            found.entries[found.count] = Entry(deltas + i * table.width, row, 1)
            found.count += is_own(&found, row)
        if not table.lookups:
            for i in range(x.starts[source], x.starts[source + 1]):
                found.entries[found.count] = Entry(deltas, x.columns[i], x.values[i])
                found.count += is_own(&found, x.columns[i]) & (x.values[i] != 0)
        deltas += stride
    memset(found.slots, 0, found.slot_count * sizeof(uint32_t))
    for i in range(found.count):
        link_entry(&found, i)
    shared[0] = found


cdef inline void sum_vectors(const Entry* entries, Index last, Index unit, real* target, int vectors) noexcept nogil:
    cdef vec sums[4]
    cdef int j
    for j in range(vectors):
        sums[j] = zero()
    while last != ABSENT:
        for j in range(vectors):
            sums[j] = fused(splat(entries[last].value), load(entries[last].deltas + unit + j * LANES), sums[j])
        last = entries[last].earlier
    for j in range(vectors):
        store(target + unit + j * LANES, sums[j])


cdef inline void row_gradient(const Entries* found, Index last, Index width, real* target) noexcept nogil:
    """Reads and writes up to a vector too far."""
    cdef Index unit = 0
    while unit + 3 * LANES < width:
        sum_vectors(found.entries, last, unit, target, 4)
        unit += 4 * LANES
    while unit + LANES < width:
        sum_vectors(found.entries, last, unit, target, 2)
        unit += 2 * LANES
    if unit < width:
        sum_vectors(found.entries, last, unit, target, 1)


cdef Index most_entries(const Table* table, const Dataset* data, Index batch) noexcept nogil:
    cdef Index most = batch * table.lookups, total = 0, position, source
    for position in range(0 if table.lookups else data.count):
        source = source_row(data, position)
        total = (total if position % batch else 0) + data.sparse.starts[source + 1] - data.sparse.starts[source]
        most = max(most, total)
    return most
