"""The Pauli engine against a dense vector of all 4ⁿ words, with noise rates among the columns."""

from functools import reduce
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import expm

from qdiff.engine import Angle, Rotation
from qdiff.engine.pauli import (
    Decay,
    Depolarize,
    Limits,
    Propagation,
    TooManyWords,
    Transfer,
    _propagate,
)

N_WIRES, N_COLUMNS = 3, 4
LETTERS = {"I": np.eye(2), "X": [[0, 1], [1, 0]], "Y": [[0, -1j], [1j, 0]], "Z": [[1, 0], [0, -1]]}


def matrix_of(word):
    return reduce(np.kron, [LETTERS[dict(word).get(wire, "I")] for wire in range(N_WIRES)]) + 0j


def words_on(wires):
    return [tuple(zip(wires, axes, strict=True)) for axes in product("IXYZ", repeat=len(wires))]


def after(gate, state, row):
    """The density matrix after one gate."""

    def value(angle):
        return angle.offset + (angle.scale * row[angle.column] if angle.column >= 0 else 0)

    if isinstance(gate, Rotation):
        unitary = expm(-0.5j * value(gate.angle) * matrix_of(gate.word))
        return unitary @ state @ unitary.conj().T
    if isinstance(gate, Decay):
        flip, pauli = (1 - np.exp(-2 * value(gate.rate))) / 2, matrix_of(gate.word)
        return (1 - flip) * state + flip * pauli @ state @ pauli
    paulis = [matrix_of(word) for word in words_on(gate.wires)]

    def mixed(state):
        return np.mean([pauli @ state @ pauli for pauli in paulis], axis=0)

    if isinstance(gate, Depolarize):
        kept = np.exp(-value(gate.rate))
        return kept * state + (1 - kept) * mixed(state)
    parts = [mixed(pauli @ state) for pauli in paulis]
    return np.einsum("ab,aij,bjk->ik", gate.matrix, paulis, parts)


def reference(gates, words, row):
    state = np.diag(np.eye(2**N_WIRES)[0]) + 0j
    for gate in gates:
        state = after(gate, state, row)
    return np.array([np.trace(matrix_of(word) @ state).real for word in words])


def random_problem(seed):
    rng = np.random.default_rng(seed)

    def word(most):
        wires = rng.permutation(N_WIRES)[: rng.integers(1, most + 1)].tolist()
        return tuple((wire, "XYZ"[rng.integers(3)]) for wire in wires)

    def gate():
        column = Angle(rng.normal(), int(rng.integers(N_COLUMNS)), rng.normal())
        rate, wires = column.times(0.1), tuple(wire for wire, _ in word(2))
        size = 4 ** len(wires)
        matrix = np.eye(size) + 0.3 * rng.normal(size=(size, size)) * (
            rng.random((size, size)) < 0.2
        )
        matrix[0] = np.eye(size)[0]
        options = [
            *[Rotation(word(3), column), Rotation(word(3), Angle(np.pi / 2 * rng.integers(-4, 5)))]
            * 2,
            Rotation(word(3), Angle(rng.normal())),
            *[Decay(word(3), rate), Depolarize(wires, rate), Decay(word(3), Angle(0.1))],
            Transfer(wires, matrix),
        ]
        return options[rng.integers(len(options))]

    return [gate() for _ in range(16)], [word(3) for _ in range(4)], rng.normal(size=(2, N_COLUMNS))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([0.0, 1e-14]))
