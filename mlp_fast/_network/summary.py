"""A network as a table of its layers."""

from .._engines.protocol import Engine
from .._layers.residual import BRANCH


def summary(name: str, engine: Engine, precision: str | None, standardizes: bool, has_scales: bool) -> str:
    program = engine.program
    rows = [
        (
            "  " * op.path.count(".layers.") + (repr(op.layer) if op.type is not BRANCH else "Residual"),
            f"{op.sources[0].width} -> {op.target.width}",
            f"{sum(each.values.size for each in op.tensors.values() if each.offset is not None):,}",
            engine.route(op) + ", frozen" * op.layer.frozen,
        )
        for op in program.ops
        if len(op.sources) == 1  # a block is shown where it branches
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [f"  {a:{widths[0]}}  {b:{widths[1]}}  {c:>{widths[2]}}  {d}" for a, b, c, d in rows]
    numbers = str(program.dtype)
    if precision:
        numbers += " with bfloat16 products" if engine.bfloat16 else " throughout (no bfloat16 products here)"
    units = (", standardized" if has_scales else ", to be standardized") if standardizes else ""
    return "\n".join(
        [f"{name}: {program.parameters.values.size:,} parameters, {numbers}, loss {program.loss!r}{units}", *lines]
    )
