"""The moving average of the weights."""

import copy

import numpy as np
import pytest
from helpers import OPTIMIZERS, assert_close, blobs, classifier
from scipy import sparse
from test_kernels import Identity

import mlp_fast
from mlp_fast import reference

pytestmark = pytest.mark.filterwarnings("ignore::mlp_fast.FitWarning")

X, Y = blobs()
BATCHES = [(X[start : start + 10], Y[start : start + 10]) for start in range(0, 200, 10)]
MAKERS = OPTIMIZERS | {"soap": lambda **more: mlp_fast.SOAP(0.01, **more)}


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("extra", [[], [Identity()]], ids=["fused", "split"])
def test_the_network_holds_the_average_of_an_unchanged_descent(nn, name, extra):
    plain, stepped, fitted = (
        nn.Network([nn.Dense(5, 9), *extra, nn.Tanh(), nn.Dense(9, 3)], "cross_entropy", seed=0) for _ in range(3)
    )
    expected = 0
    for step, (x, y) in enumerate(BATCHES, 1):
        loss = plain.step(x, y, optimizer=MAKERS[name]())
        assert stepped.step(x, y, optimizer=MAKERS[name](average=0.5)) == loss
        expected += max(0.5, 9 / (step + 8)) * (plain.get_parameters() - expected)
        assert_close(stepped.get_parameters(), expected, "float32")
    history = fitted.fit(
        X, Y, optimizer=MAKERS[name](average=0.5), epochs=1, batch_size=10, shuffle=False, validation=(X, Y)
    )
    np.testing.assert_array_equal(fitted.get_parameters(), stepped.get_parameters())
    assert history.validation_loss == [stepped.evaluate(X, Y)] != [plain.evaluate(X, Y)]


@pytest.mark.usefixtures("plan")
@pytest.mark.parametrize("batch", [7, 64, 200])
def test_any_team_gives_the_same_bits(dtype, batch):
    def trained(nn, threads):
        net = classifier(nn, (5, 40, 33, 3), dtype=dtype, n_threads=threads)
        net.fit(X, Y, optimizer=OPTIMIZERS["momentum"](average=0.9), epochs=2, batch_size=batch)
        return net.get_parameters()

    np.testing.assert_array_equal(trained(mlp_fast, 3), trained(mlp_fast, 1))
    assert_close(trained(mlp_fast, 1), trained(reference, 1), dtype, slack=10)


def test_it_smooths_away_the_noise_of_a_high_rate_even_in_a_short_fit(nn, rng):
    x = rng.normal(size=(4000, 8))
    y, errors = x.sum(axis=1) + rng.normal(size=4000), []
    for average in (None, 0.9999):
        net = nn.Network([nn.Dense(8, 1)], seed=0)
        net.fit(x, y, optimizer=nn.SGD(0.2, average=average), epochs=2, batch_size=8)
        errors.append(net.evaluate(x, x.sum(axis=1)))
    assert errors[1] < errors[0] / 10


def test_a_saved_fit_continues_bit_for_bit(nn, tmp_path):
    whole, first = classifier(nn), classifier(nn)
    whole.fit(X, Y, optimizer=nn.Adam(0.01, average=0.9), epochs=5, batch_size=16)
    first.fit(X, Y, optimizer=nn.Adam(0.01, average=0.9), epochs=3, batch_size=16)
    first.save(tmp_path / "net")
    for resumed in (nn.Network.load(tmp_path / "net"), copy.deepcopy(first)):
        resumed.fit(X, Y, epochs=2, batch_size=16)
        np.testing.assert_array_equal(resumed.get_parameters(), whole.get_parameters())


def test_training_goes_on_from_weights_that_were_set(nn):
    net, optimizer = classifier(nn), nn.SGD(0.1, average=0.9)
    first = net.get_parameters()
    net.fit(X, Y, optimizer=optimizer, epochs=5, batch_size=16)
    net.step(X, Y)
    net.set_parameters(first)
    assert net.step(X, Y) == pytest.approx(classifier(nn).evaluate(X, Y))


def test_a_frozen_layer_keeps_its_average_and_the_rest_trains_on_that(nn):
    net = classifier(nn)
    net.fit(X, Y, optimizer=nn.Adam(0.05, average=0.99), epochs=3, batch_size=16)
    net.layers[0].frozen, weight = True, net.layers[0].weight.copy()
    seen = []
    net.step(X, output_gradient=lambda scores: seen.append(net.layers[0].weight.copy()) or scores)
    net.fit(X, Y, epochs=1)
    np.testing.assert_array_equal([*seen, net.layers[0].weight], [weight, weight])


def test_rows_that_are_updated_lazily_are_not_averaged(nn, rng):
    ids, y = rng.integers(50, size=(200, 1)), rng.normal(size=200)
    one_hot = sparse.csr_array(np.eye(50)[ids[:, 0]])
    for first, x in ((lambda: nn.Embedding([50], 4), ids), (lambda: nn.Dense(50, 4), one_hot)):
        nets = [nn.Network([first(), nn.Dense(4, 1)], seed=0) for _ in range(2)]
        for net, average in zip(nets, (None, 0.99), strict=True):
            net.fit(x, y, optimizer=nn.Adam(0.01, lazy=True, average=average), epochs=3, batch_size=8)
        np.testing.assert_array_equal(*(net.layers[0].weight for net in nets))
        assert not np.array_equal(*(net.layers[1].weight for net in nets))


@pytest.mark.usefixtures("first_layer")
def test_sparse_rows_give_what_their_dense_copy_gives(nn):
    x, nets = np.where(X > 1, X, 0), [classifier(nn, dtype="float64") for _ in range(2)]
    for net, rows in zip(nets, (x, sparse.csr_array(x)), strict=True):
        net.fit(rows, Y, optimizer=nn.Adam(0.01, average=0.9), epochs=3, batch_size=16)
        net.step(rows, Y)
    assert_close(*(net.get_parameters() for net in nets), "float64", slack=100)


def test_a_fit_that_diverges_keeps_a_good_average(nn):
    net = nn.Network.from_sizes([5, 8, 1], seed=0)
    net.fit(X, Y, optimizer=nn.SGD(0.01, average=0.9), epochs=2)
    before, net.optimizer.learning_rate = net.get_parameters(), 1e9
    with pytest.raises(mlp_fast.DivergenceError):
        net.fit(X, Y, batch_size=8)
    np.testing.assert_array_equal(net.get_parameters(), before)


@pytest.mark.parametrize("value", [0, 1, True, -0.5, "0.9"])
def test_the_decay_lies_between_zero_and_one(value):
    with pytest.raises((TypeError, ValueError), match="average"):
        mlp_fast.Adam(average=value)
