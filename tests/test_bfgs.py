"""The quasi-Newton optimizer."""

import copy
import pickle

import numpy as np
import pytest
from helpers import EAGER_THREADS, assert_close, blobs, classifier, tuned
from scipy import sparse
from scipy.optimize import LbfgsInvHessProduct
from sklearn.linear_model import Lasso, LogisticRegression
from test_kernels import Identity

import mlp_fast
from mlp_fast._engines import native
from mlp_fast._optimizers import inverse_hessian as forms
from mlp_fast._optimizers.line_search import Trial, line_search

pytestmark = pytest.mark.filterwarnings("ignore::mlp_fast.FitWarning")

X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
Y = np.sin(2 * X[:, 0]) * X[:, 1]


@pytest.fixture(params=[128, 0], ids=["dense", "limited"])
def bfgs(request):
    return lambda **settings: mlp_fast.BFGS(max_megabytes=request.param, **settings)


def surrogate(nn, **options):
    return nn.Network.from_sizes([2, 8, 8, 1], "tanh", seed=0, **options)


def test_it_converges_to_scikit_learns_logistic_regression(nn, dtype, bfgs):
    x, y = blobs()
    net = nn.Network([nn.Dense(5, 3)], "cross_entropy", dtype=dtype, seed=0)
    history = net.fit(x, y, optimizer=bfgs(l2=1 / len(x), tolerance=0), class_weight={0: 1})
    expected = LogisticRegression(tol=1e-12, max_iter=10_000).fit(x.astype(float), y)
    np.testing.assert_allclose(net.layers[0].weight, expected.coef_, atol=1e-5)
    assert history.converged
    assert "converged" in repr(history)
    assert not history.stopped_early
    assert history.penalty[-1] == pytest.approx((expected.coef_**2).sum() / 2 / len(x), rel=1e-4)
    assert history.loss[-1] == pytest.approx(net.evaluate(x, y) + history.penalty[-1], rel=1e-5)


def test_it_finds_the_lasso(nn, rng):
    x = rng.normal(size=(100, 6))
    y, net = x @ [3, -2, 0, 0, 0, 1] + 5, nn.Network([nn.Dense(6, 1)], seed=0)
    net.fit(x, y, optimizer=nn.BFGS(l1=0.3))
    np.testing.assert_allclose(net.layers[0].weight[0], Lasso(0.3, tol=1e-10).fit(x, y).coef_, atol=1e-3)


def test_a_float32_network_goes_on_where_float32_would_stall(nn):
    x = np.linspace(-1, 1, 50)
    net = nn.Network.from_sizes([1, 6, 1], "tanh", seed=0)
    history = net.fit(x, np.exp(x), optimizer="bfgs")
    assert net.dtype == net.predict(x).dtype == np.float32
    assert np.abs(net.predict(x) - np.exp(x)).max() < 1e-5
    assert history.loss[-1] < 1e-12


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_it_needs_no_tuning_to_the_targets_units(nn, bfgs, unit):
    net = nn.Network([nn.Dense(2, 1)], seed=0)
    assert net.fit(X, unit * (X @ [2, -3] + 1), optimizer=bfgs()).converged
    np.testing.assert_allclose(net.get_parameters() / unit, [2, -3, 1], rtol=1e-5)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_no_fit_ends_worse_than_it_began(nn, bfgs, activation):
    net = nn.Network.from_sizes([2, 4, 1], activation, seed=0)
    net.fit(X, Y, optimizer=nn.Adam(0.05), epochs=50)
    for epochs in (1, 300, 1, 2, 1):
        before, weights = net.evaluate(X, Y), net.get_parameters()
        net.fit(X, Y, optimizer=bfgs(), epochs=epochs)
        assert net.evaluate(X, Y) <= before * (1 + 1e-6)
        assert epochs < 300 or not np.array_equal(net.get_parameters(), weights)


def test_a_gradient_of_zero_has_converged(nn):
    net = nn.Network([nn.Dense(2, 1, init="zeros")])
    history = net.fit(X, np.zeros(200), optimizer="bfgs")
    assert (history.converged, history.loss, history.learning_rate) == (True, [0], [0])


@pytest.mark.parametrize("first", [3, 400])
def test_a_saved_fit_continues_bit_for_bit(nn, bfgs, tmp_path, first):
    whole, part = (nn.Network.from_sizes([2, 5, 1], "tanh", seed=0) for _ in range(2))
    y = np.tanh(X[:, 0]) + 1e-3 * Y
    expected = whole.fit(X, y, optimizer=bfgs(tolerance=0), epochs=first + 5).loss[first:]
    part.fit(X, y, optimizer=bfgs(tolerance=0), epochs=first)
    part.save(tmp_path / "net")
    for resumed in (nn.Network.load(tmp_path / "net"), pickle.loads(pickle.dumps(part)), part):
        assert resumed.fit(X, y, epochs=5).loss == expected
        np.testing.assert_array_equal(resumed.get_parameters(), whole.get_parameters())
    assert len(expected) == 5


