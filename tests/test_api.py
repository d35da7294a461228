import gc
import inspect
import re
import weakref

import numpy as np
import pytest
from helpers import BOTH, ROOT, blobs, classifier, run_python

import mlp_fast
from mlp_fast import reference


def public_methods(kind):
    return {
        name: inspect.signature(member)
        for name, member in inspect.getmembers(kind, inspect.isroutine)
        if not name.startswith("_") and not inspect.ismethoddescriptor(member)
    }


def test_both_namespaces_export_the_same_names():
    assert set(mlp_fast.__all__) - set(reference.__all__) == {"info", "reference", "__version__"}
    assert set(reference.__all__) <= set(mlp_fast.__all__)


@pytest.mark.parametrize("name", [name for name in reference.__all__ if not name.endswith(("Error", "Warning"))])
def test_signatures_and_docstrings_are_equal(name):
    fast, plain = getattr(mlp_fast, name), getattr(reference, name)
    assert inspect.signature(fast) == inspect.signature(plain)
    assert public_methods(fast) == public_methods(plain)
    assert fast.__doc__ == plain.__doc__


def test_one_seed_gives_one_network():
    first, second, other = (
        classifier(nn, seed=seed).get_parameters() for nn, seed in zip(BOTH * 2, (7, 7, 8), strict=False)
    )
    np.testing.assert_array_equal(first, second)
    assert (first != other).any()
    assert (classifier(mlp_fast, seed=None).get_parameters() != classifier(mlp_fast, seed=None).get_parameters()).any()


def test_parameters_are_weight_then_bias(nn):
    net = nn.Network([nn.Dense(2, 3), nn.ReLU(), nn.Dense(3, 1)])
    net.set_parameters(np.arange(13))
    assert net.layers[0].weight.tolist() == [[0, 1], [2, 3], [4, 5]]
    assert net.layers[0].bias.tolist() == [6, 7, 8]
    assert net.forward([1, -8]).tolist() == [12]
    assert net.forward([[1, 1]]).tolist() == [[9 * 7 + 10 * 12 + 11 * 17 + 12]]
    net.get_parameters()[:] = 0
    assert net.get_parameters().tolist() == list(range(13))


def test_edits_of_a_weight_take_effect(nn):
    layer, x = nn.Dense(2, 1, seed=0), np.ones((40, 2), np.float32)
    layer.forward(x)
    layer.weight[:] = 2
    assert (layer.forward(x) == 4).all()
    net = nn.Network([layer])
    assert (net.forward(x) == 4).all()
    layer.weight *= 2
    layer.bias = [1]
    assert (net.forward(x) == 9).all()
    assert (layer.forward(x) == 9).all()
    with pytest.raises(ValueError, match=r"weight must have shape \(1, 2\)"):
        layer.weight = [1, 2]


def test_a_lone_dense_layer(nn, dtype):
    layer = nn.Dense(2, 3, dtype=dtype)
    layer.weight, layer.bias = [[1, 2], [3, 4], [5, 6]], [1, 0, -1]
    with pytest.raises(RuntimeError, match="before backward"):
        layer.backward([1, 1, 1])
    y = layer.forward([1, -1], training=True)
    assert (y.tolist(), y.dtype) == ([0, -1, -2], dtype)
    assert layer.backward([1, 0, 2]).tolist() == [11, 14]
    assert layer.gradients["weight"].tolist() == [[1, -1], [0, 0], [2, -2]]
    assert layer.gradients["bias"].tolist() == [1, 0, 2]
    with pytest.raises(ValueError, match="dy must have the shape"):
        layer.backward([1, 1])
    assert layer.backward(layer.forward(np.zeros((0, 2)), training=True)).shape == (0, 2)
    assert not layer.gradients["weight"].any()


@pytest.mark.parametrize(
    ("activation", "init", "variance"),
    [
        ("relu", None, 2 / 300),
        ("tanh", None, 2 / 400),
        ("sigmoid", None, 2 / 400),
        ("selu", None, 1 / 300),
        ("relu", "glorot_normal", 2 / 400),
        ("tanh", "he", 2 / 300),
        ("relu", "orthogonal", 1 / 300),
        ("relu", "zeros", 0),
        ("relu", lambda rng, shape: rng.normal(0, 3, shape), 9),
    ],
)
def test_initial_weights(nn, activation, init, variance):
    first = nn.Network.from_sizes([300, 100, 2], activation, init=init, seed=0).layers[0]
    assert first.weight.var() == pytest.approx(variance, rel=0.03)
    assert not first.bias.any()


