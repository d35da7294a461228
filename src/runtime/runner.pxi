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
from program.types cimport Context
from simd.vector cimport HAS_PAIRS, LANES, real
# from platform/tuning.pxi use CHUNK_ROWS, tuning, tuning_version
# from platform/team.pxi use run_released, run_team, threads_for
# from program/dataset.pxi use has_many_zeros
# from program/binding.pxi use BoundOp
# from program/planner.pxi use HEAD, LOSS, Ending, Plan, Request
# from losses/losses.pxi use plan_loss
# from losses/derivatives.pxi use plan_derivative_loss
# from losses/heads.pxi use plan_head
# from runtime/predict.pxi use MAX_CHUNKS, Prediction, chunks_for, prediction_worker
# from runtime/scratch.pxi use Scratch
# from runtime/thread_tuner.pxi use ThreadTuner
# from runtime/reports.pxi use report_prediction

cdef enum:
    GIL_WORK = 10_000  # FMAs below which releasing the GIL costs more than it gives
    MAX_PLANS = 256


cdef class Runner:
    cdef list bound, widths
    cdef cnp.ndarray parameters
    cdef Index size, table_size  # of the parameters past the table, and of that
    cdef Index inputs, outputs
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
        self.widths, self.table_size = [ops[0].sources[0].width], -window.start
        numbers = {ops[0].sources[0]: 0}
        for op in ops:
            each = BoundOp()
            each.bind(op, window, tensors)
            window = each.window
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
        self.size, self.table_size = window.stop - window.start, self.table_size + window.start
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
        request.targets, request.weights = data.y.columns, data.weights.columns
        request.jacobians = data.jacobians.columns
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
            if request.jacobians:
                plan_derivative_loss(plan)
        if request.backward:
            plan.plan_backward()
        if len(self.plans) >= MAX_PLANS:
            self.plans.clear()
        self.plans[key] = plan
        return plan

    cdef bint needs_whole_batch(self, bytes learns) except -1:
        cdef BoundOp each
        for number, each in enumerate(self.bound):
            if each.op.whole_batch and learns[number]:
                return True
        return False

    cdef void point_at_parameters(self, Context* context) noexcept:
        context.table = <const real*>cnp.PyArray_DATA(self.parameters)
        context.parameters = context.table + self.table_size

    cdef Scratch borrow(self):
        return self.spare.pop() if self.spare else Scratch()

    cdef ThreadTuner tuner_for(self, bint backward, double work):
        """Amounts of work within a factor of two share one."""
        cdef ThreadTuner tuner = self.tuners[2 * math.ilogb(work) + backward]
        tuner.unit_work = work
        return tuner

    cdef double forward_work(self, const Dataset* data, Index rows) noexcept:
        """FMAs for one row, in a chunk of `rows`."""
        cdef double work = self.row_work * (1 + min(self.inputs, self.outputs, data.jacobians.columns))
        if self.sparse and data.x.rows:
            work += self.nonzero_work * (data.sparse.starts[data.x.rows] / <double>data.x.rows)
        # Few rows either leave lanes empty or wait for the weights to arrive.
        return work * min(3, <double>round_up(rows, LANES) / rows)

    cdef int run_prediction(self, Prediction* job, Ending ending, step) except -1:
        cdef const Dataset* data = &job.context.data
        job.context.faults, job.context.overflows, job.step = 0, NULL, step or 0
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
        job.passes = plan.passes
        self.point_at_parameters(&job.context)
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
