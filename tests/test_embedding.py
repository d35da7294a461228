"""Embeddings and lazy updates, as users meet them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import OPTIMIZERS, assert_close
from scipy import sparse
from stored_models import Heavy
from test_storage import COPIES

import mlp_fast

pytestmark = pytest.mark.filterwarnings("ignore::mlp_fast.FitWarning")

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.integers(20, size=60), RNG.normal(size=60), RNG.integers(4, size=60)])
Y = RNG.normal(size=60)
BAGS = sparse.random_array((60, 300), density=0.02, format="csr", rng=RNG)


def with_ids(nn, **options):
    return nn.Network(
        [nn.Embedding([500, 4], 3, columns=[0, 2]), nn.Dense(7, 5), nn.Tanh(), nn.Dense(5, 1)], seed=0, **options
    )


def test_the_vectors_come_first_and_the_other_columns_follow_unchanged(nn):
    layer = nn.Embedding([4, 3], 2, columns=[3, 1])
    net, x = nn.Network([layer, nn.Dense(6, 1)]), [[0.5, 2, -7, 1]]
    expected = [[*layer.tables[0][1], *layer.tables[1][2], 0.5, -7]]
    assert net.widths == (4, 6, 1)
    np.testing.assert_array_equal(net.activations(x)[0], expected)
    np.testing.assert_array_equal(layer.forward(x), expected)


@pytest.mark.parametrize("kind", [np.uint8, np.int16, np.int32, np.uint64, np.float16, np.float32, ">i8", object])
@pytest.mark.parametrize("order", "CF")
def test_ids_of_any_dtype_give_the_same_model(nn, kind, order):
    x, nets = np.abs(X).astype(np.int64), [with_ids(nn), with_ids(nn)]
    for net, rows in zip(nets, (x, x.astype(kind, order=order)), strict=True):
        net.fit(rows, Y, epochs=2, batch_size=16, validation=0.2, metric="r2")
        net.step(rows[:8], Y[:8])
    np.testing.assert_array_equal(nets[0].predict(x), nets[1].predict(rows))


def test_ids_past_float32s_whole_numbers_stay_apart(nn):
    net, ids = nn.Network([nn.Embedding(2**24 + 4, 1, seed=0)]), 2**24 + np.arange(4)[:, None]
    last = net.layers[0].weight[-4:]
    last[:] = 0
    net.fit(ids[1:2], [1], optimizer=nn.SGD(1), epochs=1)
    net.fit([(ids[3:].astype(float), [3])], epochs=1)
    net.step(pd.DataFrame(ids[2:3].astype(np.uint32)), [2])
    for x in (ids, ids.astype(float), ids.astype(np.uint32), ids.tolist()):
        np.testing.assert_array_equal(net.predict(x), [0, 1, 2, 3])
    with pytest.raises(ValueError, match=r"x\[0, 0\] is .*float32 may have rounded"):
        net.predict(ids.astype(np.float32))


@pytest.mark.parametrize("wrong", [-1, 4, 1.5, 1 + 1e-12, np.nan, np.inf, 1e30])
def test_a_wrong_id_is_named_and_changes_nothing(nn, wrong):
    net, x = with_ids(nn), X.copy()
    net.step(X, Y)
    before, x[41, 2] = net.get_parameters(), wrong
    calls = [net.forward, net.predict, net.activations, net.input_gradient, net.layers[0].forward]
    calls += [lambda x, call=call: call(x, Y) for call in (net.fit, net.step, net.evaluate, net.loss_and_gradient)]
    calls += [lambda x: net.step(x, output_gradient=Y), lambda x: net.fit(X, Y, validation=(x, Y))]
    for call in calls:
        with pytest.raises(ValueError, match=r"x\[41, 2\] is .*not an id of that column: a whole number from 0 to 3"):
            call(x)
    np.testing.assert_array_equal(net.get_parameters(), before)


def test_the_other_columns_must_be_finite(nn):
    with pytest.raises(ValueError, match=r"x\[0, 1\] is 1e\+300, which is not a finite float32"):
        with_ids(nn).predict(np.array([[0, 1e300, 0]]))


@pytest.mark.parametrize("make", [*OPTIMIZERS.values(), Heavy], ids=[*OPTIMIZERS, "own"])
@pytest.mark.parametrize("kind", ["ids", "sparse"])
def test_a_step_touches_only_the_rows_that_its_batch_used(nn, first_layer, kind, make):
    net, x = (with_ids(nn), X) if kind == "ids" else (nn.Network.from_sizes([300, 5, 1], "tanh", seed=0), BAGS)
    table = net.layers[0].tables[0] if kind == "ids" else net.layers[0].weight.T
    net.fit(x, Y, optimizer=make(l2=0.1, weight_decay=0.1, lazy=kind == "sparse"), epochs=1)
    for train in (net.step, net.fit, lambda *batch: net.fit([batch])):
        before = table.copy()
        train(x[:5], Y[:5])
        used = X[:5, 0] if kind == "ids" else BAGS[:5].indices
        np.testing.assert_array_equal(np.flatnonzero((table != before).any(axis=1)), np.unique(used))


def test_lazy_changes_nothing_where_every_input_is_used(nn, first_layer):
    def trained(x, lazy):
        net = nn.Network.from_sizes([3, 4, 1], seed=0)
        net.fit(x, Y, optimizer=nn.AdamW(0.1, lazy=lazy), batch_size=30)
        return net.get_parameters()

    assert_close(trained(sparse.csr_array(X), True), trained(X, False), "float32", slack=10)
    np.testing.assert_array_equal(trained(X * (X < 1), True), trained(X * (X < 1), False))


class Holder(mlp_fast.Layer):
    inputs = 3

    def __init__(self, layer):
        self.layer = layer

    def forward(self, x, training=False):
        return self.layer.forward(x, training)

    def backward(self, dy):
        return self.layer.backward(dy)


class WholeTensors(mlp_fast.Optimizer):
    def update_tensors(self, parameters, state, rate, step):
        for each in parameters:
            each.values[...] -= rate * each.gradient


def test_an_embedding_trains_alike_inside_a_layer_of_your_own(nn):
    first = nn.Network([nn.Embedding([500, 4], 3, columns=[0, 2], seed=1), nn.Dense(7, 1, seed=2)], seed=0)
    second = nn.Network([Holder(nn.Embedding([500, 4], 3, columns=[0, 2], seed=1)), nn.Dense(7, 1, seed=2)], seed=0)
    for net in (first, second):
        net.fit(X, Y, optimizer=nn.AdamW(0.01), batch_size=7)
    assert_close(first.get_parameters(), second.get_parameters(), "float32")


@pytest.mark.parametrize("kind", ["ids", "sparse"])
def test_an_optimizer_of_whole_tensors_sees_no_gradient_of_an_earlier_batch(nn, first_layer, kind):
    nets = [with_ids(nn) if kind == "ids" else nn.Network.from_sizes([300, 5, 1], seed=0) for _ in range(2)]
    for net, optimizer in zip(nets, (nn.SGD(0.1), WholeTensors(0.1)), strict=True):
        net.fit(X if kind == "ids" else BAGS, Y, optimizer=optimizer, batch_size=7, epochs=2)
    assert_close(*(net.get_parameters() for net in nets), "float32")


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("kind", ["ids", "sparse"])
def test_divergence_restores_a_table(nn, first_layer, kind, streamed):
    net, x = (with_ids(nn), X) if kind == "ids" else (nn.Network.from_sizes([300, 5, 1], "tanh", seed=0), BAGS)
    data, kept = ([(x[at : at + 10], Y[at : at + 10]) for at in range(0, 60, 10)],) if streamed else (x, Y), []
    optimizer = nn.SGD(lambda epoch: 0.01 if epoch < 2 else 30, lazy=True)
    with pytest.raises(nn.DivergenceError, match=r"epoch [4-9]"):
        net.fit(
            *data, optimizer=optimizer, epochs=99, batch_size=10, callbacks=lambda *_: kept.append(net.get_parameters())
        )
    np.testing.assert_array_equal(net.get_parameters(), kept[1])


def test_an_overflow_in_a_tables_moments_is_a_divergence(nn):
    net = nn.Network([nn.Embedding(100, 1), nn.Dense(1, 1, init=lambda rng, shape: [[1e25]])], "absolute")
    net.layers[1].frozen = True
    with pytest.raises(nn.DivergenceError, match="a weight or its gradient"):
        net.fit([[3]], [0], epochs=1)


@pytest.mark.parametrize("route", COPIES)
def test_a_wide_first_layer_is_stored_and_listed_as_any_other(nn, monkeypatch, route, tmp_path):
    narrow = nn.Network.from_sizes([300, 5, 1], seed=0)
    narrow.fit(BAGS, Y, optimizer=nn.Adam(0.01, lazy=True), epochs=2)
    monkeypatch.setattr("mlp_fast._network.assembly.WIDE_INPUTS", 0)
    wide = COPIES[route](narrow, tmp_path)
    assert wide.layers[0].weight.T.flags.c_contiguous
    np.testing.assert_array_equal(wide.get_parameters(), narrow.get_parameters())
    assert_close(*(net.objective(BAGS, Y)(2 * net.get_parameters())[1] for net in (wide, narrow)), "float32")
    assert_close(*(net.fit(BAGS, Y, epochs=2).loss for net in (wide, narrow)), "float32")
    monkeypatch.undo()
    again = pickle.loads(pickle.dumps(wide))
    assert_close(*(net.fit(BAGS, Y, epochs=2).loss for net in (again, narrow)), "float32")


def test_an_edit_to_a_wide_first_layer_takes_effect_at_once(nn):
    net, x = nn.Network([nn.Dense(5000, 2, init="zeros")]), sparse.eye_array(1, 5000, k=7)
    weight = net.layers[0].weight
    net.fit(x, [[0, 0]], optimizer=nn.Adam(lazy=True))
    weight[1, 7] = 3
    assert net.predict(x).tolist() == net.predict(x.toarray()).tolist() == [[0, 3]]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda nn: nn.Embedding([], 2), "one column at least"),
        (lambda nn: nn.Embedding([3, 0], 2), r"levels\[1\] must be at least 1"),
        (lambda nn: nn.Embedding([3, 3], 2, columns=[1, 1]), "2 different ones"),
        (lambda nn: nn.Embedding([3], 2, columns=["user"]), r"columns\[0\] must be an integer"),
        (lambda nn: nn.Embedding([3], 2, columns=[4]).forward([[1, 2]]), "needs 5 columns at least"),
        (lambda nn: nn.Network([nn.Embedding([3, 3], 2), nn.Dense(5, 1)]), "takes 5 inputs but is given 4"),
        (lambda nn: nn.Network([nn.Dense(1, 1), nn.Embedding(3, 2)]), "must be the first layer"),
        (lambda nn: nn.Network([nn.Residual([nn.Embedding(3, 1)])]), "must be the first layer"),
        (lambda nn: nn.Network([nn.Embedding([3, 3], 2)]).predict(sparse.eye_array(2)), "x is sparse"),
        (lambda nn: nn.Adam(lazy="yes"), "lazy must be True or False"),
    ],
)
def test_mistakes_are_named(nn, build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build(nn)


def test_an_optimizer_shows_lazy_only_if_it_is_set():
    """Search checkpoints hold these words."""
    plain = "SGD(learning_rate=0.01, l1=0.0, l2=0.0, weight_decay=0.0, clip_norm=None, convention='pytorch', "
    assert repr(mlp_fast.SGD()) == plain + "momentum=0.0, nesterov=False)"
    assert repr(mlp_fast.SGD(lazy=True)) == plain + "lazy=True, momentum=0.0, nesterov=False)"
