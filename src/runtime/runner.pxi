# A bound program: it keeps its plans and its memory, and starts the teams.

cimport numpy as cnp
from collections import defaultdict
from cpython.exc cimport PyErr_CheckSignals
from libc cimport math
from libc.stdint cimport int64_t
from libc.string cimport memcmp, memset

from platform.indexing cimport Index, Span, round_up
from platform.system cimport nanoseconds
from program.dataset cimport Dataset
from program.types cimport ParameterBlock
from simd.vector cimport HAS_PAIRS, LANES, copy_values, real
# from platform/tuning.pxi use CHUNK_ROWS, UPDATE_WORK, tuning, tuning_version
# from platform/team.pxi use run_released, run_team, threads_for
# from program/dataset.pxi use has_many_zeros
# from program/binding.pxi use BoundOp
# from program/planner.pxi use HEAD, LOSS, Ending, Plan, Request
# from losses/losses.pxi use plan_loss
# from losses/heads.pxi use plan_head
# from runtime/passes.pxi use MAX_CHUNKS
# from runtime/predict.pxi use Prediction, chunks_for, prediction_worker
# from runtime/division.pxi use BANDS, Division, divide_batch, fit_to_team
# from runtime/blocks.pxi use cut_blocks, whole_tensor
# from runtime/training.pxi use Training
# from runtime/step.pxi use plan_step, training_worker
# from runtime/scratch.pxi use Scratch, allocate_training
# from runtime/thread_tuner.pxi use TRIAL_WORK, ThreadTuner
# from runtime/reports.pxi use report_prediction, report_training

cdef enum:
    GIL_WORK = 10_000  # FMAs below which releasing the GIL costs more than it gives
    MAX_PLANS = 256


