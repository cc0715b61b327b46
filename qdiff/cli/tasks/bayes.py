"""``task=bayes``: answer a query on a Bayesian network."""

import math
from collections.abc import Hashable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig, OmegaConf

from qdiff._limits import check_choice
from qdiff.bayes import BayesianNetwork, Posterior, QuantumInference
from qdiff.cli._output import Metrics, Output

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The words that YAML and Hydra turn into each value.
_SPELLINGS = {True: ("true", "yes", "on"), False: ("false", "no", "off"), None: ("null", "~")}
_CONDITIONS = {
    "evidence": "{node:state,other:[state,state]}",
    "do": "{node:state}",
    "likelihood": "{node:[0.9,0.2]}",
}
_MOST_LISTED_STATES = 2**16
_MOST_DRAWN_NODES = 100
_MOST_BARS = 32  # that a posterior draws


def run(config: DictConfig, output: Output) -> Metrics:
    settings: Any = OmegaConf.to_container(config, resolve=True)
    check_choice("answer", config.answer, ("posterior", "most_probable", "resources"))
    network = _read(config.network)
    query = settings["query"]
    conditions: dict[str, Any] = {
        role: _by_node(role, settings[role], network) for role in _CONDITIONS
    }
    is_known = "burglary" in conditions["evidence"] or "burglary" in conditions["do"]
    if config.network is None and query is None and not is_known:
        query = "burglary"
        if all(settings[role] is None for role in _CONDITIONS):
            conditions["evidence"] = {"john_calls": "yes"}
    if query is not None:
        asked = query if isinstance(query, list) else [query]
        query = [_as_name(node, network.nodes) for node in asked]
    options = ("shots", "precision", "max_rounds", "max_qubits", "backend")
    inference = QuantumInference(
        network, random_state=config.seed, **{name: settings[name] for name in options}
    )

    metrics: Metrics
    if config.answer == "resources":
        cost = inference.resources(
            query, **conditions, evidence_probability=config.evidence_probability
        )
        print(cost)
        metrics = vars(cost) | {"rejection": cost.rejection._asdict()}
    elif config.answer == "most_probable":
        best = inference.most_probable(query, **conditions)
        print("\n".join(f"{node} = {state}" for node, state in best.state.items()))
        output.table("most_probable", {"node": best.state, "state": best.state.values()})
        query, metrics = list(best.state), best._asdict()
    else:
        posterior = inference.query(query, **conditions)
        print(posterior)
        query, metrics = list(posterior.states), _report(posterior, output)
    output.model(inference)
    if len(network.nodes) <= _MOST_DRAWN_NODES:
        with output.figure("network") as axes:
            network.plot(axes, query or (), **conditions, resize=True)
    return metrics


def _report(posterior: Posterior, output: Output) -> Metrics:
    marginals = {name: posterior.marginal(name) for name in posterior.states}
    small = math.prod(posterior.table.shape) <= _MOST_LISTED_STATES
    frame = posterior.to_frame() if small else None
    if frame is not None:
        output.table("posterior", frame)
    with output.figure("posterior") as axes:
        _draw_posterior(axes, posterior)

    figures = ("evidence_probability", "n_qubits", "accepted", "rounds", "preparations")
    metrics = {name: getattr(posterior, name) for name in (*figures, "rejection_preparations")}
    return {
        "posterior": None if frame is None else frame.to_dict("records"),
        "marginals": {
            n: dict(zip(p.states[n], p.table, strict=True)) for n, p in marginals.items()
        },
        "most_probable": posterior.most_probable()._asdict(),
        **{name: value for name, value in metrics.items() if value is not None},
        **({"note": posterior.note} if posterior.note else {}),
    }


def _draw_posterior(axes: "Axes", posterior: Posterior) -> None:
    """Draw in a figure with room for many joint states, and for their long labels."""
    figure, bars = axes.figure.figure, min(math.prod(posterior.table.shape), _MOST_BARS)
    figure.set_figheight(max(figure.get_figheight(), 1 + 0.14 * bars))  # inches
    labels = posterior.plot(axes).get_yticklabels()
    label_width = max(label.get_window_extent().width for label in labels) / figure.dpi
    figure.set_figwidth(max(figure.get_figwidth(), label_width + 2.4))


def _read(name: object) -> BayesianNetwork:
    path = Path("burglary" if name is None else str(name)).expanduser()
    if name is not None and (path.is_file() or not str(name).isidentifier()):
        return BayesianNetwork.read(path)
    return BayesianNetwork.example(str(path))


def _by_node(role: str, given: object, network: BayesianNetwork) -> dict[Hashable, Any]:
    if not isinstance(given, dict | None):
        raise ValueError(f"Write {role} as '{role}={_CONDITIONS[role]}'; got {given!r}.")
    states, result = network.states, {}
    for written, value in (given or {}).items():
        node = _as_name(written, states)
        names = states.get(node, ())
        if role == "likelihood":
            is_by_state = isinstance(value, dict)
            value = {_as_name(s, names): x for s, x in value.items()} if is_by_state else value
        elif isinstance(value, list):
            value = [_as_name(state, names) for state in value]
        else:
            value = _as_name(value, names)
        result[node] = value
    return result


def _as_name(value: Hashable, names: Iterable[Hashable]) -> Hashable:
    """The name that was written, where YAML or Hydra has made a Boolean or a number of it."""
    if isinstance(value, str | list | dict):
        return value
    matches = [name for name in names if _reads_as(str(name), value)]
    if len(matches) > 1:
        raise ValueError(
            f"{value!r} could be {' or '.join(map(repr, matches))}. Put the name in quotes, as in "
            f"\"evidence={{node:'{matches[0]}'}}\"."
        )
    return matches[0] if matches else value


def _reads_as(name: str, value: Hashable) -> bool:
    if value is None or isinstance(value, bool):
        return name.lower() in _SPELLINGS[value]
    with suppress(ValueError):
        return float(name) == value
    return False
