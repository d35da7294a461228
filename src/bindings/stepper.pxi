# Single steps. From one to the next, the job stays set up unless the batch's shape or the network's settings change.
#
# It takes the caller's arrays as they are if they are plainly right, and leaves all others to Python's checks.

cimport cython
cimport numpy as cnp
from libc cimport math
from libc.stdint cimport int64_t
from libc.string cimport memcmp, memset

from platform.indexing cimport Index
from program.dataset cimport Dataset, Matrix, convert, is_plain
from program.table cimport IdColumn, Table, table_row
from simd.arrays cimport array_data
from simd.vector cimport (
    LANES, at_least, at_most, bits_of, from_bits, load_up_to, nonzero_lanes, real, splat, vec, words, zero,
)
# from platform/tuning.pxi use tuning_version
# from program/binding.pxi use BoundOp
# from program/planner.pxi use LOSS, NO_RESULT
# from losses/losses.pxi use CROSS_ENTROPY, BoundLoss, summed
# from runtime/training.pxi use Training
# from runtime/training_run.pxi use TrainingRun
# from bindings/datasets.pxi use describe_columns, describe_inputs, describe_weights
# from bindings/program.pxi use Program

cdef enum:
    CHECKED_RUN = 256  # values that are converted at a time

cdef struct StepShape:
    Index rows, targets, weights
    bint summed, bfloat16
    int tuning_version


cdef bint lies_within(const Matrix* matrix, real low, real high) noexcept:
    """Whether all values are finite and in that range, which includes 0."""
    cdef real converted[CHECKED_RUN]
    cdef Index rows = matrix.rows, columns = matrix.columns, row, column, count, i
    cdef words outside = bits_of(zero())
    cdef const real* values
    cdef vec value
    if matrix.row_step == columns * matrix.column_step:
        rows, columns = 1, rows * columns
    for row in range(rows):
        for column in range(0, columns, CHECKED_RUN):
            values = <const real*>(matrix.data + row * matrix.row_step + column * matrix.column_step)
            count, i = min(columns - column, <Index>CHECKED_RUN), 0
            if not is_plain(matrix):
                convert(<const char*>values, matrix.column_step, matrix.element, converted, count)
                values = converted
            while i < count:
                value = load_up_to(values + i, count - i)
                outside |= bits_of(value - at_most(at_least(value, splat(low)), splat(high)))
                i += LANES
    return not nonzero_lanes(from_bits(outside))


cdef inline bint is_finite_matrix(const Matrix* matrix) noexcept:
    return lies_within(matrix, -math.INFINITY, math.INFINITY)


cdef bint holds_ids(const Matrix* matrix, const IdColumn* columns, Index count) noexcept:
    cdef Index row, i, least = 0
    for i in range(count):
        for row in range(matrix.rows):
            least = min(least, table_row(&columns[i], matrix, row))
    return least == 0


