"""Users' own layers, losses and optimizers."""

import pickle

import numpy as np
import pytest
from helpers import assert_close, blobs, classifier, finite_differences
from scipy import sparse

import mlp_fast

pytestmark = pytest.mark.filterwarnings("ignore::mlp_fast.FitWarning")

X, Y = blobs()


class Gate(mlp_fast.Layer):
    """Halves the width: a * b * gain."""

    def __init__(self, width):
        self.width = width
        self.parameters["gain"] = np.ones(width)

    def forward(self, x, training=False):
        a, b = np.hsplit(x, 2)
        if training:
            self.a, self.b = a, b
        return a * b * self.parameters["gain"]

    def backward(self, dy):
        self.gradients["gain"] = (dy * self.a * self.b).sum(axis=0)
        return np.hstack([dy * self.b * self.parameters["gain"], dy * self.a * self.parameters["gain"]])


class Square(mlp_fast.Loss):
    def evaluate(self, scores, targets):
        return ((scores - targets) ** 2).sum(axis=1) / 2, scores - targets


class Heavy(mlp_fast.Optimizer):
    n_moments = 1

    def update(self, parameters, gradient, moments, rate, step):
        moments[0][:] = 0.9 * moments[0] + gradient
        parameters -= rate * moments[0]


def gated(nn, loss="mse"):
    return nn.Network(
        [nn.Dense(5, 8), nn.Tanh(), Gate(4), nn.Dropout(0.1), nn.Dense(4, 1)], loss, dtype="float64", seed=0
    )


def halving(epoch):
    return 0.01 / 2**epoch


def test_a_custom_layer_has_the_right_gradient_and_learns(nn):
    net = gated(nn)
    point, gradient = net.get_parameters(), net.loss_and_gradient(X, Y)[1]
    expected = finite_differences(lambda values: net.set_parameters(values) or net.evaluate(X, Y), point)
    np.testing.assert_allclose(gradient, expected, atol=1e-7)
    history = net.fit(X, Y, optimizer=nn.Adam(0.02), epochs=40)
    assert history.loss[-1] < history.loss[0] / 4
    assert (net.layers[2].parameters["gain"] != 1).all()


def test_built_in_layers_around_it_stay_compiled(monkeypatch):
    for name in ("Dense", "Tanh"):
        monkeypatch.setattr(getattr(mlp_fast.reference, name), "_forward", None)
    net = gated(mlp_fast)
    assert np.isfinite(net.fit(X, Y, epochs=1).loss).all()
    assert [line.split()[-1] for line in repr(net).splitlines()[1:]] == ["fused"] * 2 + ["Python"] + ["fused"] * 2
    runs = net.plan(X, Y).runs
    assert [(run.positions, bool(run.calls)) for run in runs] == [
        (range(2), True),
        (range(2, 3), False),
        (range(3, 5), True),
    ]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("loss", "own_optimizer"), [(Square(), False), ("mse", True), (Square(), True)])
def test_custom_losses_and_optimizers_match_their_built_in_twins(nn, loss, own_optimizer, form):
    extras = {"l2": 0.1, "clip_norm": 1.0}
    net, twin = (nn.Network.from_sizes([5, 9, 1], loss=each, dropout=0.2, seed=0) for each in (loss, "mse"))
    history = net.fit(form(X), Y, optimizer=Heavy(0.01, **extras) if own_optimizer else nn.SGD(0.01, 0.9, **extras))
    assert_close(history.loss, twin.fit(X, Y, optimizer=nn.SGD(0.01, 0.9, **extras)).loss, "float32")
    assert_close(net.predict(X), twin.predict(X), "float32")


def test_overrides_in_subclasses_are_not_skipped(nn):
    class Flipped(nn.ReLU):
        def forward(self, x, training=False):
            return -super().forward(x, training)

    class Capped(nn.ReLU):
        def value(self, x):
            return np.clip(x, 0, 1)

    class Stuck(nn.Dense):
        def backward(self, dy):
            return super().backward(0 * dy)

    class Idle(nn.Adam):
        def update(self, *arguments):
            pass

    class Doubled(nn.MSE):
        def evaluate(self, scores, targets):
            return tuple(2 * part for part in super().evaluate(scores, targets))

    assert nn.Network([nn.Dense(5, 3), Flipped()], seed=0).forward(X).min() < 0
    assert nn.Network([nn.Dense(5, 3), Capped()], seed=0).forward(X).max() == 1
    assert not nn.Network([Stuck(5, 1)]).loss_and_gradient(X, Y)[1].any()
    doubled, plain = (nn.Network([nn.Dense(5, 1)], loss, seed=0).evaluate(X, Y) for loss in (Doubled(), "mse"))
    assert doubled == pytest.approx(2 * plain)
    net = classifier(nn)
    net.fit(X, Y, optimizer=Idle(), epochs=1)
    np.testing.assert_array_equal(net.get_parameters(), classifier(nn).get_parameters())


