"""What the estimators minimise, and what an optimiser can ask about it on one batch."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qdiff._arrays import Array, like, namespace
from qdiff.variational._circuits import Circuits, Pullback
from qdiff.variational._data import Rows
from qdiff.variational._losses import Loss, fisher_roots
from qdiff.variational._module import CircuitLayer
from qdiff.variational._weights import Penalty, Weights

_SPSA_STEP = 0.1


@dataclass
class Objective:
    """The penalised loss of a layer with a linear readout, on training and on held-out rows."""

    layer: CircuitLayer
    circuits: Circuits
    method: str | None
    loss: Loss
    penalty: Penalty
    train: Rows
    held_out: Rows | None
    is_classifier: bool
    keeps_rows_apart: bool

    def evaluate(
        self, weights: Weights, rows: Rows, candidate: Weights | None = None
    ) -> tuple["Evaluation", Array | None]:
        """The loss on some rows, and a candidate's outputs for the held-out ones."""
        shots, held_out = self.layer.shots, self.held_out
        if candidate is None or held_out is None:
            arguments = self.layer._arguments(rows.X, weights.circuit, self.keeps_rows_apart)
            run = self.circuits.run(arguments, shots, self.method)
            return Evaluation(self, rows, weights, *run), None
        if shots is None:
            evaluation, _ = self.evaluate(weights, rows)
            return evaluation, self.held_out_outputs(candidate)
        # On a processor, one job for both saves a wait in the queue.
        arguments = self.layer._arguments(rows.X, weights.circuit, apart=True)
        extra, n_rows = (
            self.layer._arguments(held_out.X, candidate.circuit, apart=True),
            len(rows.X),
        )
        values, pullback = self.circuits.run(_joined(arguments, extra), shots, self.method)

        def own_pullback(cotangent: Array) -> list[Array]:
            padded = namespace(values).zeros_like(values)
            padded[:n_rows] = cotangent
            return [gradient[:n_rows] for gradient in pullback(padded)]

        evaluation = Evaluation(self, rows, weights, values[:n_rows], own_pullback)
        return evaluation, candidate.read_out(values[n_rows:])

    def held_out_outputs(self, weights: Weights) -> Array:
        assert self.held_out is not None
        arguments = self.layer._arguments(self.held_out.X, weights.circuit)
        return weights.read_out(self.circuits.run(arguments, self.layer.shots, None)[0])

    def held_out_losses(self, candidates: Sequence[Weights]) -> list[float]:
        """The held-out loss of each candidate, from one call of the circuit."""
        assert self.held_out is not None
        X, y, weight = self.held_out
        arguments = [self.layer._arguments(X, each.circuit, apart=True) for each in candidates]
        values, _ = self.circuits.run(_joined(*arguments), self.layer.shots, None)
        tables = values.reshape(len(candidates), len(X), -1)
        return [
            self.loss(each.read_out(tables[k]), y, weight)[0] for k, each in enumerate(candidates)
        ]


class Evaluation:
    """The loss of some weights on some rows. Its derivatives, which are flat, run on demand."""

    def __init__(
        self, objective: Objective, rows: Rows, weights: Weights, values: Array, pullback: Pullback
    ) -> None:
        self._objective, self._rows, self._weights = objective, rows, weights
        self._values, self._pullback = values, pullback
        self._outputs = weights.read_out(values)
        self.loss, self._by_output = objective.loss(self._outputs, rows.y, rows.weight)

    def penalised(self) -> float:
        return self.loss + self._objective.penalty.value(self._weights)

    def at(self, flat: Array) -> "Evaluation":
        """The same rows at other weights."""
        return self._objective.evaluate(self._weights.unflatten(flat), self._rows)[0]

    def gradient(self, penalty_share: float) -> Array:
        cotangents = self._pullback(self._by_output @ self._weights.coef.T)
        of_circuit = self._objective.layer._gradients(self._rows.X, cotangents)
        return self._with_readout(of_circuit, penalty_share)

    def spsa_gradient(self, penalty_share: float, rng: np.random.Generator) -> Array:
        """From two circuits a row, however many weights there are (Spall, 1992).

        The readout needs no circuit, so its part is exact.
        """
        layer, (X, *_), weights = self._objective.layer, self._rows, self._weights
        steps = [like(rng.choice([-_SPSA_STEP, _SPSA_STEP], p.shape), p) for p in weights.circuit]
        above, below = (
            layer._arguments(X, [*map(move, weights.circuit, steps)], apart=True)
            for move in (operator.add, operator.sub)
        )
        values, _ = self._objective.circuits.run(_joined(above, below), layer.shots, None)
        change = ((values[: len(X)] - values[len(X) :]) @ weights.coef * self._by_output).sum()
        return self._with_readout([change / (2 * step) for step in steps], penalty_share)

    def fisher_root(self) -> Array:
        """A matrix J whose JᵀJ is the Fisher information in the weights, averaged over the rows."""
        (X, _, weight), xp, blocks = self._rows, namespace(self._values), []
        for root in fisher_roots(self._outputs, self._objective.is_classifier):
            root = root if weight is None else root * weight[:, None] ** 0.5
            cotangents = self._pullback(root @ self._weights.coef.T)
            parts = self._objective.layer._row_gradients(X, cotangents)
            parts += [self._values[:, :, None] * root[:, None], root]
            blocks.append(
                xp.concatenate([p.reshape(len(X), math.prod(p.shape[1:])) for p in parts], 1)
            )
        return xp.concatenate(blocks) / math.sqrt(len(X))

    def _with_readout(self, of_circuit: Sequence[Array], penalty_share: float) -> Array:
        gradient = Weights(of_circuit, self._values.T @ self._by_output, self._by_output.sum(0))
        if self._objective.penalty.alpha:
            self._objective.penalty.add_gradient(gradient, self._weights, penalty_share)
        return gradient.flatten()


def _joined(*calls: Sequence[Array]) -> list[Array]:
    """The arguments of several calls as those of one, row after row."""
    return [namespace(parts[0]).concatenate(parts) for parts in zip(*calls, strict=True)]
