"""The estimator that takes noise out of state vectors."""

import warnings
import zlib
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from os import PathLike
from typing import Annotated, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from qdiff._arrays import to_numpy
from qdiff._cuda import check_torch_device
from qdiff._fitting import all_or_nothing
from qdiff._limits import check_choice, check_count, require_memory
from qdiff._parallel import blocks
from qdiff._seeding import Seed, draw_seed, make_rng
from qdiff.diffusion.denoising.frame import normalised, phase_of
from qdiff.diffusion.denoising.operators import Hamiltonian, restore_operator, store_operator
from qdiff.diffusion.denoising.reversal import REVERSALS, BatchLoss, Reversal, resampled
from qdiff.diffusion.denoising.unraveling import UnravelingProcess
from qdiff.diffusion.novelty import SHARE_WORTH_A_WARNING, Novelty
from qdiff.diffusion.score.network import ScoreNetwork
from qdiff.diffusion.score.solvers import Solver, find_solver, last, probability_flow, wiener
from qdiff.diffusion.score.training import Schedule, Training, network_on, seeded
from qdiff.noise import Noise, as_states
from qdiff.storage import Checkpoint, Storable, Stored, schema

MAX_WIRES = 10
_BATCHES_AT_ONCE = 100
_DRAWS_AT_ONCE = 4096  # the hidden layers of so many stay in cache

States = Annotated[NDArray[np.complex128], "rows amplitudes"]


