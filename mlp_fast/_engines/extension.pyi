"""The interface of a compiled kernel module, for type checkers. src/ has the docstrings."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

from numpy.random import BitGenerator

from .._data.arrays import Array
from .._optimizers.state import TrainingState
from .._program.ops import Op

class SparseRows:
    def __init__(self, values: Array, columns: Array, starts: Array, width: int) -> None: ...

class BoundLoss:
    def __init__(self, name: str, settings: Array) -> None: ...

class NativeProgram:
    threads: int
    bfloat16: bool
    log: list[dict[str, Any]] | None
    def __init__(self, ops: Sequence[Op], parameters: Array, start: int, stop: int) -> None: ...
    def with_parameters(self, parameters: Array) -> NativeProgram: ...
    def predict(self, head: int, x: object, checked: bool = ..., step: int | None = ...) -> Array | Any: ...
    def every_output(self, x: object, checked: bool = ...) -> list[Array] | None: ...
    def loss_sums(self, dataset: tuple[object, ...], loss: BoundLoss) -> Array: ...
    def gradient(
        self,
        dataset: tuple[object, ...],
        loss: BoundLoss | None,
        learns: bytes,
        gradient: Array,
        dx: Array | None,
        step: int | None,
    ) -> float: ...
    def train(
        self,
        dataset: tuple[object, ...],
        loss: BoundLoss,
        batch: int,
        learns: bytes,
        optimizer: dict[str, Any],
        moments: tuple[Array, ...],
        rates: Array,
        step: int,
        count: Array,
        losses: Array,
        norms: Array | None,
    ) -> None: ...

class Stepper:
    program: NativeProgram
    last_step: int
    def __init__(
        self,
        program: NativeProgram,
        loss: BoundLoss | None,
        target_range: tuple[float, float],
        trainable: tuple[object, ...],
        state: TrainingState,
        optimizer: dict[str, Any],
        moments: tuple[Array, ...],
    ) -> None: ...
    def is_current(self) -> bool: ...
    def take(
        self, x: object, y: object, weights: object, summed: bool, rate: float, checked: bool = ...
    ) -> float | None: ...

class ColumnMap:
    def __init__(self, terms: Array, threads: list[int]) -> None: ...
    def apply(self, x: object) -> Array | None: ...

class Kernels:
    Head: type[IntEnum]
    Program: type[NativeProgram]
    BoundLoss: type[BoundLoss]
    ColumnMap: type[ColumnMap]
    SparseRows: type[SparseRows]
    Stepper: type[Stepper]
    def record_forward(
        self, program: NativeProgram, x: object, learns: bytes, gradient: Array, wants_dx: bool, step: int | None
    ) -> tuple[Array, Callable[[Array], Array | None]]: ...
    def activate_array(
        self, name: str, setting: float, x: Array, values: Array, slopes: Array | None, threads: int
    ) -> None: ...
    def is_finite(self, array: Array, threads: int) -> bool: ...
    def multiply_arrays(self, threads: int, left: Array, right: Array) -> Array: ...
    def update_arrays(
        self,
        settings: dict[str, Any],
        parameters: Array,
        moments: tuple[Array, ...],
        gradient: Array,
        spans: Sequence[tuple[int, int, bool]],
        rate: float,
        count: int,
        penalty_scale: float,
        threads: int,
    ) -> float: ...
    def update_and_multiply(
        self, threads: int, triangle: Array, scale: float, factors: Array, vector: Array
    ) -> Array: ...
    def two_loop(self, pairs: Array, curvatures: Array, order: Array, scale: float, vector: Array) -> Array: ...
    def transpose_into(self, source: Array, target: Array, rows: int, columns: int) -> None: ...
    def take_rows(self, matrix: Array, rows: Array, threads: int) -> Array: ...
    def shuffle(self, generator: BitGenerator, order: Array) -> None: ...
    def set_cpu_budget(self, function: Callable[[], tuple[int, int]]) -> None: ...
    def thread_limit(self, requested: int) -> int: ...
    def retune(self, **changes: int) -> dict[str, int]: ...
    def peak_flops(self, threads: int, repeats: int = ..., bfloat16: bool = ...) -> float: ...
