"""Describing the user's functions by what they do: their code, and the values that it reads."""

import dis
import functools
import sys
import sysconfig
import types
from argparse import Namespace
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from ..utils import checksum

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))
_CHANGES = {"append", "extend", "add", "update", "insert", "pop", "clear", "setdefault", "put"}
_STORES = ("STORE_SUBSCR", "STORE_ATTR")
_WRITES = ("STORE_SUBSCR", "COPY")  # what follows the key in `log[key] =` and in `log[key] +=`
_READS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME")


def name_or_repr(value: Any) -> str:
    """The same in every process, as the address in a function's repr is not."""
    text = repr(value)
    return getattr(value, "__qualname__", type(value).__qualname__) if " at 0x" in text else text


def _is_the_users(module: str | None) -> bool:
    name = str(module)
    path = getattr(sys.modules.get(name), "__file__", None) or ""
    library = path.startswith(_LIBRARIES) or name.partition(".")[0] in ("mlp_fast", *sys.builtin_module_names)
    return name == "__main__" or not library


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _start(step: dis.Instruction) -> Any:
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def _captured(function: types.FunctionType) -> dict[str, Any]:
    """The outer variables that a function reads. Those that it changes, such as a log of its calls, are no settings."""
    known = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if cell != types.CellType():
            known[name] = cell.cell_contents
    read, changed, words, written = set(), set(), set(), set()
    for code in _nested(function.__code__):
        steps = list(dis.get_instructions(code))
        reads = {_start(each): each.argval for each in steps if each.opname in _READS}
        read |= {each.argval for each in steps if each.opname in _READS and each.argval in known}
        words |= {*code.co_names, *(each for each in code.co_consts if isinstance(each, str))}
        written |= {
            one.argval
            for one, two in pairwise(steps)
            if one.opname == "LOAD_CONST" and two.opname in _WRITES and isinstance(one.argval, str)
        }
        for each in steps:
            if each.opname in ("STORE_GLOBAL", "STORE_DEREF"):
                changed.add(each.argval)
            elif each.opname in _STORES or (each.opname == "LOAD_ATTR" and each.argval in _CHANGES):
                changed.add(reads.get(_start(each)))  # `log[key]` starts where `log` does
    captured = {}
    for name in sorted(read):
        value = known[name]
        is_module = isinstance(value, types.ModuleType) and _is_the_users(value.__name__)
        if is_module or (name in changed and isinstance(value, dict)):  # only the entries that the code names
            entries = vars(value) if is_module else value
            captured[name] = {word: entries[word] for word in sorted(words - written) if word in entries}
        elif name not in changed:
            captured[name] = value
    return captured


def describe(value: Any, seen: frozenset[int] = frozenset()) -> Any:
    """Nested lists of text, which another process gets for the same code and values. Libraries go by name."""
    if id(value) in seen:
        return "itself"
    parts: Any
    if isinstance(value, functools.partial):
        parts = value.func, value.args, dict(sorted(value.keywords.items()))
    elif isinstance(value, types.MethodType):
        parts = value.__func__, value.__self__
    elif isinstance(value, types.CodeType):
        parts = value.co_code, value.co_consts, value.co_names
    elif isinstance(value, types.FunctionType) and _is_the_users(value.__module__):
        parts = value.__code__, value.__defaults__, value.__kwdefaults__, _captured(value)
    elif isinstance(value, type) and _is_the_users(value.__module__):
        # The function behind a class's annotations reads its whole namespace, line number included.
        members = [each for each in vars(value).items() if not each[0].startswith("__annotate")]
        parts = [value.__bases__, *(each for each in members if callable(each[1]) or each[0][0] != "_")]
    elif isinstance(value, list | tuple | Mapping):
        parts = value.items() if isinstance(value, Mapping) else value
    elif isinstance(value, set | frozenset):
        parts = sorted(value, key=repr)
    elif hasattr(type(value), "__array__"):
        array = np.asarray(value)
        return checksum(repr(array.tolist()), {}) if array.dtype.hasobject else checksum("", {"": array})
    elif isinstance(value, types.SimpleNamespace | Namespace) or _is_the_users(type(value).__module__):
        parts = type(value), getattr(value, "__dict__", None) or name_or_repr(value)
    elif hasattr(value, "__wrapped__"):
        parts = [value.__wrapped__]
    else:
        return value.__name__ if isinstance(value, types.ModuleType) else name_or_repr(value)
    return [describe(part, seen | {id(value)}) for part in parts]


def is_callable_object(value: Any) -> bool:
    return callable(value) and not isinstance(value, functools.partial | types.FunctionType | types.MethodType)
