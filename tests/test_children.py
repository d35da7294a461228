"""Layers that hold layers."""

import copy
import pickle
import types

import numpy as np
import pytest
from helpers import assert_close, blobs, finite_differences

import mlp_fast

pytestmark = pytest.mark.filterwarnings("ignore::mlp_fast.FitWarning")

X, Y = blobs()


class Chain(mlp_fast.Layer):
    """Is given its layers."""

    def __init__(self, layers, skip=False):
        self.layers, self.skip = layers, skip

    def forward(self, x, training=False):
        y = x
        for layer in self.layers:
            y = layer.forward(y, training)
        return x + y if self.skip else y

    def backward(self, dy):
        dx = dy
        for layer in reversed(self.layers):
            dx = layer.backward(dx)
        return dy + dx if self.skip else dx


class Gated(mlp_fast.Layer):
    """Makes its layers, and has a parameter of its own."""

    def __init__(self, width):
        self.width, self.parts = width, {"dense": mlp_fast.Dense(width, width), "rest": (mlp_fast.Dropout(0.1),)}
        self.parameters["gain"] = np.ones(width)

    def forward(self, x, training=False):
        self.y = self.parts["rest"][0].forward(self.parts["dense"].forward(x, training), training)
        return self.y * self.parameters["gain"]

    def backward(self, dy):
        self.gradients["gain"] = (dy * self.y).sum(axis=0)
        return self.parts["dense"].backward(self.parts["rest"][0].backward(dy * self.parameters["gain"]))


def nested(nn, **options):
    inner = Chain([nn.Dense(6, 6), nn.BatchNorm(6), nn.Tanh(), nn.Dropout(0.2), Gated(6)], skip=True)
    layers = [nn.Dense(5, 6), Chain([nn.LayerNorm(6), inner]), nn.Dense(6, 3)]
    return nn.Network(layers, "cross_entropy", **{"seed": 0} | options)


def test_held_layers_train_as_they_do_in_the_open(nn):
    def layers():
        return [nn.Dense(5, 9, seed=1, init="he"), nn.BatchNorm(9), nn.ReLU(), nn.Dropout(0.2, seed=2)]

    held, flat = (
        nn.Network([*each, nn.Dense(9, 3, seed=3)], "cross_entropy", seed=0, dtype="float64")
        for each in ([*layers()[:1], Chain(layers()[1:3]), Chain([Chain(layers()[3:])])], layers())
    )
    for net in (held, flat):
        net.fit(X, Y, optimizer=nn.AdamW(0.02, l2=0.01, clip_norm=0.5), batch_size=32)
    assert_close(held.get_parameters(), flat.get_parameters(), "float64", 1e4)
    assert_close(held.forward(X), flat.forward(X), "float64", 1e4)


def test_their_gradient_is_that_of_a_prediction(nn):
    net = nested(nn, dtype="float64")
    net.fit(X, Y, epochs=2)
    scores, point, gradient = net.forward(X), net.get_parameters(), net.loss_and_gradient(X, Y)[1]
    np.testing.assert_array_equal(net.forward(X), scores)
    held = [each.ravel() for layer in net.program.layers.values() for each in layer.gradients.values()]
    np.testing.assert_array_equal(np.concatenate(held), gradient)
    expected = finite_differences(lambda x: net.forward(x)[:, 1].sum(), X[:4].astype(float))
    np.testing.assert_allclose(net.input_gradient(X[:4], 1), expected, atol=1e-7)
    expected = finite_differences(lambda values: net.set_parameters(values) or net.evaluate(X, Y), point)
    np.testing.assert_allclose(gradient, expected, atol=1e-7)


def test_one_seed_fixes_them_and_every_tensor_moves(nn):
    net, twin = nested(nn), nested(nn)
    before = [tensor.values.copy() for tensor in net.program.parameters]
    history = net.fit(X, Y, gradient_norms=True)
    assert history == twin.fit(X, Y, gradient_norms=True)
    assert list(history.gradient_norms) == ["0: Dense", "1: Chain", "2: Dense"]
    assert all((tensor.values != old).any() for tensor, old in zip(net.program.parameters, before, strict=True))
    assert "layers.1.layers.1.layers.4.parts.dense.weight" in [tensor.name for tensor in net.program.parameters]


@pytest.mark.parametrize("route", ["file", "pickle", "deepcopy"])
def test_they_are_stored_and_train_on(nn, dtype, route, tmp_path):
    net = nn.Network(nested(nn, seed=5).layers, "cross_entropy", seed=0, dtype=dtype)
    net.layers[1].layers[0].frozen = True
    net.fit(X, Y, epochs=2)
    net.save(tmp_path / "model")
    twin = {
        "file": lambda: nn.Network.load(tmp_path / "model", custom=[Chain, Gated]),
        "pickle": lambda: pickle.loads(pickle.dumps(net)),
        "deepcopy": lambda: copy.deepcopy(net),
    }[route]()
    np.testing.assert_array_equal(twin.forward(X), net.forward(X))
    assert twin.fit(X, Y, epochs=2) == net.fit(X, Y, epochs=2)
    assert (twin.layers[1].layers[0].weight == 1).all()


