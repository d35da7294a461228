import numpy as np
import pandas as pd
import pytest
from export_helpers import X, ids_for, trained, with_blocks, with_ids
from scipy import sparse

import mlp_fast
from mlp_fast import export
from mlp_fast._layers.built_in import LAYERS


def by_differences(function, x, steps=1e-6):
    steps = steps * np.ones(x.shape[1])
    return np.stack([function(x + each) - function(x - each) for each in np.diag(steps)], axis=-1) / (2 * steps)


class Doubling(mlp_fast.Layer):
    def forward(self, x, training=False):
        return 2 * x

    def backward(self, dy):
        dy *= 2
        return dy


@pytest.mark.parametrize("name", [name for name in LAYERS if name != "Embedding"])
def test_it_agrees_with_finite_differences_through_every_layer(nn, name, rng):
    layer = getattr(nn, name)._example(4)
    width = nn.Network([nn.Dense(3, 4), layer]).widths[-1]
    net = nn.Network([nn.Dense(3, 4), layer, nn.Dense(width, 2)], dtype="float64", seed=0)
    x = rng.normal(size=(7, 3))
    np.testing.assert_allclose(net.jacobian(x), by_differences(net.forward, x), atol=1e-7)


def test_a_layer_of_ones_own_may_overwrite_its_gradient(nn, rng):
    net, x = nn.Network([nn.Dense(3, 2), Doubling()], seed=0), rng.normal(size=(4, 3))
    for _ in range(2):
        np.testing.assert_allclose(net.jacobian(x), [2 * net.layers[0].weight] * 4, rtol=1e-6)


@pytest.mark.pytorch
@pytest.mark.parametrize("build", [with_blocks, lambda nn, dtype: trained(nn, "gelu", dtype)])
def test_it_agrees_with_pytorch(nn, dtype, build):
    torch = pytest.importorskip("torch")
    net, x = build(nn, dtype), X[:9].astype(dtype)
    model = export.to_pytorch(net)
    expected = torch.autograd.functional.jacobian(lambda rows: model(rows).sum(0), torch.from_numpy(x))
    assert net.jacobian(x).dtype == dtype
    np.testing.assert_allclose(net.jacobian(x), expected.transpose(0, 1), atol=1000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("outputs", [1, 3, 70])
def test_many_blocks_give_each_outputs_gradient(nn, outputs, rng, monkeypatch):
    monkeypatch.setattr("mlp_fast._data.arrays.BLOCK_VALUES", 1)
    net, x = nn.Network.from_sizes([4, 8, outputs], "tanh", seed=0), rng.normal(size=(150, 4))
    expected = np.stack([net.input_gradient(x, each) for each in range(outputs)], axis=1)
    np.testing.assert_allclose(net.jacobian(x), expected, atol=1e-6)
    x[140, 2] = np.nan
    with pytest.raises(ValueError, match=r"x\[140, 2\] is nan"):
        net.jacobian(x)


def test_shapes_follow_those_of_forward(nn):
    net = nn.Network.from_sizes([2, 8, 3], seed=0)
    np.testing.assert_array_equal(net.jacobian([1, 2]), net.jacobian([[1, 2]])[0])
    assert net.jacobian(np.zeros((0, 2))).shape == (0, 3, 2)
    assert nn.Network.from_sizes([1, 8, 1]).jacobian([1, 2, 3]).shape == (3, 1, 1)


def test_the_last_axis_follows_a_frames_columns(nn, rng):
    net, frame = nn.Network.from_sizes([2, 8, 3], seed=0), pd.DataFrame(rng.normal(size=(5, 2)), columns=["a", "b"])
    net.input_names = ["a", "b"]
    found = net.jacobian(frame.assign(other="text")[["b", "other", "a"]])
    np.testing.assert_array_equal(found[..., [2, 0]], net.jacobian(frame.to_numpy()))
    assert not found[..., 1].any()


def test_ids_get_zeros(nn):
    net, x = with_ids(nn, [3, 1], 5, "float32"), ids_for([3, 1], 5, "float64")
    found = net.jacobian(x)
    np.testing.assert_allclose(found[..., [0, 2, 4]], [net.layers[1].weight[:, 4:]] * len(x), rtol=1e-6)
    assert not found[..., [1, 3]].any()
    with pytest.raises(ValueError, match=r"x\[0, 3\] is 0.5, which is not an id"):
        net.jacobian(x + 0.5)


def test_bad_input_is_refused(nn):
    net = nn.Network.from_sizes([2, 3])
    with pytest.raises(ValueError, match="3 columns"):
        net.jacobian(np.ones((4, 3)))
    with pytest.raises(TypeError, match="cannot be sparse"):
        net.jacobian(sparse.eye_array(2))
