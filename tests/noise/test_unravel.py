import numpy as np
import pennylane as qml
import pytest
import qutip
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm
from scipy.sparse.linalg import expm_multiply

from qdiff import Noise, unravel
from qdiff.engine import threads
from qdiff.noise import Unraveling
from qdiff.noise.simulation._exponential import WireSteps
from tests.marks import slow

LOWER = np.array([[0, 1], [0, 0]])
X, Y, Z = (op.compute_matrix() for op in (qml.X, qml.Y, qml.Z))
H = 0.9 * qml.X(0) + 0.4 * qml.Y(1) + 0.7 * qml.Z(0) @ qml.Z(1)
ALL = Noise(depolarizing=0.05, damping=0.3, dephasing=0.1)
COLLECTIVE = 0.5 * (np.kron(LOWER, np.eye(2)) + np.kron(np.eye(2), 0.5 * LOWER))


def on(wire, matrix):
    return np.kron(matrix, np.eye(2)) if wire == 0 else np.kron(np.eye(2), matrix)


def both(rate, *matrices):
    return [np.sqrt(rate) * on(wire, matrix) for wire in (0, 1) for matrix in matrices]


def random_states(rows, n_wires, seed=0):
    states = np.random.default_rng(seed).normal(size=(rows, 2**n_wires, 2)) @ [1, 1j]
    return states / np.linalg.norm(states, axis=1, keepdims=True)


def mean_and_error(states):
    products = states[:, :, None] * states[:, None].conj()
    return products.mean(0), products.std(0) / np.sqrt(len(states))


def lindblad(state, hamiltonian, jumps):
    matrix = np.zeros((4, 4)) if hamiltonian is None else qml.matrix(hamiltonian, wire_order=[0, 1])
    jumps = [qutip.Qobj(jump) for jump in jumps]
    return qutip.mesolve(qutip.Qobj(matrix), qutip.Qobj(state), [0, 1], jumps).states[-1].full()


@pytest.mark.parametrize(
    ("noise", "jumps", "hamiltonian"),
    [
        (Noise(depolarizing=0.1), both(0.1, X, Y, Z), None),
        (Noise(depolarizing={"X": 0.3, "Y": [0.1, 0]}), [*both(0.3, X), on(0, Y) * 0.1**0.5], None),
        (Noise(damping=[0.6, 0.2]), [on(0, LOWER) * 0.6**0.5, on(1, LOWER) * 0.2**0.5], None),
        (Noise(dephasing=0.3), both(0.3, Z), None),
        (Noise(jumps=[0.8 * qml.Projector([1], 1)]), [0.8 * on(1, np.diag([0, 1]))], H),
        slow(Noise(0, 0, 0.1, jumps=[(COLLECTIVE, [0, 1])]), [COLLECTIVE, *both(0.1, Z)], H),
        (ALL, both(0.05, X, Y, Z) + both(0.3, LOWER) + both(0.1, Z), H),
    ],
    ids=["depolarizing", "axes", "damping", "dephasing", "traced", "collective", "all"],
)
def test_mean_matches_qutip(noise, jumps, hamiltonian):
    state = random_states(1, 2)[0]
    final = unravel(np.tile(state, (20_000, 1)), noise, hamiltonian, steps=25, random_state=1)
    mean, error = mean_and_error(final)
    assert (abs(mean - lindblad(state, hamiltonian, jumps)) < 4 * error + 1e-5).all()
    assert abs(mean - lindblad(state, hamiltonian, [])).max() > 0.05


def test_t1_and_t2_decay():
    plus = np.full((40_000, 2), 0.5**0.5)
    noise = Noise.from_t1_t2(2.0, 1.5)
    times, states, _ = unravel(plus, noise, time=3, steps=20, paths=True, random_state=0)
    assert np.allclose((abs(states[..., 1]) ** 2).mean(0), np.exp(-times / 2.0) / 2, atol=1e-12)
    coherence = (states[..., 0] * states[..., 1].conj()).mean(0)
    assert np.allclose(coherence, np.exp(-times / 1.5) / 2, atol=0.006)


