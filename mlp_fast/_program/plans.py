"""The kernels that the planner has chosen for a program and a shape of batch."""

from typing import NamedTuple


class Call(NamedTuple):
    """One call of a kernel.

    Attributes
    ----------
    phase : {"forward", "backward", "gradient", "step"}
        The two passes, the gradients of the tensors, and how those are summed and applied.
    kernel : str
        Its name, such as "dense_tiled" or "to_rows".
    position : int or None
        The index of its layer, or None for a call that the planner has added.
    epilogue : {"", "relu", "mask", "slope"}
        What a product does to its result before it stores it.
    waits : bool
        Whether threads that share rows meet before it.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> nn.Network.from_sizes([64, 8, 1]).plan([[1.0] * 64]).runs[0].calls[1]
    Call(phase='forward', kernel='dense_dots', position=0, epilogue='relu', waits=True)
    """

    phase: str
    kernel: str
    position: int | None
    epilogue: str
    waits: bool


class Run(NamedTuple):
    """What a segment of the layers does with a batch.

    Attributes
    ----------
    positions : range
        The indices of its layers.
    calls : tuple of Call
        In order. A segment that Python drives has none.
    threads : int
        The size of its team. On a busy machine it takes fewer.
    shards : int
        The parts of the batch that one thread takes through all calls, or 0 if the team shares each call.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> run = nn.Network.from_sizes([2, 8, 1]).plan([[1.0, 2.0]]).runs[0]
    >>> run.positions, run.threads
    (range(0, 3), 1)
    """

    positions: range
    calls: tuple[Call, ...] = ()
    threads: int = 1
    shards: int = 0

    def __repr__(self) -> str:
        first, last = self.positions[0], self.positions[-1]
        title = f"layer {first}" if first == last else f"layers {first} to {last}"
        if not self.calls:
            return f"{title}: called from Python"
        way = f"{self.shards} shard{'s' * (self.shards > 1)}" if self.shards else "all calls shared"
        lines = [f"{title}: {self.threads} thread{'s' * (self.threads > 1)}, {way}"]
        for call in self.calls:
            kernel = call.kernel + f" + {call.epilogue}" * bool(call.epilogue)
            layer = "" if call.position is None else f"layer {call.position}"
            lines.append(f"  {call.phase:9}{'|' if call.waits else ' '} {kernel:32}{layer}".rstrip())
        return "\n".join(lines)


class Plan(NamedTuple):
    """How a network computes one batch. `Network.plan` gives it; printed, a bar marks each barrier.

    Attributes
    ----------
    runs : tuple of Run
        One for each segment of the layers.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> nn.Network.from_sizes([64, 8, 1]).plan([[1.0] * 64]).kernels[:2]
    ['read_rows', 'dense_dots']
    """

    runs: tuple[Run, ...]

    @property
    def kernels(self) -> list[str]:
        """The name of each call."""
        return [call.kernel for run in self.runs for call in run.calls]

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.runs))
