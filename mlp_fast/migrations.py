"""What earlier versions stored, brought up to today's format. Nothing else knows an old format."""

from typing import Any

import numpy as np

from .checks import Array

Stored = tuple[dict[str, Any], dict[str, Array]]  # a description and its tensors


def upgrade(version: int, description: dict[str, Any], tensors: dict[str, Array]) -> Stored:
    """The contents of a model file."""
    if version == 1 and "kinds" in description:
        return _columns_of_format_1(description, tensors)
    return description, tensors


def checkpoint_fingerprint(found: dict[str, str], expected: dict[str, str]) -> dict[str, str]:
    """Format 1 knew functions by name alone, so those of the search that resumes it are taken on trust."""
    return {"functions": expected["functions"]} | found


def pickled_estimator(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a tabular estimator. Format 1 had no `cv`."""
    return {"cv": None} | state


def pickled_encoder(state: Any) -> Stored:
    """The state of a tabular estimator's encoder. Format 1 pickled its attributes."""
    if not isinstance(state, dict):
        return upgrade(*state)
    categories = state["categories"].items()
    tensors = {f"encoder.{name}": state[name] for name in ("used", "centres", "scales", "gappy")}
    tensors |= {f"categories.{index}": each.statistics for index, each in categories}
    listed = [[index, each.levels, each.flags] for index, each in categories]
    return upgrade(1, {"names": state["names"], "kinds": state["kinds"], "categories": listed}, tensors)


def _columns_of_format_1(description: dict[str, Any], tensors: dict[str, Array]) -> Stored:
    """Format 1 had a kind for each column but no format, and counted the numbers of columns that it did not use."""
    names, kinds = description.pop("names"), description.pop("kinds")
    categories = {index: (levels, flags) for index, levels, flags in description.pop("categories")}
    wanted = np.union1d(tensors["encoder.used"], tensors["encoder.gappy"])
    columns, first = [], 0
    all_flags: list[dict[str, int]] = []
    kept: list[int] = []
    for index, kind in enumerate(kinds):
        levels, flags = categories.get(index, ([], 0))
        statistics = tensors.pop(f"categories.{index}", np.zeros((1, 0)))
        numbers = range(first, first + {"time": 4, "category": 0}.get(kind, 1) + statistics.shape[1])
        first = numbers.stop
        column = {
            "name": index if names is None else names[index],
            "kind": {"time": "date", "numeral": "number"}.get(kind, kind),
            "format": {"decimal": ""} if kind == "numeral" else {},  # its networks learned 1,200 as a gap
            "levels": levels,
        }
        columns.append(column)
        if not flags and not np.isin(numbers, wanted).any():
            column["left_out"] = "it is constant or empty, or no value repeats"
            continue
        tensors[f"levels.{len(all_flags)}"] = statistics
        all_flags.append({"levels": flags} if levels else {})
        kept += numbers
    if not all_flags:  # its networks take one input, which was always 0: the flag of a level that nothing matches
        columns[0] |= {"kind": "category", "levels": ["\uffff"], "readable": 0.0, "left_out": None}
        all_flags, tensors["levels.0"] = [{"levels": 1}], np.zeros((2, 0))
    for name in ("encoder.used", "encoder.gappy"):
        tensors[name] = np.searchsorted(kept, tensors[name])
    return description | {"columns": columns, "flags": all_flags}, tensors
