"""Early stopping, calibration and intervals hold however the rows are ordered, repeated or grouped."""

import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit, cross_val_score
from tabular_helpers import classifier, coverage, regressor

from mlp_fast import FitWarning
from mlp_fast.tabular import TabularRegressor, _calibration, _ensemble, _recipe


def problem(seed, rows=2600):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 8))
    return rng, x, 2 * x[:, 0] + rng.normal(size=rows)


ROWS = np.arange(600)
ORDERS = {
    "sorted by target": lambda rng, x, y: np.argsort(y[ROWS]),
    "sorted by a column": lambda rng, x, y: np.argsort(x[ROWS, 0]),
    "interleaved": lambda rng, x, y: np.argsort(y[ROWS]).reshape(6, -1).T.ravel(),
    "twice": lambda rng, x, y: np.tile(ROWS, 2),
    "thrice, shuffled": lambda rng, x, y: rng.permutation(np.tile(ROWS, 3)),
    "resampled": lambda rng, x, y: rng.choice(ROWS, 1500),
}


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
def test_quality_and_coverage_hold_in_any_order(order, seed):
    rng, x, y = problem(seed)
    rows, new = order(rng, x, y), slice(600, None)
    model = regressor().fit(x[rows], y[rows])
    assert root_mean_squared_error(y[new], model.predict(x[new])) < 1.2  # the noise is 1
    assert coverage(model, x[new], y[new]) == pytest.approx(0.9, abs=0.05)
    shares = classifier().fit(x[rows], y[rows] > 0).predict_proba(x[new])
    assert log_loss(y[new] > 0, shares) < 0.38  # the truth has 0.32


@pytest.mark.parametrize("extra", ["row number", "identifier", "rounding", "float32"])
def test_copies_are_found_beside_other_columns(extra):
    rng, x, y = problem(0)
    rows = np.append(rng.permutation(np.tile(ROWS, 2)), np.arange(600, 2600))
    frame = pd.DataFrame(x.round() if extra == "rounding" else x).iloc[rows]
    if extra == "float32":
        frame.iloc[::2] = frame.iloc[::2].astype(np.float32)
    elif extra != "rounding":
        frame["id"] = rng.permutation(len(rows)) if extra == "row number" else [f"row {row}" for row in rows]
    model = regressor().fit(frame[:1200], y[rows[:1200]])
    assert coverage(model, frame[1200:], y[600:]) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("form", [np.asarray, lambda cells: pd.get_dummies(pd.DataFrame(cells).astype(str))])
def test_rows_that_coincide_by_chance_are_all_learned(rng, form):
    cells, effects = rng.integers(4, size=(1500, 3)), rng.normal(size=(4, 4, 4))
    y = effects[tuple(cells.T)]
    assert regressor().fit(form(cells)[:1000], y[:1000]).score(form(cells)[1000:], y[1000:]) > 0.95


def customers(blur=0.0, months=5):
    rng, traits, level = problem(0, 1400)
    customer, month = np.divmod(np.arange(1400 * months), months)
    frame = pd.DataFrame(traits[customer] + blur * rng.normal(size=(len(month), 8))).assign(month=month)
    return rng, frame, level[customer] + 0.3 * rng.normal(size=len(month)), customer


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("order", ["together", "together, blurred", "by month", "shuffled", "uneven"])
def test_several_rows_for_each_subject(order, named):
    rng, frame, y, customer = customers(0.1 * ("blurred" in order))
    frame = frame.assign(id=[f"c{each}" for each in customer]) if named else frame
    rows = {"by month": np.argsort(frame.month[:2000], kind="stable"), "shuffled": rng.permutation(2000)}
    rows["uneven"] = rows["shuffled"][:1400]
    rows = rows.get(order, np.arange(2000))
    model = regressor().fit(frame.iloc[rows], y[rows])
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        assert coverage(model, frame[2000:], y[2000:]) == pytest.approx(0.9, abs=0.06)


@pytest.mark.usefixtures("brief")
@pytest.mark.parametrize("levels", [10, 300])
def test_a_table_sorted_by_a_category_learns_every_level(rng, levels):
    level, effects = np.sort(rng.integers(levels, size=2000)), rng.normal(size=levels)
    frame = pd.DataFrame({"town": [f"town {each}" for each in level], "noise": rng.normal(size=2000)})
    y, again = effects[level] + 0.3 * rng.normal(size=(2, 2000))
    model = regressor().fit(frame, y)
    assert root_mean_squared_error(again, model.predict(frame)) < 0.4
    assert coverage(model, frame, again) == pytest.approx(0.9, abs=0.05)


@pytest.mark.usefixtures("brief")
def test_no_sample_follows_a_pattern_in_the_rows(rng, monkeypatch):
    for module, name in [(_calibration, "MAX_SCORES"), (_ensemble, "MAX_START_VALUES"), (_recipe, "SAMPLE_ROWS")]:
        monkeypatch.setattr(module, name, 1000)
    y = np.arange(2000) % 2
    x = (6 * y + rng.normal(size=2000))[:, None]
    model = classifier().fit(x, y)
    assert log_loss(y, model.predict_proba(x)) < 0.03
    np.testing.assert_allclose(model.predict_proba([[3]]), 0.5, atol=0.35)


