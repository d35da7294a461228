# The optimizers' updates, on a run of parameters. mlp_fast/_optimizers has the definitions.

cimport numpy as cnp
from libc cimport math
from libc.stdint cimport int64_t

from platform.indexing cimport Index
from simd.arrays cimport array_data, real_data, real_type
from simd.vector cimport (
    LANES, add_run, fused, if_equal, load_up_to, nonzero_lanes, offset_or_null, prefetch_run, quotient, real, root,
    sign, splat, store_up_to, sum_lanes, vec, zero,
)

cpdef enum UpdateRule:  # Python's names, in upper case
    PLAIN
    MOMENTUM
    NESTEROV
    RMSPROP
    ADAM

cdef dict UPDATE_RULES = {member.name.lower(): member.value for member in UpdateRule}

cdef struct Optimizer:
    UpdateRule code
    double beta1, beta2, epsilon
    double l1, l2, weight_decay
    double clip_norm  # 0 for none
    bint sklearn  # whether it follows scikit-learn's convention
    bint lazy  # whether inputs that sparse rows lack are left as they are
    real* parameters
    real* first  # the moment that decays by beta1
    real* second  # the moment that decays by beta2
    real* average  # of the parameters, or NULL
    double average_decay

cdef struct StepSettings:  # the factors of one step
    real beta1, rest1, beta2, rest2, epsilon
    real rate  # negative
    real scale  # of the gradient, from clipping
    real l1, l2
    real keep  # the fraction of a weight that decoupled decay leaves
    real newest  # the weight of the new parameters in their average
    bint penalises

# The gradient of a run is the sum of `count` arrays, `jump` apart. Whoever reads it then writes its
# result into `receivers` arrays. A line that is read and written moves between cores whole, which was
# measured to be six times faster than sharing it and taking it back.
cdef struct Gradient:
    real* values
    Index count, jump, receivers, receiver_jump


cdef int describe_optimizer(
    dict given, cnp.ndarray parameters, Index size, tuple moments, Optimizer* optimizer
) except -1:
    optimizer[0] = Optimizer(
        code=UPDATE_RULES[given["rule"]], beta1=given.get("beta1", 0), beta2=given.get("beta2", 0),
        epsilon=given.get("epsilon", 0), l1=given["l1"], l2=given["l2"],
        weight_decay=given["weight_decay"], clip_norm=given["clip_norm"] or 0,
        sklearn=given["convention"] == "sklearn", lazy=given["lazy"], parameters=real_data(parameters, size),
        first=NULL, second=NULL, average=NULL, average_decay=given.get("average", 0),
    )
    if "average" in given:  # it follows the moments
        optimizer.average = <real*>array_data(moments[len(moments) - 1], real_type(), size)
    if optimizer.code in (MOMENTUM, NESTEROV, ADAM):
        optimizer.first = <real*>array_data(moments[0], real_type(), size)
    if optimizer.code in (RMSPROP, ADAM):
        optimizer.second = <real*>array_data(moments[<int>(optimizer.code == ADAM)], real_type(), size)
    return 0


cdef StepSettings settings_at(
    const Optimizer* optimizer, double rate, int64_t count, double penalty_scale
) noexcept nogil:
    """The settings of the optimizer's step number `count`, from 1."""
    cdef double correction, epsilon = optimizer.epsilon, keep = 1 - rate * optimizer.weight_decay, rest1 = 1
    if optimizer.code == ADAM:
        correction, rest1 = math.sqrt(1 - math.pow(optimizer.beta2, count)), 1 - optimizer.beta1
        rate *= correction / (1 - math.pow(optimizer.beta1, count))
        epsilon *= 1 if optimizer.sklearn else correction
    elif optimizer.sklearn and optimizer.code in (MOMENTUM, NESTEROV):
        rest1, rate = rate, 1
    return StepSettings(
        beta1=optimizer.beta1, rest1=rest1, beta2=optimizer.beta2, rest2=1 - optimizer.beta2, epsilon=epsilon,
        rate=-rate, scale=1, l1=optimizer.l1 * penalty_scale, l2=optimizer.l2 * penalty_scale, keep=keep,
        newest=max(1 - optimizer.average_decay, 9.0 / (count + 8)),
        penalises=optimizer.l1 != 0 or optimizer.l2 != 0 or optimizer.weight_decay != 0,
    )