def test_layers_of_another_network_are_copied(nn):
    x, y = blobs()
    old = classifier(nn)
    before = old.get_parameters()
    new = nn.Network([*old.layers[:2], nn.Dense(12, 3)], "cross_entropy")
    np.testing.assert_array_equal(new.layers[0].weight, old.layers[0].weight)
    new.fit(x, y, optimizer=nn.Adam(0.05))
    np.testing.assert_array_equal(old.get_parameters(), before)


def test_one_activation_object_may_be_used_twice(nn):
    x, y = blobs()
    tanh = nn.Tanh()
    net = nn.Network([nn.Dense(5, 4), tanh, nn.Dense(4, 4), tanh, nn.Dense(4, 3)], "cross_entropy", seed=0)
    expected = classifier(nn, [5, 4, 4, 3], activation="tanh").loss_and_gradient(x, y)[1]
    np.testing.assert_array_equal(net.loss_and_gradient(x, y)[1], expected)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda nn: nn.Network([]), ValueError, "at least one layer"),
        (lambda nn: nn.Network([nn.ReLU()]), ValueError, "fixes its width"),
        (lambda nn: nn.Network([nn.Dense(2, 3), nn.ReLU]), TypeError, r"layers\[1\] must be a layer"),
        (lambda nn: nn.Network([nn.Dense(2, 3), nn.Dense(4, 1)]), ValueError, "takes 4 inputs but is given 3"),
        (lambda nn: nn.Network([nn.Dense(2, 2)] * 2), ValueError, "appears twice"),
        (lambda nn: nn.Network([nn.Dense(2, 1)], "hinge"), ValueError, "unknown loss 'hinge'"),
        (lambda nn: nn.Network([nn.Dense(2, 1)], "cross_entropy"), ValueError, "binary_cross_entropy"),
        (lambda nn: nn.Network([nn.Dense(2, 3)], "gaussian"), ValueError, "two outputs"),
        (lambda nn: nn.Network([nn.Dense(2, 1)], dtype="float16"), ValueError, "float32 or float64"),
        (lambda nn: nn.Network([nn.Dense(2, 1)], n_threads=0), ValueError, "n_threads"),
        (lambda nn: nn.Network.from_sizes([2]), ValueError, "sizes"),
        (lambda nn: nn.Network.from_sizes([2, 1], "swish"), ValueError, "unknown activation"),
        (lambda nn: nn.Network.from_sizes([2, 3, 1], ["relu"] * 2), ValueError, "1 hidden"),
        (lambda nn: nn.Network.from_sizes([2, 1]).predict_proba([1, 2]), TypeError, "classification loss"),
        (lambda nn: nn.Dense(0, 1), ValueError, "inputs must be at least 1"),
        (lambda nn: nn.Dense(2.5, 1), TypeError, "integer"),
        (lambda nn: nn.Dropout(1), ValueError, "rate"),
        (lambda nn: nn.Adam(-1), ValueError, "learning_rate"),
        (lambda nn: nn.Adam(beta2=1), ValueError, "beta2"),
        (lambda nn: nn.SGD(nesterov=True), ValueError, "momentum"),
        (lambda nn: nn.Quantile([0.5, 1]), ValueError, "quantile"),
        (lambda nn: nn.CosineDecay(0.1, 5, warmup=5), ValueError, "warmup"),
    ],
)
def test_mistakes_are_named(nn, build, error, message):
    with pytest.raises(error, match=message):
        build(nn)


def test_predictions_follow_the_loss(nn):
    def net(loss, scores):
        built = nn.Network([nn.Dense(2, len(scores), init="zeros")], loss)
        built.layers[0].bias = scores
        return built

    x = np.zeros((1, 2))
    assert net("cross_entropy", [1, 3, 3]).predict(x).tolist() == [1]
    assert net("cross_entropy", [1, 3, 3]).predict(x[0]) == 1
    assert net("cross_entropy", [0, np.log(3)]).predict_proba(x)[0] == pytest.approx([0.25, 0.75])
    assert net("binary_cross_entropy", [np.log(3)]).predict_proba(x)[0] == pytest.approx([0.25, 0.75])
    assert net("binary_cross_entropy", [2]).predict(x).tolist() == [1]
    assert net("binary_cross_entropy", [2, -1, 1]).predict(x).tolist() == [[1, 0, 1]]
    assert net("poisson", [np.log(3)]).predict(x) == pytest.approx([3])
    assert net("gaussian", [1, 2, 3, 4]).predict(x).tolist() == [[1, 2]]
    assert net("mse", [5]).predict(x).tolist() == [5]
    assert net("mse", [1, 2]).evaluate(x, [[0, 0]]) == 2.5


