import datetime
import decimal
import json
import pickle
import time
from functools import partial

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from helpers import ROOT
from scipy.special import expit
from sklearn.datasets import load_wine, make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import mean_squared_error
from sklearn.utils.estimator_checks import parametrize_with_checks
from tabular_helpers import classifier, regressor

import mlp_fast
from mlp_fast.tabular import TabularClassifier, TabularRegressor, _recipe


def messy(rows, seed=0):
    """Columns of every kind, as lists, and a target that five of them explain."""
    rng = np.random.default_rng(seed)
    size, colour, flag = rng.normal(size=rows), rng.choice(["red", "green", "blue"], rows), rng.random(rows) < 0.5
    days, count = rng.integers(1000, size=rows), rng.integers(5, size=rows)

    def with_gaps(values):
        return [None if gap else value for value, gap in zip(values, rng.random(rows) < 0.03, strict=True)]

    columns = {
        "size": with_gaps((1.7e15 + 1e3 * size).tolist()),
        "colour": with_gaps(colour.tolist()),
        "flag": with_gaps(flag.tolist()),
        "day": with_gaps([datetime.datetime(2024, 1, 1) + datetime.timedelta(int(day)) for day in days]),
        "count": with_gaps(count.tolist()),
        "wait": [datetime.timedelta(seconds=int(each)) for each in rng.integers(999, size=rows)],
        "price": [decimal.Decimal(int(each)) / 4 for each in rng.integers(99, size=rows)],
        "outliers": (rng.standard_cauchy(rows) ** 9).tolist(),
        "constant": [7] * rows,
        "empty": [None] * rows,
        "id": [f"row {seed} {row}" for row in range(rows)],
    }
    return columns, size + 2 * (colour == "red") + 2 * flag + 2 * (days % 7 >= 5) + 0.7 * count


FORMS = {
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "categories": lambda columns: pd.DataFrame(columns).astype({"colour": "category", "id": "category"}),
    "zoned": lambda columns: pd.DataFrame(columns).assign(
        day=lambda frame: frame.day.dt.tz_localize("UTC").dt.tz_convert(datetime.timezone(datetime.timedelta(hours=9)))
    ),
    "text dates": lambda columns: pd.DataFrame(columns | {"day": [day and str(day) for day in columns["day"]]}),
    "polars": pl.DataFrame,
    "polars kinds": lambda columns: pl.DataFrame(columns).cast({"colour": pl.Categorical, "day": pl.Date}),
    "arrow": pa.table,
    "arrow in pandas": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "rows": lambda columns: list(zip(*columns.values(), strict=True)),
}


@pytest.mark.usefixtures("brief")
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_a_messy_table_gives_one_good_model(form):
    (columns, y), (new, y_new) = messy(1500), messy(300, seed=1)
    plain = regressor().fit(pd.DataFrame(columns), y)
    expected = plain.predict(pd.DataFrame(new))
    assert plain.score(pd.DataFrame(new), y_new) > 0.88
    np.testing.assert_array_equal(regressor().fit(form(columns), y).predict(form(new)), expected)
    np.testing.assert_array_equal(plain.predict(form(new)), expected)
    for row in range(40):
        np.testing.assert_allclose(plain.predict(form(new)[row : row + 1]), expected[row], atol=1e-4)


@pytest.mark.usefixtures("brief")
@pytest.mark.filterwarnings("ignore::mlp_fast.FitWarning")
def test_surprises_at_prediction():
    columns, y = messy(300)
    frame = pd.DataFrame(columns)
    model = regressor().fit(frame, y)
    np.testing.assert_array_equal(model.predict(frame.iloc[:, ::-1].assign(extra=1)), model.predict(frame))
    np.testing.assert_array_equal(*(model.predict(frame.assign(colour=unseen)) for unseen in ("mauve", 5)))
    median = float(np.median(frame.price.astype(float)))
    np.testing.assert_array_equal(*(model.predict(frame.assign(price=price)) for price in (None, median)))
    np.testing.assert_array_equal(*(model.predict(frame.assign(size=size)) for size in (np.inf, 1e300)))
    assert model.predict(frame[:0]).shape == (0,)
    with pytest.raises(ValueError, match="lacks columns that training had: 'flag'"):
        model.predict(frame.drop(columns="flag"))
    with pytest.warns(mlp_fast.FitWarning, match="a readable number in column 'size'"):
        np.testing.assert_array_equal(*(model.predict(frame.assign(size=size)) for size in ("large", None)))
    with pytest.raises(ValueError, match="two columns named 'size'"):
        model.predict(pd.concat([frame, frame["size"]], axis=1))


