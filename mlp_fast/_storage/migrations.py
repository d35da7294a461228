"""What earlier versions stored, brought up to today's format. Nothing else knows an old format."""

import importlib
import pickle
import re
import sys
import types
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._data.arrays import Array

if TYPE_CHECKING:
    from .._program.tensors import Parameters

FORMAT_VERSION = 5

type Stored = tuple[dict[str, Any], dict[str, Array]]  # a description and its tensors

WITHOUT_CHILDREN = "without children"

# Files.


def upgrade_file(version: int, description: dict[str, Any], tensors: dict[str, Array]) -> Stored:
    if version == 1 and "kinds" in description:
        description, tensors = _columns_of_format_1(description, tensors)
    networks = [description] if "layers" in description else description.get("networks", ())
    if version <= 2:
        for network in networks:
            network["layers"] = [layer | {"children": {}} for layer in network["layers"]]
            network["training"][WITHOUT_CHILDREN] = True
        tensors = {
            re.sub(r"^(networks\.\d+\.)?(?=moments\.)", r"\1optimizer.", name): each for name, each in tensors.items()
        }
    if version <= 4:
        for network in networks:
            network["standardize"] = False
    return description, tensors


def upgrade_pickle(kind: str, version: int, state: dict[str, Any]) -> dict[str, Any]:
    return state | {"standardize": False, "scales": {}} if kind == "network" and version <= 4 else state


def upgrade_optimizer_state(
    training: dict[str, Any], arrays: dict[str, Array], parameters: Parameters, layers: Sequence[object]
) -> dict[str, Array]:
    """Up to format 2, the layers that a layer held were not trained, and so had no part in the moments."""
    if not training.get(WITHOUT_CHILDREN):
        return arrays
    top = set(map(id, layers))
    trained = np.repeat([id(each.layer) in top for each in parameters], [each.values.size for each in parameters])
    widened = {name: np.zeros(len(trained), parameters.values.dtype) for name in arrays}
    for name, moment in arrays.items():
        widened[name][trained] = moment.reshape(trained.sum())
    return widened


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


# Pickles of formats 1 and 2 named the modules in which classes were defined, and some classes that were not public.


class _Record:
    """Stands in for a class that was not public, and keeps what it is given."""

    fields: tuple[Any, ...]
    state: Any

    def __new__(cls, *fields: Any) -> Self:
        self = super().__new__(cls)
        self.fields = fields
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state


_ACTIVATIONS = "ELU GELU LeakyReLU Mish ReLU SELU SiLU Sigmoid Sine Softplus Tanh"
_MOVED = {  # from each module of then: today's namespace, and the names
    "compiled_network": ("", "Network"),
    "engines.compiled_layers": ("", f"BatchNorm Dense Dropout LayerNorm PiecewiseLinear {_ACTIVATIONS}"),
    "errors": ("", "DivergenceError FitWarning"),
    "history": ("", "History"),
    "layers.activations": (".reference", _ACTIVATIONS),
    "layers.base": ("", "Layer"),
    "layers.dense": (".reference", "Dense"),
    "layers.dropout": (".reference", "Dropout"),
    "layers.normalization": (".reference", "BatchNorm LayerNorm"),
    "layers.piecewise": (".reference", "PiecewiseLinear"),
    "losses": ("", "Absolute BinaryCrossEntropy CrossEntropy Gaussian Huber Loss MSE Poisson Quantile"),
    "network": (".reference", "Network"),
    "optimizers": ("", "Adam AdamW Optimizer RMSprop SGD"),
    "schedules": ("", "CosineDecay ExponentialDecay InverseTimeDecay OneCycle ReduceOnPlateau Schedule StepDecay"),
    "search.result": (".search", "SearchError SearchResult"),
    "search.space": (".search", "Range"),
    "sklearn.classifier": (".sklearn", "MLPClassifier"),
    "sklearn.regressor": (".sklearn", "MLPRegressor"),
    "tabular.classifier": (".tabular", "TabularClassifier"),
    "tabular.regressor": (".tabular", "TabularRegressor"),
}
_STAND_INS: dict[str, dict[str, type]] = {
    "layers.base": {"Tensors": dict},
    "layers.tensors": {"Tensors": dict, "Gradients": dict},
    "state": {"TrainingState": _Record},
    "storage": {"Contents": _Record},
    "tabular.categories": {"Categories": _Record},
    "tabular.encoding": {"Encoder": _Record},
}


def _find_class(module: str, name: str) -> type:
    namespace, names = _MOVED.get(module, ("", ""))
    if name in names.split():
        return getattr(importlib.import_module(f"mlp_fast{namespace}"), name)
    if name in _STAND_INS.get(module, ()):
        return _STAND_INS[module][name]
    raise AttributeError(f"module 'mlp_fast.{module}' has no attribute {name!r}")


def register_earlier_modules() -> None:
    """`pickle.load` takes no hook: it finds a class only through a module of the recorded name."""
    for name in ("engines", "layers", *_MOVED, *_STAND_INS):
        sys.modules[f"mlp_fast.{name}"] = module = types.ModuleType(f"mlp_fast.{name}")
        vars(module)["__getattr__"] = partial(_find_class, name)


