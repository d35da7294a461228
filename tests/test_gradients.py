"""Finite differences in float64."""

import numpy as np
import pytest
from helpers import LAYERS, LOSSES, around, finite_differences, inputs_for, targets_for


def check_network(net, x, y, **weights):
    point = net.get_parameters() + np.random.default_rng(5).normal(0, 0.1, net.n_parameters)
    net.set_parameters(point)
    value, gradient = net.loss_and_gradient(x, y, **weights)
    assert value == pytest.approx(net.evaluate(x, y, **weights), rel=1e-12)

    def loss(parameters):
        net.set_parameters(parameters)
        return net.evaluate(x, y, **weights)

    np.testing.assert_allclose(gradient, finite_differences(loss, point), atol=1e-7, rtol=1e-6)


@pytest.mark.parametrize("name", LAYERS)
def test_every_layer(nn, rng, name):
    check_network(around(nn, name, dtype="float64"), inputs_for(name, rng.normal(size=(9, 5))), rng.integers(3, size=9))


@pytest.mark.parametrize("name", LOSSES)
def test_losses_with_sample_weights(nn, rng, name):
    net = nn.Network.from_sizes([3, 5, 6], "tanh", LOSSES[name], dtype="float64", seed=0)
    check_network(net, rng.normal(size=(9, 3)), targets_for(name, rng, 9), sample_weight=rng.random(9))


@pytest.mark.parametrize("norm", ["LayerNorm", "BatchNorm"])
def test_normalised_networks_with_class_weights(nn, rng, norm):
    layers = [getattr(nn, norm)(3), nn.Dense(3, 5), getattr(nn, norm)(5), nn.Tanh(), nn.Dropout(0.5), nn.Dense(5, 3)]
    net = nn.Network(layers, "cross_entropy", dtype="float64", seed=0)
    check_network(net, rng.normal(size=(9, 3)), rng.integers(3, size=9), class_weight=[1, 2, 5])


@pytest.mark.parametrize(
    "make",
    [
        lambda nn: nn.Dense(4, 4, dtype="float64", seed=0),
        lambda nn: nn.LayerNorm(4, dtype="float64"),
        lambda nn: nn.BatchNorm(4, dtype="float64"),
        lambda nn: nn.Dropout(0.4, seed=0),
        lambda nn: nn.LeakyReLU(0.3),
        lambda nn: nn.ELU(0.4),
        lambda nn: nn.Sine(3),
    ],
)
def test_lone_layers_while_training(nn, rng, make):
    layer, x, dy = make(nn), rng.normal(size=(6, 4)), rng.normal(size=(6, 4))
    for array in layer.parameters.values():
        array += rng.normal(0, 0.3, array.shape)

    def total(x, **changed):
        layer.step = 0
        for name, values in changed.items():
            layer.parameters[name] = values
        return (layer.forward(x, training=True) * dy).sum()

    total(x)
    np.testing.assert_allclose(layer.backward(dy), finite_differences(total, x), atol=1e-7)
    for name, point in [(name, array.copy()) for name, array in layer.parameters.items()]:
        expected = finite_differences(lambda values, name=name: total(x, **{name: values}), point)
        layer.parameters[name] = point
        np.testing.assert_allclose(layer.gradients[name], expected, atol=1e-7)


@pytest.mark.parametrize("norm", ["LayerNorm", "BatchNorm"])
def test_input_gradient(nn, rng, norm):
    layers = [nn.Dense(3, 5), getattr(nn, norm)(5), nn.Mish(), nn.Dropout(0.5), nn.Dense(5, 3)]
    net, x, outputs = nn.Network(layers, dtype="float64", seed=0), rng.normal(size=(7, 3)), rng.integers(3, size=7)
    expected = finite_differences(lambda x: net.forward(x)[np.arange(7), outputs].sum(), x)
    np.testing.assert_allclose(net.input_gradient(x, outputs), expected, atol=1e-7)
    np.testing.assert_allclose(net.input_gradient(x[0], outputs[0]), expected[0], atol=1e-7)
