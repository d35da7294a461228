"""A weight for each target, and validation from batches."""

import numpy as np
import pandas as pd
import pytest
from helpers import LOSSES, assert_close, blobs, classifier, targets_for
from scipy import sparse
from sklearn.metrics import r2_score
from test_gradients import check_network

import mlp_fast

pytestmark = pytest.mark.filterwarnings("ignore::mlp_fast.FitWarning")

X, Y = blobs()
SEPARABLE = [name for name, loss in LOSSES.items() if loss.separable]
GAPPY = np.where(np.random.default_rng(1).random((200, 2)) < 0.3, np.nan, X[:, :2] * [1, -2])
KNOWN = ~np.isnan(GAPPY)


@pytest.mark.parametrize("name", SEPARABLE)
def test_the_gradient_and_the_meaning_of_weights_for_each_target(nn, rng, name):
    net, y = nn.Network.from_sizes([5, 6], loss=LOSSES[name], dtype="float64", seed=0), targets_for(name, rng, 21)
    x, weights = X[:21], rng.random(y.shape)
    check_network(net, x, y, sample_weight=weights)
    alike = net.evaluate(x, y, sample_weight=weights[:, [0] * y.shape[1]])
    assert alike == pytest.approx(net.evaluate(x, y, sample_weight=weights[:, 0]), rel=1e-12)
    by_column = net.evaluate(x, y, sample_weight=weights[:1])
    assert by_column == pytest.approx(net.evaluate(x, y, sample_weight=weights[[0] * 21]), rel=1e-12)
    weights[:, -1], other = 0, y.copy()
    other[:, -1] = other[::-1, -1]
    assert net.evaluate(x, y, sample_weight=weights) == net.evaluate(x, other, sample_weight=weights)


@pytest.mark.parametrize(
    "y",
    [
        GAPPY,
        np.nan_to_num(GAPPY, nan=1e30),
        np.ma.masked_invalid(GAPPY),
        pd.DataFrame(GAPPY, dtype="Float64"),
        np.where(KNOWN, GAPPY, None).tolist(),
    ],
    ids=["nan", "sentinel", "masked", "nullable", "none"],
)
def test_a_target_of_no_weight_may_be_missing(nn, y):
    nets = [nn.Network.from_sizes([5, 2], seed=0) for _ in range(2)]
    for net, targets in zip(nets, (y, X[:, :2] * [1, -2]), strict=True):
        net.fit(X, targets, sample_weight=KNOWN, validation=0.2, metric="r2", batch_size=32)
        net.step(X, targets, sample_weight=KNOWN * 1.0)
    np.testing.assert_array_equal(*(net.get_parameters() for net in nets))


def test_a_missing_target_that_has_a_weight_is_named(nn):
    net, (row, column), weights = nn.Network.from_sizes([5, 2]), np.argwhere(~KNOWN)[3], KNOWN.copy()
    weights[row, column] = True
    for y in (GAPPY, np.ma.masked_array(X[:, :2], ~KNOWN)):
        with pytest.raises(ValueError, match=rf"y\[{row}, {column}\] is nan"):
            net.fit(X, y, sample_weight=weights)


def test_a_lone_column_may_have_gaps_too(nn):
    net, known = nn.Network.from_sizes([5, 1], seed=0), KNOWN[:, 0]
    assert net.evaluate(X, GAPPY[:, 0], sample_weight=known) == pytest.approx(net.evaluate(X[known], GAPPY[known, 0]))


def test_frames_of_weights_are_matched_to_the_targets_by_name(nn):
    net, y = nn.Network.from_sizes([5, 2], seed=0), pd.DataFrame(GAPPY, columns=["a", "b"])
    assert net.evaluate(X, y, sample_weight=y.notna()[["b", "a"]]) == net.evaluate(X, GAPPY, sample_weight=KNOWN)


def test_metrics_leave_masked_targets_out(nn):
    net, seen = nn.Network.from_sizes([5, 2], seed=0), []
    score = net.fit(X, X[:, :2], validation=(X, GAPPY, KNOWN), metric="r2").metric[-1]
    columns = zip(GAPPY.T, net.predict(X).T, KNOWN.T, strict=True)
    assert score == pytest.approx(np.mean([r2_score(y[known], found[known]) for y, found, known in columns]), 1e-5)
    net.fit(X, X[:, :2], validation=(X, GAPPY, KNOWN), metric=lambda net, x, y: seen.append(y) or 0, epochs=1)
    np.testing.assert_array_equal(np.isnan(seen[0]), ~KNOWN)
    net = nn.Network.from_sizes([5, 2], loss="binary_cross_entropy", seed=0)
    score = net.fit(X, X[:, :2] > 0, validation=(X, GAPPY > 0, KNOWN), metric="accuracy").metric[-1]
    right = ((net.predict(X) == (GAPPY > 0)) | ~KNOWN).all(axis=1)
    assert score == pytest.approx(np.average(right, weights=KNOWN.sum(axis=1)))