@pytest.mark.usefixtures("brief")
def test_a_category_of_numbers_is_the_same_with_or_without_gaps(rng):
    codes = rng.integers(4, size=200)
    model = regressor().fit(pd.DataFrame({"code": pd.Categorical(codes)}), codes % 2)
    np.testing.assert_allclose(model.predict(pd.DataFrame({"code": [0, 1, 2, 3, np.nan]}))[:4], [0, 1, 0, 1], atol=0.1)


@pytest.mark.usefixtures("brief")
def test_numbers_held_as_text_are_not_taken_for_identifiers(rng):
    y = rng.normal(size=400)
    x = np.where(np.arange(400) % 50, y.astype(str), "?")[:, None]
    assert regressor().fit(x[:300], y[:300]).score(x[300:], y[300:]) > 0.9


@pytest.mark.usefixtures("brief")
def test_many_levels_are_learned_in_few_columns_without_a_leak(rng):
    levels, effects = rng.integers(2000, size=12_000), rng.normal(size=2000)
    frame = pd.DataFrame({"useful": levels.astype(str), "noise": rng.integers(5000, size=12_000).astype(str)})
    y = effects[levels] + 0.5 * rng.normal(size=12_000)
    model = regressor().fit(frame[:10_000], y[:10_000])
    assert model.networks_[0].widths[0] <= 6
    assert model.score(frame[10_000:], y[10_000:]) > 0.7
    low, high = model.predict_interval(frame[10_000:], 0.8).T
    assert np.mean((low < y[10_000:]) & (y[10_000:] < high)) == pytest.approx(0.8, abs=0.04)


@pytest.mark.usefixtures("brief")
@pytest.mark.parametrize(("scale", "offset"), [(2.0**-700, 0), (2.0**700, 0), (1, 1e9)])
def test_the_scale_of_the_target_does_not_matter(rng, scale, offset):
    x = rng.normal(size=(200, 2))
    y = np.round(4 * x[:, 0])
    found = (regressor().fit(x, scale * y + offset).predict(x) - offset) / scale
    np.testing.assert_allclose(found, regressor().fit(x, y).predict(x), atol=1e-3)


@pytest.mark.usefixtures("brief")
def test_a_table_with_nothing_to_read_is_refused_but_a_constant_target_is_learned():
    x = pd.DataFrame({"constant": [1] * 30, "empty": np.nan, "id": [f"row {row}" for row in range(30)]})
    with pytest.raises(ValueError, match="'constant': it is constant; 'empty': it is empty; 'id': no value repeats"):
        regressor().fit(x, range(30))
    x["size"] = range(30)
    np.testing.assert_array_equal(regressor().fit(x, [4.5] * 30).predict(x), 4.5)
    assert classifier().fit(x, ["only"] * 30).predict_proba(x).tolist() == [[1]] * 30


def test_the_defaults_beat_boosting_on_a_smooth_problem():
    x, y = make_friedman1(2000, random_state=0)
    models = TabularRegressor(random_state=0), HistGradientBoostingRegressor(random_state=0)
    ours, theirs = (mean_squared_error(y[600:], model.fit(x[:600], y[:600]).predict(x[600:])) for model in models)
    assert ours < theirs


def test_thirty_rows_with_a_class_of_one():
    x, y = load_wine(return_X_y=True)
    model = classifier().fit(x[::6], np.append(y[::6][:-1], 9))
    assert model.classes_.tolist() == [0, 1, 2, 9]
    assert model.score(x, y) > 0.85


