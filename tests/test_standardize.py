"""The oracle is a plain network between scikit-learn's StandardScaler and its inverse."""

import copy
import io
import json
import pickle
import tracemalloc

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import r2_score
from sklearn.preprocessing import StandardScaler
from test_jacobian import Doubling, by_differences

import mlp_fast
from mlp_fast import export, utils
from mlp_fast._storage import archive

pytestmark = pytest.mark.filterwarnings("error::mlp_fast.FitWarning")

Z = np.random.default_rng(0).normal(size=(120, 4))
X = Z * [10, 1e-6, 1, 300] + [1.7e9, 0, -5, 1e4]
Y = np.column_stack([Z[:, 0] + Z[:, 1], Z[:, 2] - Z[:, 3]]) * [0.5, 2000] + [1e9, -3]
CLASSES = (Z[:, 0] > 0).astype(int) + (Z[:, 1] > 0)
IDS = np.column_stack([X[:, 0], np.arange(120) % 7, X[:, 3]])
LOSSES = {
    "mse": ("mse", 2),
    "absolute": ("absolute", 2),
    "huber": (mlp_fast.Huber(0.5), 2),
    "quantile": (mlp_fast.Quantile([0.1, 0.5, 0.9]), 6),
    "gaussian": ("gaussian", 4),
}


def build(nn, loss="mse", outputs=2, standardize=True, **options):
    return nn.Network.from_sizes([4, 8, outputs], "tanh", loss, seed=0, standardize=standardize, **options)


def fitted(nn, loss="mse", outputs=2, y=Y, **options):
    net = build(nn, loss, outputs, **options)
    net.fit(X, y, epochs=2, warn=False)
    return net


def with_ids(nn):
    net = nn.Network([nn.Embedding(7, 2, columns=[1]), nn.Dense(4, 2)], seed=0, standardize=True)
    net.fit(IDS, Y, epochs=2, warn=False)
    return net


def assert_same_values(found, expected, tolerance=1e-5):
    """To a share of each column's spread, whatever its offset."""
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose((np.asarray(found) - expected) / np.std(expected, axis=0), 0, atol=tolerance)


def assert_scales_of(net, x, y, weights=None):
    for values, centres, scales in [(x, net.scales.x_centres, net.scales.x_scales), (y, *y_scales(net))]:
        oracle = StandardScaler().fit(values, sample_weight=weights)
        np.testing.assert_allclose(scales, oracle.scale_, rtol=1e-5)
        np.testing.assert_allclose((centres - oracle.mean_) / scales, 0, atol=1e-5)


def y_scales(net):
    return net.scales.y_centres, net.scales.y_scales


@pytest.mark.parametrize("name", LOSSES)
def test_it_trains_and_predicts_as_on_standardized_data(nn, dtype, name):
    of_x, of_y = StandardScaler().fit(X), StandardScaler().fit(Y)
    net, plain = (build(nn, *LOSSES[name], standardize, dtype=dtype) for standardize in (True, False))
    options = {"epochs": 3, "batch_size": 32, "warn": False}
    history = net.fit(X, Y, validation=(X[:30], Y[:30]), **options)
    x, y = of_x.transform(X), of_y.transform(Y)
    expected = plain.fit(x, y, validation=(x[:30], y[:30]), **options)
    np.testing.assert_allclose(history.loss + history.validation_loss, expected.loss + expected.validation_loss, 1e-4)
    assert net.step(X, Y) == pytest.approx(plain.step(x, y), 1e-4)
    values = plain.predict(x).reshape(len(x), 2, -1) * of_y.scale_[:, None] + of_y.mean_[:, None]
    assert_same_values(net.predict(X), values.reshape(len(x), -1), 1e-4)
    assert net.predict(X).dtype == net.forward(X).dtype == np.float64
    np.testing.assert_array_equal(net.activations(X)[-1], net.forward(X))


def test_raw_timestamps_and_a_large_target_are_learned(nn):
    x = 1_700_000_000 + np.arange(200) % 11
    y = 1e9 + (x - 1_700_000_005) / 100
    net = nn.Network.from_sizes([1, 1], seed=0, standardize=True)
    net.fit(x, y, optimizer=nn.SGD(0.5), epochs=20)
    np.testing.assert_allclose(net.predict(x), y, rtol=0, atol=1e-6)
    np.testing.assert_allclose(net.jacobian(x), 0.01, 1e-4)


