"""The estimator that takes noise out of measured counts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pennylane as qml
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from qdiff._fitting import all_or_nothing
from qdiff._limits import check_count
from qdiff._seeding import make_rng
from qdiff.circuits.quantities import Basis
from qdiff.devices import Backend, TrajectoryDevice
from qdiff.diffusion.mitigation.backend import EXACT_SHOTS, NoisyDevice, noisy_device
from qdiff.diffusion.mitigation.counts import Counts, read_counts
from qdiff.diffusion.mitigation.estimate import Estimate
from qdiff.diffusion.mitigation.learner import Known, learn
from qdiff.diffusion.mitigation.model import FamilyModel
from qdiff.diffusion.mitigation.options import MitigatorOptions, check_options, sampler_of
from qdiff.diffusion.mitigation.recording import Recorder, record
from qdiff.noise import Noise
from qdiff.storage import Storable, schema

_FEWEST_SHOTS = 256


@dataclass(eq=False, repr=False)
class Mitigator(MitigatorOptions, Storable, BaseEstimator):
    """Estimate a circuit's noise-free results from its counts, with a score model.

    `fit` simulates the circuit, with and without noise, for inputs like the examples. After that
    the model sees only counts, and never the circuit's input. It draws from
    P(ideal distribution | counts) by the Ornstein–Uhlenbeck score model of Shim and Kim
    (arXiv:2405.14283). An observable that hardly varies over the examples is read from the counts,
    so that it cannot be learnt by heart.

    Parameters
    ----------
    circuit : QNode or quantum function
        Takes one example. What it returns decides the measurement bases; a function that returns
        nothing has all its wires measured along Z.
    noise : Noise, str, Device or BackendV2, optional
        The noise, or the backend whose calibration gives it. By default, the QNode's device.
    shots : int or pair of int, optional
        The shots of a run, or the least and the most. By default the QNode's, or else any number
        from 256 up.
    drift : float, default=1.4
        Training covers error rates within about this factor of the calibration.
    coherent : float, default=0.015
        The standard deviation, in radians, of the ZZ rotation that training adds after each
        two-qubit gate. Over-rotations get half that size.
    calibration_circuits : int, default=0
        Run this many examples on the backend during `fit`, to learn its actual noise. Each takes
        the largest of ``shots``, or 4,096 if neither ``shots`` nor the QNode gives a number.
    simulations : int, optional
        Simulated inputs for each basis. By default 65,536, halved for each wire past 6.
    iterations : int, default=4000
        Steps of Adam, for each basis.
    batch_size : int, default=256
    learning_rate : float, default=0.004
    width, depth : int, default=64, 3
        The size of the network.
    solver : str or callable, default="probability-flow"
        Also "runge-kutta" and "euler-maruyama", which need several times the ``steps``.
    steps : int, default=8
    n_draws : int, default=64
        Posterior draws for each run.
    n_jobs : int, optional
        joblib workers that share the simulations. The result does not depend on their number.
    torch_device : str, default="cpu"
    checkpoint_dir : path-like, optional
        Keep a checkpoint there. After a crash, the same fit resumes from it.
    progress : bool, default=True
        Show a progress bar, on a terminal.
    random_state : int, Generator or None

    Attributes
    ----------
    bases_ : list of MeasuredBasis
        The bases that `estimate` takes counts in.
    loss_curves_ : list of list of float
        One for each basis.

    Examples
    --------
    >>> from qdiff import Noise
    >>> def bell(angle):
    ...     qml.RY(angle, 0)
    ...     qml.CNOT((0, 1))
    >>> quick = {"iterations": 20, "simulations": 1024, "random_state": 0}
    >>> mitigator = Mitigator(bell, Noise(readout=0.05), **quick).fit(np.linspace(0, 3, 20))
    >>> estimate = mitigator.estimate([4525, 475, 475, 4525])
    >>> print(estimate.probabilities.round(1), estimate.flagged)
    [0.5 0.  0.  0.5] False
    """

    _schema = schema(
        *("circuit", "noise", "shots", "drift", "coherent", "calibration_circuits", "simulations"),
        *("iterations", "batch_size", "learning_rate", "width", "depth", "solver", "steps"),
        *("n_draws", "n_jobs", "torch_device", "checkpoint_dir", "progress", "random_state"),
        "families_",
    )

    circuit: Callable[..., object] | None
    noise: "Noise | Backend | None" = None

    @all_or_nothing
    def fit(
        self,
        examples: ArrayLike,
        *,
        known: tuple[ArrayLike, Counts] | None = None,
        bit_order: str | None = None,
    ) -> Self:
        """Learn from simulations of the circuit at inputs like ``examples``.

        Parameters
        ----------
        examples : array-like
            Typical values of the circuit's argument, one a row. A few hundred do.
        known : pair of inputs and counts, optional
            A few inputs that the processor has run, and their counts as `estimate` takes them. With
            several bases, give a list with the counts of each. Comparing them with simulation shows
            the actual noise. With four or more, their errors also set the width of the intervals.
        bit_order : {"pennylane", "qiskit"}, optional
            The bit order of the known counts, as in `estimate`.
        """
        check_options(self)
        recorder = self._record(self._device(), examples)
        if len({family.circuit for family in recorder.families.values()}) > 1:
            raise ValueError(
                "The examples give circuits with different gates, and counts do not say which one "
                "ran. Let the input set only angles, or use mitigate(), which sees the circuit."
            )
        runs = {} if known is None else self._known(recorder, *known, bit_order)
        self.families_ = learn(self, recorder, runs, [_FEWEST_SHOTS, EXACT_SHOTS])
        return self

    @classmethod
    def from_recorder(cls, recorder: Recorder, **options: Any) -> Self:
        # For `mitigate`: the circuits are recorded already, and need no function to make them.
        mitigator = cls(circuit=None, **options)
        check_options(mitigator)
        mitigator.families_ = learn(mitigator, recorder, {}, [EXACT_SHOTS])
        return mitigator

    def estimate(
        self, counts: Counts, basis: int | str | None = None, *, bit_order: str | None = None
    ) -> Estimate:
        """The noise-free distribution behind ``counts``, with its expectations and intervals.

        Parameters
        ----------
        counts : dict, qiskit Counts or BitArray, array of shape (2**n,), or a sequence of those
        basis : int or str, optional
            Which of ``bases_`` was measured, by index or by axes such as ``"XXZ"``. It is needed
            only if there are several.
        bit_order : {"pennylane", "qiskit"}, optional
            Whether the first wire is the leftmost or the rightmost bit. A plain dictionary needs
            it. Qiskit's own types have Qiskit's order, and an array by default PennyLane's.
        """
        check_is_fitted(self)
        family = self._find_family(basis)
        table = read_counts(counts, len(family.wires), bit_order)
        runs = family.estimate(np.atleast_2d(table), sampler_of(self))
        if table.ndim == 2:
            return runs
        return Estimate(runs.basis, runs.probabilities[0], runs.draws[0], runs.flagged[0])

    @property
    def bases_(self) -> list[Basis]:
        return [Basis(family.wires, family.axes) for family in self.families_.values()]

    @property
    def loss_curves_(self) -> list[list[float]]:
        return [family.losses for family in self.families_.values()]

    def _device(self) -> NoisyDevice:
        own = getattr(self.circuit, "device", None)
        if isinstance(self.noise, Noise):
            if self.calibration_circuits:
                raise ValueError(
                    "calibration_circuits run on a backend, and a Noise is none. Name the backend "
                    "as noise, or pass your own runs to fit as known=(inputs, counts)."
                )
            return TrajectoryDevice(getattr(own, "wires", None), noise=self.noise)
        if self.noise is None and own is None:
            raise TypeError(
                "Give the circuit's noise: a qdiff.Noise, or a backend such as 'fake_manila'."
            )
        return noisy_device(own if self.noise is None else self.noise, make_rng(self.random_state))

    def _record(self, device: NoisyDevice, examples: ArrayLike) -> Recorder:
        circuit = self.circuit
        if not callable(circuit):
            raise TypeError(f"circuit must be a QNode or a quantum function; got {circuit!r}.")
        if isinstance(circuit, qml.QNode):
            recorder = Recorder(device, circuit.device.wires, as_written=True)
            record(recorder, circuit, examples, {})
            return recorder

        def measured(x: object) -> object:
            results = circuit(x)
            return qml.counts() if results is None else results

        recorder = Recorder(device, as_written=True)
        record(recorder, qml.QNode(measured, recorder, shots=1), examples, {})
        for family in recorder.families.values():
            family.shots = {None}  # that one shot only let the function return counts
        return recorder

    def _known(
        self, recorder: Recorder, inputs: ArrayLike, counts: Counts, bit_order: str | None
    ) -> dict[str, Known]:
        n_inputs = check_count("The number of known inputs", len(np.atleast_1d(inputs)), high=64)
        families, names = self._record(recorder.device, inputs).families, list(recorder.families)
        tables: Sequence[Counts] = [counts]
        if len(names) > 1 and isinstance(counts, Sequence | np.ndarray):
            tables = list(counts)
        if list(families) != names or len(tables) != len(names):
            raise ValueError(
                "known must hold inputs that give the examples' circuit, and their counts in each "
                f"of its {len(names)} bases."
            )
        known = {}
        for (name, family), runs in zip(families.items(), tables, strict=True):
            table = np.atleast_2d(read_counts(runs, len(family.basis.wires), bit_order))
            if len(table) != n_inputs:
                raise ValueError(f"known has {n_inputs} inputs but {len(table)} runs of counts.")
            known[name] = Known(family.angles, table)
        return known

    def _find_family(self, basis: int | str | None) -> FamilyModel:
        families = list(enumerate(self.families_.values()))
        matches = [family for index, family in families if basis in (None, index, family.axes)]
        if len(matches) != 1:
            choices = ", ".join(f"{i} for {f.axes!r} on {list(f.wires)}" for i, f in families)
            raise ValueError(
                f"basis must name the one that was measured: {choices}. Got {basis!r}."
            )
        return matches[0]
