"""Traced arithmetic against NumPy and torch, and its pullback against finite differences."""

from functools import partial

import autoray
import numpy as np
import pennylane as qml
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from qdiff.circuits.torch_bridge import Torch
from qdiff.circuits.tracer import (
    Formula,
    Graph,
    TracedArray,
    UntraceableError,
    keeping_stand_ins_whole,
    numbers_of,
)

M = np.arange(12.0).reshape(3, 4) / 7
UNARY = """
    abs sqrt exp expm1 exp2 log log1p log2 log10 sin cos tan sinh cosh tanh arcsin arccos arctan
    arcsinh arctanh square negative reciprocal floor ceil sign deg2rad real conj
""".split()  # noqa: SIM905
BINARY = "add subtract multiply divide power mod arctan2 hypot maximum minimum".split()  # noqa: SIM905


def assigned(a, b):
    result = a * 1
    result[0] = b
    result[:, 1] += a[:, 0] * 2
    return result


def assigned_to_copies(a, b):
    for copy in a.astype(float), +a, np.conj(a), qml.math.array(a, like=a):
        copy[0] = b
    return a * b


# Of a with shape (2, 3), and b with shape (3,).
IN_NUMPY = {
    **{name: lambda a, b, name=name: getattr(np, name)(a) for name in UNARY},
    **{name: getattr(np, name) for name in BINARY},
    "arccosh": lambda a, b: np.arccosh(1 + a),
    "operators": lambda a, b: (2 - a) ** 2 / (1 + b) * -a % 0.7 + 3**b,
    "indices": lambda a, b: a[::-1, [0, 0, 2]] + b[None, b.shape[0] - 1] + a.T[..., 0],
    "moves": lambda a, b: np.roll(np.concatenate([a, np.tile(b, (2, 1)), M[:1, :3]]), 1, 0),
    "lists": lambda a, b: np.array([b[0] * b[1], 0.5, a[1, 2]]) * np.sin(np.array([*b])),
    "splits": lambda a, b: sum(np.split(a, 3, 1)) + np.stack([*b]).reshape(1, 3),
    "sums": lambda a, b: a.sum() * a.mean(0) + np.sum(a, -1, keepdims=True) + np.cumsum(a, 1),
    "extremes": lambda a, b: (
        np.max(a, 0) * a.min() * (a // 0.25) + np.prod(a, 1)[:, None] + np.linalg.norm(b)
    ),
    "products": lambda a, b: (a @ M).T @ a @ b + b @ M + np.dot(M.T, b) + np.outer(b, M[0])[1],
    "contractions": lambda a, b: np.einsum("...j,jk,j", a, M, b) + np.tensordot(a, M, 1),
    "choices": lambda a, b: np.where((a > b) & ~(a <= 0.3), a**2, b) + np.clip(a, 0.3, 0.6),
    "assignment": assigned,
    "copies": assigned_to_copies,
    "whole division": lambda a, b: a * ((0 * b + 1) // 0.1) + (a - 3) // b,
    "several arrays": lambda a, b: np.concatenate(np.atleast_2d(a, b, np.arange(3))),
    "booleans": lambda a, b: a * ((a > b).astype(float) + (a > 0.3) + ((a < 0.2) | (a != b))),
    "qml.math": lambda a, b: qml.math.stack([qml.math.sin(b), qml.math.cast(a[0], float) * b]),
    "qml.numpy": lambda a, b: (
        qml.numpy.array([b[0], 0.5]) @ qml.numpy.exp(a) + qml.numpy.array(2.0) * b
    ),
}
IN_TORCH = {
    "functions": lambda a, b: torch.atan(a) * torch.sigmoid(b) + torch.relu(a - b) + a.sin().pow(2),
    "axes": lambda a, b: torch.cat([a, b.unsqueeze(0)], dim=0).sum(dim=1, keepdim=True),
    "constants": lambda a, b: torch.tensor(M).T @ b - torch.tensor(M[0]) / torch.stack([b[0]] * 4),
    "where": lambda a, b: a.where(a > b, 2 * b) + torch.tensor(M[0, :3]).where(a < 0.5, a),
    "detach": lambda a, b: a.detach() * torch.clamp(b, min=0.4) + qml.math.detach(b) * a,
}


def traced(function, *shapes, trainable=True):
    graph = Graph(None)
    with keeping_stand_ins_whole():
        result = function(*(TracedArray.of(graph, graph.input(s, trainable)) for s in shapes))
    return Formula(graph, [numbers_of(result, graph)])


def value_and_gradients(formula, inputs):
    """The gradients are those of a weighted sum."""
    registers, (output,) = formula.forward(inputs), formula.outputs
    value, gradients = output.take(registers), np.zeros(len(registers))
    output.add(weights(value), gradients)
    formula.backward(registers, gradients)
    return value, [gradients[block].reshape(shape) for block, shape in formula.inputs]


def weights(value):
    return np.cos(np.arange(np.prod(value.shape))).reshape(value.shape)


def in_torch(function, inputs):
    tensors = [torch.tensor(array, requires_grad=True) for array in inputs]
    value = function(*tensors)
    loss = (value * torch.tensor(weights(value))).sum() + 0 * sum(t.sum() for t in tensors)
    return value.detach().numpy(), torch.autograd.grad(loss, tensors)


def assert_same(actual, expected):
    for ours, theirs in zip([actual[0], *actual[1]], [expected[0], *expected[1]], strict=True):
        assert_allclose(ours, theirs, atol=1e-12)


@pytest.fixture
def inputs():
    rng = np.random.default_rng(0)
    return [rng.uniform(0.1, 0.9, (2, 3)), rng.uniform(0.1, 0.9, 3)]


@pytest.mark.parametrize("trainable", [False, True])
@pytest.mark.parametrize("name", IN_NUMPY)
def test_values_are_numpy_s(name, trainable, inputs):
    formula = traced(IN_NUMPY[name], (2, 3), (3,), trainable=trainable)
    value = formula.outputs[0].take(formula.forward(inputs))
    assert_allclose(value, np.asarray(IN_NUMPY[name](*inputs)), atol=1e-14, strict=True)


@pytest.mark.parametrize("name", IN_NUMPY)
def test_the_pullback_is_the_derivative_and_a_framework_s_replay_agrees(name, inputs):
    function, formula = IN_NUMPY[name], traced(IN_NUMPY[name], (2, 3), (3,))
    value, gradients = value_and_gradients(formula, inputs)
    steps = [np.sin(np.arange(a.size) + a.ndim).reshape(a.shape) * 1e-6 for a in inputs]
    up, down = (function(*(a + s * h for a, h in zip(inputs, steps, strict=True))) for s in (1, -1))
    slope = sum((gradient * step).sum() for gradient, step in zip(gradients, steps, strict=True))
    assert slope == pytest.approx(float(((up - down) / 2 * weights(value)).sum()), abs=1e-12)
    replayed = in_torch(lambda *tensors: formula.replay(tensors, Torch("cpu"))[0], inputs)
    assert_same(replayed, (value, gradients))


@pytest.mark.parametrize("name", IN_TORCH)
def test_torch_s_functions(name, inputs):
    formula, expected = traced(IN_TORCH[name], (2, 3), (3,)), in_torch(IN_TORCH[name], inputs)
    assert_same(value_and_gradients(formula, inputs), expected)
    assert_same(in_torch(lambda *t: formula.replay(t, Torch("cpu"))[0], inputs), expected)


STEPS = [
    lambda a, b: a + b,
    lambda a, b: a * b,
    lambda a, b: qml.math.sin(a) - 0.5 * b,
    lambda a, b: a / (2 + qml.math.cos(b)),
    lambda a, b: a[[2, 0, 0]] * b.sum(),
]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(), st.integers()), max_size=10))
def test_joining_like_steps_changes_no_program(program):
    def function(a, b):
        values = [a[0], a[1], b]
        for step, first, second in program:
            values.append(step(values[first % len(values)], values[second % len(values)]))
        return qml.math.stack(values[::2])

    inputs = [M[:2, :3] / 2, M[2, :3] / 2]
    ours = value_and_gradients(traced(function, (2, 3), (3,)), inputs)
    assert_same(ours, in_torch(function, inputs))


