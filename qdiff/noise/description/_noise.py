"""The description of a noisy processor that everything else in qdiff reads."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from qdiff._arrays import Floats
from qdiff._limits import check_choice
from qdiff._paulis import PAULIS
from qdiff.noise.description import _calibration, _rates
from qdiff.noise.description._backends import find_backend
from qdiff.noise.description._calibration import GateCalibration
from qdiff.noise.description._jumps import Jump, as_jump
from qdiff.noise.description._layers import Layer
from qdiff.noise.description._rates import PerKey, PerWire, leaves, map_leaves, per_key, per_wire
from qdiff.storage import Storable, Stored, schema

if TYPE_CHECKING:
    from pennylane.operation import Operator
    from qiskit.providers import BackendV2

AXES = ("X", "Y", "Z")
FLIPS = ("0->1", "1->0")
LOWERING = np.array([[0, 1], [0, 0]], dtype=complex)

_RATES = ("depolarizing", "damping", "dephasing")
_PER_WIRE = (*_RATES, "readout", "over_rotation", "zz")


@dataclass(frozen=True, eq=False, repr=False)
class Noise(Storable):
    """Lindblad rates, gate errors and readout errors.

    The state follows dρ/dt = −i[H, ρ] + Σₖ (Lₖ ρ Lₖ† − ½{Lₖ†Lₖ, ρ}). Wherever a rate or an error
    is asked for, give one number for all wires, or a sequence with one number for each wire.

    Parameters
    ----------
    depolarizing : float, sequence or mapping, default=0
        The rate γ of each of the jumps √γ X, √γ Y and √γ Z. A mapping such as
        ``{"X": 0.02, "Z": 0.05}`` sets it for each axis.
    damping : float or sequence, default=0
        The rate γ of the jump ``√γ |0⟩⟨1|``, which is 1/T1.
    dephasing : float or sequence, default=0
        The rate γ of the jump √γ Z, under which coherence decays as exp(−2γt).
    readout : float, sequence or mapping, default=0
        The probability that a measured bit is flipped. A mapping such as
        ``{"0->1": 0.016, "1->0": 0.055}`` makes it asymmetric.
    jumps : sequence, default=()
        Further jump operators with √γ included: PennyLane operators on integer wires, or pairs
        ``(matrix, wires)``.
    over_rotation : float or sequence, default=0
        A coherent error ε: rotations and one-wire gates turn by (1 + ε) times their angle, unless
        their duration is 0.
    zz : float or sequence, default=0
        A coherent error: the angle of an ``IsingZZ`` that follows each two-wire gate.
    durations : float or mapping, default=1
        How long a gate takes, and so how long the rates act on its wires: in seconds, if the rates
        are per second. A mapping is keyed by gate name or by number of wires, as in
        ``{1: 35e-9, 2: 300e-9, "RZ": 0}``.
    gates : sequence of GateCalibration, default=()
        A processor's native gates, which then take the place of ``durations``. `from_backend`
        fills it in.
    idle : bool, default=False
        Whether the rates also act on a wire while it waits for others. Gates then run as late as
        possible, and all wires are measured together.
    layers : sequence, default=()
        Pauli rates for each layer of two-wire gates, as ``(pairs, rates)`` or as the ``LayerError``
        of IBM's noise learner. With rates such as ``{"X0": 0.001, "Z1 Z2": 0.002}``, the channel
        exp(Σ λ (P ρ P − ρ)) precedes each occurrence of that layer in the circuit.

    Notes
    -----
    `unravel` has no gates and measures nothing, so it reads the three rates and ``jumps`` alone.

    Examples
    --------
    >>> noise = Noise(damping=[0.01, 0.02], readout={"0->1": 0.01, "1->0": 0.05})
    >>> noise.on([1]).scaled(2)
    Noise(damping=(0.04,), readout={'0->1': 0.02, '1->0': 0.1})
    """

    _schema = schema(*_PER_WIRE, "jumps", "durations", "gates", "idle", "layers")

    depolarizing: PerKey = 0.0
    damping: PerWire = 0.0
    dephasing: PerWire = 0.0
    readout: PerKey = 0.0
    jumps: Sequence["Jump | Operator"] = ()
    over_rotation: PerWire = 0.0
    zz: PerWire = 0.0
    durations: float | Mapping[str | int, float] = 1.0
    gates: Sequence[GateCalibration] = ()
    idle: bool = False
    layers: Sequence[Layer] = ()

    def __post_init__(self) -> None:
        # A lone sum or product would be read as a sequence of its operands.
        jumps = [self.jumps] if hasattr(self.jumps, "has_matrix") else self.jumps
        check_choice("idle", self.idle, (True, False))
        checked = {
            "depolarizing": per_key("depolarizing", self.depolarizing, AXES),
            "damping": per_wire("damping", self.damping),
            "dephasing": per_wire("dephasing", self.dephasing),
            "readout": per_key("readout", self.readout, FLIPS, high=1.0),
            "jumps": tuple(as_jump(jump) for jump in jumps),
            "over_rotation": per_wire("over_rotation", self.over_rotation, low=-np.inf),
            "zz": per_wire("zz", self.zz, low=-np.inf),
            "durations": _rates.as_durations(self.durations),
            "gates": tuple(
                GateCalibration(name, tuple(on), *rest) for name, on, *rest in self.gates
            ),
            "idle": bool(self.idle),
            "layers": tuple(map(Layer.read, self.layers)),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if len(lengths := self._lengths()) > 1:
            raise ValueError(
                f"Per-wire values must all have one length; got lengths {sorted(lengths)}. "
                "A sequence is read as one value for each wire: give axes as {'X': ..., 'Z': ...} "
                "and asymmetric readout as {'0->1': ..., '1->0': ...}."
            )

    @classmethod
    def from_t1_t2(cls, t1: PerWire | Floats, t2: PerWire | Floats, **others: Any) -> Self:
        """The noise of qubits whose population decays as exp(−t/T1), and coherence as exp(−t/T2).

        Parameters
        ----------
        t1, t2 : float or sequence
            In the unit of ``durations``, or of `unravel`'s ``time``. ``numpy.inf`` is no decay.
        **others
            Any other parameter of `Noise`.
        """
        relaxation, coherence = np.asarray(t1, dtype=float), np.asarray(t2, dtype=float)
        if not ((relaxation > 0).all() and (coherence > 0).all()):
            raise ValueError(f"T1 and T2 must be positive; got T1={t1} and T2={t2}.")
        if (coherence > 2 * relaxation).any():
            raise ValueError(f"T2 cannot exceed 2·T1; got T1={t1} and T2={t2}. Lower T2.")
        dephasing = (1 / coherence - 0.5 / relaxation) / 2
        return cls(damping=(1 / relaxation).tolist(), dephasing=dephasing.tolist(), **others)

    @classmethod
    def from_backend(
        cls, backend: "str | BackendV2", qubits: Sequence[int] | None = None, *, idle: bool = False
    ) -> Self:
        """The noise in an IBM calibration, with times in seconds.

        As in Qiskit Aer, each gate is followed by depolarising noise and then by relaxation, which
        together give the reported gate error. T2 is clipped to 2·T1, and a gate error to the
        largest that a channel can have. A value that the calibration lacks counts as no error.

        Parameters
        ----------
        backend : BackendV2 or str
            A Qiskit backend, or a name such as ``"fake_manila"`` or ``"ibm_fez"``.
        qubits : sequence of int, optional
            The physical qubit under each wire. By default wire i is qubit i.
        idle : bool, default=False
            Whether qubits also decay while they wait.
        """
        processor = find_backend(backend)
        on_chip = range(processor.num_qubits)
        qubits = list(on_chip if qubits is None else qubits)
        if not qubits or len(set(qubits) & set(on_chip)) < len(qubits):
            raise ValueError(
                f"qubits must be distinct numbers from 0 to {on_chip[-1]}, which "
                f"{processor.name} has; got {qubits}."
            )
        return cls.from_t1_t2(
            *_calibration.coherence_times(processor.target, qubits),
            readout=_calibration.readout_errors(processor, qubits),
            durations=0.0,
            gates=list(_calibration.native_gates(processor.target, qubits)),
            idle=idle,
        )

    @property
    def n_wires(self) -> int | None:
        """The number of wires that values were given for; None if they fit any number."""
        return next(iter(self._lengths()), None)

    @property
    def is_scheduled(self) -> bool:
        """Whether a wire's noise depends on the gates of other wires."""
        return self.idle or bool(self.layers)

    @property
    def keeps_axes(self) -> bool:
        """False with ``jumps`` or ``zz``, which can turn one Pauli operator into another."""
        return not (self.jumps or np.any(self.zz))

    def scaled(self, factor: float) -> Self:
        """This noise with all but its coherent errors multiplied by ``factor``."""
        per_wire("factor", factor)
        changes: Stored = {k: map_leaves(lambda x: x * factor, getattr(self, k)) for k in _RATES}
        return replace(
            self,
            **changes,
            readout=map_leaves(lambda flip: np.minimum(flip * factor, 1.0), self.readout),
            jumps=[Jump(matrix * np.sqrt(factor), wires) for matrix, wires in self.jumps],
            gates=[gate.scaled(factor) for gate in self.gates],
            layers=[layer.scaled(factor) for layer in self.layers],
        )

    def on(self, wires: Sequence[int]) -> Self:
        """The noise on ``wires`` alone, which become wires 0, 1, … in that order."""
        if self.n_wires is not None and not all(0 <= wire < self.n_wires for wire in wires):
            raise ValueError(
                f"The noise has values for {self.n_wires} wires, but wires {list(wires)} are used. "
                "Give one value for each wire, or one number for all."
            )
        new = {wire: index for index, wire in enumerate(wires)}
        changes: Stored = {
            name: map_leaves(lambda x: x[list(wires)] if x.ndim else x, getattr(self, name))
            for name in _PER_WIRE
        }
        return replace(
            self,
            **changes,
            jumps=[
                Jump(jump.matrix, tuple(new[wire] for wire in jump.wires))
                for jump in self.jumps
                if new.keys() >= set(jump.wires)
            ],
            gates=[
                gate._replace(wires=tuple(new[wire] for wire in gate.wires))
                for gate in self.gates
                if new.keys() >= set(gate.wires)
            ],
            layers=[layer.on(new) for layer in self.layers],
        )

    def jump_operators(self, n_wires: int) -> list[Jump]:
        """The jumps with a rate above zero: X, Y, Z and ``|0⟩⟨1|`` wire by wire, then ``jumps``.

        Dephasing and depolarising along Z are one process, and so share one operator.
        """
        self._check_width(n_wires)
        rates = np.column_stack(
            [_rates.table(self.depolarizing, AXES, n_wires), np.broadcast_to(self.damping, n_wires)]
        )
        rates[:, 2] += self.dephasing
        standard = [
            Jump(np.sqrt(rate) * matrix, (wire,))
            for wire in range(n_wires)
            for rate, matrix in zip(rates[wire], (*PAULIS[1:], LOWERING), strict=True)
            if rate > 0
        ]
        return [*standard, *self.jumps]

    def readout_flips(self, n_wires: int) -> Floats:
        """P(read 1 | 0) and P(read 0 | 1) for each wire, with shape (wires, 2)."""
        self._check_width(n_wires)
        return _rates.table(self.readout, FLIPS, n_wires)

    def to_dict(self) -> Stored:
        """The parameters as plain Python values, such that ``Noise(**d)`` equals this noise."""
        values = {field.name: copy.copy(getattr(self, field.name)) for field in fields(self)}
        values["jumps"] = tuple((matrix.tolist(), wires) for matrix, wires in self.jumps)
        values["gates"] = tuple(map(tuple, self.gates))
        values["layers"] = tuple(layer.plain() for layer in self.layers)
        return values

    def _to_stored(self) -> Stored:
        return {name: value for name, value in self.to_dict().items() if name in self._schema}

    @classmethod
    def _from_stored(cls, state: Stored) -> Self:
        return cls(**state)

    def _key(self) -> tuple[object, ...]:
        """Read anew each time: a noise keys caches, and its mappings can be edited in place."""
        values = [getattr(self, name) for name in self._schema if name != "jumps"]
        jumps = [(wires, *matrix.ravel().tolist()) for matrix, wires in self.jumps]
        return *(frozenset(v.items()) if isinstance(v, dict) else v for v in values), *jumps

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Noise) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        defaults = {field.name: field.default for field in fields(self)}
        shown = {name: value for name, value in self.to_dict().items() if value != defaults[name]}
        return f"Noise({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    def _lengths(self) -> set[int]:
        values = [leaf for name in _PER_WIRE for leaf in leaves(getattr(self, name))]
        return {len(value) for value in values if isinstance(value, tuple)}

    def _check_width(self, n_wires: int) -> None:
        if self.n_wires not in (None, n_wires):
            raise ValueError(
                f"The noise has values for {self.n_wires} wires, not {n_wires}. Choose some with "
                "noise.on(wires); for a rate on each axis, write {'X': ..., 'Y': ..., 'Z': ...}."
            )
        for jump in self.jumps:
            if max(jump.wires) >= n_wires:
                raise ValueError(
                    f"A jump operator acts on wires {list(jump.wires)}, but there are only "
                    f"{n_wires} wires, counted from 0."
                )
