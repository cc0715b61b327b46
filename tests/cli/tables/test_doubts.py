"""What a file leaves open is refused, until an option settles it."""

import os
import zipfile

import pandas as pd
import pytest

from qdiff.cli._tables import _files
from tests.cli.tables.samples import ARFF, CLEAN, FEATURES, FRAME, read, workbook

REFUSED = {
    "row 4, column 'floor area': the cell is empty": CLEAN.replace("78.0", ""),
    "row 4, column 'floor area': 'n/a' is not a number": CLEAN.replace("78.0", "n/a"),
    "row 2, column 'floor area': 'about 51.25' is not a number": CLEAN.replace(
        "51.25", "about 51.25"
    ),
    "row 4, column 'floor area': '1e999' is too large": CLEAN.replace("78.0", "1e999"),
    "row 4, column 'floor area': '78,0' does not have the column's decimal point": CLEAN.replace(
        "78.0", '"78,0"'
    ),
    "row 4, column 'floor area': '78%' is not in the first row's unit": CLEAN.replace(
        "78.0", "78%"
    ),
    "row 4, column 5: '0.125' has no name": CLEAN.replace("78.0", "78,0"),
    "row 3, column 'lift': 'no' may be the same as 'No'": CLEAN.replace("yes", "No", 1),
    "row 8, column 'city': 'Total' marks a summary": CLEAN + "1597,Total,no,2514\n",
    "row 8, column 'city': the cell is empty": CLEAN + "Source: a survey\n",
    "row 1: columns 2 and 3 are both named 'city'": CLEAN.replace("lift", "city"),
    "row 2, column 'x': '1,234' could be a decimal or thousands": "x;y\n1,234;1\n5,678;2\n",
    "row 2, column 'x': '1.234' could be a decimal or thousands": "x;y\n1.234;1\n5.678;2\n",
    "row 2, column 'day': '2024-01-02' is neither": "day,y\n2024-01-02,1\n2024-01-03,2\n",
    "row 1 could be the header or data": "1.5,oops,3\n2.5,1,4\n3.5,2,5\n",
    "as in data.header=1": "2019,2020,2021\n2.5,1,4\n3.5,2,5\n",
    "row 3, column 'x': '1.200' could be a decimal or thousands": "x\ty\n950\t1\n1.200\t2\n",
    "runs on into later rows": 'x,tv,y\n1,a,2\n2,b,3\n1,"a,2\n2,b,3\n3,a",4\n1,a,2\n',
    "stray delimiter or quote": CLEAN.replace("78.0", '"78.0'),
    "data.encoding=cp1252": CLEAN.encode("cp1252"),
    "Choose one with data.sheet": workbook(old=FRAME, new=FRAME),
    "no rows below it": "x,y\n",
    "row 4, column 'floor area': '?' marks a missing value. Fill it in, give data.missing": (
        CLEAN.replace("78.0", "?")
    ),
    "is empty. Fill it in, give data.missing=drop": CLEAN.replace("no,", ",", 1),
    "row 2: there is text ('m²', '€') above the numbers, as in a row of units": CLEAN.replace(
        "price\n", "price\nm²,,,€\n"
    ),
    "row 3: there is text ('[m]', '1/s')": "x;n;f;y\n\n[m];1;1/s;-\n1;2;3;a\n4;5;6;b\n",
    "is ARFF that cannot be read: Bad @ATTRIBUTE type, at line 5": ARFF.replace("string", "date"),
    "is ARFF that cannot be read: Data value Rome": ARFF + "1,Rome,no,2\n",
    "is ARFF that cannot be read: Data value 5%s": ARFF + "1,'5%s',no,2\n",
    "is empty": "",
    "not a CSV": b"\x01\x02\x03\x04\0\0",
    "not an .xlsx workbook": b"PK\x03\x04 cut short",
    "not a flat Parquet table": b"PAR1 cut short",
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_doubtful_table_is_refused_with_the_place_and_the_cause(file, words):
    with pytest.raises(ValueError) as caught:
        read(file(REFUSED[words]))
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("content", "options", "features"),
    [
        ("x;y\n1,234;1\n5,678;2\n", {"decimal": "comma"}, [[1.234], [5.678]]),
        ("x;y\n1,234;1\n5,678;2\n", {"decimal": "point"}, [[1234], [5678]]),
        ("x;y\n1,234;1,5\n5,678;2\n", {}, [[1.234], [5.678]]),
        ("400,y\n1,2\n3,4\n", {"header": 1}, [[1], [3]]),
        ("400,y\n1,2\n3,4\n", {"target": "y"}, [[1], [3]]),
        ("0,1\n3,4\n", {"header": False, "target": 1}, [[1], [4]]),
        ("zip,y\n10,1\n30,2\n20,3\n", {"categories": ["zip"]}, [[1, 0, 0], [0, 0, 1], [0, 1, 0]]),
        ("age,y\n18-25,1\n65+,2\n", {}, [[0], [1]]),
        ("acid,shop_id,y\n3,7,1\n4,7,2\n", {}, [[3, 7], [4, 7]]),
        ("x,# rooms,y\n3,7,1\n4,8,2\n", {"target": "# rooms"}, [[3, 1], [4, 2]]),
        ("# x,y\n3,1\n4,2\n", {"target": "x"}, [[1], [2]]),
        ("gene,y\nAa,1\naa,2\n", {"categories": ["gene"]}, [[0], [1]]),
        ("day,x,y\n2024-01-02,5,1\n,6,2\n", {"drop": ["Day"]}, [[5], [6]]),
        ("t,T,y\n1,5,1\n2,6,2\n", {"target": "T"}, [[1, 1], [2, 2]]),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}, FEATURES),
        (workbook(old=FRAME.head(2), new=FRAME), {"sheet": "New"}, FEATURES),
    ],
)
def test_options_settle_what_a_file_leaves_open(file, content, options, features):
    assert read(file(content), **options).X.to_numpy().tolist() == features


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["1", "-1", "1.0"], [1, -1, 1]),
        (["1.000e+00", "0.000e+00", "1.000e+00"], [1, 0, 1]),
        (["007", "7", "007"], ["007", "7", "007"]),
        (["1.1", "1.10", "1.1"], ["1.1", "1.10", "1.1"]),
        (["None", "True", "None"], ["None", "True", "None"]),
    ],
)
def test_labels_are_kept_apart_or_together_as_they_were_meant(file, cells, labels):
    content = "x,y\n" + "".join(f"0.5,{cell}\n" for cell in cells)
    assert read(file(content), labels=True).y.tolist() == labels


def test_tables_past_a_limit_are_refused_before_they_are_parsed(file, monkeypatch):
    monkeypatch.setattr(pd, "read_csv", pytest.fail)
    with pytest.raises(ValueError, match="10,001 columns"):
        read(file(",".join(["1.5"] * 10_001) + "\n"))
    with pytest.raises(ValueError, match="50,000,000 cells"):
        read(file((",".join(["1.5"] * 1000) + "\n") * 3 + "1\n" * 50_000))
    with pytest.raises(ValueError, match="50,000,000 cells"):
        read(file((",".join(["1.5"] * 1000) + "\r") * 3 + "1\r" * 50_000))
    path = file(CLEAN)
    os.truncate(path, _files.MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="limit of 1 GiB"):
        read(path)
    monkeypatch.setattr(_files, "MAX_WORKBOOK_BYTES", 2**20)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(2**21))
    with pytest.raises(ValueError, match="unpacks to more than"):
        read(path)
