"""Missing values."""

import pandas as pd
import pytest

from tests.cli.tables.samples import read, workbook

GAPS = pd.DataFrame(
    {
        "x": [1.5, None, 4.0, 100.0, 7.0, None, 2.0, 9.0, 30.0, 5.0],
        "kind": ["a", "b", None, "b", "b", "b", "a", "b", "b", "b"],
        "y": [0.5, 1, 2, 3, None, 5, 6, 7, 8, 9],
    }
)
WITH_GAPS = {
    "empty": GAPS.to_csv(index=False),
    "marked": GAPS.to_csv(index=False, na_rep="?", sep=";", decimal=","),
    "Parquet": GAPS.to_parquet,
    "workbook": workbook(gaps=GAPS),
    "ARFF": "@relation r\n@attribute x real\n@attribute kind {a,b}\n@attribute y real\n@data\n"
    + GAPS.to_csv(index=False, header=False, na_rep="?"),
}


@pytest.mark.parametrize("name", WITH_GAPS)
def test_rows_with_missing_values_can_be_dropped(file, name):
    data = read(file(WITH_GAPS[name]), missing="drop")
    assert data.X["x"].tolist() == GAPS.dropna()["x"].tolist()
    assert data.y.tolist() == GAPS.dropna()["y"].tolist()
    assert len(read(file(WITH_GAPS[name]), missing="drop", drop=["x"]).y) == 8


@pytest.mark.parametrize("name", WITH_GAPS)
@pytest.mark.parametrize("seed", range(3))
def test_medians_come_from_the_training_rows_alone(file, name, seed):
    train, test = read(file(WITH_GAPS[name]), missing="median").split(3, seed)
    assert len(train.y) + len(test.y) == 9  # a target is never made up
    written = GAPS.set_index("y")
    median = written["x"][train.y].median()
    for part in (train, test):
        assert part.X["x"].tolist() == written["x"][part.y].fillna(median).tolist()
        assert part.X["kind=b"].tolist() == (written["kind"][part.y] != "a").tolist()


def test_a_first_row_with_a_missing_value_is_data(file):
    assert read(file("1.5,?,7\n3.5,4,8\n2.5,?,9\n"), missing="median").y.tolist() == [7, 8, 9]


@pytest.mark.parametrize(
    ("missing", "words"),
    [("drop", "most often in column 'z'"), ("median", "'z' has no value"), ("mean", "'median'")],
)
def test_what_no_policy_for_missing_values_can_do(file, missing, words):
    with pytest.raises(ValueError, match=words):
        read(file("x,z,y\n1,?,2\n3,,4\n"), missing=missing)


def test_a_missing_label_is_no_class(file):
    with pytest.raises(ValueError, match="row 3, column 'y': 'NA' marks a missing value"):
        read(file("x,y\n1,a\n2,NA\n3,b\n"), labels=True)
