"""The levels of a category. One value is one level, whichever type or spelling holds it."""

import ast
import math
import re
import unicodedata
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ...utils import Array
from . import dates, durations
from .amounts import MAX_LENGTH, TRUTH
from .frames import factorize

UNSEEN = -1

# pandas.read_csv makes gaps of these, so they must mean the same before it does.
_GAPS = ("", "na", "n/a", "#n/a", "#n/a n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none")
_WORDS: dict[str, Hashable] = {**dict.fromkeys(_GAPS), **TRUTH, "yes": 1, "no": 0}
_NUMERAL = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?")
_INTERVAL = re.compile(r"([(\[])(\S+), (\S+)([)\]])")
_BYTES = re.compile(r"b'(?:[ -&(-\[\]-~]|\\x[0-9a-f]{2})*'")
_FLOATS = (np.float32, np.float64)


def name_of(value: Any) -> str | None:
    """A value as text. None is the gap."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if pd.isna(value):
        return None
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(pd.Timedelta(value) if isinstance(value, np.timedelta64) else value)


def spelling_of(name: str | None) -> str | None:
    """The name without what no reader can see."""
    if name is not None and not name.isascii():
        name = unicodedata.normalize("NFC", name).replace("\ufeff", "").replace("\u200b", "")
    return " ".join((name or "").rstrip("\0").split()) or None


def key_of(name: str | None) -> Hashable:
    """What all names of one value have in common."""
    text = spelling_of(name) or ""
    text = text if text.isascii() else unicodedata.normalize("NFKC", text).strip()
    folded = text.casefold()
    folded = folded[:-1] if folded[-1:] == "." and folded[-2:-1].isalpha() else folded  # as in "Dr." and ">50K."
    if folded in _WORDS:
        return _WORDS[folded]
    if text[0].isalpha():
        return key_of(name_of(ast.literal_eval(text))) if text[-1] == "'" and _BYTES.fullmatch(text) else folded
    if len(text) > MAX_LENGTH:
        return folded
    if text.isdecimal() or (text[0] in "+-" and text[1:].isdecimal()):
        return int(text)
    if _NUMERAL.fullmatch(folded):
        number = float(text)
        return number if number.is_integer() else float(np.float32(number)) if 1e-30 < abs(number) < 1e30 else folded
    if interval := _INTERVAL.fullmatch(text):
        return tuple(map(key_of, interval.groups()))
    seconds = dates.iso_seconds(text) if text[4:5] == "-" else durations.seconds(text) if len(text) > 4 else math.nan
    return folded if math.isnan(seconds) else 1000 * round(1e6 * seconds)  # nanoseconds, as NumPy counts them


def group(names: Sequence[str | None], counts: Array) -> tuple[list[str | None], Array]:
    """The levels, each under its most common name, and the level of each name."""
    keys, codes = factorize(list(map(key_of, names)))
    if len(keys) == len(names):
        return list(names), codes
    chosen = np.empty(len(keys), np.intp)
    rising = np.argsort(counts, kind="stable")
    chosen[codes[rising]] = rising  # the last one written stays
    return [names[place] for place in chosen.tolist()], codes


class Levels:
    """Finds values among some levels."""

    def __init__(self, names: Sequence[str | None]) -> None:
        self._by_name = {name: code for code, name in enumerate(names)}

    @cached_property
    def _by_key(self) -> dict[Hashable, int]:
        return {key_of(name): code for name, code in reversed(self._by_name.items())}

    @cached_property
    def _long_codes(self) -> dict[type, dict[float, list[int]]]:
        """For each type of float, the levels that it rounds to each number."""
        found: dict[type, dict[float, list[int]]] = {kind: {} for kind in _FLOATS}
        for key, code in self._by_key.items():
            for kind in _FLOATS if isinstance(key, int | float) and 2**24 <= abs(key) < 1e30 else ():
                found[kind].setdefault(float(kind(key)), []).append(code)  # type: ignore[call-overload]
        return found

    @cached_property
    def _rounded_by(self) -> type | None:
        """The type of float that held long codes in training, to judge by their last bits."""
        for kind in _FLOATS:
            exact = [number in self._by_key for number in self._long_codes[kind]]
            if exact and all(exact) and max(map(abs, self._long_codes[kind])) > 2 ** (np.finfo(kind).nmant + 1):
                return kind
        return None

    def code(self, value: Any) -> int:
        name = name_of(value)
        if isinstance(value, float | np.floating) and 2**24 <= abs(float(value)) < 1e30:
            alike = self._long_codes[np.float64 if isinstance(value, float) else np.float32].get(float(value), [])
            if len(alike) > 1:
                raise ValueError(f"{value} could be any of {len(alike)} long codes: hold them as text or as integers")
            if alike:
                return alike[0]
        if (code := self._by_name.get(name)) is not None:
            return code
        key = key_of(name)
        if key not in self._by_key and isinstance(key, int | float) and abs(key) < 1e30 and self._rounded_by:
            key = float(self._rounded_by(key))
        return self._by_key.get(key, UNSEEN)
