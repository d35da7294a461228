import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import mlp_fast
from mlp_fast.utils import ACTIVATIONS

from ..cases import ID_COLUMNS, LAYER_FEATURES, Case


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


def _chain(nn: Any, case: Case) -> list[Any]:
    feature, layers, width = case.feature, [], case.sizes[0]
    dense = partial(nn.Dense, bias=False) if feature == "no bias" else nn.Dense
    for outputs in case.sizes[1:-1]:
        layers.append(dense(width, outputs))
        if feature in LAYER_FEATURES:
            layers.append(getattr(nn, LAYER_FEATURES[feature])._example(outputs))
        elif feature == "custom layer":
            layers.append(Scale(outputs))
        width = getattr(layers[-1], "outputs", outputs)
        layers.append(getattr(nn, ACTIVATIONS.get(feature, nn.ReLU).__name__)())
        if feature == "dropout":
            layers.append(nn.Dropout(0.1))
    layers.append(dense(width, case.sizes[-1]))
    layers[0].frozen = feature == "frozen"
    return layers


def _residual(nn: Any, case: Case) -> list[Any]:
    inputs, width, *_, outputs = case.sizes

    def block() -> Any:
        first, second = ([nn.Dense(width, width), nn.BatchNorm(width)] for _ in range(2))
        return nn.Residual([*first, nn.ReLU(), *second])

    return [nn.Dense(inputs, width), block(), nn.ReLU(), block(), nn.ReLU(), nn.Dense(width, outputs)]


def _embedded(nn: Any, case: Case) -> list[Any]:
    levels, width = (size // ID_COLUMNS for size in case.sizes[:2])
    return [nn.Embedding([levels] * ID_COLUMNS, width), *_chain(nn, replace(case, sizes=case.sizes[1:]))]


def network(nn: Any, case: Case) -> Any:
    layers = {"residual": _residual, "embedding": _embedded}.get(case.feature, _chain)(nn, case)
    losses = {
        "quantile": nn.Quantile([0.1, 0.9]),
        "label smoothing": nn.CrossEntropy(0.1),
        "custom loss": PseudoHuber(),
    }
    return nn.Network(layers, losses.get(case.feature, case.loss), dtype=case.dtype, seed=0, precision=case.precision)


def _both_ways(layer: Any, batches: list[tuple[Any, Any]]) -> float:
    for x, dy in batches:
        layer.forward(x, training=True)
        dx = layer.backward(dy)
    return float(dx[0, 0])


def _single_steps(net: Any, batches: list[tuple[Any, Any]], epochs: int) -> float:
    for _ in range(epochs):
        total = sum(net.step(x, y) for x, y in batches)
    return total / len(batches)


def _outside_steps(net: Any, batches: list[tuple[Any, Any]], epochs: int) -> float:
    for x, dy in batches * epochs:
        net.step(x, output_gradient=dy)
    return float((net.forward(x) * dy).mean())


STEP_LOOPS = {"single steps": _single_steps, "output gradient": _outside_steps}


def last_value(look: Callable[[Any], Any], batches: Sequence[Any]) -> float:
    for rows in batches:
        result = look(rows)
    return float(result[-1, -1])


def set_weights(net: Any, weights: list[tuple[Any, Any]]) -> None:
    net.set_parameters(np.concatenate([array.ravel() for pair in weights for array in pair]))


def trainer(case: Case, x: Any, y: Any, nn: Any = mlp_fast) -> Callable[[], float]:
    batches = case.batches(x, y)
    if case.feature == "lone layer":
        return partial(_both_ways, nn.Dense(*case.sizes, dtype=case.dtype, seed=0), batches)
    net, feature = network(nn, case), case.feature
    if feature in ("input gradient", "hidden activations"):
        set_weights(net, case.weights())
        look = (
            partial(net.input_gradient, output=0) if feature == "input gradient" else lambda x: net.activations(x)[-1]
        )
        return partial(last_value, look, [rows for rows, _ in batches] * case.epochs)
    if feature in STEP_LOOPS:
        return partial(STEP_LOOPS[feature], net, batches, case.epochs)
    optimizer = {
        "sgd": partial(nn.SGD, 0.01),
        "nesterov": partial(nn.SGD, 0.01, 0.9, True),
        "rmsprop": nn.RMSprop,
        "adamw": nn.AdamW,
        "penalties": partial(nn.Adam, l1=1e-6, l2=1e-5),
        "clipping": partial(nn.Adam, clip_norm=1.0),
        "schedule": partial(nn.Adam, nn.CosineDecay(1e-3, 1000)),
        "lazy sparse": partial(nn.Adam, lazy=True),
        "custom optimizer": partial(SignDescent, 1e-4),
    }.get(feature, nn.Adam)()
    validation = x[: case.validation_rows], y[: case.validation_rows]
    options = {"sample_weight": case.sample_weight()} | {
        "class weights": {"class_weight": case.class_weight()},
        "validation": {"validation": validation, "patience": 100},
        "validation batches": {"validation": case.batches(*validation), "patience": 100},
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
