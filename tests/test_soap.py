"""SOAP. Directions that no gradient has taken get any basis at all, so two engines are compared between refreshes."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import assert_close, blobs, classifier
from scipy import sparse
from test_kernels import Identity, poison
from threadpoolctl import threadpool_info, threadpool_limits

import mlp_fast
from mlp_fast import reference

pytestmark = pytest.mark.filterwarnings("ignore::mlp_fast.FitWarning")

X, Y = blobs()


def test_it_is_adam_on_the_gradient_in_the_kronecker_basis_of_its_statistics(nn, rng):
    net = nn.Network([nn.Dense(4, 4, bias=False)], dtype="float64", seed=0)
    weight, optimizer = net.layers[0].weight.copy(), nn.SOAP(0.01, 0.7, 0.95, weight_decay=0)
    basis, mean, square, left, right = np.eye(16), 0, 0, 0, 0
    for step in range(1, 31):
        gradient = rng.normal(size=(4, 4))
        net.step(np.eye(4), output_gradient=gradient.T, optimizer=optimizer)
        turned = basis.T @ gradient.ravel()
        mean, square = 0.7 * mean + 0.3 * turned, 0.95 * square + 0.05 * turned**2
        change = mean / (1 - 0.7**step) / (np.sqrt(square / (1 - 0.95**step)) + 1e-8)
        weight -= 0.01 * (basis @ change).reshape(4, 4)
        if step % 8 == 0:
            left, right = 0.7 * left + gradient @ gradient.T, 0.7 * right + gradient.T @ gradient
        if step in (8, 24):
            old, basis = basis, np.kron(np.linalg.eigh(left)[1], np.linalg.eigh(right)[1])
            mean, square = basis.T @ old @ mean, (basis.T @ old) ** 2 @ square
    np.testing.assert_allclose(net.layers[0].weight, weight, atol=1e-10)


def test_without_rotations_it_is_adamw(nn):
    nets = classifier(nn), classifier(nn)
    for net, optimizer in zip(nets, (nn.SOAP(max_width=1), nn.AdamW(3e-3, 0.9, 0.95)), strict=True):
        net.fit(X, Y, optimizer=optimizer, epochs=3, batch_size=16)
    np.testing.assert_array_equal(*(net.get_parameters() for net in nets))


@pytest.mark.usefixtures("plan")
@pytest.mark.parametrize("batch", [5, 64, 170])
@pytest.mark.parametrize(
    "extras", [{}, {"l1": 0.01, "l2": 0.1, "clip_norm": 0.3, "average": 0.9}], ids=["bare", "penalised"]
)
def test_the_kernels_track_the_reference_with_the_same_bits_for_any_team(dtype, rng, tmp_path, batch, extras):
    x, y = rng.normal(size=(9 * batch, 19)), rng.normal(size=9 * batch)

    def begun(threads):
        sizes = [19, 70, 141, 3, 150, 50, 1]  # both sides, either one, and neither
        net = mlp_fast.Network.from_sizes(sizes, "tanh", dtype=dtype, seed=0, n_threads=threads)
        net.layers[4].frozen = batch == 64
        net.fit(x, y, optimizer=mlp_fast.SOAP(epsilon=1e-3, max_width=141, **extras), epochs=1, batch_size=batch)
        poison(net._engine.whole.program)
        return net

    def results(net):
        history = net.fit(x, y, epochs=1, batch_size=batch)
        return np.concatenate([net.get_parameters(), history.loss, *net._state.arrays.values()], axis=None)

    serial = begun(1)
    serial.save(tmp_path / "net")
    expected = results(serial)
    np.testing.assert_array_equal(results(begun(3)), expected)
    plain = reference.Network.load(tmp_path / "net")
    plain._state.arrays = {name: plain._state.arrays[name] for name in serial._state.arrays}
    assert_close(expected, results(plain), dtype, slack=10)


def test_it_gets_further_than_adamw_in_as_many_steps(nn, rng):
    x = rng.uniform(-1, 1, (2000, 4))
    y, losses = np.sin(2 * x[:, 0] * x[:, 1]) + x[:, 2] ** 2 - x[:, 3], []
    for kind in (nn.SOAP, nn.AdamW):
        net = nn.Network.from_sizes([4, 24, 24, 1], "tanh", seed=0)
        net.fit(x, y, optimizer=kind(nn.CosineDecay(0.02, 30, warmup=2), 0.9, 0.95), epochs=30, batch_size=64)
        losses.append(net.evaluate(x, y))
    assert losses[0] < losses[1] / 2


def test_steps_fits_and_saved_fits_agree_bit_for_bit(nn, tmp_path):
    whole, first, options = classifier(nn), classifier(nn), {"batch_size": 20, "shuffle": False}
    whole.fit(X, Y, optimizer=nn.SOAP(refresh=20), epochs=7, **options)
    first.fit(X, Y, optimizer=nn.SOAP(refresh=20), epochs=1, **options)
    first.save(tmp_path / "net")
    for resumed in (nn.Network.load(tmp_path / "net"), copy.deepcopy(first), first):
        for _ in range(2):
            for start in 2 * list(range(0, 200, 20)):
                resumed.step(X[start : start + 20], Y[start : start + 20])
            resumed.fit(X, Y, epochs=1, **options)
        np.testing.assert_array_equal(resumed.get_parameters(), whole.get_parameters())


@pytest.mark.usefixtures("first_layer")
@pytest.mark.parametrize("lazy", [False, True])
def test_every_kind_of_input_and_layer_learns(nn, lazy):
    ids = np.c_[Y + 3 * (X[:, 0] > 0), X[:, 1]]
    for x, first in [
        (sparse.csr_array(X), [nn.Dense(5, 9)]),
        (X, [nn.Dense(5, 9), Identity(), nn.Residual([nn.BatchNorm(9), nn.Dense(9, 9), nn.Dropout(0.1)])]),
        (ids, [nn.Embedding([7], 8, columns=[0])]),
    ]:
        net = nn.Network([*first, nn.Dense(9, 9), nn.ReLU(), nn.Dense(9, 3)], "cross_entropy", seed=0)
        unused = net.layers[0].weight[-1].copy()
        net.fit(x, Y, optimizer=nn.SOAP(0.02, lazy=lazy), epochs=8, batch_size=20)
        assert np.mean(net.predict(x) == Y) > 0.9
    np.testing.assert_array_equal(net.layers[0].weight[-1], unused)


def test_the_threads_of_blas_change_nothing_and_are_left_as_they_were():
    def trained(_):
        net = classifier(mlp_fast, (5, 200, 3))
        net.fit(X, Y, optimizer=mlp_fast.SOAP(refresh=8), epochs=2, batch_size=10)
        return net.get_parameters()

    before = threadpool_info()
    with threadpool_limits(1, "blas"):
        expected = trained(0)
    with threadpool_limits(2, "blas"):
        np.testing.assert_array_equal(trained(0), expected)
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(trained, range(6))), [expected] * 6)
    assert threadpool_info() == before


@pytest.mark.parametrize("wild", [1e17, 1e30])
def test_one_wild_batch_leaves_the_last_good_weights(nn, wild):
    net, y = nn.Network.from_sizes([5, 8, 1], seed=0), Y.astype(float)
    net.fit(X, y, optimizer="soap", epochs=1, batch_size=40)
    before, x = net.get_parameters(), X.copy()
    x[25] = wild
    with pytest.raises(mlp_fast.DivergenceError):
        net.fit(x, y, batch_size=10, shuffle=False)
    np.testing.assert_array_equal(net.get_parameters(), before)
    assert np.isfinite(net.fit(X, y, batch_size=10).loss).all()


def test_a_new_width_takes_effect(nn):
    net = classifier(nn)
    net.fit(X, Y, optimizer=nn.SOAP(0.01), epochs=1, batch_size=10)
    for net.optimizer.max_width, widths in ((4, [3]), (1, []), (12, [3, 5, 12, 12])):
        before = net.step(X, Y)
        assert net.fit(X, Y, epochs=1, batch_size=10).loss[0] < before
        assert sorted(len(each) for name, each in net._state.arrays.items() if name.endswith("basis")) == widths


class Mine(mlp_fast.SOAP):
    def __init__(self, **options):
        super().__init__(**options)


def test_a_subclass_is_saved_with_its_settings(tmp_path):
    net = classifier(mlp_fast)
    net.fit(X, Y, optimizer=Mine(max_width=5, refresh=9, average=0.9), epochs=1, batch_size=10)
    net.save(tmp_path / "net")
    assert mlp_fast.Network.load(tmp_path / "net", custom=[Mine]).fit(X, Y) == net.fit(X, Y)
