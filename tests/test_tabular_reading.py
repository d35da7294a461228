"""A value means the same whichever type, spelling, library or batch holds it."""

import datetime
import decimal
import json
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tabular_helpers import regressor, through_csv

from mlp_fast import FitWarning
from mlp_fast.tabular._reading.frames import Table
from mlp_fast.tabular._reading.inference import infer

pytestmark = pytest.mark.usefixtures("brief")

RANDOM = np.random.default_rng(0)
MOMENTS = pd.Timestamp("2015-01-01") + pd.to_timedelta(RANDOM.integers(3000 * 1440, size=300), "min")
AMOUNTS = np.round(RANDOM.lognormal(7, 2, 300), 2)


def cells(values):
    return Table(pd.DataFrame({"v": values})).cells(0)


def learned(values):
    """The column's reader, and its numbers."""
    column, reading = infer("v", cells(values), np.zeros((len(values), 1)))
    return column, reading.numbers


def seconds(moments):
    return (moments - pd.Timestamp(0)).total_seconds().to_numpy()


def assert_read_as(values, expected):
    column, numbers = learned(values)
    np.testing.assert_allclose(numbers, expected, rtol=1e-12)
    alone = [column.read(cells(list(values)[row : row + 1])).numbers[0] for row in range(20)]
    np.testing.assert_array_equal(alone, numbers[:20])


DAY_FORMS = [
    *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d. %m. %Y", "%d-%m-%Y", "%-m/%-d/%y", "%d.%m.%y", "%y-%m-%d", "%Y/%m/%d"),
    *("%Y.%m.%d", " %Y-%m-%d ", "%Y-%-m-%-d", "%Y%m%d", "%d %b %Y", "%d-%b-%y", "%d%b%Y", "%B %-d, %Y", "%b. %d %Y"),
    *("%A, %d %B %Y", "%Y年%-m月%-d日", "%Y-%b-%d", "%Y_%m_%d", "%d %m %Y", "%-d.%-m.%y", "%d%m%Y"),
]
MINUTE_FORMS = [
    *("%Y-%m-%d %H:%M:%S UTC", "%Y-%m-%dT%H:%M:%S.000Z", "%Y%m%dT%H%M%S", "%d/%m/%Y %H:%M", "%-m/%-d/%Y %-I:%M:%S %p"),
    *("%a %b %d %H:%M:%S +0000 %Y", "%a, %d %b %Y %H:%M:%S GMT", "%H:%M %d.%m.%Y", "%d/%b/%Y:%H:%M:%S +0000"),
    *("%d-%m-%YT%H:%M", "%B %d, %Y at %I:%M%p", "%d%b%Y:%H:%M:%S", "%Y%m%d%H%M%S", "%Y:%m:%d %H:%M:%S"),
    *("%Y-%m-%d %H:%M:%S +0000 UTC", "%d-%b-%y %I.%M.%S.000000 %p", "%d.%m.%Y %H:%M Uhr"),
]


@pytest.mark.parametrize("form", DAY_FORMS + MINUTE_FORMS)
def test_dates_as_people_write_them(form):
    assert_read_as(MOMENTS.strftime(form), seconds(MOMENTS.floor("D") if form in DAY_FORMS else MOMENTS))


@pytest.mark.parametrize("form", ["%Z", "%z", "GMT%z (Central European Time)", "Europe/Paris"])
def test_zones_by_name_and_by_offset(form):
    local = MOMENTS.tz_localize("UTC").tz_convert("Europe/Paris")
    assert_read_as(local.strftime(f"%d %b %Y %H:%M {form}"), seconds(MOMENTS))


@pytest.mark.parametrize("frequency", ["D", "W", "M", "Q", "Y", "h"])
def test_periods_and_their_text(frequency):
    periods = MOMENTS.to_period(frequency)
    assert_read_as(periods, seconds(periods.start_time))
    written = through_csv(pd.DataFrame({"v": periods})).v
    np.testing.assert_array_equal(learned(periods)[0].read(cells(written)).numbers, seconds(periods.start_time))


@pytest.mark.parametrize("form", ["%Y-%m", "%m/%Y", "%m.%Y", "%b %Y", "%b-%y"])
def test_months(form):
    assert_read_as(MOMENTS.strftime(form), seconds(MOMENTS.to_period("M").start_time))


@pytest.mark.parametrize("form", ["%Y%m%d", "%m%d%Y"])
def test_dates_held_as_integers(form):
    assert_read_as(MOMENTS.strftime(form).astype(int), seconds(MOMENTS.floor("D")))