@pytest.mark.parametrize("early", [True, False])
def test_freezing_a_holder_freezes_all_that_it_holds(nn, early):
    block = Chain([Chain([nn.Dense(6, 6), nn.BatchNorm(6)])])
    block.frozen = early
    net = nn.Network([nn.Dense(5, 6), block, nn.Dense(6, 3)], "cross_entropy", seed=0)
    if not early:
        block.frozen = True
    tensors = net.program.ops[1].tensors.values()
    before = [tensor.values.copy() for tensor in tensors]
    net.fit(X, Y, epochs=1)
    assert all(np.array_equal(tensor.values, old) for tensor, old in zip(tensors, before, strict=True))
    block.frozen = False
    net.fit(X, Y, epochs=1)
    assert not any(np.array_equal(tensor.values, old) for tensor, old in zip(tensors, before, strict=True))


def test_layers_of_another_network_are_copied_with_their_holder(nn):
    old = nn.Network.from_sizes([5, 5, 5], seed=0)
    before, new = old.forward(X), nn.Network([Chain(old.layers), nn.Dense(5, 3)], "cross_entropy")
    assert_close(new.activations(X)[0], before, "float32")
    new.fit(X, Y)
    np.testing.assert_array_equal(old.forward(X), before)
    assert (new.activations(X)[0] != before).any()


class Remember(mlp_fast.Layer):
    def forward(self, x, training=False):
        self.x = x
        return x

    def backward(self, dy):
        return dy + self.dy


class AddBack(mlp_fast.Layer):
    def __init__(self, earlier):
        self.earlier = earlier

    def forward(self, x, training=False):
        return x + getattr(self.earlier, "x", 0)

    def backward(self, dy):
        self.earlier.dy = dy
        return dy


def test_a_reference_to_another_of_the_networks_layers_is_no_child(nn):
    start = Remember()
    net = nn.Network([nn.Dense(5, 4), start, nn.Dense(4, 4), nn.Tanh(), AddBack(start), nn.Dense(4, 1)], seed=0)
    assert len(net.program.layers) == 6
    for twin in (pickle.loads(pickle.dumps(net)), nn.Network(net.layers, seed=0)):
        assert twin.layers[4].earlier is twin.layers[1] is not start
        np.testing.assert_array_equal(twin.loss_and_gradient(X, Y)[1], net.loss_and_gradient(X, Y)[1])


class Hidden(Chain):
    def __init__(self, layers):
        self.box, self.skip = types.SimpleNamespace(layers=layers), False

    layers = property(lambda self: self.box.layers)


@pytest.mark.parametrize("way", ["hidden", "in the open too", "in two holders"])
def test_a_layer_that_would_not_be_trained_is_refused_unless_frozen(nn, way):
    dense = nn.Dense(5, 5)
    layers = {"hidden": [Hidden([dense])], "in the open too": [dense, Chain([dense])]}
    net = nn.Network([*layers.get(way, [Chain([dense]), Chain([dense])]), nn.Dense(5, 1)])
    before = net.get_parameters()
    with pytest.raises(ValueError, match="is not its child"):
        net.fit(X, Y)
    np.testing.assert_array_equal(net.get_parameters(), before)
    dense.frozen = True
    assert len(net.fit(X, Y, epochs=1)) == 1


def test_one_activation_in_two_places_is_refused(nn):
    tanh = nn.Tanh()
    net = nn.Network([nn.Dense(5, 5), Chain([tanh, nn.Dense(5, 5), tanh]), nn.Dense(5, 1)])
    with pytest.raises(ValueError, match="one Tanh is used in two places"):
        net.fit(X, Y)


def test_a_child_that_came_later_is_refused_until_the_network_is_rebuilt(nn, tmp_path):
    net = nested(nn)
    net.layers[1].layers[0] = Gated(6)
    for call in (lambda: net.fit(X, Y), lambda: net.save(tmp_path / "model"), lambda: pickle.dumps(net)):
        with pytest.raises(ValueError, match=r"layers\.1\.layers\.0, Gated\(width=6\), has been added"):
            call()
    rebuilt = nn.Network(net.layers, net.loss)
    np.testing.assert_array_equal(rebuilt.layers[0].weight, net.layers[0].weight)
    assert len(rebuilt.fit(X, Y, epochs=1)) == 1


@pytest.mark.parametrize("edit", [list.reverse, list.pop, lambda layers: layers.insert(0, mlp_fast.Tanh())])
def test_a_child_that_has_moved_or_gone_is_refused(nn, edit):
    net = nn.Network([nn.Dense(5, 5), Chain([nn.Dense(5, 5), nn.Dense(5, 5)]), nn.Dense(5, 1)])
    edit(net.layers[1].layers)
    with pytest.raises(ValueError, match="added, moved or removed"):
        pickle.dumps(net)


