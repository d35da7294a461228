# The optimizers' updates, on a run of parameters. mlp_fast/optimizers.py has the definitions.

cdef enum RuleCode:
    PLAIN
    MOMENTUM
    NESTEROV
    RMSPROP
    ADAM

RULES = ("plain", "momentum", "nesterov", "rmsprop", "adam")

cdef struct Rule:
    RuleCode code
    double beta1, beta2, epsilon
    double l1, l2, weight_decay
    double clip_norm  # 0 for none
    bint sklearn  # whether it follows scikit-learn's convention
    real* parameters
    real* first  # the moment that decays by beta1
    real* second  # the moment that decays by beta2

# What one step adds to the rule.
cdef struct Stride:
    double rate, epsilon
    double shrink  # the share of a weight that decoupled decay takes
    double scale  # of the gradient, from clipping
    double penalty_scale

# The gradient of a run is the sum of `count` arrays, `jump` apart. Whoever reads it then writes a
# reply into `replies` arrays. A line that is read and written moves between cores whole, which was
# measured to be six times faster than sharing it and taking it back.
cdef struct Gradient:
    real* values
    Index count, jump, replies, reply_jump


cdef int describe_rule(dict settings, cnp.ndarray parameters, Index size, tuple moments, Rule* rule) except -1:
    rule[0] = Rule(
        code=RULES.index(settings["rule"]), beta1=settings.get("beta1", 0), beta2=settings.get("beta2", 0),
        epsilon=settings.get("epsilon", 0), l1=settings["l1"], l2=settings["l2"],
        weight_decay=settings["weight_decay"], clip_norm=settings["clip_norm"] or 0,
        sklearn=settings["convention"] == "sklearn", parameters=reals(parameters, size), first=NULL, second=NULL,
    )
    if rule.code in (MOMENTUM, NESTEROV, ADAM):
        rule.first = <real*>buffer_of(moments[0], REAL_TYPE, size)
    if rule.code in (RMSPROP, ADAM):
        rule.second = <real*>buffer_of(moments[len(moments) - 1], REAL_TYPE, size)
    return 0


cdef Stride stride_at(const Rule* rule, double rate, int64_t count, double penalty_scale) noexcept nogil:
    """The settings of the optimizer's step number `count`, from 1."""
    cdef Stride stride = Stride(rate, rule.epsilon, rate * rule.weight_decay, 1, penalty_scale)
    cdef double correction
    if rule.code == ADAM:
        correction = math.sqrt(1 - math.pow(rule.beta2, count))
        stride.rate *= correction / (1 - math.pow(rule.beta1, count))
        stride.epsilon *= 1 if rule.sklearn else correction
    return stride


cdef inline void add_run(real* total, const real* other, Index count) noexcept nogil:
    cdef Index i
    for i in range(count):
        total[i] += other[i]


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


cdef inline void reply(Gradient gradient, Index i, vec value, Index left) noexcept nogil:
    cdef Index slab
    for slab in range(gradient.replies):
        store_up_to(gradient.values + slab * gradient.reply_jump + i, value, left)


cdef struct Run:  # a rule and a stride as vectors, at the start of a run
    real* parameters
    real* first
    real* second
    Gradient gradient
    bint penalised, clipped
    vec beta1, rest1, beta2, rest2, epsilon, rate, scale, l1, l2, keep, penalty


cdef inline void update_vector(Run* run, RuleCode code, Index i, Index left) noexcept nogil:
    cdef vec weight = load_up_to(run.parameters + i, left)
    cdef vec gradient = gradient_at(run.gradient, i, left)
    cdef vec pull, moment, direction
    if run.clipped:
        gradient *= run.scale
    if run.penalised:
        pull = run.l1 * sign(weight)
        run.penalty = fused(weight, fused(splat(0.5) * run.l2, weight, pull), run.penalty)
        gradient += fused(run.l2, weight, pull)
        weight *= run.keep
    direction = gradient
    if code == MOMENTUM or code == NESTEROV or code == ADAM:
        direction = fused(run.beta1, load_up_to(run.first + i, left), run.rest1 * gradient)
        store_up_to(run.first + i, direction, left)
    if code == NESTEROV:
        direction = fused(run.beta1, direction, run.rest1 * gradient)
    if code == RMSPROP or code == ADAM:
        moment = fused(run.beta2, load_up_to(run.second + i, left), run.rest2 * gradient * gradient)
        store_up_to(run.second + i, moment, left)
        direction = quotient(direction, root(moment) + run.epsilon)
    weight = fused(run.rate, direction, weight)
    store_up_to(run.parameters + i, weight, left)
    reply(run.gradient, i, weight, left)


