"""Telling built-in layers from those that only look like them."""

from collections.abc import Collection

from .. import Layer, reference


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


def built_in_name(part: object) -> str | None:
    """The class name of a built-in layer or loss. A subclass may compute anything, so it has none."""
    return type(part).__name__ if type(part).__module__.partition(".")[0] == "mlp_fast" else None


def layer_name(index: int, layer: Layer, supported: Collection[str], target: str) -> str:
    name = built_in_name(layer)
    if name is None or name not in supported:
        raise TypeError(f"layers[{index}], {type(layer).__name__}, cannot be converted to {target}")
    return name