cdef class Runner:
    cdef list bound, widths
    cdef cnp.ndarray parameters
    cdef Index size, inputs, outputs
    cdef int op_count  # without those in place
    cdef double row_work, nonzero_work
    cdef bint sparse
    cdef dict plans
    cdef Plan latest
    cdef readonly list spare
    cdef public object tuners  # for each kind and amount of work
    cdef public list log  # if not None, it gets a report of each run
    cdef public int threads  # the user's n_threads, or 0
    cdef public bint bfloat16  # for a CPU that has it

    cdef int bind(self, ops, Span window) except -1:
        cdef BoundOp each
        cdef int tensors = 0
        self.bound, self.plans, self.spare, self.tuners = [], {}, [], defaultdict(ThreadTuner)
        self.widths, self.size = [ops[0].sources[0].width], window.stop - window.start
        numbers = {ops[0].sources[0]: 0}
        for op in ops:
            each = BoundOp()
            each.bind(op, window, tensors)
            each.sources, tensors = tuple([numbers[source] for source in op.sources]), each.next_tensor
            if each.kind.in_place:
                each.target = numbers.pop(op.sources[0])  # its earlier values are gone
            else:
                each.target = len(self.widths)
                self.widths.append(each.outputs)
                self.op_count += 1
                self.row_work += each.op.row_work + (0 if each.op.nonzero_work else 8 * each.inputs)
            numbers[op.target] = each.target
            self.nonzero_work += each.op.nonzero_work
            self.bound.append(each)
        self.inputs, self.outputs, self.sparse = self.widths[0], each.outputs, self.nonzero_work > 0
        self.row_work = (self.row_work + 24 * self.outputs) / LANES
        if self.sparse:
            self.widths[0] = 1  # they never lie in a chunk
        return 0

    cdef Request request_for(self, const Dataset* data, Index rows, Ending ending, bint training) except *:
        cdef Request request
        if self.sparse != (data.sparse.starts != NULL):
            raise ValueError("the kernels were given sparse rows for a dense program, or the reverse")
        memset(&request, 0, sizeof(Request))
        request.rows, request.ending, request.training = min(rows, <Index>CHUNK_ROWS), ending, training
        request.bfloat16, request.tuning_version = HAS_PAIRS and self.bfloat16, tuning_version
        request.targets = data.y.columns
        return request

    cdef Plan plan_for(self, Request* request, bytes learns, const Dataset* data):
        cdef Plan plan = self.latest
        if plan is None or memcmp(&plan.request, request, sizeof(Request)) or plan.learns != learns:
            self.latest = plan = self.cached_plan(request, learns)
        if plan.minds_zeros and has_many_zeros(data):
            request.zeros_in_inputs = True
            return self.cached_plan(request, learns)
        return plan

    cdef Plan cached_plan(self, const Request* request, bytes learns):
        cdef bytes key = (<const char*>request)[:sizeof(Request)] + learns
        cdef Plan plan = self.plans.get(key)
        if plan is not None:
            return plan
        plan = Plan()
        plan.begin(self.bound, self.widths, request[0], learns)
        plan.plan_forward()
        if request.ending == HEAD:
            plan_head(plan)
        elif request.ending == LOSS:
            plan_loss(plan)
        if request.backward:
            plan.plan_backward()
        if len(self.plans) >= MAX_PLANS:
            self.plans.clear()
        self.plans[key] = plan
        return plan

    cdef Scratch borrow(self):
        return self.spare.pop() if self.spare else Scratch()

    cdef ThreadTuner tuner_for(self, bint backward, double work):
        """Amounts of work within a factor of two share one."""
        return self.tuners[2 * math.ilogb(work) + backward]

    cdef double forward_work(self, const Dataset* data, Index rows) noexcept:
        """FMAs for one row, in a chunk of `rows`."""
        cdef double work = self.row_work
        if self.sparse and data.x.rows:
            work += self.nonzero_work * (data.sparse.starts[data.x.rows] / <double>data.x.rows)
        # Few rows either leave lanes empty or wait for the weights to arrive.
        return work * min(3, <double>round_up(rows, LANES) / rows)

    cdef int run_prediction(self, Prediction* job, Ending ending, step) except -1:
        cdef const Dataset* data = &job.context.data
        job.context.faults, job.step = 0, step or 0
        if data.count == 0:
            return 0
        cdef Request request = self.request_for(data, data.count, ending, step is not None)
        cdef Plan plan = self.plan_for(&request, b"", data)
        cdef double work = self.forward_work(data, request.rows) * data.count
        cdef int threads = threads_for(work, self.threads)
        cdef Index total = chunks_for(data.count, threads, self.size)
        cdef double chunk_work = work / total
        cdef Index slice_chunks = threads * max(1, <Index>(tuning.slice_work / chunk_work))
        cdef Scratch scratch = self.borrow()
        cdef ThreadTuner tuner
        cdef int64_t start
        job.shared = (
            threads > 1 and total <= min(4 * threads, <Index>MAX_CHUNKS, slice_chunks)
            and chunk_work * total >= <double>tuning.shared_work * threads * self.op_count
        )
        if not job.shared:
            threads = <int>min(threads, total)
        job.passes, job.context.parameters = plan.passes, <const real*>cnp.PyArray_DATA(self.parameters)
        job.space = scratch.room(job.passes.space * (total if job.shared else threads))
        job.chunks.stop, job.total = 0, total
        while job.chunks.stop < total and not job.context.faults:
            if job.chunks.stop:
                PyErr_CheckSignals()
            job.chunks, job.taken = Span(job.chunks.stop, min(job.chunks.stop + slice_chunks, total)), 0
            work = chunk_work * (job.chunks.stop - job.chunks.start)
            if threads > 1:
                tuner, start = self.tuner_for(False, work), nanoseconds()
                tuner.record(threads, work, start, run_released(prediction_worker, job, tuner.team(threads), work))
            elif work < GIL_WORK:
                run_team(prediction_worker, job, 1, work)
            else:
                run_released(prediction_worker, job, 1, work)
            if self.log is not None:
                self.log.append(report_prediction(job, threads))
        self.spare.append(scratch)
        return 0


