"""Known circuits: rows of angles whose noise-free values can be computed."""

from typing import NamedTuple

import numpy as np

from qdiff._arrays import Floats, to_numpy
from qdiff.circuits.circuit import Circuit
from qdiff.circuits.quantities import Quantities
from qdiff.circuits.request import Request
from qdiff.devices import BatchDevice
from qdiff.diffusion.mitigation.expval.rates import ideal_gates, without_channels
from qdiff.diffusion.mitigation.expval.runs import ByGain, Cells
from qdiff.engine.gates import Word
from qdiff.engine.pauli import Limits, Propagation, TooManyWords

_WIDEST_STATE = 20
_LIMITS = Limits(words=1 << 21, steps=1 << 25)
# Rows that are nearly Clifford, such as 1.5707 for π/2, lose almost nothing to a cutoff. A coarse
# one tells them cheaply from the rest. Each cutoff comes with the most weight that it may drop.
_TRIAL_CUTOFF = 3e-3
_CUTOFFS = ((0.0, 0.0), (_TRIAL_CUTOFF, 0.03), (1e-5, 1e-4))
_FREE_ANGLES = 10  # that a near-Clifford circuit keeps
_CANDIDATES = 4  # for each circuit that is chosen


class Known(NamedTuple):
    """Circuits that the processor has run. ``errors`` is NaN where it was not given."""

    angles: Floats
    values: ByGain
    errors: ByGain
    answers: Cells


def answers_of(circuit: Circuit, words: tuple[Word, ...], angles: Floats) -> Cells | None:
    """The noise-free values, or None if some row is too deep to simulate."""
    if circuit.n_wires <= _WIDEST_STATE:
        request = Request(without_channels(circuit), Quantities(words), None, angles)
        ((*parts,),), _ = BatchDevice().evaluate([request], [(False,) * angles.shape[1]], None)
        return np.concatenate([to_numpy(part.numbers) for part in parts])
    gates = ideal_gates(circuit)
    for cutoff, most_dropped in _CUTOFFS:
        try:
            propagation = Propagation(circuit.n_wires, gates, words, cutoff, _LIMITS)
            values, dropped = propagation.expectations(angles)
        except TooManyWords:
            continue
        if dropped.max() > most_dropped:
            return None
        if cutoff != _TRIAL_CUTOFF:
            return values
    return None


def choose_known(
    circuit: Circuit,
    words: tuple[Word, ...],
    examples: Floats,
    count: int,
    rng: np.random.Generator,
) -> tuple[Floats, Cells]:
    """Angles to run, and their answers: examples where those can be simulated.

    The rest are near-Clifford rows, picked so that every observable is far from zero in some.
    """
    angles = rng.permutation(np.unique(examples, axis=0))[:count]
    answers = answers_of(circuit, words, angles)
    if answers is None:
        angles, answers = angles[:0], np.empty((0, len(words)))
    if missing := count - len(angles):
        candidates = _near_clifford(rng.choice(examples, _CANDIDATES * missing), rng)
        values = answers_of(circuit, words, candidates)
        if values is None:
            raise ValueError(
                "Even with its angles at quarter turns, this circuit is too deep to simulate: it "
                "has many fixed gates that are not Clifford, such as T. Write those as rotations."
            )
        picked = _with_most_signal(values, missing, np.sum(answers**2, axis=0))
        angles = np.vstack([angles, candidates[picked]])
        answers = np.vstack([answers, values[picked]])
    return angles, answers


def _near_clifford(rows: Floats, rng: np.random.Generator) -> Floats:
    """Each angle at one of the quarter turns beside it, but for a few that stay."""
    turns = rows / (np.pi / 2)
    chance = np.sin(np.pi / 2 * (turns - np.floor(turns))) ** 2
    # Some rows take the nearer turn, which more often leaves a signal, and others a random one.
    threshold = 0.5 + rng.random((len(rows), 1)) ** 2 * rng.uniform(-0.5, 0.5, rows.shape)
    rounded = np.pi / 2 * (np.floor(turns) + (chance > threshold))
    is_clifford = np.isclose(rows, rounded, rtol=0, atol=1e-12)
    rank = np.argsort(np.argsort(rng.random(rows.shape) + is_clifford, axis=1), axis=1)
    return np.where(rank < _FREE_ANGLES, rows, rounded)


def _with_most_signal(values: Cells, count: int, signal: Floats) -> list[int]:
    picked: list[int] = []
    for _ in range(count):
        gains = np.sqrt(signal + values**2).sum(axis=1)
        gains[picked] = -1
        picked.append(int(gains.argmax()))
        signal = signal + values[picked[-1]] ** 2
    return picked
