"""`help()` is enough for every public name, and the API reference says the same."""

import doctest
import inspect
import warnings
from typing import Any

import matplotlib
import pytest
from numpydoc.docscrape import NumpyDocString

from tools import api_reference

NAMES = {
    f"{namespace}.{name}": value
    for namespace in api_reference.PAGES
    for name, value in api_reference.public_names(namespace).items()
}
MEMBERS = {
    member: f"{name}.{key}"
    for name, value in NAMES.items()
    for key, (member, _) in api_reference.members(value).items()
}
DOCUMENTED = NAMES | {name: member for member, name in MEMBERS.items()}


def listed(doc, section):
    return [name.strip() for entry in doc[section] for name in entry.name.split(",")]


@pytest.mark.parametrize("name", DOCUMENTED)
def test_every_argument_and_result_is_described(name):
    value = DOCUMENTED[name]
    if value.__doc__ is None:  # an attribute that is made when first needed
        assert name.rpartition(".")[2] in listed(NumpyDocString(NAMES["mlp_fast.Layer"].__doc__), "Attributes")
        return
    doc = NumpyDocString(inspect.cleandoc(value.__doc__))
    assert len(doc["Summary"]) == 1
    assert doc["Examples"] or name not in NAMES
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return
    signature = inspect.signature(value)
    arguments = {key: each for key, each in signature.parameters.items() if key not in ("self", "cls")}
    assert sorted(listed(doc, "Parameters") or listed(doc, "Attributes") * bool(arguments)) == sorted(arguments)
    untyped = [
        key for key, each in arguments.items() if each.kind == each.VAR_KEYWORD or each.annotation in (Any, "Any")
    ]
    assert untyped == []
    if not inspect.isclass(value):
        assert bool(doc["Returns"] or doc["Yields"]) == (signature.return_annotation not in (None, "None"))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.pytorch] * ("import torch" in value.__doc__))
        for name, value in DOCUMENTED.items()
        if ">>>" in (value.__doc__ or "")
    ],
)
def test_the_examples_give_what_they_show(name, tmp_path, monkeypatch):
    text = DOCUMENTED[name].__doc__
    if "import torch" in text:
        pytest.importorskip("torch")
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(text, {"__name__": "example"}, name, None, 0)
    with warnings.catch_warnings():
        assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed == 0


@pytest.mark.parametrize(("namespace", "path"), api_reference.PAGES.items())
def test_the_reference_is_that_of_the_docstrings(namespace, path):
    assert (api_reference.DOCS / path).read_text() == api_reference.page(namespace), "run `make docs`"