cdef class TrainingRun:
    """Steps, or the gradient of one batch. It holds all that its job points into."""

    cdef Training job
    cdef Runner runner
    cdef Plan plan
    cdef Scratch scratch
    cdef real* gradient  # the caller's, or NULL
    cdef double loss, work  # of one batch, and of one micro-batch

    cdef int begin(self, Runner runner, Index batch, Ending ending, bytes learns, bint input_gradient, step) except -1:
        """The job has its data, and says whether it updates and measures."""
        cdef Training* job = &self.job
        cdef Division* division = &job.division
        division.batch, division.parameters = min(batch, job.context.data.count), runner.size
        division.ops, division.sparse = runner.op_count, runner.sparse
        if division.batch < 1 or len(learns) != len(runner.bound):
            raise ValueError("the kernels were given no rows, or were not told of each op whether it learns")
        cdef double row_work = 3 * runner.forward_work(&job.context.data, min(division.batch, <Index>CHUNK_ROWS))
        divide_batch(division, row_work)
        cdef Request request = runner.request_for(&job.context.data, division.micro_batch, ending, step is not None)
        request.backward, request.input_gradient = True, input_gradient
        self.runner, self.plan = runner, runner.plan_for(&request, learns, &job.context.data)
        self.scratch = runner.borrow()
        job.passes, job.first_step, job.losses = self.plan.passes, step or 0, &self.loss
        job.context.parameters = <const real*>cnp.PyArray_DATA(runner.parameters)
        job.context.ending, job.context.results = &job.loss, job.results
        job.blocks = cut_blocks(&job.passes, division.block_rows, BANDS, 0, NULL)
        self.work = row_work * division.micro_batch
        self.work += division.updating * <double>UPDATE_WORK * job.blocks.parameters / LANES
        job.slice_rows = <Index>(division.micro_batch * (tuning.slice_work / 64.0 / self.work))
        return 0

    cdef int plan_for_team(self, int threads) except -1:
        fit_to_team(&self.job.division, threads, self.work)
        plan_step(&self.job)
        return allocate_training(&self.job, self.scratch, self.gradient)

    cdef int run(self, double fraction) except -1:
        """Go through the rows, doing that fraction of the work on each, in slices between which teams may change."""
        cdef Training* job = &self.job
        cdef double work = fraction * self.work, row_work = work / job.division.micro_batch
        cdef ThreadTuner tuner = self.runner.tuner_for(True, work)
        cdef Index short_run = job.division.micro_batch * (3 + <Index>(TRIAL_WORK / work)), first
        cdef Index rows = job.context.data.count
        cdef Division widest = job.division
        cdef int planned = 0, size
        cdef int64_t start, end
        fit_to_team(&widest, threads_for(work, self.runner.threads), work)
        job.cursor = 0
        while job.cursor < rows and not job.diverged:
            PyErr_CheckSignals()
            size = tuner.team(widest.threads)
            # Within a batch the sums so far must stay, and so must all that a recorded pass has left.
            if size != planned and job.cursor % job.division.batch == 0 and not job.recorded:
                planned = size
                self.plan_for_team(size)
            job.pause, job.stop, first, start = False, rows, job.cursor, nanoseconds()
            if widest.threads > 1 and tuner.wants_short_runs():
                job.stop = min(rows, first + short_run)
            end = run_released(training_worker, job, min(size, job.division.threads), row_work * (rows - first))
            if widest.threads > 1:
                tuner.record(widest.threads, row_work * (job.cursor - first), start, end)
            if self.runner.log is not None:
                self.runner.log.append(report_training(job))
        return 0

    cdef int finish(self) except -1:
        cdef ParameterBlock tensor
        cdef int i
        for i in range(self.job.passes.tensors if self.gradient not in (NULL, self.job.gradients) else 0):
            if self.job.passes.gradients[i].kernel != NULL:
                tensor = whole_tensor(&self.job.passes.gradients[i])
                copy_values(
                    self.job.gradients + tensor.offset, self.gradient + tensor.offset, tensor.rows * tensor.columns
                )
        self.runner.spare.append(self.scratch)
        self.scratch = None
        return 0