@dataclass(eq=False, repr=False)
class StateDenoiser(Storable, TransformerMixin, BaseEstimator):
    """Estimate noise-free states from noisy trajectories, with a score model.

    It reverses dψ = (−iH − ½ Σ Lₖ†Lₖ) ψ dt + i Σ Lₖ ψ dWₖ, after Shim and Kim (arXiv:2405.14283).
    All the improvement comes from knowing the family of clean states, which `fit` is given. A state
    that noise could not have made from that family is left as it is, and `flagged` tells which
    those are.

    Parameters
    ----------
    noise : Noise
    hamiltonian : PennyLane operator, optional
        Acts, on wires 0 to n − 1, together with the noise.
    time : float, default=1.0
        How long both act; in seconds, under a calibration's rates.
    process : {"unraveling", "ornstein-uhlenbeck"}, default="unraveling"
        The forward process: the physical one, or Gaussian noise on the correction to a state.
    solver : str or callable, default="euler-maruyama"
        Also "runge-kutta", "probability-flow" (with Ornstein–Uhlenbeck), or a function like them.
    steps : int, optional
        Steps of a forward or a reverse path. By default 16, or more if the rates need them.
    n_draws : int, default=64
        Posterior draws behind each estimate of `transform`.
    iterations : int, default=4000
        Steps of Adam.
    batch_size : int, default=256
    learning_rate : float, default=0.0025
    width, depth : int, default=64, 3
        The size of the network.
    network : callable, optional
        ``network(in_features, out_features, context_features)`` builds a torch module to use in
        place of :class:`ScoreNetwork`.
    torch_device : str, default="cpu"
    checkpoint_dir : path-like, optional
        Keep a checkpoint there. After a crash, the same fit resumes from it.
    progress : bool, default=True
        Show a progress bar, on a terminal.
    random_state : int, Generator or None

    Attributes
    ----------
    network_ : torch.nn.Module
    loss_curve_ : list of float
    n_wires_, steps_ : int

    Examples
    --------
    >>> from qdiff import Noise
    >>> from qdiff.diffusion import make_ghz_states
    >>> denoiser = StateDenoiser(Noise(depolarizing=0.01), iterations=10, random_state=0)
    >>> denoiser.fit(make_ghz_states(100, 2, 0)).flagged([[1, 0.1, 0, 1j], [0, 1, 1, 0]])
    array([False,  True])
    """

    _schema = schema(
        *("noise", "hamiltonian", "time", "process", "solver", "steps", "n_draws", "iterations"),
        *("batch_size", "learning_rate", "width", "depth", "network", "torch_device"),
        *("checkpoint_dir", "progress", "random_state"),
        *("network_", "frame_", "novelty_", "seed_", "steps_", "n_wires_", "loss_curve_"),
    )

    noise: Noise
    hamiltonian: Hamiltonian = None
    time: float = 1.0
    _: KW_ONLY
    process: str = "unraveling"
    solver: str | Solver = "euler-maruyama"
    steps: int | None = None
    n_draws: int = 64
    iterations: int = 4000
    batch_size: int = 256
    learning_rate: float = 0.0025
    width: int = 64
    depth: int = 3
    network: Callable[[int, int, int], nn.Module] | None = None
    torch_device: str = "cpu"
    checkpoint_dir: str | PathLike[str] | None = None
    progress: bool = True
    random_state: Seed = None

    @all_or_nothing
    def fit(self, clean_states: ArrayLike, y: None = None) -> Self:
        """Learn the score from example states at time 0, of shape (rows, 2**n).

        A tenth of them is held out, to stop the network from learning the examples by heart.
        """
        states = _checked(clean_states)
        if not len(states):
            raise ValueError("fit needs at least one clean state; got none.")
        self._check_settings()
        schedule = Schedule(self.iterations, self.batch_size, self.learning_rate, self.progress)
        device = torch.device(check_torch_device(self.torch_device))
        physics = UnravelingProcess.around(
            states, self.noise, self.hamiltonian, self.time, self.steps
        )
        self.frame_, self.steps_ = physics.frame, physics.steps
        reversal = self._reversal(device)

        settings = _stored_settings(self.get_params(deep=False)) | {"progress": None}
        checkpoint = Checkpoint(self.checkpoint_dir, settings, states)
        training = Training(schedule, checkpoint, draw_seed(make_rng(self.random_state)))
        seed = training.seed
        network = self._new_network(reversal.sizes, seed).to(device)
        clean = torch.tensor(
            make_rng(seed).permutation(states), dtype=torch.complex64, device=device
        )
        held_out = len(clean) // 10
        seen, unseen = clean[held_out:], clean[:held_out] if held_out else clean

        @lru_cache(maxsize=1)
        def batches(index: int) -> BatchLoss:
            return reversal.simulate(seen, seeded(seed, 1, index, device=device))

        def loss(iteration: int) -> Tensor:
            generator = seeded(seed, 2, iteration, device=device)
            return batches(iteration // _BATCHES_AT_ONCE)(network, self.batch_size, generator)

        validator = reversal.validator(unseen, seeded(seed, 3, device=device))
        self.loss_curve_ = training.run(network, loss, lambda: validator(network))
        self.novelty_: Novelty | None = _novelty(reversal.physics, seen, unseen, seed)
        self.network_, self.seed_ = network.cpu(), seed
        self.n_wires_ = states.shape[1].bit_length() - 1
        return self

    def flagged(self, noisy_states: ArrayLike) -> NDArray[np.bool_]:
        """Whether each state is from outside the family, of shape (rows,).

        A state is flagged if it lies further from the simulated noisy states than 99.8% of the
        family's own do. `transform` and `sample` only normalise such a state.
        """
        return self._flags(self._noisy(noisy_states))

    @torch.no_grad()
    def transform(self, noisy_states: ArrayLike) -> States:
        """The best estimate of exp(−iHT) ψ₀ for each noisy state, of shape (rows, 2**n).

        It is the top eigenvector of the mean of ``n_draws`` posterior draws. A row's estimate
        does not depend on the other rows.
        """
        noisy = self._noisy(noisy_states)
        estimates = noisy.copy()
        for rows, path in self._paths(noisy, self.n_draws, self.seed_, for_mean=True):
            draws = last(path).transpose(0, 1)
            estimates[rows] = self._final(_top_eigenvector(draws)[:, None], noisy[rows])[:, 0]
        return estimates

    @torch.no_grad()
    def sample(
        self,
        noisy_states: ArrayLike,
        n_draws: int = 32,
        *,
        paths: bool = False,
        random_state: Seed = None,
    ) -> States:
        """Independent posterior draws of exp(−iHT) ψ₀, of shape (rows, n_draws, 2**n).

        Parameters
        ----------
        noisy_states : array of shape (rows, 2**n)
        n_draws : int, default=32
        paths : bool, default=False
            Return the whole reverse paths, of shape (rows, n_draws, steps + 1, 2**n). Each point
            is evolved without noise to the final time, so that all compare with one state.
        random_state : int or Generator, optional
            By default, the seed of the fit.
        """
        noisy = self._noisy(noisy_states)
        check_count("n_draws", n_draws, high=100_000)
        shape = (len(noisy), n_draws, self.steps_ + 1 if paths else 1, noisy.shape[1])
        require_memory(16.0 * np.prod(shape), f"An array of shape {shape}", "Ask for fewer draws.")
        draws = np.broadcast_to(noisy[:, None, None], shape).copy()
        seed = self.seed_ if random_state is None else draw_seed(make_rng(random_state))
        for rows, path in self._paths(noisy, n_draws, seed, for_mean=False):
            for index, coordinates in enumerate(path if paths else [last(path)]):
                draws[rows, :, index] = self._final(coordinates.transpose(0, 1), noisy[rows])
        return draws if paths else draws[:, :, 0]

    def _check_settings(self) -> None:
        if not isinstance(self.noise, Noise):
            raise TypeError(f"noise must be a qdiff.Noise; got {self.noise!r}.")
        check_choice("process", self.process, REVERSALS)
        if find_solver(self.solver) is probability_flow and self.process == "unraveling":
            raise ValueError(
                "From a given noisy state the probability flow has one path, which is no "
                "posterior. Choose another solver, or process='ornstein-uhlenbeck'."
            )
        check_count("n_draws", self.n_draws, high=100_000)

    def _new_network(self, sizes: tuple[int, ...], seed: int) -> nn.Module:
        if self.network is not None:
            return self.network(*sizes)
        return ScoreNetwork(*sizes, width=self.width, depth=self.depth, generator=seeded(seed, 0))

    def _reversal(self, device: torch.device) -> Reversal:
        frame = self.frame_.to(device)
        physics = UnravelingProcess(self.noise, frame, self.hamiltonian, self.time, self.steps_)
        return REVERSALS[self.process](physics)

    def _noisy(self, noisy_states: ArrayLike) -> States:
        check_is_fitted(self)
        self._check_settings()
        states = _checked(noisy_states)
        if states.shape[1] != 2**self.n_wires_:
            raise ValueError(
                f"The denoiser was fitted to states of {2**self.n_wires_} amplitudes "
                f"({self.n_wires_} qubits); got states of {states.shape[1]}."
            )
        return states

    def _flags(self, noisy: States) -> NDArray[np.bool_]:
        return self.novelty_.flags(noisy) if self.novelty_ else np.zeros(len(noisy), dtype=bool)

    def _paths(
        self, noisy: States, n_draws: int, seed: int, for_mean: bool
    ) -> Iterator[tuple[np.ndarray, Iterator[Tensor]]]:
        """Reverse paths for blocks of unflagged rows. For a mean, all share mirrored noise."""
        flags = self._flags(noisy)
        if flags.sum() > SHARE_WORTH_A_WARNING * len(flags):
            warnings.warn(
                f"{flags.sum()} of {len(flags)} states are unlike the noisy states of the family "
                "that the denoiser was fitted to, and are left as they are. flagged() tells which.",
                stacklevel=3,
            )
        usual = np.flatnonzero(~flags)
        device = torch.device(check_torch_device(self.torch_device))
        reversal, solver = self._reversal(device), find_solver(self.solver)
        network = network_on(self.network_, device)
        at_once = _DRAWS_AT_ONCE * (1 if device.type == "cpu" else 16)
        for block in blocks(len(usual), max(at_once // n_draws, 1)):
            rows = usual[block]
            states = torch.tensor(noisy[rows], dtype=torch.complex64, device=device)
            shape = (n_draws, 1 if for_mean else len(states), reversal.n_channels)
            # Draws are seeded by their states too, so that other states get other noise.
            keys = [0] if for_mean else [block.start, zlib.crc32(noisy[rows].tobytes())]
            brownian = wiener(shape, seeded(seed, 5, *keys, device=device), mirrored=for_mean)
            yield rows, reversal.paths(network, states, n_draws, solver, brownian)

    def _final(self, coordinates: Tensor, noisy: States) -> States:
        """States at the final time, of shape (rows, draws, 2**n), in phase with the noisy ones."""
        states = normalised(self.frame_.states(coordinates.cpu(), self.time).to(torch.complex128))
        return (states * phase_of(states.conj() @ torch.tensor(noisy)[..., None])).numpy()

    def _to_stored(self) -> Stored:
        state = _stored_settings(super()._to_stored())
        if "network_" in state:
            state["network_"] = self.network_.state_dict()
        return state

    @classmethod
    def _from_stored(cls, state: Stored) -> Self:
        hamiltonian = restore_operator(state["hamiltonian"])
        denoiser = super()._from_stored(state | {"hamiltonian": hamiltonian})
        if "network_" in state:
            denoiser.novelty_ = state.get("novelty_")  # which files of version 1 lack
            sizes = denoiser._reversal(torch.device("cpu")).sizes
            denoiser.network_ = denoiser._new_network(sizes, denoiser.seed_).eval()
            denoiser.network_.load_state_dict(state["network_"])
        return denoiser


def _stored_settings(settings: Stored) -> Stored:
    return settings | {"hamiltonian": store_operator(settings["hamiltonian"])}


def _novelty(physics: UnravelingProcess, seen: Tensor, unseen: Tensor, seed: int) -> Novelty:
    """Held-out states set the threshold, since new members of the family lie between examples."""
    generator = seeded(seed, 4, device=seen.device)
    references, others = (
        normalised(physics.run(resampled(clean, generator), generator)).numpy(force=True)
        for clean in (seen, unseen)
    )
    return Novelty.fit(references, others, others, quantile=0.998)


def _checked(states: ArrayLike) -> States:
    shape = np.shape(states)
    if len(shape) == 2 and shape[1] > 2**MAX_WIRES:
        raise ValueError(
            f"The denoiser takes at most {MAX_WIRES} qubits ({2**MAX_WIRES} amplitudes); "
            f"got states of {shape[1]} amplitudes."
        )
    checked = as_states(to_numpy(states))
    checked = checked / np.abs(checked).max(axis=1, keepdims=True)  # lest the squares overflow
    return checked / np.linalg.norm(checked, axis=1, keepdims=True)


def _top_eigenvector(draws: Tensor) -> Tensor:
    """Of Σ |ψ⟩⟨ψ| over draws of shape (rows, draws, 2**n), through the smaller of two matrices."""
    if draws.shape[2] <= draws.shape[1]:
        return torch.linalg.eigh(draws.mT @ draws.conj()).eigenvectors[..., -1]
    weights = torch.linalg.eigh(draws.conj() @ draws.mT).eigenvectors[..., -1:]
    return (draws.mT @ weights)[..., 0]
