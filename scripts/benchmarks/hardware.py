"""Published results of IBM processors, as experiments with known circuits and test rows.

The tables are not part of the project. Their authors are Kim et al., Nature 618, 500 (2023), and
Liao et al., arXiv:2309.17368. Each function takes the folder that holds them.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pennylane as qml

from qdiff import ExpvalMitigator

from .public_data import eagle_edges

EAGLE_GAINS = (1, 1.2, 1.6)


class Experiment(NamedTuple):
    circuit: Callable
    gains: tuple[float, ...]
    inputs: np.ndarray
    values: np.ndarray  # (rows, gains, observables), as are the errors
    errors: np.ndarray
    exact: np.ndarray  # (rows, observables), as is the authors' extrapolation
    extrapolated: np.ndarray
    is_known: np.ndarray

    def fit(self, **options):
        """A mitigator that has seen the known rows, and only the inputs of the others."""
        known = self.is_known
        mitigator = ExpvalMitigator(self.circuit, gains=self.gains, random_state=0, **options)
        runs = self.inputs[known], self.values[known]
        return mitigator.fit(self.inputs, known=runs, errors=self.errors[known])

    def estimate(self, mitigator):
        test = ~self.is_known
        return mitigator.estimate(self.inputs[test], self.values[test], self.errors[test])


def kicked_ising(angle, edges, steps, words):
    for _ in range(steps):
        for wire in range(127):
            qml.RX(angle, wire)
        for edge in edges:
            qml.IsingZZ(-np.pi / 2, edge)
    return [qml.expval(qml.pauli.PauliWord(word).operation()) for word in words]


def eagle(name, steps, words, known_angle, folder):
    edges = eagle_edges(folder / "eagle-127")
    table = pd.read_csv(folder / "eagle-127" / f"{name}.csv").rename(columns={"reference": "exact"})
    table = table.sort_values([key for key in ("theta_h", "qubit") if key in table])
    angles = table["theta_h"].unique()
    angles = np.where(angles == 1.5707, np.pi / 2, angles)

    def columns(*names):
        return table.reindex(columns=names).to_numpy().reshape(len(angles), len(words), -1).mT

    return Experiment(
        partial(kicked_ising, edges=edges, steps=steps, words=words),
        EAGLE_GAINS,
        angles,
        columns("raw_g1", "raw_g2", "raw_g3"),
        np.nan_to_num(columns("sd_g1", "sd_g2", "sd_g3"), nan=0.007),
        columns("exact")[:, 0],
        columns("zne_paper")[:, 0],
        angles == known_angle,
    )


def coupling(angle, first, second):
    qml.CNOT((first, second))
    qml.RZ(-angle, second)
    qml.CNOT((first, second))


def brisbane_chain(x, qubits):
    steps, field, strength = x
    for _ in range(int(steps)):
        for wire in range(100):
            qml.RX(field, wire)
        for wire in [*range(0, 99, 2), *range(1, 99, 2)]:
            coupling(strength, wire, wire + 1)
    return [qml.expval(qml.Z(qubit)) for qubit in qubits]


def brisbane(folder):
    table = pd.read_csv(folder / "brisbane-100" / "data.csv")
    table = table.sort_values(["steps", "J_index", "qubit"])
    qubits = table["qubit"].unique().tolist()

    def columns(*names):
        return table[list(names)].to_numpy().reshape(-1, len(qubits), len(names)).mT

    return Experiment(
        partial(brisbane_chain, qubits=qubits),
        (1, 3),
        columns("steps", "h", "J")[..., 0],
        columns("raw", "raw3"),
        columns("sd", "sd3"),
        columns("exact")[:, 0],
        columns("zne")[:, 0],
        columns("J_index")[:, 0, 0] < 10,
    )


def algiers_chain(x):
    steps, axis, strength = x
    qml.RZ(0.0007186381718527407, 1)
    qml.RZ(2.4917901988569855, 1)
    qml.RZ(3.3854853863523835, 3)
    qml.RX(1.2846113715328817, 3)
    qml.CNOT((3, 0))
    qml.RX(4.212671608894216, 2)
    qml.CNOT((2, 3))
    for _ in range(int(steps)):
        for wire in range(4):
            qml.RX(1.0, wire)
        for wire in 0, 2, 1:
            coupling(strength, wire, wire + 1)
    return [qml.expval((qml.X, qml.Y, qml.Z)[int(axis)](wire)) for wire in range(4)]


def algiers(folder):
    table = pd.read_csv(folder / "algiers-4" / "data.csv")
    table["axis"] = table["basis"].map("XYZ".index)

    def columns(prefix):
        return table[[f"{prefix}{wire}" for wire in range(4)]].to_numpy()

    values = np.stack([columns("raw"), columns("raw3_")], axis=1)
    return Experiment(
        algiers_chain,
        (1, 3),
        table[["steps", "axis", "J"]].to_numpy(),
        values,
        np.full(values.shape, 0.01),
        columns("exact"),
        columns("zne"),
        table["known"].to_numpy() == 1,
    )


WEIGHT_10 = (
    dict.fromkeys([13, 29, 31], "X")
    | dict.fromkeys([9, 30], "Y")
    | dict.fromkeys([8, 12, 17, 28, 32], "Z")
)
EXPERIMENTS = {
    "Eagle, each ⟨Z⟩": partial(eagle, "z_5_steps", 5, [{wire: "Z"} for wire in range(127)], 0),
    "Eagle, weight 10": partial(eagle, "weight10_5_steps", 5, [WEIGHT_10], np.pi / 2),
    "Eagle, 20 steps": partial(eagle, "z62_20_steps", 20, [{62: "Z"}], 0),
    "Brisbane": brisbane,
    "Algiers": algiers,
}
