"""Our estimators against scikit-learn's own, its checks and its tests."""

import inspect
import re

import numpy as np
import pytest
from helpers import run_python
from scipy import sparse
from sklearn import neural_network as theirs
from sklearn.utils.estimator_checks import parametrize_with_checks

from mlp_fast import sklearn as ours

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NAMES = ["MLPClassifier", "MLPRegressor"]
PRIVATE = "fit gradient learning_rate_warmstart adaptive_learning_rate n_iter_no_change n_iter_no_change_inf"


@pytest.mark.parametrize("name", NAMES)
def test_their_parameters_come_first_with_their_defaults(name):
    expected, found = (
        [(each.name, each.kind, each.default) for each in inspect.signature(getattr(module, name)).parameters.values()]
        for module in (theirs, ours)
    )
    assert found[: len(expected)] == expected


def test_importing_the_drop_ins_warns_of_nothing():
    code = """
        import warnings
        with warnings.catch_warnings(record=True) as caught:
            import mlp_fast.sklearn
        print([str(each.message) for each in caught])
    """
    assert run_python(code).strip() == "[]"


def test_scikit_learns_own_tests_pass(tmp_path):
    (tmp_path / "pytest.ini").touch()
    output = run_python(f"""
        import pytest, sklearn.neural_network as theirs, mlp_fast.sklearn as ours
        theirs.MLPClassifier, theirs.MLPRegressor = ours.MLPClassifier, ours.MLPRegressor

        class Public:
            def pytest_collection_modifyitems(self, items):
                assert items[0].module.MLPRegressor is ours.MLPRegressor
                items[:] = [item for item in items if item.name[5:] not in {PRIVATE.split()}]

        arguments = "-q -p no:cacheprovider --pyargs sklearn.neural_network.tests.test_mlp"
        pytest.main([*arguments.split(), "-c", {str(tmp_path / "pytest.ini")!r}], [Public()])
    """)
    passed = re.search(r"^(\d+) passed", output, re.MULTILINE)  # failures would be counted first
    assert passed, output
    assert int(passed[1]) >= 59


@parametrize_with_checks(
    [getattr(ours, name)(solver=solver, max_iter=100) for name in NAMES for solver in ("adam", "lbfgs")],
)
def test_estimator_checks(estimator, check):
    check(estimator)


def random_problem(rng):
    def pick(*options):
        return options[rng.integers(len(options))]

    rows, task = int(rng.integers(40, 450)), pick("binary", "classes", "labels", "value", "values", "counts")
    x = rng.normal(size=(rows, rng.integers(1, 30)))
    signal = x @ rng.normal(size=(x.shape[1], 4)) / x.shape[1] ** 0.5 + 0.3 * rng.normal(size=(rows, 4))
    y = {
        "binary": np.array(["no", "yes"])[(signal[:, 0] > 0).astype(int)],
        "classes": 10 * signal.argmax(axis=1) - 5,
        "labels": (signal > 0).astype(int),
        "value": signal[:, 0],
        "values": signal,
        "counts": rng.poisson(np.exp(signal[:, : pick(1, 2)] / 2)),
    }[task]
    settings = {
        "hidden_layer_sizes": pick((), 7, (20, 9), (70, 70)),
        "activation": pick("relu", "tanh", "logistic", "identity"),
        "solver": pick("adam", "sgd"),
        "alpha": pick(0, 1e-4, 0.5),
        "batch_size": pick("auto", 17, 64),
        "learning_rate": pick("constant", "invscaling", "adaptive"),
        "learning_rate_init": pick(1e-3, 5e-3),
        "power_t": pick(0.5, 0.1),
        "max_iter": 12,
        "shuffle": pick(True, True, False),
        "tol": pick(1e-4, 0.03),
        "momentum": pick(0, 0.5, 0.9),
        "nesterovs_momentum": pick(True, False),
        "early_stopping": pick(False, False, True),
        "validation_fraction": pick(0.1, 0.3),
        "beta_1": pick(0.9, 0.5),
        "beta_2": pick(0.999, 0.9),
        "epsilon": pick(1e-8, 1e-3),
        "n_iter_no_change": pick(1, 3, 10),
    } | ({"loss": "poisson"} if task == "counts" else {})
    name = NAMES[task in ("value", "values", "counts")]
    return name, settings, pick(x, x, sparse.csr_array(x)), y, pick(None, 3 * rng.random(rows))


