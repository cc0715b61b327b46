"""A table of measured expectation values, and the user's circuit that they belong to."""

import re
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pennylane as qml
from omegaconf import DictConfig

from qdiff._arrays import Floats
from qdiff.cli._tables import Table, listed, read_table

_COLUMNS = ("observable", "gain", "value", "error", "known", "exact")
_LETTER = re.compile(r"([XYZ])(?:_?(\d+)|\((\d+)\))", re.IGNORECASE)
_YES, _NO = ("1", "1.0", "true", "yes"), ("0", "0.0", "false", "no", "")


class Measured(NamedTuple):
    inputs: pd.DataFrame  # one row for each circuit
    words: dict[str, qml.pauli.PauliWord]
    gains: Floats
    values: Floats  # (rows, gains, observables), as are the errors
    errors: Floats
    is_known: np.ndarray
    exact: Floats | None  # (rows, observables)


def read_measured(options: DictConfig) -> Measured:
    """Read one line for each input, observable and gain. Any other column is an input."""
    table = read_table(options, _COLUMNS)
    names = {role: table.match(role) for role in _COLUMNS}
    labels, value = table.find("observable"), table.find("value")
    left_out = {*names.values(), *map(table.find, listed(options.drop))}
    inputs = pd.DataFrame(
        {name: table.numbers(name) for name in table.cells if name not in left_out}
    )
    if inputs.empty:
        raise ValueError(f"{table.path} has no column for the circuit's input, such as an angle.")

    def numbers(role: str, default: float) -> Floats:
        name = names[role]
        return np.full(len(inputs), default) if name is None else table.numbers(name)

    rows = inputs.groupby(list(inputs), sort=False).ngroup().to_numpy()
    gains, at_gain = np.unique(numbers("gain", 1), return_inverse=True)
    columns, texts = pd.factorize(_words(table, labels))
    shape = (rows.max() + 1, len(gains), len(texts))
    cells = pd.Series(np.ravel_multi_index((rows, at_gain, columns), shape))
    cause = "has the input, observable and gain of an earlier row"
    table.refuse(value, cells.duplicated(), cause, "Average the two, or remove one.")
    lacks = np.bincount(rows)[rows] < len(gains) * len(texts)
    cause = "belongs to an input that lacks some observable at some gain"
    table.refuse(value, lacks, cause, "Give each input all of them, or remove its rows.")

    def arranged(column: np.ndarray) -> np.ndarray:
        return column[np.argsort(cells)].reshape(shape)

    values, is_known = numbers("value", np.nan), _is_known(table, names["known"])
    cause = "is no expectation of a Pauli word"
    table.refuse(value, np.abs(values) > 2, cause, "Give values from −1 to 1.")
    known_inputs = np.bincount(rows, is_known) > 0
    if name := names["known"]:
        cause = "differs from another row of the same input"
        table.refuse(name, is_known != known_inputs[rows], cause, "Mark all of its rows alike.")
    return Measured(
        inputs.drop_duplicates(),
        {text: qml.pauli.PauliWord({int(k[1:]): k[0] for k in text.split()}) for text in texts},
        gains,
        arranged(values),
        arranged(table.numbers(table.find("error"))),
        known_inputs,
        None if names["exact"] is None else arranged(numbers("exact", np.nan))[:, 0],
    )


def load_circuit(setting: object, words: dict[str, qml.pauli.PauliWord]) -> Callable[..., object]:
    """The function that ``FILE.py`` or ``FILE.py:NAME`` names, made to measure ``words``."""
    found = re.fullmatch(r"(.+\.py)(?::(\w+))?", str(setting))
    if found is None:
        raise ValueError(
            "A table needs its circuit. Give circuit=FILE.py, which defines `def circuit(x)`, or "
            "circuit=FILE.py:NAME."
        )
    path, name = Path(found[1]).expanduser(), found[2] or "circuit"
    function = runpy.run_path(str(path)).get(name)
    if not callable(function):
        raise ValueError(f"{path} defines no function {name!r}. Name it as circuit={path}:NAME.")
    make_tape = qml.tape.make_qscript(
        function.func if isinstance(function, qml.QNode) else function
    )

    def circuit(x: Floats) -> object:
        tape = make_tape(x)
        for text, word in words.items():
            if not tape.wires.contains_wires(word.wires):
                raise ValueError(f"The table measures {text}, on a wire that {path} does not use.")
        for op in tape.operations:
            qml.apply(op)
        return [qml.expval(word.operation()) for word in words.values()]

    return circuit


def _words(table: Table, name: str) -> pd.Series:
    """Each observable in one spelling, as "Z0 X3"."""

    def spelt(text: str) -> str:
        letters = [
            (int(plain or inside), axis.upper()) for axis, plain, inside in _LETTER.findall(text)
        ]
        is_word = not _LETTER.sub("", text).strip(" *@,") and len(dict(letters)) == len(letters)
        return " ".join(f"{axis}{wire}" for wire, axis in sorted(letters)) if is_word else ""

    words = table.text(name).map(spelt)
    table.refuse(name, words == "", "is no Pauli word", "Write it as Z0, or as X3 Y4.")
    return words


def _is_known(table: Table, name: str | None) -> np.ndarray:
    if name is None:
        return np.zeros(len(table.cells), bool)
    marks = table.cells[name].str.lower()
    table.refuse(name, ~marks.isin(_YES + _NO), "is neither 1 nor 0", "Mark known circuits with 1.")
    return marks.isin(_YES).to_numpy()
