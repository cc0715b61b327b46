"""Batches of quantum trajectories."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike

from qdiff._arrays import (
    Array,
    Floats,
    TorchDevice,
    is_tensor,
    like,
    namespace,
    on_device,
    to_numpy,
)
from qdiff._cuda import check_torch_device
from qdiff._limits import check_count, check_number, require_memory
from qdiff._parallel import blocks, map_shards
from qdiff._seeding import Seed, make_rng
from qdiff.engine.threads import map_threads
from qdiff.noise.description import Noise
from qdiff.noise.simulation._hamiltonian import HamiltonianLike
from qdiff.noise.simulation._unraveling import Unraveling

MAX_STEPS = 10**7
# A stream is some rows that share a generator, and that one thread takes from start to end.
_STREAM_ROWS = 256
_FEWEST_STREAM_ROWS = 4  # one for each SIMD lane
_STREAM_AMPLITUDES = 1 << 13
_SHARD_STREAMS = 32
_CUDA_AMPLITUDES = 1 << 24
_STEPS_AT_ONCE = 25
_NO_DENSITY = (
    "This is a density matrix, and states must be state vectors, one in each row. Give draws from "
    "its eigenvectors, with its eigenvalues as their probabilities."
)

Stream = tuple[slice, np.random.Generator]

_recent: dict[object, Unraveling] = {}


class Paths(NamedTuple):
    """Whole trajectories.

    Attributes
    ----------
    times : ndarray of shape (steps + 1,)
    states : array of shape (rows, steps + 1, 2**n)
        The states at those times, from the initial ones on.
    increments : array of shape (rows, steps, jumps)
        The Wiener increments of each step, in the order of `Noise.jump_operators`.

    Examples
    --------
    >>> from qdiff import Noise, unravel
    >>> unravel([[1, 0]], Noise(damping=0.1), steps=4, paths=True).states.shape
    (1, 5, 2)
    """

    times: Floats
    states: Array
    increments: Array


def unravel(
    states: Array | ArrayLike,
    noise: Noise,
    hamiltonian: HamiltonianLike = None,
    time: float = 1.0,
    steps: int = 100,
    *,
    paths: bool = False,
    random_state: Seed = None,
    n_jobs: int | None = None,
    torch_device: "TorchDevice | None" = None,
) -> Array | Paths:
    """Carry each state along its own trajectory of the linear stochastic Schrödinger equation.

    The equation is dψ = (−iH − ½ Σₖ Lₖ†Lₖ) ψ dt + i Σₖ Lₖ ψ dWₖ, and the mean of ψψ† over
    trajectories solves the Lindblad equation. The squared norm of ψ is its trajectory's weight, so
    results are not renormalised.

    Parameters
    ----------
    states : array or tensor of shape (rows, 2**n) or (2**n,)
        The initial states. Repeat a state to get several trajectories of it. complex64 states
        are evolved in single precision.
    noise : Noise
    hamiltonian : pennylane.operation.Operator or array, optional
        On the wires 0 to n − 1.
    time : float, default=1.0
        How long to evolve. The rates of a calibration are per second, so it is then in seconds.
    steps : int, default=100
        The number of time steps.
    paths : bool, default=False
        Whether to return every step, and the increments that drove it.
    random_state : int or numpy.random.Generator, optional
        One seed gives one result, on any number of threads or workers, and on a GPU.
    n_jobs : int, optional
        The number of joblib workers. One process already uses all its cores.
    torch_device : str or torch.device, optional
        Where to compute, such as ``"cuda"``. By default, where ``states`` lie.

    Returns
    -------
    array, tensor or Paths
        The final states, of the shape and kind of ``states``; or `Paths`.

    Notes
    -----
    This is the forward process of Shim and Kim, arXiv:2405.14283.

    Examples
    --------
    >>> from qdiff import Noise
    >>> states = unravel(np.tile([0, 1], (1000, 1)), Noise(damping=0.5), random_state=0)
    >>> print(np.mean(abs(states[:, 1]) ** 2).round(3), np.exp(-0.5).round(3))
    0.607 0.607
    """
    time = check_number("time", time)
    steps = check_count("steps", steps, high=MAX_STEPS)
    start = as_states(states, keep_single=True)
    unraveling = _prepared(noise, start.shape[1].bit_length() - 1, hamiltonian)
    unraveling.check_time(time)
    unraveling.check_step(time / steps)
    if paths:
        size = (steps + 1) * len(start) * (16 * start.shape[1] + 8 * unraveling.n_jumps)
        require_memory(2 * size, "Keeping these paths", "Use fewer rows or steps, or paths=False.")

    device = check_torch_device(torch_device or start.device)
    rows = min(_STREAM_ROWS, max(_FEWEST_STREAM_ROWS, _STREAM_AMPLITUDES // start.shape[1]))
    streams = max(1, _CUDA_AMPLITUDES // (rows * start.shape[1]))
    shard_rows = rows * (_SHARD_STREAMS if device == "cpu" else streams)
    entropy = make_rng(random_state).integers(2**32, size=4).tolist()
    job = _Job(unraveling, time / steps, steps, paths, device, rows, entropy)
    shards = ((start[part], part.start) for part in blocks(len(start), shard_rows) or [slice(0, 0)])
    results = [
        like(_join(parts, 0), states if is_tensor(states) else start)
        for parts in zip(*map_shards(job.run, shards, n_jobs), strict=True)
    ]
    if np.ndim(states) == 1:
        results = [result[0] for result in results]
    return Paths(np.linspace(0, time, steps + 1), *results) if paths else results[0]


@overload
def as_states(states: np.ndarray, *, keep_single: bool = False) -> np.ndarray: ...
@overload
def as_states(states: Array | ArrayLike, *, keep_single: bool = False) -> Array: ...
def as_states(states: Array | ArrayLike, *, keep_single: bool = False) -> Array:
    """Check ``states``, and return them in complex128 with shape (rows, 2**n).

    A CUDA tensor stays on its card, and anything else becomes a NumPy array. With
    ``keep_single``, complex64 stays as it is.

    Examples
    --------
    >>> as_states([0, 1])
    array([[0.+0.j, 1.+0.j]])
    """
    array = on_device(states, states.device) if is_tensor(states) else to_numpy(states)
    if isinstance(array, np.ndarray) and array.dtype.kind not in "biufc":
        raise TypeError(f"States must be an array of numbers; got dtype {array.dtype}.")
    xp = namespace(array)
    size = array.shape[-1] if array.ndim in (1, 2) else 0
    if size < 2 or size & (size - 1):
        raise ValueError(
            "States must have shape (rows, 2**n): each row is a state vector, and no density "
            f"matrix. Got {tuple(array.shape)}."
        )
    require_memory(48 * math.prod(array.shape), "Evolving these states", "Give fewer at a time.")
    is_single = keep_single and array.dtype == xp.complex64
    array = xp.asarray(array, dtype=xp.complex64 if is_single else xp.complex128).reshape(-1, size)
    density = _NO_DENSITY if _is_density(array) else ""
    for fault, is_sound in (
        ("holds NaN or infinity", xp.isfinite(array).all(1)),
        ("has zero norm", xp.any(array != 0, 1)),
    ):
        if not is_sound.all():
            row = int((~is_sound * 1).argmax())
            raise ValueError(f"The state in row {row} {fault}. {density or 'Remove it.'}")
    if density:
        raise ValueError(density)
    return array


def _is_density(matrix: Array) -> bool:
    """Hermitian, of a trace near 1, and smaller than two rows of unit norm would make it."""
    if len(matrix) != matrix.shape[1] or abs(namespace(matrix).trace(matrix) - 1) > 0.25:
        return False
    values = to_numpy(matrix)
    return bool(np.linalg.norm(values) < 1.3) and np.allclose(values, values.conj().T, atol=1e-4)


def _prepared(noise: Noise, n_wires: int, hamiltonian: HamiltonianLike) -> Unraveling:
    """Calls in a loop share their compiled programs, which cost more than a few trajectories."""
    sentence = {} if hamiltonian is None else getattr(hamiltonian, "pauli_rep", None)
    if sentence is None or not isinstance(noise, Noise):
        return Unraveling(noise, n_wires, hamiltonian)
    terms = tuple((word, complex(weight)) for word, weight in sentence.items())
    key = (noise, n_wires, terms, tuple(getattr(hamiltonian, "wires", ())))
    if (unraveling := _recent.get(key)) is None:
        unraveling = Unraveling(noise, n_wires, hamiltonian)
        _recent.clear()
        _recent[key] = unraveling
    return unraveling


class _Job(NamedTuple):
    """What all shards of one call share."""

    unraveling: Unraveling
    dt: float
    steps: int
    paths: bool
    device: str
    stream_rows: int
    entropy: list[int]

    def run(self, states: Array, first_row: int) -> list[Array]:
        """The results for some whole streams: each on its own thread, or all at once on a GPU."""
        parts = blocks(len(states), self.stream_rows) or [slice(0, 0)]
        streams = [
            (rows, np.random.Generator(np.random.SFC64([index, *self.entropy])))
            for index, rows in enumerate(parts, first_row // self.stream_rows)
        ]
        states = on_device(states, self.device)
        if self.device != "cpu":
            return self._integrate(states, streams)
        results = map_threads(lambda stream: self._integrate(states[stream[0]], [stream]), streams)
        return [_join(parts, 0) for parts in zip(*results, strict=True)]

    def _integrate(self, states: Array, streams: list[Stream]) -> list[Array]:
        visited, driven = [states[:, None]], []
        for part in blocks(self.steps, _STEPS_AT_ONCE):
            draws = map_threads(partial(self._draw, part.stop - part.start), streams)
            increments = like(_join(draws, 1), states, states.real.dtype)
            increments *= math.sqrt(self.dt)
            if not self.paths:
                states = self.unraveling.run(states, increments, self.dt)
                continue
            for kicks in increments:
                states = self.unraveling.step(states, kicks, self.dt)
                visited.append(states[:, None])
                driven.append(kicks[:, None])
        return [_join(visited, 1), _join(driven, 1)] if self.paths else [states]

    def _draw(self, steps: int, stream: Stream) -> Floats:
        """Increments are drawn on the host, so that a seed gives the same paths on a GPU."""
        rows, rng = stream
        return rng.standard_normal((steps, rows.stop - rows.start, self.unraveling.n_jumps))


def _join(parts: Sequence[Array], axis: int) -> Array:
    return parts[0] if len(parts) == 1 else namespace(parts[0]).concatenate(parts, axis)
