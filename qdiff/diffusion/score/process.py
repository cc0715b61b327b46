"""What a forward process offers to the loss and to the solvers."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

Score = Callable[[Tensor, Tensor], Tensor]
"""``score(x, t)``: a component for each Wiener process; ``t`` broadcasts against ``x[..., :1]``."""


class Perturbed(NamedTuple):
    """Points of a forward process, with all that score matching needs to know of them.

    Attributes
    ----------
    x, t : Tensor
        The points, and their times.
    target : Tensor
        A noisy value whose mean, given ``x`` and ``t``, is the score.
    weight : Tensor
        The process's own weight of time ``t`` in the loss.
    """

    x: Tensor
    t: Tensor
    target: Tensor
    weight: Tensor

    def select(self, rows: Tensor) -> "Perturbed":
        """The points in ``rows``, each in both of its mirrored draws."""
        return Perturbed(*(part[..., rows, :] for part in self))


class ForwardProcess(Protocol):
    """A Stratonovich equation dx = f(x) dt + Σₖ gₖ(x) ∘ dWₖ that turns data into noise.

    Run backwards, it is the same equation with each dWₖ steered by ``diffusion * score``. That
    is all the solvers use, so they serve any process.
    """

    @property
    def diffusion(self) -> float:
        """The factor that turns the score into the mean of −dW/dt."""

    def n_channels(self, x: Tensor) -> int:
        """The number of Wiener processes that drive ``x``."""

    def times(self, steps: int) -> list[float]:
        """A falling grid from the end of the process to 0, for the reverse solvers."""

    def step(self, x: Tensor, dt: float, increments: Tensor) -> Tensor:
        """Follow f dt + Σₖ gₖ ΔWₖ. The opposite ``dt`` and ``increments`` undo the step."""

    def perturb(self, clean: Tensor, generator: torch.Generator) -> Perturbed:
        """Run the process from ``clean`` to random times."""

    def score(self, network: torch.nn.Module, context: Tensor | None = None) -> Score:
        """The score that ``network`` stands for."""


def mirrored_normal(shape: tuple[int, ...], generator: torch.Generator, axis: int = 0) -> Tensor:
    """Standard normal draws, the second half along ``axis`` being minus the first.

    Whatever is linear in the draws cancels in their mean: most of the noise in a gradient of the
    score-matching loss, and most of the sampling error of a posterior mean.
    """
    half = list(shape)
    half[axis] = (shape[axis] + 1) // 2
    draws = torch.randn(half, generator=generator, device=generator.device, dtype=torch.float32)
    return torch.cat([draws, -draws], dim=axis).narrow(axis, 0, shape[axis])
