"""The stand-in's processors: their descriptions, their limits, their timings and their results."""

import json
import math
from collections import Counter
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from qiskit import QuantumCircuit
from qiskit.primitives import BitArray, DataBin, PrimitiveResult, PubResult, SamplerPubResult
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from qiskit.primitives.containers.sampler_pub import SamplerPub
from qiskit.quantum_info import Pauli, PauliList, Statevector
from qiskit_ibm_runtime import RuntimeEncoder, fake_provider

# The first three are small, and so quick to load. ibm_miami is a Nighthawk, and ibm_fez a Heron.
SNAPSHOTS = {
    "ibm_mock": "manila",
    "ibm_spare": "manila",
    "ibm_premium": "manila",
    "ibm_fez": "fez",
    "ibm_marrakesh": "marrakesh",
    "ibm_miami": "nighthawk",
}
QUEUES = dict(zip(SNAPSHOTS, [5, 6, 0, 20, 30, 40], strict=True))
PAID_ONLY = ("ibm_premium", "ibm_miami")
MOST_SIMULATED = 12
LIMITS = {"executions": 10_000_000, "instructions": 26_800_000}
_INSTRUCTIONS = {"rz": 1, "sx": 2, "x": 2, "measure": 10, "barrier": 0}


@cache
def _snapshot(name, kind):
    folder = Path(fake_provider.__file__).parent / "backends" / SNAPSHOTS[name]
    content = json.loads(next(folder.glob(f"{kind[:4].replace('prop', 'props')}_*")).read_text())
    if kind == "configuration" and name == "ibm_miami":
        content |= {"default_rep_delay": 4000.0, "rep_delay_range": [1000.0, 4000.0]}
    if kind == "configuration" and name == "ibm_fez":
        # The snapshot has these gates' calibration, and the live configuration lists them.
        gates = {gate["name"]: gate for gate in content["gates"]}
        for fractional, like in ("rx", "sx"), ("rzz", "cz"):
            content["gates"].append(gates[like] | {"name": fractional, "parameters": ["theta"]})
            content["basis_gates"].append(fractional)
            content["supported_instructions"].append(fractional)
    return content | {"backend_name": name}


def listing(name, queue):
    qubits = _snapshot(name, "configuration")["n_qubits"]
    return {"name": name, "status": {"name": "online"}, "qubits": qubits, "queue_length": queue}


def page(name, kind, poor_qubits=None):
    """The configuration or the properties, in which ``poor_qubits`` have come to read badly."""
    content = _snapshot(name, kind)
    if kind == "properties" and poor_qubits:
        content = json.loads(json.dumps(content))
        for value in (value for qubit in poor_qubits for value in content["qubits"][qubit]):
            if value["name"].startswith(("readout_error", "prob_meas")):
                value["value"] = 0.4
    return content


