"""The answer to a query."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from textwrap import fill
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

import numpy as np

from qdiff._arrays import Array, Floats, Integers, to_numpy, transpose
from qdiff._limits import require_memory
from qdiff._plotting import literal
from qdiff.bayes._extrapolation import Extrapolation
from qdiff.bayes._intervals import check_level, clopper_pearson
from qdiff.bayes._mode import MostProbable, confidence_in_leader
from qdiff.bayes._names import ByName, States, as_names, check_node, find_states
from qdiff.bayes._plots import draw_bars, new_axes
from qdiff.bayes._query import Evidence, describe_conditions, describe_query, likelihood_scale
from qdiff.bayes._search import Likelihood, Trial
from qdiff.storage import Storable, Stored, schema

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MOST_PRINTED = 32
_LEVELS = (0.999, 0.99, 0.95, 0.9, 0.8, 0.5)


@dataclass(eq=False, repr=False)
class Posterior(Storable):
    """The joint distribution of the queried nodes q given the evidence e: P(q, e) / P(e).

    Attributes
    ----------
    states : dict
        The queried nodes, and the names of their states.
    evidence, likelihood, do : dict
        The query's conditions.
    table : ndarray or tensor
        The probabilities, with an axis for each queried node.
    evidence_probability : float, tensor or None
        P(evidence); with shots, its maximum-likelihood estimate. None if evidence was ignored.
    n_qubits : int
        The width of the circuit, after pruning.
    counts : ndarray or None
        The accepted samples of each joint state. None if the posterior is exact, as are
        ``accepted``, ``preparations`` and the other figures of sampling.
    trials : list of (rounds, shots, matched)
        Every circuit that was sampled from, in order.
    ignored_evidence : list
        Observed nodes that cannot affect the answer, and were left out so that the query fits.
    noisy : bool
        Whether the device has noise. Then ``table`` is mitigated where it can be, and ``counts``
        and ``samples`` are as measured.

    Examples
    --------
    >>> from qdiff import BayesianNetwork, QuantumInference
    >>> posterior = QuantumInference(BayesianNetwork.example("asia")).query(None, {"xray": "yes"})
    >>> round(posterior.probability({"lung": "yes"}), 4)
    0.4887
    """

    states: States
    evidence: Evidence
    table: Annotated[Array, "*queried"]
    evidence_probability: float | Array | None
    n_qubits: int
    counts: Annotated[Integers, "*queried"] | None = None
    trials: list[Trial] = field(default_factory=list)
    ignored_evidence: list[Hashable] = field(default_factory=list)
    noisy: bool = False
    likelihood: ByName[Floats] = field(default_factory=dict)
    do: ByName[Hashable] = field(default_factory=dict)
    _order_seed: int = 0
    _extrapolation: Extrapolation | None = None
    #: Why there are no intervals, if there are none.
    _refusal: str = ""
    #: The shots and the preparations that went into measuring noise.
    _extra: tuple[int, int] = (0, 0)

    _schema = schema(
        *("states", "evidence", "table", "evidence_probability", "n_qubits"),
        *("counts", "trials", "ignored_evidence", "noisy", "likelihood", "do"),
        order_seed="_order_seed",
        extrapolation="_extrapolation",
        refusal="_refusal",
        extra="_extra",
    )
    _if_missing: ClassVar[Stored] = {"likelihood": {}, "do": {}}

    def probability(self, assignment: ByName[Hashable]) -> float | Array:
        """The probability that some of the queried nodes take the given states.

        It is a float, or a differentiable tensor if the tables were tensors.
        """
        total = self.table[self._index(assignment)].sum()
        return float(total) if isinstance(self.table, np.ndarray) else total

    def interval(self, assignment: ByName[Hashable], level: float = 0.95) -> tuple[float, float]:
        """The confidence interval of :meth:`probability`.

        Without noise it is Clopper–Pearson's. On a noisy device it also covers the bias that
        mitigation leaves. If that bias has no bound, this raises a ValueError.
        """
        chosen = find_states(self.states, assignment, "The assignment")
        self._require_intervals()
        marginal = self.marginal(chosen)
        cell = np.ravel_multi_index(tuple(chosen.values()), marginal.table.shape) if chosen else 0
        low, high = marginal._bounds(np.array([cell]), level)
        return float(low[0]), float(high[0])

    def evidence_interval(self, level: float = 0.95) -> tuple[float | Array | None, ...]:
        """The interval of ``evidence_probability``: without noise, by the likelihood ratio."""
        check_level(level)
        if not (self.evidence or self.likelihood) or self.ignored_evidence:
            return self.evidence_probability, self.evidence_probability
        self._require_intervals()
        if not self.trials:
            return self.evidence_probability, self.evidence_probability
        if self._extrapolation is None:
            bounds = Likelihood(self.trials).probability_interval(level)
        else:
            bounds = self._extrapolation.evidence_interval(level)
        return tuple(bound * likelihood_scale(self.likelihood) for bound in bounds)

    def most_probable(self) -> MostProbable:
        """The likeliest joint state of the queried nodes, and how sure that is."""
        cell = int(self._values.argmax())
        codes = zip(self.states.items(), np.unravel_index(cell, self.table.shape), strict=True)
        state = {name: states[code] for (name, states), code in codes}
        return MostProbable(state, self.probability(state), self._confidence(cell))

    def marginal(self, variables: Hashable | Iterable[Hashable]) -> Self:
        """The posterior of one or several of the queried nodes, with axes in the order given."""
        kept = list(dict.fromkeys(as_names(variables)))
        for name in kept:
            check_node(self.states, name)
        others = tuple(axis for axis, name in enumerate(self.states) if name not in kept)
        remaining = [name for name in self.states if name in kept]

        def reduced(table: Array) -> Array:
            table = table.sum(others) if others else table
            return transpose(table, [remaining.index(name) for name in kept])

        axes = [list(self.states).index(name) for name in kept]
        return replace(
            self,
            states={name: self.states[name] for name in kept},
            table=reduced(self.table),
            counts=None if self.counts is None else to_numpy(reduced(self.counts)),
            _extrapolation=self._extrapolation and self._extrapolation.marginal(axes),
        )

    @property
    def accepted(self) -> int | None:
        """The samples that matched the evidence."""
        return None if self.counts is None else int(self.counts.sum())

    @property
    def shots(self) -> int | None:
        """All shots, with those of the search and of any checks on noise."""
        return sum(trial.shots for trial in self.trials) + self._extra[0] if self.trials else None

    @property
    def rounds(self) -> int | None:
        """The Grover rounds of the last circuit, which the search had settled on."""
        return self.trials[-1].rounds if self.trials else None

    @property
    def preparations(self) -> int | None:
        """Every application of the network's circuit or its inverse, over all shots."""
        sampled = sum(trial.shots * (2 * trial.rounds + 1) for trial in self.trials)
        return sampled + self._extra[1] if self.trials else None

    @property
    def rejection_preparations(self) -> float | None:
        """The preparations that plain rejection would need for as many accepted samples."""
        if self.accepted is None:
            return None
        return self.accepted / Likelihood(self.trials).evidence_probability

    @property
    def note(self) -> str:
        """What to keep in mind when reading the numbers; empty if nothing."""
        notes = []
        if self._refusal:
            notes.append(f"The numbers are biased by noise, and have no interval. {self._refusal}")
        elif self.noisy:
            notes.append(
                "The device is noisy. The probabilities are mitigated, and their intervals allow "
                "for the bias that remains."
            )
        if self.ignored_evidence:
            notes.append(
                f"The evidence on {', '.join(map(str, self.ignored_evidence))} cannot affect the "
                "answer and did not fit, so P(evidence) is unknown."
            )
        return " ".join(notes)

    @property
    def title(self) -> str:
        """The query, as ``P(nodes | evidence)``."""
        conditions = describe_conditions(self.evidence, self.likelihood, self.do)
        return describe_query(self.states, conditions)

    @property
    def samples(self) -> "pd.DataFrame":
        """The accepted samples in a random order, with a column for each queried node."""
        if self.counts is None:
            raise ValueError("An exact posterior has no samples. Query with shots or a precision.")
        size = int(self.counts.sum())
        require_memory(24 * size * len(self.states), f"{size:,} samples", "Use to_frame().")
        cells = np.repeat(np.arange(self.counts.size), self.counts.ravel())
        return self._frame(np.random.default_rng(self._order_seed).permutation(cells))

    def to_frame(self, level: float = 0.95) -> "pd.DataFrame":
        """Each joint state as a row, with ``probability`` and, if sampled, ``low`` and ``high``.

        The bounds are NaN where noise allows no interval.
        """
        return self._rows(np.arange(self._values.size), level)

    def plot(self, ax: "Axes | None" = None, level: float = 0.95) -> "Axes":
        """Draw the probabilities with their intervals, up to the 32 largest. Returns the axes."""
        ax, cells = ax or new_axes(), self._largest_cells()
        labels = [", ".join(map(str, row)) for row in self._frame(cells).itertuples(index=False)]
        bounds = self._bounds(cells, level)
        draw_bars(ax, labels, self._values.ravel()[cells], *bounds, self.title)
        interval = "" if self.counts is None else f", with {level:.0%} interval"
        interval = ", biased by noise" if self._refusal else interval
        ax.set_xlabel(f"probability{interval}")
        ax.set_ylabel(literal(fill(", ".join(map(str, self.states)), 50)))
        return ax

    def __repr__(self) -> str:
        cells = self._largest_cells()
        lines = [self.title, self._rows(cells, 0.95).to_string(index=False)]
        if len(cells) < self._values.size:
            lines.append(f"The {len(cells)} likeliest of {self._values.size:,} joint states.")
        if (self.evidence or self.likelihood) and self.evidence_probability is not None:
            lines.append(f"P(evidence) = {self.evidence_probability:.6g}")
        if self.counts is not None:
            lines.append(
                f"{self.accepted:,} of {self.shots:,} shots accepted, from {self.preparations:,} "
                f"preparations; plain rejection needs {self.rejection_preparations:,.0f}."
            )
        return "\n".join(filter(None, [*lines, self.note]))

    @classmethod
    def _from_stored(cls, state: Stored) -> Self:
        if state["noisy"] and "refusal" not in state:
            state = state | {"refusal": "Its noise was not measured: run the query again."}
        return super()._from_stored(state | {"trials": [Trial(*row) for row in state["trials"]]})

    @property
    def _values(self) -> Floats:
        return to_numpy(self.table)

    def _index(self, assignment: ByName[Hashable]) -> tuple[int | slice, ...]:
        chosen = find_states(self.states, assignment, "The assignment")
        return tuple(chosen.get(name, slice(None)) for name in self.states)

    def _require_intervals(self) -> None:
        if self._refusal:
            raise ValueError(f"This posterior has no interval. {self._refusal}")

    def _bounds(self, cells: Integers, level: float) -> tuple[Floats, Floats]:
        check_level(level)
        values = self._values.ravel()[cells]
        if self._refusal:
            return values * np.nan, values * np.nan
        if self.counts is None:
            return values, values
        if self._extrapolation is None:
            return clopper_pearson(self.counts.ravel()[cells], int(self.counts.sum()), level)
        low, high = (bound.ravel()[cells] for bound in self._extrapolation.bounds(level))
        return np.minimum(low, values), np.maximum(high, values)

    def _confidence(self, cell: int) -> float | None:
        if self._refusal:
            return None
        if self.counts is None:
            return 1.0
        if self._extrapolation is None:
            return confidence_in_leader(self.counts)
        for level in _LEVELS:  # the highest at which its interval is clear of the others
            low, high = self._bounds(np.arange(self.counts.size), level)
            if (low[cell] > np.delete(high, cell)).all():
                return level
        return 0.0

    def _largest_cells(self) -> Integers:
        values = self._values.ravel()
        count = min(_MOST_PRINTED, values.size)
        return np.sort(np.argpartition(values, -count)[-count:])

    def _frame(self, cells: Integers) -> "pd.DataFrame":
        import pandas as pd

        codes = np.unravel_index(cells, self._values.shape)
        columns = zip(self.states.items(), codes, strict=True)
        return pd.DataFrame(
            {name: pd.Series(states).take(i).array for (name, states), i in columns}
        )

    def _rows(self, cells: Integers, level: float) -> "pd.DataFrame":
        frame = self._frame(cells)
        columns = {"probability": self._values.ravel()[cells]}
        if self.counts is not None:
            columns["low"], columns["high"] = self._bounds(cells, level)
        for name, values in columns.items():
            frame[f"({name})" if name in self.states else name] = values
        return frame
