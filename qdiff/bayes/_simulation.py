"""Answering a query with no circuit, from the distribution that its circuit would give.

That distribution follows from P(evidence) and the posterior, which a contraction finds. None of
its tables is larger than the circuit's state, and most are far smaller.
"""

from dataclasses import replace

from qdiff._arrays import Array, is_tensor, to_numpy
from qdiff.bayes._contraction import Contraction, Scaled, contraction_of, is_possible
from qdiff.bayes._factors import Subnetwork, prune
from qdiff.bayes._mode import MostProbable, confidence_in_leader
from qdiff.bayes._names import Names
from qdiff.bayes._network import BayesianNetwork
from qdiff.bayes._posterior import Posterior
from qdiff.bayes._query import Query
from qdiff.bayes._search import Likelihood, PlaneSampler, collect
from qdiff.bayes._settings import Settings, add_samples, check_accepted, make_posterior

IMPOSSIBLE = "has probability 0, by the zeros in the tables"


def answer(network: BayesianNetwork, query: Query, settings: Settings) -> Posterior:
    part, contraction = _plan(network, query, settings, kept=query.asked)
    joint = contraction.total()
    total = _checked_total(joint, query)
    table, acceptance = joint / total, total.unscaled
    if settings.is_exact:
        return make_posterior(query, table, acceptance, part.n_qubits, part.ignored)
    accepted, likelihood = _run_shots(part, query, settings, acceptance)
    counts = settings.rng.multinomial(accepted, to_numpy(table).ravel()).reshape(query.shape)
    measured = likelihood.evidence_probability
    posterior = make_posterior(query, counts / accepted, measured, part.n_qubits, part.ignored)
    return add_samples(posterior, counts, likelihood, settings.rng)


def most_probable(network: BayesianNetwork, query: Query, settings: Settings) -> MostProbable:
    part, contraction = _plan(network, query, settings, late=query.asked)
    total = _checked_total(contraction.total(), query)
    probability: float | Array
    if settings.is_exact:
        codes, confidence = contraction.maximum(), 1.0
        observed = part.observed | dict(zip(query.asked, codes.tolist(), strict=True))
        chosen = contraction_of(replace(part, observed=observed), 2**settings.max_qubits)
        probability = chosen.total() / total
        probability = probability if is_tensor(probability) else float(probability)
    else:
        accepted, _ = _run_shots(part, query, settings, total.unscaled)
        states, counts = contraction.sample(accepted, settings.rng)
        codes, confidence = states[counts.argmax()], confidence_in_leader(counts)
        probability = int(counts.max()) / accepted
    state = {name: query.states[name][code] for name, code in zip(query.asked, codes, strict=True)}
    return MostProbable(state, probability, confidence)


def acceptance_of(part: Subnetwork, query: Query, max_qubits: int) -> float:
    """The chance that a shot without rounds matches the evidence."""
    contraction = contraction_of(part, 2**max_qubits)
    contraction.check_size("Give evidence_probability, or a guess at it.")
    total = _checked_total(contraction.total(), query)
    return float(to_numpy(total.unscaled))


def _plan(
    network: BayesianNetwork, query: Query, settings: Settings, kept: Names = (), late: Names = ()
) -> tuple[Subnetwork, Contraction]:
    """All that bears on the query or, if that is too dense, only what bears on the posterior."""
    whole, limit = prune(network.nodes, query), 2**settings.max_qubits
    contraction = contraction_of(whole, limit, kept, late)
    if contraction.fits:
        return whole, contraction
    part = whole.connected()
    if part.ignored:
        contraction = contraction_of(part, limit, kept, late)
    contraction.check_size()
    if not is_possible(whole):
        raise query.no_posterior(IMPOSSIBLE)
    return part, contraction


def _checked_total(joint: Scaled, query: Query) -> Scaled:
    total = joint.values.sum()
    if not to_numpy(total) > 0:
        raise query.no_posterior(IMPOSSIBLE)
    return Scaled(total, joint.exponent)


def _run_shots(
    part: Subnetwork, query: Query, settings: Settings, acceptance: Array
) -> tuple[int, Likelihood]:
    """The number of shots that match. The search for the rounds sees only such numbers."""
    has_evidence = any(factor.name in part.observed for factor in part.factors)
    sampler = PlaneSampler(float(to_numpy(acceptance)) if has_evidence else 1.0, settings.rng)
    max_rounds = settings.depth_budget(has_evidence)
    likelihood = collect(sampler, settings.shots, settings.precision, max_rounds)
    check_accepted(query, sampler.accepted, likelihood)
    return sampler.accepted, likelihood
