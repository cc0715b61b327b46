"""All that a run of training knows between two steps, so that it can go on from there."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from qdiff._adam import Adam
from qdiff._arrays import Array, TorchDevice, on_device
from qdiff.storage import Storable, Stored, schema


@dataclass
class TrainingState(Storable):
    """Weights are flat vectors.

    ``memory`` is on the CPU. It has what optimisers other than Adam keep, and any weights whose
    held-out loss is yet to be computed.
    """

    weights: Array
    average: Array
    best: Array
    adam: Adam
    seed: int
    steps: int = 0
    batch: int = 0
    epoch_loss: float = 0.0
    best_loss: float = math.inf
    stale_epochs: int = 0
    loss_curve: list[float] = field(default_factory=list)
    validation_curve: list[float] = field(default_factory=list)
    memory: Stored = field(default_factory=dict)

    _schema = schema(
        *("weights", "average", "best", "adam", "seed", "steps", "batch", "epoch_loss"),
        *("best_loss", "stale_epochs", "loss_curve", "validation_curve", "memory"),
    )

    def move(self, torch_device: TorchDevice) -> Self:
        """Move the vectors to the CPU or to a GPU."""
        move, adam = partial(on_device, torch_device=torch_device), self.adam
        self.weights, self.average, self.best = map(move, (self.weights, self.average, self.best))
        adam.momentum, adam.variance = move(adam.momentum), move(adam.variance)
        return self

    @classmethod
    def _from_stored(cls, state: Stored) -> Self:
        """Until format 3, Adam was the one optimiser, and counted the steps."""
        return super()._from_stored({"steps": state["adam"].steps, "memory": {}} | state)