def test_a_fit_with_a_column_that_is_all_masked_still_warns_of_learning_nothing(nn):
    with pytest.warns(nn.FitWarning, match="no better than"):
        nn.Network.from_sizes([5, 2], seed=0).fit(
            X, X[:, :2] + 50, sample_weight=[[1, 0]], optimizer=nn.SGD(1e-9), epochs=30
        )


class Quartic(mlp_fast.MSE):
    def evaluate(self, scores, targets):
        return ((scores - targets) ** 4).sum(axis=1), 4 * (scores - targets) ** 3


class SeparableQuartic(Quartic):
    separable = True


def test_a_loss_of_your_own_must_say_that_it_is_separable(nn):
    with pytest.raises(ValueError, match="separable = True"):
        nn.Network.from_sizes([5, 2], loss=Quartic()).evaluate(X, GAPPY, sample_weight=KNOWN)
    net = nn.Network.from_sizes([5, 2], loss=SeparableQuartic(), dtype="float64", seed=0)
    expected = np.nansum((net.forward(X) - GAPPY) ** 4) / KNOWN.mean() / 200
    assert net.evaluate(X, GAPPY, sample_weight=KNOWN) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.ones((200, 3)), r"must have shape \(200,\), \(200, 2\) or \(1, 2\)"),
        ([1, 2], "one value for each row"),
        ([[1, -1]], r"\[0, 1\] is -1.0"),
        ([[0, 0]], "positive, finite sum"),
    ],
)
def test_wrong_weights_are_named(nn, weights, message):
    with pytest.raises(ValueError, match=message):
        nn.Network.from_sizes([5, 2]).fit(X, X[:, :2], sample_weight=weights)


WEIGHTS = np.linspace(0, 3, 200)


def cut(*ends):
    return [(X[a:b], Y[a:b], WEIGHTS[a:b]) for a, b in zip((0, *ends), (*ends, 200), strict=True)]


def refilled():
    x, y, weights = X[:50].copy(), Y[:50].copy(), WEIGHTS[:50].astype(np.float32)
    for x[:], y[:], weights[:] in cut(50, 100, 150):
        yield x, y, weights


@pytest.mark.parametrize(
    "batches",
    [
        cut(),
        cut(70),
        tuple(cut(1, 70)),
        cut(9, 50, 120),
        refilled,
        [[x.tolist(), y, w] for x, y, w in cut(70)],
        [(sparse.csr_array(x), y, w) for x, y, w in cut(70)],
    ],
    ids=["one", "two", "three", "four", "function", "lists", "sparse"],
)
@pytest.mark.parametrize(
    "metric", ["accuracy", lambda net, x, y: np.corrcoef(net.forward(x)[:, 0], y)[0, 1]], ids=["named", "own"]
)
@pytest.mark.parametrize("streamed", [False, True])
def test_validation_batches_give_what_their_rows_give_at_once(nn, batches, metric, streamed):
    data, options = (cut(100),) if streamed else (X, Y), {"metric": metric, "class_weight": [1, 2, 3], "epochs": 2}
    found, expected = (classifier(nn).fit(*data, validation=each, **options) for each in (batches, (X, Y, WEIGHTS)))
    assert_close(found.validation_loss + found.metric, expected.validation_loss + expected.metric, "float32")


@pytest.mark.parametrize("inputs", [1, 2])
def test_two_rows_as_lists_are_not_taken_for_two_batches(nn, inputs):
    net, pair = nn.Network.from_sizes([inputs, 2], seed=0), [[[1.0] * inputs, [2.0] * inputs], [[0, 1], [2, 3]]]
    assert net.fit(*pair, validation=pair).validation_loss[-1] == pytest.approx(net.evaluate(*pair))


@pytest.mark.parametrize(
    ("validation", "message"),
    [
        (iter(cut(70)), "validation is an iterator, which lasts for one epoch"),
        ([], "validation gave no batches"),
        ([(X, Y), (X, Y + 1)], r"validation batch 1 y\[\d+\] is 3"),
        (lambda: [X], r"validation batch 0 must be \(x, y\)"),
        ([(X, Y, 0 * Y)], "positive, finite sum"),
        (X, r"validation must be \(x, y\)"),
    ],
)
def test_wrong_validation_batches_are_named(nn, validation, message):
    with pytest.raises((TypeError, ValueError), match=message):
        classifier(nn).fit(X, Y, validation=validation)