def assert_same_model(found, expected, x, tolerance):
    assert {name for name in vars(expected) if name.endswith("_")} <= set(vars(found))
    for name in ("n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_", "n_features_in_"):
        assert getattr(found, name) == getattr(expected, name)
    pairs = list(zip(found.coefs_ + found.intercepts_, expected.coefs_ + expected.intercepts_, strict=True))
    for name in ("loss_curve_", "loss_", "best_loss_", "validation_scores_", "best_validation_score_"):
        if getattr(expected, name) is None:
            assert getattr(found, name) is None
        else:
            pairs.append((np.array(getattr(found, name), float), np.array(getattr(expected, name), float)))
    method = "predict_proba" if hasattr(expected, "classes_") else "predict"
    for a, b in [*pairs, (getattr(found, method)(x), getattr(expected, method)(x))]:
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize("seed", range(150))
def test_a_seed_gives_their_model(seed):
    name, settings, x, y, weights = random_problem(np.random.default_rng(seed))
    models = [getattr(module, name)(random_state=seed, **settings).fit(x, y, weights) for module in (ours, theirs)]
    assert_same_model(*models, x, 1e-9)
    if name == "MLPClassifier":
        np.testing.assert_array_equal(*(model.predict(x) for model in models), strict=True)


@pytest.mark.parametrize("seed", range(20))
def test_float32_agrees_to_its_rounding(seed):
    name, settings, x, y, weights = random_problem(np.random.default_rng(seed))
    settings |= {"activation": "tanh", "max_iter": 3, "epsilon": 1e-4, "early_stopping": False, "n_iter_no_change": 9}
    x = x.astype(np.float32)
    models = [getattr(module, name)(random_state=seed, **settings).fit(x, y, weights) for module in (ours, theirs)]
    assert_same_model(*models, x, 2e-4)


@pytest.mark.parametrize("seed", range(30))
def test_partial_fits_and_warm_starts_give_their_model(seed):
    name, settings, x, y, weights = random_problem(np.random.default_rng(seed))
    settings |= {"early_stopping": False, "max_iter": 2, "n_iter_no_change": 99}
    classes = {"classes": np.unique(y) if y.ndim == 1 else range(4)} if name == "MLPClassifier" else {}
    models = []
    for module in (ours, theirs):
        model = getattr(module, name)(random_state=np.random.RandomState(0) if seed % 2 else 0, **settings)
        for part in (slice(30), slice(None), slice(5, 25)):
            model.partial_fit(x[part], y[part], None if weights is None else weights[part], **classes)
        model.set_params(warm_start=True).fit(x, y).partial_fit(x, y)
        model.best_loss_ = None  # a warm start forgets ours
        models.append(model)
    assert_same_model(*models, x, 1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_lbfgs_takes_their_first_steps(seed):
    name, settings, x, y, weights = random_problem(np.random.default_rng(seed))
    y = y[:, 0] if name == "MLPRegressor" and y.ndim == 2 else y
    settings |= {"solver": "lbfgs", "max_iter": 6}
    found, expected = (getattr(each, name)(random_state=0, **settings).fit(x, y, weights) for each in (ours, theirs))
    assert (found.n_iter_, found.loss_) == (expected.n_iter_, pytest.approx(expected.loss_, rel=1e-7))
    np.testing.assert_allclose(found.coefs_[0], expected.coefs_[0], atol=1e-6)
