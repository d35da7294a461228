"""Add the layer of docs/architecture.md to a copy of the checkout, build that, and run the tests that pick it up."""

import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

ROOT = Path(__file__).parent.parent
COPY = ROOT / "build" / "walkthrough"
LISTS = ['include "ops/sparse_dense.pxi"', "from ._losses.base import Loss", '"Schedule",']  # a line in each
SUITES = [f"tests/test_{name}.py" for name in ("gradients", "kernels", "storage", "export")]


def add_layer() -> None:
    page = (ROOT / "docs" / "architecture.md").read_text().partition("## Adding a layer")[2]
    for path, code in re.findall(r"^\*\*\d.*? in `(.*?)`.*?^```\w+\n(.*?)^```", page, re.M | re.S):
        (COPY / path).write_text(code)
    for neighbour, (path, line) in zip(LISTS, re.findall(r"^\| `(.*?)`, .* \| `(.*)` \|$", page, re.M), strict=True):
        (COPY / path).write_text((COPY / path).read_text().replace(neighbour, f"{line}\n{neighbour}"))


def main() -> None:
    shutil.rmtree(COPY, ignore_errors=True)
    shutil.copytree(ROOT, COPY, ignore=shutil.ignore_patterns(".*", "build", "dist"))
    add_layer()
    run = partial(subprocess.run, cwd=COPY, check=True)
    run([sys.executable, "tools/kernel_imports.py", "--write"])
    run([sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", "site", "."])
    (COPY / "site" / "_mlp_fast").rename(COPY / "_mlp_fast")
    for suite in (*SUITES, "benchmarks"):  # pytest fails where it finds no test to run
        run([sys.executable, "-m", "pytest", "-q", suite, "-k", "rescale"])


if __name__ == "__main__":
    main()