@cython.final
cdef class Stepper(TrainingRun):
    """For one program and loss, and for a TrainingState while its moments and all settings but the rate stay."""

    cdef readonly Program program
    cdef public int64_t last_step  # of the optimizer: one that only Python may ask for, or 0
    cdef BoundLoss bound_loss
    cdef real low, high  # of the targets
    cdef tuple trainable, moments
    cdef dict state, settings  # the attributes of the state, and those that its optimizer had
    cdef object kind, own_moments
    cdef cnp.ndarray count
    cdef StepShape shape
    cdef bytes learns
    cdef double rate, penalty

    def __init__(
        self, Program program not None, BoundLoss loss, tuple target_range, tuple trainable, state, dict optimizer,
        tuple moments,
    ):
        """`trainable` has each op's layer, or None if that has no parameters. `moments` may be working copies."""
        self.program, self.bound_loss, self.trainable, self.moments = program, loss, trainable, moments
        self.state, self.count = vars(state), state.count
        self.kind, self.settings, self.own_moments = type(state.optimizer), dict(vars(state.optimizer)), state.moments
        self.low, self.high = target_range
        array_data(self.count, cnp.NPY_INT64, 1)
        self.set_optimizer(program, optimizer, moments)
        self.job.rates, self.job.step_penalties = &self.rate, &self.penalty

    cpdef bint is_current(self) except -1:
        optimizer = self.state["optimizer"]
        if type(optimizer) is not self.kind or self.state["moments"] is not self.own_moments:
            return False
        cdef dict settings = optimizer.__dict__
        self.settings["learning_rate"] = settings["learning_rate"]
        return settings == self.settings

    cdef bint is_plainly_right(self, bint summed):
        cdef const Dataset* data = &self.job.context.data
        cdef const Table* table = &(<BoundOp>self.program.bound[0]).op.table
        cdef IdColumn classes = IdColumn(0, self.program.outputs, 0)
        if not (is_finite_matrix(&data.x) and holds_ids(&data.x, table.columns, table.lookups)):
            return False
        if summed:
            return is_finite_matrix(&data.y)
        if data.weights.columns and not lies_within(&data.weights, 0, math.INFINITY):
            return False
        if self.bound_loss.loss.code == CROSS_ENTROPY:
            return data.y.columns == 1 and holds_ids(&data.y, &classes, 1)
        return lies_within(&data.y, self.low, self.high)

    cdef bint keeps_learning(self) except -1:
        """Whether the same ops learn as in the last step."""
        cdef Index i
        for i in range(len(self.trainable)):
            if self.trainable[i] is not None and bool(self.trainable[i].frozen) == self.learns[i]:
                return False
        return True

    def take(self, x, y, weights, bint summed, double rate, bint checked=False):
        """The loss, 0 if y is `summed` as the gradient at the output, or None for whatever needs Python.

        It is infinite if it overflowed and nothing has changed, and NaN if the update overflowed.
        """
        cdef Training* job = &self.job
        cdef Dataset* data = &job.context.data
        cdef Program program = self.program
        cdef int64_t* counter = <int64_t*>cnp.PyArray_DATA(self.count)
        cdef StepShape shape
        if not self.is_current() or (weights is not None if summed else self.bound_loss is None):
            return None
        if counter[0] + 1 == self.last_step and not checked:
            return None
        if not describe_inputs(x, program.inputs, data) or program.sparse != (data.sparse.starts != NULL):
            return None
        if data.count == 1 and cnp.PyArray_IsAnyScalar(y):
            y = cnp.PyArray_Ravel(cnp.PyArray_FROM_O(y), cnp.NPY_CORDER)
        if not (data.count and describe_columns(y, data.count, &data.y) and describe_weights(weights, data)):
            return None
        if data.y.columns != program.outputs if summed else not self.bound_loss.suits(program.outputs, data.y.columns):
            return None
        if not (checked or self.is_plainly_right(summed)):
            return None
        memset(&shape, 0, sizeof(StepShape))
        shape.rows, shape.targets, shape.weights = data.count, data.y.columns, data.weights.columns
        shape.summed, shape.bfloat16, shape.tuning_version = summed, program.bfloat16, tuning_version
        if memcmp(&shape, &self.shape, sizeof(StepShape)) or self.follows_data() or not self.keeps_learning():
            self.shape.rows = 0
            self.learns = bytes([layer is not None and not layer.frozen for layer in self.trainable])
            if not any(self.learns):
                return None
            if not summed:
                job.loss = self.bound_loss.for_targets(program.outputs, data.y.columns)
            self.begin(program, data.count, NO_RESULT if summed else LOSS, self.learns, False, 0)
            self.shape = shape
        job.first_count, job.first_step = counter[0], <int64_t>self.state["earlier_steps"] + counter[0]
        self.rate, self.penalty = rate, 0
        job.overflows, job.failed_updates, job.diverged = 0, 0, False
        try:
            self.run(1)
        finally:
            counter[0] += job.cursor == data.count and not job.overflows
            if job.cursor != data.count:
                self.shape.rows = 0  # the sums of half a batch must go
        return math.INFINITY if job.overflows else math.NAN if job.failed_updates else self.loss + self.penalty

    cdef bint follows_data(self) noexcept:
        """Whether its plan or its memory depends on the values."""
        return self.program.sparse or self.plan.minds_zeros
