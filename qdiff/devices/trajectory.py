"""`qdiff.trajectory`: any circuit under open-system noise, gate by gate."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Self

import pennylane as qml
from pennylane.measurements import ShotsLike
from pennylane.operation import Channel, Operator
from pennylane.wires import WiresLike

from qdiff._arrays import TorchDevice
from qdiff._cuda import check_torch_device
from qdiff._limits import check_choice, check_count
from qdiff._seeding import Seed, draw_seed
from qdiff._traits import require_wires, traits_of
from qdiff.circuits.circuit import Circuit
from qdiff.circuits.lowering import is_native
from qdiff.circuits.operators import TakesGate
from qdiff.circuits.outcomes import Distribution
from qdiff.circuits.quantities import Basis
from qdiff.circuits.request import Answer, Request
from qdiff.devices.base import RowDevice
from qdiff.noise import Noise, NoisyCircuit
from qdiff.noise.simulation import check_width, noise_wires, scheduled
from qdiff.storage import Storable, Stored

MAX_TRAJECTORIES = 10**8
_FEWEST_TRAJECTORIES = 1000
# A density matrix costs about as much as 2**n / 4 trajectories, and past here too much memory.
_TRAJECTORIES_PER_AMPLITUDE = 0.25
_MOST_AUTO_DENSITY_WIRES = 12


class TrajectoryDevice(RowDevice, Storable):
    """The device ``qdiff.trajectory``: a simulator with noise after each gate, and readout error.

    Parameters
    ----------
    wires : int or sequence, optional
        The wires' number or labels. Per-wire noise follows their order. By default, the wires that
        each circuit uses, and the wire labelled i has the i-th values of the noise.
    noise : Noise
        The noise to apply. It is required.
    seed : int or numpy.random.Generator, optional
        Seeds the shots and the trajectories.
    method : {"auto", "density", "trajectories"}, default="auto"
        ``"density"`` evolves the density matrix, and is exact. ``"trajectories"`` averages random
        state vectors, which take less memory. ``"auto"`` takes the cheaper one: with 1,000
        trajectories, that is the density matrix up to 11 wires.
    trajectories : int, optional
        How many to average for each row. By default 1,000, or the number of shots if that is more.
    n_jobs : int, optional
        The joblib workers that share trajectories. One process already uses all its cores.
    torch_device : str, default="cpu"
        ``"cuda"`` runs trajectories on a GPU.

    Examples
    --------
    >>> import numpy as np
    >>> from qdiff import Noise
    >>> device = qml.device("qdiff.trajectory", noise=Noise(damping=np.log(2)))
    >>> qml.QNode(lambda: (qml.X(0), qml.probs(0))[1], device)().round(3)
    array([0.5, 0.5])
    """

    name = "qdiff.trajectory"
    traits = traits_of(name)

    def __init__(
        self,
        wires: WiresLike | None = None,
        *,
        noise: Noise | None = None,
        seed: Seed = None,
        shots: ShotsLike = None,
        method: str = "auto",
        trajectories: int | None = None,
        n_jobs: int | None = None,
        torch_device: TorchDevice = "cpu",
    ) -> None:
        super().__init__(wires, seed=seed, shots=shots)
        if not isinstance(noise, Noise):
            raise TypeError(
                "qdiff.trajectory needs its noise, as in qml.device('qdiff.trajectory', "
                f"noise=qdiff.Noise(damping=0.01)); got noise={noise!r}. Pass that device to a "
                "model as its backend."
            )
        check_choice("method", method, ("auto", "density", "trajectories"))
        if trajectories is not None:
            check_count("trajectories", trajectories, high=MAX_TRAJECTORIES)
        if self.wires is not None:
            check_width(noise, len(self.wires))
        self.traits = replace(self.traits, has_local_noise=not noise.layers)
        self.shifts_every_gate = not noise.keeps_axes
        self.takes_gate = gates_under(noise)  # type: ignore[method-assign, assignment]
        self.noise, self.method, self.trajectories = noise, method, trajectories
        self.n_jobs, self.torch_device = n_jobs, check_torch_device(torch_device)

    @staticmethod
    def takes_gate(op: Operator) -> bool:
        if isinstance(op, qml.Identity | qml.GlobalPhase):
            return True
        if len(op.wires) > 2 or isinstance(op, qml.Barrier | qml.SelectPauliRot):
            return False
        return is_native(op) or isinstance(op, Channel) or (op.has_matrix and not op.data)

    def noisy_circuit(self, circuit: Circuit, basis: Basis) -> NoisyCircuit:
        """How this device runs ``circuit`` and measures ``basis``, for any angles and drift."""
        return _noisy_circuit(circuit, (basis,), self.noise, self._qubits(circuit.labels))

    def measure(self, requests: Sequence[Request]) -> Iterator[Answer]:
        # Before light cones are cut, since gates outside them make their wires wait.
        return super().measure([self._scheduled(request) for request in requests])

    def run(self, requests: Sequence[Request]) -> Iterator[list[Distribution]]:
        # The parts of a gradient share their trajectories, as the rows of one part do.
        seed = draw_seed(self._rng)
        for request in requests:
            qubits = self._qubits(request.circuit.labels)
            noisy = _noisy_circuit(request.circuit, request.bases, self.noise, qubits)
            count = self.trajectories or max(_FEWEST_TRAJECTORIES, request.shots or 0)
            if self._is_exact(noisy.n_wires, count):
                table = noisy.probabilities(request.angles)
            else:
                table = noisy.estimate(request.angles, count, seed, self.n_jobs, self.torch_device)
            yield request.distributions(table)

    def _is_exact(self, n_wires: int, trajectories: int) -> bool:
        if self.method != "auto":
            return self.method == "density"
        is_cheaper = _TRAJECTORIES_PER_AMPLITUDE * 2**n_wires <= trajectories
        return is_cheaper and n_wires <= _MOST_AUTO_DENSITY_WIRES

    def _qubits(self, labels: Sequence[Hashable]) -> tuple[int, ...]:
        return noise_wires(self.noise, self.wires, labels)

    def _scheduled(self, request: Request) -> Request:
        qubits = self._qubits(request.circuit.labels)
        return replace(request, circuit=scheduled(request.circuit, self.noise, qubits))

    def _to_stored(self) -> Stored:
        return {
            "wires": None if self.wires is None else self.wires.tolist(),
            "seed": self._rng,
            "noise": self.noise,
            "method": self.method,
            "trajectories": self.trajectories,
        }

    @classmethod
    def _from_stored(cls, state: Stored) -> Self:
        return cls(**state)


def gates_under(noise: Noise) -> TakesGate:
    """The gates that a noisy simulator takes. A barrier matters only where wires wait."""
    return _takes_gate_or_barrier if noise.is_scheduled else TrajectoryDevice.takes_gate


def _takes_gate_or_barrier(op: Operator) -> bool:
    return isinstance(op, qml.Barrier) or TrajectoryDevice.takes_gate(op)


@lru_cache(maxsize=256)  # a wide circuit has one for each light cone
def _noisy_circuit(
    circuit: Circuit, bases: tuple[Basis, ...], noise: Noise, qubits: tuple[int, ...]
) -> NoisyCircuit:
    """Noise spreads no observable further than gates do, so all but the light cone can go."""
    measured = {wire for basis in bases for wire in basis.wires}
    gates = scheduled(circuit, noise, qubits).light_cone(measured)
    used = sorted(measured.union(*(gate.op.wires for gate in gates)))
    require_wires(TrajectoryDevice.name, len(used))
    return NoisyCircuit(gates, bases, noise, {wire: qubits[wire] for wire in used})
