"""The tutorials run, show what their code prints and draws, and teach what is still true."""

import inspect
import os
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from tests.pages import TUTORIALS, examples, read, run_page

NUMBER = re.compile(r"(-?\d+(?:,\d{3})*(?:\.\d*)?(?:e[+-]\d+)?)")
SLOW = set()
STALE = "The page is stale. Run scripts/tutorials, and check its prose against the new numbers."


def agree(printed, shown):
    """Words and counts must be equal. Other numbers get room for another machine's rounding."""
    parts, shown_parts = NUMBER.split(printed), NUMBER.split(shown)
    words, shown_words = ([part.split() for part in text[::2]] for text in (parts, shown_parts))
    return words == shown_words and all(map(is_close, parts[1::2], shown_parts[1::2]))


def is_close(number, shown):
    if "." not in shown:
        return number == shown
    value, expected = (Decimal(text.replace(",", "")) for text in (number, shown))
    last_digit = Decimal(10) ** expected.as_tuple().exponent
    return abs(value - expected) <= max(2 * last_digit, abs(expected) / 50)


def regression(qubit, sizes, r2, exact, ideal, noisy, training, model, rows, true):
    assert abs(qubit.layer_.weight.item()) == pytest.approx(2, abs=0.01)
    assert sizes[5:].max() < sizes[:5].min() / 5
    friedman, diabetes = r2["Four qubits"]
    assert friedman == max(scores[0] for scores in r2.values())
    assert diabetes == pytest.approx(r2["Linear"][1], abs=0.03)
    assert exact - ideal[-2] < 0.01
    assert exact - noisy[-1] > 0.03
    assert training.seconds / 3600 == pytest.approx(1.5, abs=0.1)
    errors = np.abs(model.predict(rows) - true)
    assert errors[:2].max() < 1.5 < 8 < errors[2:].min()


# What each page's prose says of its results. The arguments are the page's own variables.
LESSONS = {"regression": regression}


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * (page.stem in SLOW))
        for page in sorted(filter(examples, TUTORIALS.glob("*.md")))
    ],
)
def run(request, tmp_path_factory):
    return run_page(request.param, tmp_path_factory.mktemp(request.param.stem))


def test_the_page_shows_what_its_code_prints(run):
    for example, printed in zip(examples(run.page), run.outputs, strict=True):
        shown = example["output"] or ""
        assert agree(printed, shown), f"{STALE}\nPrinted:\n{printed}\nShown:\n{shown}"


def test_the_page_shows_the_pictures_that_its_code_saves(run):
    shown = set(re.findall(r"!\[[^\]]+\]\(pictures/([^)]+)\)", read(run.page)))
    assert shown == {path.name for path in run.folder.glob("*.png")}
    assert shown == {path.name for path in TUTORIALS.glob(f"pictures/{run.page.stem}-*")}


def test_the_lesson_holds(run):
    lesson = LESSONS[run.page.stem]
    lesson(*(run.variables[name] for name in inspect.signature(lesson).parameters))


@pytest.mark.slow
def test_the_commands_run(run):
    blocks = re.findall(r"^```sh\n(.*?)^```", read(run.page), re.MULTILINE | re.DOTALL)
    assert blocks
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path}
    subprocess.run(["bash", "-ec", "".join(blocks)], cwd=run.folder, env=environment, check=True)


@pytest.mark.parametrize(
    ("printed", "shown", "is_current"),
    [
        ("error  0.021 of 4,096 shots", "error 0.020 of 4,096 shots", True),
        ("about 1,010.0 s", "about 1,000.0 s", True),
        ("[ 0.001]", "[-0.001]", True),
        ("error 0.024", "error 0.020", False),
        ("P = 7.9e-05", "P = 7.2e-05", False),
        ("4,097 shots", "4,096 shots", False),
        ("bias 0.020", "error 0.020", False),
        ("error nan", "error 0.020", False),
        ("0.1 0.2", "0.1", False),
        ("0.1", "", False),
    ],
)
def test_outputs_may_differ_only_in_late_digits(printed, shown, is_current):
    assert agree(printed, shown) == is_current
