from functools import cache

import pytest

from qdiff.bayes import BayesianNetwork, Node


@pytest.fixture
def pair():
    """Make the network A -> B from P(A=1), and P(B=1) for A=0 and A=1."""

    def make(a, b_given_0, b_given_1):
        rows = [[1 - b, b] for b in (b_given_0, b_given_1)]
        return BayesianNetwork([Node("A", [0, 1], [1 - a, a]), Node("B", [0, 1], rows, ["A"])])

    return make


@pytest.fixture
def burglary():
    return BayesianNetwork.example("burglary")


@pytest.fixture(scope="session")
def pgmpy_model():
    """Read a network that pgmpy ships with pgmpy alone."""
    import gzip
    from importlib.resources import files

    from pgmpy.readwrite import BIFReader

    @cache
    def read(name):
        packed = (files("pgmpy") / "utils" / "example_models" / f"{name}.bif.gz").read_bytes()
        model = BIFReader(string=gzip.decompress(packed).decode()).get_model()
        # The rows of sachs sum to 1 only within 1e-7, and pgmpy uses them as they are.
        for cpd in model.cpds:
            cpd.normalize()
        return model

    return read


@pytest.fixture(scope="session")
def example():

    return cache(BayesianNetwork.example)
