"""A network as an ONNX graph, in operators that mean the same from opset 13 on."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import Network, __version__, reference
from ..utils import Array, check_choice
from ._refusals import refuse, require_network

if TYPE_CHECKING:
    import onnx

MAX_BYTES = 2**31 - 2**20  # protobuf's limit, less room for the graph


class OnnxGraph:
    """Collects the ONNX nodes of networks, for a converter that builds a larger model around them.

    Calling it as ``graph(operator, *inputs, output=None, **attributes)`` adds a node, and returns its output's name.
    An input is a name, an array of integers as it stands, or floats that get the graph's dtype.

    Parameters
    ----------
    dtype : {"float32", "float64"}
        In which the graph computes.
    prefix : str, default ""
        For the names that it makes up.

    Attributes
    ----------
    nodes : list of (str, list of str, str, dict)
        Each node's operator, inputs, output and attributes.
    constants : dict of str to ndarray
        The initializers.
    opset : int
        The first in which the nodes mean what they should.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> from mlp_fast.export import OnnxGraph
    >>> graph = OnnxGraph("float32")
    >>> graph.scores("x", nn.Network.from_sizes([3, 4, 1])), len(graph.constants)
    ('Gemm_2', 4)
    """

    opset: ClassVar[int] = 13

    def __init__(self, dtype: DTypeLike, prefix: str = "") -> None:
        self.dtype, self._prefix = np.dtype(dtype), prefix
        self.nodes: list[tuple[str, list[str], str, dict[str, Any]]] = []
        self.constants: dict[str, Array] = {}

    def __call__(self, operator: str, *inputs: str | ArrayLike, output: str | None = None, **attributes: int) -> str:
        names = [each if isinstance(each, str) else self._constant(np.asarray(each)) for each in inputs]
        output = output or f"{self._prefix}{operator}_{len(self.nodes)}"
        self.nodes.append((operator, names, output, attributes))
        return output

    def _constant(self, array: Array, dtype: DTypeLike | None = None) -> str:
        name = f"{self._prefix}constant_{len(self.constants)}"
        self.constants[name] = array.astype(dtype or self.dtype) if array.dtype.kind == "f" else array
        return name

    def cast(self, x: str, dtype: DTypeLike) -> str:
        """Add a change of type.

        Parameters
        ----------
        x : str
            The input's name.
        dtype : dtype
            NumPy's.

        Returns
        -------
        str
            The output's name.
        """
        from onnx.helper import np_dtype_to_tensor_dtype

        return self("Cast", x, to=np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def sigmoid(self, x: str) -> str:
        """Add a sigmoid, spelled out: ONNX Runtime's can exceed 1, and is fused into an operator without float64.

        Parameters
        ----------
        x : str
            The input's name.

        Returns
        -------
        str
            The output's name.
        """
        return self("Div", 1.0, self("Add", self("Exp", self("Neg", x)), 1.0))

    def scores(self, x: str, network: Network) -> str:
        """Add what `forward` computes.

        Parameters
        ----------
        x : str
            The name of a matrix, (rows, inputs). For a network with scales it may have any type.
        network : Network
            Of built-in layers.

        Returns
        -------
        str
            The name of the scores, (rows, outputs). They are float64 if the network has scales for y.
        """
        if (size := network.n_parameters * self.dtype.itemsize) > MAX_BYTES:
            raise ValueError(f"the weights take {size / 2**30:.2f} GiB, but an ONNX model holds less than 2 GiB")
        scales, double = network.scales, partial(self._constant, dtype=np.float64)
        if scales is not None:
            centred = self("Sub", self.cast(x, np.float64), double(scales.x_centres))
            x = self("Mul", centred, double(1 / scales.x_scales))
            if not isinstance(network.layers[0], reference.Embedding):  # which reads its ids first
                x = self.cast(x, self.dtype)
        names = [x]
        for op in network.program.ops:
            if op.type.onnx is None:
                refuse(op, "ONNX")
            names.append(op.type.onnx(self, op, *(names[source.number] for source in op.sources)))
        if scales is None or scales.output_scales is None or scales.output_centres is None:
            return names[-1]
        scaled = self("Mul", self.cast(names[-1], np.float64), double(scales.output_scales))
        return self("Add", scaled, double(scales.output_centres))

    def head(self, scores: str, network: Network, method: Literal["predict", "predict_proba"]) -> str:
        """Add what a method makes of the scores, except that one column stays a column.

        Parameters
        ----------
        scores : str
            Their name.
        network : Network
            With a built-in loss.
        method : {"predict", "predict_proba"}
            Which of the network's.

        Returns
        -------
        str
            The result's name.
        """
        outputs, loss = network.widths[-1], type(network.loss).__name__
        match network.program.heads.get(method):
            case "values":
                return scores
            case "means":
                return self("Gather", scores, np.arange(outputs // 2), axis=1)
            case "rates":
                return self("Exp", scores)
            case "labels":
                return self.cast(self("Greater", scores, 0.0), np.int64)
            case "top_class":
                return self("ArgMax", scores, axis=1, keepdims=0)
            case "softmax":
                return self("Softmax", scores, axis=1)
            case "sigmoids":
                return self.sigmoid(self("Mul", scores, [-1.0, 1.0]) if outputs == 1 else scores)
        if method == "predict":
            raise TypeError(f"the predictions of {loss} cannot be converted to ONNX; its scores can")
        raise TypeError(f"the loss {loss} has no probabilities that ONNX can hold")


def to_onnx(network: Network, method: Literal["forward", "predict", "predict_proba"] = "forward") -> onnx.ModelProto:
    """Convert a network to ONNX. This needs the `onnx` extra.

    Parameters
    ----------
    network : Network
        Of built-in layers, with less than 2 GiB of weights.
    method : {"forward", "predict", "predict_proba"}, default "forward"
        Whose result the model gives.

    Returns
    -------
    onnx.ModelProto
        From the input "x", (rows, inputs) in the network's dtype, to the output "y". Its opset is 13. With `scales`,
        or with more than 2**24 ids in a column, x is float64.

    Examples
    --------
    >>> import mlp_fast as nn
    >>> from mlp_fast import export
    >>> export.to_onnx(nn.Network.from_sizes([3, 4, 1])).graph.output[0].name
    'y'
    """
    require_network(network, "to_onnx")
    from onnx import helper, numpy_helper

    check_choice("method", method, dict.fromkeys(("forward", "predict", "predict_proba")))
    g = OnnxGraph(network.dtype)
    result = g.scores("x", network)
    if method != "forward":
        result = g.head(result, network, method)
    most_ids = max(network.program.ops[0].settings.get("levels", [0]))
    empty = np.zeros((0, network.widths[0]), np.float64 if network.scales or most_ids > 2**24 else network.dtype)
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
