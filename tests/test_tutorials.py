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
from sklearn.metrics import root_mean_squared_error as rmse

from tests.pages import TUTORIALS, examples, read, run_page

NUMBER = re.compile(r"(-?\d+(?:,\d{3})*(?:\.\d*)?(?:e[+-]\d+)?)")
QUICK = {"kernels"}  # the cheapest runs by default, and the others are slow
# The room for a number, in percent or in units of its last digit, whichever is more. A score model
# trains to other weights under other versions of its libraries, which moves a coverage by 0.03.
ROOM = {"regression": 2, "kernels": 2, "inference": 2, "mitigation": 5, "study": 4}
STALE = "The page is stale. Run scripts/tutorials, and check its prose against the new numbers."


def agree(printed, shown, room):
    """Words and counts must be equal. Other numbers get room for another machine's rounding."""
    parts, shown_parts = NUMBER.split(printed), NUMBER.split(shown)
    words, shown_words = ([part.split() for part in text[::2]] for text in (parts, shown_parts))
    numbers = zip(parts[1::2], shown_parts[1::2], strict=True)
    return words == shown_words and all(is_close(*pair, room) for pair in numbers)


def is_close(number, shown, room):
    if "." not in shown:
        return number == shown
    value, expected = (Decimal(text.replace(",", "")) for text in (number, shown))
    last_digit = Decimal(10) ** expected.as_tuple().exponent
    return abs(value - expected) <= room * max(last_digit, abs(expected) / 100)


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


def kernels(untrained, trained, X_test, y_test, plain, informed, accuracy, typical, accuracies):
    assert untrained.score(X_test, y_test) < 0.5
    assert trained.theta_ == pytest.approx(np.pi / 2, abs=0.01)
    assert plain < trained.score(X_test, y_test) == informed == accuracy == 1
    assert typical[-1] < 1 / 100 < typical[-3]
    assert accuracies[10] < accuracies[100] < accuracies[1000] == 1


def inference(exact, rejected, amplified, rarity, costs, resources, answers):
    tub = {"tub": "yes"}
    assert np.ptp(rejected.interval(tub)) > 0.5
    low, high = amplified.interval(tub)
    assert low < exact.probability(tub) < high < low + 0.04
    assert 15 < amplified.rejection_preparations / amplified.preparations < 25
    assert (2 * amplified.rounds + 1) * np.sqrt(exact.evidence_probability) < np.pi / 2
    assert np.polyfit(np.log(rarity), np.log(costs), 1)[0] == pytest.approx(0.5, abs=0.05)
    assert costs[0] == pytest.approx(rarity[0], rel=0.05)
    assert resources.break_even_error == pytest.approx(0.0003, rel=0.1)
    assert np.ptp(answers["smoke"].interval({"smoke": "yes"})) < 0.05
    assert np.ptp(answers["tub"].interval(tub)) > 0.5


def mitigation(errors, coverage, drifted):
    assert errors["counts"] < errors["raw"] / 4.5
    assert errors["counts"] < min(errors["readout"], errors["zne"], errors["clifford"]) / 1.3
    assert errors["diffusion"] == pytest.approx(errors["counts"], rel=0.2)
    assert coverage > 0.93
    for factor, (raw, error, covered) in drifted.items():
        assert error < raw / 2
        assert (covered > 0.85) == (factor <= 1.5)


def study(y_test, exact, classical, shot_noise, prices, training, results, covered, later):
    own_error = rmse(y_test, exact)
    assert 2 * rmse(y_test, classical) < own_error < y_test.std() / 20
    assert shot_noise[4000] < own_error / 2
    added = {method: rmse(exact, predicted) for method, predicted in results.items()}
    assert added["raw"] > own_error
    assert added["readout"] < 0.75 * added["raw"]
    assert max(added["zne"], added["diffusion"]) < 1.6 * shot_noise[4000]
    assert rmse(y_test, results["diffusion"]) < 1.15 * own_error
    raw, mitigated = (np.polyfit(exact, results[m] - exact, 1)[0] for m in ("raw", "diffusion"))
    assert abs(mitigated) < -raw / 3
    assert 0.8 < covered.mean() < 1
    assert later == prices["raw"] == prices["readout"]
    assert prices["diffusion"].seconds < prices["zne"].seconds
    assert sum(price.seconds for price in prices.values()) == pytest.approx(300, rel=0.05)
    assert training.seconds / 600 == pytest.approx(8, abs=0.5)


# What each page's prose says of its results. The arguments are the page's own variables.
LESSONS = {each.__name__: each for each in (regression, kernels, inference, mitigation, study)}


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * (page.stem not in QUICK))
        for page in sorted(filter(examples, TUTORIALS.glob("*.md")))
    ],
)
def run(request, tmp_path_factory):
    return run_page(request.param, tmp_path_factory.mktemp(request.param.stem))


def test_the_page_shows_what_its_code_prints(run):
    for example, printed in zip(examples(run.page), run.outputs, strict=True):
        shown = example["output"] or ""
        is_current = agree(printed, shown, ROOM[run.page.stem])
        assert is_current, f"{STALE}\nPrinted:\n{printed}\nShown:\n{shown}"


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
    assert agree(printed, shown, room=2) == is_current
