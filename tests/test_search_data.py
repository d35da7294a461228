"""Labels, folds, scorers, patience and the refit, against plain fits and scikit-learn."""

import enum
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import blobs, run_python
from scipy import sparse
from sklearn import metrics, model_selection
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from test_search import assert_same

import mlp_fast
from mlp_fast import search

X, Y = blobs(150)
X = X + np.random.default_rng(0).normal(size=X.shape).astype(X.dtype)
WORDS = np.array(["ant", "bee", "cat"])[Y]
GROUPS = np.arange(150) * 7 % 15
WEIGHTS = np.random.default_rng(1).uniform(0, 2, 150)
POINT = {"width": [6], "learning_rate": [0.05]}
Animal = enum.Enum("Animal", "ant bee cat")


def one(y=Y, x=X, space=None, **options):
    return search.grid_search(x, y, POINT | (space or {}), **{"loss": "cross_entropy", "epochs": 4} | options)


def plain_fit(x, y, outputs=3, loss="cross_entropy", **options):
    net = mlp_fast.Network.from_sizes([5, 6, outputs], loss=loss, seed=0)
    return net, net.fit(x, y, **{"optimizer": mlp_fast.Adam(0.05), "epochs": 4, "warn": False} | options)


def assert_same_weights(result, net):
    np.testing.assert_array_equal(result.best_network.get_parameters(), net.get_parameters())


@pytest.mark.parametrize(
    "y",
    [
        WORDS,
        WORDS.tolist(),
        WORDS[:, None],
        WORDS.astype(np.dtypes.StringDType()),
        pd.Series(WORDS),
        pd.Categorical(WORDS, ["cat", "unused", "bee", "ant"]),
        pd.DataFrame({"y": WORDS}),
        pl.Series(WORDS, dtype=pl.Categorical),
        pd.cut(Y, 3),
        pd.Categorical(Y / 4),
        pd.Series(Y - 1, dtype="Int64"),
        Y - 1.0,
        Y * 10**12,
        Y.astype("datetime64[D]"),
    ],
    ids=lambda y: f"{type(y).__name__}-{getattr(y, 'dtype', '')}"[:30],
)
def test_labels_of_any_type_give_the_search_of_their_indices(y):
    result, numbered, labels = pickle.loads(pickle.dumps(one(y))), one(), np.asarray(y).ravel()
    assert_same(result, numbered)
    assert result.classes.tolist() == [labels[index == Y].tolist()[0] for index in range(3)]
    assert result.predict(X).tolist() == result.classes[numbered.best_network.predict(X)].tolist()
    assert result.predict(X[0]) == result.predict(X)[0]


def test_labels_without_an_order_are_predicted():
    y = np.array([Animal[word] for word in WORDS])
    assert np.mean(one(y, epochs=20).predict(X) == y) > 0.7


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
@pytest.mark.parametrize("labels", [[False, True], ["no", "yes"], [-1, 1], [10, 30]], ids=str)
def test_two_classes(loss, labels):
    y = np.take(labels, Y == 1)
    result = one(y, loss=loss, epochs=30)
    assert (result.classes.tolist(), result.predict(X).dtype) == (labels, y.dtype)
    assert np.mean(result.predict(X) == y) > 0.75
    np.testing.assert_allclose(result.predict_proba(X) @ [1, 1], 1)


def test_class_indices_with_gaps_stay_the_networks_own():
    result = one(Y * 3 + 1, epochs=20)
    np.testing.assert_array_equal(result.predict(X), result.best_network.predict(X))
    with pytest.warns(UserWarning, match="3 classes get 601 outputs"):
        one(Y * 300)


def test_class_weights_go_by_label():
    assert_same(one(WORDS, class_weight={"cat": 5}), one(class_weight={2: 5}))
    assert_same(one(Y - 1, class_weight={1: 5}), one(class_weight={2: 5}))


