"""What a map's gates tell of a fit: whether it is the same one, and its angles are sane."""

import numpy as np
from pennylane.operation import Operator

from qdiff._arrays import Floats, to_numpy
from qdiff._queuing import unrecorded
from qdiff._scaling import check_range, has_usual_range
from qdiff.kernels._map import BaseMap
from qdiff.storage import fingerprint


def _gates(feature_map: BaseMap, X: Floats, theta: Floats) -> list[Operator]:
    wires = range(feature_map.count_wires(X.shape[-1]))
    with unrecorded():
        return feature_map.operations(X, theta, wires)


def digest_of(feature_map: BaseMap, X: Floats, theta: Floats) -> str:
    """A map is known by its gates, whatever it reads. Those near θ stand for their gradient."""
    nearby = theta + np.random.default_rng(0).uniform(1e-3, 2e-3, theta.shape)
    return fingerprint([_gates(feature_map, X, np.asarray(point)) for point in (theta, nearby)])


def check_angles(feature_map: BaseMap, X: Floats, theta: Floats) -> None:
    """Refuse features of an extreme scale, unless the map brings them to that of angles."""
    if not has_usual_range(X):
        with np.errstate(all="ignore"):
            gates = _gates(feature_map, X, theta)
        data = [to_numpy(values) for gate in gates for values in gate.data]
        angles = [
            values.real.reshape(len(X), -1) for values in data if values.shape[:1] == (len(X),)
        ]
        if not angles or not has_usual_range(np.hstack(angles)):
            check_range(X, "X", "set scale=True")
