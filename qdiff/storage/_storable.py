"""How a class takes part in saving, and which classes a file may name."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, ClassVar, Self, TypeVar

from qdiff._arrays import is_instance
from qdiff._qiskit import without_token

Stored = dict[str, Any]
"""A model as a file holds it: plain values, arrays and other storable objects, by name."""

Upgrade = TypeVar("Upgrade", bound=Callable[[Stored], object])

_CLASSES: dict[str, type["Storable"]] = {}
_UPGRADES: dict[tuple[str, int], Callable[[Stored], object]] = {}


def schema(*names: str, **renamed: str) -> dict[str, str]:
    """List the fields that a file holds for a class, as a mapping from field to attribute.

    Each of ``names`` is stored from the attribute of the same name. A keyword gives a field whose
    attribute has another name.

    Examples
    --------
    >>> schema("weights_", seed="_seed")
    {'weights_': 'weights_', 'seed': '_seed'}
    """
    return {name: name for name in names} | renamed


def upgrades(name: str, version: int = 1) -> Callable[[Upgrade], Upgrade]:
    """Register a function that loads the class ``name`` from files of an older format ``version``.

    The function takes the stored fields, and returns an object of the current classes. It also
    serves still older formats, unless they have a function of their own.
    """

    def register(upgrade: Upgrade) -> Upgrade:
        _UPGRADES[name, version] = upgrade
        return upgrade

    return register


class Storable:
    """Base of the classes that :func:`qdiff.save` can write.

    Its ``_schema`` lists the fields that a file holds, and ``_if_missing`` the values of those that
    older files lack. A class whose fields are not simply its attributes overrides ``_to_stored``
    and ``_from_stored``.
    """

    _schema: ClassVar[dict[str, str]]
    _if_missing: ClassVar[Stored] = {}

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("qdiff."):
            _CLASSES[stored_name(cls)] = cls

    def __getstate__(self) -> Stored:
        return {name: without_token(value) for name, value in vars(self).items()}

    def _to_stored(self) -> Stored:
        """The fields of the schema, but for those that are not set yet, as before a fit."""
        state = self.__getstate__()
        return {field: state[name] for field, name in self._schema.items() if name in state}

    @classmethod
    def _from_stored(cls, state: Stored) -> Self:
        instance, state = cls.__new__(cls), cls._if_missing | state
        # A version-1 file also holds any attribute that its user had added to the model.
        vars(instance).update({cls._schema.get(key, key): value for key, value in state.items()})
        return instance


def rebuild(cls: Any, state: Any) -> Any:
    """Make an instance from its state as pickle would, without calling ``__init__``."""
    instance = cls.__new__(cls)
    if hasattr(instance, "__setstate__"):
        instance.__setstate__(state)
    else:
        vars(instance).update(state or {})
    return instance


def stored_name(cls: type) -> str:
    """Name a class by its public package, so that files outlive moves of private modules."""
    return ".".join([*cls.__module__.split(".")[:2], cls.__name__])


def has_stored_form(value: object) -> bool:
    """Whether ``value`` is of a class that :func:`find_builder` finds, which no user's class is."""
    library = type(value).__module__.partition(".")[0]
    if library == "sklearn":
        return is_instance(value, "sklearn.base", "BaseEstimator")
    return library == "qdiff" and isinstance(value, Storable)


def find_builder(name: str, version: int) -> Callable[[Stored], object]:
    """How to make an object from its fields, for the class that a file of that format names.

    A file can name only qdiff's storable classes and scikit-learn's estimators.
    """
    library, package, class_name = name.split(".")
    if library in ("qdiff", "sklearn") and package.isidentifier() and "__" not in package:
        # Asking for the class also loads a lazy one, and registers the package's upgrades.
        found = getattr(import_module(f"{library}.{package}"), class_name, None)
        if upgraded := [old for known, old in _UPGRADES if known == name and old >= version]:
            return _UPGRADES[name, min(upgraded)]
        if name in _CLASSES:
            return _CLASSES[name]._from_stored
        if library == "sklearn" and isinstance(found, type):
            from sklearn.base import BaseEstimator

            if issubclass(found, BaseEstimator):
                return partial(rebuild, found)
    raise LookupError(f"{name} is not a class that qdiff stores")
