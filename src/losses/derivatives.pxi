# The loss on known derivatives. docs/mathematics.md derives it.
#
# A row of the Jacobian is a backward sweep from one output, and a column is a forward sweep from one input: it takes
# whichever are fewer. A second sweep, the other way, starts from that row's or column's error. The two sweeps are a
# forward and a backward pass of the network's linearisation, so they are planned as copies of its ops, without biases
# and with each activation as its slope. The weights' gradients follow as usual. What remains is the slopes' own
# dependence on the weights, which joins the deltas of the true backward pass.

from platform.indexing cimport Index, Span
from program.types cimport ABSENT, AS_PANEL, BY_ROWS, BY_UNITS, JACOBIANS, NEVER, Buffer, Call, Chunk, Op, panel_at
from simd.vector cimport LANES, fused, if_equal, load, real, splat, store, vec, zero
# from program/binding.pxi use BoundOp
# from program/planner.pxi use Plan
# from ops/activation.pxi use ACTIVATION_CODES
# from ops/curvature.pxi use Curved, curved_at
# from ops/dense_gradient.pxi use Dense
# from losses/losses.pxi use add_losses, plan_reading

cdef struct Sweeps:  # one pair
    bint backward_first
    Index number  # of the output or the input that it starts from
    Index inputs
    const Buffer* known  # all derivatives, output by output
    const Buffer* weights  # or NULL


