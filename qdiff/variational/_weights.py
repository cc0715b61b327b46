"""A model's weights as one flat vector, and the penalty on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from qdiff._arrays import Array, namespace

PENALTIES = ("sparse", "ridge")
# Shares of `alpha`, which in full goes to the weights w.
_SINGLE_WEIGHT_SHARE = 0.4
_SPARSE_READOUT_SHARE = 1 / 8
_RIDGE_READOUT_SHARE = 1 / 200


class Weights(NamedTuple):
    """The layer's parameters, and the linear readout of its expectations."""

    circuit: Sequence[Array]
    coef: Array
    intercept: Array

    @property
    def parts(self) -> list[Array]:
        return [*self.circuit, self.coef, self.intercept]

    @classmethod
    def of(cls, parts: Sequence[Array]) -> "Weights":
        return cls(parts[:-2], *parts[-2:])

    def flatten(self) -> Array:
        """All weights in one new vector, on which a step of the optimiser is a few operations."""
        return namespace(self.coef).concatenate([part.reshape(-1) for part in self.parts])

    def unflatten(self, flat: Array) -> "Weights":
        """Views of a flat vector, shaped as these weights."""
        shapes = [part.shape for part in self.parts]
        ends = pairwise(accumulate(map(math.prod, shapes), initial=0))
        return self.of([flat[a:b].reshape(s) for (a, b), s in zip(ends, shapes, strict=True)])

    def read_out(self, expectations: Array) -> Array:
        """The model's outputs for rows of expectations."""
        return expectations @ self.coef + self.intercept


@dataclass(frozen=True)
class Penalty:
    """A sparse group lasso or a ridge on the built-in circuit's w, and a ridge on the readout.

    An `Ansatz` does not tell which of its weights are frequencies, so they go free.
    """

    kind: str
    alpha: float
    n_rows: float
    has_frequencies: bool

    def value(self, weights: Weights) -> float:
        w, squares = weights.circuit[0], (weights.coef**2).sum()
        if self.kind == "ridge":
            total = _RIDGE_READOUT_SHARE * squares + self.has_frequencies * (w * w).sum()
        else:
            total = _SPARSE_READOUT_SHARE * squares
            if self.has_frequencies:
                total += _feature_norms(w).sum() + _SINGLE_WEIGHT_SHARE * namespace(w).abs(w).sum()
        return self._strength(1) * float(total)

    def add_gradient(self, gradient: Weights, weights: Weights, share: float) -> None:
        """Add that ``share`` of the penalty's gradient."""
        strength, w, is_ridge = self._strength(share), weights.circuit[0], self.kind == "ridge"
        if self.has_frequencies and is_ridge:
            gradient.circuit[0][...] += 2 * strength * w
        elif self.has_frequencies:
            singles = _SINGLE_WEIGHT_SHARE * namespace(w).sign(w)
            gradient.circuit[0][...] += strength * (w / _feature_norms(w) + singles)
        readout_share = _RIDGE_READOUT_SHARE if is_ridge else _SPARSE_READOUT_SHARE
        gradient.coef[...] += strength * (2 * readout_share) * weights.coef

    def _strength(self, share: float) -> float:
        """A ridge is a prior, which the rows outweigh. A lasso has to match the noise in w."""
        return (
            share * self.alpha / (self.n_rows if self.kind == "ridge" else math.sqrt(self.n_rows))
        )


def _feature_norms(w: Array) -> Array:
    return (w * w).sum((0, 1)) ** 0.5 + 1e-30
