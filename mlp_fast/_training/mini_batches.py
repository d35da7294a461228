"""Epochs of mini-batch steps, and what happens when they go wrong."""

import math
from typing import NoReturn, final

import numpy as np

from .._errors import DivergenceError
from .loop import Fit, Trainer
from .stopping import LastGoodWeights

PROBE_ROWS = 32


@final
class MiniBatchTrainer(Trainer):
    def __init__(self, fit: Fit) -> None:
        super().__init__(fit)
        assert fit.state.optimizer is not None
        self.guard = LastGoodWeights(fit.engine, fit.state.optimizer)

    def train_epoch(self, epochs: int) -> None:
        total, penalty, rows, steps, rate = 0.0, 0.0, 0, 0, 0.0
        norms = np.zeros(len(self.engine.program.ops)) if self.measuring else None
        for dataset, batch, rates in self.loader.epoch(self.state):
            if self.steps + steps == 0:
                self.state.refuse_spent_rate(float(rates[0]), epochs)
                self.accept_input()
            self.guard.before_steps(dataset, steps == 0)
            record = self.engine.train(dataset, batch, rates, self.state, norms)
            (losses, penalties), last_rows = record.tolist(), dataset.size - batch * (len(rates) - 1)
            if steps == 0:
                self.guard.hear_first_loss(losses[0])
                rate = float(rates[0])
            total += batch * sum(losses[:-1]) + last_rows * losses[-1]
            penalty += batch * sum(penalties[:-1]) + last_rows * penalties[-1]
            if math.isfinite(total) and math.isnan(penalty):
                self.diverge("a weight or its gradient", len(self.history) + 1)
            if not math.isfinite(total + penalty):
                self.diverge("the loss", len(self.history) + 1, self.steps + steps + len(losses) == 1)
            rows, steps = rows + dataset.size, steps + len(rates)
        self.steps += steps
        mean_norms = None if norms is None else (norms / steps).tolist()
        self.record_epoch((total + penalty) / rows, penalty / rows, rate, mean_norms)

    def diverge(self, what: str, epoch: int, at_first_step: bool = False) -> NoReturn:
        self.guard.good.restore()
        self.state.forget_arrays(self.engine.program.parameters)
        cause = (
            "It was so before any update: scale x and y, and check the initial weights."
            if at_first_step
            else "The learning rate is probably too high, or x or y need scaling; clip_norm may help."
        )
        raise DivergenceError(
            f"training diverged in epoch {epoch}: {what} is not finite. {cause} The network has its last good weights."
        )

    def examine_result(self) -> None:
        """No step has tried the last update, and a fit can also fail without overflowing."""
        engine, dataset = self.engine, self.loader.latest
        # Squared gradients overflow before the loss does, and then freeze their weights.
        if not all(map(engine.is_finite, self.guard.good.untracked(self.state))):
            self.diverge("a weight or its gradient", len(self.history))
        if not math.isfinite(engine.mean_loss(dataset.part(slice(PROBE_ROWS)))):
            self.diverge("the loss", len(self.history))
