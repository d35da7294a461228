"""Dates as people write them, as seconds since 1970. A time without a zone counts as UTC."""

import datetime
import math
import numbers
import re
import zoneinfo
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from dateutil import parser

from . import durations
from .amounts import MAX_LENGTH, STRAY_SHARE, in_ascii

_EPOCH = datetime.datetime(1970, 1, 1)
_ZONED_EPOCH = _EPOCH.replace(tzinfo=datetime.UTC)
_NO_YEAR = datetime.datetime(4, 1, 1)
_LANGUAGES = [
    "january february march april may june july august september october november december",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
    "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro",
    "januari februari maart april mei juni juli augustus september oktober november december",
]
_MONTHS = [
    tuple({name[:length] for name in names for length in (3, 4, None)} - {"jui"})
    for names in zip(*map(str.split, _LANGUAGES), strict=True)
]
# dateutil knows only the machine's own zone by name, so a model would read otherwise elsewhere.
_ZONE_HOURS = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "IST": 5.5}
_ZONE_HOURS |= {"AKST": -9, "AKDT": -8, "BST": 1, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3}
_ZONE_HOURS |= {"HST": -10, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}

_MONTH = "|".join(sorted({name for names in _MONTHS for name in names}))
_FIELDS = re.compile(r"(?<![\d./-])(\d\d?)(?:([/-])(\d\d?)\2|\. ?(\d\d?)\. ?)(\d{4}|\d\d)(?!\.?\d)")
_SHORT_YEAR = re.compile(rf"(?:\d[ ./-]*(?:{_MONTH})\.?|(?:{_MONTH})\.? \d+,?)[ ./-]*'?(\d\d)\b(?!:)", re.IGNORECASE)
# dateutil also finds a date in much that is none, such as "3" or "10-14".
_DATED = re.compile(
    rf"\b\d{{4}}(?:[/-]|\. ?(?=\d+\.))\d\d?(?!\d)|^\d\d?[/-]\d{{4}}$|^\d{{8}} \d|(?<![^\W\d])(?:{_MONTH})(?![^\W\d])",
    re.IGNORECASE,
)
_REWRITES: list[tuple[re.Pattern[str], Any]] = [
    (re.compile(r"^(\d{4})[ -]?Q([1-4])$"), lambda found: f"{found[1]}-{3 * int(found[2]) - 2}"),
    (re.compile(r"^Q([1-4])[ /-]?(\d{4})$"), lambda found: f"{found[2]}-{3 * int(found[1]) - 2}"),
    (re.compile(r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$"), r"\1"),  # a week
    (
        re.compile(r"^(\d{4})[年년] ?(\d+)[月월] ?(?:(\d+)[日일])?"),
        lambda found: f"{found[1]}-{found[2]}-{found[3] or 1} ",
    ),
    (re.compile(rf"^({_MONTH})(?:-| ?')(\d\d)$", re.IGNORECASE), r"1 \1 \2"),  # a spreadsheet's month
    (re.compile(r"(?<=[+-]\d{4}) [A-Z]{3,5}$| Uhr$"), ""),
    (re.compile(r"\b(?:GMT|UTC)(?=[+-]\d)| \(.*\)$"), ""),  # dateutil would turn the sign of GMT+1 round
]
_YEAR_LAST = re.compile(r"^(\d\d?)(\d\d)((?:19|20)\d\d)$")  # 13022020, perhaps less a leading zero
# Separators that neither the pattern of a clock nor dateutil knows.
_SEPARATORS = [
    (re.compile(r"^(\d{4})([:_ ])(\d\d)\2(\d\d)"), r"\1-\3-\4"),
    (re.compile(r"^(\d\d?)([_ ])(\d\d?)\2(\d{4})"), r"\1/\3/\4"),
    (_YEAR_LAST, r"\1/\2/\3"),
    (re.compile(r"^(\d\d)\.(\d{4})$"), r"\1/\2"),
    (re.compile(r"(?<=\d{4}):(?=\d\d:\d\d)"), " "),  # as in servers' logs
    (re.compile(r"(?<=\d\d) (\d\d?)\.(\d\d)\.(\d\d)(?!\d)"), r" \1:\2:\3"),
]
_USUAL = re.compile(r"\d+[/-]\d+[/-]\d+(?: \d+:|$)")
_PLACE = re.compile(r"[ \[]([A-Z][a-z]+/[A-Za-z_/-]+)\]?$")


class _Calendar(parser.parserinfo):  # type: ignore[misc]
    MONTHS = _MONTHS
    JUMP: ClassVar[list[str]] = [*parser.parserinfo.JUMP, "de"]

    def __init__(self, first_year: int) -> None:
        super().__init__()
        self.first_year = first_year

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """dateutil's own century moves with today's date."""
        return year if year > 99 or century_specified else self.first_year + (year - self.first_year) % 100


def _zone(name: str | None, offset: int | None) -> int:
    return int(3600 * _ZONE_HOURS.get(name or "", 0)) if offset is None else offset


def _respaced(text: str) -> str:
    for pattern, replacement in () if _USUAL.match(text) else _SEPARATORS:
        text = pattern.sub(replacement, text)
    return text


def _numbered(values: list[Any]) -> set[tuple[int, int, str]]:
    texts = (
        in_ascii(str(value)).strip().removesuffix(".0") for value in values if isinstance(value, str | int | float)
    )
    return {fields for text in texts if len(text) <= MAX_LENGTH and (fields := _fields(_respaced(text)))}


def _fields(text: str) -> tuple[int, int, str] | None:
    """The three numbers of a date whose order its form leaves open."""
    found = _FIELDS.search(text)
    return found and (int(found[1]), int(found[3] or found[4]), found[5])


def _orders(first: int, second: int, last: str) -> list[str]:
    """The orders in which the numbers make a date."""
    fits = {"DMY": (first, second), "MDY": (second, first), "YMD": (int(last) if len(last) == 2 else 0, second)}
    return [order for order, (day, month) in fits.items() if 1 <= day <= 31 and 1 <= month <= 12]


@lru_cache(1 << 16)
def _midnight(text: str, order: str | None, first_year: int) -> datetime.datetime | None:
    """The day, with its zone, of text whose time of day has been set to 00:00."""
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    if fields := _fields(text):
        orders = _orders(*fields)
        if order not in orders:
            if orders[:2] == ["DMY", "MDY"] and fields[0] != fields[1]:
                raise ValueError(
                    f"{text.removesuffix(' 00:00')!r} could have its day or its month first, and the values in "
                    "training do not tell which. Convert the column, as with pandas.to_datetime(format=)"
                )
            order = orders[0] if orders else None
        if order is None:
            return None
    elif _DATED.search(text):
        order = "YMD" if re.match(r"\d{4}", text) else None
    else:
        return None
    place = _PLACE.search(text)
    try:
        day = parser.parse(
            _PLACE.sub("", text),
            _Calendar(first_year),
            default=_NO_YEAR,
            dayfirst=order == "DMY",
            yearfirst=order == "YMD",
            tzinfos=_zone,
        )
        if place and not day.utcoffset():
            day = day.replace(tzinfo=zoneinfo.ZoneInfo(place[1]))
        day.utcoffset()  # refuses an offset of over a day
    except ArithmeticError, LookupError, OSError, ValueError:
        return None
    return day if day.year >= 1000 else None


def _seconds(moment: datetime.datetime) -> float:
    return (moment - (_EPOCH if moment.tzinfo is None else _ZONED_EPOCH)).total_seconds()


def iso_seconds(text: str) -> float:
    try:
        return _seconds(datetime.datetime.fromisoformat(text))
    except ValueError:
        return math.nan


def _from_digits(text: str) -> float:
    """The forms of a date that are one number have sizes that tell them apart."""
    number = int(text)
    if 10_000 <= number < 60_000:  # days since 1899-12-30: what a spreadsheet's cell becomes without its format
        return 86_400.0 * (number - 25_569)
    for ticks in (1, 10**3, 10**6, 10**9):  # since 1970, as JSON holds it
        if max(10**9, 3 * 10**8 * ticks) <= number < 4 * 10**9 * ticks:
            return number / ticks
    iso = {4: f"{text}0101", 8: text, 14: f"{text[:8]}T{text[8:]}"}.get(len(text), "")
    return iso_seconds(iso) if "18" < text[:2] < "22" else math.nan


def _order(dates: set[tuple[int, int, str]]) -> str | None:
    fitting = [orders for orders in (_orders(*fields) for fields in dates) if orders]
    votes = Counter(order for orders in fitting for order in orders)
    best = [order for order in ("DMY", "MDY", "YMD") if votes[order] == max(votes.values(), default=0)]
    if best == ["DMY", "YMD"]:  # 20-02-13: it is the day that takes many values
        firsts, _, lasts = map(set, zip(*dates, strict=True))
        return "YMD" if len(lasts) >= max(20, 2 * len(firsts)) else "DMY"
    if not votes or best[:2] == ["DMY", "MDY"]:
        return None
    return best[0] if len(fitting) - votes[best[0]] <= max(1, STRAY_SHARE * len(fitting)) else None


def _first_year(years: set[int]) -> int:
    """A century that begins in the middle of the longest stretch that the two-digit years leave empty."""
    ordered = sorted(years)
    gaps = np.diff(ordered, append=ordered[0] + 100)
    return 1900 + int(ordered[gaps.argmax()] + (gaps.max() + 1) // 2) % 100


@dataclass(frozen=True)
class Dates:
    """How a column writes dates. A value that can be read in only one way is, whatever the format."""

    kind: ClassVar[str] = "date"

    order: str | None = None  # of a date such as 01/02/2020, if training showed it: "DMY", "MDY" or "YMD"
    first_year: int = 1969  # of the hundred that a year of two digits can mean

    @classmethod
    def glance(cls, sample: list[Any]) -> Dates:
        """A format that is good enough to tell whether the values are dates."""
        return cls("DMY")

    @classmethod
    def learn(cls, sample: list[Any], values: list[Any]) -> Dates:
        dates = _numbered(sample)
        order = _order(dates) or (_order(_numbered(values)) if dates else None)
        short = [fields for fields in dates if len(fields[2]) == 2 and order in _orders(*fields)]
        years = {int(fields[0 if order == "YMD" else 2]) for fields in short}
        years |= {int(found[1]) for value in sample if isinstance(value, str) and (found := _SHORT_YEAR.search(value))}
        return cls(order, _first_year(years)) if years else cls(order)

    def read(self, value: Any) -> float:
        """NaN for a gap or a stray cell."""
        if isinstance(value, str):
            return self._from_text(in_ascii(value).strip())
        if isinstance(value, datetime.datetime):
            return math.nan if value is pd.NaT else _seconds(value)
        if isinstance(value, datetime.date):
            return 86_400.0 * (value - _EPOCH.date()).days
        if isinstance(value, np.datetime64):
            return float(durations.typed_seconds(value))
        if isinstance(value, pd.Period | bytes):  # by its text, so that a file of the same values reads alike
            return self.read(value.decode(errors="replace") if isinstance(value, bytes) else str(value))
        whole = isinstance(value, numbers.Real) and not isinstance(value, np.timedelta64) and 0 < float(value) < 1e19
        return self._from_text(str(int(value))) if whole else math.nan

    def check(self, texts: list[str]) -> None:
        """Refuse a batch that has day and month the other way round, if that changes what some of it means."""
        if self.order not in ("DMY", "MDY"):
            return
        orders = [_orders(*fields) for fields in _numbered(texts) if fields[0] != fields[1]]
        contrary = sum(bool(each) and self.order not in each for each in orders)
        if contrary > 1 + len(orders) / 20 and any(each[:2] == ["DMY", "MDY"] for each in orders):
            raise ValueError(f"its dates are not in training's order, {self.order}, so some could be either")

    def _from_text(self, text: str) -> float:
        if len(text) > MAX_LENGTH:
            return math.nan
        if text.isdecimal() and not _YEAR_LAST.match(text):
            return _from_digits(text)
        if text[:4].isdecimal() and not math.isnan(seconds := iso_seconds(text)):
            return seconds
        # Days are few and times are many, so the parser sees each day once.
        text = _respaced(text)
        if clock := durations.CLOCK.search(text):
            text = f"{text[: clock.start()]}00:00{text[clock.end() :]}"
        day = _midnight(text, self.order, self.first_year)
        if day is None or clock is None:
            return math.nan if day is None else _seconds(day)
        try:
            return _seconds(day + datetime.timedelta(seconds=durations.clock_seconds(clock)))
        except OverflowError:
            return math.nan
