import copy

import numpy as np
import onnx
import onnxruntime
import pytest
from export_helpers import EMBEDDINGS, ids_for, trained, with_blocks, with_ids
from helpers import LAYERS, LOSSES, around, assert_close, blobs, inputs_for, run_python
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from skl2onnx import to_onnx as pipeline_to_onnx
from sklearn import neural_network
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mlp_fast
from mlp_fast import export
from mlp_fast.sklearn import MLPClassifier, MLPRegressor
from mlp_fast.tabular import TabularRegressor

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, Y = blobs()
TARGETS = {
    "classes": np.array(["a", "é", "c"])[Y],
    "binary": 5 * (Y == 1) - 2,
    "labels": np.eye(3, dtype=int)[Y],
    "value": X[:, 0],
    "values": X[:, :2],
}


def run(model, x):
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: x})


@pytest.mark.parametrize("name", LAYERS)
def test_every_layer_runs_in_onnx_runtime(nn, dtype, name):
    net, x = around(nn, name, dtype=dtype), inputs_for(name, np.vstack([X, 30 * X]).astype(dtype))
    net.fit(inputs_for(name, X), Y, optimizer=nn.Adam(0.05), epochs=3)
    assert_close(run(export.to_onnx(net), x)[0], net.forward(x), "float32" if name == "GELU" else dtype, slack=5)


@pytest.mark.parametrize("name", ["leaky_relu", "elu", "sine"])
def test_settings_reach_onnx_runtime(nn, dtype, name):
    net, x = trained(nn, name, dtype), X.astype(dtype)
    assert_close(run(export.to_onnx(net), x)[0], net.forward(x), dtype, slack=5)


@pytest.mark.parametrize("rows", [0, 1, 200])
def test_nested_blocks_and_layers_without_bias_run_in_onnx_runtime(nn, dtype, rows):
    net, x = with_blocks(nn, dtype), X[:rows].astype(dtype)
    assert_close(run(export.to_onnx(net), x)[0], net.forward(x), dtype, slack=5)


@pytest.mark.parametrize("rows", [0, 12])
@pytest.mark.parametrize("layout", EMBEDDINGS.values(), ids=EMBEDDINGS)
def test_embeddings_run_in_onnx_runtime(nn, dtype, layout, rows):
    net, x = with_ids(nn, *layout, dtype), ids_for(*layout, dtype)[:rows]
    assert_close(run(export.to_onnx(net), x)[0], net.forward(x), dtype)


@pytest.mark.parametrize(("column", "bad"), [(3, 3), (1, 4), (3, -1), (1, -1), (3, 0.5), (1, np.nan), (1, 1e30)])
def test_a_bad_id_raises_in_onnx_runtime(dtype, column, bad):
    net, x = with_ids(mlp_fast, [3, 1], 5, dtype), ids_for([3, 1], 5, dtype)
    x[7, column] = bad
    with pytest.raises(InvalidArgument, match="out of data bounds"):
        run(export.to_onnx(net), x)


def test_onnx_takes_more_ids_than_float32_can_tell_apart():
    net = mlp_fast.Network([mlp_fast.Embedding(2**24 + 2, 1, columns=[0]), mlp_fast.Dense(2, 1)], seed=0)
    net.layers[0].weight[-2:, 0] = 1, 2
    x = np.array([[2**24, 0.5], [2**24 + 1, 0.5]])
    found = run(export.to_onnx(net), x)[0]
    assert found.dtype == np.float32
    assert found[0] != found[1]
    assert_close(found, net.forward(x), "float32")


@pytest.mark.parametrize("outputs", [1, 6])
@pytest.mark.parametrize("name", LOSSES)
def test_every_loss_predicts_in_onnx_runtime(name, outputs):
    if outputs == 1 and name not in ("mse", "binary"):
        outputs = 12
    net = mlp_fast.Network.from_sizes([5, outputs], loss=LOSSES[name], seed=0)
    for method in ("predict", "predict_proba") if net.loss.classifies else ("predict",):
        found, expected = run(export.to_onnx(net, method), X)[0], getattr(net, method)(X)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, strict=True)


class Shifted(mlp_fast.ReLU):
    def value(self, x):
        return np.maximum(x, 1)


class MSE(mlp_fast.MSE):
    def predict(self, scores):
        return 2 * scores


def test_what_onnx_cannot_hold_is_refused_by_name(nn):
    with pytest.raises(TypeError, match=r"layers\[1\], Shifted"):
        export.to_onnx(mlp_fast.Network([mlp_fast.Dense(2, 2), Shifted()]))
    inner = nn.Residual([nn.Tanh(), Shifted()])
    with pytest.raises(TypeError, match=r"layers\[1\].layers\[0\].layers\[1\], Shifted"):
        export.to_onnx(nn.Network([nn.Dense(2, 2), nn.Residual([inner])]))
    with pytest.raises(TypeError, match="predictions of MSE"):
        export.to_onnx(mlp_fast.Network([mlp_fast.Dense(2, 2)], MSE()), "predict")


@pytest.mark.parametrize("task", TARGETS)
def test_skl2onnx_converts_a_pipeline(task, dtype):
    kind, x = MLPRegressor if "value" in task else MLPClassifier, X.astype(dtype)
    model = kind(hidden_layer_sizes=7, activation="silu", dropout=0.1, max_iter=30, random_state=0)
    pipeline = make_pipeline(StandardScaler(), model).fit(x, TARGETS[task])
    options = {id(model): {"zipmap": False}} if kind is MLPClassifier else None
    found = run(pipeline_to_onnx(pipeline, x[:1], options=options), x)
    if kind is MLPClassifier:
        np.testing.assert_array_equal(found[0], pipeline.predict(x))
        assert_close(found[1], pipeline.predict_proba(x), dtype)
    else:
        assert_close(found[0], pipeline.predict(x).reshape(len(x), -1), dtype)