def test_a_loss_of_the_wrong_shape_is_named(nn):
    class Mean(nn.Loss):
        def evaluate(self, scores, targets):
            return (scores - targets).mean(), scores - targets

    with pytest.raises(ValueError, match="a loss for each row"):
        gated(nn, Mean()).fit(X, Y)


def test_custom_parts_are_loaded_only_when_named(nn, tmp_path):
    net, path = gated(nn, Square()), tmp_path / "model"
    net.fit(X, Y, optimizer=Heavy(halving), epochs=2)
    net.save(path)
    with pytest.raises(ValueError, match=r"custom=\[Gate\]"):
        nn.Network.load(path)
    for_serving = nn.Network.load(path, custom=[Gate, Square, Heavy])
    np.testing.assert_array_equal(for_serving.predict(X), net.predict(X))
    with pytest.raises(ValueError, match="used halving"):
        for_serving.fit(X, Y)
    whole = nn.Network.load(path, custom=[Gate, Square, Heavy, halving])
    assert whole.fit(X, Y, epochs=2) == net.fit(X, Y, epochs=2)


class RowNormalised(mlp_fast.Optimizer):
    """Keeps one number for each row of a matrix."""

    def initial_state(self, parameters):
        return {each.name: np.zeros(each.shape[:1]) for each in parameters if each.role == "weight"}

    def update_tensors(self, parameters, state, rate, step):
        for each in parameters:
            if each.role == "weight":
                state[each.name] += (each.gradient**2).sum(axis=1)
                each.values[:] -= rate * each.gradient / np.sqrt(state[each.name] + 1e-8)[:, None]
            else:
                each.values[:] -= rate * each.gradient


def test_an_optimizer_sees_matrices_and_its_own_state_is_saved(nn, tmp_path):
    net = classifier(nn, [5, 12, 4, 3], dtype="float64")
    net.layers[2].frozen = True
    net.loss_and_gradient(X, Y)
    first, middle = net.layers[0], net.layers[2].weight.copy()
    gradient = first.gradients["weight"] + 0.1 * first.weight
    expected = first.weight - 0.05 * gradient / np.sqrt((gradient**2).sum(axis=1, keepdims=True) + 1e-8)
    net.fit(X, Y, optimizer=RowNormalised(0.05, l2=0.1), epochs=1, batch_size=None)
    assert_close(first.weight, expected, "float64")
    np.testing.assert_array_equal(net.layers[2].weight, middle)
    net.save(tmp_path / "model")
    twins = nn.Network.load(tmp_path / "model", custom=[RowNormalised]), pickle.loads(pickle.dumps(net))
    history = net.fit(X, Y, epochs=2)
    assert [twin.fit(X, Y, epochs=2) for twin in twins] == [history] * 2


def test_a_lone_layer_answers_any_number_of_gradients_for_one_input(nn, rng):
    layer, x = nn.Dense(30, 20, seed=0), rng.normal(size=(50, 30))
    layer.forward(x, training=True)
    for dy in rng.normal(size=(3, 50, 20)):
        assert_close(layer.backward(dy), dy @ layer.weight, "float32")
        assert_close(layer.gradients["weight"], dy.T @ x, "float32")


@pytest.mark.parametrize("wrong", ["forward", "backward"])
def test_a_layer_that_gives_a_wrong_shape_in_training_is_an_error(nn, wrong):
    class Narrow(nn.Layer):
        def forward(self, x, training=False):
            return x[:, 1:] if training and wrong == "forward" else x

        def backward(self, dy):
            return dy[:, 1:]

    with pytest.raises(ValueError, match="has 3 columns" if wrong == "forward" else "dy must have the shape"):
        nn.Network([nn.Dense(5, 4), Narrow(), nn.Dense(4, 1)]).fit(X, Y)


class Averaging(mlp_fast.Optimizer):
    """Hides settings behind **options, and has a state that grows."""

    def __init__(self, key="history", **options):
        super().__init__(**options)
        self.key = key

    def initial_state(self, parameters):
        return {self.key: np.zeros(0, ">f8")}

    def update_tensors(self, parameters, state, rate, step):
        state[self.key] = np.append(state[self.key], np.abs(parameters.gradient).max()).astype(">f8")
        parameters.values[:] -= rate * parameters.gradient / state[self.key].mean()


def test_all_of_an_optimizers_settings_and_state_are_stored(nn, tmp_path):
    net = classifier(nn)
    net.fit(X, Y, optimizer=Averaging(learning_rate=nn.ExponentialDecay(0.1, 0.9), clip_norm=0.1, l2=0.1), epochs=2)
    net.save(tmp_path / "model")
    twin = nn.Network.load(tmp_path / "model", custom=[Averaging])
    assert twin.fit(X, Y, epochs=2) == net.fit(X, Y, epochs=2)
    net.fit(X, Y, optimizer=Averaging(0), epochs=1)
    with pytest.raises(TypeError, match=r"state\[0\].*named by text"):
        net.save(tmp_path / "model")