def run(job, seed):
    """A job's result without noise, and the seconds that IBM's formula gives for it."""
    params, name, rng = job["params"], job["backend"], np.random.default_rng(seed)
    estimates, level = job["program_id"] == "estimator", params.get("resilience_level", 0)
    twirling = params["options"].get("twirling", {})
    usual_delay = 1e-6 * _snapshot(name, "configuration")["default_rep_delay"]
    delay = params["options"].get("execution", {}).get("rep_delay", usual_delay)
    ran = SimpleNamespace(seconds=2.0, is_valid=True, pubs=[], qubits=[], gates=[])
    results, executions, instructions = [], 0, Counter()
    for given in params["pubs"]:
        pub = (EstimatorPub if estimates else SamplerPub).coerce(tuple(given))
        rows, circuit = pub.parameter_values.size, pub.circuit
        shots = params["options"]["default_shots"] if estimates else pub.shots
        ran.pubs.append([rows, shots])
        if level or any(value is True for value in twirling.values()):
            block = max(64, math.ceil(shots / 32))
            shots = block * math.ceil(shots / block)
        steps = [(g, tuple(circuit.find_bit(q).index for q in g.qubits)) for g in circuit.data]
        steps = [(gate, on) for gate, on in steps if gate.name != "barrier"]
        ran.gates.append([(gate.name, on) for gate, on in steps])
        ran.qubits.append(sorted({qubit for _, on in steps for qubit in on}))
        circuits = rows
        if estimates:
            results.append(_estimate(pub, steps))
            labels = PauliList(
                [label for each in pub.observables.ravel().tolist() for label in each]
            )
            circuits *= len(labels.group_qubit_wise_commuting()) * (3 if level == 2 else 1)
            circuits += bool(level)
        else:
            results.append(_sample(pub, steps, shots, rng))
        executions += circuits * shots
        ran.seconds += circuits * shots * (delay + _length(name, steps))
        for gate, on in steps:
            instructions.update(dict.fromkeys(on, rows * _INSTRUCTIONS.get(gate.name, 5)))
        has_rzz = "rzz" in circuit.count_ops()
        ran.is_valid &= not (has_rzz and (level == 2 or twirling.get("enable_gates")))
    ran.is_valid &= executions <= LIMITS["executions"]
    ran.is_valid &= max(instructions.values(), default=0) <= LIMITS["instructions"]
    ran.result = json.dumps(PrimitiveResult(results, {"version": 2}), cls=RuntimeEncoder)
    return ran


@cache
def _nanoseconds(name):
    properties = _snapshot(name, "properties")
    lengths = {
        (gate["gate"], tuple(gate["qubits"])): value["value"]
        for gate in properties["gates"]
        for value in gate["parameters"]
        if value["name"] == "gate_length"
    }
    for qubit, values in enumerate(properties["qubits"]):
        (lengths["measure", (qubit,)],) = (v["value"] for v in values if "_length" in v["name"])
    return lengths


def _length(name, steps):
    ends = Counter()
    for gate, on in steps:
        end = max(ends[qubit] for qubit in on) + _nanoseconds(name)[gate.name, on]
        dict.update(ends, dict.fromkeys(on, end))
    return 1e-9 * max(ends.values(), default=0)


def _states(pub, steps, qubits):
    narrow = QuantumCircuit(len(qubits))
    for gate, on in steps:
        if gate.name != "measure":
            narrow.append(gate.operation, [qubits.index(qubit) for qubit in on])
    return [Statevector(bound) for bound in pub.parameter_values.bind_all(narrow).ravel()]


def _sample(pub, steps, shots, rng):
    """Circuits that are too wide, or have too many shots to be worth it, read all zeros."""
    circuit, qubits = pub.circuit, sorted({qubit for _, on in steps for qubit in on})
    read = {circuit.find_bit(g.clbits[0]).index: on[0] for g, on in steps if g.name == "measure"}
    packed = np.zeros((pub.size, shots, (len(read) + 7) // 8), np.uint8)
    if len(qubits) <= MOST_SIMULATED and pub.size * shots <= 100_000:
        for row, state in zip(packed, _states(pub, steps, qubits), strict=True):
            chances = state.probabilities([qubits.index(read[bit]) for bit in sorted(read)])
            outcomes = rng.choice(len(chances), shots, p=chances / chances.sum())
            row[:] = outcomes.astype(">u8")[:, None].view(np.uint8)[:, -row.shape[1] :]
    bits = BitArray(packed.reshape(*pub.shape, *packed.shape[1:]), len(read))
    return SamplerPubResult(DataBin(**{circuit.cregs[0].name: bits}, shape=pub.shape))


def _estimate(pub, steps):
    labels = [next(iter(each))[::-1] for each in pub.observables.ravel().tolist()]
    measured = {qubit for label in labels for qubit, axis in enumerate(label) if axis != "I"}
    qubits = sorted(measured.union(*(on for _, on in steps)))
    paulis = [Pauli("".join(label[qubit] for qubit in qubits[::-1])) for label in labels]
    values = [[s.expectation_value(p).real for p in paulis] for s in _states(pub, steps, qubits)]
    values = np.reshape(values, pub.shape)
    return PubResult(DataBin(evs=values, stds=0 * values, shape=pub.shape))
