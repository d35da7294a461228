"""What our estimators add, and the faults that they do not copy."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import blobs
from scipy.special import expit
from sklearn import metrics, neural_network
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mlp_fast
from mlp_fast.sklearn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = blobs(300)
X_VAL, Y_VAL = blobs(100, seed=1)


def classifier(**settings):
    return MLPClassifier(
        **{"hidden_layer_sizes": 12, "max_iter": 20, "learning_rate_init": 0.02, "random_state": 0} | settings
    )


def test_pipelines_searches_and_calibration():
    labels, frame = np.array(["a", "b", "c"])[Y], pd.DataFrame(X, columns=list("vwxyz"))
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), classifier())
    search = GridSearchCV(pipeline, {"mlpclassifier__dropout": [0, 0.1]}, cv=2).fit(frame, labels)
    assert search.best_score_ > 0.9
    assert list(search.best_estimator_[-1].feature_names_in_) == list("vwxyz")
    assert CalibratedClassifierCV(classifier(), cv=2).fit(X, labels).score(X, labels) > 0.9


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_continues_exactly_and_alone(clone):
    model = classifier(dropout=0.2).fit(X, Y)
    twin, before = clone(model), model.coefs_[0].copy()
    twin.partial_fit(X, Y)
    np.testing.assert_array_equal(model.coefs_[0], before)
    np.testing.assert_array_equal(model.partial_fit(X, Y).coefs_[0], twin.coefs_[0])


def test_assigned_and_edited_weights_take_effect_as_in_scikit_learn(rng):
    x, results = X.astype(float), []
    other = [rng.normal(size=shape) for shape in [(5, 12), (12, 3)]]
    for kind in (MLPClassifier, neural_network.MLPClassifier):
        model, seen = kind(12, max_iter=3, random_state=0).fit(x, Y), []
        saved = model.coefs_
        model.coefs_ = copy.deepcopy(other)
        seen.append(model.predict_proba(x))
        model.coefs_[0] = 2 * other[0]
        model.intercepts_[1][:] = [1, 2, 3]
        seen.append(model.partial_fit(x, Y).predict_proba(x))
        model.coefs_ = saved
        seen.append(model.predict_proba(x))
        model.coefs_, model.intercepts_[0] = [other[0][:, :4], other[1][:4]], np.ones(4)
        results.append([*seen, model.predict_proba(x)])
    np.testing.assert_allclose(*results, atol=1e-10)


def test_a_model_can_be_made_from_weights_alone():
    model = MLPClassifier(activation="identity")
    model.coefs_, model.intercepts_, model.classes_ = [np.ones((5, 1))], [np.zeros(1)], np.array(["low", "high"])
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], expit(X.sum(axis=1)), atol=1e-6)
    assert list(model.predict([[1] * 5, [-1] * 5])) == ["high", "low"]
    model.coefs_[0] = np.full((5, 1), np.nan)
    with pytest.raises(ValueError, match=r"coefs_\[0\]"):
        model.predict(X)


def test_assigned_weights_can_be_trained_on():
    fitted, model = classifier().fit(X, Y), classifier(learning_rate_init=1e-5)
    model.coefs_, model.intercepts_ = copy.deepcopy((fitted.coefs_, fitted.intercepts_))
    model.partial_fit(X, Y, classes=[0, 1, 2])
    assert 0 < np.abs(model.coefs_[0] - fitted.coefs_[0]).max() < 1e-4


def test_class_weights_are_sample_weights():
    by_class = classifier(class_weight={2: 5.0}).fit(X, Y)
    np.testing.assert_array_equal(by_class.coefs_[0], classifier().fit(X, Y, np.where(Y == 2, 5, 1)).coefs_[0])
    balanced, weights = classifier(class_weight="balanced").fit(X, Y), 100 / np.bincount(Y)[Y]
    np.testing.assert_allclose(balanced.coefs_[0], classifier().fit(X, Y, weights).coefs_[0], atol=1e-5)


def test_our_activations_dropout_and_losses():
    model = classifier(
        hidden_layer_sizes=(8, 8), activation=["gelu", mlp_fast.ELU(2)], dropout=0.1, label_smoothing=0.1
    )
    kinds = [type(layer).__name__ for layer in model.fit(X, Y).network_.layers]
    assert kinds == ["Dense", "GELU", "Dropout", "Dense", "ELU", "Dropout", "Dense"]
    assert model.network_.loss == mlp_fast.CrossEntropy(0.1)
    y = X[:, 0] + np.random.default_rng(0).normal(size=300)
    bands = MLPRegressor(mlp_fast.Quantile([0.1, 0.9]), 8, learning_rate_init=0.02, random_state=0).fit(X, y).predict(X)
    assert np.mean((bands[:, 0] < y) & (y < bands[:, 1])) == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("scoring", [None, "loss", "f1_macro"])
def test_early_stopping_on_the_users_rows_and_metric(scoring):
    frames = [pd.DataFrame(x, columns=list("vwxyz")) for x in (X, X_VAL)]
    model = classifier(early_stopping=True, scoring=scoring).fit(frames[0], Y + 7, X_val=frames[1], y_val=Y_VAL + 7)
    scorer = metrics.get_scorer({None: "accuracy", "loss": "neg_log_loss"}.get(scoring, scoring))
    assert model.best_validation_score_ == pytest.approx(scorer(model, frames[1], Y_VAL + 7), abs=1e-6)
    assert model.t_ == 300 * model.n_iter_ == 300 * len(model.validation_loss_curve_)


def test_ctrl_c_raises_and_leaves_the_best_model():
    def scoring(model, x, y):
        if len(scores) == 3:
            raise KeyboardInterrupt
        scores.append(metrics.log_loss(y, model.predict_proba(x)))
        return scores[-1]

    model, scores = classifier(early_stopping=True, scoring=scoring), []
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y, X_val=X_VAL, y_val=Y_VAL)
    assert metrics.log_loss(Y_VAL, model.predict_proba(X_VAL)) == model.best_validation_score_ == scores[0]


def test_divergence_raises_and_keeps_good_weights():
    model = MLPRegressor(solver="sgd", max_iter=30, warm_start=True, random_state=0).fit(X, X[:, 0])
    before = model.predict(X)
    with pytest.raises(mlp_fast.DivergenceError):
        model.set_params(learning_rate_init=1e6).fit(X, X[:, 0])
    np.testing.assert_array_equal(model.predict(X), before)


def test_no_class_comes_from_an_overflow_and_logarithms_stay_finite():
    model = classifier().fit(X, Y)
    for method in (model.predict, model.predict_proba, model.predict_log_proba):
        with pytest.raises(ValueError, match="not finite"):
            method(np.full((1, 5), 3e38, np.float32))
    assert -np.inf < model.predict_log_proba(1e4 * X).min() < -80


def test_a_fit_no_better_than_a_constant_warns():
    with pytest.warns(mlp_fast.FitWarning, match="constant"):
        MLPRegressor(max_iter=40, random_state=0).fit(X, 1e6 + X[:, 0])
    with pytest.warns(mlp_fast.FitWarning, match="constant"):
        MLPClassifier(solver="lbfgs", alpha=1e9, random_state=0).fit(X, Y)


@pytest.mark.filterwarnings("ignore::mlp_fast.FitWarning")
def test_a_warm_start_has_its_full_budget_and_its_own_best():
    model = classifier(early_stopping=True, warm_start=True, n_iter_no_change=4, max_iter=100)
    model.fit(X, Y, X_val=X_VAL, y_val=Y_VAL).fit(X, (Y + 1) % 3, X_val=X_VAL, y_val=(Y_VAL + 2) % 3)
    assert model.n_iter_ >= 6
    assert model.best_validation_score_ == model.score(X_VAL, (Y_VAL + 2) % 3) < 0.9


def test_a_changed_setting_takes_effect_or_raises():
    model = classifier().fit(X, Y)
    before = model.coefs_[0].copy()
    np.testing.assert_allclose(model.set_params(learning_rate_init=1e-12).partial_fit(X, Y).coefs_[0], before)
    assert isinstance(model.set_params(activation="tanh").partial_fit(X, Y).network_.layers[1], mlp_fast.Tanh)
    with pytest.raises(ValueError, match="hidden_layer_sizes"):
        model.set_params(hidden_layer_sizes=3).partial_fit(X, Y)


@pytest.mark.filterwarnings("ignore::mlp_fast.FitWarning")
def test_batches_without_weight_do_no_harm():
    model = classifier(batch_size=10, shuffle=False).fit(X, Y, np.arange(300) >= 100)
    assert np.isfinite(model.loss_curve_).all()
    assert model.score(X, Y) > 0.9


@pytest.mark.parametrize(
    ("method", "data", "message"),
    [
        ("fit", (X[:, :3], Y + 0.5), "label type"),
        ("fit", (np.where(X > 5, np.nan, X)[:, :4], Y), "NaN"),
        ("fit", (X, Y, -np.ones(300)), "negative"),
        ("partial_fit", (X, Y + 1), "not in classes_"),
        ("partial_fit", (X, Y.astype(str)), "not in classes_"),
        ("partial_fit", (np.where(X > 5, np.inf, X), Y), "infinity"),
    ],
)
def test_bad_input_leaves_the_model_as_it_was(method, data, message):
    model = classifier().fit(X, Y)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        getattr(model, method)(*data)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("setting", [{"solver": "newton"}, {"alpha": -1}, {"activation": "rleu"}, {"max_iter": 1.5}])
def test_a_bad_parameter_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        classifier(**setting).fit(X, Y)
