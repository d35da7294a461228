# Block sizes and thresholds. Tests shrink them, to reach every edge with small arrays.
#
# Work is counted in FMAs: the time of one vector multiply-add.

from platform.indexing cimport Index
from simd.vector cimport LANES, LINE, REAL_BITS

cdef enum:
    CHUNK_ROWS = 64  # rows that pass through the layers together
    UPDATE_WORK = 24  # FMAs to update one vector of parameters

cdef struct Tuning:
    Index depth_block  # terms summed at a time, so that the vector operand stays in L2
    Index height_bytes  # of the broadcast operand that is reused from L1
    Index long_row  # of weights, for dot products
    Index skip_vectors  # the narrowest product that gains by skipping zeros
    Index skip_rows  # the fewest rows that do
    Index skip_reuse  # multiply-adds for each value that skipping has to transpose, at least
    Index skip_percent  # of values that may be non-zero in a block whose zeros are skipped
    Index streams  # long rows of weights that a product for few rows reads side by side
    Index pair_width  # the narrowest layer that gains by bfloat16
    Index gather_weights  # from so many on, a backward product gathers them; wide vectors hide the misses
    Index cached_table  # values in a table whose rows need no prefetching
    Index micro_batch_rows  # rows whose activations are kept for one weight-gradient product
    Index band_bytes  # of a layer's input that a weight-gradient block reuses from L2
    Index block_parameters  # parameters in a block of the gradient, at least
    Index shard_parameters  # networks up to this size give each shard of rows its own gradient
    Index switch_parameters  # up to this size, they may do so if that gives each thread one shard
    Index half_chunk_parameters  # that each thread may as well read whole, for a prediction
    Index shard_work  # FMAs that justify a shard
    Index thread_work  # FMAs between barriers that justify a thread
    Index shared_work  # FMAs that an op must give each thread to pay for a barrier of its own
    Index slice_work  # FMAs that a thread is given between checks for Ctrl-C
    Index kept_bytes  # of a run's memory, for the next run; a whole batch's activations can take far more
    bint adaptive  # whether to use fewer threads while the cores are busy, or a trial finds that faster
    bint oversubscribe  # whether n_threads may exceed the CPUs, so that large teams can be tried on a small machine

cdef Tuning tuning = Tuning(
    depth_block=32768 // REAL_BITS,
    height_bytes=16384,
    long_row=16 * LANES,
    skip_vectors=4,
    skip_rows=20,
    skip_reuse=20,
    skip_percent=80,
    streams=32,
    pair_width=16,
    gather_weights=20_000 * LINE if LANES < LINE else 1 << 40,
    cached_table=4096 * LINE,
    micro_batch_rows=512,
    band_bytes=420_000,
    block_parameters=1024,
    shard_parameters=50_000,
    switch_parameters=600_000,
    half_chunk_parameters=16_000 * LINE,
    shard_work=12_000,
    thread_work=12_000,
    shared_work=4_000,
    slice_work=60_000_000,
    kept_bytes=1 << 28,
    adaptive=True,
    oversubscribe=False,
)
cdef int tuning_version = 0  # plans of an earlier one are stale


def retune(**changes):
    """Change some settings, and return all as they were."""
    global tuning, tuning_version
    cdef dict before = tuning
    tuning, tuning_version = before | changes, tuning_version + 1
    return before