cdef inline void update_run(Run* run, RuleCode code, Index count) noexcept nogil:
    cdef Index i = 0
    while i + LANES <= count:
        update_vector(run, code, i, LANES)
        i += LANES
    if i < count:
        update_vector(run, code, i, count - i)


cdef double update(
    const Rule* rule, const Stride* stride, Index offset, Index count, Gradient gradient, bint penalised
) noexcept nogil:
    """Update `count` parameters from `offset` on, reply with them, and return their earlier penalty."""
    cdef Run run = Run(
        parameters=rule.parameters + offset,
        first=moved(rule.first, offset),
        second=moved(rule.second, offset),
        gradient=as_two(gradient, count),
        penalised=penalised and (rule.l1 != 0 or rule.l2 != 0 or rule.weight_decay != 0),
        clipped=stride.scale != 1,
        beta1=splat(rule.beta1), rest1=splat(1 - rule.beta1 if rule.code == ADAM else 1),
        beta2=splat(rule.beta2), rest2=splat(1 - rule.beta2),
        epsilon=splat(stride.epsilon), rate=splat(-stride.rate), scale=splat(stride.scale),
        l1=splat(rule.l1 * stride.penalty_scale), l2=splat(rule.l2 * stride.penalty_scale),
        keep=splat(1 - stride.shrink), penalty=zero(),
    )
    if rule.sklearn and rule.code in (MOMENTUM, NESTEROV):
        run.rest1, run.rate = splat(stride.rate), splat(-1)
    if rule.code == ADAM:
        update_run(&run, ADAM, count)
    elif rule.code == PLAIN:
        update_run(&run, PLAIN, count)
    else:
        update_run(&run, rule.code, count)
    return sum_lanes(run.penalty) if run.penalised else 0


cdef inline void prefetch_state(const Rule* rule, Index offset, Index count) noexcept nogil:
    prefetch_run(rule.parameters + offset, count)
    if rule.first != NULL:
        prefetch_run(rule.first + offset, count)
    if rule.second != NULL:
        prefetch_run(rule.second + offset, count)


cdef double add_up(Gradient gradient, Index count) noexcept nogil:
    """Reply with a run's summed gradient, and return its squared norm."""
    cdef vec squares = zero(), value
    cdef Index i = 0
    gradient = as_two(gradient, count)
    while i < count:
        value = gradient_at(gradient, i, count - i)
        reply(gradient, i, value, count - i)
        squares = fused(value, value, squares)
        i += LANES
    return sum_lanes(squares)


cdef enum:
    FLAT_BLOCK = 4096

cdef struct FlatUpdate:
    Rule rule
    Stride stride
    real* gradient
    Index start, stop
    bint penalised
    double* penalties


cdef void update_share(void* pointer, Member* member) noexcept nogil:
    cdef FlatUpdate* job = <FlatUpdate*>pointer
    cdef Span blocks = share(ceil_div(job.stop - job.start, FLAT_BLOCK), member.rank, member.size, 1)
    cdef Index block, start
    for block in range(blocks.start, blocks.stop):
        start = job.start + block * FLAT_BLOCK
        job.penalties[block] = update(
            &job.rule, &job.stride, start, min(job.stop - start, <Index>FLAT_BLOCK),
            Gradient(job.gradient + start, 1, 0, 0, 0), job.penalised,
        )


def update_arrays(
    dict settings, cnp.ndarray parameters, tuple moments, cnp.ndarray gradient, spans, double rate, int64_t count,
    double penalty_scale, int threads,
):
    """One step on the (start, stop, penalised) spans of flat arrays, without clipping. Returns the penalty."""
    cdef Index size = cnp.PyArray_SIZE(parameters), blocks = ceil_div(size, FLAT_BLOCK), block
    cdef cnp.ndarray penalties = cnp.PyArray_EMPTY(1, <cnp.npy_intp*>&blocks, cnp.NPY_FLOAT64, 0)
    cdef FlatUpdate job
    cdef double penalty = 0, work
    cdef int team
    describe_rule(settings, parameters, size, moments, &job.rule)
    job.stride, job.gradient = stride_at(&job.rule, rate, count, penalty_scale), reals(gradient, size)
    job.penalties = <double*>cnp.PyArray_DATA(penalties)
    for job.start, job.stop, job.penalised in spans:
        if not 0 <= job.start <= job.stop <= size:
            raise IndexError("the kernels were given a span outside the parameters")
        work = <double>UPDATE_WORK * (job.stop - job.start) / LANES
        team = threads_for(work / 8, threads)  # most of the time goes on fetching, which a thread adds to
        run_released(update_share, &job, team, work)
        for block in range(ceil_div(job.stop - job.start, FLAT_BLOCK)):
            penalty += job.penalties[block]
    return penalty
