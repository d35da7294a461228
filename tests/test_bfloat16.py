"""precision="bfloat16": products of rounded factors where the CPU has them, and float32 elsewhere."""

import copy
import pickle

import numpy as np
import pytest
from helpers import PLANS, tuned

import mlp_fast
from mlp_fast import reference
from mlp_fast._engines import native

needs_bfloat16 = pytest.mark.skipif(not native.has_bfloat16(), reason="this CPU has no bfloat16 products")


def rounded(values):
    """To the eight significant bits of bfloat16, with ties to even."""
    mantissa, exponent = np.frexp(np.float32(values).astype(float))
    return np.ldexp(np.rint(mantissa * 256) / 256, exponent)


def network(sizes, activation="relu", nn=mlp_fast, **options):
    return nn.Network.from_sizes(sizes, activation, seed=0, precision="bfloat16", **options)


@needs_bfloat16
@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.usefixtures("first_layer")
@pytest.mark.parametrize("rows", [32, 49, 64, 128, 191])
def test_all_three_products_are_those_of_the_rounded_factors(rng, plan, rows):
    for inputs, outputs in rng.choice([16, 17, 31, 48, 49, 65, 80, 97, 255, 257, 600], (6, 2)):
        net = network([inputs, outputs])
        layer, x, dy = net.layers[0], rng.normal(size=(rows, inputs)), rng.normal(size=(rows, outputs))
        layer.bias = rng.normal(size=outputs)
        with tuned(np.float32, **PLANS[plan]):
            y, dx = layer.forward(x, training=True), layer.backward(dy)
        x, dy, weight = rounded(x), rounded(dy), rounded(layer.weight)
        np.testing.assert_allclose(y, x @ weight.T + layer.bias, atol=2e-5)
        np.testing.assert_allclose(dx, dy @ weight, atol=2e-5)
        np.testing.assert_allclose(layer.gradients["weight"], dy.T @ x, atol=1e-4)


@needs_bfloat16
@pytest.mark.parametrize("plan", PLANS)
def test_masks_survive_sums_of_several_blocks(rng, plan):
    nets = [network([20, 70, 300, 17], nn=nn) for nn in (mlp_fast, reference)]
    # Few and small enough that every factor is exact in bfloat16.
    parameters = rng.choice([-1, 0, 1], nets[0].n_parameters, p=[0.05, 0.9, 0.05])
    for net in nets:
        net.set_parameters(parameters)
    x = rng.integers(-1, 2, (128, 20))
    y = nets[1].forward(x) + rng.integers(-1, 2, (128, 17))
    with tuned(np.float32, **PLANS[plan]):
        np.testing.assert_array_equal(*(net.loss_and_gradient(x, y)[1] for net in nets))


@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("batch", [3, 100, 128])
def test_training_stays_near_float32_with_the_same_bits_for_any_team(rng, plan, batch):
    x = rng.normal(size=(300, 40))
    y = np.tanh(x @ rng.normal(size=(40, 20)) / 6)
    nets = [network([40, 90, 70, 20], "tanh", n_threads=threads) for threads in (1, 2, 3, 1)]
    nets[-1].precision = None
    with tuned(np.float32, **PLANS[plan]):
        losses = [net.fit(x, y, epochs=3, batch_size=batch, warn=False).loss for net in nets]
    assert losses[0] == losses[1] == losses[2]
    np.testing.assert_allclose(losses[0], losses[-1], rtol=0.01)


def test_repr_tells_whether_products_are_rounded(isa, rng):
    net, x = network([32, 32]), rng.normal(size=(64, 32))
    rounds = mlp_fast.info()["bfloat16"]
    assert ("float32 with bfloat16 products" if rounds else "float32 throughout") in repr(net)
    scores = net.forward(x)
    net.precision = None
    assert np.array_equal(scores, net.forward(x)) != rounds
    assert "bfloat16" not in repr(net)
    assert "float32 throughout" in repr(network([32, 32], nn=reference))


def test_precision_survives_copies_and_files(nn, tmp_path):
    net = network([3, 2], nn=nn)
    net.save(tmp_path / "net")
    for twin in (copy.deepcopy(net), pickle.loads(pickle.dumps(net)), nn.Network.load(tmp_path / "net")):
        assert twin.precision == "bfloat16"


def test_other_precisions_and_float64_are_refused(nn):
    with pytest.raises(ValueError, match="None or 'bfloat16', not 'float16'"):
        nn.Network.from_sizes([3, 2], precision="float16")
    with pytest.raises(ValueError, match="needs dtype float32"):
        network([3, 2], nn=nn, dtype="float64")
