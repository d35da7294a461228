"""Finished trials and the best network in one SQLite file, which a kill at any moment leaves whole."""

import json
import os
import sqlite3
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from .. import Network
from ..utils import checksum, is_sparse, upgrade_fingerprint
from ._functions import describe, is_callable_object, name_or_repr
from ._space import Range, Space
from ._trial import Fold, Outcome, Task, Trial

APPLICATION_ID = int.from_bytes(b"MLPs")

_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
CREATE TABLE search (id PRIMARY KEY, fingerprint, best_network);
CREATE TABLE trials (stage, number, score, validation_loss, error, PRIMARY KEY (stage, number));
COMMIT;
"""
_NOTES = "CREATE TABLE IF NOT EXISTS notes (name PRIMARY KEY, json)"  # the plan, and each trial's folds

type Plan = dict[str, list[list[float]]]  # the fine trials' "positions", and their "reach" along each key


def _described(value: Any) -> Any:
    """With functions by name alone."""
    if isinstance(value, Range):
        return value.ppf(np.linspace(0.01, 0.99, 9)).tolist()
    if isinstance(value, dict):
        return [(str(key), _described(each)) for key, each in value.items()]
    if isinstance(value, list | tuple | np.ndarray):
        return [_described(each) for each in value]
    return name_or_repr(value)


def _arrays(task: Task) -> list[Any]:
    given: list[Any] = [each for part in task.parts for each in part] + (task.splits or [])
    given += [task.labels.classes] * task.labels.renumbered
    return [(each.data, each.indices, each.indptr, each.shape) if is_sparse(each) else each for each in given]


def _fingerprint(task: Task, space: Space, strategy: dict[str, Any]) -> dict[str, str]:
    """What tells one search from another."""
    recipe = task.recipe
    choices = [strategy, recipe.build, recipe.loss, np.dtype(recipe.dtype), recipe.seed, task.score, task.class_weight]
    listed = [each for values in space.values() if isinstance(values, list) for each in values if callable(each)]
    functions = [recipe.build, recipe.loss, None if is_callable_object(task.score) else task.score, listed]
    return {
        "settings": json.dumps(_described(choices)),
        "space": json.dumps(_described(space)),
        "data": checksum(json.dumps(describe(_arrays(task))), {}),
        "functions": checksum(json.dumps(describe(functions)), {}),
        "python": sys.implementation.cache_tag,
    }


def mismatch(path: object, reason: object) -> ValueError:
    return ValueError(f"{path} is not a checkpoint of this search: {reason}. Choose another path.")


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str], task: Task, space: Space, strategy: dict[str, Any]) -> None:
        expected = _fingerprint(task, space, strategy)
        try:
            self.file = sqlite3.connect(Path(path).absolute())
        except sqlite3.Error as error:
            raise OSError(f"cannot open the checkpoint {path}: {error}") from None
        try:
            self._claim(Path(path), expected, _arrays(task))
        except (sqlite3.Error, ValueError) as error:
            self.file.close()
            raise mismatch(path, error) from None

    def _claim(self, path: Path, expected: dict[str, str], arrays: list[Any]) -> None:
        used = self.file.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]  # undoes a torn write
        if path.stat().st_size == 0:
            self.file.executescript(_SCHEMA)
        elif not used or self.file.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise ValueError("it is some other file")
        with self.file:
            self.file.execute("INSERT OR IGNORE INTO search VALUES (0, ?, NULL)", [json.dumps(expected)])
        found = json.loads(self.file.execute("SELECT fingerprint FROM search").fetchone()[0])
        found = upgrade_fingerprint(found, expected, arrays)
        same_python = found["python"] == expected["python"]
        compared = ["settings", "space", "data", "functions"] if same_python else ["settings", "space", "data"]
        if differing := [name for name in compared if found[name] != expected[name]]:
            raise ValueError(f"it differs in its {' and '.join(differing)}")
        if found["functions"] != expected["functions"]:
            warnings.warn(
                f"{path} may come from another version of Python, whose bytecode cannot be compared, so its trials "
                "are taken to have used these functions. If you have changed them, choose another path.",
                skip_file_prefixes=(os.path.dirname(__file__),),
            )
        with self.file:
            self.file.execute(_NOTES)
            self.file.execute("UPDATE search SET fingerprint = ?1 WHERE fingerprint != ?1", [json.dumps(expected)])

    def _note(self, name: str) -> Any:
        found = self.file.execute("SELECT json FROM notes WHERE name = ?", [name]).fetchone()
        return found and json.loads(found[0])

    def _write_note(self, name: str, value: object) -> None:
        self.file.execute("REPLACE INTO notes VALUES (?, ?)", [name, json.dumps(value)])

    def plan(self) -> Plan | None:
        return self._note("plan")

    def keep_plan(self, plan: Plan) -> None:
        with self.file:
            self._write_note("plan", plan)

    def outcomes(self) -> dict[tuple[str, int], Outcome]:
        found = {}
        for stage, number, score, loss, error in self.file.execute("SELECT * FROM trials"):
            folds = tuple(Fold(*each) for each in self._note(f"{stage} {number}") or ())
            found[stage, number] = Outcome(score, loss, None, folds) if error is None else Outcome(error=error)
        return found

    def add(self, trial: Trial, outcome: Outcome, best: Network | None) -> None:
        """Record a trial, and its network if that is the best so far."""
        with self.file:
            self.file.execute("INSERT INTO trials VALUES (?, ?, ?, ?, ?)", [trial.stage, trial.number, *outcome[:3]])
            self._write_note(f"{trial.stage} {trial.number}", outcome.folds)
            if best is not None:
                with tempfile.TemporaryDirectory() as folder:
                    best.save(path := Path(folder, "best"))
                    self.file.execute("UPDATE search SET best_network = ?", [path.read_bytes()])

    def best_network(self, like: Network) -> Network:
        """`like` supplies the user's own classes."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "best")
            path.write_bytes(self.file.execute("SELECT best_network FROM search").fetchone()[0])
            return type(like).load(path, custom=map(type, (*like.program.layers.values(), like.loss)))