def test_mean_converges_in_first_order():
    """Gauss-Hermite quadrature gives a step's exact mean, with no Monte Carlo error."""
    noise = Noise(depolarizing={"X": 0.4}, damping=0.8)
    unraveling = Unraveling(noise, 1, 0.8 * qml.Y(0))
    nodes, weights = np.polynomial.hermite_e.hermegauss(12)
    grid = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2)
    weights = np.outer(weights, weights).ravel() / (2 * np.pi)
    jumps = [qutip.Qobj(0.4**0.5 * X), qutip.Qobj(0.8**0.5 * LOWER)]
    exact = qutip.liouvillian(qutip.Qobj(0.8 * Y), jumps).expm().full()

    def error(steps):
        columns = [
            unraveling.step(np.tile(basis, (len(grid), 1)), grid / steps**0.5, 1 / steps)
            for basis in np.eye(2, dtype=complex)
        ]
        maps = np.stack(columns, -1)
        channel = np.einsum("r,rac,rbd->abcd", weights, maps.conj(), maps).reshape(4, 4)
        return abs(np.linalg.matrix_power(channel, steps) - exact).max()

    orders = np.log2([error(steps) / error(2 * steps) for steps in (16, 32, 64)])
    assert np.allclose(orders, 1, atol=0.1)


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.integers(0, 2**31), st.floats(0.001, 0.1), st.booleans())
def test_step_is_the_matrix_exponential_and_can_be_undone(seed, dt, shared):
    rng = np.random.default_rng(seed)
    wires = [0, 1] if shared else [0]
    jump = rng.normal(size=(2 ** len(wires),) * 2 + (2,)) @ [0.5, 0.5j]
    full = jump if shared else on(0, jump)
    states, kicks = random_states(5, 2, seed), rng.normal(size=(5, 1)) * dt**0.5
    half = expm(-0.5j * dt * qml.matrix(H))
    drift = (full @ full - full.conj().T @ full) * dt / 2
    expected = [
        half @ expm(drift + 1j * full * kick) @ half @ state
        for state, kick in zip(states, kicks, strict=True)
    ]
    alone = Unraveling(Noise(jumps=[(jump, wires)]), 2, H)
    assert np.allclose(alone.step(states, kicks, dt), expected, rtol=0, atol=1e-12)

    mixed = Unraveling(Noise(0.1, 0.3, jumps=[(jump, wires)]), 2, H)
    kicks = rng.normal(size=(5, mixed.n_jumps)) * dt**0.5
    back = mixed.step(mixed.step(states, kicks, dt), -kicks, -dt)
    assert np.allclose(back, states, rtol=0, atol=1e-12)


@pytest.mark.parametrize(("n_wires", "tolerance"), [(3, 1e-12), slow(8, 1e-6)])
def test_without_noise_it_is_the_schroedinger_equation(n_wires, tolerance):
    chain = [0.7 * qml.Z(w) @ qml.Z(w + 1) + 0.5 * qml.X(w) for w in range(n_wires - 1)]
    hamiltonian = qml.sum(*chain, 0.3 * qml.Y(n_wires - 1) @ qml.X(0), 2.0 * qml.I(0))
    states = random_states(3, n_wires)
    exact = expm_multiply(-1.5j * hamiltonian.sparse_matrix(range(n_wires)), states.T).T
    assert abs(unravel(states, Noise(), hamiltonian, 1.5, 20) - exact).max() < tolerance
    unraveling = Unraveling(ALL, n_wires, hamiltonian)
    assert abs(unraveling.evolve(states, 1.5) - exact).max() < tolerance
    assert abs(unraveling.evolve(unraveling.evolve(states, 1.5), -1.5) - states).max() < 1e-12


def test_the_product_formula_beside_noise_stays_close_to_the_exact_propagator():
    hamiltonian = qml.sum(*(0.7 * qml.Z(w) @ qml.Z(w + 1) + 0.5 * qml.X(w) for w in range(6)))
    states, matrix = random_states(3, 7), qml.matrix(hamiltonian, wire_order=range(7))
    exact, split = (unravel(states, ALL, h, random_state=0) for h in (matrix, hamiltonian))
    assert 0 < np.linalg.norm(split - exact) < 1e-4 * np.linalg.norm(exact)