@pytest.mark.usefixtures("brief")
@pytest.mark.parametrize("shift", [0, -4.5], ids=["balanced", "rare"])
def test_probabilities_are_calibrated(rng, shift):
    x = rng.normal(size=(12_000, 2))
    truth = expit(2 * x[:, 0] + shift)
    found = classifier().fit(x, rng.random(12_000) < truth).predict_proba(x)[:, 1]
    for band in np.array_split(np.argsort(found), 6):
        assert found[band].mean() == pytest.approx(truth[band].mean(), abs=0.04 if shift == 0 else 0.02)


@pytest.mark.usefixtures("brief")
def test_intervals_widen_with_the_noise_for_each_target(rng):
    x = rng.uniform(1, 5, (8000, 1))
    y = np.hstack([10 * x + x * rng.normal(size=x.shape), -x + 0.3 * rng.normal(size=x.shape)])
    bounds = regressor().fit(x[:4000], y[:4000]).predict_interval(x[4000:])
    inside = (bounds[..., 0] < y[4000:]) & (y[4000:] < bounds[..., 1])
    for half in (x[4000:, 0] < 3, x[4000:, 0] > 3):
        np.testing.assert_allclose(inside[half].mean(axis=0), 0.9, atol=0.035)


@pytest.mark.usefixtures("brief")
def test_weights(rng):
    x, y = rng.normal(size=(2000, 1)), rng.random(2000) < 0.2
    assert classifier(class_weight="balanced").fit(x, y).predict_proba(x).mean(axis=0) == pytest.approx(0.5, abs=0.03)
    assert regressor().fit(x, y, 1 + 3 * y).predict(x).mean() == pytest.approx(0.5, abs=0.05)
    wild = regressor().fit(np.vstack([x, [[1e9]]]), np.append(y, 1e9), np.arange(2001) < 2000)
    np.testing.assert_array_equal(wild.predict(x), regressor().fit(x, y, np.ones(2000)).predict(x))


@pytest.mark.usefixtures("brief")
def test_the_cores_do_not_change_the_result():
    columns, y = messy(300)
    frame = pl.DataFrame(columns)
    np.testing.assert_array_equal(*(regressor(n_jobs=jobs).fit(frame, y).predict(frame) for jobs in (1, 7)))


def test_the_time_budget_ends_training(monkeypatch, rng):
    clock, plain = [0.0], _recipe.Cycles.rates

    def rates(*arguments):
        clock[0] += 1
        return plain(*arguments)

    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(_recipe.Cycles, "rates", rates)
    x = rng.normal(size=(400, 2))
    model = regressor(time_budget=20, n_jobs=1).fit(x, x[:, 0])
    assert 15 <= clock[0] <= 20
    assert model.score(x, x[:, 0]) > 0.9


LABELS = {
    "text": np.array(['=a"', "é\n"]),
    "objects": np.array(["1", "01"], object),
    "booleans": np.array([False, True]),
    "floats": np.array([-1.0, 3.0], np.float32),
    "large": np.array([2**62 + 1, 2**62 + 2]),
    "dates": np.array(["2020-01-01", "2021-01-01"], "M8[ns]"),
    "bytes": np.array([b"a", b"\xff"]),
    "bins": np.asarray(pd.cut([1, 9.5], [0, 2.5, 10])),
    "bins of dates": np.asarray(pd.interval_range(pd.Timestamp("2020"), periods=2)),
    "days": np.array([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)]),
    "months": np.asarray(pd.period_range("2020-01", periods=2, freq="M")),
    "decimals": np.array([decimal.Decimal("0.1"), decimal.Decimal("2")]),
}


@pytest.mark.usefixtures("brief")
@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_a_saved_classifier_comes_back_whole(tmp_path, labels):
    columns, y = messy(400)
    frame = pd.DataFrame(columns | {"town": [f"town {row % 90}" for row in range(400)]})
    model = classifier().fit(frame, labels[(y > 3).astype(int)])
    model.save(tmp_path / "model")
    for twin in (TabularClassifier.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin.predict_proba(frame), model.predict_proba(frame))
        np.testing.assert_array_equal(twin.predict(frame), model.predict(frame), strict=True)
        assert twin.get_params() == model.get_params()
    assert model.predict(frame).dtype == labels.dtype


