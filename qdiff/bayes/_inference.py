"""Answering queries by amplitude amplification and rejection."""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

from qdiff._limits import check_count, check_number, check_shots
from qdiff._seeding import Seed
from qdiff.bayes import _simulation
from qdiff.bayes._mode import MostProbable
from qdiff.bayes._names import ByName
from qdiff.bayes._network import BayesianNetwork
from qdiff.bayes._posterior import Posterior
from qdiff.bayes._preparation import StatePreparation
from qdiff.bayes._query import Evidence, Likelihoods, Query, Variables, read_query
from qdiff.bayes._resources import Resources, count_resources
from qdiff.bayes._settings import MAX_QUBITS, MAX_ROUNDS, Settings
from qdiff.storage import Storable, schema

if TYPE_CHECKING:
    from qdiff.devices import Backend

_DEFAULT_PRECISION = 0.01


class QuantumInference(Storable):
    """Posteriors of a Bayesian network, from its circuit.

    With shots, k Grover rounds raise the evidence's probability from sin²a to sin²((2k + 1)a), and
    shots that still do not match it are rejected. Without noise, every accepted sample is an exact
    draw from the posterior. The method is from Low, Yoder and Chuang, "Quantum inference on
    Bayesian networks".

    Parameters
    ----------
    network : BayesianNetwork, StatePreparation or callable
        A quantum function stands for ``StatePreparation(function)``.
    shots : int, optional
        Shots for a whole query, the search for the number of rounds included. With neither
        ``shots`` nor ``precision``, the posterior is exact.
    precision : float, optional
        In place of ``shots``: sample until every 95% interval is within ± this.
    max_rounds : int, optional
        The most Grover rounds. By default 1,000 on a noise-free simulator, and 2 elsewhere, since
        deep circuits gather noise. 0 is plain rejection sampling.
    max_qubits : int, default=26
        The widest circuit that may run, at most 30. On the default backend, no table may have more
        entries than a state of this many qubits.
    backend : str or Device, default="auto"
        A PennyLane device or its name, ``"fake_…"`` or ``"ibm_…"``, runs the circuit. ``"auto"``
        runs none: it gets the same distribution of outcomes classically, by variable elimination,
        at any width.
    random_state : int, Generator or None, default=None
        Seeds the shots. With an integer, the same query gives the same answer.

    Examples
    --------
    >>> from qdiff import BayesianNetwork
    >>> inference = QuantumInference(BayesianNetwork.example("burglary"))
    >>> inference.query("burglary", {"john_calls": "yes"}).table.round(4)
    array([0.9837, 0.0163])
    """

    _schema = schema(
        "network", "shots", "precision", "max_rounds", "max_qubits", "backend", "random_state"
    )

    def __init__(
        self,
        network: BayesianNetwork | StatePreparation | Callable[[], object],
        shots: int | None = None,
        *,
        precision: float | None = None,
        max_rounds: int | None = None,
        max_qubits: int = 26,
        backend: "Backend" = "auto",
        random_state: Seed = None,
    ) -> None:
        if callable(network):
            network = StatePreparation(network)
        if not isinstance(network, BayesianNetwork | StatePreparation):
            raise TypeError(
                "network must be a BayesianNetwork or a quantum function; got "
                f"{type(network).__name__}. See BayesianNetwork.read and .from_pgmpy."
            )
        self.network = network
        self.shots = shots
        self.precision = precision
        self.max_rounds = max_rounds
        self.max_qubits = max_qubits
        self.backend = backend
        self.random_state = random_state
        self._check_settings()

    def query(
        self,
        variables: Variables = None,
        evidence: Evidence | None = None,
        *,
        do: ByName[Hashable] | None = None,
        likelihood: Likelihoods | None = None,
    ) -> Posterior:
        """Return the joint posterior of ``variables`` given ``evidence``.

        Parameters
        ----------
        variables : name or list of names, optional
            By default, every node whose state is not known.
        evidence : dict, optional
            For some nodes, the observed state, or a list of the states that it may be in.
        do : dict, optional
            Interventions: nodes that are set to a state, whatever their parents.
        likelihood : dict, optional
            Soft evidence: for some nodes, P(what was seen | state) for each state, as a list, a
            tensor or a dict by state. Only the ratios matter to the posterior.
        """
        query = self._read(variables, evidence, do, likelihood)
        if self.backend == "auto" and isinstance(self.network, BayesianNetwork):
            return _simulation.answer(self.network, query, self._settings())
        from qdiff.bayes import _execution  # PennyLane takes seconds to import

        return _execution.answer(self.network, query, self.backend, self._settings())

    def most_probable(
        self,
        variables: Variables = None,
        evidence: Evidence | None = None,
        *,
        do: ByName[Hashable] | None = None,
        likelihood: Likelihoods | None = None,
    ) -> MostProbable:
        """Return the likeliest joint state of ``variables``. The arguments are :meth:`query`'s.

        With ``backend="auto"`` it builds no joint table, so it can explain a whole network.

        Examples
        --------
        >>> from qdiff import BayesianNetwork
        >>> inference = QuantumInference(BayesianNetwork.example("alarm"))
        >>> best = inference.most_probable(evidence={"BP": "LOW"})
        >>> len(best.state), best.state["TPR"]
        (36, 'LOW')
        """
        if self.backend == "auto" and isinstance(self.network, BayesianNetwork):
            query = self._read(variables, evidence, do, likelihood)
            return _simulation.most_probable(self.network, query, self._settings())
        return self.query(variables, evidence, do=do, likelihood=likelihood).most_probable()

    def resources(
        self,
        variables: Variables = None,
        evidence: Evidence | None = None,
        *,
        do: ByName[Hashable] | None = None,
        likelihood: Likelihoods | None = None,
        precision: float | None = None,
        evidence_probability: float | None = None,
    ) -> Resources:
        """Return what a query would cost a processor, beside plain rejection. Nothing is run.

        Parameters
        ----------
        variables, evidence, do, likelihood
            As for :meth:`query`.
        precision : float, optional
            The half-width of the 95% intervals. By default the model's own, or else 0.01.
        evidence_probability : float, optional
            P(evidence), or a guess at it. By default it is computed, which needs a network sparse
            enough for variable elimination, or a circuit of your own that fits ``max_qubits``.

        Examples
        --------
        >>> from qdiff import BayesianNetwork
        >>> inference = QuantumInference(BayesianNetwork.example("alarm"))
        >>> cost = inference.resources("HYPOVOLEMIA", {"BP": "LOW", "HISTORY": "TRUE"})
        >>> cost.n_qubits, cost.rounds, cost.shots < cost.rejection.shots
        (38, 3, True)
        """
        query = self._read(variables, evidence, do, likelihood)
        if precision is None:
            precision = self.precision or _DEFAULT_PRECISION
        check_number("precision", precision, low=1e-4, high=0.5)
        settings = Settings(None, precision, self.max_rounds, self.max_qubits)
        return count_resources(self.network, query, settings, evidence_probability)

    def _read(
        self,
        variables: Variables,
        evidence: Evidence | None,
        do: ByName[Hashable] | None,
        likelihood: Likelihoods | None,
    ) -> Query:
        self._check_settings()
        return read_query(self.network.states, variables, evidence, do, likelihood)

    def _settings(self) -> Settings:
        seed = self.random_state
        return Settings(self.shots, self.precision, self.max_rounds, self.max_qubits, seed)

    def _check_settings(self) -> None:
        check_shots(self.shots)
        check_count("max_qubits", self.max_qubits, high=MAX_QUBITS)
        if self.max_rounds is not None:
            check_count("max_rounds", self.max_rounds, low=0, high=MAX_ROUNDS)
        if self.precision is not None:
            check_number("precision", self.precision, low=1e-4, high=0.5)
            if self.shots is not None:
                raise ValueError("Give shots or a precision, not both.")