cdef void seed_sweep(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    cdef Index unit, row
    for unit in range(units.start, units.stop):
        for row in range(chunk.stride):
            panel_at(chunk, call.target.panel, unit)[row] = unit == (<const Sweeps*>call.op.arguments).number


cdef void derivative_loss(const Call* call, const Chunk* chunk, Span rows) noexcept nogil:
    """From the end of the first sweep to the start of the second. A derivative that is NaN is not known."""
    cdef const Sweeps* sweeps = <const Sweeps*>call.op.arguments
    cdef const Buffer* weights = sweeps.weights
    cdef vec scale = splat(chunk.context.loss_scale), known, error, slope, total
    cdef Index row = rows.start, unit, output, column
    while row < rows.stop:
        total = zero()
        for unit in range(call.source.width):
            output = sweeps.number if sweeps.backward_first else unit
            column = unit if sweeps.backward_first else sweeps.number
            known = load(panel_at(chunk, sweeps.known.panel, output * sweeps.inputs + column) + row)
            error = if_equal(known, known, load(panel_at(chunk, call.source.panel, unit) + row) - known, zero())
            slope = error * splat(chunk.context.data.jacobian_weight)
            if weights != NULL:
                slope *= load(panel_at(chunk, weights.panel, output if weights.width > 1 else 0) + row)
            total = fused(error, slope, total)
            store(panel_at(chunk, call.target.panel, unit) + row, slope * scale)
        add_losses(chunk, row, rows.stop, splat(0.5) * total)
        row += LANES


cdef void through_slope(const Call* call, const Chunk* chunk, Span units) noexcept nogil:
    """Either sweep through an activation. The second is given the first's values, and adds to the extra delta."""
    cdef const real* source = chunk.space + call.source.panel
    cdef real* target = chunk.space + call.target.panel
    cdef Curved kept = curved_at(chunk, call.op.saved, call.target.width)
    cdef const real* other = NULL if call.other == NULL else chunk.space + call.other.panel
    cdef Index i = units.start * chunk.stride, stop = units.stop * chunk.stride
    cdef vec value, both
    while i < stop:
        value = load(source + i)
        if other != NULL:
            both = value * load(other + i)
            store(kept.extra_delta + i, fused(both, load(kept.curvature + i), load(kept.extra_delta + i)))
        store(target + i, value * load(kept.slope + i))
        i += LANES


cdef int plan_through_slope(Plan plan, Op* op, Buffer* source, Buffer* target, const Buffer* other) except -1:
    plan.need(source, AS_PANEL)
    plan.add_unitwise(through_slope, "through_slope", op, source, target).other = other
    plan.produce(target, AS_PANEL)
    return 0


cdef Buffer* copy_of_buffer(Plan plan, const Buffer* original, bint backward_first) except NULL:
    cdef Buffer* buffer = plan.new_buffer(original.width)
    if backward_first or original.delta != NULL:
        plan.add_delta(buffer)
    return buffer


cdef Op* linearised_ops(Plan plan, bint backward_first) except NULL:
    """Of several activations in a row, the first stands for all, and the others never run."""
    cdef Op* ops = <Op*>plan.allocate(len(plan.bound) * sizeof(Op))
    cdef Buffer** buffers = <Buffer**>plan.allocate((len(plan.bound) + 1) * sizeof(Buffer*))
    cdef Dense* dense
    cdef BoundOp each
    cdef Op* op
    cdef int i
    buffers[0] = copy_of_buffer(plan, plan.ops[0].sources[0], backward_first)
    for number, each in enumerate(plan.bound):
        op = &ops[<int>number]
        op[0] = plan.ops[<int>number]
        if each.name == "dense":
            dense = <Dense*>plan.allocate(sizeof(Dense))
            dense[0] = (<const Dense*>op.arguments)[0]
            dense.bias.offset, op.arguments = ABSENT, dense
        elif each.name not in ACTIVATION_CODES and each.name not in ("branch", "add"):
            raise ValueError(f"the kernels cannot fit derivatives through {each.name}")
        for i in range(each.kind.arity):
            op.sources[i] = buffers[<int>each.sources[i]]
        if each.kind.in_place and op.saved != op.target.slope:
            op.runs = NEVER
        else:
            buffers[each.target] = copy_of_buffer(plan, op.target, backward_first)
        op.target = buffers[each.target]
    return ops


cdef int plan_forward_sweep(Plan plan, Op* ops, bint is_second) except -1:
    cdef BoundOp each
    cdef Op* op
    for number, each in enumerate(plan.bound):
        op = &ops[<int>number]
        if not each.kind.in_place:
            each.kind.plan_forward(plan, op)
        elif plan.runs(op):
            plan_through_slope(plan, op, op.sources[0], op.target, op.target.delta if is_second else NULL)
    return 0


cdef int plan_backward_sweep(Plan plan, Op* ops, bint is_second) except -1:
    cdef BoundOp each
    cdef Op* op
    for number in reversed(range(len(plan.bound))):
        each, op = plan.bound[number], &ops[<int>number]
        if op.target.delta == NULL or not plan.runs(op):
            continue
        if not each.kind.in_place:
            each.kind.plan_backward(plan, op)
        elif op.sources[0].delta != NULL:
            plan_through_slope(plan, op, op.target.delta, op.sources[0].delta, op.sources[0] if is_second else NULL)
    return 0


cdef int plan_sweeps(Plan plan, Sweeps sweeps) except -1:
    cdef Op* ops = linearised_ops(plan, sweeps.backward_first)
    cdef Op* last = &ops[len(plan.bound) - 1]
    cdef Buffer* x = ops[0].sources[0]
    cdef Buffer* y = last.target
    cdef Buffer* seed = y.delta if sweeps.backward_first else x
    cdef Buffer* found = x.delta if sweeps.backward_first else y
    cdef Buffer* error = x if sweeps.backward_first else y.delta
    cdef Op* ends = <Op*>plan.allocate(sizeof(Op))
    cdef Sweeps* arguments = <Sweeps*>plan.allocate(sizeof(Sweeps))
    arguments[0], ends.arguments, ends.number = sweeps, arguments, last.number
    plan.add_call(seed_sweep, "seed_sweep", ends, seed, seed, BY_UNITS)
    plan.produce(seed, AS_PANEL)
    if sweeps.backward_first:
        plan_backward_sweep(plan, ops, False)
    else:
        plan_forward_sweep(plan, ops, False)
    plan.need(found, AS_PANEL)
    plan.add_call(derivative_loss, "derivative_loss", ends, found, error, BY_ROWS)
    plan.produce(error, AS_PANEL)
    if sweeps.backward_first:
        return plan_forward_sweep(plan, ops, True)
    return plan_backward_sweep(plan, ops, True)


cdef int plan_derivative_loss(Plan plan) except -1:
    """Right after the loss, whose weights it shares."""
    cdef const Buffer* weights = plan.last.other
    cdef Index inputs = plan.ops[0].sources[0].width, outputs = plan.output.width, number
    if plan.request.jacobians != inputs * outputs or plan.request.weights not in (0, 1, outputs):
        raise ValueError("the kernels were given derivatives, or weights for them, of the wrong shape")
    cdef Buffer* known = plan_reading(plan, JACOBIANS, inputs * outputs)
    for number in range(min(inputs, outputs) if plan.output.delta != NULL else 0):
        plan_sweeps(plan, Sweeps(outputs <= inputs, number, inputs, known, weights))
    return 0