def test_dates_in_other_words_and_in_several_forms():
    texts = [
        "3 février 2020",
        "3. Februar 2020",
        "3 de febrero de 2020",
        "February 3rd, 2020",
        "2020-02-03",
        "43864",
        1580688000000,
    ]
    assert set(learned(texts)[1]) == {pd.Timestamp("2020-02-03").timestamp()}


@pytest.mark.parametrize("form", ["%d/%m/%y", "%d-%b-%y"])
def test_two_digit_years_keep_their_order(form):
    births = pd.date_range("1941-01-13", "2004-01-01", periods=200).floor("D")
    assert_read_as(births.strftime(form), seconds(births))


def test_one_value_settles_day_against_month_and_none_is_an_error():
    times = pd.date_range("2020-02-01", periods=3000, freq="min")
    texts = list(times.strftime("%d/%m/%Y %H:%M"))
    assert learned([*texts, "13/02/2020 00:00"])[1][0] == times[0].timestamp()
    for unclear in (texts, [*texts[:9], *["13/02/2020", "14/02/2020", "02/13/2020", "02/14/2020"]]):
        with pytest.raises(ValueError, match=r"column 'day'.*day or its month first"):
            regressor().fit(pd.DataFrame({"day": unclear}), np.arange(len(unclear)))
    model = regressor().fit(pd.DataFrame({"day": MOMENTS}), MOMENTS.year)
    with pytest.raises(ValueError, match=r"column 'day'.*'01/02/2020' could have"):
        model.predict(pd.DataFrame({"day": ["01/02/2020"]}))


def swapped(text, groups="."):
    return text.translate({ord(","): groups, ord("."): ","})


AMOUNT_FORMS = {
    **{form: form.format for form in ("${:,.2f}", " {:,.2f} ", "{:.2f}%", "USD {:,.2f}", "{:.2f} kg", "{:.8e}")},
    **{form: form.format for form in ("${:,.2f}/mo", "{:.2f} sq ft", "{:.2f} m2", "R {:.2f}", "Rs. {:,.2f}/-")},
    "decimal comma": lambda value: swapped(f"{value:.2f}"),
    "German": lambda value: swapped(f"{value:,.2f} €"),
    "French": lambda value: swapped(f"{value:,.2f}\xa0€", "\u202f").replace("-", "\u2212"),
    "Swiss": lambda value: f"CHF {value:,.2f}".replace(",", "'"),
    "accountants": lambda value: f"(${-value:,.2f})" if value < 0 else f"${value:,.2f}",
    "sign first": lambda value: f"{'-' * bool(value < 0)}£{abs(value):,.2f}",
    "sign last": lambda value: f"{abs(value):.2f}{'-' * bool(value < 0)}",
    "thousands": lambda value: f"{value / 1000:.5f}k" if value > 1000 else f"{value:.2f}",
    "full width": lambda value: "".join(chr(ord(each) + 0xFEE0) for each in f"{value:,.2f}"),
    "bytes": lambda value: f"{value:.2f}".encode(),
    "mixed": lambda value: (
        float(value) if value > 999 else decimal.Decimal(f"{value:.2f}") if value > 0 else str(value)
    ),
}


@pytest.mark.parametrize("form", AMOUNT_FORMS.values(), ids=AMOUNT_FORMS)
def test_amounts_as_people_write_them(form):
    signed = AMOUNTS * np.resize([1, 1, -1], 300)
    assert_read_as([form(value) for value in signed], signed)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1.234", "2.345.678"], [1234, 2345678]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["Rs. 950", "Rs. 1,200"], [950, 1200]),
        (["$1,234", "$2,345"], [1234, 2345]),
        (["950", "1,200", "1,234"], [950, 1200, 1234]),
        (
            ["12,50", "950", "960", "970", *(f"1,{n}" for n in range(100, 200))],
            [12.5, 950, 960, 970, *range(1100, 1200)],
        ),
        (["12,34,567", "1,234"], [1234567, 1234]),
        (["45%", "0.5", "0.25"], [0.45, 0.5, 0.25]),
        (["TRUE", "false", " True"], [1, 0, 1]),
        (["1:30", "01:30:05", "1:05 pm", "12:05 AM"], [5400, 5405, 47100, 300]),
        (
            ["2 days 01:00:00", "3 hrs", "90 min", "PT1H", "1d 2h", "-1 days +23:00:00"],
            [176400, 10800, 5400, 3600, 93600, -3600],
        ),
    ],
)
def test_what_the_values_settle(texts, expected):
    np.testing.assert_allclose(learned(texts)[1], expected)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["1,234", "2,345"], "could be 1234 or 1.234"),
        (["950", "1.200", "1.234"], "could be decimal or part the thousands"),
        (["45:30", "1:02:10"], "could be minutes or hours"),
        (["1.5", "2,5", "1.234"], "both decimal points and decimal commas"),
        ([f"{'$€'[row % 2]}{row}.50" for row in range(200)], "different units"),
        ([f"{row} {['kg', 'lb'][row % 2]}" for row in range(200)], "different units, kg and lb"),
        (["€5", *(f"${row}" for row in range(200))], "'€5' is not in"),
    ],
)
def test_amounts_that_could_be_either_are_refused(texts, message):
    with pytest.raises(ValueError, match=f"column 'price'.*{message}"):
        regressor().fit(pd.DataFrame({"price": texts}), np.arange(len(texts)))


