"""The manual's code runs, and its reference is complete."""

import inspect
import re

import matplotlib
import pytest
from helpers import ROOT

import mlp_fast

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {page.name: re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S) for page in PAGES}


@pytest.mark.filterwarnings("error::mlp_fast.FitWarning")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.pytorch] * ("import torch" in "".join(blocks)))
        for page, blocks in EXAMPLES.items()
        if blocks
    ],
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for block in EXAMPLES[page]:
        if "import torch" in block:
            pytest.importorskip("torch")
        exec(block, names)


def test_the_reference_names_everything():
    text = (ROOT / "docs" / "api.md").read_text()
    members = [name for name in dir(mlp_fast.Network) if not name.startswith("_")]
    arguments = list(inspect.signature(mlp_fast.Network.fit).parameters)[3:]
    names = [name for name in [*mlp_fast.__all__, *members, *arguments] if name != "__version__"]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