@pytest.mark.usefixtures("brief")
def test_a_saved_regressor_comes_back_and_is_not_taken_for_another_kind(tmp_path):
    columns, y = messy(200)
    frame, path = pd.DataFrame(columns), tmp_path / "model"
    (model := regressor().fit(frame, y)).save(path)
    np.testing.assert_array_equal(TabularRegressor.load(path).predict_interval(frame), model.predict_interval(frame))
    for kind in (TabularClassifier, mlp_fast.Network):
        with pytest.raises(ValueError, match="holds a TabularRegressor"):
            kind.load(path)


@pytest.mark.usefixtures("brief")
@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([[1], [2], [3]], ["a", None, "b"], r"y\[1\] is None"),
        ([[1], [2], [3]], ["a", np.nan, "b"], r"y\[1\] is nan, which is a gap"),
        ([[1], [2], [3]], ["a", " ", "b"], r"y\[1\] is blank"),
        ([[1], [2], [3]], ["Yes", "no", "yes"], "both 'Yes' and 'yes'"),
        (pd.DataFrame({"a": [1, 2]}), pd.Series([0, 1], [1, 0]), "same labels in another order"),
        (pl.DataFrame({"bag": [[1], [2]]}), [0, 1], "column 'bag'"),
        ([[1], [2], [3]], [0, 1], "3 rows, but y has 2"),
        ([[1], [2, 3]], [0, 1], "rows of one length"),
        (pd.DataFrame({"bag": [[1], [2]]}), [0, 1], "column 'bag'"),
    ],
)
def test_bad_input_is_named_and_loses_nothing(x, y, message):
    model = classifier().fit([[0, 0], [1, 1]] * 20, [0, 1] * 20)
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(x, y)
    assert model.predict([[0, 0], [1, 1]]).tolist() == [0, 1]


def test_files_of_format_1_still_open():
    folder = ROOT / "tests" / "fixtures"
    expected = json.loads((folder / "format-1-tabular.json").read_text())
    frame = pd.DataFrame(expected["rows"], columns=["size", "town", "day"]).iloc[:, ::-1]
    model = TabularClassifier.load(folder / "format-1-classifier.safetensors")
    assert model.predict(frame).tolist() == expected["labels"]
    np.testing.assert_allclose(model.predict_proba(frame), expected["shares"], atol=1e-5)
    intervals = TabularRegressor.load(folder / "format-1-regressor.safetensors").predict_interval(frame)
    np.testing.assert_allclose(intervals, expected["intervals"], atol=1e-5)


@pytest.mark.usefixtures("brief")
def test_targets_as_people_type_them(rng):
    x = rng.normal(size=(200, 1))
    clean, prices = np.where(x[:, 0] > 0, "up", "down"), np.round(2000 + 500 * x[:, 0], 2)
    typed = [f" {label}" if row % 7 == 0 else label for row, label in enumerate(clean)]
    model = classifier().fit(x, typed)
    np.testing.assert_array_equal(model.predict(x), classifier().fit(x, clean).predict(x))
    assert model.score(x, typed) == np.mean(model.predict(x) == clean)
    text = [f"${price:,.2f}" for price in prices]
    assert regressor().fit(x, text).score(x, text) == regressor().fit(x, prices).score(x, prices)
    with pytest.raises(ValueError, match=r"y\[0\] is 'ask', which is a gap"):
        regressor().fit(x, ["ask", *text[1:]])


@pytest.mark.usefixtures("brief")
@pytest.mark.parametrize(
    "setting",
    [
        partial(sklearn.config_context, transform_output="polars"),
        partial(sklearn.config_context, enable_metadata_routing=True),
        partial(joblib.parallel_config, prefer="processes"),
        partial(joblib.parallel_config, backend="loky"),
    ],
)
def test_other_libraries_settings_have_no_effect(setting):
    levels = np.arange(600) % 60
    frame = pd.DataFrame({"town": [f"town {level}" for level in levels]})
    with setting():
        found = regressor().fit(frame, levels).predict(frame)
    np.testing.assert_array_equal(found, regressor().fit(frame, levels).predict(frame))


def inexact(estimator):
    return {"check_sample_weight_equivalence_on_dense_data": "repeated rows fall into other folds"}


@pytest.mark.usefixtures("brief")
@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([classifier(), regressor()], expected_failed_checks=inexact)
def test_estimator_checks(estimator, check):
    check(estimator)