@pytest.mark.parametrize(
    "texts",
    [
        ["A11", "A12", "A13"],
        ["10-14", "15-19", "1-4"],
        ["May", "June", "March"],
        ["1.2.10", "1.3.11", "2.1.12"],
        ["192.168.1.5", "10.0.0.1"],
        ["10.11.12", "10.12.11"],
        ["10.12.11.13", "10.11.12.10"],
        ["12 May Street", "3 June Road"],
        ["555-1234", "555-9876"],
        ["1_000", "2_000"],
        [f"{row}{seat}" for row in range(1, 40) for seat in "ABCDEF"],
    ],
)
def test_codes_are_not_taken_for_numbers_or_dates(texts):
    assert learned(texts * 3)[0].format is None


@pytest.mark.parametrize("stray", ["unknown", "", "0000-00-00", "99/99/9999", "#VALUE!", "-", "12abc", "x" * 999])
def test_a_stray_cell_is_a_gap_at_fit_and_at_predict(stray):
    clean = pd.DataFrame({"day": MOMENTS, "price": AMOUNTS})
    typed = pd.DataFrame({"day": MOMENTS.strftime("%d/%m/%Y %H:%M"), "price": [f"{each:,.2f}" for each in AMOUNTS]})
    whole = regressor().fit(clean, np.log(AMOUNTS))
    clean.iloc[0], typed.iloc[0] = None, stray
    expected = regressor().fit(clean, np.log(AMOUNTS)).predict(clean)
    np.testing.assert_array_equal(regressor().fit(typed, np.log(AMOUNTS)).predict(typed), expected)
    assert whole.predict(typed[:1]) == whole.predict(clean[:1])


LONG = [2**62 + 1, 2**62 + 2, 2**62 + 3]
FAR = [2**62 + 1, 2**61 + 1, 2**60 + 1]
DAYS = pd.to_datetime(["2020-01-01", "2020-05-01", "2020-03-01"])
SAME_LEVELS = {
    "case and spaces": (["New York", "Zürich", "c"], [" NEW  YORK", "zu\u0308rich\xa0", "\ufeffC"]),
    "periods and widths": (["<=50K", "No", "c"], ["<=50K.", "\uff2e\uff4f", "c\0"]),
    "booleans": (["TRUE", "FALSE", "unknown", "other"], [True, False]),
    "yes and no": (["yes", "no", "maybe"], [True, False]),
    "zeros": (["01", "02", "2A", "2B", "2C", "2D"], [1, 2]),
    "floats": (pd.Categorical([3, 4, 5]), ["3.0", "4.0", "5.0"]),
    "float32": (pd.Categorical([0.1, 0.7, 0.3]), np.float32([0.1, 0.7, 0.3])),
    "widened": (pd.Categorical([0.1, 0.7, 0.3]), np.float32([0.1, 0.7, 0.3]).astype(float)),
    "dates": (pd.Categorical(DAYS), DAYS.strftime("%Y-%m-%d")),
    "durations": (pd.Categorical(pd.to_timedelta([1, 3, 2], "D")), ["1 days", "3 days 00:00:00", "2 days, 0:00:00"]),
    "long beside a gap": (pd.Categorical(LONG), pd.array([*LONG, None], "Int64")),
    "long as text": (pd.Categorical(LONG), list(map(str, LONG))),
    "long, then rounded": (pd.Categorical(FAR), np.array(FAR, float)),
    "rounded, then long": (pd.Categorical(np.array(FAR, float)), FAR),
    "bins": (pd.cut([1, 40, 70], [0, 30, 60, 90]), ["(0.0, 30.0]", "(30, 60]"]),
    "bytes": ([b"a", b"b", "é".encode()], ["a", "b'b'", str("é".encode())]),
    "gaps": (["a", "NA", "b"], ["a", None]),
}


