"""Embeddings, sparse rows and wide first layers, on every instruction set and way to divide a batch."""

import numpy as np
import pytest
from helpers import OPTIMIZERS, assert_close
from scipy import sparse
from test_kernels import Identity, fenced, poison

import mlp_fast
from mlp_fast import reference

pytestmark = [pytest.mark.usefixtures("plan"), pytest.mark.filterwarnings("ignore::mlp_fast.FitWarning")]


def check(layers, x, y, dtype, batch, **settings):
    def results(nn, threads, cut=False):
        net = nn.Network([*layers(nn), *[Identity()] * cut], dtype=dtype, seed=1, n_threads=threads)
        optimizer = OPTIMIZERS["adam"](**settings)
        history = net.fit(x, y, optimizer=optimizer, epochs=2, batch_size=batch, gradient_norms=batch == 70)
        for segment in getattr(net._engine, "compiled", ()):
            for program in (segment.program, *segment._sparse_programs.values()):
                poison(program)
        parts = [history.loss, history.penalty, *history.gradient_norms.values(), net.step(x[:9], y[:9])]
        parts += [net.get_parameters(), net.loss_and_gradient(x, y)[1], net.forward(x), net.forward(x[:1])]
        if isinstance(x, np.ndarray):
            parts += [net.input_gradient(x, 0), net.input_gradient(x[:2], 0)]
        return np.concatenate(parts, axis=None)

    serial = results(mlp_fast, 1)
    assert_close(serial, results(reference, 1), dtype, slack=10)
    assert_close(serial, results(mlp_fast, 2, cut=True), dtype, slack=10)
    for threads in (2, 3, 8):
        np.testing.assert_array_equal(results(mlp_fast, threads), serial)


SETTINGS = [(70, {}), (None, {"l2": 0.01, "weight_decay": 0.1}), (6, {"clip_norm": 0.3, "l1": 0.001})]


@pytest.mark.parametrize(("batch", "settings"), SETTINGS)
@pytest.mark.parametrize(("levels", "width", "hidden"), [([5, 3000], 1, 9), ([40, 7], 19, 0), ([300, 2], 44, 35)])
def test_embeddings(dtype, rng, levels, width, hidden, batch, settings):
    rows = 25 if batch == 6 else 230
    x = np.column_stack([rng.integers(levels[1], size=rows), rng.normal(size=rows), rng.integers(levels[0], size=rows)])

    def layers(nn):
        above = [nn.ReLU(), nn.Dense(2 * width + 1, hidden), nn.Tanh(), nn.Dense(hidden, 2)] if hidden else []
        return [nn.Embedding(levels, width, columns=[2, 0]), *above]

    check(layers, fenced(x, True), rng.normal(size=(rows, 2 if hidden else 2 * width + 1)), dtype, batch, **settings)


@pytest.mark.usefixtures("first_layer")
@pytest.mark.parametrize(("batch", "settings"), SETTINGS)
@pytest.mark.parametrize(("width", "lazy"), [(1, True), (3, False), (37, True), (70, False)])
def test_sparse_rows(dtype, rng, width, lazy, batch, settings):
    rows = 25 if batch == 6 else 150
    x = sparse.random_array((rows, 400), density=0.01, format="csr", rng=rng)
    x.data[::7] = 0

    def layers(nn):
        return [nn.Dense(400, width, bias=width != 37), nn.ReLU(), nn.BatchNorm(width, epsilon=0.1), nn.Dense(width, 2)]

    check(layers, x, rng.normal(size=(rows, 2)), dtype, batch, lazy=lazy, **settings)


@pytest.mark.parametrize(("rows", "batch"), [(7, 2), (100, 48), (150, None)])
@pytest.mark.parametrize(("width", "zeros"), [(2, False), (45, False), (70, True)])
def test_dense_rows_through_a_wide_first_layer(monkeypatch, dtype, rng, rows, batch, width, zeros):
    monkeypatch.setattr("mlp_fast._network.assembly.WIDE_INPUTS", 0)
    x = fenced((rng.normal(size=(rows, 150)) * (rng.random((rows, 150)) > 0.8 * zeros)).astype(dtype), True)
    check(lambda nn: [nn.Dense(150, width), nn.ReLU(), nn.Dense(width, 2)], x, rng.normal(size=(rows, 2)), dtype, batch)
