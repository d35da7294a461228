# Setting a training job up, and running it in slices.

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t

from platform.indexing cimport Index, ceil_div
from platform.system cimport nanoseconds
from program.table cimport Table
from program.types cimport ParameterBlock
from simd.arrays cimport array_data, real_type
from simd.vector cimport LANES, copy_values, real
# from platform/tuning.pxi use CHUNK_ROWS, UPDATE_WORK, tuning
# from platform/team.pxi use run_released, threads_for
# from program/binding.pxi use Arena
# from program/planner.pxi use Ending, Plan, Request
# from optimizers/update.pxi use ADAM, describe_optimizer, shift_state
# from optimizers/rotations.pxi use Rotation, Rotations, describe_side, rotation_work
# from runtime/division.pxi use BANDS, Division, divide_batch, fit_to_team, longest_chunk
# from runtime/blocks.pxi use cut_blocks, whole_tensor
# from runtime/entries.pxi use most_entries
# from runtime/training.pxi use Training, is_lazy
# from runtime/step.pxi use plan_step, training_worker
# from runtime/scratch.pxi use Scratch, allocate_training
# from runtime/thread_tuner.pxi use TRIAL_WORK, ThreadTuner
# from runtime/reports.pxi use report_training
# from runtime/runner.pxi use Runner


