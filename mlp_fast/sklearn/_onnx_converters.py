"""Teaches skl2onnx our estimators, with the inputs and outputs that it gives scikit-learn's own."""

from typing import Any

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype
from skl2onnx import update_registered_converter
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType, Int64TensorType, StringTensorType

from ..export import OnnxGraph
from ._classifier import MLPClassifier
from ._regressor import MLPRegressor


def _is_double(operator: Any) -> bool:
    return isinstance(operator.inputs[0].type, DoubleTensorType)


def _labels(model: MLPClassifier) -> Any:
    if model.classes_.dtype.kind in "OUS":
        return np.array([str(label).encode() for label in model.classes_], object)
    return model.classes_.astype(np.int64)


def _shapes(operator: Any) -> None:
    model, rows = operator.raw_operator, operator.inputs[0].get_first_dimension()
    floats = DoubleTensorType if _is_double(operator) else FloatTensorType
    empty = np.zeros((0, model.network_.widths[0]))
    columns = model.network_.predict(empty).shape[1:]
    if isinstance(model, MLPClassifier):
        kind = StringTensorType if _labels(model).dtype == object else Int64TensorType
        operator.outputs[0].set_type(kind([rows, *columns]))
        operator.outputs[1].set_type(floats([rows, model.network_.predict_proba(empty).shape[1]]))
    else:
        operator.outputs[0].set_type(floats([rows, *(columns or [1])]))


def _convert(scope: Any, operator: Any, container: Any) -> None:
    if container.target_opset < OnnxGraph.opset:
        raise ValueError(f"mlp_fast's estimators need a target_opset of {OnnxGraph.opset} or more")
    model, outputs = operator.raw_operator, [each.full_name for each in operator.outputs]
    g = OnnxGraph(np.float64 if _is_double(operator) else np.float32, scope.get_unique_variable_name("mlp_fast") + "_")
    scores = g.scores(g.cast(operator.inputs[0].full_name, g.dtype), model.network_)
    result = g.head(scores, model.network_, "predict")
    if isinstance(model, MLPClassifier):
        g("Identity", g.head(scores, model.network_, "predict_proba"), output=outputs[1])
        if not model._multilabel:
            labels = np.resize(_labels(model), max(2, len(model.classes_)))
            result = g("Gather", labels, g("Reshape", result, np.array([-1])))
    g("Identity", result, output=outputs[0])
    for name, array in g.constants.items():
        container.add_initializer(name, np_dtype_to_tensor_dtype(array.dtype), array.shape, array.ravel())
    for kind, inputs, output, attributes in g.nodes:
        container.add_node(kind, inputs, output, name=output, op_version=OnnxGraph.opset, **attributes)


_OPTIONS = {"zipmap": [True, False, "columns"], "nocl": [False], "output_class_labels": [False, True]}
update_registered_converter(MLPClassifier, "MlpFastMLPClassifier", _shapes, _convert, options=_OPTIONS)
update_registered_converter(MLPRegressor, "MlpFastMLPRegressor", _shapes, _convert)
