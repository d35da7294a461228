"""Residual blocks and layers without a bias, as users build them."""

import copy

import numpy as np
import pytest
from helpers import assert_close, blobs, finite_differences, tuned
from test_gradients import check_network
from test_kernels import Identity
from test_storage import COPIES

import mlp_fast

pytestmark = pytest.mark.filterwarnings("ignore::mlp_fast.FitWarning")

X, Y = blobs()


def nested(nn, *extra, **options):
    inner = nn.Residual([nn.ReLU(), nn.Dense(4, 4, bias=False), nn.Dropout(0.2, seed=1), *extra])
    block = nn.Residual([nn.BatchNorm(6), nn.Dense(6, 4), inner, nn.GELU(), nn.Dense(4, 6)])
    return nn.Network(
        [nn.Dense(5, 6), block, nn.Tanh(), nn.Dense(6, 3, bias=False)], "cross_entropy", seed=0, **options
    )


def test_a_block_adds_its_input_to_its_layers_output(nn):
    block = nn.Residual([nn.ReLU(), nn.Dense(5, 5, bias=False)])
    net = nn.Network([block], seed=0)
    expected = X + np.maximum(X, 0) @ block.layers[1].weight.T
    for found in (net.forward(X), block.forward(X), net.activations(X)[0]):
        assert_close(found, expected, "float32")
    assert (net.layers, net.widths, net.n_parameters, block.layers[1].bias) == ((block,), (5, 5), 25, None)


def test_nested_blocks_against_finite_differences(nn):
    check_network(nested(nn, dtype="float64"), X[:9], Y[:9])


def test_a_step_through_batch_statistics_against_finite_differences(nn):
    net = nested(nn, dtype="float64")

    def loss(parameters):
        twin = copy.deepcopy(net)
        twin.set_parameters(parameters)
        return twin.step(X[:70], Y[:70])

    point = net.get_parameters()
    expected = finite_differences(loss, point)
    net.step(X[:70], Y[:70], optimizer=nn.SGD(1))
    np.testing.assert_allclose(point - net.get_parameters(), expected, atol=1e-7)


def test_a_layer_of_your_own_in_a_block_changes_no_result(nn):
    nets = nested(nn), nested(nn, Identity())
    assert_close(*(net.fit(X, Y, epochs=2).loss for net in nets), "float32")
    assert_close(*(net.forward(X) for net in nets), "float32")


@pytest.mark.parametrize("route", COPIES)
def test_a_copy_keeps_what_is_frozen_and_trains_on_alike(nn, route, tmp_path):
    net = nested(nn)
    net.layers[1].layers[2].frozen = True
    before = net.layers[1].layers[2].layers[1].weight.copy()
    net.fit(X, Y, epochs=1)
    twin = COPIES[route](net, tmp_path)
    assert twin.fit(X, Y, epochs=2) == net.fit(X, Y, epochs=2)
    np.testing.assert_array_equal(twin.program.memory, net.program.memory)
    np.testing.assert_array_equal(twin.layers[1].layers[2].layers[1].weight, before)


def test_a_block_of_another_network_is_copied(nn):
    first = nested(nn)
    before, second = first.get_parameters(), nn.Network(first.layers, "cross_entropy")
    np.testing.assert_array_equal(second.forward(X), first.forward(X))
    second.fit(X, Y, epochs=1)
    np.testing.assert_array_equal(first.get_parameters(), before)


def test_one_activation_may_stand_in_many_places(nn):
    tanh = nn.Tanh()
    blocks = [nn.Residual([tanh, nn.Dense(5, 5), tanh]) for _ in range(2)]
    check_network(nn.Network([*blocks, tanh, nn.Dense(5, 3)], "cross_entropy", dtype="float64"), X[:9], Y[:9])


def test_a_deep_stack_starts_at_a_modest_scale(nn):
    blocks = [nn.Residual([nn.Dense(64, 64), nn.ReLU(), nn.Dense(64, 64)]) for _ in range(40)]
    assert nn.Network(blocks, seed=0).forward(np.random.default_rng(0).normal(size=(50, 64))).std() < 3


def test_inner_layers_show_in_the_summary_and_the_history(nn):
    net = nested(nn)
    assert "\n      Dense(inputs=4, outputs=4, bias=False)" in repr(net)
    norms = net.fit(X, Y, epochs=1, gradient_norms=True).gradient_norms
    assert list(norms)[:4] == ["0: Dense", "1.layers.0: BatchNorm", "1.layers.1: Dense", "1.layers.2.layers.1: Dense"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda nn: nn.Residual([]), "a Residual needs at least one layer"),
        (lambda nn: nn.Residual(nn.ReLU()), "must be a list of layers"),
        (lambda nn: nn.Residual([nn.ReLU]), r"layers\[0\] must be a layer"),
        (lambda nn: nn.Residual([nn.Dense(3, 4)]).forward(np.ones((2, 3))), "end at the width at which they begin, 3"),
        (lambda nn: nn.Network([nn.Residual([nn.Dense(3, 1)])]), r"layers\[0\] adds .* turn 3 columns into 1"),
        (lambda nn: nn.Network([nn.Residual([nn.Dense(3, 4), nn.Dense(5, 3)])]), r"layers\[0\].layers\[1\].*takes 5"),
        (lambda nn: nn.Residual([nn.Dense(3, 3)] * 2), "appears twice"),
        (lambda nn: nn.Network([nn.Residual([nn.Dense(3, 3)])] * 2), "appears twice"),
        (lambda nn: nn.Network([dense := nn.Dense(3, 3), nn.Residual([dense])]), "appears twice"),
        (lambda nn: nn.Network([nn.Residual([dense := nn.Dense(3, 3)]), nn.Residual([dense])]), "appears twice"),
        (lambda nn: nn.Dense(3, 3, bias=np.zeros(3)), "bias must be True or False"),
        (lambda nn: setattr(nn.Dense(3, 3, bias=False), "bias", [1, 2, 3]), "'bias' cannot be added"),
    ],
)
def test_mistakes_are_named(nn, build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build(nn)


def test_a_second_backward_leaves_the_running_statistics_alone(nn):
    layer = nn.BatchNorm(5)
    dx = layer.backward(dy := layer.forward(X, training=True) ** 2)
    before = layer.buffers["running_mean"].copy()
    np.testing.assert_array_equal(layer.backward(dy), dx)
    np.testing.assert_array_equal(layer.buffers["running_mean"], before)


def test_the_memory_of_a_large_batch_is_given_back():
    net = nested(mlp_fast)
    with tuned(np.float32, kept_bytes=200_000):
        net.fit(X.repeat(50, axis=0), Y.repeat(50), batch_size=None, epochs=1)
    assert sum(scratch.block.nbytes for scratch in net._engine.whole.program.spare) <= 200_000