def test_hamiltonian_may_be_a_matrix_or_on_some_wires():
    states, matrix = random_states(2, 3), qml.matrix(H)
    results = [
        unravel(states, ALL, hamiltonian, random_state=0)
        for hamiltonian in (
            H.map_wires({0: 2, 1: 0}),
            qml.Hermitian(matrix, [2, 0]),
            qml.matrix(qml.Hermitian(matrix, [2, 0]), wire_order=range(3)),
        )
    ]
    assert np.allclose(results[0], results[1:], atol=1e-12)


def test_paths_follow_their_increments_and_end_at_the_final_states():
    states = random_states(600, 2)
    paths = unravel(states, ALL, H, time=2, steps=30, paths=True, random_state=3)
    assert paths.states.shape == (600, 31, 4) and paths.increments.shape == (600, 30, 8)
    assert np.allclose(paths.states[:, -1], unravel(states, ALL, H, 2, 30, random_state=3))
    stepped = Unraveling(ALL, 2, H).step(paths.states[:, 27], paths.increments[:, 27], 2 / 30)
    assert np.allclose(stepped, paths.states[:, 28])
    assert np.array_equal(paths.states[:, 0], states)
    assert paths.increments.var() == pytest.approx(2 / 30, rel=0.02)
    assert len(np.unique(paths.increments)) == paths.increments.size


def test_a_seed_gives_one_result_on_any_threads_or_workers(monkeypatch):
    from joblib import parallel_config

    states = random_states(9_000, 2)
    results = []
    for count, n_jobs in ((1, None), (4, None), (1, 2)):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        with parallel_config(backend="threading"):
            results.append(unravel(states, ALL, H, steps=5, random_state=7, n_jobs=n_jobs))
    assert np.array_equal(results[0], results[1]) and np.array_equal(results[0], results[2])
    assert not np.allclose(results[0], unravel(states, ALL, H, steps=5, random_state=8))


@pytest.mark.slow
def test_worker_processes_give_the_serial_result():
    states = random_states(9_000, 2)
    serial, spread = (unravel(states, ALL, H, 1, 5, random_state=7, n_jobs=n) for n in (None, 2))
    assert np.array_equal(serial, spread)


def test_results_are_of_the_kind_that_was_given():
    states = random_states(4, 2)
    before = states.copy()
    expected = unravel(states, ALL, H, random_state=0)
    tensor = unravel(torch.tensor(states, dtype=torch.complex64), ALL, H, random_state=0)
    assert tensor.dtype == torch.complex64 and np.allclose(tensor, expected, atol=1e-4)
    assert np.array_equal(states, before)
    assert unravel([1, 0], ALL).shape == (2,)
    assert unravel(np.empty((0, 4)), ALL).shape == (0, 4)


def test_tensor_exponentials_match_the_kernel():
    steps = WireSteps(Noise(0.1, 0.2, jumps=[qml.Projector([1], 1)]).jump_operators(2))
    increments = np.random.default_rng(0).normal(size=(3, 5, 9)) / 3
    on_tensors = steps.matrices(torch.tensor(increments), 0.1)
    assert np.allclose(on_tensors, steps.matrices(increments, 0.1), rtol=0, atol=1e-13)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("noise", [ALL, Noise(0.1, jumps=[(COLLECTIVE, [0, 1])])])
