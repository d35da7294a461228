"""A network as an ONNX graph, in operators that mean the same from opset 13 on."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from .. import __version__, reference
from ..utils import check_choice
from ._kinds import built_in_name, layer_name, require_network

MAX_BYTES = 2**31 - 2**20  # protobuf's limit, less room for the graph


class OnnxGraph:
    """Collects nodes. An input is a name, an array as it stands, or a float of the graph's dtype."""

    opset: ClassVar[int] = 13

    def __init__(self, dtype: DTypeLike, prefix: str = "") -> None:
        self.dtype, self.prefix = np.dtype(dtype), prefix
        self.nodes: list[tuple[str, list[str], str, dict[str, Any]]] = []
        self.constants: dict[str, Any] = {}

    def __call__(self, operator: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self.best_constant(np.asarray(each)) for each in inputs]
        output = output or f"{self.prefix}{operator}_{len(self.nodes)}"
        self.nodes.append((operator, names, output, attributes))
        return output

    def best_constant(self, array: Any) -> str:
        name = f"{self.prefix}constant_{len(self.constants)}"
        self.constants[name] = array.astype(self.dtype) if array.dtype.kind == "f" else array
        return name

    def cast(self, x: str, dtype: DTypeLike) -> str:
        from onnx.helper import np_dtype_to_tensor_dtype

        return self("Cast", x, to=np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def scores(self, x: str, network: reference.Network) -> str:
        if (size := network.n_parameters * self.dtype.itemsize) > MAX_BYTES:
            raise ValueError(f"the weights take {size / 2**30:.2f} GiB, but an ONNX model holds less than 2 GiB")
        for index, layer in enumerate(network.layers):
            x = _LAYERS[layer_name(index, layer, _LAYERS, "ONNX")](self, x, layer)
        return x

    def predictions(self, scores: str, network: reference.Network) -> str:
        """What `predict` gives, except that one column stays a column."""
        name = built_in_name(network.loss)
        if name is None:
            raise TypeError(
                f"the predictions of {type(network.loss).__name__} cannot be converted to ONNX; its scores can"
            )
        if name == "CrossEntropy":
            return self("ArgMax", scores, axis=1, keepdims=0)
        if name == "BinaryCrossEntropy":
            return self.cast(self("Greater", scores, 0.0), np.int64)
        if name == "Gaussian":
            return self("Gather", scores, np.arange(network.widths[-1] // 2), axis=1)
        return self("Exp", scores) if name == "Poisson" else scores

    def probabilities(self, scores: str, network: reference.Network) -> str:
        name = built_in_name(network.loss)
        if name == "CrossEntropy":
            return self("Softmax", scores, axis=1)
        if name != "BinaryCrossEntropy":
            raise TypeError(f"the loss {type(network.loss).__name__} has no probabilities that ONNX can hold")
        return _sigmoid(self, self("Mul", scores, [-1.0, 1.0]) if network.widths[-1] == 1 else scores)


# ONNX Runtime has no float64 kernels for Elu, Selu, Softplus, LeakyRelu or Erf, so those are spelled out.


def _elu(g: OnnxGraph, x: str, alpha: float) -> str:
    return g("Add", g("Relu", x), g("Mul", g("Sub", g("Exp", g("Min", x, 0.0)), 1.0), alpha))


def _softplus(g: OnnxGraph, x: str) -> str:
    return g("Add", g("Relu", x), g("Log", g("Add", g("Exp", g("Neg", g("Abs", x))), 1.0)))


def _sigmoid(g: OnnxGraph, x: str) -> str:
    """Its Sigmoid can exceed 1, and is fused with a product into an operator that lacks float64."""
    return g("Div", 1.0, g("Add", g("Exp", g("Neg", x)), 1.0))


def _gelu(g: OnnxGraph, x: str) -> str:
    erf = g.cast(g("Erf", g.cast(g("Div", x, math.sqrt(2)), np.float32)), g.dtype)
    return g("Mul", g("Mul", x, 0.5), g("Add", erf, 1.0))


def _layer_norm(g: OnnxGraph, x: str, layer: Any) -> str:
    def mean(values: str) -> str:
        return g("Div", g("ReduceSum", values, np.array([1])), float(layer.width))

    centred = g("Sub", x, mean(x))
    deviation = g("Sqrt", g("Add", mean(g("Mul", centred, centred)), layer.epsilon))
    return g("Add", g("Mul", g("Div", centred, deviation), layer.weight), layer.bias)


def _batch_norm(g: OnnxGraph, x: str, layer: Any) -> str:
    gain = layer.weight / np.sqrt(layer.buffers["running_variance"] + layer.epsilon)
    return g("Add", g("Mul", g("Sub", x, layer.buffers["running_mean"]), gain), layer.bias)


def _piecewise(g: OnnxGraph, x: str, layer: Any) -> str:
    ramps = g("Mul", g("Sub", g("Gather", x, layer._sources, axis=1), layer._ramps[1]), layer._ramps[2])
    return g("Add", g("Mul", g("Min", g("Relu", ramps), 1.0), layer.weight), layer.bias)


_LAYERS: dict[str, Callable[[OnnxGraph, str, Any], str]] = {
    "Dense": lambda g, x, layer: g("Gemm", x, layer.weight, layer.bias, transB=1),
    "Dropout": lambda g, x, layer: x,
    "LayerNorm": _layer_norm,
    "BatchNorm": _batch_norm,
    "PiecewiseLinear": _piecewise,
    "ReLU": lambda g, x, layer: g("Relu", x),
    "LeakyReLU": lambda g, x, layer: g("Where", g("Greater", x, 0.0), x, g("Mul", x, layer.negative_slope)),
    "ELU": lambda g, x, layer: _elu(g, x, layer.alpha),
    "SELU": lambda g, x, layer: g("Mul", _elu(g, x, 1.6732632423543772), 1.0507009873554805),
    "Tanh": lambda g, x, layer: g("Tanh", x),
    "Sigmoid": lambda g, x, layer: _sigmoid(g, x),
    "SiLU": lambda g, x, layer: g("Mul", x, _sigmoid(g, x)),
    "Softplus": lambda g, x, layer: _softplus(g, x),
    "GELU": lambda g, x, layer: _gelu(g, x),
    "Mish": lambda g, x, layer: g("Mul", x, g("Tanh", _softplus(g, x))),
    "Sine": lambda g, x, layer: g("Sin", g("Mul", x, layer.frequency)),
}


def to_onnx(network: reference.Network, method: str = "forward") -> Any:
    """An `onnx.ModelProto` from the input "x" to the output "y" of `forward`, `predict` or `predict_proba`."""
    require_network(network, "to_onnx")
    from onnx import helper, numpy_helper

    heads = {
        "forward": lambda g, scores, _: scores,
        "predict": OnnxGraph.predictions,
        "predict_proba": OnnxGraph.probabilities,
    }
    head, g = check_choice("method", method, heads), OnnxGraph(network.dtype)
    result = head(g, g.scores("x", network), network)
    empty = np.zeros((0, network.widths[0]), network.dtype)
    example = getattr(network, method)(empty)
    g("Reshape", result, np.array([-1, *example.shape[1:]]), output="y")
    x, y = (
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), ["rows", *array.shape[1:]])
        for name, array in (("x", empty), ("y", example))
    )
    nodes = [helper.make_node(operator, inputs, [output], **more) for operator, inputs, output, more in g.nodes]
    constants = [numpy_helper.from_array(array, name) for name, array in g.constants.items()]
    return helper.make_model_gen_version(
        helper.make_graph(nodes, "mlp_fast", [x], [y], constants),
        opset_imports=[helper.make_opsetid("", g.opset)],
        producer_name="mlp_fast",
        producer_version=__version__,
    )