def between(nn, *layers):
    return nn.Network([nn.Dense(5, 5), *layers, nn.Dense(5, 3)], "cross_entropy", seed=0, dtype="float64")


def assert_right_gradient(net, repeats=1):
    x, y = np.tile(X, (repeats, 1)), np.tile(Y, repeats)
    gradient = net.loss_and_gradient(x, y)[1]
    expected = finite_differences(lambda values: net.set_parameters(values) or net.evaluate(x, y), net.get_parameters())
    np.testing.assert_allclose(gradient, expected, atol=1e-7)


class Optional(Chain):
    on = True

    def forward(self, x, training=False):
        return super().forward(x, training) if self.on else x

    def backward(self, dy):
        return super().backward(dy) if self.on else dy


def test_a_child_that_a_batch_skips_has_no_gradient(nn):
    net = between(nn, block := Optional([nn.Dense(5, 5), Gated(5)]))
    net.fit(X, Y, optimizer=nn.SGD(), epochs=1)
    block.on, before = False, block.layers[0].weight.copy()
    net.fit(X, Y, epochs=1)
    np.testing.assert_array_equal(block.layers[0].weight, before)
    assert_right_gradient(net)


class InPlace(Chain):
    def forward(self, x, training=False):
        x = x.copy()
        x += self.layers[0].forward(x, training)
        return x


@pytest.mark.parametrize("repeats", [1, 4])
@pytest.mark.parametrize("name", ["Dense", "BatchNorm"])
def test_a_holder_may_change_what_it_gave_a_child(nn, name, repeats):
    assert_right_gradient(between(nn, InPlace([getattr(nn, name)._example(5)], skip=True)), repeats)


@pytest.mark.parametrize("name", ["Tanh", "Dropout"])
def test_a_layer_without_weights_may_stand_both_in_the_open_and_in_a_holder(nn, name):
    layer = getattr(nn, name)()
    assert_right_gradient(between(nn, layer, Chain([nn.Dense(5, 5), layer])))


def test_a_dropout_that_came_later_is_off_for_a_gradient(nn):
    net = between(nn, block := Chain([nn.Dense(5, 5)]))
    block.layers.append(nn.Dropout())
    assert_right_gradient(net)


class Forked(Chain):
    def backward(self, dy):
        return super().backward(dy / 2) + super().backward(dy / 2)


def test_a_second_backward_that_would_overwrite_a_gradient_is_refused(nn):
    gated = Gated(5)
    gated.parts["dense"].frozen = True
    for blocks in ([Forked([nn.Dense(5, 5)])], [Chain([gated, gated])], [Chain([gated]), Chain([gated])]):
        with pytest.raises(ValueError, match="called twice for a batch"):
            between(nn, *blocks).fit(X, Y)
    assert_right_gradient(between(nn, Forked([nn.Tanh()])))


def test_a_copy_of_a_frozen_holder_thaws_with_its_children(nn):
    block = between(nn, Chain([Chain([nn.Dense(5, 5)])])).layers[1]
    block.frozen = True
    thawed = copy.deepcopy(block)
    thawed.frozen = False
    assert not any(layer.frozen for layer in between(nn, thawed).program.layers.values())


class Starred(Chain):
    def __init__(self, *layers):
        super().__init__(layers)


class Projection(Chain):
    def __init__(self):
        super().__init__([])
        self.matrix = np.random.default_rng().normal(size=(5, 5))

    def forward(self, x, training=False):
        return x @ self.matrix


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda nn: Starred(nn.Dense(5, 5)), "would not load"),
        (lambda nn: Starred(nn.Tanh()), "would predict something else"),
        (lambda nn: Projection(), "would predict something else"),
    ],
)
def test_a_file_that_would_not_give_the_network_back_is_not_written(nn, make, message, tmp_path):
    (path := tmp_path / "model").write_text("earlier")
    with pytest.raises(TypeError, match=message):
        between(nn, make(nn)).save(path)
    assert path.read_text() == "earlier"


class Noisy(mlp_fast.Layer):
    def forward(self, x, training=False):
        return x + np.random.default_rng().normal(size=x.shape)


class Scaled(mlp_fast.Dense):
    def __init__(self, *widths, scale=1.0, **options):
        super().__init__(*widths, **options)
        self.scale = scale

    def forward(self, x, training=False):
        return self.scale * super().forward(x, training)


def test_a_layer_that_draws_noise_and_a_dense_with_more_arguments_are_saved(nn, tmp_path):
    between(nn, Noisy(), Scaled(5, 5, scale=0.25)).save(tmp_path / "model")
    assert nn.Network.load(tmp_path / "model", custom=[Noisy, Scaled]).layers[2].scale == 0.25
