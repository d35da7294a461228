"""A checkpoint knows the user's functions by their code and by the values that they read."""

import sys
import textwrap

import pytest
from helpers import blobs, run_python

from mlp_fast import search

X, Y = blobs()
PRELUDE = """
import dataclasses, functools, types, numpy as np, mlp_fast as nn
def network(*hidden, **options):
    return nn.Network.from_sizes([5, *hidden, 3], loss="cross_entropy", seed=0, **options)
"""
# Each defines `build` or `score`, with a number in the place of the question mark.
PROGRAMS = {
    "partial": "build = functools.partial(lambda units, depth: network(*[units] * depth), depth=?)",
    "closure": "build = (lambda depth: lambda units: network(*[units] * depth))(?)",
    "body": "def build(units): return network(units, ?)",
    "default": "def build(units, depth=?): return network(*[units] * depth)",
    "global": "HIDDEN = [?]\ndef build(units): return network(units, *HIDDEN)",
    "dict": "SETTINGS = {'depth': ?}\ndef build(units): return network(*[units] * SETTINGS['depth'])",
    "namespace": "given = types.SimpleNamespace(depth=?)\ndef build(units): return network(*[units] * given.depth)",
    "helper": "def helper(): return ?\ndef build(units): return network(*[helper() for _ in range(units)])",
    "init": "def build(units): return network(units, init=['', 'he', 'lecun'][?])",
    "layer": "class Own(nn.ReLU):\n def value(self, x): return x * ?\n"
    "def build(units): return network(units, activation=Own())",
    "object": "@dataclasses.dataclass\nclass Build:\n depth: int\n"
    " def __call__(self, units): return network(*[units] * self.depth)\nbuild = Build(?)",
    "annotated": "class Own(nn.ReLU):\n scale: float = ?\n def value(self, x: np.ndarray): return x * self.scale\n"
    "def build(units: int) -> nn.Network:\n def make() -> Own: return Own()\n return network(units, activation=make())",
    "assigning": "given = [?]\ndef build(units):\n net = network(units)\n"
    " net.layers[0].bias[:] = given[0]\n return net",
    "written dict": "given = {'depth': ?}\ndef build(units):\n given['last'] = units\n"
    " return network(*[units] * given['depth'])",
    "module": "own = types.ModuleType('own')\nown.DEPTH = ?\ndef build(units): return network(*[units] * own.DEPTH)",
    "array": "costs = np.eye(999)[?]\ndef score(net, x, y): return costs[net.predict(x)].mean()",
    "scoring object": "class Score:\n def __call__(self, net, x, y): return -? * net.evaluate(x, y)\nscore = Score()",
    "logging": "calls = []\ndef score(net, x, y):\n calls.append(1)\n return -? * net.evaluate(x, y)",
    "counting": "calls = [0]\ndef score(net, x, y):\n calls[0] += 1\n return -? * net.evaluate(x, y)",
}


def options(program, number):
    names = {"__name__": "__main__", "score": None}
    exec(PRELUDE + "def build(units): return network(units)\n" + program.replace("?", str(number)), names)
    return {"build": names["build"], "score": names["score"]}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_the_same_functions_resume_and_others_are_refused(tmp_path, program):
    def run(given):
        return search.grid_search(X, Y, {"units": [4, 8]}, epochs=1, checkpoint=tmp_path / "trials", **given)

    first = run(used := options(program, 1))
    moved = "\n\n" + program
    assert run(used).trials == run(options(moved, 1)).trials == first.trials
    with pytest.raises(ValueError, match="not a checkpoint of this search"):
        run(options(program, 2))


def test_a_checkpoint_outlasts_a_change_of_python(tmp_path, monkeypatch):
    def run(number, x=X):
        given = options(PROGRAMS["body"], number)
        return search.grid_search(x, Y, {"units": [4, 8]}, epochs=1, checkpoint=tmp_path / "trials", **given)

    with monkeypatch.context() as earlier:
        earlier.setattr(sys.implementation, "cache_tag", "cpython-30")
        first = run(1)
    with pytest.raises(ValueError, match=r"differs in its data\."):
        run(2, X + 1)
    with pytest.warns(UserWarning, match="another version of Python"):
        assert run(2).trials == first.trials
    with pytest.raises(ValueError, match="differs in its functions"):
        run(1)


def test_another_process_describes_a_function_alike():
    code = PRELUDE + textwrap.dedent("""
        from mlp_fast.search._functions import describe
        names, rng = {"a", "b", "c"}, np.random.default_rng()
        print(describe(lambda name: (name in {"x", "y", "z"}, names, rng, network)))
    """)
    assert run_python(code, PYTHONHASHSEED="1") == run_python(code, PYTHONHASHSEED="2")