def test_any_team_gives_the_same_bits(bfgs):
    def trained(threads):
        net = mlp_fast.Network.from_sizes([2, 24, 24, 1], "tanh", seed=0, n_threads=threads)
        net.fit(X, Y, optimizer=bfgs(), epochs=20)
        return net.get_parameters()

    with tuned(np.float32, **EAGER_THREADS), tuned(np.float64, **EAGER_THREADS):
        np.testing.assert_array_equal(trained(3), trained(1))


def test_other_data_or_other_weights_start_afresh(nn, bfgs):
    net = surrogate(nn)
    net.fit(X, Y, optimizer=bfgs(), epochs=30)
    for change in (lambda: None, lambda: net.set_parameters(net.get_parameters() / 2)):
        change()
        fresh = copy.deepcopy(net)
        assert net.fit(X, -Y, epochs=5).loss == fresh.fit(X, -Y, optimizer=bfgs(), epochs=5).loss


def test_frozen_layers_stay_and_a_callback_may_change_anything(nn, bfgs):
    net, kept = surrogate(nn), []

    def meddle(net, history):
        if len(history) == 5:
            net.layers[2].frozen, net.optimizer.l2 = True, 0.01
            net.layers[2].weight[0] = 0.25
            kept.append(net.layers[2].weight.copy())
        return len(history) == 12

    history = net.fit(X, Y, optimizer=bfgs(), callbacks=meddle, gradient_norms=True)
    np.testing.assert_array_equal(net.layers[2].weight, kept[0])
    assert history.stopped_early
    assert (np.array(history.penalty) > 0).tolist() == [False] * 5 + [True] * 7
    assert (np.array(history.gradient_norms["2: Dense"]) > 0).tolist() == [True] * 5 + [False] * 7
    assert not net.layers[0].gradients


def test_patience_restores_the_best_weights_which_may_be_the_first(nn, rng):
    net, noisy = surrogate(nn), Y + rng.normal(0, 0.5, 200)
    history = net.fit(X[:60], noisy[:60], optimizer="bfgs", validation=(X[60:], Y[60:]), patience=20)
    assert history.stopped_early
    assert net.evaluate(X[60:], Y[60:]) == min(history.validation_loss)
    net.fit(X, Y, epochs=100)
    good = net.get_parameters()
    assert net.fit(X, noisy, validation=(X, Y), patience=5).best_epoch is None
    np.testing.assert_array_equal(net.get_parameters(), good)


def test_every_form_of_the_same_rows_gives_the_same_fit(nn, bfgs, rng):
    weights = rng.random(200)
    weights /= weights.mean()
    batches = [(X[rows], Y[rows], weights[rows]) for rows in np.split(np.arange(200), [7, 150])]

    def losses(*data, extra=(), **options):
        net = nn.Network([nn.Dense(2, 5), nn.Tanh(), nn.Dense(5, 1), *extra], dtype="float64", seed=0)
        return net.fit(*data, optimizer=bfgs(), epochs=8, **options).loss

    expected = losses(X, Y, sample_weight=weights)
    for found in (
        losses(batches),
        losses(lambda: reversed(batches)),
        losses(sparse.csr_array(X), Y, sample_weight=weights),
        losses(X, Y, sample_weight=weights, extra=[Identity()]),
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-8)


def test_the_float64_twin_has_every_kind_of_layer_and_input(nn, rng):
    ids = np.c_[rng.integers(3, size=200), X[:, 0]]
    for x, y, layers in [
        (ids, ids @ [0.1, 1], [nn.Embedding([3], 1, columns=[0]), Identity(), nn.BatchNorm(2), nn.Dense(2, 1)]),
        (sparse.csr_array(X), X @ [1, 2], [nn.Dense(2, 2), nn.Residual([nn.Dense(2, 2)]), nn.Dense(2, 1)]),
    ]:
        net = nn.Network(layers, seed=0)
        assert net.fit(x, y, optimizer="bfgs").converged
        np.testing.assert_allclose(net.predict(x), y, atol=1e-5)


def test_an_interruption_leaves_the_last_accepted_weights(nn, bfgs):
    net, passes, accepted = surrogate(nn), iter(range(12)), []

    def batches():
        if next(passes, None) is None:
            raise KeyboardInterrupt
        return [(X, Y)]

    with pytest.raises(KeyboardInterrupt):
        net.fit(batches, optimizer=bfgs(), callbacks=lambda net, _: accepted.append(net.get_parameters()))
    np.testing.assert_array_equal(net.get_parameters(), accepted[-1])
    assert net.evaluate(X, Y) > net.fit(X, Y, epochs=3).loss[-1]


