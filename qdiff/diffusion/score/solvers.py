"""Solvers of the reverse equation, as plain functions that yield the state after each step."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from qdiff.diffusion.score.process import ForwardProcess, Score, mirrored_normal

Brownian = Callable[[float, float], Tensor]
"""``brownian(start, end)``: the Wiener increments between two times, as torchsde's give them."""

Solver = Callable[[ForwardProcess, Score, Tensor, Sequence[float], Brownian], Iterator[Tensor]]


def euler_maruyama(
    process: ForwardProcess, score: Score, x: Tensor, times: Sequence[float], brownian: Brownian
) -> Iterator[Tensor]:
    """Solve the reverse SDE with one score a step; weak order 1.

    Parameters
    ----------
    process : ForwardProcess
    score : callable
        ``score(x, t)``, learnt or exact.
    x : Tensor
        States at ``times[0]``.
    times : sequence of float
        Falling times, such as ``process.times(steps)``.
    brownian : callable
        ``brownian(start, end)`` gives Wiener increments: see :func:`wiener`. A
        ``torchsde.BrownianInterval`` serves too.

    Yields
    ------
    Tensor
        The states at ``times[1]``, ``times[2]``, … :func:`last` keeps only the final ones.

    Examples
    --------
    Data that are all 2 have the score (2e⁻ᵗ − x) / (1 − e⁻²ᵗ), which leads back to them.

    >>> from qdiff.diffusion import OrnsteinUhlenbeck, last, wiener
    >>> process, noise = OrnsteinUhlenbeck(), wiener((2,), torch.Generator())
    >>> score = lambda x, t: (2 * (-t).exp() - x) / -(-2 * t).expm1()
    >>> last(euler_maruyama(process, score, torch.zeros(2), process.times(64), noise)).round()
    tensor([2., 2.])
    """
    for now, then in pairwise(times):
        steering = process.diffusion * (now - then) * score(x, _scalar(now, x))
        x = process.step(x, then - now, steering + brownian(then, now))
        yield x


def stochastic_runge_kutta(
    process: ForwardProcess, score: Score, x: Tensor, times: Sequence[float], brownian: Brownian
) -> Iterator[Tensor]:
    """Solve the reverse SDE by Heun's two stages; weak order 2 when the noise is additive.

    The arguments are those of :func:`euler_maruyama`.

    Examples
    --------
    >>> from qdiff.diffusion import OrnsteinUhlenbeck, last, wiener
    >>> process, noise = OrnsteinUhlenbeck(), wiener((2,), torch.Generator())
    >>> score = lambda x, t: (2 * (-t).exp() - x) / -(-2 * t).expm1()
    >>> path = stochastic_runge_kutta(process, score, torch.zeros(2), process.times(64), noise)
    >>> last(path).round()
    tensor([2., 2.])
    """
    for now, then in pairwise(times):
        x = _heun_step(process, score, x, now, then, process.diffusion, brownian(then, now))
        yield x


def probability_flow(
    process: ForwardProcess,
    score: Score,
    x: Tensor,
    times: Sequence[float],
    brownian: Brownian | None = None,
) -> Iterator[Tensor]:
    """Solve the ODE that has the SDE's distribution at every time, by Heun's method; order 2.

    It follows half the score and takes no noise, so ``brownian`` goes unused. The other arguments
    are those of :func:`euler_maruyama`.

    Examples
    --------
    Under the score of its own prior, the flow stands still.

    >>> from qdiff.diffusion import OrnsteinUhlenbeck, last
    >>> process = OrnsteinUhlenbeck()
    >>> path = probability_flow(process, lambda x, t: -x, torch.ones(2), process.times(256))
    >>> last(path).round(decimals=1)
    tensor([1., 1.])
    """
    for now, then in pairwise(times):
        x = _heun_step(process, score, x, now, then, process.diffusion / 2, 0.0)
        yield x


SOLVERS: dict[str, Solver] = {
    "euler-maruyama": euler_maruyama,
    "runge-kutta": stochastic_runge_kutta,
    "probability-flow": probability_flow,
}


def find_solver(solver: str | Solver) -> Solver:
    """The solver of this name, or ``solver`` itself if it is a function."""
    if callable(solver):
        return solver
    if solver not in SOLVERS:
        raise ValueError(f"Unknown solver {solver!r}: give a function or one of {list(SOLVERS)}.")
    return SOLVERS[solver]


def wiener(shape: tuple[int, ...], generator: torch.Generator, mirrored: bool = False) -> Brownian:
    """Fresh Wiener increments of ``shape``, for intervals that do not overlap.

    With ``mirrored``, the second half of the first axis gets minus the first half's increments.

    Examples
    --------
    >>> wiener((4, 3), torch.Generator())(0.0, 0.1).shape
    torch.Size([4, 3])
    """

    def increments(start: float, end: float) -> Tensor:
        if mirrored:
            draws = mirrored_normal(shape, generator)
        else:
            draws = torch.randn(
                shape, generator=generator, device=generator.device, dtype=torch.float32
            )
        return math.sqrt(end - start) * draws

    return increments


def last(path: Iterable[Tensor]) -> Tensor:
    """Run a solver to its end, and return the final states."""
    return deque(path, maxlen=1)[0]


def _heun_step(
    process: ForwardProcess,
    score: Score,
    x: Tensor,
    now: float,
    then: float,
    gain: float,
    noise: Tensor | float,
) -> Tensor:
    gain *= now - then
    first = score(x, _scalar(now, x))
    guess = process.step(x, then - now, gain * first + noise)
    if then == 0:  # data may have no score, and a single Euler step does not lower the order
        return guess
    second = score(guess, _scalar(then, x))
    return process.step(x, then - now, gain / 2 * (first + second) + noise)


def _scalar(t: float, x: Tensor) -> Tensor:
    return torch.full((1,), t, dtype=x.real.dtype, device=x.device)
