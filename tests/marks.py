"""The mark for single cases of a parametrised test."""

import pytest


def slow(*values):
    """A case that only ``scripts/test --all`` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)
