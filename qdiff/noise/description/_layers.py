"""Pauli rates that belong to a layer of entanglers, as IBM learns them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from qdiff._graphs import MAX_WIRES, Edges, read_graph
from qdiff.noise.description._rates import one_number

if TYPE_CHECKING:
    from pennylane.operation import Operator
    from qiskit_ibm_runtime.utils.noise_learner_result import LayerError

Word = tuple[tuple[int, str], ...]

_LETTER = re.compile(r"\s*([XYZ])(\d+)\s*")


class Layer(NamedTuple):
    """Two-wire gates on ``pairs``, which follow the channel exp(Σ λ (P ρ P − ρ)).

    Examples
    --------
    >>> Layer.read(([(1, 0)], {"Z0 X1": 0.01}))
    Layer(pairs=((0, 1),), rates=((((0, 'Z'), (1, 'X')), 0.01),))
    """

    pairs: Edges
    rates: tuple[tuple[Word, float], ...]

    @classmethod
    def read(cls, given: Any) -> Self:
        """Check ``(pairs, {word: rate})``, or a ``LayerError`` from IBM's noise learner."""
        if isinstance(given, cls):
            return given
        try:
            pairs, rates = _learnt(given) if hasattr(given, "circuit") else given
            terms = list(rates.items())
        except (TypeError, ValueError, AttributeError):
            raise TypeError(
                "Each of layers must be (pairs, rates), such as ([(0, 1)], {'X0': 0.001, 'Z0 Z1': "
                f"0.002}}), or a LayerError with its rates; got {given!r}."
            ) from None
        edges, _ = read_graph(pairs, MAX_WIRES)
        if len({wire for pair in edges for wire in pair}) < 2 * len(edges):
            raise ValueError(f"The pairs of one layer must share no wire; got {list(edges)}.")
        checked = ((_word(word), one_number(f"The rate of {word}", rate)) for word, rate in terms)
        return cls(edges, _summed(checked))

    def scaled(self, factor: float) -> Self:
        """This layer with ``factor`` times its rates."""
        return self._replace(rates=tuple((word, rate * factor) for word, rate in self.rates))

    def on(self, numbers: Mapping[int, int]) -> Self:
        """The noise that some wires see, renumbered. An error on a pair still hits the one kept."""
        pairs = [(numbers[a], numbers[b]) for a, b in self.pairs if a in numbers and b in numbers]
        terms = (
            (tuple(sorted((numbers[wire], axis) for wire, axis in word if wire in numbers)), rate)
            for word, rate in self.rates
            if word[0][0] in numbers or word[-1][0] in numbers
        )
        return type(self)(read_graph(pairs, len(numbers))[0], _summed(terms))

    def plain(self) -> tuple[Edges, dict[str, float]]:
        """The layer as a user writes it."""
        return self.pairs, {_text(word): rate for word, rate in self.rates}


def _summed(terms: Iterable[tuple[Word, float]]) -> tuple[tuple[Word, float], ...]:
    rates: dict[Word, float] = {}
    for word, rate in terms:
        rates[word] = rates.get(word, 0.0) + rate
    return tuple(sorted(rates.items()))


def _text(letters: Iterable[tuple[int, str]]) -> str:
    return " ".join(f"{axis}{wire}" for wire, axis in letters)


def _word(given: "str | Operator") -> Word:
    text = str(given)
    if list((sentence := getattr(given, "pauli_rep", None) or {}).values()) == [1]:
        text = _text(next(iter(sentence)).items())
    letters = sorted((int(wire), axis) for axis, wire in _LETTER.findall(text))
    if _LETTER.sub("", text) or len(letters) not in (1, 2) or len(dict(letters)) < len(letters):
        raise ValueError(
            "A layer's rates are keyed by Pauli words on one or two numbered wires, such as 'X0', "
            f"'Z0 Z1' or qml.Z(0) @ qml.Z(1); got {given!r}."
        )
    return tuple(letters)


def _learnt(layer: "LayerError") -> tuple[list[list[int]], dict[str, float]]:
    """Its circuit and its words count the qubits in ``layer.qubits``."""

    def letters(label: str) -> Iterator[tuple[int, str]]:
        return (item for item in zip(layer.qubits, label[::-1], strict=True) if item[1] != "I")

    pairs = [
        [layer.qubits[layer.circuit.find_bit(qubit).index] for qubit in gate.qubits]
        for gate in layer.circuit.data
        if len(gate.qubits) == 2 and not gate.is_directive()
    ]
    words = (_text(letters(label)) for label in layer.error.generators.to_labels())
    return pairs, dict(zip(words, layer.error.rates, strict=True))
