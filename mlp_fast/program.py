"""A network as the engines, the optimizers and the exports see it. docs/architecture.md explains it."""

from ._layers.built_in import op_types
from ._namespaces import publish
from ._program.ops import Buffer, Op, OpType, Program
from ._program.plans import Call, Plan, Run
from ._program.tensors import Parameters, Tensor

__all__ = ["Buffer", "Call", "Op", "OpType", "Parameters", "Plan", "Program", "Run", "Tensor", "op_types"]
publish(__name__, map(globals().get, __all__))