cdef inline void shift_state(Optimizer* optimizer, Index offset) noexcept nogil:
    optimizer.parameters += offset
    optimizer.first = offset_or_null(optimizer.first, offset)
    optimizer.second = offset_or_null(optimizer.second, offset)
    optimizer.average = offset_or_null(optimizer.average, offset)


cdef Gradient as_two(Gradient gradient, Index count) noexcept nogil:
    """Add a run's arrays in pairs, and pairs of pairs, until two are left."""
    cdef real* total
    cdef Index pair
    while gradient.count > 2:
        gradient.count //= 2
        for pair in range(gradient.count):
            total = gradient.values + 2 * pair * gradient.jump
            add_run(total, total + gradient.jump, count)
        gradient.jump *= 2
    return gradient


cdef inline vec gradient_at(Gradient gradient, Index i, Index left) noexcept nogil:
    cdef vec first = load_up_to(gradient.values + i, left)
    return first if gradient.count == 1 else first + load_up_to(gradient.values + gradient.jump + i, left)


cdef inline void broadcast(Gradient gradient, Index i, vec value, Index left) noexcept nogil:
    cdef Index receiver
    for receiver in range(gradient.receivers):
        store_up_to(gradient.values + receiver * gradient.receiver_jump + i, value, left)


cdef struct Update:  # an optimizer and a step's settings as vectors, at the start of a run
    real* parameters
    real* first
    real* second
    real* average
    Gradient gradient
    bint penalised, clipped
    vec beta1, rest1, beta2, rest2, epsilon, rate, scale, l1, l2, keep, newest, penalty
    vec probe  # finite unless an update has overflowed


cdef inline vec completed_gradient(Update* run, vec weight, Index i, Index left) noexcept nogil:
    cdef vec gradient = gradient_at(run.gradient, i, left), pull
    if run.clipped:
        gradient *= run.scale
    if run.penalised:
        pull = run.l1 * sign(weight)
        run.penalty = fused(weight, fused(splat(0.5) * run.l2, weight, pull), run.penalty)
        gradient += fused(run.l2, weight, pull)
    return gradient


cdef inline void update_vector(Update* run, UpdateRule code, Index i, Index left) noexcept nogil:
    cdef vec old = load_up_to(run.parameters + i, left), weight = old * run.keep if run.penalised else old
    cdef vec gradient = completed_gradient(run, old, i, left), direction = gradient, moment
    if code == MOMENTUM or code == NESTEROV or code == ADAM:
        direction = fused(run.beta1, load_up_to(run.first + i, left), run.rest1 * gradient)
        store_up_to(run.first + i, direction, left)
    if code == NESTEROV:
        direction = fused(run.beta1, direction, run.rest1 * gradient)
    if code == RMSPROP or code == ADAM:
        moment = fused(run.beta2, load_up_to(run.second + i, left), run.rest2 * gradient * gradient)
        store_up_to(run.second + i, moment, left)
        direction = quotient(direction, root(moment) + run.epsilon)
        weight = fused(run.rate, if_equal(direction, direction, direction, zero()), weight)
        run.probe = fused(moment, weight, run.probe)
    else:
        weight = fused(run.rate, direction, weight)
        run.probe += weight - weight
        weight = if_equal(weight - weight, zero(), weight, old)
    store_up_to(run.parameters + i, weight, left)
    broadcast(run.gradient, i, weight, left)
    if run.average != NULL:
        moment = load_up_to(run.average + i, left)
        store_up_to(run.average + i, fused(run.newest, weight - moment, moment), left)


