"""Check that each kernel file opens with exactly the names that it uses from others. With --write, make it so.

Included files share one namespace, so Cython itself would notice neither a missing import nor a part that
reaches down into a later one.
"""

import re
import sys
import textwrap
from collections import defaultdict
from pathlib import Path

from Cython.Compiler import Nodes
from Cython.Compiler.TreeFragment import parse_from_strings

SOURCE = Path(__file__).parent.parent / "src"
PARTS = re.findall(r'^include "(.*)"', (SOURCE / "kernels.pyx").read_text(), re.M)
FILES = [*sorted(path.relative_to(SOURCE).as_posix() for path in SOURCE.rglob("*.pxd")), *PARTS]
LIBRARIES = {
    "cimport cython": "cython",
    "cimport numpy as cnp": "cnp",
    "from collections import": "defaultdict",
    "from cpython.exc cimport": "PyErr_CheckSignals",
    "from cpython.pycapsule cimport": "PyCapsule_GetPointer",
    "from cython.parallel cimport": "parallel",
    "from libc cimport": "math",
    "from libc.stdint cimport": "int32_t int64_t uint32_t uint64_t",
    "from libc.string cimport": "memcmp memset",
}
FORWARD = {("program/binding.pxi", "Plan")}  # an op's table takes a plan, and a plan calls the tables
IMPORT = re.compile(r"^(cimport .*|from \S+ c?import (\([^)]*\)|.*)|# from \S+\.pxi use .*(\n#     .*)*)\n", re.M)


def declared(node):
    """The names that a statement adds to the namespace."""
    if isinstance(node, Nodes.StatListNode):
        return [name for each in node.stats for name in declared(each)]
    if isinstance(node, Nodes.CDefExternNode):
        return declared(node.body)
    if isinstance(node, Nodes.CEnumDefNode):
        return [node.name, *(item.name for item in node.items)]
    if isinstance(node, Nodes.CVarDefNode):
        return [each.declared_name() for each in node.declarators]
    if isinstance(node, Nodes.CFuncDefNode | Nodes.CTypeDefNode):
        return [node.declarator.declared_name()]
    if isinstance(node, Nodes.SingleAssignmentNode):
        return [node.lhs.name]
    return [getattr(node, "class_name", getattr(node, "name", None))]


def used(text):
    """Without comments, text, attributes and the names of arguments."""
    code = re.sub(r'(?s:""".*?""")|".*?"|#.*', "", text)
    return set(re.findall(r"(?<![\w.])[A-Za-z_]\w*\b(?!=[^=])", code))


def statement(home, names):
    listed = ", ".join(sorted(names, key=lambda name: (not name.isupper(), name)))
    if home.endswith(".pxi"):
        return "\n".join(textwrap.wrap(f"# from {home} use {listed}", 120, subsequent_indent="#     "))
    if home.startswith("cimport"):
        return home
    start = f"from {home.removesuffix('.pxd').replace('/', '.')} cimport" if home.endswith(".pxd") else home
    if len(line := f"{start} {listed}") <= 120:
        return line
    return f"{start} (\n{textwrap.indent(textwrap.fill(listed + ',', 116), '    ')}\n)"


def main(write):
    bodies = {file: IMPORT.sub("", (SOURCE / file).read_text()) for file in FILES}
    homes = {name: home for home, names in LIBRARIES.items() for name in names.split()}
    homes |= {name: file for file, text in bodies.items() for name in declared(parse_from_strings("part", text).body)}
    faults = []
    for file, body in bodies.items():
        wanted = defaultdict(list)
        for name in used(body):
            if (home := homes.get(name, file)) != file:
                wanted[home].append(name)
                if home in PARTS and FILES.index(home) > FILES.index(file) and (file, name) not in FORWARD:
                    faults.append(f"src/{file} uses {name}, which comes after it in {home}")
        groups = [
            "\n".join(statement(home, wanted[home]) for home in group if home in wanted) for group in (LIBRARIES, FILES)
        ]
        comment, code = body.split("\n\n", 1)
        gap = "\n" * (3 if re.match(r"\n*(@|c?p?def (class |.*\(.*(:|\()\n))", code) else 2)
        text = "\n\n".join(filter(None, [comment, *groups])) + gap + code.strip("\n") + "\n"
        if write:
            (SOURCE / file).write_text(text)
        elif text != (SOURCE / file).read_text():
            faults.append(f"src/{file} does not open with what it uses: run tools/kernel_imports.py --write")
    return "\n".join(faults) or None


if __name__ == "__main__":
    sys.exit(main("--write" in sys.argv))
