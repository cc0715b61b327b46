"""How far outputs are from their targets, with the gradient of that."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import torch

from qdiff._arrays import Array, like, namespace

Loss = Callable[[Array, Array, "Array | None"], tuple[float, Array]]
"""From outputs, targets and any rows' weights to the mean loss, and its gradient in the outputs."""

RowLoss = Callable[[Array, Array], tuple[Array, Array]]
"""From outputs and targets to the loss of each row or entry, and the gradient of their mean."""


def squared_error(outputs: Array, targets: Array) -> tuple[Array, Array]:
    errors = outputs - targets
    return errors * errors, errors * (2 / math.prod(errors.shape))


def absolute_error(outputs: Array, targets: Array) -> tuple[Array, Array]:
    errors, xp = outputs - targets, namespace(outputs)
    return xp.abs(errors), xp.sign(errors) / math.prod(errors.shape)


def huber(outputs: Array, targets: Array) -> tuple[Array, Array]:
    """Half the squared error up to 1, and linear beyond."""
    errors = outputs - targets
    bounded = namespace(errors).clip(errors, -1, 1)
    return bounded * (errors - bounded / 2), bounded / math.prod(errors.shape)


def cross_entropy(outputs: Array, labels: Array) -> tuple[Array, Array]:
    """Of the outputs' softmax, for labels that count from 0."""
    logits, chosen = _log_softmax(outputs), _at(labels)
    errors = namespace(outputs).exp(logits)
    errors[chosen] -= 1
    return 0 - logits[chosen], errors / len(labels)


def hinge(outputs: Array, labels: Array) -> tuple[Array, Array]:
    """How far each other class comes within 1 of the true one, summed (Weston and Watkins)."""
    xp, chosen = namespace(outputs), _at(labels)
    margins = xp.clip(outputs - outputs[chosen][:, None] + 1, 0, None)
    margins[chosen] = 0
    slopes = xp.sign(margins)
    slopes[chosen] = -slopes.sum(1)
    return margins.sum(1), slopes / len(labels)


def brier(outputs: Array, labels: Array) -> tuple[Array, Array]:
    """The squared distance of the softmax from the true class."""
    chances = namespace(outputs).exp(_log_softmax(outputs))
    errors = chances + 0
    errors[_at(labels)] -= 1
    slopes = chances * (errors - (chances * errors).sum(1)[:, None])
    return (errors * errors).sum(1), slopes * (2 / len(labels))


REGRESSION = {"squared_error": squared_error, "absolute_error": absolute_error, "huber": huber}
CLASSIFICATION = {"log_loss": cross_entropy, "hinge": hinge, "squared_error": brier}


def resolve_loss(loss: object, known: Mapping[str, RowLoss]) -> Loss:
    """The loss that the estimators' ``loss`` asks for. "auto" is the first of the ``known``."""
    if callable(loss):
        return partial(_in_torch, loss)
    if not isinstance(loss, str) or loss not in ("auto", *known):
        raise ValueError(
            f"loss must be one of {', '.join(map(repr, known))}, or a function of torch tensors "
            f"(outputs, targets); got {loss!r}."
        )
    return partial(_mean, known[next(iter(known)) if loss == "auto" else loss])


def fisher_roots(outputs: Array, are_logits: bool) -> list[Array]:
    """Tables whose outer products sum, in each row, to the Fisher information in its outputs."""
    xp, n_outputs = namespace(outputs), outputs.shape[1]
    units = xp.eye(n_outputs, dtype=outputs.dtype, device=outputs.device)
    if not are_logits:  # of the normal distribution whose log-likelihood is the squared error
        return [0 * outputs + unit * math.sqrt(2 / n_outputs) for unit in units]
    chances = xp.exp(_log_softmax(outputs))
    if n_outputs == 2:
        return [(chances[:, :1] * chances[:, 1:]) ** 0.5 * (units[1] - units[0])]
    return [chances[:, k, None] ** 0.5 * (unit - chances) for k, unit in enumerate(units)]


def _mean(
    row_loss: RowLoss, outputs: Array, targets: Array, weights: Array | None
) -> tuple[float, Array]:
    losses, gradient = row_loss(outputs, targets)
    if weights is None:
        return float(losses.mean()), gradient
    return float((losses.T * weights).mean()), gradient * weights[:, None]


def _in_torch(
    function: Callable[..., torch.Tensor], outputs: Array, targets: Array, weights: Array | None
) -> tuple[float, Array]:
    with torch.inference_mode(False), torch.enable_grad():
        tracked = torch.as_tensor(outputs).clone().requires_grad_()
        losses = function(tracked, torch.as_tensor(targets).clone())
        if not (isinstance(losses, torch.Tensor) and losses.requires_grad):
            raise ValueError(
                "loss must compute a tensor from its first argument, with torch's functions, so "
                f"that it has a gradient; it returned a {type(losses).__name__} without one."
            )
        if weights is not None:
            if losses.shape[:1] != weights.shape:
                raise ValueError(
                    "loss must return a value for each row (in torch, reduction='none') for rows "
                    "to be weighted."
                )
            losses = losses.reshape(len(weights), -1) * torch.as_tensor(weights)[:, None]
        (gradient,) = torch.autograd.grad(mean := losses.mean(), tracked)
    if not (mean.isfinite() and gradient.isfinite().all()):
        raise ValueError(
            "loss or its gradient is NaN or infinite. Check it for log(0) and the like."
        )
    return mean.item(), like(gradient, outputs)


def _log_softmax(outputs: Array) -> Array:
    xp = namespace(outputs)
    logits = outputs - xp.amax(outputs, 1)[:, None]
    return logits - xp.log(xp.exp(logits).sum(1))[:, None]


def _at(labels: Array) -> tuple[Array, Array]:
    """The index of each row's true class."""
    return namespace(labels).arange(len(labels), device=labels.device), labels