@pytest.mark.parametrize("weights", [None, np.arange(120.0) % 4, np.arange(240.0).reshape(120, 2) % 5])
@pytest.mark.parametrize("name", LOSSES)
def test_losses_and_their_gradients_are_in_the_users_units(nn, name, weights):
    y = (Y - [1e9, 0]) * [100, 0.01]
    net = fitted(nn, *LOSSES[name], y, dtype="float64")
    scores, shares = net.forward(X), np.ones((120, 2)) * (1 if weights is None else weights.reshape(120, -1))
    expected = 0
    for column, outputs in enumerate(net.loss._outputs_of_targets(scores.shape[1])):
        loss = nn.Huber(0.5 * net.scales.y_scales[column]) if name == "huber" else net.loss
        expected += (loss.evaluate(scores[:, outputs], y[:, [column]])[0] * shares[:, column]).mean() / shares.mean()
    assert net.evaluate(X, y, sample_weight=weights) == pytest.approx(expected)
    value, gradient = net.loss_and_gradient(X, y, sample_weight=weights)
    assert value == pytest.approx(expected)
    np.testing.assert_allclose(net.layers[0].gradients["weight"].ravel(), gradient[:32])
    objective, start, direction = net.objective(X, y, sample_weight=weights), net.get_parameters(), np.sign(gradient)
    slope = (objective(start + 1e-8 * direction)[0] - objective(start - 1e-8 * direction)[0]) / 2e-8
    assert slope == pytest.approx(gradient @ direction, 1e-4)


@pytest.mark.parametrize("unit", [1e-30, 1e45])
def test_units_need_not_fit_float32(nn, unit):
    net, usual = build(nn), fitted(nn, y=Z[:, :2])
    net.fit(X * unit, Z[:, :2] * unit, epochs=2, warn=False)
    assert net.evaluate(X * unit, Z[:, :2] * unit) / unit**2 == pytest.approx(usual.evaluate(X, Z[:, :2]), 1e-4)


@pytest.mark.parametrize("name", ["mse", "gaussian"])
def test_derivatives_are_in_the_users_units(nn, name):
    net = fitted(nn, *LOSSES[name], Y - [1e9, 0], dtype="float64")
    found = net.jacobian(X)
    expected = by_differences(net.forward, X, 2.0 ** np.array([-8, -32, -12, -4]))
    assert_same_values(found, expected, 1e-4)
    np.testing.assert_allclose(net.input_gradient(X, np.arange(120) % 2), found[np.arange(120), np.arange(120) % 2])
    plain = nn.Network(net.layers, net.loss, dtype="float64")
    standardized = plain.jacobian((X - net.scales.x_centres) / net.scales.x_scales)
    np.testing.assert_allclose(net.scales.standardize_jacobians(found), standardized)


@pytest.mark.parametrize("form", ["array", "list", "function"])
def test_an_outside_gradient_is_in_the_users_units(nn, form):
    net = fitted(nn)
    for _ in range(2):  # the second may take the shortcut
        before, gradient = net.get_parameters(), net.loss_and_gradient(X, Y)[1]
        twin, dy = copy.deepcopy(net), (net.forward(X) - Y) / len(X)
        given = {"array": dy, "list": dy.tolist(), "function": lambda scores: (scores - Y) / len(X)}[form]
        for each in (net, twin):
            each.step(X, output_gradient=given, optimizer=nn.SGD(1e-7))
        np.testing.assert_allclose(before - net.get_parameters(), 1e-7 * gradient, atol=1e-6)
    net.step(X, output_gradient=given)
    twin.step(X.tolist(), output_gradient=given)
    np.testing.assert_array_equal(net.get_parameters(), twin.get_parameters())


def test_single_steps_take_lone_rows(nn):
    net, twin = (fitted(nn, outputs=1, y=Y[:, 0]) for _ in range(2))
    for row, target in zip(X[:4], Y[:4, 0], strict=True):
        assert net.step(row, target) == twin.step([row.tolist()], [target])
    np.testing.assert_array_equal(net.get_parameters(), twin.get_parameters())


