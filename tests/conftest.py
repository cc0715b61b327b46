"""Keep the garbage collector away from what stays.

Torch, JAX, PennyLane and Qiskit leave millions of objects. Each full collection would walk them
for a second, and so would each `dry_run`, which looks among them for pipelines.
"""

import gc

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True, scope="module")
def freeze_what_earlier_modules_left():
    """Such as the libraries that they imported late, and the caches that they filled."""
    gc.collect()
    gc.freeze()
