"""Steps of the linear stochastic Schrödinger equation, forwards and backwards."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from qdiff._arrays import Array, is_tensor, like, namespace, on_device, to_numpy
from qdiff.engine import Gate, Matrix, RowMatrix
from qdiff.engine.state import Program, evolve
from qdiff.noise.description import Noise
from qdiff.noise.simulation._exponential import WireSteps, ito_drift
from qdiff.noise.simulation._hamiltonian import Hamiltonian, HamiltonianLike

States = TypeVar("States", bound=Array)

# The most that one step may hold of the rates on a wire, and of the Hamiltonian's turning.
MAX_RATE_STEP = 0.2
MAX_TURN_STEP = 1.0
# So many decay times in one run mean that its time and its rates have different units.
_MOST_DECAY_TIMES = 500
_MOST_PROGRAMS = 16
_TAYLOR_TERMS = 18


class Unraveling:
    """Single steps of the stochastic Schrödinger equation that `unravel` integrates.

    The equation is dψ = (−iH − ½ Σₖ Lₖ†Lₖ) ψ dt + i Σₖ Lₖ ψ dWₖ, and a step is
    exp(−iH dt/2) exp(Σₖ ½(Lₖ² − Lₖ†Lₖ) dt + i Σₖ Lₖ ΔWₖ) exp(−iH dt/2).

    States are NumPy arrays or torch tensors of shape (rows, 2**n_wires), and come back as they
    were given: CUDA tensors stay on their GPU, and complex64 stays complex64. Steps have no
    gradient.

    Parameters
    ----------
    noise : Noise
    n_wires : int
    hamiltonian : pennylane.operation.Operator or array, optional
        On the wires 0 to ``n_wires - 1``.

    Attributes
    ----------
    jumps : list of Jump
        The operators Lₖ, in the order of the increments.

    Examples
    --------
    >>> from qdiff import Noise
    >>> equation, kicks = Unraveling(Noise(damping=0.1), 1), np.array([[0.3]])
    >>> later = equation.step(np.array([[0, 1]]), kicks, 0.1)
    >>> np.allclose(equation.step(later, -kicks, -0.1), [[0, 1]])
    True
    """

    def __init__(self, noise: Noise, n_wires: int, hamiltonian: HamiltonianLike = None) -> None:
        if not isinstance(noise, Noise):
            raise TypeError(f"noise must be a qdiff.Noise, as Noise(damping=0.05); got {noise!r}.")
        self.n_wires = n_wires
        self.jumps = noise.jump_operators(n_wires)
        rates = np.zeros(n_wires)
        for matrix, wires in self.jumps:
            rates[list(wires)] += np.linalg.norm(matrix, 2) ** 2
        self._rate, self._is_calibration = float(rates.max()), bool(noise.gates)
        self._hamiltonian = Hamiltonian(hamiltonian, n_wires)
        self._wire_steps = WireSteps(self.jumps)
        self._shared = [index for index, jump in enumerate(self.jumps) if len(jump.wires) > 1]
        self._programs: dict[tuple[object, ...], Program] = {}

    @property
    def n_jumps(self) -> int:
        """The number of Wiener processes."""
        return len(self.jumps)

    def check_time(self, time: float) -> None:
        """Raise ValueError for a ``time`` that is plainly not in the unit of the rates."""
        if (self._is_calibration or time == 1) and time * self._rate > _MOST_DECAY_TIMES:
            raise ValueError(
                f"time={time:g} is {time * self._rate:,.0f} times as long as this noise takes to "
                "erase a state. A calibration's rates are per second, so give the time in seconds, "
                f"such as time={0.1 / self._rate:.0e}."
            )

    def check_step(self, dt: float) -> None:
        """Raise ValueError if a step of length ``dt`` is too coarse for the rates."""
        limits = [("the rates on a wire, which add up to", self._rate, MAX_RATE_STEP)]
        if self.jumps:
            limits.append(("a Hamiltonian of strength", self._hamiltonian.strength, MAX_TURN_STEP))
        cause, rate, most = max(limits, key=lambda limit: limit[1] / limit[2])
        if abs(dt) * rate > most * (1 + 1e-9):
            raise ValueError(
                f"A step of {abs(dt):.3g} is too coarse for {cause} {rate:.3g}. Raise steps until "
                f"time / steps is at most {most / rate:.3g}, or check the unit of time."
            )

    def step(self, states: States, increments: Array, dt: float) -> States:
        """One step, with Wiener ``increments`` of shape (rows, n_jumps) and variance ``dt``.

        ``step(step(states, increments, dt), -increments, -dt)`` gives back ``states``.
        """
        return self.run(states, increments[None], dt)

    def run(self, states: States, increments: Array, dt: float) -> States:
        """Several steps in one pass, with ``increments`` of shape (steps, rows, n_jumps)."""
        self._check_shape(states)
        if tuple(increments.shape[1:]) != (len(states), self.n_jumps):
            raise ValueError(
                f"A step needs increments of shape {(len(states), self.n_jumps)}, one for each row "
                f"and jump; got {tuple(increments.shape[1:])}."
            )
        work, dt = _for_engine(states), float(dt)
        increments = like(_for_engine(increments), work, work.real.dtype)
        if not self._shared or not len(states):
            matrices = self._wire_steps.matrices(increments, dt)
            work = self._apply(self._step_gates, (len(increments), dt), work, matrices)
        else:
            for kicks in increments:
                work = self._step_with_shared_jumps(work, kicks, dt)
        return namespace(states).asarray(work, device=states.device)

    def evolve(self, states: States, time: float) -> States:
        """exp(−iH time) applied to ``states``, with no noise."""
        self._check_shape(states)
        work, hamiltonian = _for_engine(states), self._hamiltonian
        # A product formula grows with the time, so a long one is run in equal parts.
        parts = 1 if hamiltonian.is_exact() else max(1, math.ceil(abs(time) * hamiltonian.strength))
        for _ in range(parts):
            work = self._apply(hamiltonian.gates, (float(time) / parts,), work)
        return namespace(states).asarray(work, device=states.device)

    def _check_shape(self, states: Array) -> None:
        if states.ndim != 2 or states.shape[1] != 2**self.n_wires:
            raise ValueError(
                f"States must have shape (rows, {2**self.n_wires}); got {tuple(states.shape)}."
            )

    def _apply(
        self,
        gates: Callable[..., list[Gate]],
        arguments: tuple[float, ...],
        states: Array,
        matrices: Array | None = None,
    ) -> Array:
        """Run ``gates(*arguments)``, which is compiled once, in the precision of ``states``."""
        key = (gates.__name__, *arguments)
        if (program := self._programs.get(key)) is None:
            if len(self._programs) >= _MOST_PROGRAMS + 2 * len(self._shared):
                self._programs.clear()
            program = self._programs[key] = Program(self.n_wires, gates(*arguments))
        angles = np.zeros((len(states), 0)) if matrices is None else matrices
        return evolve(program, like(angles, states, states.real.dtype), states)

    def _kick_gates(self, step: int) -> list[Gate]:
        wires = self._wire_steps.wires
        return [RowMatrix(wire, 8 * (step * len(wires) + i)) for i, wire in enumerate(wires)]

    def _step_gates(self, n_steps: int, dt: float) -> list[Gate]:
        hamiltonian, is_noisy = self._hamiltonian, bool(self.jumps)
        half = hamiltonian.gates(dt / 2, is_noisy)
        # A product formula's halves stay apart, so that steps give the same singly or together.
        between = hamiltonian.gates(dt) if hamiltonian.is_exact(is_noisy) else half + half
        gates = []
        for step in range(n_steps):
            gates += (between if step else half) + self._kick_gates(step)
        return gates + half

    def _jump_gates(self, index: int, is_drift: bool) -> list[Gate]:
        matrix, wires = self.jumps[index]
        return [Matrix(wires, ito_drift(matrix) if is_drift else 1j * matrix)]

    def _step_with_shared_jumps(self, states: Array, increments: Array, dt: float) -> Array:
        matrices = self._wire_steps.matrices(increments[None], dt)
        states = self.evolve(states, dt / 2)
        if dt < 0:
            states = self._shared_exponential(states, increments, dt)
        states = self._apply(self._kick_gates, (0,), states, matrices)
        if dt >= 0:
            states = self._shared_exponential(states, increments, dt)
        return self.evolve(states, dt / 2)

    def _shared_exponential(self, states: Array, increments: Array, dt: float) -> Array:
        """The step of the jumps on several wires: a series, as only 2 x 2 gates vary by row."""

        def exponent(term: Array) -> Array:
            total = term * 0
            for k in self._shared:
                total += self._apply(self._jump_gates, (k, True), term) * dt
                total += self._apply(self._jump_gates, (k, False), term) * increments[:, k, None]
            return total

        norms = {k: np.linalg.norm(self.jumps[k].matrix, 2) for k in self._shared}
        largest = abs(to_numpy(increments)).max(0)
        bound = sum(n * n * abs(dt) + n * float(largest[k]) for k, n in norms.items())
        parts = max(1, math.ceil(bound))
        for _ in range(parts):
            term = states
            for order in range(1, _TAYLOR_TERMS):
                term = exponent(term) / (order * parts)
                states = states + term
                if (bound / parts) ** (order + 1) < 1e-16 * math.factorial(order + 1):
                    break
        return states


def _for_engine(array: Array) -> Array:
    """The engine's CPU kernels take NumPy arrays, which share a CPU tensor's memory."""
    if is_tensor(array):
        return on_device(array, array.device)
    return np.asarray(array) * 1.0 if array.dtype.kind in "biu" else np.asarray(array)
