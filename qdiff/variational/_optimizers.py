"""The optimisers. Each takes one step at a time, and keeps all that it knows in the state."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

import numpy as np
import torch

from qdiff._arrays import Array, Floats, like, namespace, to_numpy
from qdiff.variational._objective import Evaluation
from qdiff.variational._state import TrainingState

_PENALTY_RAMP_STEPS = 30


class Optimizer:
    """Adam, which the others build on. ``rates`` has one for each weight, 0 where it is fixed."""

    default_rate: ClassVar[float] = 0.02
    needs_gradient: ClassVar[bool] = True
    needs_row_gradients: ClassVar[bool] = False
    searches_line = False
    """Whether a step compares losses, which must then be exact and over all rows."""
    next_evaluation: Evaluation | None = None
    """That of the weights after the last step, if the step has made it."""

    def __init__(self, state: TrainingState, rates: Array) -> None:
        self.state, self.rates = state, rates
        self._is_free = like(to_numpy(rates) > 0, rates)

    def step(self, evaluation: Evaluation) -> bool:
        """Move the weights that were evaluated. False says that no step lowers the loss."""
        self.state.adam.step(self.state.weights, self._gradient(evaluation), self.rates)
        return True

    def _gradient(self, evaluation: Evaluation) -> Array:
        return evaluation.gradient(self._penalty_share)

    @property
    def _penalty_share(self) -> float:
        # At full strength at once, it would flatten w before the readout has a use for it.
        return min(1, (self.state.steps + 1) / _PENALTY_RAMP_STEPS)


class SPSA(Optimizer):
    """Adam on gradients by simultaneous perturbation."""

    needs_gradient = False

    def _gradient(self, evaluation: Evaluation) -> Array:
        rng = np.random.default_rng([self.state.seed, 2, self.state.steps])
        return evaluation.spsa_gradient(self._penalty_share, rng)


class NaturalGradient(Optimizer):
    """The gradient under the damped Fisher information of the predictions (Amari, 1998)."""

    default_rate, needs_row_gradients = 0.2, True
    _DAMPING = 0.1

    def step(self, evaluation: Evaluation) -> bool:
        free = self._is_free
        gradient, root = self._gradient(evaluation) * free, evaluation.fisher_root() * free
        xp, size = namespace(root), min(root.shape)
        damping = self._DAMPING * xp.eye(size, dtype=root.dtype, device=root.device)
        if size == len(gradient):
            direction = xp.linalg.solve(root.T @ root + damping, gradient)
        else:  # by Woodbury's identity, a system no larger than the batch
            within = root.T @ xp.linalg.solve(root @ root.T + damping, root @ gradient)
            direction = (gradient - within) / self._DAMPING
        self.state.weights -= direction * namespace(root).amax(self.rates)
        return True


class LBFGS(Optimizer):
    """Limited-memory BFGS with backtracking (Nocedal and Wright, algorithms 7.4 and 3.1).

    SciPy's cannot stop at a step and go on from a checkpoint.
    """

    searches_line = True
    _PAIRS, _MOST_HALVINGS, _ARMIJO = 10, 20, 1e-4

    def step(self, evaluation: Evaluation) -> bool:
        weights, memory = self.state.weights, self.state.memory
        here = to_numpy(weights).copy()
        gradient = to_numpy(evaluation.gradient(1) * self._is_free)
        pairs = memory.get("pairs", [])
        if "last" in memory:
            move, change = here - memory["last"][0], gradient - memory["last"][1]
            if move @ change > 1e-10 * (change @ change):  # else the curvature would be negative
                pairs = [*pairs[1 - self._PAIRS :], (move, change)]
        memory.update(pairs=pairs, last=(here, gradient))

        direction, value = -_inverse_hessian_times(gradient, pairs), evaluation.penalised()
        for _ in range(self._MOST_HALVINGS):
            there = like(here + direction, weights)
            trial = evaluation.at(there)
            if trial.penalised() < value + self._ARMIJO * (gradient @ direction):
                weights[:], self.next_evaluation = there, trial
                return True
            direction /= 2
        # The next step is steepest descent, unless this one was.
        del memory["pairs"], memory["last"]
        return bool(pairs)


def _inverse_hessian_times(gradient: Floats, pairs: list[tuple[Floats, Floats]]) -> Floats:
    if not pairs:
        return gradient / max(1, float(np.linalg.norm(gradient)))
    result, shares = gradient.copy(), []
    curvatures = [move @ change for move, change in pairs]
    for (move, change), curvature in zip(pairs[::-1], curvatures[::-1], strict=True):
        shares.append(move @ result / curvature)
        result -= shares[-1] * change
    result *= curvatures[-1] / (pairs[-1][1] @ pairs[-1][1])
    for (move, change), curvature in zip(pairs, curvatures, strict=True):
        result += (shares.pop() - change @ result / curvature) * move
    return result


class TorchOptimizer(Optimizer):
    """One of torch's, on the flat vector of weights."""

    def __init__(
        self, make: Callable[..., torch.optim.Optimizer], state: TrainingState, rates: Array
    ) -> None:
        super().__init__(state, rates)
        self._flat = torch.tensor(to_numpy(state.weights), requires_grad=True)
        takes_rate = isinstance(make, type) or (
            isinstance(make, partial) and "lr" not in make.keywords
        )
        options = {"lr": float(to_numpy(rates).max())} if takes_rate else {}
        self._inner = make([self._flat], **options)
        if not isinstance(self._inner, torch.optim.Optimizer):
            raise TypeError(f"optimizer must return a torch optimiser; got {self._inner!r}.")
        self._name = type(self._inner).__name__
        if self._name in state.memory:
            self._inner.state[self._flat] = state.memory[self._name]

    def step(self, evaluation: Evaluation) -> bool:
        weights, start = self.state.weights, self._flat.detach().clone()

        def closure() -> float:
            is_start = torch.equal(self._flat, start)
            here = evaluation if is_start else evaluation.at(like(self._flat.detach(), weights))
            self._flat.grad = torch.tensor(to_numpy(self._gradient(here) * self._is_free))
            return here.penalised()

        self._inner.step(closure)
        free = self._is_free  # a decay of the weights would move the fixed ones too
        weights[free] = like(self._flat.detach(), weights)[free]
        self._flat.detach()[:] = torch.as_tensor(weights)
        self.state.memory[self._name] = self._inner.state[self._flat]
        return True


OPTIMIZERS = {"adam": Optimizer, "lbfgs": LBFGS, "spsa": SPSA, "natural": NaturalGradient}
_SPELLINGS = {"lbfgsb": "lbfgs", "naturalgradient": "natural"}


def resolve_optimizer(optimizer: object) -> tuple[type[Optimizer], Callable[..., Optimizer]]:
    """The class that the estimators' ``optimizer`` asks for, and what makes one."""
    if isinstance(optimizer, str):
        name = "".join(filter(str.isalpha, optimizer.lower()))
        if kind := OPTIMIZERS.get(_SPELLINGS.get(name, name)):
            return kind, kind
        found = vars(torch.optim).get(optimizer.removeprefix("torch.optim."))
        optimizer = found if isinstance(found, type) else optimizer
    if not callable(optimizer):
        raise ValueError(
            f"optimizer must be one of {', '.join(map(repr, OPTIMIZERS))}, a class of torch.optim "
            f"or its name, or a function that makes one from parameters; got {optimizer!r}."
        )
    return TorchOptimizer, partial(TorchOptimizer, optimizer)
