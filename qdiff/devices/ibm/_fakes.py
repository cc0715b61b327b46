"""Running jobs on IBM's fake backends, under the noise of the qubits in use.

It relies on internals of Qiskit and its runtime: see ``tests/test_upstream.py``.
"""

import copy
from collections.abc import Hashable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from qiskit import QuantumCircuit
from qiskit.circuit import Instruction
from qiskit.primitives import BitArray, DataBin, PrimitiveJob, PrimitiveResult, SamplerPubResult
from qiskit.primitives.containers.sampler_pub import SamplerPub
from qiskit.transpiler import Target
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_aer.noise.device import basic_device_gate_errors, readout_error_values
from qiskit_ibm_runtime import SamplerV2
from qiskit_ibm_runtime.fake_provider.fake_backend import FakeBackendV2

from qdiff._arrays import Floats, Integers
from qdiff._limits import require_memory
from qdiff._parallel import blocks
from qdiff._seeding import draw_seed
from qdiff.devices.ibm._mps import MOST_CUT_GATES, ChainSampler
from qdiff.devices.ibm._native import qubits_in_use, qubits_of, split_measurements
from qdiff.devices.ibm._transpile import calibration_key
from qdiff.devices.ibm._twirled import SweepSampler, TwirledCircuit
from qdiff.noise.description import Noise, coherence_times
from qdiff.noise.simulation import waits

# Up to here, one density matrix costs Aer less than a state vector for each of some 1,000 shots.
MAX_DENSITY_QUBITS = 10
_MAX_STATE_QUBITS = 16  # past which a state for each shot takes minutes a row
_MAX_SWEEP_QUBITS = 18  # likewise
_ROWS_AT_ONCE = 1024

Gates = frozenset[tuple[str, tuple[int, ...]]]