def test_gates_that_each_compute_their_angle_cost_three_steps_in_all():
    def angles(x, w, b):
        return [x @ w[layer, k] + b[layer, k] for layer in range(5) for k in range(20)]

    assert len(traced(angles, (8, 3), (5, 20, 3), (5, 20))._steps) == 3


def test_a_large_table_reads_its_shared_columns_once():
    def table(x, w):
        return qml.math.stack([x[:, 0], w[0] + 0 * x[:, 1], *[w[[1] * 500]] * 3, x[:, 0]], 1)

    inputs = [np.random.default_rng(0).normal(size=(500, 2)), np.array([0.3, 0.4])]
    formula, expected = traced(table, (500, 2), (2,)), in_torch(table, inputs)
    assert_same(value_and_gradients(formula, inputs), expected)
    assert_same(in_torch(lambda *t: formula.replay(t, Torch("cpu"))[0], inputs), expected)


@pytest.mark.parametrize(
    "function",
    [
        np.sort,
        np.fft.fft,
        lambda a: np.exp(a * 1j),
        lambda a: np.asarray(a, float),
        torch.max,
        lambda a: a.repeat(2),
        lambda a: (a > 0) + (a != 1)[::-1],
        lambda a: np.linalg.diagonal(np.tile(a, (3, 3, 1))),
    ],
    ids=["sort", "fft", "complex", "cast", "torch.max", "repeat", "booleans", "namesake"],
)
def test_what_has_no_rule_is_refused(function):
    with pytest.raises((UntraceableError, AttributeError)):
        traced(function, (3,))


def test_a_huge_product_is_refused_before_it_takes_memory():
    with pytest.raises(UntraceableError, match="numbers to compute"):
        traced(lambda a: a @ a, (1000, 1000))


def test_pennylane_takes_a_trainable_stand_in_for_autograd_s():
    """What `qdiff.circuits.tracer._dispatch` relies on."""
    graph = Graph(None)
    data, weights = (TracedArray.of(graph, graph.input((3,), flag)) for flag in (False, True))
    assert qml.math.requires_grad(weights) and not qml.math.requires_grad(data)
    with keeping_stand_ins_whole():
        assert isinstance(qml.math.stack([weights, data]), TracedArray)


def test_autoray_is_left_as_it_was_outside_a_trace():
    with pytest.raises(UntraceableError):
        traced(np.sort, (3,))
    for name in "array", "concatenate", "hstack", "stack", "vstack":
        assert not isinstance(autoray.get_lib_fn("autograd", name), partial)
