"""A column that only numbers the rows is no feature."""

import numpy as np
import pandas as pd
import pytest

from tests.cli.tables.samples import read

RNG = np.random.default_rng(0)
COUNTERS = {
    "from 1": np.arange(1, 41),
    "from 0": np.arange(40),
    "from 1001": np.arange(1001, 1041),
    "down": np.arange(40, 0, -1),
    "shuffled": RNG.permutation(40),
    "with gaps": np.sort(RNG.permutation(50)[:40]),
    "with a repeat": np.r_[:20, 19:39],
    "with a missing value": [*range(7), "?", *range(8, 40)],
    "as floats": np.arange(40.0),
}


@pytest.mark.parametrize("name", COUNTERS)
@pytest.mark.parametrize(("position", "header"), [(0, False), (2, False), (0, True)])
def test_an_unnamed_row_counter_is_no_feature(file, caplog, name, position, header):
    features = np.random.default_rng(0).normal(size=(40, 2))
    columns = [*features.T, np.arange(40) // 20]
    columns.insert(position, COUNTERS[name])
    with caplog.at_level("INFO", "qdiff"):
        data = read(file(pd.DataFrame(dict(enumerate(columns))).to_csv(index=False, header=header)))
    assert np.array_equal(data.X, features)
    assert "is an index, and is left out" in caplog.text


def test_a_row_counter_with_decimal_commas_is_no_feature(file):
    assert read(file("".join(f"{i},0;{i % 3},5;{i // 4}\n" for i in range(8)))).X.shape == (8, 1)


def test_a_few_whole_numbers_that_go_up_and_down_stay(file):
    ages = [31, 58, 22, 23, 64, 40]  # the median step is 1
    assert read(file("".join(f"{age},0.5,1\n" for age in ages))).X["1"].tolist() == ages


def test_whole_numbers_that_count_no_rows_stay(file):
    rows = np.arange(40)
    frame = pd.DataFrame({"year": rows + 1980, "age": rows % 9, "area": rows**2, "y": rows / 4})
    assert read(file(frame.to_csv(index=False))).X.shape == (40, 3)
    for names, width in ((["age", "area", "y"], 2), (["year", "y"], 1), (["y", "age", "year"], 2)):
        assert read(file(frame[names].to_csv(index=False, header=False))).X.shape == (40, width)
