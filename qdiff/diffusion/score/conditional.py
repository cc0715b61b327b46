"""A score model of a white vector given a context: its training, and draws from it."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from qdiff._arrays import Floats
from qdiff.diffusion.score.loss import score_matching_loss
from qdiff.diffusion.score.ornstein_uhlenbeck import OrnsteinUhlenbeck
from qdiff.diffusion.score.solvers import Solver, last, probability_flow, wiener
from qdiff.diffusion.score.training import Training, network_on, seeded

_PROCESS = OrnsteinUhlenbeck()
_BATCHES_AT_ONCE = 32


class Examples(NamedTuple):
    """Row by row, a vector of about unit covariance, and what the network is told of it."""

    targets: Floats
    contexts: Floats


class Sampler(NamedTuple):
    """How posterior draws are made."""

    solver: Solver
    steps: int
    n_draws: int
    device: torch.device

    @property
    def rows_at_once(self) -> int:
        """On the CPU, as many as leave the hidden layers in cache."""
        return max((4096 if self.device.type == "cpu" else 1 << 18) // self.n_draws, 1)


def train_conditional(
    network: nn.Module,
    simulate: Callable[[int, np.random.Generator], Examples],
    held_out: Examples,
    training: Training,
) -> list[float]:
    """Train ``network`` on fresh examples from ``simulate(rows, rng)``, and return the losses."""
    seed, batch_size = training.seed, training.schedule.batch_size
    device = next(network.parameters()).device

    def tensors(examples: Examples) -> list[Tensor]:
        return [torch.tensor(part, dtype=torch.float32, device=device) for part in examples]

    def loss_on(targets: Tensor, contexts: Tensor, *keys: int) -> Tensor:
        points = _PROCESS.perturb(targets, seeded(seed, *keys, device=device))
        return score_matching_loss(_PROCESS.score(network, contexts), points)

    @lru_cache(maxsize=1)
    def batches(index: int) -> list[Tensor]:
        examples = simulate(_BATCHES_AT_ONCE * batch_size, np.random.default_rng([seed, 2, index]))
        return [part.unflatten(0, (-1, batch_size)) for part in tensors(examples)]

    def loss(iteration: int) -> Tensor:
        index, batch = divmod(iteration, _BATCHES_AT_ONCE)
        targets, contexts = batches(index)
        return loss_on(targets[batch], contexts[batch], 3, iteration)

    targets, contexts = tensors(held_out)
    return training.run(network, loss, lambda: loss_on(targets, contexts, 4))


@torch.no_grad()
def draw_conditional(
    network: nn.Module, contexts: Floats, size: int, sampler: Sampler, seed: int
) -> Annotated[Floats, "draws rows size"]:
    """Draws of the target. All rows start from the same points, so each depends on itself alone."""
    solver, steps, n_draws, device = sampler
    start, context = (
        torch.tensor(values, dtype=torch.float32, device=device)
        for values in (white_draws(n_draws, size, [seed, 5]), contexts)
    )
    score = _PROCESS.score(network_on(network, device), context)
    brownian = wiener(start.shape, seeded(seed, 6, device=device), mirrored=True)
    path = solver(
        _PROCESS, score, start.expand(-1, len(context), -1), _PROCESS.times(steps), brownian
    )
    return last(path).numpy(force=True)


@torch.no_grad()
def transport(network: nn.Module, contexts: Floats, start: Tensor, steps: int) -> Floats:
    """Where the probability flow takes ``start``, of shape (points, 1, size), in each context."""
    context = torch.tensor(contexts, dtype=torch.float32)
    points, times = start.expand(-1, len(context), -1), _PROCESS.times(steps)
    return last(probability_flow(_PROCESS, _PROCESS.score(network, context), points, times)).numpy()


def white_draws(n_draws: int, size: int, seed: list[int]) -> Annotated[Floats, "draws 1 size"]:
    """Mirrored normal draws, turned to have unit covariance as nearly as they can."""
    shape = (math.ceil(n_draws / 2), size)
    normal = np.random.default_rng(seed).standard_normal(shape)
    left, _, right = np.linalg.svd(normal, full_matrices=False)
    half = left @ right * math.sqrt(max(shape))
    return np.concatenate([half, -half])[:n_draws, None]
