"""The physical forward process: trajectories of an open quantum system."""

import math

import numpy as np
import pennylane as qml
import torch
from torch import Tensor

from qdiff._limits import check_count, check_number
from qdiff.diffusion.denoising.frame import StateFrame, normalised
from qdiff.diffusion.denoising.operators import Hamiltonian
from qdiff.diffusion.score.process import Perturbed, Score, mirrored_normal
from qdiff.diffusion.score.solvers import wiener
from qdiff.noise import Noise, Unraveling

MAX_STEPS = 4096
_FEWEST_STEPS = 16
_FINER_THAN_ALLOWED = 4


class UnravelingProcess:
    """The process dψ = (−iH − ½ Σ Lₖ†Lₖ) ψ dt + i Σ Lₖ ψ dWₖ, on complex state vectors.

    Noise acts only along the directions iLₖψ, so the score is taken along those, as
    −E[ΔWₖ | ψₜ]/Δt. That includes the divergence term which state-dependent noise adds to the
    reverse drift. A network for this process has ``n_features`` inputs and ``n_jumps`` outputs.

    Parameters
    ----------
    noise : Noise
    frame : StateFrame
        The coordinates in which the network sees states. :meth:`around` finds them.
    hamiltonian : PennyLane operator, optional
    time : float, default=1.0
    steps : int, optional
        By default 16, doubled until the steps resolve the rates and the Hamiltonian.

    Examples
    --------
    >>> from qdiff import Noise
    >>> clean = np.array([[1, 0], [0.6, 0.8], [0, 1]], complex)
    >>> UnravelingProcess.around(clean, Noise(damping=0.1, dephasing=0.1)).n_jumps
    2
    """

    diffusion = 1.0

    def __init__(
        self,
        noise: Noise,
        frame: StateFrame,
        hamiltonian: Hamiltonian = None,
        time: float = 1.0,
        steps: int | None = None,
    ) -> None:
        self.frame = frame
        self.time = check_number("time", time, open_low=True)
        self._equation = Unraveling(noise, len(frame.energies).bit_length() - 1, hamiltonian)
        self._equation.check_time(self.time)
        if steps is None:
            steps = _enough_steps(self._equation, self.time)
        self.steps = check_count("steps", steps, high=MAX_STEPS)
        self._equation.check_step(self.time / self.steps)
        self.n_features = len(frame.centre)
        self.n_jumps: int = self._equation.n_jumps

    @classmethod
    def around(
        cls,
        clean: np.ndarray,
        noise: Noise,
        hamiltonian: Hamiltonian = None,
        time: float = 1.0,
        steps: int | None = None,
    ) -> "UnravelingProcess":
        """The process whose frame suits the states ``clean``, of shape (rows, 2**n)."""
        size = clean.shape[1]
        n_wires = size.bit_length() - 1
        jumps = Unraveling(noise, n_wires, hamiltonian).jumps
        rates = [np.linalg.norm(jump.matrix) ** 2 / len(jump.matrix) for jump in jumps]
        if not rates:
            raise ValueError(
                f"{noise!r} has no jump operators, so there is nothing to reverse. Give it a "
                "depolarizing, damping or dephasing rate, or jumps."
            )
        noise_size = math.sqrt(np.mean(rates) * check_number("time", time, open_low=True)) / 2
        if isinstance(hamiltonian, qml.operation.Operator):
            matrix = qml.matrix(hamiltonian, wire_order=range(n_wires))
        else:
            matrix = np.zeros((size, size)) if hamiltonian is None else np.asarray(hamiltonian)
        return cls(noise, StateFrame.of(clean, matrix, noise_size), hamiltonian, time, steps)

    def n_channels(self, x: Tensor) -> int:
        """One Wiener process for each jump operator."""
        return self.n_jumps

    def times(self, steps: int) -> list[float]:
        """An even grid from ``time`` to 0."""
        return [self.time * k / steps for k in range(steps, -1, -1)]

    def step(self, x: Tensor, dt: float, increments: Tensor) -> Tensor:
        """One exponential step, as `unravel` takes it."""
        increments = increments.expand(*x.shape[:-1], -1).reshape(-1, self.n_jumps)
        return self._equation.step(x.reshape(-1, x.shape[-1]), increments, dt).reshape(x.shape)

    def perturb(self, clean: Tensor, generator: torch.Generator) -> Perturbed:
        """Every point of one trajectory from each state, with its last ΔW and with minus that."""
        dt = self.time / self.steps
        increments = math.sqrt(dt) * mirrored_normal(
            (2, self.steps, len(clean), self.n_jumps), generator
        )
        points, x = [], clean
        for mirrored in increments.unbind(1):
            points.append(self.step(x.expand(2, -1, -1), dt, mirrored))
            x = normalised(points[-1][0])
        t = dt * torch.arange(1, self.steps + 1, dtype=torch.float32, device=clean.device)
        t = t.repeat_interleave(len(clean))[:, None]
        return Perturbed(torch.cat(points, dim=1), t, -increments.flatten(1, 2) / dt, t)

    def score(self, network: torch.nn.Module, context: Tensor | None = None) -> Score:
        """The score that ``network`` stands for; it gives √t times the score, of order one."""
        of_features = self.score_of_features(network, context)
        return lambda x, t: of_features(self.features(x, t), t)

    def run(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        """The end of one trajectory from each state."""
        dt = self.time / self.steps
        brownian = wiener((len(clean), self.n_jumps), generator)
        for _ in range(self.steps):
            clean = self.step(clean, dt, brownian(0.0, dt))
        return clean

    def features(self, x: Tensor, t: Tensor) -> Tensor:
        """What the network sees of the states ``x``."""
        # Early noise is small, and is magnified half way to the size of late noise.
        return self.frame.features(self.frame.coordinates(x, t)) / (2 * (t / self.time) ** 0.25)

    def score_of_features(self, network: torch.nn.Module, context: Tensor | None = None) -> Score:
        """The score as a function of :meth:`features`, for points that are used many times."""
        return lambda features, t: network(features, (t / self.time).sqrt(), context) / t.sqrt()


def _enough_steps(equation: Unraveling, time: float) -> int:
    steps = _FEWEST_STEPS
    while steps < MAX_STEPS:
        try:
            equation.check_step(_FINER_THAN_ALLOWED * time / steps)
            break
        except ValueError:
            steps *= 2
    return steps
