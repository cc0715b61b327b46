"""Published data sets, where a copy is at hand."""

import pytest

from scripts.benchmarks.public_data import find


def shared_data(name):
    return find(name) or pytest.skip(f"{name} is not in the folder that QDIFF_DATA names")
