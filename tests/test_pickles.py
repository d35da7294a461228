"""A pickle holds public classes and the versioned format, and nothing private."""

import importlib
import io
import pickle
import pickletools
from dataclasses import dataclass

import joblib
import numpy as np
import pytest
import stored_models
from helpers import ROOT, run_python

import mlp_fast

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PUBLIC = {f"mlp_fast{name}" for name in ("", ".reference", ".search", ".sklearn", ".tabular")}


class Recorder(pickle.Unpickler):
    def find_class(self, module, name):
        self.found.append((module, name))
        return super().find_class(module, name)


@pytest.mark.parametrize("name", sorted(stored_models.MODELS.keys() - {"squashed", "tabular-constant"}))
def test_a_pickle_names_nothing_private(name):
    model = stored_models.MODELS[name]()
    stored_models.answers(model)  # whatever that caches must stay out too
    reader = Recorder(io.BytesIO(content := pickle.dumps(model)))
    reader.found = []
    reader.load()
    ours = [(module, kind) for module, kind in reader.found if module.startswith("mlp_fast")]
    assert ours
    assert all(module in PUBLIC and kind in importlib.import_module(module).__all__ for module, kind in ours)
    words = {argument for _, argument, _ in pickletools.genops(content) if isinstance(argument, str)}
    assert {"mlp_fast", "format"} <= words
    if not any(module.startswith(("scipy", "sklearn")) for module, _ in reader.found):  # theirs have private parts
        assert {word for word in words if word.startswith("_")} <= {kind for _, kind in reader.found}


def test_a_newer_format_is_refused():
    state = mlp_fast.Adam().__getstate__()
    state["mlp_fast"]["format"] += 1
    with pytest.raises(ValueError, match="needs a newer mlp_fast"):
        mlp_fast.Adam().__setstate__(state)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("mlp-classifier", "sklearn.MLPClassifier"),
        ("reference", "reference.Network"),
        ("search", "search.SearchResult"),
        ("tabular-regressor", "tabular.TabularRegressor"),
    ],
)
def test_an_old_pickle_opens_in_a_process_that_has_imported_nothing(name, kind):
    path = ROOT / "tests" / "fixtures" / "format-1" / f"{name}.pickle"
    assert run_python(f"import joblib; print(type(joblib.load({str(path)!r})))") == f"<class 'mlp_fast.{kind}'>"


def test_a_memory_mapped_model_predicts_and_trains(tmp_path):
    model, (x, y) = stored_models.MODELS["mlp-regressor"](), (stored_models.X, stored_models.Y)
    joblib.dump(model, tmp_path / "model")
    twin = joblib.load(tmp_path / "model", mmap_mode="r")
    np.testing.assert_array_equal(twin.partial_fit(x, y).predict(x), model.partial_fit(x, y).predict(x))


@dataclass(slots=True)
class Scaled(mlp_fast.Loss):
    factor: float


def test_a_users_class_keeps_its_slots():
    assert pickle.loads(pickle.dumps(Scaled(3))).factor == 3
