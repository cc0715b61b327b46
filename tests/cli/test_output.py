"""What a run leaves: tables, curves and plots."""

import re

import numpy as np
import pandas as pd
import pytest

import qdiff
from qdiff._plotting import draw_matrix
from qdiff.cli._output import Output


def test_written_cells_stay_text_and_numbers_stay_numbers(tmp_path):
    cells = ["=A1", "+1+1", "-2+3", "@x", " =A1", "-1.5", "a,b\nc", np.float64(-0.1)]
    Output(tmp_path).table("out", {"=name": cells})
    written = pd.read_csv(tmp_path / "out.csv", dtype=str)["'=name"].tolist()
    assert written == ["'=A1", "'+1+1", "'-2+3", "'@x", "' =A1", "-1.5", "a,b\nc", "-0.1"]


def draw(folder):
    with Output(folder, ["png", "pdf", "svg"]).panels("plot", 2) as (left, right):
        left.plot([1, 2], label="größer")
        left.legend()
        draw_matrix(right, np.eye(3), "kernel")
    return {path.suffix: path.read_bytes() for path in folder.iterdir()}


def test_plots_are_vectors_with_truetype_fonts_and_have_the_same_bytes_each_time(
    tmp_path, monkeypatch
):
    files = draw(tmp_path / "first")
    assert b"/FontFile2" in files[".pdf"]
    assert not re.search(rb"/Subtype /(Type3|Image)", files[".pdf"])
    assert b"<image" not in files[".svg"]
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")  # the time that Matplotlib would record
    assert draw(tmp_path / "second") == files


@pytest.mark.parametrize(("given", "endings"), [("pdf", {".pdf"}), ("[svg,png]", {".svg", ".png"})])
def test_one_key_chooses_the_formats(run_task, given, endings):
    folder = run_task("task=bayes", f"plot.format={given}").folder
    assert {path.suffix for path in folder.glob("network.*")} == endings


def test_the_curves_of_a_fit_are_saved(run_task):
    folder = run_task("task=classification", "epochs=4", "qubits=2", "layers=1").folder
    model = qdiff.load(folder / "model.qdiff")
    loss = pd.read_csv(folder / "loss.csv", index_col="epoch")
    assert loss.index[0] == 1
    assert loss["training"].tolist() == pytest.approx(model.loss_curve_)
    assert loss["validation"].dropna().tolist() == pytest.approx(model.validation_curve_)
    assert model.validation_curve_
