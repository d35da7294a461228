"""Numbers as people write them: with a currency, a unit, grouped digits or a decimal comma."""

import decimal
import math
import numbers
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from . import durations

MAX_LENGTH = 64  # longer text is neither a number nor a date
STRAY_SHARE = 0.05  # of a column's values: fewer than this do not speak for its format

TRUTH = {"true": 1.0, "false": 0.0}
_REAL = (float, int, decimal.Decimal, np.bool_, numbers.Real)
_SYMBOLS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹", "Rs": "₹"}
_CURRENCY = re.compile(
    r"[A-Z]{0,2}[$£¥¢฿\u20a0-\u20c0]|(?<![A-Za-z])(?:USD|EUR|GBP|JPY|INR|CHF|CAD|AUD|NZD|CNY|HKD|SGD|KRW|SEK|NOK|DKK"
    r"|PLN|CZK|HUF|BRL|MXN|ZAR|RUB|TRY"
    r"|AED|SAR|THB|IDR|MYR|PHP|ILS|TWD|VND|NGN|ARS|COP|CLP|RON|Rs|Rp|RM|R(?= )|kr|zł|Kč)(?![A-Za-z])\.?"
)
_FACTORS = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "bn": 1e9, "million": 1e6, "billion": 1e9}
_FACTORS |= {"Million": 1e6, "Billion": 1e9}
_FACTORS |= dict.fromkeys(("", "+", "/-", "st", "nd", "rd", "th"), 1.0)
_UNIT = re.compile(r"%|(?:[^\W\d_]|°)(?:[^\W\d_]|[°/. ]){0,11}[23]?")
# Full-width characters, and typographers' signs.
_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | str.maketrans("\u2212\u2013\u2019\uffe5", "--'¥")


def in_ascii(text: str) -> str:
    return text if text.isascii() else text.translate(_ASCII)


def _grammar(mark: str, groups: str) -> re.Pattern[str]:
    """What precedes, the whole part, the fraction with any exponent, and what follows."""
    whole = rf"[1-9]\d{{0,2}}(?:(?:[\s']\d{{3}})+|{groups})|\d+|(?=[{mark}]\d)"
    return re.compile(rf"(\D*?)({whole})(?:[{mark}](\d*))?([eE][-+]?\d+)?(\D*(?:(?<=[mt])[23])?)")


_GRAMMARS = {".": _grammar(".", r"(?:,\d{3})+|(?:,\d\d)+,\d{3}"), ",": _grammar(",", r"(?:\.\d{3})+")}


@lru_cache(1024)
def _affixes(before: str, after: str) -> tuple[float, str] | None:
    """The factor and the unit that the text around some digits gives them."""
    around = f"{before}\0{after}".strip()
    currencies = [_SYMBOLS.get(found.rstrip("."), found.rstrip(".")) for found in _CURRENCY.findall(around)]
    before, after = (side.strip() for side in _CURRENCY.sub("", around).split("\0", 1))
    sign = 1.0
    if before == "(" and after.endswith(")"):  # as accountants write a loss
        sign, before, after = -1.0, "", after[:-1].strip()
    elif before == "-" or (after == "-" and not before):
        sign, before, after = -1.0, "", after if before else ""
    if before == "%" and not after:
        before, after = "", "%"
    if before not in ("", "+"):
        return None
    if currencies:
        if after not in _FACTORS and (rate := re.fullmatch(r"(?:/|per) ?(\w+)\.?", after)):
            return sign, f"{currencies[-1]}/{rate[1]}"
        factor = 1e6 if after == "m" else _FACTORS.get(after)
        return None if factor is None else (sign * factor, currencies[-1])
    if after in _FACTORS:
        return sign * _FACTORS[after], ""
    unit = after.casefold().rstrip(".")
    return (sign, unit.removesuffix("s") if len(unit) > 2 else unit) if _UNIT.fullmatch(after) else None


def _parse(text: str, mark: str) -> tuple[float, str] | None:
    """The number and its unit, if `mark` is the decimal mark."""
    if len(text) > MAX_LENGTH or not (match := _GRAMMARS[mark].fullmatch(in_ascii(text))):
        return None
    before, whole, fraction, exponent, after = match.groups("")
    if (affixes := _affixes(before, after)) is None:
        return None
    digits = whole if whole.isdecimal() else whole.replace(whole[-4:-3], "")
    try:
        return affixes[0] * float(f"{digits}.{fraction}{exponent}"), affixes[1]
    except ValueError:  # groups parted by different marks
        return None


def _is_currency(unit: str) -> bool:
    return _CURRENCY.fullmatch(unit) is not None


def _decimal_mark(texts: Iterable[str]) -> str | None:
    """The mark that the values bear out, if any does."""
    votes: dict[str, list[str]] = {".": [], ",": []}
    unclear, hundreds = [], 0
    for text in texts:
        dot, comma = _parse(text, "."), _parse(text, ",")
        if bool(dot) != bool(comma):
            votes["." if dot else ","].append(text)
        elif dot != comma:
            unclear.append(text)
        elif dot:
            hundreds += 100 <= abs(dot[0]) < 1000
    for mark, voters in votes.items():
        # A rare 12,50 among thousands such as 1,250 is a stray cell, unlike a rare 0,125 or 1,250,000.
        if len(voters) < len(unclear) / 50:
            votes[mark] = [text for text in voters if re.search(r"[.,]\d{3}(?!\d)", text)]
    fewer, more = sorted(votes, key=lambda mark: len(votes[mark]))
    if unclear and len(votes[fewer]) > STRAY_SHARE * len(votes[more]):
        raise ValueError(f"it has both decimal points and decimal commas, so {unclear[0]!r} could be either")
    if votes[more]:
        return more
    # Decimals that are all written out leave no bare 950, and those that are trimmed leave no 1,200.
    padded = [text for text in unclear if re.search(r"[.,]\d\d0", text)]
    if not padded or hundreds < min(3, len(unclear) / 4):
        return None
    if "," not in padded[0]:
        raise ValueError(f"beside whole hundreds, the point in {padded[0]!r} could be decimal or part the thousands")
    return "."