def test_a_label_may_be_in_the_validation_rows_alone():
    kept = Y != 0
    result = one(WORDS[kept], X[kept], validation=(X, WORDS))
    assert result.classes.tolist() == ["ant", "bee", "cat"]
    assert result.best_score == np.mean(result.predict(X) == WORDS)


def test_a_built_network_tells_its_loss():
    def build(seed, width):
        return mlp_fast.Network.from_sizes([5, width, 3], loss="cross_entropy", seed=seed)

    assert_same(one(WORDS, build=build, loss=None), one())
    with pytest.raises(ValueError, match="2 classes, but build's network has 3 outputs"):
        one(np.where(Y, "a", "b"), build=build, loss=None)


class Classifier(ClassifierMixin, BaseEstimator):
    def fit(self, x, y, sample_weight=None):
        self.classes_, index = np.unique(y, return_inverse=True)
        self.net_ = plain_fit(x, index, len(self.classes_), sample_weight=sample_weight)[0]
        return self

    def predict(self, x):
        return self.classes_[self.net_.predict(x)]

    def predict_proba(self, x):
        return self.net_.predict_proba(x)


class Regressor(RegressorMixin, BaseEstimator):
    def fit(self, x, y, sample_weight=None):
        self.net_ = plain_fit(x, y, y[0].size, "mse", sample_weight=sample_weight)[0]
        return self

    def predict(self, x):
        return self.net_.predict(x)


