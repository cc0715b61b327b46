"""A user's own circuit, in place of a network."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING

from qdiff.bayes._factors import Factor, Reading, acceptance
from qdiff.bayes._names import ByName, States, as_names, check_node, listing
from qdiff.bayes._query import Query
from qdiff.storage import Storable, schema

if TYPE_CHECKING:
    from pennylane.tape import QuantumScript

    from qdiff.bayes._circuit import QueryCircuit

_MOST_WIRES_OF_A_VARIABLE = 20


class StatePreparation(Storable):
    """A circuit whose measured wires are the variables to reason about: ``P(x) = |⟨x|U|0⟩|²``.

    Parameters
    ----------
    quantum_function : callable
        Takes no arguments, applies unitary gates, and measures nothing.
    wires : dict, optional
        Each variable's wire, or its wires with the most significant bit first. Other wires are
        not measured. By default every wire is a variable, named by its label.
    states : dict, optional
        The names of some variables' states. By default they are 0, 1 and so on.

    Examples
    --------
    >>> import pennylane as qml
    >>> def prepare():
    ...     qml.Hadamard("a")
    ...     qml.CNOT(["a", "b"])
    >>> StatePreparation(prepare, {"pair": ["a", "b"]}).states
    {'pair': (0, 1, 2, 3)}
    """

    _schema = schema("quantum_function", "wires", "states")

    def __init__(
        self,
        quantum_function: Callable[[], object],
        wires: ByName[Hashable | Iterable[Hashable]] | None = None,
        states: ByName[Sequence[Hashable]] | None = None,
    ) -> None:
        self.quantum_function = quantum_function
        used = self._record().wires
        if not used:
            raise ValueError("The quantum function applies no gates. Of a QNode, pass its .func.")
        wires = {wire: [wire] for wire in used} if wires is None else wires
        self.wires = {name: as_names(own) for name, own in wires.items()}
        named = [wire for own in self.wires.values() for wire in own]
        if len(set(named)) < len(named) or not set(named) <= set(used):
            raise ValueError(
                f"Each variable needs wires of its own among the circuit's, {listing(used)}; "
                f"got {self.wires}."
            )
        sizes = {name: 2 ** len(own) for name, own in self.wires.items()}
        if (widest := max(map(len, self.wires.values()))) > _MOST_WIRES_OF_A_VARIABLE:
            raise ValueError(
                f"A variable has {widest} wires, and the limit is {_MOST_WIRES_OF_A_VARIABLE}. "
                "Split it into several."
            )
        self.states: States = {name: tuple(range(size)) for name, size in sizes.items()}
        for name, names in (states or {}).items():
            check_node(self.states, name)
            if len(set(names)) != len(names) or not 1 <= len(names) <= sizes[name]:
                raise ValueError(
                    f"Variable {name!r} takes up to {sizes[name]} different state names; "
                    f"got {listing(names)}."
                )
            self.states = {**self.states, name: tuple(names)}

    def _record(self) -> "QuantumScript":
        from pennylane.tape import make_qscript

        return make_qscript(self.quantum_function)()

    def _compile(self, query: Query) -> "QueryCircuit":
        from qdiff.bayes._circuit import QueryCircuit

        if query.intervened:
            raise ValueError(
                "do needs a network's causal graph, which a circuit of your own does not have. "
                "Change the circuit itself, or use a BayesianNetwork."
            )
        circuit = self._record()
        numbers = {wire: number for number, wire in enumerate(circuit.wires)}
        wires = {name: [numbers[wire] for wire in own] for name, own in self.wires.items()}
        required = {
            wire: state >> shift & 1
            for name, state in query.observed.items()
            for shift, wire in enumerate(reversed(wires[name]))
        }
        readings = []
        for wire, (name, weights) in enumerate(query.weights.items(), len(numbers)):
            readings.append(Factor((name, Reading(name)), acceptance(weights)))
            wires[Reading(name)], required[wire] = [wire], 1
        return QueryCircuit(
            n_qubits=len(numbers) + len(readings),
            asked={name: wires[name] for name in query.asked},
            required=required,
            gates=[gate.map_wires(numbers) for gate in circuit.operations],
        ).followed_by(readings, wires)
