"""The ``ansatz`` key: a user's own circuit, named by its import path."""

import inspect
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from omegaconf import DictConfig

if TYPE_CHECKING:
    from qdiff.variational import Ansatz


def load_ansatz(options: DictConfig) -> "Ansatz | None":
    """What ``_target_`` names: a circuit's function, an Ansatz, or a callable that makes one."""
    from qdiff.variational import Ansatz

    if all(value is None for value in options.values()):
        return None
    target = _find(options["_target_"] or "qdiff.Ansatz")
    if isinstance(target, Ansatz):
        return target
    arguments = _arguments(options)
    if not _accepts(target, arguments) and target is not Ansatz:
        target, arguments = Ansatz, arguments | {"function": target}
    if target is Ansatz and arguments.keys() != {"function", "weights"}:
        raise ValueError(
            "ansatz needs a function and the shape of its weights, and nothing else: "
            "ansatz._target_=circuits.ladder ansatz.weights=[3,4]."
        )
    if not isinstance(ansatz := target(**arguments), Ansatz):
        raise TypeError(f"ansatz._target_ must make a qdiff.Ansatz; it returned {ansatz!r}.")
    return ansatz


def load_function(options: DictConfig) -> object:
    """The function alone, since a saved model has the weights."""
    is_bare = options.get("weights") is None and options["_target_"] not in (None, "qdiff.Ansatz")
    if options.get("function") is not None:
        return _arguments(options)["function"]
    if is_bare and not _accepts(target := _find(options["_target_"]), _arguments(options)):
        return getattr(target, "function", target)
    ansatz = load_ansatz(options)
    return ansatz and ansatz.function


def _arguments(options: DictConfig) -> dict[str, Any]:
    _search_here()
    given = {key: value for key, value in options.items() if key != "_target_"}
    try:
        arguments = instantiate(given, _convert_="all")
    except InstantiationException as error:
        raise ValueError(f"ansatz: {error}") from error
    if isinstance(arguments.get("function"), str):
        arguments["function"] = _find(arguments["function"])
    # YAML has no tuples, so a list of whole numbers is a shape.
    sizes = arguments.get("weights")
    if isinstance(sizes, list) and all(isinstance(size, int) for size in sizes):
        arguments["weights"] = tuple(sizes)
    return {key: value for key, value in arguments.items() if value is not None}


def _find(path: str) -> Any:
    _search_here()
    try:
        return get_object(path)
    except (ImportError, ValueError) as error:
        raise ValueError(
            f"ansatz: cannot import {path} ({error.__cause__ or error}). Name it as MODULE.NAME, "
            "with MODULE.py in this folder or installed."
        ) from error


def _search_here() -> None:
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)


def _accepts(target: Any, arguments: dict[str, Any]) -> bool:
    try:
        inspect.signature(target).bind(**arguments)
    except TypeError:
        return False
    return True