def _unit(values: list[Any]) -> str:
    amounts = [_parse(value, ".") or _parse(value, ",") for value in values if isinstance(value, str)]
    units = Counter(amount[1] for amount in amounts if amount)
    named = [unit for unit, _ in units.most_common() if unit]
    unit = named[0] if named else ""
    if sum(not math.isnan(durations.seconds(value)) for value in values) > max(units[unit], units[""]):
        return "s"
    return unit if _is_currency(unit) or 2 * units[unit] > units.total() else ""


def mixed_units(values: list[Any]) -> list[str]:
    """The units of values that are amounts in a few different ones, such as kg and lb. Seats such as 12A are not."""
    texts = [value for value in values if isinstance(value, str) and not re.fullmatch(r"\d+[A-Za-z]", value)]
    amounts = [_parse(text, ".") or _parse(text, ",") for text in texts]
    units = Counter(amount[1] for amount in amounts if amount and amount[1])
    common = [unit for unit, count in units.items() if count > STRAY_SHARE * len(values)]
    mixed = len(common) > 1 and sum(map(units.__getitem__, common)) > 0.8 * len(values) and _unit(values) != "s"
    return common if mixed else []


@dataclass(frozen=True)
class Amounts:
    """How a column writes numbers. A value that can be read in only one way is, whatever the format."""

    kind: ClassVar[str] = "number"

    decimal: str | None = None  # the decimal mark, if training showed it; "" takes Python's numerals alone
    unit: str = ""  # a currency, "%", or a word such as "kg"; "s" for durations
    percent: float = 1.0  # what "1%" is worth: 0.01 among fractions

    @classmethod
    def glance(cls, sample: list[Any]) -> Amounts:
        """A format that is good enough to tell whether the values are numbers."""
        return cls(".", _unit(sample))

    @classmethod
    def learn(cls, sample: list[Any], values: list[Any]) -> Amounts:
        texts = [value for value in sample if isinstance(value, str)]
        durations.refuse_unclear_clocks(texts)
        marked = (value for value in values if isinstance(value, str) and ("," in value or "." in value))
        mark = _decimal_mark(texts) or _decimal_mark(marked)
        plain = cls(mark or ".", _unit(sample))
        bare = [plain.read(value) for value in sample if "%" not in str(value)]
        return cls(mark, plain.unit, percent_among(np.array(bare)))

    def read(self, value: Any) -> float:
        """NaN for a gap or a stray cell."""
        if not isinstance(value, str):
            if isinstance(value, _REAL) and not isinstance(value, np.timedelta64):
                return float(value)
            return self.read(value.decode(errors="replace")) if isinstance(value, bytes) else self.in_unit(value)
        if self.decimal != "," and not self.unit and "," not in value and "_" not in value:
            try:
                return float(value)
            except ValueError:
                pass
        if self.decimal == "":
            return math.nan
        amount = _parse(value, self.decimal) if self.decimal else self._unsettled(value)
        if amount := amount or _parse(value, "." if self.decimal == "," else ","):
            number, unit = amount
            if unit == "%":
                return number * self.percent
            if unit in ("", self.unit, self.unit.partition("/")[0]) or (_is_currency(unit) and not self.unit):
                return number
            if _is_currency(unit) and _is_currency(self.unit):
                raise ValueError(f"{value!r} is not in {self.unit}, as other amounts are: convert it")
        if _seconds_in(self.unit):
            return self.in_unit(value)
        return TRUTH.get(value.strip().casefold(), math.nan)

    def check(self, texts: list[str]) -> None:
        """Refuse a batch that has the other decimal mark, if that changes what some of it means."""
        if not self.decimal or not (marked := [text for text in texts if "," in text]):
            return
        other = "," if self.decimal == "." else "."
        if sum(not _parse(text, self.decimal) and bool(_parse(text, other)) for text in marked) > 1 + len(texts) / 20:
            for text in texts:
                if (ours := _parse(text, self.decimal)) and _parse(text, other) not in (None, ours):
                    raise ValueError(
                        f"its decimal mark is not training's {self.decimal!r}, so {text!r} could be either"
                    )

    def in_unit(self, duration: Any) -> Any:
        typed = isinstance(duration, np.ndarray)
        return (durations.typed_seconds if typed else durations.seconds)(duration) / (_seconds_in(self.unit) or 1)

    @staticmethod
    def _unsettled(text: str) -> tuple[float, str] | None:
        dot, comma = _parse(text, "."), _parse(text, ",")
        if dot and comma and dot != comma and dot[1] not in ("$", "£", "¥", "₹") and ("," in text or dot[1] == "€"):
            raise ValueError(
                f"{text!r} could be {dot[0]:g} or {comma[0]:g}, and no value in training tells which. "
                "Convert the column, as with pandas.read_csv(thousands=, decimal=)"
            )
        return dot


@lru_cache(64)
def _seconds_in(unit: str) -> float:
    """0 unless it is a unit of time."""
    length = durations.seconds(f"1 {unit}")
    return 0 if math.isnan(length) else length


def percent_among(bare: Any) -> float:
    """What "1%" is worth beside these numbers."""
    sizes = np.abs(bare[np.isfinite(bare) & (bare != 0)].astype(np.float64))
    return 0.01 if len(sizes) and np.mean(sizes <= 1) > 0.75 else 1.0