def test_values_gradients_and_shifts(seed, cutoff):
    gates, words, rows = random_problem(seed)
    propagation = Propagation(N_WIRES, gates, words, cutoff)
    expected = [reference(gates, words, row) for row in rows]
    assert_allclose(propagation.expectations(rows).values, expected, atol=1e-10)

    shifts = [(column, sign * 1e-5) for column in range(N_COLUMNS) for sign in (1, -1)]
    moved = np.array(
        [reference(gates, words, rows[1] + s * np.eye(N_COLUMNS)[c]) for c, s in shifts]
    )
    shifted = list(propagation.shifted(rows, shifts, [np.array([3, 0, 3])] * len(shifts)))
    assert_allclose(np.array(shifted)[:, 1], moved[:, [3, 0, 3]], atol=1e-10)
    cotangents = np.array([[0, 0, 0, 0], [0.5, 0, -1, 2]])
    slopes = (moved[::2] - moved[1::2]) @ cotangents[1] / 2e-5
    assert_allclose(propagation.gradient(rows, cotangents), [0 * slopes, slopes], atol=1e-7)


def layers(n_wires, n_layers):
    turns = [Rotation(((wire, "X"),), Angle(column=0)) for wire in range(n_wires)]
    pairs = [Rotation(((w, "Z"), (w + 1, "Z")), Angle(column=1)) for w in range(n_wires - 1)]
    return (turns + pairs) * n_layers


def test_many_rows_give_what_each_gives_alone():
    propagation = Propagation(20, layers(20, 5), [((wire, "Z"),) for wire in range(20)])
    rows = np.random.default_rng(0).normal(size=(43, 2))
    values = propagation.expectations(rows).values
    gradient = propagation.gradient(rows, values)
    for k in (0, 23, 42):
        assert_array_equal(propagation.expectations(rows[[k]]).values, values[[k]])
        assert_allclose(propagation.gradient(rows[[k]], values[[k]]), gradient[[k]], rtol=1e-13)


def test_a_word_costs_the_same_in_a_wider_circuit():
    wide = [Propagation(n, layers(n, 4), [((15, "Z"),)]) for n in (30, 300)]
    counts = [each.count_steps([[0.3, 0.4]], False, Limits(10**4, 10**6)) for each in wide]
    assert counts[0] == counts[1]


@pytest.mark.parametrize(
    ("limits", "cutoff", "message"),
    [
        (Limits(100, 10**9), 0, "100 Pauli words at once.*a cutoff"),
        (Limits(10**9, 10**4), 0, "10,000 steps"),
        (Limits(100, 10**9), 1e-9, "cutoff=1e-09.*Raise the cutoff"),
    ],
)
def test_limits(limits, cutoff, message):
    with pytest.raises(TooManyWords, match=message):
        Propagation(20, layers(20, 8), [((10, "Z"),)], cutoff, limits).expectations([[0.3, 0.4]])


def test_rows_of_the_wrong_shape_are_refused():
    propagation = Propagation(2, layers(2, 1), [((0, "Z"),)])
    with pytest.raises(ValueError, match=r"\(rows, 2\)"):
        propagation.expectations([[0.1]])
    with pytest.raises(ValueError, match="cotangent"):
        propagation.gradient([[0.1, 0.2]], [[1.0, 1.0]])


@pytest.mark.parametrize("word", [(), ((2, "Z"),), ((-1, "Z"),)], ids=str)
def test_a_word_off_the_wires_is_refused(word):
    with pytest.raises(ValueError, match="wires 0 to 1"):
        Propagation(2, layers(2, 1), [word])


def test_words_that_outgrow_a_threads_share_of_memory_take_turns(mocker):
    def propagation(limits=None):
        return Propagation(20, layers(20, 8), [((9, "Z"),), ((10, "Z"),)], limits=limits)

    expected = propagation().expectations([[0.3, 0.4]]).values
    mocker.patch.multiple(_propagate, SMALL_JOB_BYTES=0, memory_limit=lambda: 1)
    turn = mocker.spy(_propagate, "_turn")
    with pytest.raises(TooManyWords):  # and gives up its turn
        propagation(Limits(1000, 10**9)).expectations([[0.3, 0.4]])
    assert not turn.spy_return.locked()
    assert_array_equal(propagation().expectations([[0.3, 0.4]]).values, expected)
