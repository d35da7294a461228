# The class that Python calls. It checks its arguments, and leaves the rest to the runtime.

cimport cython
cimport numpy as cnp
from libc cimport math
from libc.stdint cimport int64_t

from platform.indexing cimport Index, Span, ceil_div
from program.dataset cimport Dataset
from simd.arrays cimport array_data, real_data, real_type
from simd.vector cimport LINE, real
# from program/binding.pxi use Arena, BoundOp
# from program/planner.pxi use EVERY_OUTPUT, HEAD, INPUT_GRADIENT_RESULT, LOSS, NO_RESULT, OUTPUT
# from losses/losses.pxi use LOSS_ROWS, BoundLoss, Loss
# from losses/heads.pxi use SCORES, Head, drops_lone_column, gives_integers, head_columns
# from runtime/predict.pxi use Prediction
# from runtime/training.pxi use Training
# from runtime/runner.pxi use Runner
# from runtime/training_run.pxi use TrainingRun
# from bindings/datasets.pxi use describe_dataset, describe_inputs


cdef cnp.ndarray new_matrix(Index rows, Index columns):
    cdef cnp.npy_intp shape[2]
    shape[0], shape[1] = rows, columns
    return cnp.PyArray_SimpleNew(2, shape, real_type())


@cython.final
cdef class Program(Runner):
    """A run of ops of mlp_fast.program. Any number of threads may call it at once.

    `parameters` are those from `start` to `stop` of the flat vector, with a cache line of readable memory after them.
    A `step` is the network's count of training steps, and turns dropout on. `learns` has a byte for each op.
    """

    def __init__(self, ops, cnp.ndarray parameters, Index start, Index stop):
        array_data(parameters, real_type(), stop - start + LINE)
        self.parameters = parameters
        self.bind(ops, Span(start, stop))

    def with_parameters(self, cnp.ndarray parameters):
        """The same ops, plans and memory, on other parameters."""
        cdef Program twin = Program.__new__(Program)
        array_data(parameters, real_type(), self.table_size + self.size + LINE)
        twin.parameters, twin.bound, twin.widths, twin.size = parameters, self.bound, self.widths, self.size
        twin.inputs, twin.outputs, twin.op_count, twin.sparse = self.inputs, self.outputs, self.op_count, self.sparse
        twin.row_work, twin.nonzero_work, twin.plans = self.row_work, self.nonzero_work, self.plans
        twin.spare, twin.tuners, twin.log = self.spare, self.tuners, self.log
        twin.threads, twin.bfloat16, twin.table_size = self.threads, self.bfloat16, self.table_size
        return twin

    def predict(self, Head head, x, bint checked=True, step=None):
        """The head's result for an array or SparseRows.

        Returns None if `x` is anything else or has the wrong width, or if a checked value is not finite.
        """
        cdef Prediction job
        cdef cnp.npy_intp shape[2]
        cdef Dataset* data = &job.context.data
        if not describe_inputs(x, self.inputs, data) or self.sparse != (data.sparse.starts != NULL):
            return None
        cdef int lone = not self.sparse and cnp.PyArray_NDIM(<cnp.ndarray>x) == 1
        if lone and self.inputs == 1:
            return None
        shape[0], shape[1] = data.count, head_columns(head, self.outputs)
        cdef int axes = 2 - lone - (shape[1] == 1 and drops_lone_column(head))
        cdef cnp.ndarray result = cnp.PyArray_SimpleNew(
            axes, &shape[lone], cnp.NPY_INT64 if gives_integers(head) else real_type()
        )
        cdef real* values = <real*>cnp.PyArray_DATA(result)
        job.context.ending, job.context.checked, job.context.results, job.loss_sums = &head, checked, &values, NULL
        self.run_prediction(&job, OUTPUT if head == SCORES else HEAD, step)
        if job.context.faults:
            return None
        return result if axes else result[()]

    def every_output(self, x, bint checked=True):
        """Each op's output for a 2-D array or SparseRows. Returns None where `predict` would."""
        cdef Prediction job
        cdef Arena memory = Arena()
        cdef BoundOp each
        cdef list outputs = []
        if not describe_inputs(x, self.inputs, &job.context.data) or (not self.sparse and x.ndim != 2):
            return None
        job.context.results = <real**>memory.allocate(len(self.bound) * sizeof(real*))
        for each in self.bound:
            matrix = new_matrix(job.context.data.count, each.outputs)
            job.context.results[len(outputs)] = real_data(matrix, 0)
            outputs.append(matrix)
        job.context.checked, job.loss_sums = checked, NULL
        self.run_prediction(&job, EVERY_OUTPUT, None)
        return None if job.context.faults else outputs

    def loss_sums(self, tuple dataset, BoundLoss loss not None):
        """The weighted sums of the losses of runs of rows."""
        cdef Prediction job
        describe_dataset(dataset, self.inputs, &job.context.data)
        cdef Loss bound = loss.for_targets(self.outputs, job.context.data.y.columns)
        cdef cnp.npy_intp runs = ceil_div(job.context.data.count, LOSS_ROWS)
        cdef cnp.ndarray result = cnp.PyArray_ZEROS(1, &runs, cnp.NPY_FLOAT64, 0)
        job.context.ending, job.context.loss_scale, job.context.checked = &bound, 1, False
        job.loss_sums = <double*>cnp.PyArray_DATA(result)
        self.run_prediction(&job, LOSS, None)
        return result

    def gradient(
        self, tuple dataset, BoundLoss loss, bytes learns, cnp.ndarray gradient, cnp.ndarray dx, step,
        bint repeats=False,
    ):
        """The mean loss of one batch. Sets the gradients of the ops that learn, and `dx` unless that is None.

        With the loss None, y is the gradient at the output, and rows are summed, not averaged. Of a table's gradient,
        it sets only the rows that the batch reads. A call that `repeats` a forward pass moves no running statistics.
        """
        cdef TrainingRun run = TrainingRun()
        cdef Dataset* data = &run.job.context.data
        describe_dataset(dataset, self.inputs, data)
        if loss is not None:
            run.job.loss = loss.for_targets(self.outputs, data.y.columns)
        elif data.y.columns != self.outputs:
            raise ValueError("the kernels were given a gradient of the wrong width")
        run.set_gradient(self, gradient)
        run.job.context.repeats = repeats
        run.job.results[<int>INPUT_GRADIENT_RESULT] = real_data(dx, data.count * self.inputs)
        run.begin(self, data.count, NO_RESULT if loss is None else LOSS, learns, dx is not None, step)
        run.run(1)
        run.finish()
        return run.loss

    def train(
        self, tuple dataset, BoundLoss loss not None, Index batch, bytes learns, dict optimizer, tuple moments,
        cnp.ndarray rates, int64_t step, cnp.ndarray count, cnp.ndarray losses, cnp.ndarray norms,
    ):
        """One step for each batch, stopping after a loss that is not finite.

        Sets the two rows of `losses` to each step's loss and penalty, the first penalty to NaN if an update overflows,
        and adds each op's gradient norms to `norms` unless that is None.
        `count[0]` is the optimizer's count of steps, and is kept right even through Ctrl-C.
        """
        cdef TrainingRun run = TrainingRun()
        cdef Training* job = &run.job
        cdef int64_t* counter = <int64_t*>array_data(count, cnp.NPY_INT64, 1)
        describe_dataset(dataset, self.inputs, &job.context.data)
        job.loss, job.first_count = loss.for_targets(self.outputs, job.context.data.y.columns), counter[0]
        if norms is not None:
            job.norms = <double*>array_data(norms, cnp.NPY_FLOAT64, len(self.bound))
        run.set_optimizer(self, optimizer, moments)
        run.begin(self, batch, LOSS, learns, False, step)
        cdef Index steps = ceil_div(job.context.data.count, job.division.batch)
        job.rates = <const double*>array_data(rates, cnp.NPY_FLOAT64, steps)
        job.losses = <double*>array_data(losses, cnp.NPY_FLOAT64, 2 * steps)
        job.step_penalties = job.losses + steps
        try:
            run.run(1)
        finally:
            counter[0] += steps if job.cursor == job.context.data.count else job.cursor // job.division.batch
        if job.failed_updates:
            job.step_penalties[0] = math.NAN
        run.finish()