class FakeSampler(SamplerV2):
    """IBM's Sampler on a fake, with the fake's own noise model but without its cost.

    IBM's own builds the noise of every qubit, binds each row in Python, and passes each shot
    through a hexadecimal string. And its qubits do not decay while they wait.
    """

    def __init__(self, backend: FakeBackendV2, seed: int) -> None:
        super().__init__(mode=backend)
        self._rng, self._calibration = np.random.default_rng(seed), calibration_key(backend)

    def _run(self, pubs: Sequence[SamplerPub]) -> PrimitiveJob:
        # Not in the job's own thread, where Ctrl-C would not reach it.
        job = PrimitiveJob(PrimitiveResult, [self._sample(pub) for pub in pubs])
        job._submit()
        return job

    def _sample(self, pub: SamplerPub) -> SamplerPubResult:
        circuit = pub.circuit
        angles = pub.parameter_values.as_array(circuit.parameters)
        packed = np.empty((len(angles), pub.shots, -(-circuit.num_clbits // 8)), np.uint8)
        gates, measured = split_measurements(circuit)
        width = len(qubits_in_use(gates, measured))
        if sampler := self._wide_sampler(circuit, width):
            for row, values in zip(packed, angles, strict=True):
                bits = sampler.sample(values, pub.shots, self._rng)
                row[:] = np.packbits(bits, axis=1, bitorder="little")[:, ::-1]
        else:
            self._fill(packed, angles, gates, measured, width <= MAX_DENSITY_QUBITS)
        data = {circuit.cregs[0].name: BitArray(packed, len(measured))}
        return SamplerPubResult(DataBin(**data, shape=pub.shape))

    def _wide_sampler(
        self, circuit: QuantumCircuit, width: int
    ) -> SweepSampler | ChainSampler | None:
        """The sampler for a wide and shallow circuit, or None where a whole state will do."""
        if width <= _MAX_STATE_QUBITS:
            return None
        if "rzz" in circuit.count_ops():
            _require_state(width, "With fractional gates there is no other way. Leave them out.")
            return None
        twirled = TwirledCircuit(circuit, Noise.from_backend(self.backend(), idle=True))
        if all(op.name == "CZ" for op in twirled.entanglers):
            sweep = SweepSampler(twirled)
            if sweep.width <= _MAX_SWEEP_QUBITS:
                return sweep
        chain = ChainSampler(twirled)
        if chain.cut_gates <= MOST_CUT_GATES:
            return chain
        _require_state(
            width,
            f"Nor will a matrix-product state do: {chain.cut_gates} two-qubit gates cross one of "
            f"its links, and the limit is {MOST_CUT_GATES}. Use fewer layers or wires, or measure "
            "expectations of local observables.",
        )
        return None

    def _fill(
        self,
        packed: NDArray[np.uint8],
        angles: Floats,
        gates: QuantumCircuit,
        measured: list[int],
        is_narrow: bool,
    ) -> None:
        """Sample each row from a density matrix if it ``is_narrow``, and else shot by shot."""
        _, shots, n_bytes = packed.shape
        used = frozenset((g.name, qubits_of(g, gates)) for g in gates.data if not g.is_directive())
        simulator, flips = _pruned(self.backend(), self._calibration, used)
        gates = _with_waits(gates, self.backend().target)
        if is_narrow:
            gates.save_probabilities(measured)
        else:
            gates.measure(measured, range(len(measured)))
        # Within one run, Aer seeds the shots of successive rows from ranges that can overlap.
        for rows in blocks(len(angles), _ROWS_AT_ONCE if is_narrow else 1):
            run = ("density_matrix", 1) if is_narrow else ("statevector", shots)
            results = self._simulate(simulator, angles[rows], gates, *run)
            for row, data in zip(packed[rows], results, strict=True):
                outcomes = self._read_out(self._shots(data, shots), flips[measured])
                row[:] = outcomes.astype(">u8")[:, None].view(np.uint8)[:, -n_bytes:]

    def _simulate(
        self,
        simulator: AerSimulator,
        angles: Floats,
        circuit: QuantumCircuit,
        method: str,
        shots: int,
    ) -> list[dict]:
        bindings = dict(zip(circuit.parameters, angles.T.tolist(), strict=True))
        result = simulator.run(
            circuit if bindings else [circuit] * len(angles),
            parameter_binds=[bindings] if bindings else None,
            runtime_parameter_bind_enable=bool(bindings) and method == "density_matrix",
            method=method,
            shots=shots,
            seed_simulator=draw_seed(self._rng),
        ).result()
        if not result.success:
            raise MemoryError(f"Aer could not run the circuit: {result.status} Use fewer wires.")
        return [result.data(row) for row in range(len(angles))]

    def _shots(self, data: dict, shots: int) -> Integers:
        """One row's outcomes, in random order, from Aer's probabilities or its counts."""
        if "probabilities" in data:
            chances = np.maximum(data["probabilities"], 0)
            outcomes = np.arange(len(chances))
            times = self._rng.multinomial(shots, chances / chances.sum())
        else:
            outcomes, times = np.array([(int(k, 16), n) for k, n in data["counts"].items()]).T
        return self._rng.permutation(np.repeat(outcomes, times))

    def _read_out(self, outcomes: Integers, flips: Floats) -> Integers:
        for bit, chances in enumerate(flips):
            is_flipped = self._rng.random(len(outcomes)) < chances[outcomes >> bit & 1]
            outcomes ^= is_flipped * (1 << bit)
        return outcomes


def _require_state(width: int, advice: str) -> None:
    require_memory(16 * 2.0**width, f"A fake's state of {width} qubits", advice)


def _with_waits(gates: QuantumCircuit, target: Target) -> QuantumCircuit:
    """``gates`` with the relaxation of each qubit while it waits, from its first gate on."""
    timings = []
    for gate in gates.data:
        qubits = qubits_of(gate, gates)
        duration = getattr(target.get(gate.name, {}).get(qubits), "duration", None)
        timings.append((qubits, duration or 0.0))
    t1, t2 = coherence_times(target, range(target.num_qubits))
    padded, started = gates.copy_empty_like(), set[int]()
    _, *pauses = waits(timings, gates.num_qubits)
    for gate, (qubits, _), after in zip(gates.data, timings, pauses, strict=True):
        padded.append(gate, copy=False)
        started.update(() if gate.is_directive() else qubits)
        for qubit, time in after:
            if qubit in started:
                padded.append(_relaxation(time / t1[qubit], time / t2[qubit]), [qubit])
    return padded


def _relaxation(in_t1: float, in_t2: float) -> Instruction:
    """Aer's channel for a wait of those multiples of T1 and T2."""
    survival, coherence = np.exp(-in_t1), np.exp(-in_t2)
    kraus = np.zeros((3, 2, 2), complex)
    kraus[0] = np.diag([1, coherence])
    kraus[1, 0, 1] = np.sqrt(1 - survival)
    kraus[2, 1, 1] = np.sqrt(max(survival - coherence**2, 0))
    return Instruction("kraus", 1, 0, list(kraus))


@lru_cache(maxsize=32)
def _pruned(backend: FakeBackendV2, _: Hashable, used: Gates) -> tuple[AerSimulator, Floats]:
    """A simulator with the fake's noise on the ``used`` gates, and all qubits' readout errors."""
    properties = copy.copy(backend.properties())
    properties.gates = [
        gate for gate in properties.gates if (gate.gate, tuple(gate.qubits)) in used
    ]
    model = NoiseModel(basis_gates=sorted({"id", *(name for name, _ in used)}))
    for name, qubits, error in basic_device_gate_errors(properties):
        model.add_quantum_error(error, name, qubits)
    flips = np.array([pair or (0.0, 0.0) for pair in readout_error_values(properties)])
    return AerSimulator(noise_model=model), flips