@pytest.mark.parametrize("outputs", [1, 2])
def test_every_kind_of_input_gives_the_same(nn, outputs):
    net, x = fitted(nn, outputs=outputs, y=Y[:, :outputs]), X.round() * [1, 0, 1, 1]
    expected = net.predict(x)
    kinds = [x.astype(kind) for kind in ("int64", "int32", ">f8", "longdouble")]
    for each in [*kinds, x.tolist(), pd.DataFrame(x), np.asfortranarray(x), x.repeat(2, axis=1)[:, ::2]]:
        np.testing.assert_array_equal(net.predict(each), expected)
    np.testing.assert_array_equal(net.predict(x.astype("float32")), net.predict(x.astype("float32").tolist()))
    for row in (x[0], x[0].tolist()):
        assert np.shape(net.predict(row)) == expected.shape[1:]
        np.testing.assert_allclose(net.predict(row), expected[0], rtol=0, atol=0.01)
    assert net.predict(x[:0]).shape == (0, *expected.shape[1:])
    many = np.tile(x, (600, 1))
    assert_same_values(net.predict(many)[-120:], expected)


@pytest.mark.parametrize("source", ["float32", "float64", "int32", "int64"])
def test_the_native_pass_has_the_bits_of_its_definition(isa, dtype, source, rng):
    engines = [build(nn)._engine for nn in (mlp_fast, mlp_fast.reference)]
    for rows, width in [(1, 1), (5, 3), (7, 21), (3000, 9)]:
        x, terms = (1000 * rng.normal(size=(rows, width))).astype(source), rng.normal(size=(3, width))
        for each in (x, np.asfortranarray(x), x[::-1, ::-1]):
            np.testing.assert_array_equal(*(engine.column_map(terms, dtype)(each) for engine in engines), strict=True)


# Learning the scales.


def test_scales_come_from_the_training_rows_by_their_weights(nn, monkeypatch):
    monkeypatch.setattr("mlp_fast._data.arrays.BLOCK_VALUES", 1)
    net, weights = build(nn), np.arange(120.0) % 4
    x, y = np.where(weights[:, None], X, 1e12), np.where(weights[:, None], Y, np.nan)
    net.fit(x, y, sample_weight=weights, validation=0.25, epochs=1, warn=False)
    kept = utils.holdout_split(120, 0.25, None, 0)[0]
    assert_scales_of(net, X[kept], Y[kept], weights[kept])


def test_missing_targets_do_not_count(nn):
    net, known = build(nn), Z[:, 2:] > -0.5
    y = np.where(known, Y * [1e25, 1e-25], np.nan)
    net.fit(X, y, sample_weight=known, epochs=1, warn=False)
    np.testing.assert_allclose(y_scales(net), [np.nanmean(y, axis=0), np.nanstd(y, axis=0)], 1e-6)


