"""Samples of a wide, shallow circuit on a fake, from Aer's matrix-product state.

One run of that for each shot would take minutes a row. So the shots that meet no Pauli error share
one run, and the others share a few patterns of errors.
"""

from collections.abc import Sequence
from itertools import pairwise

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit_aer import AerSimulator

from qdiff._arrays import Floats, Integers
from qdiff._paulis import PAULIS
from qdiff._seeding import draw_seed
from qdiff.devices.ibm._twirled import TwirledCircuit
from qdiff.noise import NATIVE_GATES
from qdiff.noise.simulation import Channel

MOST_CUT_GATES = 10  # each can double a bond's dimension, and the time grows as its cube
_ERROR_PATTERNS = 32
_QISKIT_NAMES = {known_as: name for name, known_as in NATIVE_GATES.items()}


class ChainSampler:
    """A circuit with its qubits laid along a chain.

    Attributes
    ----------
    cut_gates : int
        The most two-qubit gates that cross one link of the chain.
    """

    def __init__(self, circuit: TwirledCircuit) -> None:
        self._circuit, self._bounds = circuit, circuit.bounds
        entanglers, n_wires = circuit.entanglers, circuit.n_wires
        place, self.cut_gates = _along_a_chain([op.wires.labels for op in entanglers], n_wires)
        # All that happens to a wire between two entanglers is one gate, of three angles.
        self._symbols = ParameterVector("euler", 3 * (2 * len(entanglers) + n_wires))
        triples = (self._symbols[k : k + 3] for k in range(0, len(self._symbols), 3))
        self._chain = QuantumCircuit(n_wires, circuit.n_bits)
        for op in entanglers:
            for wire in op.wires:
                self._chain.u(*next(triples), place[wire])
            _append_with_swaps(self._chain, _QISKIT_NAMES[op.name], *(place[w] for w in op.wires))
        for position in place:
            self._chain.u(*next(triples), position)
        self._chain.measure(place[: circuit.n_bits], range(circuit.n_bits))

    def sample(self, row: Floats, shots: int, rng: np.random.Generator) -> NDArray[np.uint8]:
        """Bits of shape (shots, classical bits), for one value of each of the circuit's symbols."""
        n_clean = int(rng.binomial(shots, self._bounds[:, 0].prod()))
        n_faulty = shots - n_clean
        errors = self._draw_errors(min(n_faulty, _ERROR_PATTERNS), rng)
        patterns = np.vstack([np.zeros(len(self._bounds), int), errors])
        angles = self._euler_angles(self._circuit.matrices(row), patterns)
        parts = [self._run(angles[:1], n_clean, rng), self._run(angles[1:], n_faulty, rng)]
        return self._circuit.read_out(rng.permutation(np.concatenate(parts)), rng)

    def _draw_errors(self, count: int, rng: np.random.Generator) -> Integers:
        """The Pauli word at each channel, for ``count`` shots that have at least one error."""
        clean = self._bounds[:, 0]
        uniform = rng.random((count, len(clean)))
        if count:
            is_first = np.r_[1, clean[:-1].cumprod()] * (1 - clean)
            first = rng.choice(len(clean), count, p=is_first / is_first.sum())
            uniform[np.arange(len(clean)) < first[:, None]] = 0
            uniform[np.arange(count), first] = rng.uniform(clean[first], 1)
        return (uniform[..., None] >= self._bounds).sum(-1)

    def _euler_angles(self, matrices: np.ndarray, patterns: Integers) -> Floats:
        """The values of the chain's symbols under each pattern of errors."""
        start = np.broadcast_to(np.eye(2), (len(patterns), 2, 2))
        pending, fused = [start] * self._circuit.n_wires, []
        errors, turns = iter(patterns.T), iter(matrices)
        for action, wires, *_ in self._circuit.steps:
            if isinstance(action, Channel):
                if (words := next(errors)).any():
                    for wire, letters in zip(wires[::-1], (words % 4, words // 4), strict=False):
                        pending[wire] = PAULIS[letters] @ pending[wire]
            elif len(wires) == 2:
                for wire in wires:
                    fused.append(pending[wire])
                    pending[wire] = start
            else:
                pending[wires[0]] = next(turns) @ pending[wires[0]]
        gates = np.stack([*fused, *pending], axis=1) + 0j
        special = gates / np.sqrt(np.linalg.det(gates))[..., None, None]
        cos, sin = special[..., 1, 1], special[..., 1, 0]
        theta = 2 * np.arctan2(np.abs(sin), np.abs(cos))
        triples = [theta, np.angle(cos) + np.angle(sin), np.angle(cos) - np.angle(sin)]
        return np.stack(triples, axis=-1).reshape(len(patterns), -1)

    def _run(self, angles: Floats, shots: int, rng: np.random.Generator) -> NDArray[np.uint8]:
        """``shots`` in all, shared out among the rows of ``angles``."""
        width = self._chain.num_clbits
        if not shots:
            return np.empty((0, width), np.uint8)
        simulator = AerSimulator(
            method="matrix_product_state",
            mps_sample_measure_algorithm="mps_probabilities",
            matrix_product_state_truncation_threshold=1e-10,
            mps_lapack=True,
            max_parallel_experiments=0,  # as many as there are threads
        )
        result = simulator.run(
            self._chain,
            parameter_binds=[dict(zip(self._symbols, angles.T.tolist(), strict=True))],
            shots=-(-shots // len(angles)),
            memory=True,
            seed_simulator=draw_seed(rng),
        ).result()
        runs = [rng.permutation(_bits(result.data(k)["memory"], width)) for k in range(len(angles))]
        return np.stack(runs, axis=1).reshape(-1, width)[:shots]


def _along_a_chain(pairs: list[tuple[int, int]], n_wires: int) -> tuple[list[int], int]:
    """Each wire's place on a chain that keeps ``pairs`` close, and the most that cross one link."""
    graph = nx.empty_graph(n_wires)
    graph.add_edges_from(pairs)
    place = np.argsort(nx.spectral_ordering(graph, method="tracemin_lu", seed=0))
    crossings = np.zeros(n_wires, int)
    for first, second in np.sort(place[np.array(pairs, int).reshape(-1, 2)]):
        crossings[first:second] += 1
    return place.tolist(), int(crossings.max())


def _append_with_swaps(chain: QuantumCircuit, name: str, first: int, second: int) -> None:
    """Aer would bring the two qubits together and leave them there, which spoils the order."""
    step = 1 if first < second else -1
    moves = list(pairwise(range(second, first, -step)))
    for pair in moves:
        chain.swap(*pair)
    getattr(chain, name)(first, first + step)
    for pair in reversed(moves):
        chain.swap(*pair)


def _bits(outcomes: Sequence[str], width: int) -> NDArray[np.uint8]:
    """Aer's hexadecimal outcomes, with classical bit i in column i."""
    packed = b"".join(int(text, 16).to_bytes(-(-width // 8), "little") for text in outcomes)
    rows = np.frombuffer(packed, np.uint8).reshape(len(outcomes), -1)
    return np.unpackbits(rows, axis=1, count=width, bitorder="little")
