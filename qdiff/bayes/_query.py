"""A query as its user writes it, checked against the network's names."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from qdiff._arrays import Array, is_instance, is_tensor, like, namespace, to_numpy
from qdiff.bayes._names import (
    ByName,
    Names,
    States,
    as_names,
    check_node,
    describe,
    find_state,
    find_states,
    listing,
)

Variables: TypeAlias = Hashable | Iterable[Hashable]
Evidence: TypeAlias = ByName[Hashable | Iterable[Hashable]]
Weights: TypeAlias = Sequence[float] | Array | ByName[float]
Likelihoods: TypeAlias = ByName[Weights]


@dataclass(frozen=True)
class Query:
    """What is asked, and on what conditions. States go by their positions."""

    states: States
    asked: Names
    #: Nodes that were seen in one state, and nodes that were set to one.
    observed: dict[Hashable, int]
    intervened: dict[Hashable, int]
    #: Nodes that were seen in one of several states.
    allowed: dict[Hashable, list[int]]
    likelihood: dict[Hashable, Array]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(self.states[name]) for name in self.asked)

    @property
    def has_evidence(self) -> bool:
        return bool(self.observed or self.allowed or self.likelihood)

    @property
    def weights(self) -> dict[Hashable, Array]:
        """For each uncertain observation, the chance to accept a shot in each state."""
        weights = {name: each / to_numpy(each).max() for name, each in self.likelihood.items()}
        for name, positions in self.allowed.items():
            mask = np.isin(range(len(self.states[name])), positions).astype(float)
            weights[name] = weights[name] * like(mask, weights[name]) if name in weights else mask
        return weights

    @property
    def evidence(self) -> dict[Hashable, Hashable | list[Hashable]]:
        sets = {name: [self.states[name][i] for i in each] for name, each in self.allowed.items()}
        return {**self._named(self.observed), **sets}

    @property
    def do(self) -> dict[Hashable, Hashable]:
        return self._named(self.intervened)

    def no_posterior(self, cause: str) -> ValueError:
        names = dict.fromkeys([*self.evidence, *self.likelihood])
        choices = (f"The states of {name!r} are {listing(self.states[name])}." for name in names)
        return ValueError(
            f"The evidence {self} {cause}, so there is no posterior. " + " ".join(choices)
        )

    def __str__(self) -> str:
        return describe_conditions(self.evidence, self.likelihood, self.do)

    def _named(self, positions: ByName[int]) -> dict[Hashable, Hashable]:
        return {name: self.states[name][position] for name, position in positions.items()}


def read_query(
    states: States,
    variables: Variables,
    evidence: Evidence | None,
    do: ByName[Hashable] | None,
    likelihood: Likelihoods | None,
) -> Query:
    observed, allowed = {}, {}
    for name, seen in _mapping("evidence", evidence, "'yes'").items():
        positions = _find_positions(states, name, seen)
        if len(positions) == 1:
            observed[name] = positions[0]
        else:
            allowed[name] = positions
    intervened = find_states(states, {} if do is None else do, "do")
    soft = {
        name: _checked_likelihood(states, name, values)
        for name, values in _mapping("likelihood", likelihood, "[0.9, 0.2]").items()
    }
    for name in intervened:
        if name in observed or name in allowed or name in soft:
            raise ValueError(f"Node {name!r} is both set by do and observed. Name it once.")

    if variables is None:
        variables = (name for name in states if name not in observed and name not in intervened)
    asked = as_names(variables)
    if not asked:
        raise ValueError(f"A query needs a node to ask about. The nodes are {listing(states)}.")
    taken = dict.fromkeys(observed, "both asked about and observed")
    taken |= dict.fromkeys(intervened, "both asked about and set by do")
    for name in asked:
        check_node(states, name)
        if name in taken:
            raise ValueError(f"Node {name!r} is {taken[name]}. Name it once.")
        taken[name] = "asked about twice"
    return Query(states, asked, observed, intervened, allowed, soft)


def likelihood_scale(likelihood: ByName[Array]) -> float:
    """P(evidence) over the chance to accept a shot, for which the largest likelihoods are 1."""
    return math.prod((float(to_numpy(values).max()) for values in likelihood.values()), start=1.0)


def describe_query(asked: Iterable[Hashable], conditions: str) -> str:
    return f"P({', '.join(map(str, asked))}{f' | {conditions}' if conditions else ''})"


def describe_conditions(evidence: Evidence, likelihood: ByName[Array], do: ByName[Hashable]) -> str:
    parts = [
        f"{name} {describe_seen(seen)}" if isinstance(seen, list) else f"{name}={seen}"
        for name, seen in evidence.items()
    ]
    parts += [f"{name} {describe_likelihood(values)}" for name, values in likelihood.items()]
    return ", ".join([*parts, f"do({describe(do)})"] if do else parts)


def describe_seen(seen: Hashable | Iterable[Hashable]) -> str:
    return f"in {{{', '.join(map(str, seen))}}}" if isinstance(seen, list | set) else f"= {seen}"


def describe_likelihood(values: Weights) -> str:
    if isinstance(values := _labelled(values), Mapping):
        return f"~ {describe(values)}"
    return "~ " + ":".join(f"{value:.3g}" for value in values)


def _mapping(role: str, given: ByName | None, example: str) -> ByName:
    if not isinstance(given, Mapping | None):
        raise TypeError(f"{role} must be a dict, such as {{'rain': {example}}}; got {given!r}.")
    return given or {}


def _find_positions(states: States, name: Hashable, seen: Variables) -> list[int]:
    if isinstance(seen, str | int):  # by far the most common, and the tests below are slow
        return [find_state(states, name, seen)]
    check_node(states, name)
    is_collection = isinstance(seen, Iterable) and not isinstance(seen, str | bytes | Mapping)
    is_one = getattr(seen, "ndim", 1) == 0 or (isinstance(seen, tuple) and seen in states[name])
    seen = seen.tolist() if isinstance(seen, np.ndarray) else seen
    several = as_names(seen) if is_collection and not is_one else [seen]
    if not several:
        raise ValueError(
            f"The evidence allows node {name!r} no state. List some of {listing(states[name])}."
        )
    return sorted({find_state(states, name, state) for state in several})  # type: ignore[arg-type]


def _checked_likelihood(states: States, name: Hashable, given: Weights) -> Array:
    check_node(states, name)
    error = ValueError(
        f"The likelihood of node {name!r} needs a number for each of its states, "
        f"{listing(states[name])}, none negative and not all 0; got {given!r}."
    )
    if isinstance(given := _labelled(given), Mapping):
        by_position = {find_state(states, name, state): value for state, value in given.items()}
        given = [by_position.get(position, math.nan) for position in range(len(states[name]))]
    try:
        given = _stacked(given) if isinstance(given, list | tuple) else given
        values = np.array(to_numpy(given), dtype=float)
    except (TypeError, ValueError, RuntimeError):
        raise error from None
    is_valid = values.shape == (len(states[name]),) and np.isfinite(values).all()
    if not is_valid or values.min() < 0 or not values.any():
        raise error
    return given.double() if is_tensor(given) else values


def _labelled(weights: Weights) -> Weights:
    """A pandas Series as a dict by state, unless its index only counts its rows."""
    index = getattr(weights, "index", None)
    if is_instance(index, "pandas", "Index") and not is_instance(index, "pandas", "RangeIndex"):
        return dict(weights)  # type: ignore[arg-type]
    return weights


def _stacked(numbers: Sequence[float]) -> Sequence[float] | Array:
    """As one tensor if any of them is a tensor, so that its gradient is kept."""
    tensor = next(filter(is_tensor, numbers), None)
    if tensor is None:
        return numbers
    torch = namespace(tensor)
    return torch.stack([like(number, tensor, torch.float64) for number in numbers])