def unversioned_pickle(kind: str, stored: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The attributes and the state of a pickle of format 1 or 2."""
    if kind == "network":
        return stored[1], upgrade_pickle(kind, 2, _network_state(*stored[0].fields))
    attributes = (stored[0] or {}) | stored[1] if isinstance(stored, tuple) else dict(stored)  # the second are slots
    state = {}
    if kind == "mlp":
        attributes.pop("_implied", None)
        names = ("network", "built_from", "first_rate", "stalled", "multilabel")
        state = {name: attributes.pop(f"_{name}") for name in names if f"_{name}" in attributes}
    elif kind == "tabular":
        attributes.setdefault("cv", None)
        if "_encoder" in attributes:
            state = {"encoder": _encoder_state(attributes.pop("_encoder").state), "output": attributes.pop("_arrays")}
    attributes.pop("_is_whole", None)  # what a Range had cached
    return attributes, state


def _network_state(
    layers: Any, loss: Any, dtype: Any, seed: int, record: _Record, precision: Any = None, input_names: Any = None
) -> dict[str, Any]:
    old = record.state
    training = {name: old[name] for name in ("missing", "earlier_steps", "epoch", "schedule_memory")}
    return {
        "layers": layers,
        "loss": loss,
        "dtype": dtype.name,
        "seed": seed,
        "precision": precision,
        "input_names": input_names,
        "optimizer": old["optimizer"],
        "optimizer_state": {f"moments.{index}": moment for index, moment in enumerate(old["moments"])},
        "training": training
        | {"count": int(old["count"][0]), "rng": old["rng"].bit_generator.state, WITHOUT_CHILDREN: True},
    }


def _encoder_state(state: Any) -> Stored:
    """Format 1 pickled the attributes of a tabular estimator's encoder."""
    if not isinstance(state, dict):
        return upgrade_file(*state)
    categories = {index: each.state for index, each in state["categories"].items()}
    tensors = {f"encoder.{name}": state[name] for name in ("used", "centres", "scales", "gappy")}
    tensors |= {f"categories.{index}": each["statistics"] for index, each in categories.items()}
    listed = [[index, each["levels"], each["flags"]] for index, each in categories.items()]
    return upgrade_file(1, {"names": state["names"], "kinds": state["kinds"], "categories": listed}, tensors)


# Search checkpoints.


def _with_todays_class_names(text: str) -> str:
    for module, (namespace, names) in _MOVED.items():
        for name in names.split():
            text = text.replace(f"<class 'mlp_fast.{module}.{name}'>", f"<class 'mlp_fast{namespace}.{name}'>")
    return text


def _joblib_hash(arrays: Sequence[object], protocol: int) -> str:
    """`joblib.hash` pickles a dtype in Python's default protocol, which was 4 until Python 3.14."""
    from joblib.hashing import NumpyHasher

    class Hasher(NumpyHasher):  # type: ignore[misc]
        def save(self, value: object) -> None:
            if isinstance(value, np.dtype):
                self._hash.update(b"_HASHED_DTYPE" + pickle.dumps(value, protocol))
            else:
                super().save(value)

    return Hasher("sha1", coerce_mmap=True).hash(arrays)


def upgrade_fingerprint(found: dict[str, str], today: dict[str, str], arrays: Sequence[object]) -> dict[str, str]:
    """Bring a search checkpoint's fingerprint up to today's format.

    Parameters
    ----------
    found : dict of str to str
        The stored one.
    today : dict of str to str
        That of the present search.
    arrays : list
        The present search's data.

    Returns
    -------
    dict of str to str
        The stored one, as it would be written now. Its `"python"` is empty if that was not recorded.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> old = {"settings": "[]", "space": "[]", "data": "other"}
    >>> utils.upgrade_fingerprint(old, {"data": "a", "functions": "b"}, [])["data"]
    'other'
    """
    if "python" in found:
        return found
    same_data = any(_joblib_hash(arrays, protocol) == found["data"] for protocol in (4, 5))
    return {
        "settings": _with_todays_class_names(found["settings"]),
        "space": _with_todays_class_names(found["space"]),
        "data": today["data"] if same_data else found["data"],
        "functions": found.get("functions", today["functions"]),  # format 1 knew them by name alone
        "python": "",
    }


def upgrade_fine_stage(
    positions: Array, scores: dict[int, tuple[float, float]], lengths: list[int], count: int, rng: np.random.Generator
) -> dict[str, list[list[float]]]:
    """Work out the plan of a search's fine stage, for a checkpoint that has fine trials but no plan.

    Such a stage was drawn all at once, from where the best fifth of the coarse trials lay.

    Parameters
    ----------
    positions : ndarray of shape (trials, keys)
        Of the coarse trials, as shares of each key's range. The keys are sorted.
    scores : dict of int to (float, float)
        The score and the validation loss of each coarse trial that has them.
    lengths : list of int
        Of each key's list, or 0 for a distribution.
    count : int
        Of the fine trials.
    rng : numpy.random.Generator
        As the draw of the coarse trials left it.

    Returns
    -------
    dict
        The fine trials' `"positions"`, and for each key the `"reach"`: shares that mark out its narrowed part.

    Examples
    --------
    >>> import numpy as np
    >>> from mlp_fast import utils
    >>> utils.upgrade_fine_stage(np.array([[0.9]]), {0: (1.0, 0.1)}, [2], 1, np.random.default_rng(0))
    {'positions': [[0.75]], 'reach': [[0.75]]}
    """
    ranking = sorted(scores, key=lambda number: (-scores[number][0], scores[number][1], number))
    best = positions[ranking[: max(3, round(0.2 * len(ranking)))]]
    fine, reach = np.empty((count, len(lengths))), []
    for column, length in enumerate(lengths):
        shares = (rng.permutation(count) + rng.random(count)) / count
        if length:
            counts = np.bincount((best[:, column] * length).astype(int))
            marks = (np.flatnonzero(2 * counts > counts.max()) + 0.5) / length
            fine[:, column] = marks[(shares * len(marks)).astype(int).clip(max=len(marks) - 1)]
        else:
            marks = np.clip([best[:, column].min() - 0.05, best[:, column].max() + 0.05], 0, 1)
            fine[:, column] = marks[0] + shares * (marks[1] - marks[0])
        reach.append(marks.tolist())
    return {"positions": fine.tolist(), "reach": reach}