def test_what_it_cannot_do_is_refused_before_any_change(nn, rng):
    net = surrogate(nn)
    before = net.get_parameters()
    with pytest.raises(ValueError, match=r"layers\.2, Dropout"):
        classifier(nn, dropout=0.1).fit(*blobs(), optimizer="bfgs")
    with pytest.raises(ValueError, match="read once"):
        net.fit(iter([(X, Y)]), optimizer="bfgs", epochs=1)
    with pytest.raises(ValueError, match="same rows"):
        net.fit(lambda: [(X, Y + rng.normal(size=200))], optimizer="bfgs")
    with pytest.raises(ValueError, match="batch_size"):
        net.fit(X, Y, optimizer="bfgs", batch_size=32)
    for refused in (net.step, net.plan):
        with pytest.raises(ValueError, match="use fit"):
            refused(X, Y, optimizer=nn.BFGS())
    with pytest.raises(mlp_fast.DivergenceError, match="before any update"):
        net.fit(X, 1e30 * Y, optimizer="bfgs")
    with pytest.raises(AttributeError, match="no learning_rate"):
        nn.BFGS().learning_rate = 0.1
    np.testing.assert_array_equal(net.get_parameters(), before)


def test_the_memory_limit_chooses_the_form():
    def megabytes(limit):
        net = mlp_fast.Network.from_sizes([2, 30, 30, 1], "tanh")  # 1,051 parameters
        net.fit(X, Y, optimizer=mlp_fast.BFGS(max_megabytes=limit), epochs=2)
        return max(each.nbytes for each in net._state.arrays.values()) / 1e6

    assert 4.4 < megabytes(4.6) <= 4.6
    assert megabytes(4.4) == 50 * 16 * 1051 / 1e6
    assert 0.48 < megabytes(0.5) <= 0.5


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("size", [1, 15, 16, 17, 450])
@pytest.mark.parametrize("compiled", [False, True])
def test_both_forms_against_plain_matrices(rng, size, compiled):
    products = mlp_fast.Network.from_sizes([1, 1])._engine.products if compiled else forms.Products()
    dense, limited = (forms.inverse_hessian(size, limit, products, {}) for limit in (np.inf, 0))
    hessian, steps, changes = rng.uniform(1, 9, size), [], []
    for form in (dense, limited):
        form.start(0.3)
        gradient = rng.normal(size=size)
        direction = form.direction(gradient)
        np.testing.assert_allclose(direction, -0.3 * gradient)
        for _ in range(7):
            step, before = 0.4 * direction, Trial(0, 0, gradient @ direction, None, gradient, 0)
            gradient = gradient + hessian * step
            direction = form.learn(before, Trial(0.4, 0, gradient @ direction, None, gradient, 0), direction)
            assert_close(form.direction(gradient), direction, "float64")
            assert_close(form.direction(hessian * step), -step, "float64")  # the secant equation
            steps.append(step)
            changes.append(hessian * step)
    scale = steps[-1] @ changes[-1] / (changes[-1] @ changes[-1])
    expected = scale * LbfgsInvHessProduct(np.array(steps[-5:]) / scale, np.array(changes[-5:])).matvec(gradient)
    assert_close(direction, -expected, "float64")
    if size < 100:
        matrix = -np.array([dense.direction(each) for each in np.eye(size)])
        assert_close(matrix, matrix.T, "float64")
        assert np.linalg.eigvalsh(matrix).min() > 0


def test_the_kernels_refuse_arrays_that_do_not_fit():
    kernels = native.kernels(np.float64)
    with pytest.raises(ValueError, match="size"):
        kernels.update_and_multiply(1, np.zeros(255), 1, np.zeros((4, 16)), np.zeros(16))
    with pytest.raises(IndexError):
        kernels.two_loop(np.zeros((2, 2, 3)), np.ones(2), np.array([2]), 1, np.zeros(3))


@pytest.mark.parametrize("first_length", [1e-7, 0.3, 1e7])
@pytest.mark.parametrize(
    "function",
    [
        lambda t: ((t - 2) ** 2, 2 * (t - 2)),
        lambda t: (-t / (t * t + 2), (t * t - 2) / (t * t + 2) ** 2),
        lambda t: (t**4 - t, 4 * t**3 - 1) if t < 3 else (np.nan, np.nan),
    ],
)
def test_the_line_search_meets_the_wolfe_conditions(function, first_length):
    def at(length):
        return Trial(length, *function(length), None, None, 0)

    start = at(0)
    found = line_search(at, start, first_length, 30)
    assert found.loss <= start.loss + 1e-4 * found.length * start.slope
    assert found.slope >= 0.9 * start.slope
