"""Residual blocks and batch statistics, in drawn architectures, on every instruction set and way to divide a batch."""

import numpy as np
import pytest
from helpers import OPTIMIZERS, assert_close
from test_kernels import Identity, poison

import mlp_fast
from mlp_fast import reference

pytestmark = [pytest.mark.usefixtures("plan"), pytest.mark.filterwarnings("ignore::mlp_fast.FitWarning")]


def drawn_chain(nn, rng, width, depth):
    """Layers that end at the width at which they begin."""
    layers = []
    for kind in rng.choice(
        ["dense", "pair", "ReLU", "ReLU", "Tanh", "dropout", "Batch", "Layer", "block", "block"], rng.integers(1, 5)
    ):
        if kind == "dense":
            layers.append(nn.Dense(width, width, bias=rng.random() < 0.6))
        elif kind == "pair":
            inner = int(rng.choice([3, 24, 45]))
            layers += (
                [nn.Dense(width, inner), *drawn_chain(nn, rng, inner, 0)[:2], nn.Dense(inner, width)]
                if depth
                else [nn.ReLU()]
            )
        elif kind == "block":
            layers.append(nn.Residual(drawn_chain(nn, rng, width, depth - 1)) if depth else nn.SiLU())
        elif kind in ("Batch", "Layer"):
            layers.append(getattr(nn, f"{kind}Norm")(width, epsilon=0.1))
        else:
            layers.append(nn.Dropout(0.2, seed=int(rng.integers(99))) if kind == "dropout" else getattr(nn, kind)())
        layers[-1].frozen = rng.random() < 0.1
    return layers


def drawn_layers(nn, seed):
    rng = np.random.default_rng(seed)
    width = int(rng.choice([5, 16, 41]))
    block = nn.Residual([*drawn_chain(nn, rng, width, 2), nn.BatchNorm(width, epsilon=0.1)])
    others = [*drawn_chain(nn, rng, width, 2), nn.Residual(drawn_chain(nn, rng, width, 2))]
    first = [nn.Dense(7, width), nn.ReLU()][: rng.integers(3)]
    return [*first, *([*others, block] if rng.random() < 0.5 else [block, *others])]


def stirred(nn, seed, dtype, threads, cut=False):
    layers = drawn_layers(nn, seed)
    if cut:
        layers.insert(1 + seed % len(layers), Identity())
    net = nn.Network(layers, dtype=dtype, seed=1, n_threads=threads)
    net.set_parameters(net.get_parameters() + np.random.default_rng(5).normal(0, 0.1, net.n_parameters))
    return net


@pytest.mark.parametrize("seed", range(14))
def test_drawn_blocks_match_the_reference_with_the_same_bits_for_any_team(dtype, rng, seed):
    rows, batch = [(9, 4), (41, 40), (135, 64), (230, 130), (300, None), (3, 3), (150, 33)][seed % 7]
    inputs, *_, outputs = stirred(reference, seed, dtype, 1).widths
    x, y = rng.normal(size=(rows, inputs)), rng.normal(size=(rows, outputs))

    def results(nn, threads, cut=False):
        net = stirred(nn, seed, dtype, threads, cut)
        optimizer = OPTIMIZERS["momentum"](l2=0.01, clip_norm=0.5 if seed % 2 else None)
        parts = [net.fit(x, y, optimizer=optimizer, epochs=1, batch_size=batch).loss]
        for segment in getattr(net._engine, "compiled", ()):
            poison(segment.program)
        parts += [net.fit(x, y, epochs=1, batch_size=batch).loss, net.program.memory, net.forward(x), net.forward(x[0])]
        parts += [net.loss_and_gradient(x, y)[1], net.input_gradient(x, 2), net.input_gradient(x[:2], 0)]
        return np.concatenate([*parts, *([] if cut else net.activations(x))], axis=None)

    serial, split = results(mlp_fast, 1), results(mlp_fast, 2, cut=True)
    assert_close(serial, results(reference, 1), dtype, slack=10)
    assert_close(split, serial[: len(split)], dtype, slack=10)
    for threads in (2, 3, 8):
        np.testing.assert_array_equal(results(mlp_fast, threads), serial)


@pytest.mark.parametrize("rows", [2, 70, 5000])
def test_a_batchs_statistics_keep_their_digits_far_from_zero(dtype, rng, rows):
    x, layer = (1000 + rng.normal(size=(rows, 11))).astype(dtype), mlp_fast.BatchNorm(11, momentum=1, dtype=dtype)
    layer.backward(layer.forward(x, training=True))
    np.testing.assert_allclose(layer.buffers["running_variance"], x.astype(float).var(axis=0, ddof=1), 1e-3, 1e-6)
    np.testing.assert_allclose(layer.buffers["running_mean"], x.astype(float).mean(axis=0), 1e-6)