def test_hidden_activations(nn):
    net, x = classifier(nn, dropout=0.5), blobs()[0]
    hidden = net.activations(x)
    assert [each.shape[1] for each in hidden] == [12, 12, 12, 3]
    np.testing.assert_allclose(hidden[2], np.maximum(x @ net.layers[0].weight.T, 0), atol=1e-5)
    np.testing.assert_allclose(hidden[3], net.forward(x), atol=1e-5)


def test_dropout_drops_independently_at_its_rate(nn):
    layer, ones = nn.Dropout(0.25, seed=1), np.ones((400, 300))
    first, second = layer.forward(ones, training=True), layer.forward(ones, training=True)
    assert np.unique(first).tolist() == [0, pytest.approx(4 / 3)]
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.005)
    for a, b in [(first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])]:
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.01
    assert (layer.forward(ones) == 1).all()


def test_repr_shows_shapes_counts_and_routes():
    net = mlp_fast.Network([mlp_fast.Dense(100, 30), mlp_fast.BatchNorm(30)])
    net.layers[0].frozen = True
    assert "3,090 parameters, float32" in repr(net)
    assert re.search(r"100 -> 30 +3,030 +compiled, fused, frozen\n.*30 -> 30 +60 +compiled, fused$", repr(net))
    assert repr(classifier(mlp_fast)).count("fused") == 3
    assert "compiled" not in repr(classifier(reference))


def test_the_instruction_set_can_be_forced():
    assert run_python("import mlp_fast; print(mlp_fast.info()['isa'])", MLP_FAST_ISA="portable") == "portable"
    refusal = "try: import mlp_fast\nexcept ImportError as error: print(error)"
    assert "this CPU runs only" in run_python(refusal, MLP_FAST_ISA="mmx")


def test_import_loads_no_heavy_library():
    loaded = run_python("import sys, mlp_fast; print(*sys.modules)").split()
    assert not {"scipy", "tqdm", "safetensors", "matplotlib", "joblib", "sklearn"} & set(loaded)


def test_the_reference_needs_no_kernels():
    code = """
        import sys
        sys.modules["_mlp_fast"] = None
        import mlp_fast, mlp_fast.reference as nn
        print(len(nn.Network.from_sizes([2, 3, 1]).fit([[1, 2]], [3], epochs=2)))
        try: mlp_fast.Network.from_sizes([2, 1])
        except ImportError as error: print(error)
    """
    assert run_python(code).splitlines() == [
        "2",
        "mlp_fast's kernels are not built: run `pip install .` in its checkout",
    ]


@pytest.mark.parametrize("extra", ["export", "search", "sklearn", "tabular"])
def test_an_extra_uses_no_private_attribute_of_another_part(extra):
    """import-linter sees modules alone."""
    source = "".join(path.read_text() for path in (ROOT / "mlp_fast" / extra).rglob("*.py"))
    own = re.findall(r"(?:def |self\.|^ +)(_\w+)", source, re.M) + [
        path.stem for path in ROOT.glob(f"mlp_fast/{extra}/_*")
    ]
    theirs = {"_replace", "_asdict", "_forward_hooks", "_forward_pre_hooks", "_parallel_backends"}  # other libraries'
    assert set(re.findall(r"\.(_[a-z]\w*)", source)) - {*own, *theirs} == set()


def test_a_network_is_freed_without_the_garbage_collector(nn):
    net = nn.Network([nn.Dense(5, 4), nn.BatchNorm(4), nn.Dense(4, 3)], "cross_entropy")
    gc.disable()
    try:
        net.fit(*blobs(), epochs=1, warn=False)
        net.layers[0].forward(blobs()[0], training=True)
        memory = weakref.ref(net.program.memory.base)
        del net
        assert memory() is None
    finally:
        gc.enable()
