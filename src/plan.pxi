# How a batch is divided among threads.
#
# It is worked off in rounds, so that memory stays bounded and Ctrl-C is heard, in one of two ways.
#
# Shared: the team runs the round's chunks forward and back. Then it splits the pieces, and each
# piece's gradient is summed over the round and applied while it is still in cache.
#
# Slabs, for networks whose gradient is cheaper to send between cores than their activations: a slab is
# some of the round's chunks, which one thread takes all the way to a gradient of their own. Slabs are
# added in pairs, and pairs of pairs, so a thread can add up its own before the team splits the pieces
# and updates. Each thread works from a copy of the parameters, and finds the others' updates in its slab.
#
# The order of every sum follows from the shapes. Where the threads choose between the two ways, a shared
# round sums each half of its chunks apart, as two slabs would, and so gives the same bits.

cdef enum:
    MAX_SLABS = 64
    SLOT = 16  # doubles between sums that different threads write

cdef struct Training:
    Net net
    Data data
    Loss loss
    Rule rule
    bint updating  # otherwise one batch's gradient is left in `gradients`
    bint measuring  # whether the gradient's norm is needed before the update
    Index size  # of the parameters
    Index batch, round_rows
    Index piece_rows  # whose inputs should stay in cache from piece to piece
    Index planned_slabs, slabs  # from the shapes, and for the present team; 0 for shared rounds
    bint halves  # whether shared rounds keep two sums
    Cut cut
    double scale  # turns the sum over the batch into its loss
    int64_t first_step  # the network's count of steps, for dropout
    int64_t first_count  # the optimizer's
    const double* rates  # for each step
    double* losses  # for each step, without the penalty
    double* step_penalties
    double* norms  # for each stage, summed over the steps; or NULL
    real* input_gradient  # or NULL
    real* space
    real* gradients  # one for each slab or half, `gradient_jump` apart
    Index gradient_jump
    real* copies  # of the parameters, for each thread but the first, as far apart
    real* piece_space  # for each thread and half
    double* sums  # of the losses of each chunk or slab
    double* weight_sums  # of runs of a long batch
    double* penalties  # of each piece
    double* squares  # of each piece's gradient
    Index cursor, stop  # the next row, and where to pause at the latest
    Index slice_rows  # after so many, look at the clock
    bint diverged
    int64_t padding[8]
    bint pause  # written by the first thread before a round's last barrier


cdef void plan_rounds(Training* job, double row_work) noexcept nogil:
    """What follows from the network and the batch size alone."""
    cdef Index vectors = ceil_div(job.batch, LANES)
    job.round_rows = job.piece_rows = min(job.batch, tuning.round_rows)
    if may_switch(job):  # as for slabs, which it may come to
        job.piece_rows = min(job.batch, <Index>CHUNK_ROWS)
    job.halves = may_switch(job) and job.batch > 2 * CHUNK_ROWS
    if job.size > tuning.slab_parameters or job.net.stages[1].core == SPARSE or job.batch < 2 * LINE:
        return
    job.planned_slabs, job.piece_rows = 1, CHUNK_ROWS
    # A slab of less than a chunk is slower, so only the first split goes below that.
    while (
        job.planned_slabs < MAX_SLABS
        and 2 * job.planned_slabs * tuning.slab_work <= row_work * vectors * LANES
        and (job.planned_slabs == 1 or 2 * job.planned_slabs * CHUNK_ROWS <= job.batch)
    ):
        job.planned_slabs *= 2
    job.round_rows = min(job.batch, job.planned_slabs * tuning.round_rows)


cdef inline bint may_switch(const Training* job) noexcept nogil:
    cdef bint repeats = job.updating or job.batch > tuning.round_rows  # or a second gradient would not pay
    return repeats and job.size <= tuning.switch_parameters and job.net.stages[1].core != SPARSE


cdef inline bint sums_like_halves(const Training* job, Index slabs) noexcept nogil:
    cdef Index chunks = chunk_count(job.round_rows)
    if slabs == 2:
        return chunks >= 2 and job.round_rows <= tuning.round_rows
    return slabs == chunks and slabs <= 4 and job.batch <= tuning.round_rows


cdef int fit_to_team(Training* job, int threads, double work) noexcept nogil:
    """Take the way that suits up to `threads` threads, and return how many to use."""
    cdef int sharing = <int>min(<double>threads, work / (3 * job.net.last * tuning.shared_work + 1))
    job.slabs = job.planned_slabs
    if may_switch(job) and job.slabs and sharing >= 4 * job.slabs and sums_like_halves(job, job.slabs):
        job.slabs = 0
        return sharing
    if may_switch(job) and not job.slabs and threads > 1 and sums_like_halves(job, threads):
        job.slabs = threads
    return <int>min(threads, job.slabs or threads)


cdef inline Deal deal_for(const Training* job) noexcept nogil:
    if job.slabs:
        return WHOLE_ROWS
    if job.batch <= CHUNK_ROWS:
        return OWN_UNITS
    return BANDS


cdef inline Index round_chunks(const Training* job, Index rows) noexcept nogil:
    return 2 if job.slabs == 2 and job.batch <= CHUNK_ROWS else chunk_count(rows)


cdef inline bint sums_by_slab(const Training* job) noexcept nogil:
    return job.round_rows > tuning.round_rows


cdef inline Index sum_count(const Training* job) noexcept nogil:
    return job.slabs if sums_by_slab(job) else round_chunks(job, job.round_rows)


cdef inline Index gradient_count(const Training* job) noexcept nogil:
    return job.slabs or 1 + job.halves


cdef inline Index group_count(const Training* job, int threads) noexcept nogil:
    """Of the groups of slabs that threads take whole: one each, or enough to come out nearly even."""
    cdef Index groups = 1
    while groups < job.slabs and groups < threads * (4 if threads & (threads - 1) else 1):
        groups *= 2
    return groups if job.slabs else gradient_count(job)


cdef inline bint applies_at_once(const Training* job) noexcept nogil:
    return job.updating and not job.measuring and not job.slabs and job.batch <= job.round_rows
