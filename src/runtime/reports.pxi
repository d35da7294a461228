# What a run did, as the fields of mlp_fast.program.Run. On a busy machine, `team` is less than `threads`.

from gemm.product cimport KEEP, MASK, RECTIFY, SCALE
from program.types cimport NOTHING, Call, GradientCall
# from runtime/predict.pxi use Prediction
# from runtime/training.pxi use Training

EPILOGUES = {KEEP: "", RECTIFY: "relu", MASK: "mask", SCALE: "slope"}


cdef list report_calls(str phase, const Call* call):
    calls = []
    while call != NULL:
        number = None if call.op == NULL else call.op.number
        calls.append((phase, call.name.decode(), number, EPILOGUES[call.epilogue], call.waits != NOTHING))
        call = call.next
    return calls


cdef dict report_prediction(const Prediction* job, int threads):
    calls = report_calls("forward", job.passes.forward)
    return {"calls": calls, "threads": threads, "team": job.team, "shards": 0 if job.shared else job.total}


cdef dict report_training(const Training* job):
    cdef const GradientCall* gradient
    cdef int i
    calls = report_calls("forward", job.passes.forward) + report_calls("backward", job.passes.backward)
    for i in range(job.passes.tensors):
        gradient = &job.passes.gradients[i]
        while gradient != NULL and gradient.kernel != NULL:
            calls.append(("gradient", gradient.name.decode(), gradient.op.number, "", False))
            gradient = gradient.next
    if job.passes.tensors or job.passes.table_op != NULL:
        calls.append(("step", job.accumulate.name.decode(), None, "", False))
    for i in range(job.closing_count):
        calls.append(("step", job.closing[i].name.decode(), None, "", False))
    return {"calls": calls, "threads": job.division.threads, "team": job.team, "shards": job.division.shards}