cdef inline void update_run(Update* run, UpdateRule code, Index count) noexcept nogil:
    cdef Index i = 0
    while i + LANES <= count:
        update_vector(run, code, i, LANES)
        i += LANES
    if i < count:
        update_vector(run, code, i, count - i)


cdef double update_parameters(
    const Optimizer* optimizer, const StepSettings* settings, Index offset, Index count, Gradient gradient,
    bint penalised,
) noexcept nogil:
    """Update `count` parameters from `offset` on, broadcast them, and return their earlier penalty.

    One whose gradient overflows stays finite, and makes the penalty NaN.
    """
    if gradient.count > 2:
        gradient = as_two(gradient, count)
    cdef Update run = Update(
        parameters=optimizer.parameters + offset,
        first=offset_or_null(optimizer.first, offset),
        second=offset_or_null(optimizer.second, offset),
        average=offset_or_null(optimizer.average, offset),
        gradient=gradient,
        penalised=penalised and settings.penalises,
        clipped=settings.scale != 1,
        beta1=splat(settings.beta1), rest1=splat(settings.rest1), beta2=splat(settings.beta2),
        rest2=splat(settings.rest2), epsilon=splat(settings.epsilon), rate=splat(settings.rate),
        scale=splat(settings.scale), l1=splat(settings.l1), l2=splat(settings.l2), keep=splat(settings.keep),
        newest=splat(settings.newest), penalty=zero(), probe=zero(),
    )
    # The usual runs are spelled out, so that the compiler drops their tests.
    cdef bint usual = optimizer.code == ADAM and not (run.penalised or run.clipped) and run.average == NULL
    if usual and gradient.count == 1 and not gradient.receivers:
        run.penalised, run.clipped, run.average, run.gradient.count, run.gradient.receivers = False, False, NULL, 1, 0
        update_run(&run, ADAM, count)
    elif usual and gradient.count == gradient.receivers == 2:
        run.penalised, run.clipped, run.average, run.gradient.count, run.gradient.receivers = False, False, NULL, 2, 2
        update_run(&run, ADAM, count)
    elif optimizer.code == ADAM:
        update_run(&run, ADAM, count)
    elif optimizer.code == PLAIN:
        update_run(&run, PLAIN, count)
    else:
        update_run(&run, optimizer.code, count)
    run.penalty += run.probe - run.probe
    return sum_lanes(run.penalty) if nonzero_lanes(run.penalty) else 0


cdef double complete_gradient(
    const StepSettings* settings, const real* weights, Gradient gradient, Index count, real* target
) noexcept nogil:
    """Store a run's gradient as an update would take it, and return the penalty."""
    cdef Update run
    cdef Index i = 0
    run.gradient, run.clipped, run.penalised = as_two(gradient, count), True, settings.l1 != 0 or settings.l2 != 0
    run.scale, run.l1, run.l2, run.penalty = splat(settings.scale), splat(settings.l1), splat(settings.l2), zero()
    while i < count:
        store_up_to(target + i, completed_gradient(&run, load_up_to(weights + i, count - i), i, count - i), count - i)
        i += LANES
    return sum_lanes(run.penalty) if run.penalised else 0


cdef inline void prefetch_state(const Optimizer* optimizer, Index offset, Index count) noexcept nogil:
    prefetch_run(optimizer.parameters + offset, count)
    if optimizer.first != NULL:
        prefetch_run(optimizer.first + offset, count)
    if optimizer.second != NULL:
        prefetch_run(optimizer.second + offset, count)


cdef double add_up(Gradient gradient, Index count) noexcept nogil:
    """Broadcast a run's summed gradient, and return its squared norm."""
    cdef vec squares = zero(), value
    cdef Index i = 0
    gradient = as_two(gradient, count)
    while i < count:
        value = gradient_at(gradient, i, count - i)
        broadcast(gradient, i, value, count - i)
        squares = fused(value, value, squares)
        i += LANES
    return sum_lanes(squares)
