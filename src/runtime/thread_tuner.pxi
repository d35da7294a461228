# Finding out whether a smaller team is faster. It can be, by a factor of three, when cores sit on
# different chiplets or share their multipliers, and the system may move threads at any time.

from libc cimport math
from libc.stdint cimport int64_t

# from platform/tuning.pxi use tuning
# from platform/team.pxi use MILLISECOND
# from gemm/peak.pxi use fma_nanoseconds

cdef enum:
    TRIAL_RUNS = 4  # for each of the two sizes; the best counts, since the first warm the caches
    TRIAL_WORK = 500_000  # FMAs that make a run long enough to time
    LONG_WORK = 2_000_000  # FMAs for each thread, beside which no traffic between them can matter
    PATIENCE = 40  # a trial that loses time puts the next off by so many times as much


cdef class ThreadTuner:
    """Chooses the team for one kind and amount of work, from how long runs of it took."""

    cdef int halvings, rival  # of the team in use, and of the last one tried against it
    cdef int runs  # in this trial, from 1; 0 between trials
    cdef double costs[2]  # nanoseconds for an FMA, for each of the two
    cdef double rival_work
    cdef int64_t next_trial
    cdef double unit_work  # of one micro-batch or prediction

    cpdef int team(self, int most):
        return max(1, most >> (self.rival if self.runs > TRIAL_RUNS else self.halvings))

    cdef bint makes_trials(self, int most):
        return tuning.adaptive and self.unit_work < <double>LONG_WORK * most

    cpdef bint wants_short_runs(self, int most):
        return self.makes_trials(most) and (self.runs > 0 or self.next_trial == 0)

    cpdef void record(self, int most, double work, int64_t start, int64_t now):
        """The team has done `work` FMAs."""
        cdef bint rivals_turn = self.runs > TRIAL_RUNS
        if self.runs:
            self.costs[rivals_turn] = min(self.costs[rivals_turn], (now - start) / work)
            self.rival_work += rivals_turn * work
            self.runs += 1
            if self.runs > 2 * TRIAL_RUNS:
                self.end_trial(now)
        elif now >= self.next_trial and self.makes_trials(most):
            self.consider_trial(most, (now - start) / work, now)

    cdef void consider_trial(self, int most, double cost, int64_t now):
        cdef bint half_might_do = cost * (self.team(most) // 2) > fma_nanoseconds()
        self.next_trial = now + 20 * MILLISECOND
        if half_might_do and (self.halvings == 0 or self.rival < self.halvings):
            self.rival = self.halvings + 1
        elif self.halvings:
            self.rival = self.halvings - 1
        else:
            return
        self.runs, self.rival_work = 1, 0
        self.costs[0] = self.costs[1] = math.INFINITY

    cdef void end_trial(self, int64_t now):
        cdef double lost = math.fabs(self.costs[1] - self.costs[0]) * self.rival_work
        self.runs, self.next_trial = 0, now + 5 * MILLISECOND + <int64_t>(PATIENCE * lost)
        if self.costs[1] < self.costs[0] * (0.95 if self.rival > self.halvings else 1):
            self.halvings, self.rival = self.rival, self.halvings