@pytest.mark.parametrize(
    ("score", "y"),
    [
        ("accuracy", WORDS),
        ("f1_macro", WORDS),
        ("neg_log_loss", WORDS),
        ("roc_auc_ovr", Y),
        ("roc_auc", np.where(Y == 1, "yes", "no")),
        ("f1", np.where(Y == 1, 1, -1)),
        ("average_precision", Y == 1),
        (metrics.make_scorer(metrics.fbeta_score, beta=2, pos_label="no"), np.where(Y == 1, "yes", "no")),
        ("neg_mean_absolute_error", X[:, 0]),
        ("neg_root_mean_squared_error", X[:, :2]),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_folds_are_scored_as_scikit_learn_scores_them(score, y):
    cv = model_selection.KFold(3, shuffle=True, random_state=0)
    model, loss = (Regressor(), "mse") if y.dtype.kind == "f" else (Classifier(), "cross_entropy")
    expected = model_selection.cross_val_score(model, X, y, cv=cv, scoring=score)
    result = one(y, loss=loss, cv=cv, score=score)
    np.testing.assert_allclose(result.trials[0]["fold_scores"], expected, rtol=1e-5)
    assert result.best_score == pytest.approx(expected.mean(), rel=1e-5)
    training, held = next(cv.split(X))
    model.fit(X[training], y[training], WEIGHTS[training])
    weighted = metrics.get_scorer(score)(model, X[held], y[held], sample_weight=WEIGHTS[held])
    result = one(y, loss=loss, cv=[(training, held)], score=score, sample_weight=WEIGHTS)
    assert result.best_score == pytest.approx(weighted, rel=1e-5)


@pytest.mark.parametrize(("labels", "positive"), [(["no", "yes"], "yes"), ([1, 2], 1), ([3, 7], 7)])
def test_the_positive_class_is_1_or_else_the_second(labels, positive):
    y = np.take(labels, Y == 1)
    result = one(y, validation=(X, y), score="recall", epochs=10)
    assert result.best_score == metrics.recall_score(y, result.predict(X), pos_label=positive)


def test_the_log_loss_needs_no_row_of_a_rare_class():
    kept = Y != 0
    result = one(WORDS, validation=(X[kept], WORDS[kept]), score="neg_log_loss")
    assert result.best_score == pytest.approx(-result.trials[0]["validation_loss"], rel=1e-5)


def test_counts_of_zero_suit_the_poisson_deviance():
    result = one(loss="poisson", validation=(X, Y), score="neg_mean_poisson_deviance")
    assert result.best_score == pytest.approx(-metrics.mean_poisson_deviance(Y, result.predict(X)))


def test_scorers_take_several_labels_and_rows_of_probabilities():
    y = X[:, :2] > 0
    result = one(y, loss="binary_cross_entropy", validation=(X, y), score="roc_auc")
    assert result.best_score == pytest.approx(metrics.roc_auc_score(y, result.predict_proba(X)))
    assert one(np.eye(3)[Y], score="f1_macro").best_score == one(score="f1_macro").best_score


@pytest.mark.parametrize("score", ["neg_mean_absolute_error", "explained_variance", "neg_mean_poisson_deviance"])
def test_a_scorer_for_values_is_refused_for_words(score):
    with pytest.raises(ValueError, match="is for values"):
        one(WORDS, score=score)


def test_a_scorer_leaves_out_masked_targets():
    y = np.where(np.arange(300).reshape(150, 2) % 7, X[:, :2], np.nan)
    known = ~np.isnan(y)
    options = {"loss": "mse", "sample_weight": known, "score": "neg_mean_absolute_error"}
    result = one(y, validation=(X, y, known), **options)
    assert result.best_score == pytest.approx(-np.nanmean(np.abs(result.predict(X) - y), axis=0).mean())
    assert_same_weights(one(y, cv=3, **options), plain_fit(X, y, 2, "mse", sample_weight=known)[0])


def held_rows(**options):
    """Of each fold, read back from an input that holds the row's number."""
    held = []
    one(x=np.arange(150.0) / 256, score=lambda net, x, y: held.append((x[:, 0] * 256).astype(int)) or 0, **options)
    return held


def test_a_number_of_folds_is_shuffled_and_stratified():
    y = np.repeat([0, 1], [140, 10])
    held = held_rows(y=y, cv=5)
    assert sorted(np.concatenate(held)) == list(range(150))
    assert [np.bincount(y[rows]).tolist() for rows in held] == [[28, 2]] * 5
    assert held[0].tolist() != held_rows(y=y, cv=5, seed=1)[0].tolist()


@pytest.mark.parametrize(("cv", "sizes"), [(None, [30]), (3, [50] * 3), (model_selection.GroupKFold(5), [30] * 5)])
def test_a_group_stays_on_one_side(cv, sizes):
    held = held_rows(cv=cv, groups=[f"patient {each}" for each in GROUPS])
    assert list(map(len, held)) == sizes
    assert all(np.isin(GROUPS, GROUPS[rows]).sum() == len(rows) for rows in held)


def test_groups_with_a_rare_class_are_spread_over_the_folds():
    y = ((GROUPS < 3) & (np.arange(150) < 30)).astype(int)
    assert [y[rows].sum() for rows in held_rows(y=y, cv=3, groups=GROUPS)] == [2, 2, 2]


@pytest.mark.parametrize("options", [{"refit": True}, {"cv": 3}, {"cv": 3, "groups": GROUPS}], ids=list)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_the_refit_is_a_plain_fit_on_all_rows(options, form):
    result = one(WORDS, form(X), sample_weight=WEIGHTS, class_weight="balanced", **options)
    assert_same_weights(result, plain_fit(form(X), Y, sample_weight=WEIGHTS, class_weight="balanced")[0])
    assert (result.refit_epochs, result.best_network.n_threads) == (4, None)
    assert result.best_network.input_names == (tuple(range(5)) if form is pd.DataFrame else None)


def test_the_refit_includes_given_validation_rows():
    result = one(Y[:100], X[:100], sample_weight=np.full(100, 7), validation=(X[100:], Y[100:]), refit=True)
    assert_same_weights(result, plain_fit(X, Y, sample_weight=np.ones(150))[0])


def test_a_refit_that_diverges_leaves_the_trials_network():
    rates = iter([0.05] * 4 + [1e30] * 4)
    with pytest.warns(UserWarning, match="the refit diverged"):
        result = one(space={"learning_rate": [lambda epoch: next(rates)]}, refit=True)
    assert result.refit_epochs is None
    assert_same_weights(result, one().best_network)


def test_patience_chooses_the_epochs_of_the_refit():
    splits, space = list(model_selection.KFold(3).split(X)), {"epochs": [200], "patience": [3]}
    fits = [plain_fit(X[a], Y[a], validation=(X[b], Y[b]), epochs=200, patience=3) for a, b in splits]
    best = [history.best_epoch + 1 for _, history in fits]
    result = one(space=space, cv=iter(splits))
    assert result.trials[0]["best_epochs"] == best
    assert result.trials[0]["trained_epochs"] == [each + 3 for each in best]
    assert result.refit_epochs == round(np.mean(best))
    assert_same_weights(result, plain_fit(X, Y, epochs=result.refit_epochs)[0])
    assert_same_weights(one(space=space, cv=splits, refit=False), fits[0][0])


def test_epochs_as_a_key_apply_to_the_fine_stage():
    space = POINT | {"epochs": [2, 15], "patience": [None, 20]}
    result = search.coarse_to_fine(X, Y, space, loss="cross_entropy", score="loss", n_coarse=4, n_fine=4)
    assert [trial["trained_epochs"] for trial in result.trials[:4]] == [[1]] * 4
    assert sorted(trial["trained_epochs"] for trial in result.trials[4:]) == [[2], [2], [15], [15]]
    assert result.best_params["epochs"] == 15


def test_ids_stay_exact_in_folds_and_the_refit():
    ids = 2**24 + np.arange(80)[:, None] % 2

    def build(seed):
        layers = [mlp_fast.Embedding(2**24 + 2, 1, seed=seed), mlp_fast.Dense(1, 2)]
        return mlp_fast.Network(layers, "cross_entropy", seed=seed)

    y = np.where(ids[:, 0] % 2, "odd", "even")
    result = search.grid_search(ids, y, {"learning_rate": [0.1]}, build=build, cv=2, epochs=20)
    assert (result.best_score, result.predict(ids[:2]).tolist()) == (1, ["even", "odd"])


@pytest.mark.parametrize("score", ["f1_macro", metrics.get_scorer("f1_macro")], ids=type)
def test_a_checkpoint_keeps_folds_and_epochs(tmp_path, monkeypatch, score):
    options = {"space": {"patience": [2, 3]}, "epochs": 99, "cv": 3, "score": score, "checkpoint": tmp_path / "search"}
    first = one(WORDS, **options)
    monkeypatch.delattr("mlp_fast.search._runner.run")
    assert_same(one(WORDS, **options), first)
    assert one(WORDS, refit=False, **options).trials == first.trials
    for change in ({"cv": 4}, {"groups": GROUPS}, {"score": "f1_micro"}):
        with pytest.raises(ValueError, match="not a checkpoint of this search"):
            one(WORDS, **options | change)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": [*WORDS[:-1].tolist(), np.nan]}, r"y\[149\] is nan, which is a gap"),
        ({"y": pd.Series([*WORDS[:-1], None], dtype="string")}, r"y\[149\] is <NA>, which is a gap"),
        ({"y": np.append(Y[:-1], np.nan)}, r"y\[149\] is nan, which is a gap"),
        ({"y": np.ma.masked_equal(WORDS, WORDS[0])}, r"y\[0\] is None, which is a gap"),
        ({"y": [*WORDS[:-1].tolist(), 1]}, "y mixes int and str"),
        ({"y": WORDS, "validation": (X, Y)}, "y with validation y mixes"),
        ({"y": ["a"] * 150}, "two are needed"),
        ({"y": WORDS, "loss": "binary_cross_entropy"}, 'use "cross_entropy"'),
        ({"y": WORDS, "loss": "mse"}, "must hold real numbers"),
        ({"y": WORDS, "class_weight": {0: 2}}, r"names \[0\], but the classes are \['ant'"),
        ({"cv": 1}, "cv must be at least 2"),
        ({"cv": 0.2}, "cv must be a number of folds"),
        ({"cv": 16, "groups": GROUPS}, "as many groups, not 15"),
        ({"cv": 3, "validation": 0.3}, "only one"),
        ({"cv": iter([])}, "no splits"),
        ({"cv": [([0, 1], [1, 2])]}, "other rows to score"),
        ({"cv": [([0, 1], [150])]}, "not a pair of lists of row numbers"),
        ({"cv": model_selection.GroupKFold()}, "'groups' parameter should not be None"),
        ({"cv": [([0, 1], [15])], "groups": GROUPS}, "a group on both sides"),
        ({"cv": [([0, 1], [2])], "sample_weight": np.arange(150) != 2}, "validation rows of fold 0 all have a weight"),
        ({"groups": GROUPS[1:]}, "one value for each row"),
        ({"groups": [*GROUPS[1:], None]}, r"groups\[149\] is None"),
        ({"groups": GROUPS, "validation": (X, Y)}, "only one"),
        ({"score": "f1_marco"}, "unknown score 'f1_marco'"),
        ({"score": "roc_auc"}, "'roc_auc' cannot score the validation rows"),
        ({"score": "neg_log_loss", "y": X[:, 0], "loss": "mse"}, "cannot score"),
        ({"score": "f1_macro", "loss": "mse"}, "cannot score"),
        ({"score": "roc_auc", "y": Y == 0, "validation": (X[Y > 0], Y[Y > 0] == 0)}, "where a class is missing"),
        ({"score": metrics.f1_score}, r"pass make_scorer\(f1_score\)"),
        ({"cv": model_selection.KFold}, "cv must be"),
        ({"y": [[0], [0, 1]]}, "rows of one length"),
        ({"refit": "accuracy"}, "refit must be"),
        ({"space": {"epochs": [0]}}, "epochs must be at least 1"),
        ({"space": {"patience": [2.5]}}, "patience must be an integer"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_mistakes_are_refused_before_any_training(monkeypatch, options, message):
    monkeypatch.delattr("mlp_fast.search._runner.run")
    with pytest.raises((TypeError, ValueError), match=message):
        one(**options)


def test_only_its_scorers_need_scikit_learn():
    code = """
        import sys
        sys.modules["sklearn"] = sys.modules["pandas"] = None
        from mlp_fast import search
        given = {"x": range(8), "y": list("ab") * 4, "space": {}, "loss": "cross_entropy"}
        print(search.grid_search(**given, cv=2, groups=list("ppqqrrss")).classes)
        try: search.grid_search(**given, score="f1")
        except ImportError as error: print(error)
    """
    assert run_python(code).splitlines() == [
        "['a' 'b']",
        "score='f1' is none of loss, accuracy; other names need scikit-learn",
    ]


@pytest.mark.parametrize("options", [{}, {"cv": 2}])
def test_raw_columns_reach_networks_that_standardize_them(rng, options):
    t = rng.uniform(-1, 1, 300)
    x, y = 1.8e9 + 20 * t, 1e9 + np.sin(2 * t)
    space = {"hidden": [(8,)], "activation": ["tanh"], "standardize": [True], "epochs": [200]}
    space |= {"optimizer": ["soap", "bfgs"], "learning_rate": [0.01], "batch_size": [64], "average": [0.9]}
    result = search.grid_search(x, y, space, loss="mse", seed=0, **options)
    assert [trial["status"] for trial in result.trials] == [result.trials[0]["status"]] * 2
    assert result.best_params["optimizer"] == "bfgs"
    np.testing.assert_allclose(result.predict(x) - 1e9, np.sin(2 * t), atol=1e-3)


def test_bfgs_with_dropout_is_refused_before_any_trial(rng, monkeypatch):
    monkeypatch.delattr("mlp_fast.search._runner.run")
    space = {"optimizer": ["adam", "sgd", "bfgs"], "dropout": [0, 0.2, 0]}
    with pytest.raises(ValueError, match="Dropout"):
        search.grid_search(rng.normal(size=(50, 2)), rng.normal(size=50), space, loss="mse")