@pytest.mark.parametrize("cv", [None, 3, GroupKFold(3)])
def test_groups_that_only_the_user_knows(cv):
    rng, frame, y, customer = customers(0.1)
    rows = rng.permutation(2000)
    model = regressor(cv=cv).fit(frame.iloc[rows], y[rows], groups=[f"c{each}" for each in customer[rows]])
    assert coverage(model, frame[2000:], y[2000:]) == pytest.approx(0.9, abs=0.06)


@pytest.mark.usefixtures("brief")
@pytest.mark.parametrize("cv", [4, KFold(4), ShuffleSplit(4, random_state=0), TimeSeriesSplit(4)], ids=str)
def test_each_split_gives_a_member(cv, tmp_path):
    _, x, y = problem(0)
    weights = np.arange(1000) % 10 > 0
    model = regressor(cv=cv).fit(x[:1000], np.where(weights, y[:1000], 1e6), weights)
    model.save(tmp_path / "model")
    assert len(TabularRegressor.load(tmp_path / "model").networks_) == 4
    assert coverage(model, x[1000:], y[1000:]) == pytest.approx(0.92, abs=0.06)


@pytest.mark.usefixtures("brief")
def test_a_member_never_trains_on_the_rows_that_its_split_leaves_out():
    _, x, y = problem(0)
    shifted = y + 10 * (np.arange(2600) >= 2000)
    model = regressor(cv=[(range(2000), range(2000, 2600))]).fit(x, shifted)
    assert abs(model.predict(x).mean()) < 1
    assert np.ptp(model.predict_interval(x), axis=1).min() > 15


@pytest.mark.usefixtures("brief")
def test_validation_rows_set_the_intervals_and_the_calibration():
    rng, x, y = problem(0)
    noisy = y + 3 * rng.normal(size=2600)
    model = regressor().fit(x[:600], y[:600], X_val=x[600:1600], y_val=noisy[600:1600])
    assert coverage(model, x[1600:], noisy[1600:]) == pytest.approx(0.9, abs=0.04)
    labels, blurred = (np.where(each > 0, "up", "down") for each in (y, noisy))
    model = classifier().fit(x[:600], labels[:600], X_val=x[600:1600], y_val=blurred[600:1600])
    assert log_loss(blurred[1600:], model.predict_proba(x[1600:])) < 0.62


@pytest.mark.usefixtures("brief")
def test_validation_rows_that_lack_a_class_do_not_suppress_it():
    _, x, y = problem(0)
    labels = np.digitize(y, [0, 2.5])
    rows = 2000 + np.flatnonzero(labels[2000:] < 2)
    model = classifier().fit(x[:2000], labels[:2000], X_val=x[rows], y_val=labels[rows])
    assert model.predict_proba(x)[:, 2].mean() == pytest.approx(np.mean(labels == 2), abs=0.04)


def test_intervals_from_a_handful_of_residuals_cover_on_average(rng):
    fits = [_calibration.fit_interval(np.zeros(3), rng.normal(size=3), np.ones(3)) for _ in range(1000)]
    reach = np.ravel([_calibration.half_width(np.zeros(1), *fit, 0.9) for fit in fits])
    assert np.mean(np.abs(rng.normal(size=1000)) < reach) == pytest.approx(0.9, abs=0.03)


@pytest.mark.usefixtures("brief")
def test_groups_are_routed_to_fit():
    _, frame, y, customer = customers(months=2)
    with sklearn.config_context(enable_metadata_routing=True):
        model = regressor().set_fit_request(groups=True)
        assert cross_val_score(model, frame, y, cv=GroupKFold(2), params={"groups": customer}).min() > 0.7


X, Y = np.arange(12.0)[:, None] / 7, [0, 1] * 6


@pytest.mark.parametrize(
    ("cv", "options", "message"),
    [
        (None, {"groups": [1, 2]}, "one value for each row"),
        (None, {"groups": [1] * 12}, "2 groups"),
        (None, {"groups": [1, 2, None] * 4}, r"groups\[2\] is a gap"),
        (None, {"X_val": X}, "both X_val and y_val"),
        (None, {"X_val": X, "y_val": [7] * 12}, r"y_val\[0\] is 7, which is not a class"),
        (None, {"X_val": X, "y_val": [0]}, "X_val has 12 rows, but y_val has 1"),
        (3, {"X_val": X, "y_val": Y}, "give one of them"),
        (1, {}, "cv must be"),
        ([], {}, "no splits"),
        ([([0, 1], [1, 2])], {}, "split 0 of cv"),
        ([([0, 1], [99])], {}, "split 0 of cv"),
    ],
)
def test_bad_splits_are_named(cv, options, message):
    with pytest.raises(ValueError, match=message):
        classifier(cv=cv).fit(X, Y, **options)


@pytest.mark.usefixtures("brief")
def test_a_row_number_in_a_file_sorted_by_class_warns(rng):
    frame, y = pd.DataFrame({"size": rng.normal(size=300), "Id": range(300)}), np.repeat(list("bca"), 100)
    for rows in (np.arange(300), rng.permutation(300)[:200]):
        with pytest.warns(FitWarning, match="column 'Id' counts the rows"):
            classifier().fit(frame.iloc[rows], y[rows])
    with pytest.warns(FitWarning, match="column 'Id' counts the rows"):
        regressor().fit(frame, np.sort(rng.normal(size=300)))
    with warnings.catch_warnings(action="error"):
        regressor().fit(frame, np.sqrt(frame.Id))
        regressor().fit(frame[frame["size"] > 0], 2 * frame.Id[frame["size"] > 0])
        classifier().fit(frame, rng.permutation(y))
        classifier().fit(frame, frame["size"] > 0)