cdef class TrainingRun:
    """Steps, or the gradient of one batch. It holds all that its job points into."""

    cdef Training job
    cdef Runner runner
    cdef Plan plan
    cdef Scratch scratch
    cdef real* gradient  # the caller's, or NULL
    cdef double loss, work  # of one batch, and of one micro-batch
    cdef int planned  # the threads that its memory is laid out for
    cdef ThreadTuner tuner
    cdef Arena arena

    cdef int begin(self, Runner runner, Index batch, Ending ending, bytes learns, bint input_gradient, step) except -1:
        """The job has its data, and says whether it updates and measures."""
        cdef Training* job = &self.job
        cdef Division* division = &job.division
        division.batch, division.parameters = min(batch, job.context.data.count), runner.size
        if division.batch < 1 or len(learns) != len(runner.bound):
            raise ValueError("the kernels were given no rows, or were not told of each op whether it learns")
        division.ops, division.whole_batch = runner.op_count, step is not None and runner.needs_whole_batch(learns)
        cdef double row_work = 3 * runner.forward_work(&job.context.data, min(division.batch, <Index>CHUNK_ROWS))
        division.natural_shards, division.several_terms = 0, job.context.data.jacobians.columns > 0
        divide_batch(division, row_work)
        cdef Request request = runner.request_for(&job.context.data, longest_chunk(division), ending, step is not None)
        request.backward, request.input_gradient = True, input_gradient
        self.runner, self.plan = runner, runner.plan_for(&request, learns, &job.context.data)
        self.scratch, self.planned, self.tuner = self.scratch or runner.borrow(), 0, None
        job.passes, job.first_step, job.losses = self.plan.passes, step or 0, &self.loss
        runner.point_at_parameters(&job.context)
        job.context.ending, job.context.results, job.context.overflows = &job.loss, job.results, &job.overflows
        job.blocks = cut_blocks(&job.passes, division.block_rows, BANDS, 0, NULL)
        self.work = row_work * division.micro_batch
        self.work += division.updating * <double>UPDATE_WORK * job.blocks.parameters / LANES
        self.work += rotation_work(&job.rotations) / LANES
        if job.passes.table_op != NULL:
            self.work += self.count_entries() * division.micro_batch / division.batch
        job.slice_rows = <Index>(division.micro_batch * (tuning.slice_work / 64.0 / self.work))
        return 0

    cdef double count_entries(self) except -1:
        """Returns the work that a batch's table takes."""
        cdef Training* job = &self.job
        cdef const Table* table = &job.passes.table_op.table
        job.most_entries = most_entries(table, &job.context.data, job.division.batch)
        if job.most_entries >> 32:
            raise ValueError("a batch may have at most 2**32 - 1 ids or non-zeros: make it smaller")
        cdef Index rows = min(job.most_entries, table.rows) if is_lazy(job) else table.rows
        return (job.most_entries + <double>UPDATE_WORK * rows) * ceil_div(table.width, LANES) + 20.0 * job.most_entries

    cdef int set_optimizer(self, Runner runner, dict given, tuple moments) except -1:
        cdef Training* job = &self.job
        describe_optimizer(given, runner.parameters, runner.table_size + runner.size, moments, &job.table_optimizer)
        job.optimizer = job.table_optimizer
        shift_state(&job.optimizer, runner.table_size)
        job.division.updating, job.division.measuring = True, job.norms != NULL or job.optimizer.clip_norm > 0
        if job.optimizer.lazy or not runner.sparse:  # the average of a row that is seldom used would lag far behind
            job.table_optimizer.average = NULL
        return self.set_rotations(runner, given) if given.get("rotations") else 0

    cdef int set_rotations(self, Runner runner, dict given) except -1:
        cdef Rotations* rotations = &self.job.rotations
        cdef Rotation* r
        self.arena, self.job.division.rotating = Arena(), True
        self.arena.held.append(given["rotations"])
        rotations.each = <Rotation*>self.arena.allocate(len(given["rotations"]) * sizeof(Rotation))
        rotations.statistics_every, rotations.statistics_decay = given["statistics_every"], given["statistics_decay"]
        for weight, left, right in given["rotations"]:
            r = &rotations.each[rotations.count]
            r.offset, (r.rows, r.columns) = weight.offset - runner.table_size, weight.shape
            if not 0 <= r.offset <= runner.size - r.rows * r.columns or self.job.optimizer.code != ADAM:
                raise ValueError("the kernels were given a weight that they cannot rotate")
            r.left, r.right = describe_side(left, r.rows), describe_side(right, r.columns)
            rotations.count += 1
        return 0

    cdef int set_gradient(self, Runner runner, cnp.ndarray gradient) except -1:
        self.job.table_gradient = <real*>array_data(gradient, real_type(), runner.table_size + runner.size)
        self.gradient = self.job.table_gradient + runner.table_size
        return 0

    cdef int plan_for_team(self, int threads) except -1:
        self.planned = threads
        fit_to_team(&self.job.division, threads, self.work)
        plan_step(&self.job)
        return allocate_training(&self.job, self.scratch, self.gradient)

    cdef int run(self, double fraction) except -1:
        """Go through the rows, doing that fraction of the work on each, in slices between which teams may change."""
        cdef Training* job = &self.job
        cdef double work = fraction * self.work, row_work = work / job.division.micro_batch
        cdef Index short_run = job.division.micro_batch * (3 + <Index>(TRIAL_WORK / work)), first
        cdef Index rows = job.context.data.count
        cdef Division widest = job.division
        cdef int size = 1
        cdef int64_t start = 0, end
        fit_to_team(&widest, threads_for(work, self.runner.threads), work)
        if widest.threads > 1 and (self.tuner is None or job.recorded):
            self.tuner = self.runner.tuner_for(True, work)
        job.cursor = 0
        while job.cursor < rows and not (job.diverged or job.failed_updates):
            PyErr_CheckSignals()
            if widest.threads > 1:
                size, start = self.tuner.team(widest.threads), nanoseconds()
            # Within a batch the sums so far must stay, and so must all that a recorded pass has left.
            if size != self.planned and job.cursor % job.division.batch == 0 and not job.recorded:
                self.plan_for_team(size)
            job.pause, job.stop, first = False, rows, job.cursor
            if widest.threads > 1 and self.tuner.wants_short_runs(widest.threads):
                job.stop = min(rows, first + short_run)
            end = run_released(training_worker, job, min(size, job.division.threads), row_work * (rows - first))
            if widest.threads > 1:
                self.tuner.record(widest.threads, row_work * (job.cursor - first), start, end)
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
        if self.scratch.block.nbytes <= tuning.kept_bytes:
            self.runner.spare.append(self.scratch)
        self.scratch = None
        return 0
