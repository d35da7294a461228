"""What users bring from other libraries gives the right result, or an error that names the fix."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import assert_close, blobs, classifier
from scipy import sparse

import mlp_fast
from mlp_fast import export, search
from mlp_fast.sklearn import MLPClassifier

X, Y = blobs(400)
FRAME = pd.DataFrame(X, columns=list("edcba"))
SORTED = FRAME.sort_index(axis=1)
BATCHES = list(zip(np.split(X, 20), np.split(Y, 20), strict=True))


@pytest.mark.parametrize("loss", ["binary_cross_entropy", "cross_entropy"])
def test_a_last_sigmoid_before_a_loss_for_classes_is_refused(nn, loss):
    with pytest.raises(ValueError, match="drop the last Sigmoid"):
        nn.Network([nn.Dense(5, 2), nn.Sigmoid()], loss)


@pytest.mark.parametrize("given", ["cross_entropy", mlp_fast.MSE(), [mlp_fast.MSE()]])
def test_a_loss_in_the_place_of_the_activation(nn, given):
    with pytest.raises(TypeError, match="pass it as loss="):
        nn.Network.from_sizes([5, 4, 3], given)


@pytest.mark.parametrize(
    "rate", [mlp_fast.CosineDecay(0.01, 2), mlp_fast.OneCycle(0.01, 2), lambda epoch: max(0, 0.02 - 0.01 * epoch)]
)
def test_a_fit_after_the_rate_has_run_out_is_refused(nn, rate):
    net = classifier(nn)
    net.fit(X, Y, optimizer=nn.Adam(rate), epochs=2)
    before = net.get_parameters()
    with pytest.raises(ValueError, match="Pass a new optimizer="):
        net.fit(X, Y)
    np.testing.assert_array_equal(net.get_parameters(), before)
    assert net.fit(X, Y, optimizer=nn.Adam(rate), epochs=2).learning_rate[-1] > 0


def test_a_warm_up_learns_on_an_iterator_and_in_single_steps(nn):
    net, schedule = classifier(nn), nn.CosineDecay(0.02, 1, warmup=0.1)
    net.fit(iter(5 * BATCHES), epochs=1, optimizer=nn.Adam(schedule))
    assert np.mean(net.predict(X) == Y) > 0.9
    net, optimizer = classifier(nn), nn.Adam(nn.CosineDecay(0.02, 9, warmup=2))
    rates = [net.fit(X, Y, epochs=1, batch_size=None, optimizer=optimizer).learning_rate for _ in range(3)]
    assert rates == [[0], [pytest.approx(0.01)], [0.02]]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_stream_warns_of_a_fit_no_better_than_a_constant(nn, form):
    by_class = [(form(X[label == Y]), Y[label == Y]) for label in range(3)]
    with pytest.warns(nn.FitWarning, match="constant"):
        classifier(nn).fit([(x * 99, y) for x, y in by_class], optimizer=nn.SGD(1e-9), epochs=20)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_columns_are_matched_by_name(nn, library, tmp_path):
    net, plain = classifier(nn), classifier(nn)
    other = library(SORTED.assign(note="extra").to_dict("list"))
    history = net.fit(library(FRAME.to_dict("list")), Y, validation=(other, Y), epochs=2)
    assert history == plain.fit(X, Y, validation=(X, Y), epochs=2)
    assert net.fit([(other, Y)], epochs=1) == plain.fit([(X, Y)], epochs=1)
    net.save(tmp_path / "model")
    for twin in (net, nn.Network.load(tmp_path / "model"), pickle.loads(pickle.dumps(net))):
        assert twin.input_names == tuple("edcba")
        np.testing.assert_array_equal(twin.forward(other), plain.forward(X))
    assert net.evaluate(other, Y) == plain.evaluate(X, Y)
    np.testing.assert_array_equal(net.activations(other)[0], plain.activations(X)[0])
    np.testing.assert_array_equal(net.input_gradient(other, 0)[:, :5], plain.input_gradient(X, 0)[:, ::-1])
    assert_close(net.forward(SORTED.iloc[3]), plain.forward(X[3]), "float32")


def test_missing_and_numbered_columns(nn):
    net = classifier(nn)
    with pytest.raises(ValueError, match="rows"):
        net.fit(SORTED, Y[:9])
    assert net.input_names is None
    net.fit([(FRAME, Y)])
    with pytest.raises(ValueError, match="lacks columns that training had: 'a'"):
        net.predict(FRAME.rename(columns={"a": "A"}))
    np.testing.assert_array_equal(net.forward(pd.DataFrame(X)), net.forward(X))
    net.input_names = None
    net.fit(pd.DataFrame(X), Y)
    np.testing.assert_array_equal(net.forward(pd.DataFrame(X).iloc[:, ::-1]), net.forward(X))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_names_reach_the_networks_of_searches_and_estimators():
    from sklearn import neural_network

    result = search.grid_search(FRAME, Y, {"learning_rate": [0.02]}, loss="cross_entropy", validation=(SORTED, Y))
    assert result.best_score > 0.9
    ours, theirs = (kind(max_iter=2).fit(FRAME, Y) for kind in (MLPClassifier, neural_network.MLPClassifier))
    for net in (result.best_network, ours.network_, export.from_sklearn(theirs)):
        np.testing.assert_array_equal(net.forward(SORTED), net.forward(X))


def test_pandas_rows_in_two_orders_are_refused(nn):
    labels, shuffled = pd.Series(Y), FRAME.sample(frac=1, random_state=0)
    for call in (
        lambda: classifier(nn).fit(shuffled, labels),
        lambda: classifier(nn).evaluate(FRAME, Y, sample_weight=shuffled.a.abs()),
        lambda: search.grid_search(shuffled, labels, {}, loss="cross_entropy"),
    ):
        with pytest.raises(ValueError, match="same labels in another order"):
            call()
    assert classifier(nn).evaluate(FRAME.set_axis(range(9, 409)), labels) == classifier(nn).evaluate(X, Y)


ASSIGNMENTS = {
    "update": lambda layer, new: layer.parameters.update(weight=new),
    "or": lambda layer, new: layer.parameters.__ior__({"weight": new}),
    "dict": lambda layer, new: setattr(layer, "parameters", {"weight": new, "bias": layer.bias.copy()}),
}


@pytest.mark.parametrize("assign", ASSIGNMENTS.values(), ids=ASSIGNMENTS)
def test_no_assignment_detaches_a_weight(nn, assign):
    net, twin = classifier(nn), classifier(nn)
    twin.layers[0].weight = new = net.layers[0].weight / 2
    assign(net.layers[0], new)
    assert net.fit(X, Y) == twin.fit(X, Y)
    np.testing.assert_array_equal(copy.deepcopy(net).forward(X), twin.forward(X))


@pytest.mark.parametrize(
    "change",
    [
        lambda arrays: arrays.pop("bias"),
        lambda arrays: arrays.popitem(),
        lambda arrays: arrays.clear(),
        lambda arrays: arrays.setdefault("gain", [1]),
    ],
)
def test_a_networks_arrays_cannot_be_added_or_removed(nn, change):
    with pytest.raises(ValueError, match=r"fixed as \['weight', 'bias'\]"):
        change(classifier(nn).layers[0].parameters)


class Gain(mlp_fast.Layer):
    """Holds its arrays as attributes too, and sets its gradient in the way that it is told."""

    def __init__(self, way):
        self.way, self.gain, self.slope = way, np.ones(5), np.zeros(5)
        self.parameters, self.gradients = {"gain": self.gain}, {"gain": self.slope}

    def forward(self, x, training=False):
        self.x = x
        return x * self.gain

    def backward(self, dy):
        slope = (dy * self.x).sum(axis=0)
        if self.way == "dict":
            self.gradients = {"gain": slope}
        elif self.way == "update":
            self.gradients.update(gain=slope)
        else:
            (self.slope if self.way == "attribute" else self.gradients["gain"])[:] = slope
        return dy * self.gain


@pytest.mark.parametrize("way", ["dict", "update", "in place", "attribute"])
def test_a_custom_layer_trains_however_it_holds_its_arrays(nn, way, tmp_path):
    net = nn.Network([Gain(way), nn.Dense(5, 5, init=lambda _, shape: np.eye(5))], dtype="float64")
    net.layers[1].frozen = True
    net.save(tmp_path / "model")
    for twin in (copy.deepcopy(net), nn.Network.load(tmp_path / "model", custom=[Gain]), net):
        twin.layers[0].gain = np.full(5, 2)
        twin.fit(X, 3 * X, optimizer=nn.SGD(0.05), epochs=20)
        np.testing.assert_allclose([twin.layers[0].gain, twin.get_parameters()[:5]], 3, atol=0.01)


@pytest.mark.parametrize("middle", ["ReLU", "BatchNorm"])
def test_a_layers_gradients_are_the_gradient_or_nothing(nn, middle):
    layers = [nn.Dense(5, 900), nn.ReLU() if middle == "ReLU" else nn.BatchNorm(900), nn.Dense(900, 3)]
    net = nn.Network(layers, "cross_entropy", seed=0)
    for spoil in (lambda: net.fit(X, Y, epochs=1), lambda: net.input_gradient(X, 0)):
        gradient = net.loss_and_gradient(X, Y)[1]
        held = [array.ravel() for layer in net.layers for array in layer.gradients.values()]
        np.testing.assert_array_equal(np.concatenate(held), gradient)
        spoil()
        assert [layer.gradients for layer in net.layers] == [{}] * 3
    layer = net.layers[0]
    layer.backward(np.ones_like(layer.forward(X, training=True)))
    np.testing.assert_array_equal(layer.gradients["bias"], len(X))
