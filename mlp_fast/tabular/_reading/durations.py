"""Lengths of time and times of day, as seconds."""

import datetime
import math
import re
from typing import Any

import numpy as np
import pandas as pd

CLOCK = re.compile(r"(?<![\d:+-])(\d+):([0-5]\d)(?::([0-6]\d(?:[.,]\d+)?))?(?!\d)(?: ?([ap])\.?m\b\.?)?", re.IGNORECASE)
_UNITS = r"(?:days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s|ms)"
# pandas also finds a duration in much that is none, such as "1,5".
_SPAN = re.compile(rf"-?(?:\d+(?:\.\d+)? ?{_UNITS},? ?)+(?:\+?\d+:\d\d:\d\d(?:\.\d+)?)?|-?P[\dDTHMS.]*\d[DHMS]")


def clock_seconds(clock: re.Match[str]) -> float:
    hours, minutes, seconds, half = clock.groups()
    hour = int(hours) % 12 + 12 * (half in "pP") if half else int(hours)
    return 3600 * hour + 60 * int(minutes) + (float(seconds.replace(",", ".")) if seconds else 0)


def seconds(value: Any) -> float:
    """NaN for anything that is no duration or time of day."""
    if isinstance(value, datetime.time):
        return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, np.timedelta64):
        return float(typed_seconds(value))
    if not isinstance(value, str):
        return math.nan
    text = value.strip()
    if clock := CLOCK.fullmatch(text.removeprefix("-")):
        return -clock_seconds(clock) if text[0] == "-" else clock_seconds(clock)
    if not _SPAN.fullmatch(text):
        return math.nan
    try:
        return pd.Timedelta(
            re.sub(r"(hr|min|sec)s|(?<![a-z])d(?!a)", lambda unit: unit[1] or "D", text)
        ).total_seconds()
    except OverflowError, ValueError:
        return math.nan


def refuse_unclear_clocks(texts: list[str]) -> None:
    """Two fields count as hours and minutes, but beside 1:02:10 a player's 45:30 has minutes and seconds."""
    clocks = [clock for text in texts if ":" in text and (clock := CLOCK.fullmatch(text.strip()))]
    short, long = ([int(clock[1]) for clock in clocks if bool(clock[3]) == full] for full in (False, True))
    if short and long and max(short) > max(24, *long):
        raise ValueError("its durations have two fields or three, so those with two could be minutes or hours")


def typed_seconds(values: Any) -> Any:
    """NumPy's durations, or its moments since 1970."""
    return values.astype(f"{values.dtype.kind}8[us]").view("m8[us]") / np.timedelta64(1, "s")
