"""The kernel as hardware measures it: how often U(y)† U(x) gives all zeros."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np
import pennylane as qml
from pennylane.measurements import MeasurementProcess
from pennylane.typing import Result

from qdiff._arrays import Array, Integers, is_traced, like, namespace, to_numpy
from qdiff._parallel import blocks
from qdiff.devices import make_qnode
from qdiff.kernels._map import BaseMap
from qdiff.kernels._rows import distinct_rows

#: Up to here a circuit returns the frequency of every outcome; wider, only those that were seen.
MAX_PROBS_WIRES = 16
# Numbers that one batch of circuits may return.
_BATCH = 2**25


@dataclass
class Overlaps:
    """Overlap circuits of one map on one device."""

    feature_map: BaseMap
    device: qml.devices.Device
    wires: list[Hashable]
    shots: int | None
    tolerance: int = 0

    def run(
        self, measure: Callable[..., MeasurementProcess], X: Array, Y: Array, theta: Array
    ) -> Result:
        """Measure U(y)† U(x), for one pair of rows or for ``X`` and ``Y`` row by row."""

        def circuit(X: Array, Y: Array, theta: Array) -> MeasurementProcess:
            self.feature_map(X, theta, self.wires)
            qml.adjoint(self.feature_map)(Y, theta, self.wires)
            return measure(wires=self.wires)

        method = "parameter-shift" if any(map(is_traced, (X, Y, theta))) else None
        return make_qnode(circuit, self.device, shots=self.shots, diff_method=method)(X, Y, theta)

    def fidelities(self, X: Array, Y: Array, theta: Array) -> Array:
        """For each pair of rows, the share of outcomes with at most ``tolerance`` ones."""
        if len(self.wires) <= MAX_PROBS_WIRES or self.shots is None:
            size = 2 ** len(self.wires)
            accepted = np.flatnonzero(np.bitwise_count(np.arange(size)) <= self.tolerance)
            return self.run(qml.probs, X, Y, theta).reshape(-1, size)[:, accepted].sum(1)
        if any(map(is_traced, (X, Y, theta))):
            raise ValueError(
                f"Parameter shift with shots takes at most {MAX_PROBS_WIRES} wires; this map has "
                f"{len(self.wires)}. Use gradient='spsa'."
            )
        tables = self.run(qml.counts, X, Y, theta)
        hits = [
            sum(count for bits, count in table.items() if bits.count("1") <= self.tolerance)
            for table in ([tables] if isinstance(tables, dict) else tables)
        ]
        return np.array(hits) / self.shots

    def matrix(self, X: Array, Y: Array | None, theta: Array, measure_diagonal: bool) -> Array:
        """The Gram matrix, from one circuit for each distinct unordered pair of rows."""
        xp = namespace(X)
        pool = X if Y is None else xp.concatenate([X, Y])
        if is_traced(pool):  # equal rows still have gradients of their own
            first = names = np.arange(len(pool))
        else:
            first, names = distinct_rows(to_numpy(pool))
        left, right = names[: len(X), None], names if Y is None else names[len(X) :]
        keys = np.minimum(left, right) * len(first) + np.maximum(left, right)
        pairs, pair_of = np.unique(keys, return_inverse=True)
        low, high = (first[end] for end in np.divmod(pairs, len(first)))

        values = like(np.ones(len(pairs)), X, X.dtype)
        (wanted,) = np.nonzero((low != high) | measure_diagonal)
        values[wanted] = self.of_pairs(pool, low[wanted], high[wanted], theta)
        return values[pair_of.reshape(keys.shape)]

    def of_pairs(self, rows: Array, left: Integers, right: Integers, theta: Array) -> Array:
        """The fidelity of ``rows[left[i]]`` with ``rows[right[i]]``, in batches that fit memory."""
        values = like(np.empty(len(left)), rows, rows.dtype)
        for batch in blocks(len(left), self._batch_size(rows.shape[1])):
            found = self.fidelities(rows[left[batch]], rows[right[batch]], theta)
            values[batch] = like(found, rows, rows.dtype)
        return values

    def _batch_size(self, n_features: int) -> int:
        outcomes = 2 ** len(self.wires)
        if len(self.wires) > MAX_PROBS_WIRES and self.shots is not None:
            outcomes = self.shots * len(self.wires) // 8
        return max(1, _BATCH // (outcomes + 4 * n_features))
