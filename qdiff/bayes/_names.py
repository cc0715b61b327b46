"""Finding nodes and states by name, with errors that list the valid names."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

_Value = TypeVar("_Value")

# The keys are hashable. Mapping is invariant in them, so Hashable would refuse a dict[str, ...].
ByName: TypeAlias = Mapping[Any, _Value]
Names: TypeAlias = tuple[Hashable, ...]
States: TypeAlias = ByName[Names]

_MOST_LISTED = 60


def listing(names: Iterable[object]) -> str:
    texts = [repr(name) for name in names]
    rest = f" and {len(texts) - _MOST_LISTED:,} more" if len(texts) > _MOST_LISTED else ""
    return ", ".join(texts[:_MOST_LISTED]) + rest


def describe(assignment: ByName[Hashable]) -> str:
    return ", ".join(f"{node}={state}" for node, state in assignment.items())


def as_names(names: Hashable | Iterable[Hashable]) -> Names:
    """Take one name, or several."""
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)


def check_node(states: ByName[object], node: object) -> None:
    if not isinstance(node, Hashable) or node not in states:
        raise ValueError(f"Unknown node {node!r}. The nodes are {listing(states)}.")


def find_state(states: States, node: Hashable, state: Hashable) -> int:
    """The position of a node's state. Files give text, so 1 and True also find "1" and "True"."""
    check_node(states, node)
    if state in states[node]:
        return states[node].index(state)
    texts = [str(name) for name in states[node]]
    if str(state) in texts:
        return texts.index(str(state))
    raise ValueError(
        f"Node {node!r} has no state {state!r}. Its states are {listing(states[node])}."
    )


def find_states(states: States, assignment: ByName[Hashable], role: str) -> dict[Hashable, int]:
    if not isinstance(assignment, Mapping):
        raise TypeError(
            f"{role} must map nodes to states, such as {{'rain': 'yes'}}; got {assignment!r}."
        )
    return {node: find_state(states, node, state) for node, state in assignment.items()}
