"""The wide prior over noise models: parameters that cells share, and what each one moves."""

from typing import Annotated, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.spatial.distance import cdist

from qdiff._arrays import Floats, Integers
from qdiff.diffusion.mitigation.expval.runs import Prior, Runs

#: What a parameter can add to in a cell: the decay, as a share of it; the exponent of readout; an
#: offset; and an offset that grows with the decay, as relaxation gives.
EFFECTS = 4
_EXCESS, _READOUT, _OFFSET, _RELAXATION = range(EFFECTS)

_SMOOTH_SHARE = 0.6  # of a row's own excess, which rows of like angles have in common


class _Group(NamedTuple):
    """Parameters of one spread. A cell moves by ``sizes`` times those that ``members`` picks."""

    effect: int
    n_parameters: int
    members: Integers | int
    sizes: Floats | float


class Design:
    """Normal parameters, in units of their default spreads. Those of the rows come first."""

    def __init__(self, runs: Runs, prior: Prior) -> None:
        self._prior = prior
        self._dropped = runs.dropped.sum(axis=0) / max(len(runs), 1)
        counts = [group.n_parameters for group in self._groups(runs)]
        self.size, self._n_rows = sum(counts), counts[0]
        self.groups = np.repeat(np.arange(len(counts)), counts)
        self.precision = np.eye(self.size)
        if rows := self._n_rows:
            alike = likeness(runs.angles, runs.angles, prior.length)
            covariance = _SMOOTH_SHARE * alike + (1 - _SMOOTH_SHARE) * np.eye(rows)
            self.precision[:rows, :rows] = linalg.inv(covariance)

    def effects(self, runs: Runs) -> Annotated[sparse.csr_array, "cells*EFFECTS parameters"]:
        cells = np.arange(runs.dropped.size).reshape(*runs.dropped.shape, 1)
        entries, start = [], 0
        for effect, count, members, sizes in self._groups(runs):
            if count:
                parts = np.broadcast_arrays(sizes, EFFECTS * cells + effect, start + members)
                entries.append([part.ravel() for part in parts])
            start += count
        sizes, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        matrix = sparse.csr_array((sizes, (rows, columns)), shape=(EFFECTS * cells.size, self.size))
        matrix.eliminate_zeros()
        return matrix

    def normals(self, n_draws: int, seed: int) -> Annotated[Floats, "parameters draws"]:
        """Standard draws. All fits have the same ones for the parameters that are no row's."""
        draws = np.random.default_rng([seed, 1]).standard_normal((self.size, n_draws))[::-1]
        draws -= draws.mean(axis=1, keepdims=True)
        return draws / draws.std(axis=1, keepdims=True)

    def _groups(self, runs: Runs) -> list[_Group]:
        prior, n_kinds = self._prior, runs.kinds.shape[-1]
        n_observables, n_wires = prior.measured.shape
        own, weight = np.arange(n_observables)[:, None], prior.measured.sum(axis=1)[:, None]
        wires = np.argsort(~prior.measured, axis=1)[:, : weight.max()]
        is_read = np.take_along_axis(prior.measured, wires, axis=1)
        # Only a change between gains shows how strong the noise of one row was.
        n_rows = len(runs) if runs.n_gains > 1 else 0
        row_doubt = np.hypot(0.05, runs.dropped**0.5)[..., None]
        doubt = 0.3 if prior.is_calibrated else 0.5
        # An offset needs every wire of the word to lean one way.
        lean = 0.3 ** (weight - 1)
        return [
            _Group(_EXCESS, n_rows, np.arange(len(runs))[:, None, None], row_doubt),
            _Group(_EXCESS, 1, 0, doubt),
            _Group(_EXCESS, 1, 0, 0.04 * ~runs.is_known[:, None, None]),  # drift since the known
            _Group(_EXCESS, n_kinds, np.arange(n_kinds), doubt * runs.kinds),
            _Group(_EXCESS, prior.n_rates, runs.rates, doubt * runs.shares),
            _Group(_EXCESS, n_observables, own, np.hypot(0.04, 0.4 * self._dropped)[:, None]),
            _Group(_READOUT, 1, 0, 0.04 * doubt * weight),
            _Group(_READOUT, n_wires, wires, 0.03 * doubt * is_read),
            _Group(_OFFSET, n_observables, own, 0.005 * lean),
            _Group(_RELAXATION, n_observables, own, (0.02 + prior.damping) * lean),
        ]


def likeness(first: Floats, second: Floats, length: float) -> Floats:
    """The Gaussian kernel between rows of angles."""
    return np.exp(-cdist(first, second, "sqeuclidean") / (2 * length**2))
