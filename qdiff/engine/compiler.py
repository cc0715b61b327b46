"""How kernels are compiled: once an install, free of the GIL and of reference counting.

Only this module and `lanes` rely on internals of Numba: see ``tests/test_upstream.py``.
"""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from pickle import UnpicklingError
from typing import TypeAlias, TypeVar

import numpy as np
from numba import njit
from numba.core.caching import Cache

Function = TypeVar("Function", bound=Callable)
#: A structured array and one of its items, whose fields a kernel reads as attributes.
Records: TypeAlias = np.ndarray
Record: TypeAlias = np.record

# Numba's cache watches only the file that defines a kernel, not the code that it inlines.
_INLINED = (
    "compiler.py",
    "lanes.py",
    "pauli/_table.py",
    "pauli/_words.py",
    "state/_algebra.py",
    "state/_fusion.py",
    "state/cpu/_tile_ops.py",
    "trigonometry.py",
)
_DIGEST = zlib.crc32(b"".join((Path(__file__).parent / name).read_bytes() for name in _INLINED))
_BAD_FILE = (OSError, EOFError, UnpicklingError)

# Without Numba's runtime a kernel cannot allocate, and calls cost no atomic operations.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def inner(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def subroutine(function: Function) -> Function:
    """As `inner`, for a large function whose inlining would only slow compilation."""
    return njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def kernel(function: Function) -> Function:
    """Compile an entry point. Its scalar sums may be reordered for SIMD."""
    return cached(njit, function, nogil=True, fastmath={"reassoc", "contract", "nsz"}, **_OPTIONS)


def allocating(function: Function) -> Function:
    """Compile an entry point that makes arrays or lists of its own."""
    return cached(njit, function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)


def cached(jit: Callable, function: Function, **options: object) -> Function:
    """``jit(function)``, with its builds kept on disk wherever the disk allows it."""
    function.__qualname__ += f"_{_DIGEST:x}"
    try:
        compiled = jit(cache=True, **options)(function)
    except (RuntimeError, OSError):  # No folder can be written to.
        return jit(**options)(function)
    if hasattr(compiled, "_cache"):  # Numba's interpreters have none.
        if options.get("_nrt") is False:
            # The public method first sets up Numba's compiler and runtime. Such a build needs
            # neither, and they would take nine tenths of a process's first call.
            compiled._cache.load_overload = compiled._cache._load_overload
        _tolerate_bad_files(compiled._cache)
    return compiled


def _tolerate_bad_files(cache: Cache) -> None:
    """Let a full disk or a damaged file mean only that the kernel is compiled again."""
    load, save = cache.load_overload, cache.save_overload

    def save_or_forget(signature: object, build: object) -> None:
        try:
            save(signature, build)
        except _BAD_FILE:
            with suppress(OSError):  # The index may by now name another build's file.
                cache.flush()

    def load_or_miss(signature: object, context: object) -> object:
        with suppress(*_BAD_FILE):
            return load(signature, context)
        return None

    cache.load_overload, cache.save_overload = load_or_miss, save_or_forget
