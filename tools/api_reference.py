"""Write the API reference from the docstrings: python -m tools.api_reference"""

import importlib
import inspect
import re
from functools import cached_property
from pathlib import Path

from numpydoc.docscrape import NumpyDocString

import mlp_fast

DOCS = Path(__file__).parent.parent / "docs"
PAGES = {"mlp_fast": "api.md"} | {
    f"mlp_fast.{name}": f"api/{name}.md" for name in ("search", "sklearn", "tabular", "export", "program", "utils")
}
SECTIONS = {
    "Networks": mlp_fast.Network,
    "Layers": mlp_fast.Layer,
    "Losses": mlp_fast.Loss,
    "Optimizers": mlp_fast.Optimizer,
    "Schedules": mlp_fast.Schedule,
    "Others": object,
}
TABLES = {"Parameters": "Parameter", "Attributes": "Attribute"}


def public_names(namespace):
    """Its classes and functions."""
    module = importlib.import_module(namespace)
    found = {name: getattr(module, name) for name in module.__all__}
    return {name: each for name, each in found.items() if callable(each) and each.__module__.startswith("mlp_fast")}


def members(kind):
    """The public methods and properties that we define, each where its docstring stands, with that class."""
    found = {}
    for owner in reversed(kind.__mro__) if inspect.isclass(kind) else ():
        for name, member in vars(owner).items():
            member = getattr(member, "__func__", getattr(member, "fn", member))  # class methods, and available_if
            ours = owner.__module__.startswith("mlp_fast") and not re.match(r"_|set_\w+_request", name)
            listed = inspect.isfunction(member) or isinstance(member, property | cached_property)
            if ours and listed and (member.__doc__ or name not in found):
                found[name] = member, owner
    return found


def signature(name, value):
    if inspect.isclass(value) and "Parameters" not in value.__doc__:
        return name
    listed = [each for each in inspect.signature(value).parameters.values() if each.name not in ("self", "cls")]
    text = str(inspect.Signature([each.replace(annotation=each.empty) for each in listed]))
    return name + re.sub(r"=\{.*\}", "=...", text)


def prose(lines):
    return "\n".join(lines).replace("``", "`")


def entry(level, name, value):
    doc = NumpyDocString(inspect.cleandoc(value.__doc__))
    call = signature(name, value)
    parts = [f"{'#' * level} {name}", f"`{call}`: " * (call != name) + prose(doc["Summary"])]
    parts += [prose(doc["Extended Summary"])]
    for section, heading in TABLES.items():
        rows = [(f"`{each.name}`", each.type, prose([" ".join(each.desc)])) for each in doc[section]]
        lines = [(heading, "Type", "Meaning"), ("---",) * 3, *rows] if rows else []
        parts.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
    for section in ("Returns", "Yields", "Raises"):
        told = (f"`{each.name}`, " * bool(each.name) + f"{each.type}. {' '.join(each.desc)}" for each in doc[section])
        parts += [prose([f"**{section}** {' '.join(told)}"])] if doc[section] else []
    return list(filter(None, parts))


def described(name, value, seen):
    """A member that several classes inherit stands under the first."""
    own = {key: member for key, (member, owner) in members(value).items() if member not in seen and member.__doc__}
    seen.update(own.values())
    properties = {key: member.__doc__.split("\n")[0] for key, member in own.items() if not inspect.isfunction(member)}
    parts = entry(3, name, value)
    if properties:
        rows = (f"| `{key}` | {prose([text])} |" for key, text in properties.items())
        parts.append("\n".join(["| Property | Meaning |", "| --- | --- |", *rows]))
    return parts + [part for key in own if key not in properties for part in entry(4, f"{name}.{key}", own[key])]


def page(namespace):
    names, seen = public_names(namespace), set()
    parts = [f"# {namespace}", "<!-- Written by tools/api_reference.py from the docstrings. -->"]
    parts.append(importlib.import_module(namespace).__doc__.strip())
    parts.append("`help()` adds an example to each name.")
    if namespace != "mlp_fast":
        return "\n\n".join(parts + [part for name in names for part in described(name, names[name], seen)]) + "\n"
    parts.append("Other modules: " + ", ".join(f"[{name}]({path})" for name, path in list(PAGES.items())[1:]) + ".")
    for title, base in SECTIONS.items():
        chosen = [name for name, each in names.items() if base is object or base in getattr(each, "__mro__", ())]
        parts.append(f"## {title}")
        for name in sorted(chosen, key=lambda name: (names[name] is not base, name.lower())):
            parts += described(name, names.pop(name), seen)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    for namespace, path in PAGES.items():
        (DOCS / path).parent.mkdir(exist_ok=True)
        (DOCS / path).write_text(page(namespace))
