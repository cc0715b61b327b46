"""What a query may spend, and how its result is put together, wherever it is answered."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qdiff._arrays import Array, Integers, is_tensor, to_numpy
from qdiff._seeding import Seed, draw_seed, make_rng
from qdiff.bayes._names import Names
from qdiff.bayes._posterior import Posterior
from qdiff.bayes._query import Query, likelihood_scale
from qdiff.bayes._search import Likelihood

MAX_QUBITS = 30
MAX_ROUNDS = 10**6
_IDEAL_ROUNDS, _NOISY_ROUNDS = 1000, 2


@dataclass(frozen=True)
class Settings:
    """The options of `QuantumInference`, for one query."""

    shots: int | None
    precision: float | None
    max_rounds: int | None
    max_qubits: int
    random_state: Seed = None

    @property
    def is_exact(self) -> bool:
        return self.shots is None and self.precision is None

    @cached_property
    def rng(self) -> np.random.Generator:
        return make_rng(self.random_state)

    def depth_budget(self, has_evidence: bool, is_noisy: bool = False) -> int:
        if not has_evidence:
            return 0
        default = _NOISY_ROUNDS if is_noisy else _IDEAL_ROUNDS
        return default if self.max_rounds is None else self.max_rounds


def check_accepted(query: Query, accepted: int, likelihood: Likelihood) -> None:
    if not accepted:
        trials = likelihood.trials
        raise ValueError(
            f"No sample was accepted: none of {sum(t.shots for t in trials):,} shots, at up to "
            f"{max(t.rounds for t in trials):,} rounds, matched {query}. That evidence has "
            "probability 0, or is too rare: raise shots or max_rounds."
        )


def make_posterior(
    query: Query, table: Array, acceptance: float | Array, n_qubits: int, ignored: Names
) -> Posterior:
    """``acceptance`` is the chance that a shot without rounds matches the evidence."""
    total = acceptance if is_tensor(acceptance) else float(acceptance)
    total = total * likelihood_scale(query.likelihood) if query.has_evidence else 1.0
    return Posterior(
        {name: query.states[name] for name in query.asked},
        query.evidence,
        table,
        None if ignored else total,
        n_qubits,
        ignored_evidence=list(ignored),
        likelihood={name: to_numpy(values).copy() for name, values in query.likelihood.items()},
        do=query.do,
    )


def add_samples(
    posterior: Posterior, counts: Integers, likelihood: Likelihood, rng: np.random.Generator
) -> Posterior:
    posterior.counts, posterior.trials = counts, likelihood.trials
    posterior._order_seed = draw_seed(rng)
    return posterior
