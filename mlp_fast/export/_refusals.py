"""The errors for what cannot be converted."""

from typing import NoReturn

from .. import reference
from ..program import Op


def require_network(given: object, function: str) -> None:
    if isinstance(given, reference.Network):
        return
    fix = ""
    if hasattr(type(given), "network_"):
        fix = ": pass its network_"
    elif hasattr(given, "best_network"):
        fix = ": pass its best_network"
    elif hasattr(type(given), "columns_"):
        fix = ": a tabular estimator cannot be converted, but it can be saved"
    elif type(given).__module__.startswith("sklearn.neural_network"):
        fix = ": convert it with from_sklearn first"
    elif hasattr(given, "state_dict"):
        fix = ": convert it with from_pytorch first"
    elif hasattr(given, "steps") or hasattr(given, "best_estimator_"):
        fix = ": pass the network_ of the MLP inside, or convert the whole with skl2onnx"
    raise TypeError(f"{function} takes a Network, not {type(given).__name__}{fix or ': build or load one first'}")


def refuse(op: Op, library: str) -> NoReturn:
    raise TypeError(f"layers[{op.position}], {type(op.layer).__name__}, cannot be converted to {library}")
