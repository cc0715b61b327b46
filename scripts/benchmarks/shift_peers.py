"""Parameter shift as a JAX user would write it: all shifted circuits stacked into one call.

The circuit is that of `ReuploadingLayer`, and every wire's <Z> is measured.
"""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import ansatz

CIRCUITS_AT_ONCE = 512  # which stay in the cache


class StackedShifts:
    """`probabilities` gives one row's distribution. Shots are multinomial draws from it."""

    def __init__(self, probabilities, n_layers, n_wires):
        is_shifted = np.ones((n_layers, n_wires, 2), bool)
        is_shifted[-1, :, 1] = False  # as in qdiff, since a last RZ cannot change <Z>
        self.units = np.eye(is_shifted.size)[is_shifted.ravel()]
        turns = self.units.reshape(-1, *is_shifted.shape) * np.pi / 2
        shifts = np.concatenate([0 * turns[:1], turns, -turns])
        self.signs, self.rng = ansatz.z_signs(n_wires), np.random.default_rng(0)

        def distributions(angles):
            stacked = (angles[:, None] + shifts).reshape(-1, *is_shifted.shape)
            # A last chunk of another size would be compiled apart.
            padded = jnp.pad(stacked, [(0, -len(stacked) % CIRCUITS_AT_ONCE), *[(0, 0)] * 3])
            table = jax.lax.map(probabilities, padded, batch_size=CIRCUITS_AT_ONCE)
            return table[: len(stacked)].reshape(len(angles), len(shifts), -1)

        self.distributions = jax.jit(distributions)

    def run(self, angles, shots=None):
        """Each row's values, and the function from their cotangents to a gradient in the angles."""
        table = np.asarray(self.distributions(angles))
        if shots:
            table = self.rng.multinomial(shots, table) / shots
        values, plus, minus = self._parts(table @ self.signs)

        def pullback(cotangents):
            return (np.matvec(plus - minus, cotangents) @ self.units / 2).reshape(angles.shape)

        return values, pullback

    def variance(self, angles, coefficients, errors, shots):
        """Of one shot's error × slope in each angle, where the output is `coefficients` · <Z>.

        That product is a row's share of a squared loss's gradient, and both factors are sampled.
        """
        table, outputs = np.asarray(self.distributions(angles)), self.signs @ coefficients
        means = table @ outputs
        _, plus, minus = self._parts(means)
        of_error, of_plus, of_minus = self._parts(table @ outputs**2 - means**2)
        of_error, of_slope = of_error[:, None], (of_plus + of_minus) / 4
        variance = (errors[:, None] ** 2 + of_error / shots) * of_slope
        variance += of_error * ((plus - minus) / 2) ** 2
        return (variance @ self.units).reshape(angles.shape)

    @staticmethod
    def _parts(stacked):
        """Those of the circuit itself, of its positive shifts and of its negative ones."""
        return stacked[:, 0], *np.split(stacked[:, 1:], 2, axis=1)


def shift_peers(n_layers, n_wires):
    return {
        name: StackedShifts(make(ansatz.reuploading_gates), n_layers, n_wires)
        for name, make in ansatz.JAX_PROBABILITIES.items()
    }


def uploaded(x, weight, bias, phase, xp=np):
    """The angles that `ReuploadingLayer` makes of its features."""
    turns = xp.tensordot(x, weight, (1, 2)) + bias
    return xp.stack([turns, xp.broadcast_to(phase, turns.shape)], -1)


def by_weight(x, by_angle):
    """The pullback of `uploaded` to its weight."""
    return np.tensordot(by_angle[..., 0], x, (0, 0))
