"""Training a feature map's θ so that its kernel suits the targets."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from qdiff._adam import Adam
from qdiff._arrays import Floats
from qdiff.kernels._base import BaseKernel
from qdiff.kernels._map import check_differentiable

_SPSA_STEP = 0.1
_BETAS = (0.7, 0.99)

Evaluation = tuple[str, float, Floats]
"""A digest of the circuits at one θ, and the loss and its gradient there."""


@dataclass
class AlignmentLoss:
    """The loss as a function of θ, with a Gaussian prior of precision ``rigidity`` at ``start``.

    Every evaluation has a seed of its own and is added to ``results``. A run that is started
    again replays those whose circuits have the same ``digest``, and so retraces any optimiser's
    path at no cost.
    """

    kernel: BaseKernel
    X: Floats
    matrix_loss: Callable[[Floats], tuple[float, Floats]]
    start: Floats
    rigidity: float
    gradient: str
    seed: int
    results: list[Evaluation]
    digest: Callable[[Floats], str]
    after_evaluation: Callable[[], None]

    def __post_init__(self) -> None:
        self._rng, self._count = np.random.default_rng(self.seed), 0

    def value(self, theta: Floats) -> float:
        return self._evaluate(theta, with_gradient=False)[0]

    def value_and_gradient(self, theta: Floats) -> tuple[float, Floats]:
        if self.gradient != "spsa":
            return self._evaluate(theta, with_gradient=True)
        step = _SPSA_STEP * self._rng.choice([-1.0, 1.0], theta.shape)
        above, below = self.value(theta + step), self.value(theta - step)
        return (above + below) / 2, (above - below) / (2 * step)

    def _evaluate(self, theta: Floats, with_gradient: bool) -> tuple[float, Floats]:
        digest, done = self.digest(theta), self._count
        if done == len(self.results) or self.results[done][0] != digest:
            self.results[done:] = [(digest, *self._compute(theta, with_gradient))]
            self.after_evaluation()
        self._count += 1
        _, value, gradient = self.results[done]
        return value, gradient

    def _compute(self, theta: Floats, with_gradient: bool) -> tuple[float, Floats]:
        kernel = copy(self.kernel)
        kernel.random_state = np.random.default_rng([self.seed, self._count])
        value, cotangent = self.matrix_loss(np.asarray(kernel(self.X, theta=theta), dtype=float))
        shift = theta - self.start
        value += self.rigidity * float((shift**2).sum()) / 2
        if not with_gradient:
            return value, np.empty(0)
        if self.gradient == "parameter-shift":
            kernel = kernel._by_parameter_shift()
        # The dual loss depends on the entries among support vectors alone.
        (rows,) = np.nonzero(cotangent.any(axis=1) | kernel.couples_rows)
        gradient = _backward(kernel, self.X[rows], theta, cotangent[np.ix_(rows, rows)])
        return value, gradient + self.rigidity * shift


def choose_gradient(asked: str, kernel: BaseKernel, X: Floats, theta: Floats) -> str:
    """The method for "auto", or else the one that is ``asked`` for, if it can be had."""
    exact = kernel._has_exact_gradient()
    if asked == "exact" and not exact:
        raise ValueError(
            "gradient='exact' needs shots=None, and a simulator such as qdiff.batch or "
            "default.qubit. Use 'parameter-shift' or 'spsa'."
        )
    if asked == "spsa" or (asked == "auto" and not exact):
        return "spsa"
    import torch

    with torch.inference_mode(False), torch.enable_grad():
        tracked = torch.tensor(theta, dtype=torch.float64, requires_grad=True)
        if asked == "auto":
            return "exact" if kernel.feature_map.is_differentiable(X, tracked) else "spsa"
        check_differentiable(kernel.feature_map, X, tracked)
    return asked


def _backward(kernel: BaseKernel, X: Floats, theta: Floats, cotangent: Floats) -> Floats:
    """Σ cotangentᵢⱼ ∂Kᵢⱼ/∂θ."""
    import torch

    with torch.inference_mode(False), torch.enable_grad():
        tracked = torch.tensor(theta, dtype=torch.float64, requires_grad=True)
        gram = torch.as_tensor(kernel._evaluate(X, None, tracked, kernel.count_wires(X.shape[1])))
        if not gram.requires_grad:
            return np.zeros_like(theta)
        # Given a cotangent as grad_outputs, torch would import SymPy to compare the shapes.
        weighted = (gram * torch.as_tensor(cotangent).to(gram)).sum()
        return torch.autograd.grad(weighted, tracked)[0].numpy()


def align(
    loss: AlignmentLoss, n_starts: int, max_iter: int, learning_rate: float
) -> tuple[Floats, list[float]]:
    """Return the trained θ, and the loss at the start, at the best of the starts and at each step.

    Exact losses go to L-BFGS. Sampled ones would break its line search, and go to Adam.
    """
    starts = [loss.start, *loss.kernel.feature_map.other_starts(loss.start, n_starts - 1)]
    values = [loss.value(start) for start in starts]
    theta = np.array(starts[np.argmin(values)])
    curve = [values[0], min(values)] if len(starts) > 1 else values
    if loss.kernel.shots is None and loss.gradient != "spsa":
        return _lbfgs(loss, theta, max_iter, curve), curve
    adam = Adam.start(theta, _BETAS, epsilon=1e-12)
    for step in range(max_iter):
        value, gradient = loss.value_and_gradient(theta)
        curve.append(value)
        # A rate that falls to zero averages the noise out of the last steps.
        adam.step(theta, gradient, learning_rate * (1 - step / max_iter))
    return theta, curve


def _lbfgs(loss: AlignmentLoss, theta: Floats, max_iter: int, curve: list[float]) -> Floats:
    # The first step has length 1, which in radians would jump over a narrow optimum.
    unit = 0.2

    def evaluate(point: Floats) -> tuple[float, Floats]:
        value, gradient = loss.value_and_gradient(unit * point.reshape(theta.shape))
        return value, unit * np.ravel(gradient)

    def record(intermediate_result: OptimizeResult) -> None:
        curve.append(float(intermediate_result.fun))

    options = {"maxiter": max_iter, "maxls": 8, "ftol": 1e-4}
    start = theta.ravel() / unit
    result = minimize(
        evaluate, start, jac=True, method="L-BFGS-B", callback=record, options=options
    )
    return unit * result.x.reshape(theta.shape)
