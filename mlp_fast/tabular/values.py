"""What a column's values mean: numbers, moments in time, or categories."""

import datetime
import decimal
import math
import numbers
import re
from typing import Any

import numpy as np

from ..checks import Array

NUMBER, TIME, CATEGORY = "number", "time", "category"
NUMERAL = "numeral"  # text that is mostly numbers: codes or amounts, so it is read as both

_NUMBERS = (numbers.Real, decimal.Decimal, np.bool_, datetime.timedelta, np.timedelta64, datetime.time)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def is_gap(value: Any) -> bool:
    """None, and every library's NaN, NaT and NA, none of which equals itself."""
    return value is None or ((value == value) is not True and (value == value) is not np.True_)


def _distinct(values: Array) -> list[Any]:
    try:
        return list(dict.fromkeys(values.tolist()))
    except TypeError as error:
        raise TypeError(f"each argument must be a string, a number or a date: {error}") from None


def kind_of(values: Array) -> str:
    if values.dtype.kind in "biufcmM":
        return TIME if values.dtype.kind == "M" else NUMBER
    present = [value for value in _distinct(values) if not is_gap(value)]
    if all(isinstance(value, _NUMBERS) for value in present):
        return NUMBER
    if all(map(_is_moment, present)):
        return TIME
    sample = present[:1000]
    return NUMERAL if 2 * sum(math.isfinite(_numeral(value)) for value in sample) > len(sample) else CATEGORY


def _numeral(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


def _is_moment(value: Any) -> bool:
    try:
        return bool(not isinstance(value, str) or _ISO_DATE.match(value)) and math.isfinite(_timestamp(value))
    except (TypeError, ValueError):
        return False


def _number(value: Any) -> float:
    if isinstance(value, datetime.time):
        return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return float(np.timedelta64(value, "us") / np.timedelta64(1, "s"))
    return float(value)


def _timestamp(value: Any) -> float:
    """Seconds since 1970. A time without a zone is read as UTC."""
    if isinstance(value, np.datetime64):
        return float((value.astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s"))
    if isinstance(value, str):
        value = datetime.datetime.fromisoformat(value)
    if not isinstance(value, datetime.date):
        raise TypeError(f"{value!r} is not a date")
    if not isinstance(value, datetime.datetime):
        value = datetime.datetime.combine(value, datetime.time())
    return (value.replace(tzinfo=value.tzinfo or datetime.UTC) - _EPOCH).total_seconds()


def as_floats(values: Array, kind: str) -> Array:
    """Numbers, or seconds for times and durations, with NaN for gaps."""
    letter = values.dtype.kind
    if letter in ("M" if kind == TIME else "m"):
        return values.astype(f"{letter}8[us]").view("m8[us]") / np.timedelta64(1, "s")
    if letter in "biuf" and kind != TIME:
        return values.astype(np.float64)
    if letter in "cmM":
        raise TypeError(f"it has the dtype {values.dtype}")
    convert = {NUMBER: _number, TIME: _timestamp, NUMERAL: _numeral}[kind]
    return np.array([math.nan if is_gap(value) else convert(value) for value in values.tolist()], np.float64)


def _level(value: Any) -> str | None:
    """One name for a category, whichever type holds it: a gap turns a column's 1 into 1.0."""
    if isinstance(value, str):
        return str(value)
    if is_gap(value):
        return None
    return str(int(value)) if isinstance(value, float | np.floating) and float(value).is_integer() else str(value)


def as_codes(values: Array, levels: dict[str | None, int], learn: bool = False) -> Array:
    """The number of each value's level, or -1. With `learn`, new levels are added."""
    items = values.tolist()
    names = {value: _level(value) for value in dict.fromkeys(items)}
    if learn:
        for name in names.values():
            levels.setdefault(name, len(levels))
    codes = {value: levels.get(name, -1) for value, name in names.items()}
    return np.fromiter(map(codes.__getitem__, items), np.intp, len(items))
