"""The interface of a compiled kernel module, for type checkers. src/ has the docstrings."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.random import BitGenerator

from .._data.arrays import Array

class SparseRows:
    def __init__(self, values: Array, columns: Array, starts: Array, width: int) -> None: ...

class Model:
    threads: int
    bfloat16: bool
    def __init__(
        self, stages: list[dict[str, Any]], parameters: Array, size: int, sparse: bool = ..., input_major: bool = ...
    ) -> None: ...
    def predict(self, x: object, head: int = ..., checked: bool = ..., step: int | None = ...) -> Array | Any: ...
    def stage_outputs(self, x: object) -> list[Array] | None: ...
    def loss_sums(self, dataset: tuple[Any, ...], loss: tuple[Any, ...]) -> Array: ...
    def gradient(
        self,
        dataset: tuple[Any, ...],
        loss: tuple[Any, ...],
        learns: Sequence[bool],
        gradient: Array,
        input_gradient: Array | None,
        step: int | None,
    ) -> float: ...
    def train(
        self,
        dataset: tuple[Any, ...],
        loss: tuple[Any, ...],
        batch: int,
        learns: Sequence[bool],
        rule: dict[str, Any],
        moments: tuple[Array, ...],
        rates: Array,
        step: int,
        count: Array,
        losses: Array,
        norms: Array | None,
    ) -> None: ...

class Kernels:
    HEADS: tuple[str, ...]
    Model: type[Model]
    SparseRows: type[SparseRows]
    def activate_array(
        self, name: str, setting: float, x: Array, values: Array, slopes: Array | None, threads: int
    ) -> None: ...
    def is_finite(self, array: Array, threads: int) -> bool: ...
    def multiply_arrays(self, left: Array, right: Array, threads: int) -> Array: ...
    def batch_norm(
        self,
        x: Array,
        dy: Array | None,
        parameters: Array,
        epsilon: float,
        statistics: Array,
        gradient: Array,
        threads: int,
    ) -> Array: ...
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
    def transpose_into(self, source: Array, target: Array, rows: int, columns: int) -> None: ...
    def shuffle(self, generator: BitGenerator, order: Array) -> None: ...
    def set_cpu_budget(self, function: Callable[[], tuple[int, int]]) -> None: ...
    def thread_limit(self, requested: int) -> int: ...
    def retune(self, **changes: int) -> dict[str, int]: ...
    def peak_flops(self, threads: int, rounds: int = ..., bfloat16: bool = ...) -> float: ...
