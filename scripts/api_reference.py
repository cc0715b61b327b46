"""Write docs/api.md from the docstrings. A test fails when the page is out of date."""

import inspect
import re
from importlib import import_module
from pathlib import Path

from numpydoc.docscrape import NumpyDocString

import qdiff

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
INTRO = """# API reference

`python scripts/api_reference.py` builds this page from the docstrings. Estimators also have
scikit-learn's usual methods, and layers have torch's.
"""
PACKAGES = {
    "variational": "Variational models",
    "kernels": "Kernels",
    "datasets": "Data sets",
    "bayes": "Bayesian inference",
    "noise": "Noise",
    "diffusion": "Denoising and mitigation",
    "devices": "Devices",
    "devices.jit": "Tracing a QNode once",
    "devices.conformance": "Conformance",
    "devices.ibm": "IBM processors",
    "storage": "Saving and loading",
}


def markdown(lines):
    text = re.sub(r":\w+:`~?([^`]+)`", r"`\1`", "\n".join(lines))
    return text.replace("::\n", ":\n").replace("``", "`")


def describe(thing):
    parsed = NumpyDocString(inspect.getdoc(thing) or "")
    parts = [markdown(parsed["Summary"]), markdown(parsed["Extended Summary"])]
    for section in ("Parameters", "Attributes", "Returns", "Raises"):
        entries = [
            "- "
            + " ".join(filter(None, [name and f"`{name}`", kind and f"({markdown([kind])})"]))
            + (": " + " ".join(markdown(text).split()) if text else "")
            for name, kind, text in parsed[section]
        ]
        parts.append("\n".join([f"**{section}**", "", *entries]) if entries else "")
    example = "\n".join(["```pycon", *parsed["Examples"], "```"]) if parsed["Examples"] else ""
    return "\n\n".join(filter(None, [*parts, markdown(parsed["Notes"]), example]))


def signature(thing):
    whole = inspect.signature(thing)
    bare = [
        p.replace(annotation=p.empty)
        for p in whole.parameters.values()
        if p.name not in ("self", "cls")
    ]
    return re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(bare)))


def members(cls):
    """The documented methods and properties that qdiff itself defines."""
    for name in sorted(dir(cls)):
        owner = next((base for base in cls.__mro__ if name in vars(base)), object)
        is_ours = owner.__module__.startswith("qdiff") and owner.__name__ != "RowDevice"
        if (name.startswith("_") and name != "__call__") or not (is_ours or owner is cls):
            continue
        member = getattr(cls, name)
        if inspect.isfunction(member) or inspect.ismethod(member):
            if member.__doc__ and member.__module__.startswith("qdiff"):
                yield name + signature(member), member
        elif isinstance(member, property) and member.__doc__:
            yield name, member


def entries(package):
    module = import_module(f"qdiff.{package}")
    own = [n for n, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__]
    for name in getattr(module, "__all__", [n for n in own if not n.startswith("_")]):
        thing = getattr(module, name)
        if not (inspect.isclass(thing) or inspect.isfunction(thing)) or not thing.__doc__:
            continue
        home = "qdiff" if name in qdiff.__all__ else module.__name__
        is_error = inspect.isclass(thing) and issubclass(thing, Exception)
        call = name if is_error else name + signature(thing)
        yield f"### `{home}.{name}`\n\n`{call}`\n\n{describe(thing)}"
        for heading, member in members(thing) if inspect.isclass(thing) else ():
            yield f"#### `{name}.{heading}`\n\n{describe(member)}"


def page():
    sections = [
        "\n\n".join([f"## {title}", *entries(package)]) for package, title in PACKAGES.items()
    ]
    return "\n".join([INTRO, "\n\n".join(sections), ""])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
