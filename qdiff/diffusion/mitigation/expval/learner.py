"""From families of circuits to a model of each, by the chosen method."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from qdiff._arrays import Floats
from qdiff._seeding import draw_seed
from qdiff.diffusion.mitigation.expval.baselines import BASELINES, Baseline
from qdiff.diffusion.mitigation.expval.family import Family
from qdiff.diffusion.mitigation.expval.model import ExpvalModel
from qdiff.diffusion.mitigation.expval.posterior import ValuePosterior
from qdiff.diffusion.score.training import Schedule, Training
from qdiff.storage import Checkpoint

METHODS = ("diffusion", *BASELINES)
ITERATIONS = 800
MAX_KNOWN = 256
_MOST_GAINS = 8

Model = ExpvalModel | Baseline


def check_gains(gains: ArrayLike, method: str) -> Floats:
    values = np.atleast_1d(np.asarray(gains, dtype=float))
    is_valid = values.ndim == 1 and np.all(np.isfinite(values) & (values > 0))
    if not is_valid or not 0 < len(values) <= _MOST_GAINS or np.any(np.diff(values) <= 0):
        raise ValueError(
            f"gains must be 1 to {_MOST_GAINS} positive factors on the noise in rising order, "
            f"such as (1, 3); got {gains!r}."
        )
    if "zne" in method and len(values) < 2:
        raise ValueError("Extrapolation needs values at two gains or more, such as gains=(1, 3).")
    return values


def schedule_of(iterations: int, progress: bool) -> Schedule:
    return Schedule(iterations, batch_size=512, learning_rate=0.01, progress=progress)


def learn(
    method: str, families: Mapping[str, Family], schedule: Schedule, rng: np.random.Generator
) -> tuple[dict[str, Model], list[float]]:
    """A model for each family, and the losses of the one score model that they share."""
    for family in families.values():
        _check_evidence(method, family)
    if method in BASELINES:
        return {name: Baseline.of(method, family) for name, family in families.items()}, []
    seed = draw_seed(rng)
    models = {name: ExpvalModel.of(family, seed) for name, family in families.items()}
    errors = np.concatenate([model.held_out_errors() for model in models.values()])
    posterior, losses = ValuePosterior.train(errors, Training(schedule, Checkpoint(None), seed))
    for model in models.values():
        model.posterior = posterior
    return dict(models), losses


def _check_evidence(method: str, family: Family) -> None:
    if method == "readout" and family.noise is None:
        raise ValueError("Readout correction needs the error rates: give a Noise or a backend.")
    if method == "clifford" and family.known is None:
        raise ValueError("Clifford regression needs known circuits, and this circuit has none.")
    if family.noise is None and family.known is None and len(family.gains) == 1:
        raise ValueError(
            "Nothing shows how strong this circuit's noise is. Give known circuits with the same "
            "gates, values at several gains, or a noise: a qdiff.Noise or a backend's name."
        )