def test_gpu_matches_cpu(noise):
    states = random_states(700, 3)
    expected = unravel(states, noise, H, steps=30, random_state=0)
    on_card = unravel(torch.tensor(states).cuda(), noise, H, steps=30, random_state=0)
    moved = unravel(states, noise, H, steps=30, random_state=0, torch_device="cuda", paths=True)
    assert on_card.is_cuda and abs(on_card.cpu().numpy() - expected).max() < 1e-10
    assert abs(moved.states[:, -1] - expected).max() < 1e-10


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"hamiltonian": 1j * qml.X(0)}, ValueError, "not Hermitian"),
        ({"hamiltonian": qml.S(0)}, ValueError, "not Hermitian"),
        ({"hamiltonian": np.triu(np.ones((4, 4)))}, ValueError, "not Hermitian"),
        ({"hamiltonian": np.nan * qml.X(0)}, ValueError, "NaN"),
        ({"hamiltonian": qml.X(2)}, ValueError, "wires 0 to 1"),
        ({"hamiltonian": qml.X("a")}, ValueError, "wires 0 to 1"),
        ({"hamiltonian": np.eye(2)}, ValueError, r"shape \(4, 4\)"),
        ({"hamiltonian": 500 * qml.X(0)}, ValueError, "too coarse for a Hamiltonian"),
        ({"states": np.ones((2, 3))}, ValueError, r"\(rows, 2\*\*n\).*\(2, 3\)"),
        ({"states": [[1, 0], [0, 0]]}, ValueError, "row 1 has zero norm"),
        ({"states": [[1, np.nan]]}, ValueError, "row 0 holds NaN"),
        ({"states": np.eye(4) / 4}, ValueError, "density matrix"),
        ({"states": np.diag([1, 0, 0, 0])}, ValueError, "density matrix"),
        ({"states": torch.tensor([[0.51, 0.5j], [-0.5j, 0.51]])}, ValueError, "density matrix"),
        ({"states": np.tile(np.eye(4) / 4, (3, 1, 1))}, ValueError, "density matrix"),
        ({"noise": Noise.from_t1_t2(130e-6, 100e-6)}, ValueError, "per second.*time=9e-06"),
        ({"noise": Noise.from_t1_t2(1e-3, 1e-3), "steps": 10**5}, ValueError, "per second"),
        ({"states": "00"}, TypeError, "numbers"),
        ({"noise": Noise(damping=50), "steps": 10}, ValueError, "too coarse.*at most 0.004"),
        ({"noise": Noise(damping=[0.1] * 3)}, ValueError, "3 wires, not 2"),
        ({"noise": 0.1}, TypeError, "qdiff.Noise"),
        ({"torch_device": "tpu"}, ValueError, "torch_device"),
        ({"time": -1}, ValueError, "time"),
        ({"steps": 0}, ValueError, "steps"),
        ({"states": np.ones((10**4, 4)), "steps": 10**7, "paths": True}, MemoryError, "paths"),
    ],
)
def test_bad_input_is_named(changes, error, message):
    with pytest.raises(error, match=message):
        unravel(**{"states": np.ones((2, 4)), "noise": ALL} | changes)


def test_no_rows_under_a_jump_on_two_wires():
    noise = Noise(damping=0.1, jumps=[0.1 * qml.Z(0) @ qml.Z(1)])
    assert unravel(np.zeros((0, 4)), noise).shape == (0, 4)


@pytest.mark.parametrize("rows", [np.eye(4), np.full((4, 4), 0.5), [[0.5, 0.866], [0.866, 0.5]]])
def test_a_hermitian_table_of_states_is_no_density_matrix(rows):
    assert np.allclose(unravel(np.array(rows), Noise()), rows)


def test_a_calibration_needs_its_time_in_seconds():
    noise, excited = Noise.from_backend("fake_manila", [0]), np.tile([0, 1], (4000, 1))
    for options in {}, {"time": 20, "steps": 10**7}:
        with pytest.raises(ValueError, match="rates are per second"):
            unravel(excited, noise, **options)
    states = unravel(excited, noise, time=1e-4, random_state=0)
    assert np.mean(abs(states[:, 1]) ** 2) == pytest.approx(np.exp(-1e-4 * noise.damping[0]))


def test_no_call_reuses_the_program_of_another_problem():
    plus, noise = np.full((1, 2), 0.5**0.5), Noise(depolarizing={"Z": 0.0})
    assert np.allclose(unravel(plus, noise), plus)
    noise.depolarizing["Z"] = 0.3
    expected = unravel(plus, Noise(dephasing=0.3), np.zeros((2, 2)), random_state=0)
    assert np.allclose(unravel(plus, noise, random_state=0), expected)
    unravel(plus, noise, qml.Z(0))
    with pytest.raises(ValueError, match="wires 0 to 0"):
        unravel(plus, noise, qml.Z(0) @ qml.I(3))

    equation, time = Unraveling(Noise(), 1, qml.X(0)), torch.tensor(0.0)
    equation.evolve(plus, time), equation.step(plus, np.zeros((1, 0)), time)
    time += 1
    assert np.allclose(equation.evolve(plus, time), np.exp(-1j) * plus)
    assert np.allclose(equation.step(plus, np.zeros((1, 0)), time), np.exp(-1j) * plus)
