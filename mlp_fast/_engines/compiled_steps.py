"""The stepwise engine on kernels, for networks with a layer of the user's own."""

from collections.abc import Sequence

import numpy as np

from .._data.arrays import Array
from .._layers.base import BuiltIn, Layer
from .._optimizers import OPTIMIZERS
from .._optimizers.state import TrainingState
from . import native
from .compiled_layers import WITH_KERNELS
from .stepwise import Span, Stepwise

BUILT_IN_OPTIMIZERS = frozenset(OPTIMIZERS.values())


class CompiledSteps(Stepwise):
    """Layer by layer, where built-in layers and optimizers run their kernels."""

    threads = 0

    def update(self, state: TrainingState, spans: Sequence[Span], rate: float, penalty_scale: float) -> float:
        if state.optimizer is None or type(state.optimizer) not in BUILT_IN_OPTIMIZERS:
            return super().update(state, spans, rate, penalty_scale)
        rule, packed = state.optimizer._kernel_settings(), self.packed
        return native.kernels(self.dtype).update_arrays(
            rule,
            packed.parameters,
            state.moments,
            packed.gradient,
            spans,
            rate,
            state.count[0],
            penalty_scale,
            self.threads,
        )

    def shuffled(self, rng: "np.random.Generator", rows: int) -> Array:
        if rows >> 32:
            return super().shuffled(rng, rows)
        order = np.arange(rows)
        native.kernels(self.dtype).shuffle(rng.bit_generator, order)
        return order

    def is_finite(self, values: Array) -> bool:
        return native.kernels(self.dtype).is_finite(values, self.threads)

    def route(self, layer: Layer) -> str:
        return "compiled" if type(layer) in WITH_KERNELS else "NumPy"

    def configure(self, threads: int, bfloat16: bool) -> None:
        self.threads, self.bfloat16 = threads, bfloat16 and native.has_bfloat16()
        for layer in self.layers:
            if isinstance(layer, BuiltIn):
                layer._threads, layer._bfloat16 = threads, self.bfloat16
