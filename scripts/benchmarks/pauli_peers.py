"""Three Pauli propagation libraries, each in a process of its own, since they pin their threads.

A gate is (letters, wires, angle), for exp(-i angle P / 2). An observable is (letters, wires).
"""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

from benchmarks.harness import seconds


def alone(function, *arguments):
    """The result and time that `function` gives on one thread or on all, whichever is faster."""
    runs = []
    for n_threads in (os.cpu_count(), 1):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            runs.append(process.submit(_with_threads, n_threads, function, *arguments).result())
    return min(runs, key=lambda run: run[1])


def _with_threads(n_threads, function, *arguments):
    os.environ["RAYON_NUM_THREADS"] = os.environ["monoprop_NUM_THREADS"] = str(n_threads)  # noqa: SIM112
    call, results = function(n_threads, *arguments), []
    time = seconds(lambda: results.append(call()), warm=False)
    return results[-1], time


def light_cone(gates, wires):
    reached, kept = set(wires), []
    for gate in reversed(gates):
        if not reached.isdisjoint(gate[1]):
            reached.update(gate[1])
            kept.append(gate)
    return kept[::-1]


def paulistrings(_, n_wires, gates, observable, cutoff):
    import paulistrings

    circuit = paulistrings.Circuit(n_wires)
    for letters, wires, angle in gates:
        circuit.pauli_rotation(letters, list(wires), angle)
    axes = dict(zip(observable[1], observable[0], strict=True))
    word = "".join(axes.get(wire, "I") for wire in range(n_wires))
    start = paulistrings.PauliSum.from_strings({word: 1.0}, num_qubits=n_wires)
    policy = paulistrings.truncation.coeff(cutoff)
    return lambda: start.propagate(circuit, policy, direction="heisenberg").expectation("z+").real


def propaq(n_threads, n_wires, gates, observable, cutoff):
    from propaq.circuits import PauliCircuit
    from propaq.datatypes import PauliString, PauliTermSum
    from propaq.propagators import PauliPropagator
    from propaq.truncation import TruncationPolicy

    def string(letters, wires):
        pairs = list(zip(letters, wires, strict=True))
        x, z = (sum(1 << wire for a, wire in pairs if a in axes) for axes in ("XY", "ZY"))
        return PauliString(x, z, n_wires)

    generators, angles = [string(*gate[:2]) for gate in gates], [gate[2] for gate in gates]
    circuit = PauliCircuit.from_generators_and_angles(generators, angles)
    start = PauliTermSum({string(*observable): 1.0})
    policy = TruncationPolicy(coeff_cutoff=cutoff)
    propagator = PauliPropagator(truncation=policy, n_threads=n_threads)
    return lambda: propagator.expectation_value(start, circuit, initial_state=0).expectation_value


def _monoprop_parts(n_wires, gates, terms):
    from monoprop import Circuit, ExpGate, Pauli, PauliOperator

    def operator(terms):
        words = {Pauli(letters, list(wires)): weight for (letters, wires), weight in terms}
        return PauliOperator(words, num_qubits=n_wires)

    exponentials = [ExpGate(operator([(gate[:2], -0.5)])) for gate in gates]
    return Circuit(exponentials, n_wires, [gate[2] for gate in gates]), operator(terms)


def monoprop(_, n_wires, gates, observable, cutoff):
    from monoprop import PauliPropagator

    circuit, start = _monoprop_parts(n_wires, gates, [(observable, 1.0)])
    options = {"cutoff": n_wires, "lower_atol": cutoff}
    return lambda: PauliPropagator.from_circuit(circuit, start, **options).expectation_value()


def monoprop_gradients(_, n_wires, gates, rows, is_recorded):
    """Of the sum of all Z, which is less work than each apart. Its graph is pared of dead edges."""
    from monoprop import PauliPropagator

    def record():
        terms = [(("Z", (wire,)), 1.0) for wire in range(n_wires)]
        circuit, start = _monoprop_parts(n_wires, gates, terms)
        propagator = PauliPropagator(start, [], cutoff=n_wires, lower_atol=1e-14)
        propagator.build_graph(circuit)
        return propagator.expectation_value_and_gradient_functional(pare_threshold=0.0)

    recorded = record()

    def gradients():
        function = recorded if is_recorded else record()
        return [function(row)[1] for row in rows]

    return gradients


PEERS = {"paulistrings-rs": paulistrings, "propaq": propaq, "monoprop": monoprop}