@pytest.mark.parametrize("task", ["classes", "binary"])
def test_skl2onnx_gives_the_outputs_that_it_gives_for_scikit_learn(task):
    kinds = MLPClassifier, neural_network.MLPClassifier
    found, expected = (
        pipeline_to_onnx(kind(max_iter=5, random_state=0).fit(X, TARGETS[task]), X[:1]) for kind in kinds
    )
    assert [each.name for each in found.graph.output] == [each.name for each in expected.graph.output]
    labels, shares = run(found, X)
    session = onnxruntime.InferenceSession(expected.SerializeToString())
    their_labels, their_shares = session.run(None, {"X": X})
    np.testing.assert_array_equal(labels, their_labels)
    assert shares[0] == pytest.approx(their_shares[0], abs=1e-4)


@pytest.mark.parametrize("activation", ["identity", "logistic", "tanh", "relu"])
@pytest.mark.parametrize("task", [*TARGETS, "counts"])
def test_a_fitted_scikit_learn_model_becomes_a_network(task, activation, dtype):
    settings, x = {"hidden_layer_sizes": (6, 4), "activation": activation, "max_iter": 3}, X.astype(dtype)
    if task in ("value", "values", "counts"):
        model = neural_network.MLPRegressor("poisson" if task == "counts" else "squared_error", **settings)
    else:
        model = neural_network.MLPClassifier(**settings)
    net = export.from_sklearn(model.set_params(random_state=0).fit(x, TARGETS.get(task, Y)))
    method = "predict_proba" if net.loss.classifies else "predict"
    assert net.dtype == dtype
    assert_close(getattr(net, method)(x), getattr(model, method)(x), dtype)


def test_other_estimators_are_refused_by_name():
    with pytest.raises(TypeError, match="not StandardScaler"):
        export.from_sklearn(StandardScaler())
    with pytest.raises(ValueError, match="not fitted"):
        export.from_sklearn(neural_network.MLPRegressor())


@pytest.mark.parametrize("convert", [export.to_onnx, export.to_pytorch])
def test_anything_but_a_network_is_refused_with_the_fix(convert):
    for given, fix in [
        (MLPRegressor(), "its network_"),
        (neural_network.MLPRegressor(), "from_sklearn"),
        (make_pipeline(MLPRegressor()), "skl2onnx"),
        (TabularRegressor(), "can be saved"),
        ({}, "not dict"),
    ]:
        with pytest.raises(TypeError, match=fix):
            convert(given)


def test_exported_probabilities_stay_within_0_and_1(dtype):
    net, x = mlp_fast.Network([mlp_fast.Dense(1, 1)], "binary_cross_entropy", dtype=dtype), np.linspace(-99, 99, 99_999)
    net.set_parameters([1, 0])
    shares = run(export.to_onnx(net, "predict_proba"), np.append(x, [-1e30, 1e30])[:, None].astype(dtype))[0]
    assert (shares.min(), shares.max()) == (0, 1)


def test_a_network_too_large_for_onnx_is_refused(monkeypatch):
    monkeypatch.setattr(mlp_fast.Network, "n_parameters", 2**29)
    with pytest.raises(ValueError, match="less than 2 GiB"):
        export.to_onnx(mlp_fast.Network.from_sizes([1, 1]))


@pytest.mark.parametrize("last", ["relu", "tanh", "logistic", "exp"])
def test_from_sklearn_follows_an_assigned_output_activation(last):
    model = neural_network.MLPRegressor(max_iter=3, random_state=0).fit(X, X[:, 0])
    model.out_activation_ = last
    assert_close(export.from_sklearn(model).predict(X), model.predict(X), "float32")


@pytest.mark.parametrize(
    ("name", "value"), [("out_activation_", "logistic"), ("out_activation_", "relu"), ("n_layers_", 2)]
)
@pytest.mark.parametrize("kind", [neural_network.MLPClassifier, MLPClassifier])
def test_an_assigned_attribute_that_cannot_be_followed_is_named(kind, name, value):
    model = kind(max_iter=3, random_state=0).fit(X, Y)
    setattr(model, name, value)
    with pytest.raises(ValueError, match=name):
        copy.deepcopy(model).predict(X) if kind is MLPClassifier else export.from_sklearn(model)


@pytest.mark.parametrize("target", ["classes", "binary", "labels"])
def test_a_classifier_rebuilt_from_scikit_learns_attributes(target):
    theirs, ours = neural_network.MLPClassifier(max_iter=3, random_state=0).fit(X, TARGETS[target]), MLPClassifier()
    for name in ("coefs_", "intercepts_", "classes_", "n_layers_", "n_outputs_", "out_activation_"):
        setattr(ours, name, getattr(theirs, name))
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_close(ours.predict_proba(X), theirs.predict_proba(X), "float32")


def test_the_drop_in_imports_beside_a_broken_skl2onnx(tmp_path):
    (tmp_path / "skl2onnx.py").write_text("raise AttributeError('onnx has no mapping')")
    assert run_python("import mlp_fast.sklearn; print('ok')", PYTHONPATH=str(tmp_path)) == "ok"
