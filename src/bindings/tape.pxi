# A forward pass now and its backward pass in a later call, for a segment that has Python above it.

cimport cython
cimport numpy as cnp

from platform.indexing cimport Index
from program.dataset cimport Dataset
from simd.arrays cimport real_data
# from platform/tuning.pxi use tuning
# from platform/team.pxi use threads_for
# from program/planner.pxi use INPUT_GRADIENT_RESULT, OUTPUT, OUTPUT_RESULT
# from losses/heads.pxi use SCORES
# from runtime/training.pxi use Training
# from runtime/step.pxi use plan_step
# from runtime/training_run.pxi use TrainingRun
# from bindings/datasets.pxi use describe_inputs, describe_matrix
# from bindings/program.pxi use Program, new_matrix


@cython.final
cdef class Tape(TrainingRun):
    """Keeps the chunks of a forward pass, unless they are too many. Without them, a backward pass repeats it."""

    cdef Program program
    cdef object x, step
    cdef cnp.ndarray gradient_array
    cdef bytes learns
    cdef bint wants_dx

    cdef cnp.ndarray forward(self):
        cdef Training* job = &self.job
        if getattr(self.x, "ndim", 2) != 2 or not describe_inputs(self.x, self.program.inputs, &job.context.data):
            raise ValueError("the kernels were given inputs of the wrong type or width")
        cdef Index rows = job.context.data.count
        cdef bint whole_batch = self.step is not None and self.program.needs_whole_batch(self.learns)
        if rows == 0 or (rows > tuning.micro_batch_rows and not whole_batch):
            return self.program.predict(SCORES, self.x, False, self.step)
        cdef cnp.ndarray y = new_matrix(rows, self.program.outputs)
        self.set_gradient(self.program, self.gradient_array)
        job.results[<int>OUTPUT_RESULT], job.recorded = real_data(y, 0), True
        self.begin(self.program, rows, OUTPUT, self.learns, self.wants_dx, self.step)
        self.plan_for_team(threads_for(self.work, self.program.threads))
        cdef Index blocks = job.blocks.count
        job.passes.backward, job.passes.table_op = NULL, NULL
        job.passes.tensors, job.blocks.count, job.closing_count = 0, 0, 0
        self.run(1.0 / 3)
        job.passes, job.blocks.count = self.plan.passes, blocks
        job.passes.forward = NULL
        plan_step(job)
        return y

    def __call__(self, cnp.ndarray dy):
        """Set the gradient, and return that of x if it was asked for."""
        cdef Dataset* data = &self.job.context.data
        if not describe_matrix(dy, &data.y) or data.y.rows != data.count or data.y.columns != self.program.outputs:
            raise ValueError("the kernels were given a gradient of the wrong type or shape")
        dx = new_matrix(data.count, self.program.inputs) if self.wants_dx else None
        if data.count == 0:
            self.gradient_array[...] = 0
        elif self.scratch is None:
            self.program.gradient((self.x, dy, None, None), None, self.learns, self.gradient_array, dx, self.step, True)
        else:
            self.job.results[<int>INPUT_GRADIENT_RESULT] = real_data(dx, 0)
            try:
                self.run(2.0 / 3)
            finally:
                self.finish()
        return dx


def record_forward(Program program not None, x, bytes learns, gradient, bint wants_dx, step):
    """The output for a matrix, and its backward pass. The arguments are those of `Program.gradient`."""
    cdef Tape tape = Tape.__new__(Tape)
    tape.program, tape.x, tape.learns, tape.gradient_array = program, x, learns, gradient
    tape.wants_dx, tape.step = wants_dx, step
    return tape.forward(), tape
