"""Running the fine stage round by round, with a plan that a checkpoint keeps."""

import numpy as np

from ..utils import Array, upgrade_fine_stage
from . import _narrowing, _space
from ._checkpoint import Plan
from ._runner import Runner
from ._space import Space


def run_fine_stage(runner: Runner, coarse_positions: Array, count: int, epochs: int, rng: np.random.Generator) -> Space:
    """Return the narrowed space. A resumed search reads its points from the plan: another CPU might choose others."""
    space, trust_loss = runner.space, isinstance(runner.task.score, str)
    coarse = _narrowing.rank(coarse_positions, runner.finished("coarse"), trust_loss)
    plan: Plan = {"positions": [], "reach": [[] for _ in space]}
    if runner.checkpoint is not None and runner.finished("fine"):
        lengths = [len(each) if isinstance(each, list) else 0 for _, each in sorted(space.items())]
        scores = {number: each[:2] for number, each in runner.finished("coarse").items() if not each.error}
        plan = runner.checkpoint.plan() or upgrade_fine_stage(coarse_positions, scores, lengths, count, rng)
        runner.run("fine", _space.points(space, np.array(plan["positions"])), epochs)
    while len(done := runner.finished("fine")) == len(plan["positions"]) < count:
        fine = _narrowing.rank(np.array(plan["positions"]), done, trust_loss) if done else None
        positions = _narrowing.next_round(space, coarse, fine, count - len(done), runner.task.recipe.seed)
        plan["positions"] += positions.tolist()
        plan["reach"] = _narrowing.widened(space, plan["reach"], positions)
        if runner.checkpoint is not None:
            runner.checkpoint.keep_plan(plan)
        runner.run("fine", _space.points(space, positions), epochs)
    return _narrowing.narrowed(space, plan["reach"])