@pytest.mark.parametrize(("trained", "served"), SAME_LEVELS.values(), ids=SAME_LEVELS)
def test_one_value_is_one_level(trained, served):
    frame, level = pd.DataFrame({"v": trained}), np.arange(300) % len(trained)
    model = regressor().fit(frame.iloc[level], level)
    expected = model.predict(frame)[: len(served)]
    np.testing.assert_allclose(expected, range(len(expected)), atol=0.3)
    np.testing.assert_allclose(model.predict(pd.DataFrame({"v": served}))[: len(expected)], expected, atol=1e-4)


@pytest.mark.parametrize(
    "levels", [["US", "us"], ["N/A", ""], ["1", "01"], ["3.9", "3.10", "3.11", "3.1"], ["12", "12A", "12B", "14"]]
)
def test_levels_that_look_like_one_value_are_told_apart(levels):
    level = np.arange(300) % len(levels)
    model = regressor().fit(np.take(levels, level)[:, None], level)
    np.testing.assert_allclose(model.predict(np.c_[levels]), range(len(levels)), atol=0.2)


@pytest.mark.parametrize("form", ["{}.1", "9{}", "{}th", "{}:30"])
def test_numerals_without_an_order_are_levels_too(rng, form):
    codes, effects = rng.integers(120, size=1500), rng.normal(size=120)
    x = np.c_[[form.format(code + 4) for code in codes]]
    assert regressor().fit(x[:1000], effects[codes[:1000]]).score(x[1000:], effects[codes[1000:]]) > 0.9


def test_a_batch_in_the_opposite_format_is_refused():
    frame = pd.DataFrame({"day": MOMENTS.strftime("%d/%m/%Y"), "price": [f"{each:,.2f}" for each in AMOUNTS]})
    model = regressor().fit(frame, AMOUNTS)
    for name, other in {"day": MOMENTS[:20].strftime("%m/%d/%Y"), "price": ["1,5", "2,5", "3,5", "1.250"] * 5}.items():
        with pytest.raises(ValueError, match=f"column '{name}'.*not .*training's"):
            model.predict(frame[:20].assign(**{name: other}))


def test_long_codes_stay_apart_in_every_library():
    level = np.arange(300) % 3
    model = regressor().fit(pd.DataFrame({"v": pd.Categorical(np.take(LONG, level))}), level)
    for library in (pl.DataFrame, pa.table):
        np.testing.assert_allclose(model.predict(library({"v": [*LONG, None]}))[:3], [0, 1, 2], atol=0.2)
    with pytest.raises(ValueError, match="any of 3 long codes"):
        model.predict(pd.DataFrame({"v": [*LONG, None]}))


def test_spellings_share_what_is_learned_and_can_be_told_apart():
    texts, level = np.array(["Aa", "aa", "North", "South"]), np.arange(400) % 4
    model = regressor().fit(np.append(texts[level], "NORTH")[:, None], np.append(level, 2))
    np.testing.assert_allclose(model.predict([["Aa"], ["aa "], ["north"], ["SOUTH"]]), range(4), atol=0.2)
    assert (len(model.columns_[0]["levels"]), sorted(model.columns_[0]["spellings"])) == (3, ["Aa", "aa"])


@pytest.mark.parametrize(("sentinels", "zeros"), [(1, 0.8), (30, 0.8), (300, 0), (600, 0)])
def test_a_sentinel_does_not_erase_its_column(rng, sentinels, zeros):
    y = np.where(rng.random(1500) < zeros, 0, rng.uniform(1, 100, 1500))
    x = np.where(np.arange(1500) < sentinels, 999_999_999, y)[:, None]
    assert regressor().fit(x[:1000], y[:1000]).score(x[1000:], y[1000:]) > 0.9


def test_columns_say_how_they_are_read_and_those_left_out_are_never_read_again():
    columns = {"day": MOMENTS.strftime("%m/%d/%Y"), "price": [f"${each:,.2f}" for each in AMOUNTS], "note": None}
    frame = pd.DataFrame(columns | {"town": ["a", "b", "b"] * 100})
    model = regressor().fit(frame, np.log(AMOUNTS))
    assert json.loads(json.dumps(model.columns_)) == model.columns_
    assert [
        (each["name"], each["kind"], each["format"], each["levels"], each["left_out"]) for each in model.columns_
    ] == [
        ("day", "date", {"order": "MDY", "first_year": 1969}, [], None),
        ("price", "number", {"decimal": ".", "unit": "$", "percent": 1}, [], None),
        ("note", "number", {"decimal": None, "unit": "", "percent": 1}, [], "it is empty"),
        ("town", "category", None, ["b", "a"], None),
    ]
    for other in (frame.drop(columns="note"), frame.assign(note=[[1]] * 300)):
        np.testing.assert_array_equal(model.predict(other), model.predict(frame))


