"""Fits that change an estimator wholly or not at all, and the dry runs that undo them."""

import gc
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from qdiff._seeding import bookmark, device_rng

Estimator = TypeVar("Estimator")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

# What each open dry run has to undo. Like the dry runs, it holds for all threads.
_rollbacks: list[ExitStack] = []
_attempts: ContextVar[tuple[ExitStack, ...]] = ContextVar("attempts", default=())


def all_or_nothing(
    fit: Callable[Concatenate[Estimator, Arguments], Result],
) -> Callable[Concatenate[Estimator, Arguments], Result]:
    """Undo ``fit`` if it raises or is interrupted, or when the dry run around it ends.

    That puts back the attributes whose names begin or end with an underscore, and rewinds the
    generators of ``random_state`` and ``backend``. Nothing is copied, so ``fit`` must bind new
    objects to those names, and never change the old ones in place.
    """

    @wraps(fit)
    def guarded(self: Estimator, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with attempt(), ExitStack() as undo:
            undo.callback(bookmark(getattr(self, "random_state", None)))
            undo.callback(bookmark(device_rng(getattr(self, "backend", None))))
            _remember(self, undo)
            result = fit(self, *args, **kwargs)
            rollback = undo.pop_all()
        if _rollbacks:
            _rollbacks[-1].push(rollback)
        return result

    return guarded


@contextmanager
def attempt() -> Iterator[None]:
    """A block that its user will run again from the start if it raises: see `on_failure`."""
    outer = _attempts.get()
    with ExitStack() as undo:
        _attempts.set((*outer, undo))
        try:
            yield
        except SystemExit as ending:
            if not ending.code:
                undo.pop_all()
            raise
        finally:
            _attempts.set(outer)
        undo.pop_all()


def on_failure(callback: Callable[[], object]) -> None:
    """Have each open `attempt` call ``callback`` if it fails."""
    for undo in _attempts.get():
        undo.callback(callback)


@contextmanager
def provisional_fits() -> Iterator[None]:
    """A block whose fits hold until it ends, and touch no checkpoint."""
    with ExitStack() as rollback:
        _rollbacks.append(rollback)
        rollback.callback(_rollbacks.remove, rollback)
        _remember_surroundings(rollback)
        yield


def fits_are_provisional() -> bool:
    return bool(_rollbacks)


def _remember_surroundings(undo: ExitStack) -> None:
    """Cover the searches and pipelines that hold a model of ours, with their other steps.

    They are refitted before that model hears of it, and only the collector knows them all.
    """
    if (base := sys.modules.get("sklearn.base")) is None:
        return
    for whole in gc.get_objects():
        if base.BaseEstimator not in type(whole).__mro__:
            continue
        parts = []
        with suppress(AttributeError, RuntimeError):  # from a class that breaks the convention
            parts = list(whole.get_params(deep=True).values())
        if any(type(part).__module__.startswith("qdiff.") for part in parts):
            for estimator in whole, *parts:
                if isinstance(estimator, base.BaseEstimator):
                    _remember(estimator, undo)


def _remember(estimator: object, undo: ExitStack) -> None:
    state = {name: value for name, value in vars(estimator).items() if _is_fitted_name(name)}
    undo.callback(_restore, weakref.ref(estimator), state)


def _restore(reference: weakref.ref, state: dict[str, object]) -> None:
    if (estimator := reference()) is not None:
        attributes = vars(estimator).items()
        settings = {name: value for name, value in attributes if not _is_fitted_name(name)}
        estimator.__dict__ = settings | state


def _is_fitted_name(name: str) -> bool:
    # A pipeline with `memory` replaces its steps by fitted clones.
    return name.startswith("_") or name.endswith("_") or name == "steps"
