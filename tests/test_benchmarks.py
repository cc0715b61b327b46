"""The benchmarks' check of sampled results, and the page that shows their methods."""

import ast
from pathlib import Path

import numpy as np
import pytest

from scripts.benchmarks.shot_noise import ShotNoise

ROOT = Path(__file__).parents[1]
CHANCES, SHOTS = np.linspace(0.001, 0.999, 400), 1000


def drawn(chances, shots=SHOTS):
    rng = np.random.default_rng(0)
    return lambda: rng.binomial(shots, chances) / shots


@pytest.mark.parametrize("chances", [CHANCES, 0.02], ids=["many", "one rare"])
def test_true_shot_noise_passes(chances):
    ShotNoise.of_probabilities(chances, SHOTS).check(drawn(chances), "right")


@pytest.mark.parametrize(
    ("chances", "call"),
    [
        (CHANCES, drawn(0.96 * CHANCES)),
        (CHANCES, drawn(CHANCES, SHOTS // 3)),
        (CHANCES, lambda: CHANCES),
        (0.02, drawn(0.005)),
        (0.0, drawn(0.0)),
    ],
    ids=["a small bias", "fewer shots", "no noise", "one rare", "nothing to tell apart"],
)
def test_other_results_fail(chances, call):
    with pytest.raises(AssertionError, match="shots"):
        ShotNoise.of_probabilities(chances, SHOTS).check(call, "wrong")


def test_the_page_has_each_suites_method():
    page = (ROOT / "docs" / "performance.md").read_text(encoding="utf-8")
    for suite in (ROOT / "scripts" / "benchmarks" / "suites").glob("[a-z]*.py"):
        method = ast.get_docstring(ast.parse(suite.read_text(encoding="utf-8")), clean=False)
        assert f"<!-- {suite.stem} -->\n{method.strip()}\n" in page, suite.name