def test_a_batch_with_nothing_known_in_a_column_warns(rng):
    frame = pd.DataFrame({"town": ["a", "b"] * 150, "day": MOMENTS, "rare": [1.0, 2.0] + [np.nan] * 298})
    model = regressor().fit(frame, AMOUNTS)
    for name, value in [("town", "c"), ("town", None), ("day", "soon")]:
        with pytest.warns(FitWarning, match=f"column '{name}'"):
            model.predict(frame[:20].assign(**{name: value}))
    with pytest.warns(FitWarning, match="column 1"):
        regressor().fit(rng.normal(size=(300, 2)), AMOUNTS).predict(np.tile([0, np.nan], (20, 1)))
    with warnings.catch_warnings(action="error"):
        model.predict(frame[50:100])
        model.predict(frame[:2].assign(town="c"))


COLUMNS = {
    "float": lambda codes: (codes / 7).tolist(),
    "integer": lambda codes: codes.tolist(),
    "boolean": lambda codes: (codes % 2 == 0).tolist(),
    "word": lambda codes: [f"wörd {code}" for code in codes],
    "truth or word": lambda codes: [["TRUE", "FALSE", "maybe", "later"][code % 4] for code in codes],
    "code": lambda codes: [f"{code:03}" if code % 5 else f"{code}X" for code in codes],
    "amount": lambda codes: [f"${111.5 * code:,.2f}" for code in codes],
    "date": lambda codes: [datetime.date(2020, 1, 1) + datetime.timedelta(13 * int(code)) for code in codes],
    "moment": lambda codes: [datetime.datetime(2020, 1, 1) + datetime.timedelta(hours=int(code)) for code in codes],
    "duration": lambda codes: [datetime.timedelta(hours=6 * int(code)) for code in codes],
    "time": lambda codes: [datetime.time(code % 24, 30) for code in codes],
}


@settings(max_examples=60)
@given(
    kinds=st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=4, unique=True),
    values=st.sampled_from([4, 12, 70]),
    gaps=st.sampled_from([0, 0.1]),
    categorical=st.booleans(),
    size=st.sampled_from([1, 2, 32, 33]),
    seed=st.integers(0, 999),
)
@pytest.mark.filterwarnings("ignore::mlp_fast.FitWarning")
def test_a_prediction_does_not_depend_on_its_batch_its_library_or_a_file(kinds, values, gaps, categorical, size, seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(values, size=(len(kinds), 240))
    columns = {
        kind: [None if rng.random() < gaps else value for value in COLUMNS[kind](row)]
        for kind, row in zip(kinds, codes, strict=True)
    }
    frame = pd.DataFrame(columns).astype("category") if categorical else pd.DataFrame(columns)
    model = regressor(n_members=2).fit(frame, np.sin(codes).sum(axis=0))
    assert not any(column["left_out"] for column in model.columns_)
    rows = rng.permutation(240)[:size]
    part = {kind: [column[row] for row in rows] for kind, column in columns.items()}
    expected, chosen = model.predict(frame)[rows], frame.iloc[rows]
    forms = [chosen, chosen.to_numpy(object), through_csv(chosen), pd.DataFrame(part).convert_dtypes()]
    for form in (*forms, pl.DataFrame(part), pa.table(part), list(zip(*part.values(), strict=True))):
        np.testing.assert_allclose(model.predict(form), expected, atol=1e-4)


@settings(max_examples=500)
@given(st.text("0123456789" * 2 + " ,.:/-+()%$€'TZQWPMjanedays\0²٣", max_size=24))
def test_any_text_is_a_value_a_gap_or_a_named_ambiguity(text):
    for values in ([1.5, 2.5], pd.to_timedelta([1, 2], "h"), ["13/01/2020"], ["a", "b"]):
        try:
            reading = learned(values)[0].read(cells([text]))
        except ValueError as error:
            assert "could be" in str(error)  # noqa: PT017
        else:
            assert len(reading.codes["levels"] if reading.numbers is None else reading.numbers) == 1
