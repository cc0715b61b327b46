"""The default feature map, for standardised tables of any width."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pennylane as qml
from numpy.typing import ArrayLike
from pennylane.operation import Operator
from pennylane.wires import Wires

from qdiff._arrays import Array, Floats, Integers, like, namespace, to_numpy
from qdiff._limits import check_count, check_number
from qdiff.devices import AngleTemplate
from qdiff.kernels._map import BaseMap, check_shared_or_each
from qdiff.storage import schema

# Most features -> wires. Seen from the first layer, each rotation flips some set of wires, and two
# features blur if their sets are equal. On 10 wires the CNOT ring first repeats a set after 880,
# and on 12 after 3,252.
_WIRES = {4: 5, 8: 8, 880: 10, 3252: 12}
MAX_FEATURES = max(_WIRES)


class TableEmbedding(AngleTemplate):
    """Layers of RX on every wire, with a ring of CNOT between them."""

    num_params = 1
    ndim_params = (1,)

    @staticmethod
    def compute_decomposition(angles: Array, wires: Wires) -> list[Operator]:
        gates, n = [], len(wires)
        for start in range(0, angles.shape[-1], n):
            if start:
                gates += [qml.CNOT([wires[i], wires[(i + 1) % n]]) for i in range(n)]
            gates += [qml.RX(angles[..., start + i], wire) for i, wire in enumerate(wires)]
        return gates


@dataclass(eq=False, repr=False)
class TableMap(BaseMap):
    """Up to 3,252 standardised features on at most 12 wires, each with a trainable weight.

    Features fill two or more layers of RX rotations, repeated as needed, with rings of CNOT
    between the layers. The rotations commute, so the kernel depends on x − y alone, and
    K(x, y) ≈ exp(−bandwidth² · mean of wⱼ² (xⱼ − yⱼ)²), like scikit-learn's default RBF kernel.
    Unlike that, it is periodic, so the estimators clip standardised features at half a period.

    Parameters
    ----------
    n_wires : int, optional
        By default 5 for up to 4 features, 8 for up to 8, 10 for up to 880, and otherwise 12.
    bandwidth : float, optional
        Larger values give a narrower kernel. By default the estimators choose it, and elsewhere
        it is 1.
    theta : array of shape (n_features,), optional
        The logarithms of the weights w, zero by default. The weights are scaled to a mean square
        of 1, so alignment moves weight between features and cannot overfit by narrowing the kernel.

    Examples
    --------
    >>> TableMap().count_wires(n_features=30)
    10
    """

    n_wires: int | None = None
    bandwidth: float | None = None
    theta: ArrayLike | None = None

    rigidity = 8.0
    _schema = schema("n_wires", "bandwidth", "theta")

    def count_wires(self, n_features: int) -> int:
        if n_features > MAX_FEATURES:
            raise ValueError(
                f"TableMap takes at most {MAX_FEATURES:,} features; got {n_features:,}. "
                "Reduce them first, for example with PCA."
            )
        if self.n_wires is not None:
            return check_count("n_wires", self.n_wires, low=2)
        return next(wires for most, wires in _WIRES.items() if n_features <= most)

    def default_theta(self, n_features: int) -> ArrayLike:
        return np.zeros(n_features) if self.theta is None else self.theta

    def check_theta(self, theta: Array, n_features: int) -> None:
        check_shared_or_each(theta, n_features, "features")

    def positive_parameters(self) -> dict[str, float]:
        return {"bandwidth": self._bandwidth()}

    def clip(self, X: Floats) -> Floats:
        """Clip each standardised feature where its angle reaches ±π, so no outlier wraps round."""
        n_features = X.shape[1]
        theta = to_numpy(self.resolve_theta(None, n_features))
        scales, _ = self._scales(np.ones(n_features), theta, self.count_wires(n_features))
        reach = np.pi / to_numpy(scales)
        return X.clip(-reach, reach)

    def operations(self, X: Array, theta: Array, wires: Sequence[Hashable]) -> list[Operator]:
        scales, columns = self._scales(X, theta, len(wires))
        return [TableEmbedding((X * scales)[..., columns], wires=wires)]

    def _scales(self, X: Array, theta: Array, layer: int) -> tuple[Array, Integers]:
        """The angle for a unit of each feature, and the feature that fills each rotation."""
        n_features = X.shape[-1]
        columns = np.arange(layer * max(2, math.ceil(n_features / layer))) % n_features
        # A feature that fills several rotations gives each a smaller angle.
        shares = like(np.bincount(columns) ** -0.5, X, X.dtype)
        xp = namespace(X)
        weights = xp.exp(theta - xp.max(theta)) * xp.ones_like(shares)
        return 2 * self._bandwidth() * shares * weights / (weights**2).sum() ** 0.5, columns

    def _bandwidth(self) -> float:
        if self.bandwidth is None:
            return 1.0
        return check_number("bandwidth", self.bandwidth, open_low=True)
