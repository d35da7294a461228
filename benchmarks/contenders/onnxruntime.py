import os
from collections.abc import Callable
from typing import Any

import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from ..cases import Case


def server(case: Case, weights: list[tuple[Any, Any]]) -> Callable[[Any], Any]:
    nodes, constants = [], []
    for index, (weight, bias) in enumerate(weights):
        constants += [numpy_helper.from_array(weight, f"w{index}"), numpy_helper.from_array(bias, f"b{index}")]
        nodes.append(helper.make_node("Gemm", [f"x{index}", f"w{index}", f"b{index}"], [f"z{index}"], transB=1))
        nodes.append(helper.make_node("Relu", [f"z{index}"], [f"x{index + 1}"]))
    names = "x0", f"z{len(weights) - 1}"
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, width])]
        for name, width in zip(names, (case.sizes[0], case.sizes[-1]), strict=True)
    ]
    graph = helper.make_graph(nodes[:-1], "mlp", *ends, constants)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {"x0": x})[0]
