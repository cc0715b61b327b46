"""A table reads the same however it was saved."""

import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.cli.tables.samples import ARFF, CLEAN, FEATURES, FRAME, GERMAN, read, workbook

SAME = {
    "clean": CLEAN,
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "semicolons": FRAME.to_csv(index=False, sep=";"),
    "decimal commas": GERMAN,
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "thousands points": GERMAN.replace("1200,", "1.200,").replace("2500,", "2.500,"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Unicode text": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "decomposed": CLEAN.replace("ü", "u\u0308", 1),
    "ARFF": ARFF,
    "ARFF from Windows": ARFF.replace("\n", "\r\n").encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "title": "Houses, spring 2024\n\n" + CLEAN,
    "padded title": "Houses;;;\nExported;2024;;\n" + GERMAN,
    "separator line": "sep=;\n" + GERMAN,
    "case and spaces": CLEAN.replace(
        "floor area,city,lift,price", " Floor_Area , CITY,Lift, Price "
    ),
    "spaces after commas": CLEAN.replace(",", ", "),
    "no-break space": CLEAN.replace("New York", "New\u00a0York", 1),
    "minus sign": CLEAN.replace("-", "−"),
    "currency": FRAME.assign(price=FRAME["price"].map("{} €".format)).to_csv(index=False),
    "percent": FRAME.assign(price=(100 * FRAME["price"]).map("{}%".format)).to_csv(index=False),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "index": FRAME.to_csv(),
    "shuffled index": FRAME.set_axis([9, 2, 7, 1, 0, 4]).to_csv(index_label="ID"),
    "index saved twice": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "index after concat": FRAME.set_axis([0, 1, 2] * 2).to_csv(),
    "R": FRAME.set_axis(list("123456")).to_csv(quoting=csv.QUOTE_NONNUMERIC),
    "identifier first": FRAME.to_csv(index_label="HouseId"),
    "identifier last": FRAME.assign(house_id=list("uvwxyz")).to_csv(index=False),
    "late trailing delimiter": CLEAN.replace("\n64", "\n" * 300 + "64").replace("6.0\n", "6.0,\n"),
    "Parquet with named index": FRAME.set_axis(pd.Index([9, 2, 7, 1, 0, 4], name="row")).to_parquet,
    "workbook": workbook(houses=FRAME),
    "workbook with notes": workbook(about=pd.DataFrame({"Notes": ["none"]}), houses=FRAME),
    "workbook with index": lambda stream: FRAME.to_excel(stream, engine="openpyxl"),
    "Parquet": FRAME.to_parquet,
    "Parquet with index": FRAME.set_axis([9, 2, 7, 1, 0, 4])
    .astype({"city": "category"})
    .to_parquet,
}


@pytest.mark.parametrize("name", SAME)
@pytest.mark.parametrize("target", [None, "price"])
def test_a_table_reads_the_same_however_it_was_saved(file, name, target):
    data = read(file(SAME[name]), target=target)
    assert data.X.to_numpy().tolist() == FEATURES
    assert data.y.tolist() == FRAME["price"].tolist()


@pytest.mark.parametrize(
    "content",
    [
        "1.5,2,7\n3.5,4,8\n",
        "1,5;2;7\n3,5;4;8\n",
        "1.5e0 2 7\n3.5e0 4 8\n",
        "0,1,2\n1.5,2,7\n3.5,4,8",
        "# a,b,c\n1.5,2,7\n3.5,4,8\n",
        "# a b c\n1.5 2 7\n3.5 4 8\n",
    ],
)
def test_the_first_row_is_data_unless_it_is_a_header(file, content):
    data = read(file(content))
    assert (data.X.to_numpy().tolist(), data.y.tolist()) == ([[1.5, 2], [3.5, 4]], [7, 8])


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 2), min_size=2, max_size=6
    ),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ","), (";", ".")]),
)
def test_numbers_are_read_exactly(tmp_path_factory, rows, marks):
    rows, path = [*rows, (0.5, 0.25)], tmp_path_factory.getbasetemp() / "numbers.csv"
    pd.DataFrame(rows, columns=["x", "y"]).to_csv(path, index=False, sep=marks[0], decimal=marks[1])
    data = read(path)
    assert list(zip(data.X["x"], data.y, strict=True)) == rows


def test_scikit_learn_still_has_its_private_arff_reader():
    from sklearn.externals import _arff

    lines = ["@relation r", "@attribute k {a,b}", "@attribute x real", "@data", "b,?"]
    content = _arff.load(iter(lines))
    assert content["attributes"] == [("k", ["a", "b"]), ("x", "REAL")]
    assert content["data"] == [["b", None]]
    with pytest.raises(_arff.ArffException) as caught:
        _arff.load(iter([*lines, "c,1"]))
    assert caught.value.line == 6
    assert "%d" in caught.value.message


def test_the_nominal_attributes_of_arff_are_categories_whatever_they_hold(file):
    header = "@relation r\n@attribute 1 {1,2,3}\n@attribute 2 real\n@attribute y {0,1}\n@data\n"
    data = read(file(header + "3,0.5,1\n{1 2.5}\n2,1.5,1\n"), labels=True)
    assert data.X.to_numpy().tolist() == [[0, 0, 1, 0.5], [1, 0, 0, 2.5], [0, 1, 0, 1.5]]
    assert data.y.tolist() == [1, 0, 1]


def test_a_table_of_many_columns_keeps_each_in_its_place(file):
    values = np.random.default_rng(0).normal(size=(5, 500))
    data = read(file(pd.DataFrame(values).add_prefix("nm ").to_csv(sep=";", decimal=",")))
    assert np.array_equal(np.column_stack([data.X, data.y]), values)
