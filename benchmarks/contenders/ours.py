import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import mlp_fast
from mlp_fast.utils import ACTIVATIONS

from ..cases import LAYER_FEATURES, Case


class Scale(mlp_fast.Layer):
    def __init__(self, width: int) -> None:
        self.parameters["gain"] = np.ones(width)

    def forward(self, x: Any, training: bool = False) -> Any:
        self.x = x
        return x * self.parameters["gain"]

    def backward(self, dy: Any) -> Any:
        self.gradients["gain"] = np.einsum("ij,ij->j", dy, self.x)
        return dy * self.parameters["gain"]


class PseudoHuber(mlp_fast.Loss):
    def evaluate(self, scores: Any, targets: Any) -> tuple[Any, Any]:
        error = scores - targets
        root = np.sqrt(1 + error * error)
        return root.sum(axis=1), error / root


class SignDescent(mlp_fast.Optimizer):
    def update(self, parameters: Any, gradient: Any, moments: Any, rate: float, step: int) -> None:
        parameters -= np.copysign(np.float32(rate), gradient, out=gradient)


def network(nn: Any, case: Case) -> Any:
    feature, layers, width = case.feature, [], case.sizes[0]
    for outputs in case.sizes[1:-1]:
        layers.append(nn.Dense(width, outputs))
        if feature in LAYER_FEATURES:
            layers.append(getattr(nn, LAYER_FEATURES[feature])._example(outputs))
        elif feature == "custom layer":
            layers.append(Scale(outputs))
        width = getattr(layers[-1], "outputs", outputs)
        layers.append(getattr(nn, ACTIVATIONS.get(feature, nn.ReLU).__name__)())
        if feature == "dropout":
            layers.append(nn.Dropout(0.1))
    layers.append(nn.Dense(width, case.sizes[-1]))
    layers[0].frozen = feature == "frozen"
    losses = {
        "quantile": nn.Quantile([0.1, 0.9]),
        "label smoothing": nn.CrossEntropy(0.1),
        "custom loss": PseudoHuber(),
    }
    return nn.Network(layers, losses.get(feature, case.loss), dtype=case.dtype, seed=0, precision=case.precision)


def _both_ways(layer: Any, batches: list[tuple[Any, Any]]) -> float:
    for x, dy in batches:
        layer.forward(x, training=True)
        dx = layer.backward(dy)
    return float(dx[0, 0])


def last_value(look: Callable[[Any], Any], batches: Sequence[Any]) -> float:
    for rows in batches:
        result = look(rows)
    return float(result[-1, -1])


def set_weights(net: Any, weights: list[tuple[Any, Any]]) -> None:
    net.set_parameters(np.concatenate([array.ravel() for pair in weights for array in pair]))


def trainer(case: Case, x: Any, y: Any, nn: Any = mlp_fast) -> Callable[[], float]:
    batches = [
        (x[start : start + case.batch], y[start : start + case.batch]) for start in range(0, case.rows, case.batch)
    ]
    if case.feature == "lone layer":
        return partial(_both_ways, nn.Dense(*case.sizes, dtype=case.dtype, seed=0), batches)
    net, feature = network(nn, case), case.feature
    if feature in ("input gradient", "hidden activations"):
        set_weights(net, case.weights())
        look = (
            partial(net.input_gradient, output=0) if feature == "input gradient" else lambda x: net.activations(x)[-1]
        )
        return partial(last_value, look, [rows for rows, _ in batches] * case.epochs)
    optimizer = {
        "sgd": nn.SGD(0.01),
        "nesterov": nn.SGD(0.01, 0.9, True),
        "rmsprop": nn.RMSprop(),
        "adamw": nn.AdamW(),
        "penalties": nn.Adam(l1=1e-6, l2=1e-5),
        "clipping": nn.Adam(clip_norm=1.0),
        "schedule": nn.Adam(nn.CosineDecay(1e-3, 1000)),
        "custom optimizer": SignDescent(1e-4),
    }.get(feature, nn.Adam())
    options = {
        "sample weights": {"sample_weight": np.linspace(0.5, 1.5, case.rows)},
        "class weights": {"class_weight": np.linspace(0.5, 1.5, case.sizes[-1])},
        "validation": {"validation": (x[: case.rows // 8], y[: case.rows // 8]), "patience": 100},
        "gradient norms": {"gradient_norms": True},
    }.get(feature, {})
    data = (batches,) if feature == "iterable" else (mapped(x) if feature == "memory map" else x, y)
    return lambda: net.fit(*data, optimizer=optimizer, epochs=case.epochs, batch_size=case.batch, **options).loss[-1]


def mapped(x: Any) -> Any:
    with tempfile.TemporaryFile() as file:
        copy = np.memmap(file, x.dtype, "w+", shape=x.shape)
    copy[:] = x
    return copy


def server(case: Case, weights: list[tuple[Any, Any]]) -> Callable[[Any], Any]:
    net = network(mlp_fast, case)
    set_weights(net, weights)
    return net.forward
