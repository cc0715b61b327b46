"""Answering a query by running its circuit on a device."""

import numpy as np

from qdiff._arrays import Array, to_numpy
from qdiff._limits import require_memory
from qdiff._queuing import unrecorded
from qdiff._seeding import draw_seed
from qdiff.bayes._circuit import QueryCircuit, compile_subnetwork, constant_gates
from qdiff.bayes._contraction import is_possible
from qdiff.bayes._factors import prune
from qdiff.bayes._names import Names
from qdiff.bayes._network import BayesianNetwork
from qdiff.bayes._noisy import NoisyRun
from qdiff.bayes._posterior import Posterior
from qdiff.bayes._preparation import StatePreparation
from qdiff.bayes._query import Query
from qdiff.bayes._runner import Runner
from qdiff.bayes._search import collect
from qdiff.bayes._settings import Settings, add_samples, check_accepted, make_posterior
from qdiff.bayes._simulation import IMPOSSIBLE
from qdiff.devices import Backend, make_device


def answer(
    network: BayesianNetwork | StatePreparation, query: Query, backend: Backend, settings: Settings
) -> Posterior:
    labels = getattr(backend, "wires", None)
    limit = min(settings.max_qubits, len(labels)) if labels else settings.max_qubits
    circuit, ignored = _compile(network, query, limit)
    n_qubits = circuit.n_qubits
    device = make_device(backend, n_qubits, random_state=draw_seed(settings.rng))
    runner = Runner(circuit, device, query.shape)
    noise = None if runner.traits.is_exact else NoisyRun(runner)
    if noise and isinstance(network, StatePreparation) and circuit.required and circuit.is_unitary:
        ideal_acceptance(circuit, query)  # noise would give matches to impossible evidence too

    if settings.is_exact:
        joint = _exact_joint(runner, query)
        posterior = make_posterior(query, joint / joint.sum(), joint.sum(), n_qubits, ignored)
        if noise:
            noise.check()
    else:
        max_rounds = settings.depth_budget(bool(circuit.required), is_noisy=bool(noise))
        budget = settings.shots, settings.precision, max_rounds
        likelihood = noise.collect(*budget) if noise else collect(runner, *budget)
        check_accepted(query, runner.accepted, likelihood)
        weights, acceptance = runner.counts, likelihood.evidence_probability
        if noise and noise.extrapolation and (joint := noise.extrapolation.joint()).sum() > 0:
            weights, acceptance = np.maximum(joint, 0), noise.extrapolation.evidence_probability()
        posterior = make_posterior(query, weights / weights.sum(), acceptance, n_qubits, ignored)
        add_samples(posterior, runner.counts, likelihood, settings.rng)
    if noise:
        posterior.noisy, posterior._refusal = noise.noisy, noise.refusal
        posterior._extrapolation = noise.extrapolation
        posterior._extra = noise.extra_shots, noise.extra_preparations
    return posterior


def ideal_acceptance(circuit: QueryCircuit, query: Query) -> float:
    """The chance that a shot matches the evidence, on a simulator without noise."""
    with unrecorded():
        evidence = QueryCircuit(
            circuit.n_qubits, {}, circuit.required, constant_gates(circuit.gates)
        )
    runner = Runner(evidence, make_device("qdiff.batch", circuit.n_qubits), ())
    return float(_exact_joint(runner, query))


def check_width(n_qubits: int, limit: int, remedy: str) -> None:
    if n_qubits > limit:
        raise ValueError(
            f"This query needs {n_qubits} qubits, and the limit is {limit} (max_qubits, or the "
            f"device's wires). {remedy}"
        )
    require_memory(48 * 2**n_qubits, f"A query on {n_qubits} qubits", remedy)


@unrecorded()
def _compile(
    network: BayesianNetwork | StatePreparation, query: Query, limit: int
) -> tuple[QueryCircuit, Names]:
    """The circuit, and the observed nodes that had to be left out of it."""
    if isinstance(network, StatePreparation):
        circuit = network._compile(query)
        check_width(circuit.n_qubits, limit, "Use fewer wires.")
        return circuit, ()
    whole = prune(network.nodes, query)
    part = whole if whole.n_qubits <= limit else whole.connected()
    remedy = "Ask about fewer nodes, or use backend='auto', which takes any width."
    check_width(part.n_qubits, limit, remedy)
    if not is_possible(whole):
        raise query.no_posterior(IMPOSSIBLE)
    return compile_subnetwork(part), part.ignored


def _exact_joint(runner: Runner, query: Query) -> Array:
    joint = runner.exact()
    if not to_numpy(joint).sum() > (least := runner.least_probability(joint)):
        raise query.no_posterior(f"has probability 0 (or below {least:.0e})")
    return joint
