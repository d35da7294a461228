# The one class that Python calls: it checks its arguments, finds room and starts the teams.

from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free

CORES = (None, "dense", "layer_norm", "piecewise", "batch_norm")

cdef enum:
    GIL_WORK = 10_000  # slots below which releasing the GIL costs more than it gives


cdef class Scratch:
    """Memory that one call borrows from its model, and that is kept for the next."""

    cdef Place* places
    cdef real** taps
    cdef readonly cnp.ndarray block

    def __cinit__(self, Index stages):
        self.places = <Place*>PyMem_Calloc(stages, sizeof(Place))
        self.taps = <real**>PyMem_Calloc(stages, sizeof(real*))
        if self.places == NULL or self.taps == NULL:
            raise MemoryError()

    def __dealloc__(self):
        PyMem_Free(self.places)
        PyMem_Free(self.taps)

    cdef real* room(self, Index size) except NULL:
        """At least `size` values, starting on a cache line."""
        size += LINE
        if self.block is None or cnp.PyArray_DIM(self.block, 0) < size:
            self.block = None
            self.block = cnp.PyArray_ZEROS(1, <cnp.npy_intp*>&size, REAL_TYPE, 0)
        return <real*>round_up(<Index>cnp.PyArray_DATA(self.block), 64)


cdef inline Index doubles(Index count) noexcept nogil:
    return count * (sizeof(double) // sizeof(real))


cdef class Model:
    """A chain of stages. Any number of threads may call it at once.

    `parameters` must have a cache line of readable memory after its `size` values.
    """

    cdef Stage* stages
    cdef int last
    cdef Index size, inputs, outputs
    cdef double products, units  # multiply-adds and values for each row, without a sparse core's
    cdef bint sparse, forward_only
    cdef cnp.ndarray parameters
    cdef bint input_major
    cdef list tables  # that the stages point into
    cdef readonly list spare
    cdef dict paces
    cdef public int threads  # the user's wish, or 0
    cdef public bint bfloat16  # for a CPU that has it

    def __cinit__(self, list stages, cnp.ndarray parameters, Index size, bint sparse=False, bint input_major=False):
        reals(parameters, size + LINE)
        self.parameters, self.size, self.sparse, self.input_major = parameters, size, sparse, input_major
        self.last, self.spare, self.tables, self.paces = len(stages), [], [], {}
        self.stages = <Stage*>PyMem_Calloc(self.last + 1, sizeof(Stage))
        if self.stages == NULL:
            raise MemoryError()
        self.inputs = self.outputs = self.stages[0].outputs = stages[0]["inputs"]
        cdef int s
        for s in range(1, self.last + 1):
            self.add_stage(s, stages[s - 1])

    def __dealloc__(self):
        PyMem_Free(self.stages)

    cdef int add_stage(self, int s, dict fields) except -1:
        cdef Stage stage = fields | {
            "core": CORES.index(fields["core"]), "activation": ACTIVATIONS.index(fields["activation"]), "table": 0
        }
        cdef Index weights = stage.outputs * (stage.inputs if stage.core == DENSE else 1)
        cdef bint valid = stage.inputs == self.outputs and min(stage.inputs, stage.outputs) > 0
        if stage.core == PIECEWISE:
            ramps = fields["table"].copy()
            self.tables.append(ramps)
            stage.table = <size_t>buffer_of(ramps, REAL_TYPE, 3 * stage.outputs)
            valid &= ramps.shape == (3, stage.outputs) and 0 <= ramps[0].min() <= ramps[0].max() < stage.inputs
        elif stage.core == BATCH_NORM:
            self.tables.append(fields["table"])
            stage.table = <size_t>buffer_of(fields["table"], REAL_TYPE, 2 * stage.outputs)
            self.forward_only = True
        if stage.core != DENSE:
            valid &= (stage.core == PIECEWISE or stage.outputs == stage.inputs) and not (self.sparse and s == 1)
        if stage.core != NO_CORE:
            valid &= 0 <= stage.weight <= self.size - weights and 0 <= stage.bias <= self.size - stage.outputs
        if not valid:
            raise ValueError("the kernels were given stages that do not fit together")
        if self.sparse and s == 1:
            stage.core = SPARSE
        else:
            self.products += weights
            self.units += stage.inputs
        self.stages[s], self.outputs = stage, stage.outputs
        return 0

    cdef Scratch borrow(self, Net* net, const Data* data):
        cdef Scratch scratch = self.spare.pop() if self.spare else Scratch(self.last + 1)
        net.stages, net.places, net.last, net.taps = self.stages, scratch.places, self.last, NULL
        net.parameters, net.input_major = <const real*>cnp.PyArray_DATA(self.parameters), self.input_major
        net.bfloat16, net.zeros_in_inputs = HAS_PAIRS and self.bfloat16, has_many_zeros(data)
        return scratch

    cdef Pace pace_for(self, bint backward, double work):
        """Amounts of work within a factor of two share one."""
        key = 2 * math.ilogb(work) + backward
        return self.paces.get(key) or self.paces.setdefault(key, Pace())

    cdef double row_work(self, const Data* data, Index rows) except -1:
        """Slots for one row's forward pass, in a chunk of `rows`."""
        cdef double work = (self.products + 8 * self.units + 24 * self.outputs) / LANES
        if self.sparse != (data.sparse.starts != NULL):
            raise ValueError("the kernels were given sparse rows for a dense model, or the reverse")
        if self.sparse and data.x.rows:
            work += (8.0 if self.input_major else 8.0 * LANES) * ceil_div(self.stages[1].outputs, LANES) * (
                data.sparse.starts[data.x.rows] / <double>data.x.rows
            )
        # Few rows either leave lanes empty or wait for the weights to arrive.
        return work * min(3, <double>round_up(rows, LANES) / rows)

    cdef int run_forward(self, Prediction* job, list taps=None) except -1:
        cdef Index rows = min(job.data.count, <Index>CHUNK_ROWS)
        job.faults = 0
        if rows == 0:
            return 0
        cdef double work = self.row_work(&job.data, rows) * job.data.count
        cdef int threads = threads_for(work, self.threads)
        cdef Index total = chunks_for(job.data.count, threads, self.size)
        cdef double chunk_work = work / total
        cdef Index stint = threads * max(1, <Index>(tuning.slice_work / chunk_work))
        cdef Scratch scratch = self.borrow(&job.net, &job.data)
        cdef Pace pace
        cdef int64_t start, end
        cdef int s
        if taps is not None:
            job.net.taps = scratch.taps
            for s in range(1, self.last + 1):
                scratch.taps[s] = reals(taps[s - 1], job.data.count * self.stages[s].outputs)
        job.shared = (
            threads > 1 and total <= min(4 * threads, <Index>MAX_CHUNKS, stint)
            and chunk_work * total >= <double>tuning.shared_work * threads * self.last
        )
        if not job.shared:
            threads = <int>min(threads, total)
        lay_out_forward(&job.net, rows, job.loss.targets if job.head == LOSS else 0)
        job.space = scratch.room(job.net.space * (total if job.shared else threads))
        job.chunks.stop, job.total = 0, total
        while job.chunks.stop < total and not job.faults:
            if job.chunks.stop:
                PyErr_CheckSignals()
            job.chunks, job.taken = Span(job.chunks.stop, min(job.chunks.stop + stint, total)), 0
            work = chunk_work * (job.chunks.stop - job.chunks.start)
            if threads > 1:
                pace, start = self.pace_for(False, work), nanoseconds()
                end = run_released(predict_share, job, pace.team(threads), work)
                pace.note(threads, work, start, end)
            elif work < GIL_WORK:
                run_team(predict_share, job, 1, work)
            else:
                run_released(predict_share, job, 1, work)
        self.spare.append(scratch)
        return 0

    def predict(self, x, int head=0, bint checked=True, step=None):
        """The head's result for a float array or SparseRows; with dropout, if a step is given.

        Returns None if `x` is anything else or has the wrong width, or if a checked value is not finite.
        """
        cdef Prediction job
        cdef cnp.npy_intp shape[2]
        if not describe_inputs(x, self.inputs, &job.data) or self.sparse != (job.data.sparse.starts != NULL):
            return None
        cdef int lone = not self.sparse and cnp.PyArray_NDIM(<cnp.ndarray>x) == 1
        if (lone and self.inputs == 1) or not SCORES <= head < LOSS:
            return None
        shape[0], shape[1] = job.data.count, head_columns(<Head>head, self.outputs)
        cdef int axes = 2 - lone - (shape[1] == 1 and VALUES <= head <= TOP_CLASS)
        cdef cnp.ndarray result = cnp.PyArray_SimpleNew(
            axes, &shape[lone], cnp.NPY_INT64 if head in (LABELS, TOP_CLASS) else REAL_TYPE
        )
        job.head, job.checked, job.result = <Head>head, checked, cnp.PyArray_DATA(result)
        job.net.dropping, job.step = step is not None, step or 0
        self.run_forward(&job)
        if job.faults:
            return None
        return result if axes else result[()]

    def stage_outputs(self, x):
        """Each stage's output for a 2-D float array. Returns None where `predict` would."""
        cdef Prediction job
        cdef cnp.npy_intp shape[2]
        cdef list outputs = []
        cdef int s
        if self.sparse or not describe_inputs(x, self.inputs, &job.data) or x.ndim != 2:
            return None
        for s in range(1, self.last + 1):
            shape[0], shape[1] = job.data.count, self.stages[s].outputs
            outputs.append(cnp.PyArray_SimpleNew(2, shape, REAL_TYPE))
        job.head, job.checked, job.result = SCORES, True, reals(outputs[self.last - 1], 0)
        job.net.dropping, job.step = False, 0
        self.run_forward(&job, outputs)
        return None if job.faults else outputs

    def loss_sums(self, tuple examples, tuple loss):
        """The weighted sums of the losses of runs of rows."""
        cdef Prediction job
        describe_loss(loss, self.outputs, &job.loss)
        describe_examples(examples, self.inputs, job.loss.targets, &job.data)
        cdef cnp.npy_intp runs = ceil_div(job.data.count, SCORE_ROWS)
        cdef cnp.ndarray result = cnp.PyArray_ZEROS(1, &runs, cnp.NPY_FLOAT64, 0)
        job.head, job.checked, job.result = LOSS, False, cnp.PyArray_DATA(result)
        job.net.dropping, job.step = False, 0
        self.run_forward(&job)
        return result

    cdef Scratch prepare(self, Training* job, tuple examples, tuple loss, Index batch, learns, step):
        """Fill in what all uses of the backward pass share."""
        memset(job, 0, sizeof(Training))
        describe_loss(loss, self.outputs, &job.loss)
        describe_examples(examples, self.inputs, job.loss.targets, &job.data)
        job.size, job.batch = self.size, min(batch, job.data.count)
        if job.batch < 1 or len(learns) != self.last or self.forward_only or (self.sparse and not self.input_major):
            raise ValueError("the kernels were given no rows, or a model that cannot learn from them")
        cdef Scratch scratch = self.borrow(&job.net, &job.data)
        job.net.dropping, job.first_step, job.net.lowest = step is not None, step or 0, self.last + 1
        cdef int s
        for s in range(self.last, 0, -1):
            job.net.places[s].learns = learns[s - 1] and self.stages[s].core != NO_CORE
            if job.net.places[s].learns:
                job.net.lowest = s
        return scratch

    cdef int run_backward(self, Training* job, Scratch scratch, real* gradient) except -1:
        """Run all steps, and copy the last gradient to `gradient` unless that is NULL."""
        cdef double row_work = 3 * self.row_work(&job.data, min(job.batch, <Index>CHUNK_ROWS))
        plan_rounds(job, row_work)
        job.cut = cut_pieces(&job.net, job.piece_rows, BANDS, 0, NULL)
        cdef double work = row_work * job.round_rows + job.updating * <double>UPDATE_WORK * job.cut.parameters / LANES
        job.slice_rows = <Index>(job.round_rows * (tuning.slice_work / 64.0 / work))
        self.run_slices(job, scratch, gradient, work)
        cdef Piece tensor
        cdef int s, bias
        for s in range(1, self.last + 1 if gradient != NULL and gradient != job.gradients else 0):
            for bias in range(2 * job.net.places[s].learns):
                tensor = whole_tensor(&self.stages[s], s, bias)
                copy_values(job.gradients + tensor.offset, gradient + tensor.offset, tensor.rows * tensor.columns)
        self.spare.append(scratch)
        return 0

    cdef int run_slices(self, Training* job, Scratch scratch, real* gradient, double round_work) except -1:
        cdef Pace pace = self.pace_for(True, round_work)
        cdef Index short_run = job.round_rows * (3 + <Index>(TRIAL_WORK / round_work)), first
        cdef double row_work = round_work / job.round_rows
        cdef int most = fit_to_team(job, threads_for(round_work, self.threads), round_work), planned = 0, team = 0, size
        cdef int64_t start, end
        while job.cursor < job.data.count and not job.diverged:
            PyErr_CheckSignals()
            size = pace.team(most)
            if size != planned and job.cursor % job.batch == 0:  # within a batch, the sums so far must stay
                planned, team = size, fit_to_team(job, size, round_work)
                self.furnish(job, scratch, team, gradient)
            job.pause, job.stop, first, start = False, job.data.count, job.cursor, nanoseconds()
            if most > 1 and pace.wants_short_runs():
                job.stop = min(job.stop, first + short_run)
            end = run_released(train_share, job, min(size, team), row_work * (job.data.count - first))
            if most > 1:
                pace.note(most, row_work * (job.cursor - first), start, end)
        return 0

    cdef int furnish(self, Training* job, Scratch scratch, int threads, real* gradient) except -1:
        """Share the scratch memory out."""
        cdef Index used = 0
        cdef bint own_gradient = not applies_at_once(job) and (gradient == NULL or gradient_count(job) > 1)
        lay_out_backward(&job.net, min(job.round_rows, <Index>CHUNK_ROWS), job.loss.targets)
        if job.net.last == 1 and skips_top(job):
            job.net.places[0].wants_panel = False
        job.gradient_jump = padded(self.size + LINE)
        cdef Index space = claim(&used, job.net.space * (threads if job.slabs else sum_count(job)))
        cdef Index gradients = claim(&used, own_gradient * gradient_count(job) * job.gradient_jump)
        cdef Index copies = claim(&used, (job.updating and job.slabs > 0) * (threads - 1) * job.gradient_jump)
        cdef Index piece_space = claim(&used, 2 * threads * round_up(job.cut.largest, LINE))
        cdef Index sums = claim(&used, doubles(sum_count(job) * SLOT))
        cdef Index weight_sums = claim(&used, doubles(MAX_SLABS))
        cdef Index penalties = claim(&used, doubles(job.cut.count))
        cdef Index squares = claim(&used, doubles(job.cut.count))
        cdef Index pieces = claim(&used, ceil_div(job.cut.count * sizeof(Piece), sizeof(real)))
        cdef real* room = scratch.room(used)
        job.space, job.copies, job.piece_space = room + space, room + copies, room + piece_space
        job.gradients = room + gradients if own_gradient else gradient
        job.sums, job.penalties = <double*>(room + sums), <double*>(room + penalties)
        job.squares, job.weight_sums = <double*>(room + squares), <double*>(room + weight_sums)
        memset(job.sums, 0, sum_count(job) * SLOT * sizeof(double))
        job.cut = cut_pieces(&job.net, job.piece_rows, deal_for(job), job.cut.parameters, <Piece*>(room + pieces))
        return 0

    def gradient(self, tuple examples, tuple loss, learns, cnp.ndarray gradient, cnp.ndarray input_gradient, step):
        """The mean loss of one batch. Sets the gradients of the stages that learn, and of x if asked.

        With the loss None, y is the gradient at the output, and rows are summed, not averaged.
        """
        cdef Training job
        cdef double value = 0
        cdef Scratch scratch = self.prepare(&job, examples, loss, len(examples[1]), learns, step)
        job.losses = &value
        if input_gradient is not None:
            if self.sparse:
                raise ValueError("the kernels were asked for the gradient of sparse rows")
            job.input_gradient, job.net.lowest = reals(input_gradient, job.data.count * self.inputs), 0
        job.batch = job.data.count
        self.run_backward(&job, scratch, <real*>buffer_of(gradient, REAL_TYPE, self.size))
        return value

    def train(
        self, tuple examples, tuple loss, Index batch, learns, dict rule, tuple moments, cnp.ndarray rates,
        int64_t step, cnp.ndarray count, cnp.ndarray losses, cnp.ndarray norms,
    ):
        """One step for each batch, stopping after a loss that is not finite.

        Sets the two rows of `losses` to each step's loss and penalty, and adds each stage's gradient norms
        to `norms` unless that is None.
        `count[0]` is the optimizer's count of steps, and is kept right even through Ctrl-C.
        """
        cdef Training job
        cdef Scratch scratch = self.prepare(&job, examples, loss, batch, learns, step)
        cdef Index steps = ceil_div(job.data.count, job.batch)
        cdef int64_t* counter = <int64_t*>buffer_of(count, cnp.NPY_INT64, 1)
        describe_rule(rule, self.parameters, self.size, moments, &job.rule)
        job.rates = <const double*>buffer_of(rates, cnp.NPY_FLOAT64, steps)
        job.losses = <double*>buffer_of(losses, cnp.NPY_FLOAT64, 2 * steps)
        job.step_penalties = job.losses + steps
        if norms is not None:
            job.norms = <double*>buffer_of(norms, cnp.NPY_FLOAT64, self.last + 1)
        job.updating, job.measuring = True, job.norms != NULL or job.rule.clip_norm > 0
        job.first_count = counter[0]
        try:
            self.run_backward(&job, scratch, NULL)
        finally:
            counter[0] += steps if job.cursor == job.data.count else job.cursor // job.batch