def test_scales_are_kept_only_from_good_input_and_never_change(nn):
    net = build(nn)
    assert "to be standardized" in repr(net)
    net.fit(X, Y, epochs=0)
    bad = np.where(np.arange(120)[:, None] == 77, np.nan, X)
    for arguments, message in [
        ({"x": bad}, r"x\[77, 0\] is nan"),
        ({"x": X * 1e160}, "column 0 of x is too large"),
        ({"validation": (bad, Y)}, r"validation x\[77, 0\] is nan"),
        ({"validation": (X * 1e45, Y)}, r"x\[0, 0\] is 1.7.*overflows float32"),
        ({"metric": "r2"}, "needs validation"),
        ({"x": [(X, Y), (bad, Y)], "y": None}, r"batch 1 x\[77, 0\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            net.fit(**{"x": X, "y": Y} | arguments)
    with pytest.raises(ValueError, match="no scales yet"):
        net.step(X, Y)
    np.testing.assert_array_equal(net.predict(Z), build(nn, standardize=False).predict(Z))
    assert net.scales is None
    net.fit(X, Y, epochs=1, warn=False)
    net.fit(X[:9] + 1, Y[:9] - 1, epochs=1)
    net.objective(X[:9], Y[:9])
    assert_scales_of(net, X, Y)
    assert "MSE(), standardized" in repr(net)
    with pytest.raises(ValueError, match="read-only"):
        net.scales.x_scales[0] = 1
    with pytest.raises(ValueError, match=r"x\[77, 0\] is nan"):
        net.predict(bad)


def test_an_objective_learns_them_too(nn):
    net = build(nn)
    objective = net.objective(X, Y)
    assert_scales_of(net, X, Y)
    assert objective(net.get_parameters())[0] == pytest.approx(net.evaluate(X, Y))


@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_constant_columns_are_not_blown_up(nn, kind):
    noisy = np.where(Z[:, 0] > 0, np.array(0.3, kind), np.nextafter(np.array(0.3, kind), 1, dtype=kind))
    x, net = np.column_stack([np.full(120, 0.1), np.zeros(120), noisy, Z[:, 0]]).astype(kind), build(nn)
    net.fit(x, np.column_stack([np.full(120, 7.7), Z[:, 0]]), epochs=1, warn=False)
    assert [*net.scales.x_scales[:3], net.scales.y_scales[0]] == [1] * 4
    assert net.scales.y_centres[0] == 7.7


class OwnMSE(mlp_fast.MSE): ...


@pytest.mark.parametrize(("loss", "outputs"), [("cross_entropy", 3), ("poisson", 1), (OwnMSE(), 1)])
def test_other_losses_leave_y_alone(nn, loss, outputs):
    net, plain = fitted(nn, loss, outputs, CLASSES), build(nn, loss, outputs, False)
    plain.fit(x := StandardScaler().fit_transform(X), CLASSES, epochs=2, warn=False)
    assert net.scales.y_scales is None
    assert net.forward(X).dtype == np.float32
    np.testing.assert_allclose(net.predict(X), plain.predict(x), atol=1e-5)
    assert net.evaluate(X, CLASSES) == pytest.approx(plain.evaluate(x, CLASSES), 1e-5)


def test_units_that_are_built_into_the_layers_stay(nn):
    edges, positive = [[-3, 0, 3]] * 4, np.abs(Y)
    net = nn.Network([nn.PiecewiseLinear(edges), nn.Dense(8, 2), nn.Sigmoid()], standardize=True)
    net.fit(3 * Z, Z[:, :2] > 0, epochs=1, warn=False)
    np.testing.assert_array_equal(net.predict(Z), nn.Network(net.layers).predict(Z))
    net = nn.Network([nn.Dense(4, 2), nn.Softplus()], standardize=True)
    net.fit(X, positive, epochs=1, warn=False)
    np.testing.assert_allclose(y_scales(net), [[0, 0], np.sqrt((positive**2).mean(axis=0))])


def test_ids_are_untouched(nn):
    net, x = with_ids(nn), StandardScaler().fit_transform(IDS)
    x[:, 1] = IDS[:, 1]
    standardized = nn.Network(net.layers).predict(x).astype(np.float64)
    assert_same_values(net.predict(IDS), StandardScaler().fit(Y).inverse_transform(standardized))
    assert not net.jacobian(IDS)[..., 1].any()
    with pytest.raises(ValueError, match="is not an id"):
        net.predict(IDS + 1e-9)


def test_sparse_rows_are_scaled_and_not_centred(nn):
    dense = np.where(Z > 0.5, np.sign(Z) * [1, 1e-4, 1e5, 0], 0)
    net, x = build(nn), sparse.csr_array(dense)
    seen = []
    net.fit(x, Y, epochs=2, validation=(x, Y), metric=lambda net, x, y: seen.append(x) or 0, warn=False)
    for given in (x, seen[0]):
        np.testing.assert_array_equal(given.toarray(), dense)
    np.testing.assert_allclose([net.scales.x_centres, net.scales.x_scales], [[0] * 4, [1, 1e-4, 1e5, 1]])
    assert_same_values(net.predict(x.tocoo()), net.predict(dense))
    assert net.evaluate(x, Y) == pytest.approx(net.evaluate(dense, Y), 1e-5)
    with pytest.raises(TypeError, match="learned to centre"):
        fitted(nn).predict(x)


def test_a_memory_map_is_converted_a_block_at_a_time(tmp_path, rng, monkeypatch):
    monkeypatch.setattr("mlp_fast._data.dataset.BLOCK_BYTES", 1 << 16)
    monkeypatch.setattr("mlp_fast._data.arrays.BLOCK_VALUES", 1 << 14)
    np.save(tmp_path / "x.npy", x := np.float32(1000 + rng.normal(size=(5000, 200))))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    net, twin = (mlp_fast.Network.from_sizes([200, 1], seed=0, standardize=True) for _ in range(2))
    twin.fit(x, x[:, 0], epochs=1, validation=0.1, warn=False)
    tracemalloc.start()
    net.fit(mapped, x[:, 0], epochs=1, validation=0.1, warn=False)
    found, peak = net.predict(mapped), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 3
    np.testing.assert_array_equal(found, twin.predict(x))
    assert net.step(mapped, x[:, 0]) == twin.step(x, x[:, 0])


def test_batches_are_read_once_more_for_the_scales(nn):
    batches = [(X[start : start + 40], Y[start : start + 40]) for start in (0, 40, 80)]
    net, twin, once = build(nn), build(nn), iter(batches)
    with pytest.raises(ValueError, match="must first read all of it"):
        net.fit(iter(batches), epochs=1)
    with pytest.raises(ValueError, match="when it was read again"):
        net.fit(lambda: once, epochs=1)
    assert net.scales is None
    net.fit(lambda: iter(batches), optimizer="sgd", epochs=2, shuffle=False, warn=False)
    net.fit(iter(batches), epochs=1, shuffle=False, warn=False)
    twin.fit(X, Y, optimizer="sgd", epochs=3, batch_size=40, shuffle=False, warn=False)
    assert_scales_of(net, X, Y)
    assert_same_values(net.predict(X), twin.predict(X))


@pytest.mark.parametrize("validation", [0.25, (X[:30], Y[:30]), [(X[:10], Y[:10]), (X[10:30], Y[10:30])]])
def test_metrics_see_the_users_rows(nn, validation):
    rows = utils.holdout_split(120, 0.25, None, 0)[1] if validation == 0.25 else slice(30)

    def own(net, x, y):
        np.testing.assert_array_equal(np.hstack([x, y]), np.hstack([X, Y])[rows])
        return r2_score(y, net.predict(x))

    for metric in (own, "r2"):
        net = build(nn)
        history = net.fit(X, Y, validation=validation, metric=metric, epochs=2, warn=False)
        assert history.metric[-1] == pytest.approx(r2_score(Y[rows], net.predict(X[rows])), 1e-5)


# Files and exports.


def copies(net, path):
    net.save(path)
    yield from (type(net).load(path), pickle.loads(pickle.dumps(net)), copy.deepcopy(net))
    utils.save_model(path, {"kind": "one"}, {}, [net])
    with utils.open_model(path, "one") as (_, _, networks):
        yield networks[0]


@pytest.mark.parametrize("learned", [False, True])
def test_a_stored_network_trains_on_bit_for_bit(learned, tmp_path):
    net = (fitted if learned else build)(mlp_fast, "gaussian", 4)
    twins = list(copies(net, tmp_path / "model"))
    for each in (net, *twins):
        each.fit(X[:50], Y[:50], epochs=1, warn=False)
        np.testing.assert_array_equal(each.forward(X), net.forward(X))


def test_a_layer_of_ones_own_is_saved_with_the_scales(nn, tmp_path):
    net = nn.Network([nn.Dense(4, 2), Doubling()], standardize=True)
    net.fit(X, Y, epochs=1, warn=False)
    net.save(tmp_path / "model")
    np.testing.assert_array_equal(nn.Network.load(tmp_path / "model", custom=[Doubling]).predict(X), net.predict(X))


def test_a_file_with_impossible_scales_is_refused(tmp_path):
    fitted(mlp_fast).save(path := tmp_path / "model")
    _, text, tensors = archive.read(path)
    archive.write(path, json.loads(text), tensors | {"scales.x": np.zeros((2, 4))})
    with pytest.raises(ValueError, match=r"scales\.x does not hold"):
        mlp_fast.Network.load(path)


EXPORTED = {
    "mse": lambda: (fitted(mlp_fast, outputs=1, y=Y[:, 0]), X, "predict"),
    "gaussian": lambda: (fitted(mlp_fast, "gaussian", 4, dtype="float64"), X, "predict"),
    "classes": lambda: (fitted(mlp_fast, "cross_entropy", 3, CLASSES), X, "predict_proba"),
    "ids": lambda: (with_ids(mlp_fast), IDS, "predict"),
}


@pytest.mark.parametrize("name", EXPORTED)
def test_onnx_keeps_the_users_units(name):
    net, x, head = EXPORTED[name]()
    for method in ("forward", head):
        session = onnxruntime.InferenceSession(export.to_onnx(net, method).SerializeToString())
        assert_same_values(session.run(None, {"x": x})[0], getattr(net, method)(x))


@pytest.mark.pytorch
@pytest.mark.parametrize("name", EXPORTED)
def test_pytorch_keeps_the_users_units(name):
    torch = pytest.importorskip("torch")
    net, x, _ = EXPORTED[name]()
    model, rows = export.to_pytorch(net), torch.tensor(x, requires_grad=True)
    torch.save(model, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for each in (loaded, copy.deepcopy(model).float(), copy.deepcopy(model).double()):
        assert_same_values(each(rows).detach().numpy(), net.forward(x))
    model(rows)[:, 0].sum().backward()
    np.testing.assert_allclose((rows.grad.numpy() - net.jacobian(x)[:, 0]) * net.scales.x_scales, 0, atol=1e-5)
    with pytest.raises(TypeError, match="cannot be converted"):
        export.from_pytorch(model)
