"""PyTorch modules for the layers that `torch.nn` lacks. Pickled models name this file and its classes."""

from collections.abc import Iterable, Sequence

import torch
from torch import nn

from ..utils import Array

ARRAY_NAMES = {"running_variance": "running_var"}  # ours and PyTorch's, where they differ


class Residual(nn.Sequential):  # type: ignore[misc]
    """x + f(x), where f is the chain of its modules."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


class Embedding(nn.Module):  # type: ignore[misc]
    """The vectors of the id columns, side by side, and then the other columns."""

    def __init__(self, tables: Iterable[nn.Embedding], columns: Sequence[int]) -> None:
        super().__init__()
        # A table for each column, so that an id out of range cannot reach the next column's vectors.
        self.tables, self.columns = nn.ModuleList(tables), tuple(columns)
        starts, stops = [0, *(column + 1 for column in sorted(columns))], [*sorted(columns), None]
        self.gaps = [slice(start, stop) for start, stop in zip(starts, stops, strict=True) if start != stop]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        vectors = [table(_ids(x[:, column])) for table, column in zip(self.tables, self.columns, strict=True)]
        return torch.cat(vectors + [x[:, gap].to(vectors[0].dtype) for gap in self.gaps], dim=1)


class _Units(nn.Module):  # type: ignore[misc]
    def __init__(self, centres: Array, scales: Array) -> None:
        super().__init__()
        # A centre is kept as the sum of two parts, so that a large offset survives `model.float()`.
        exact = torch.tensor(centres)
        coarse = exact.float().double().nan_to_num(posinf=0, neginf=0)
        self.register_buffer("centre_parts", torch.stack([coarse, exact - coarse]))
        self.register_buffer("scales", torch.tensor(scales))

    @property
    def centres(self) -> torch.Tensor:
        return self.centre_parts.double().sum(0)


class Standardize(_Units):
    """(x - centres) / scales, computed in float64. Without a `dtype` it stays so, as ids need."""

    def __init__(self, centres: Array, scales: Array, dtype: torch.dtype | None) -> None:
        super().__init__(centres, scales)
        # As a buffer, the dtype follows that of the weights.
        self.register_buffer("like", None if dtype is None else torch.zeros((), dtype=dtype))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        standardized = (x.double() - self.centres) / self.scales
        return standardized if self.like is None else standardized.to(self.like.dtype)


class Restore(_Units):
    """centres + scales * x, in float64."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.centres + self.scales * x.double()


def _ids(values: torch.Tensor) -> torch.Tensor:
    """What is no exact whole number becomes -1, at which a table raises. An `if` would be lost in a trace."""
    if not values.is_floating_point():
        return values.long()
    exact = (values == values.floor()) & (values < 2 / torch.finfo(values.dtype).eps)
    return torch.where(exact, values, -1).long()
