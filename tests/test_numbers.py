"""Overflow, divergence and subnormals."""

import numpy as np
import pytest
from helpers import blobs, classifier, linux_only, run_python

pytestmark = pytest.mark.filterwarnings("ignore:the fit ended")

X, Y = blobs()


def regressor(nn, **options):
    return nn.Network.from_sizes([5, 12, 1], seed=0, **options)


@pytest.mark.parametrize("batch_size", [16, None])
def test_a_huge_learning_rate_raises_and_keeps_good_weights(nn, dtype, batch_size):
    net = regressor(nn, dtype=dtype)
    before = net.evaluate(X, Y)
    with pytest.raises(nn.DivergenceError, match=r"epoch \d:.*learning rate"):
        net.fit(X, Y, optimizer=nn.SGD(1e6), epochs=10**6, batch_size=batch_size)
    assert net.evaluate(X, Y) == before
    assert net.fit(X, Y, optimizer=nn.Adam(0.01), epochs=20).loss[-1] < before / 2


def test_late_divergence_keeps_the_progress_before_it(nn):
    net, good = regressor(nn), regressor(nn)
    good.fit(X, Y, optimizer=nn.SGD(0.01), epochs=5, batch_size=16)
    with pytest.raises(nn.DivergenceError, match="epoch 6"):
        net.fit(X, Y, optimizer=nn.SGD(lambda epoch: 0.01 if epoch < 5 else 1e6), batch_size=16)
    np.testing.assert_array_equal(net.get_parameters(), good.get_parameters())


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("size", [1e15, 1e30])
def test_one_wild_batch_loses_nothing(nn, optimizer, size):
    net = regressor(nn)
    net.fit(X, Y, optimizer=optimizer, epochs=30)
    before, loss = net.get_parameters(), net.evaluate(X, Y)
    with pytest.raises(nn.DivergenceError, match="epoch 1"):
        net.fit(X[:20] * size, Y[:20], epochs=1)
    np.testing.assert_array_equal(net.get_parameters(), before)
    net.fit(X, Y, epochs=30)
    assert net.evaluate(X, Y) < loss


def test_scores_that_overflow_are_an_error(nn):
    net, x = classifier(nn), X.copy()
    net.set_parameters(100 * net.get_parameters())
    x[70] = 3e38
    for call in (net.predict, net.predict_proba):
        with pytest.raises(ValueError, match=r"row 70 .* not finite"):
            call(x)


def test_a_rate_that_overflows_is_an_error(nn):
    net = nn.Network([nn.Dense(1, 1)], "poisson")
    net.set_parameters([1, 0])
    with pytest.raises(ValueError, match="overflows"):
        net.predict([1, 100])


def test_a_variance_that_overflows_is_an_error(nn):
    net = nn.Network([nn.LayerNorm(5), nn.Dense(5, 3)], "cross_entropy", seed=0)
    with pytest.raises(ValueError, match="not finite"):
        net.predict(X * 1e25)


@pytest.mark.usefixtures("isa")
def test_extreme_scores_give_finite_losses(nn, dtype):
    for loss, y, expected in [("cross_entropy", [1], 2e4), ("binary_cross_entropy", [[0, 1]], 2e4)]:
        net = nn.Network([nn.Dense(1, 2)], loss, dtype=dtype)
        net.set_parameters([0, 0, 1e4, -1e4])
        value, gradient = net.loss_and_gradient([1], y)
        assert (value, gradient.tolist()) == (expected, [1, -1, 1, -1])
        assert net.predict_proba([1]).tolist() == [[1, 0]]


def test_moments_of_dead_units_do_not_linger_as_subnormals(nn):
    net = classifier(nn)
    net.fit(X, Y, epochs=1)
    net.layers[0].bias[:] = -1e3
    net.fit(X, Y, epochs=6, batch_size=1)
    mean = np.abs(net._state.moments[0][:72])
    assert not mean.any()


@linux_only
def test_subnormals_still_work_in_every_thread():
    # A team started by hand reuses the pool of threads that the kernels ran on.
    code = """
        import ctypes, numpy as np, mlp_fast as nn
        net = nn.Network.from_sizes([200, 300, 3], n_threads=2)
        x = np.ones((4000, 200), np.float32)
        net.fit(x, x[:, :3], epochs=1); net.predict(x)
        seen, look = [], lambda _: seen.append(float(np.float32(1e-38) / np.float32(8)) > 0)
        look(None)
        gomp = [line.split()[-1] for line in open("/proc/self/maps") if "libgomp" in line]
        if gomp:
            ctypes.CDLL(gomp[0]).GOMP_parallel(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(look), None, 2, 0)
        print(all(seen))
    """
    assert run_python(code) == "True"
