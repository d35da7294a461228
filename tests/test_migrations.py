"""What each format stored still opens, and answers as it did."""

import json
import pickle
import shutil

import numpy as np
import pytest
import safetensors.numpy
import stored_models
from helpers import ROOT
from sklearn.base import clone

import mlp_fast
from mlp_fast._storage import migrations
from mlp_fast.tabular import TabularClassifier, TabularRegressor

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FOLDERS = [ROOT / "tests" / "fixtures" / f"format-{version}" for version in range(1, migrations.FORMAT_VERSION + 1)]
STORED = [path for folder in FOLDERS for kind in ("pickle", "safetensors") for path in sorted(folder.glob(f"*.{kind}"))]


def opened(path):
    if path.suffix == ".pickle":
        return pickle.loads(path.read_bytes())
    if "tabular" in path.name:
        return (TabularClassifier if "classifier" in path.name else TabularRegressor).load(path)
    return mlp_fast.Network.load(path, custom=[stored_models.Block, stored_models.Heavy])


def assert_answers(model, folder, name):
    expected, found = json.loads((folder / "answers.json").read_text())[name], stored_models.answers(model)
    assert found.keys() == expected.keys()
    for method, values in expected.items():
        if np.asarray(values).dtype.kind == "f":
            np.testing.assert_allclose(found[method], values, rtol=1e-4, atol=1e-5)
        else:
            assert found[method] == values


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_model_answers_as_it_did_and_can_be_stored_again(path, tmp_path):
    model = opened(path)
    assert_answers(pickle.loads(pickle.dumps(model)), path.parent, path.stem)
    assert_answers(model, path.parent, path.stem)
    if hasattr(model, "save"):
        model.save(again := tmp_path / f"{path.stem}.safetensors")
        assert_answers(opened(again), path.parent, path.stem)


@pytest.mark.parametrize("kind", ["pickle", "safetensors"])
def test_a_tabular_model_of_format_1_has_what_a_new_one_has(kind):
    model, table = opened(FOLDERS[0] / f"tabular-regressor.{kind}"), stored_models.table()
    assert clone(model).cv is None
    left_out = [column["name"] for column in model.columns_ if column["left_out"]]
    assert left_out == ["constant", "id", "empty"]
    retyped = table.drop(columns=left_out).assign(town=table.town.str.upper(), day=table.day.dt.strftime("%d %b %Y"))
    np.testing.assert_array_equal(model.predict(retyped), model.predict(table))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_checkpoint_resumes_and_then_knows_its_functions(folder, tmp_path, monkeypatch):
    path = shutil.copy(folder / "search.checkpoint", tmp_path)
    monkeypatch.delattr("mlp_fast.search._runner.run")
    assert_answers(stored_models.searched(path), folder, "search")
    with pytest.raises(ValueError, match="differs in its functions"):
        stored_models.searched(path, depth=2)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_checkpoint_refuses_other_data(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(stored_models, "X", stored_models.X + 1)
    with pytest.raises(ValueError, match=r"differs in its data\."):
        stored_models.searched(shutil.copy(folder / "search.checkpoint", tmp_path))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_checkpoint_that_names_our_classes_resumes(folder, tmp_path, monkeypatch):
    path = shutil.copy(folder / "narrowed.checkpoint", tmp_path)
    monkeypatch.delattr("mlp_fast.search._runner.run")
    for _ in range(2):
        assert_answers(stored_models.narrowed(path), folder, "narrowed")


@pytest.mark.parametrize("kind", ["pickle", "safetensors"])
@pytest.mark.parametrize("folder", FOLDERS[:2], ids=lambda folder: folder.name)
def test_the_children_that_a_stored_layer_never_trained_start_with_no_momentum(folder, kind):
    net = opened(folder / f"custom.{kind}")
    stored = safetensors.numpy.load_file(folder / "custom.safetensors")["moments.0"]
    before = net.get_parameters()
    net.optimizer.learning_rate, gradient = 1, net.loss_and_gradient(stored_models.X, stored_models.Y)[1]
    net.fit(stored_models.X, stored_models.Y, epochs=1, batch_size=None)
    np.testing.assert_allclose(
        before - net.get_parameters(), 0.9 * np.insert(stored, 30, np.zeros(30)) + gradient, atol=1e-6
    )


@pytest.mark.usefixtures("first_layer")
@pytest.mark.parametrize("kind", ["pickle", "safetensors"])
@pytest.mark.parametrize("folder", FOLDERS[2:], ids=lambda folder: folder.name)
def test_the_moments_of_a_wide_first_layer_stay_with_their_weights(folder, kind):
    net, stored = opened(folder / f"wide.{kind}"), safetensors.numpy.load_file(folder / "wide.safetensors")
    before, x = net.get_parameters(), stored_models.inputs_of(net)
    mean = 0.9 * stored["optimizer.moments.0"] + 0.1 * net.loss_and_gradient(x, stored_models.Y)[1]
    net.step(x, stored_models.Y)
    clear = np.abs(mean) > 1e-6
    np.testing.assert_array_equal(np.sign(before - net.get_parameters())[clear], np.sign(mean)[clear])


@pytest.mark.parametrize("kind", ["pickle", "safetensors"])
@pytest.mark.parametrize("name", ["soap", "bfgs", "limited-bfgs"])
@pytest.mark.parametrize("folder", FOLDERS[4:], ids=lambda folder: folder.name)
def test_a_stored_optimizer_keeps_all_that_it_has_learned(folder, name, kind):
    net, x, y = opened(folder / f"{name}.{kind}"), stored_models.X, stored_models.Y
    fresh = stored_models.MODELS[name]()
    assert repr(net.optimizer) == repr(fresh.optimizer)
    np.testing.assert_allclose(*(each.fit(x, y, epochs=2).loss for each in (net, fresh)), rtol=0.02)


def test_text_that_format_1_learned_as_a_gap_stays_one():
    model, table = opened(FOLDERS[0] / "tabular-regressor.pickle"), stored_models.table()[:3]
    np.testing.assert_array_equal(*(model.predict(table.assign(amount=text)) for text in ("1,204.10", "nan")))


def test_a_format_1_model_without_a_column_still_feeds_its_networks_zeros():
    model, table = opened(FOLDERS[0] / "tabular-constant.pickle"), stored_models.table()[:3]
    fed = []
    model.networks_[0].forward = lambda matrix: fed.append(matrix.tolist()) or matrix
    model.predict(table.assign(constant=[7, np.nan, 0]))
    assert fed == [[[0]] * 3]
