"""JAX as the caller of plain and of jitted QNodes, against torch's backprop on default.qubit."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
import torch
from jax.interpreters import mlir
from numpy.testing import assert_allclose

import qdiff
from tests.marks import slow

RNG = np.random.default_rng(0)
W, X = RNG.normal(size=(1, 2, 3)), RNG.normal(size=(3, 2))
WRAPPERS = {"plain": lambda qnode: qnode, "jit": qdiff.jit}


@pytest.fixture(autouse=True)
def double_precision():
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


def circuit(w, x):
    qml.AngleEmbedding(x, [0, 1])
    qml.StronglyEntanglingLayers(w, [0, 1])
    qml.CRY(qml.math.sin(x[..., 0]) * w[0, 0, 0], [0, 1])
    return qml.var(qml.Z(1) + 0.5 * qml.X(0))


def make(function=circuit, device="qdiff.batch", **options):
    return qml.QNode(function, qml.device(device, seed=0), **options)


# Each takes a library of transforms, its `jit`, and the function.
COMPOSITIONS = {
    "grad": lambda t, jit, u: t.grad(lambda w, x: (u(w, x) ** 2).sum(), 1),
    "jit(grad)": lambda t, jit, u: jit(t.grad(lambda w, x: (u(w, x) ** 2).sum(), 1)),
    "grad(jit(vmap))": lambda t, jit, u: t.grad(lambda w, x: jit(t.vmap(u, (None, 0)))(w, x).sum()),
    "jit(vmap(grad))": lambda t, jit, u: jit(t.vmap(t.grad(u), (None, 0))),
    "jit(jacrev)": lambda t, jit, u: jit(t.jacrev(u)),
    "jit(jacfwd)": lambda t, jit, u: jit(t.jacfwd(u, 1)),
    "second: hessian": lambda t, jit, u: jit(t.vmap(t.hessian(u, 1), (None, 0))),
    "second: loss on a slope": lambda t, jit, u: jit(
        t.grad(lambda w, x: (t.vmap(t.grad(u, 1), (None, 0))(w, x) ** 2).sum())
    ),
}


@pytest.mark.parametrize(
    ("name", "wrapper", "method"),
    [
        *((name, "jit", "best") for name in COMPOSITIONS),
        *(
            (name, "plain", method) if name == "jit(grad)" else slow(name, "plain", method)
            for name in COMPOSITIONS
            for method in ("adjoint", "parameter-shift")
        ),
    ],
)
def test_compositions(name, wrapper, method):
    ours = WRAPPERS[wrapper](make(diff_method=method, max_diff=1 + name.startswith("second")))
    result = COMPOSITIONS[name](jax, jax.jit, ours)(jnp.array(W), jnp.array(X))
    reference = COMPOSITIONS[name](torch.func, lambda f: f, make(device="default.qubit"))
    assert_allclose(result, reference(torch.tensor(W), torch.tensor(X)), atol=1e-11)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_single_precision_and_a_scan(wrapper):
    jax.config.update("jax_enable_x64", False)
    u = WRAPPERS[wrapper](make())
    _, values = jax.lax.scan(lambda w, x: (w, u(w, x)), jnp.array(W), jnp.array(X))
    assert values.dtype == jnp.float32
    assert_allclose(values, make(device="default.qubit")(W, X), atol=1e-5)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_states_in_and_out_and_a_function_of_jax_s_own(wrapper):
    def embedded(x):
        qml.AmplitudeEmbedding(jnp.exp(1j * x) * x, 0, normalize=True)
        qml.RX(jnp.sin(x[0]), 0)
        return qml.state()

    def gradient(qnode):
        return jax.jit(jax.grad(lambda x: (qnode(x) @ jnp.array([1 + 2j, 0.5j])).real))(X[0])

    expected = gradient(make(embedded, "default.qubit"))
    assert_allclose(gradient(WRAPPERS[wrapper](make(embedded))), expected, atol=1e-12)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_compiled_code_draws_new_shots_and_runs_each_circuit_once(wrapper):
    qnode = make(lambda x: [qml.RY(x, 0), qml.expval(qml.Z(0))][1], shots=2000)
    u = WRAPPERS[wrapper](qnode)
    step = jax.jit(jax.value_and_grad(lambda x: u(x).sum()))
    with qml.Tracker(qnode.device) as tracker:
        first, second = (np.array(step(X[:, 0])[1]) for _ in range(2))
    assert tracker.totals["executions"] == 2 * 3 * len(X)
    assert not np.array_equal(first, second)
    assert_allclose(first, -np.sin(X[:, 0]), atol=0.07)


def test_among_several_devices_it_is_called_back_through_jax_s_own_function(monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: 2)
    assert_allclose(jax.jit(make())(W, X), make(device="default.qubit")(W, X), atol=1e-12)


def test_samples_and_matrices_take_pennylane_s_bridge():
    sampler = make(lambda x: [qml.RY(x, 0), qml.sample(wires=0)][1], shots=4)
    assert_allclose(jax.jit(sampler)(np.pi), np.ones((4, 1)))
    turn = make(lambda matrix: [qml.QubitUnitary(matrix, 0), qml.expval(qml.Z(0))][1])
    assert jax.jit(turn)(qml.RX.compute_matrix(0.4)) == pytest.approx(np.cos(0.4))


def test_a_second_derivative_needs_max_diff_and_a_branch_is_an_error():
    with pytest.raises(ValueError, match="max_diff=2"):
        jax.hessian(make(), 1)(W, X[0])
    branch = make(lambda x: [qml.RX(x if x > 0 else -x, 0), qml.expval(qml.Z(0))][1])
    with pytest.raises(TypeError, match="a branch"):
        qdiff.jit(branch)(jnp.array(0.1))


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_like_calls_in_one_compiled_function_each_draw_their_own_shots(wrapper):
    u = WRAPPERS[wrapper](make(lambda x: [qml.RY(x, 0), qml.expval(qml.Z(0))][1], shots=10**6))

    def repeated(function, x):
        return jax.lax.scan(lambda carry, _: (carry, function(x)), 0, length=3)[1]

    in_a_row = jax.jit(lambda x: jnp.stack([u(x), u(x), u(x)]))(1.0)
    in_loops = jax.jit(lambda x: [repeated(u, x), repeated(jax.grad(u), x)])(1.0)
    assert [len(np.unique(values)) for values in (in_a_row, *in_loops)] == [3, 3, 3]


def test_an_augmented_assignment_means_what_it_does_in_the_caller_s_framework():
    def accumulating(x):
        angles = 1.5 * x
        for _ in range(2):
            qml.AngleEmbedding(angles, [0, 1])
            angles += x  # NumPy changes the first embedding too, and the others do not
        return qml.expval(qml.Z(0))

    fast, plain = qdiff.jit(make(accumulating)), make(accumulating, "default.qubit")
    for x in X[0], jnp.array(X[0]):
        assert_allclose(fast(x), plain(x), atol=1e-12)
    x = qml.numpy.array(X[0])
    assert_allclose(qml.grad(fast)(x), qml.grad(plain)(x), atol=1e-12)


def test_jax_s_callback_takes_the_arguments_that_we_give_it():
    """`qdiff.circuits.jax_bridge._lower` calls it, and JAX makes no promise about it."""
    names = list(inspect.signature(mlir.emit_python_callback).parameters)
    assert names[:6] == ["ctx", "callback", "token", "operands", "operand_avals", "result_avals"]
    assert {"has_side_effect", "returns_token"} <= set(names)
