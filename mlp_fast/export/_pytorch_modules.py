"""PyTorch modules for the layers that `torch.nn` lacks. Pickled models name this file and its classes."""

from collections.abc import Iterable, Sequence

import torch
from torch import nn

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


def _ids(values: torch.Tensor) -> torch.Tensor:
    """What is no exact whole number becomes -1, at which a table raises. An `if` would be lost in a trace."""
    if not values.is_floating_point():
        return values.long()
    exact = (values == values.floor()) & (values < 2 / torch.finfo(values.dtype).eps)
    return torch.where(exact, values, -1).long()
