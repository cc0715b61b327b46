"""`QuantumRegressor` and `QuantumClassifier`, with 3 layers and batches of 128 rows.

Our time for an epoch is that of a whole fit, divided by its epochs. A JAX peer's is that of the
loss and gradient of each batch, with no optimiser, which favours it. Parameter shift has the peers
and the short cuts of the [layer steps](#layer-steps).

The one-qubit example is the default run of the `qdiff` command: 30 points, and one step an epoch.
There the peers run Adam too, and must retrace our losses.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import qibo
from sklearn import datasets
from sklearn.base import clone

from benchmarks import ansatz
from benchmarks.harness import Timing, seconds
from benchmarks.race import check_same, race
from benchmarks.shift_peers import by_weight, shift_peers, uploaded
from benchmarks.shot_noise import ShotNoise
from qdiff import QuantumClassifier, QuantumRegressor
from qdiff.cli.tasks.regression import EXAMPLE

BATCH, SHOTS = 128, 1000
PLAIN = {
    "tame_tails": False,
    "clip": False,
    "early_stopping": False,
    "alpha": 0,
    "averaging": 0,
    "random_state": 0,
}


def untrained(model, X, y):
    """The model at its first weights: it meets the threshold before it takes a step."""
    return clone(model).set_params(threshold=1e9, batch_size=len(X)).fit(X, y)


def adam_losses(loss_and_gradient, layer, epochs):
    """The example's loop."""
    weights = np.array([parameter.item() for parameter in layer.parameters()])
    momentum, variance, losses = np.zeros(3), np.zeros(3), []
    for step in range(1, epochs + 1):
        loss, gradient = map(np.asarray, loss_and_gradient(weights))
        momentum += 0.15 * (gradient - momentum)
        variance += 0.01 * (gradient**2 - variance)
        spread = np.sqrt(variance / (1 - 0.99**step)) + 1e-8
        weights = weights - 0.05 * momentum / (1 - 0.85**step) / spread
        losses.append(loss)
    return np.array(losses)


def example_on_qibo(x, y):
    qibo.config.log.setLevel("ERROR")
    qibo.set_backend("numpy")
    circuit, gates = qibo.Circuit(1), qibo.gates
    circuit.add([gates.H(0), gates.RY(0, 0.0), gates.H(0), gates.RZ(0, 0.0)])

    def z(angles):
        circuit.set_parameters(angles)
        zero, one = circuit().probabilities([0])
        return zero - one

    def loss_and_gradient(weights):
        gradient, loss = np.zeros(3), 0.0
        for point, target in zip(x, y, strict=True):
            angles = np.array([weights[0] * point + weights[1], weights[2]])
            error = z(angles) - target
            turn, phase = ((z(angles + s) - z(angles - s)) / 2 for s in np.eye(2) * np.pi / 2)
            gradient += 2 * error / len(x) * np.array([turn * point, turn, phase])
            loss += error**2 / len(x)
        return loss, gradient

    return loss_and_gradient


def example_on_jax(x, y):
    row = ansatz.pennylane_jax_row(ansatz.reuploading_gates, 1)

    def loss(weights):
        angles = uploaded(x[:, None], weights[:1, None, None], *weights[1:], xp=jnp)
        return ((jax.vmap(row)(angles)[:, 0] - y) ** 2).mean()

    return jax.jit(jax.value_and_grad(loss))


def example_fit(epochs=100):
    x = np.linspace(-1, 1, 30)
    X, y = x[:, None], np.sin(2 * x)
    model = QuantumRegressor(**EXAMPLE | {"threshold": 0, "max_iter": epochs}, random_state=0)
    layer = untrained(model, X, y).layer_
    steps = {ansatz.JAX: example_on_jax(x, y), "Qibo": example_on_qibo(x, y)}
    return race(
        f"The one-qubit example, a fit of {epochs} epochs",
        "estimator",
        lambda: np.array(model.fit(X, y).loss_curve_),
        {name: partial(adam_losses, step, layer, epochs) for name, step in steps.items()},
    )


def weights_of(model):
    layer = [parameter.numpy(force=True) for parameter in model.layer_.parameters()]
    return [*layer, model.readout_coef_, model.readout_intercept_]


def jax_outputs(model, make_row):
    """The estimator's outputs as a JAX function of its weights and rows."""
    row = make_row(ansatz.reuploading_gates, model.n_qubits_)

    def outputs(weights, X):
        *layer, coef, intercept = weights
        angles = uploaded((X - model.x_mean_) / model.x_scale_, *layer, xp=jnp)
        return jax.vmap(row)(angles) @ coef + intercept

    return outputs


def batches(*arrays):
    return [[array[k : k + BATCH] for array in arrays] for k in range(0, len(arrays[0]), BATCH)]


def jax_epoch_seconds(start, X, y, make_row):
    outputs, weights = jax_outputs(start, make_row), weights_of(start)

    def loss(weights, X, y):
        if isinstance(start, QuantumClassifier):
            return -jax.nn.log_softmax(outputs(weights, X))[jnp.arange(len(y)), y].mean()
        return ((outputs(weights, X)[:, 0] - (y - start.y_mean_) / start.y_scale_) ** 2).mean()

    gradient = jax.value_and_grad(loss)
    steps = [ansatz.jax_step(gradient, weights, *batch) for batch in batches(X, y)]

    def epoch():
        return [step()[0] for step in steps]

    check_same(np.mean(epoch()), start.loss_curve_[0], "the first loss")
    return seconds(epoch)


def epoch_seconds(model, X, y, epochs, **options):
    model = clone(model).set_params(max_iter=epochs, **options)
    return seconds(lambda: model.fit(X, y)) / epochs


def exact_epochs(name, model, X, y, epochs, methods):
    start = untrained(model, X, y)
    peers = {peer: jax_epoch_seconds(start, X, y, make) for peer, make in ansatz.JAX_PEERS.items()}
    for method in methods:
        how = "adjoint" if method == "adjoint" else "parameter shift, no shots"
        job = f"{name}'s epoch by {how}, {start.n_qubits_} qubits, {len(X):,} rows"
        yield Timing(
            job, "estimator", epoch_seconds(model, X, y, epochs, diff_method=method), peers
        )


def sampled_epoch(model, X, y):
    """The peers' gradient is checked here. Ours is the layer's, which `layer` checks."""
    start = untrained(model, X, y)
    x, targets = (X - start.x_mean_) / start.x_scale_, (y - start.y_mean_) / start.y_scale_
    *layer, coef, intercept = weights_of(start)
    peers, coef = shift_peers(*layer[1].shape), coef[:, 0]

    def gradient(peer, x, targets, shots):
        values, pullback = peer.run(uploaded(x, *layer), shots)
        errors = values @ coef + intercept - targets
        return by_weight(x, pullback(np.outer(errors, coef))) * 2 / len(x)

    def epoch(peer, shots=SHOTS):
        return np.mean([gradient(peer, *batch, shots) for batch in batches(x, targets)], axis=0)

    errors = (start.predict(X) - y) / start.y_scale_
    by_angle = np.concatenate(
        [
            peers[ansatz.JAX].variance(uploaded(rows, *layer), coef, own_errors, SHOTS)
            for rows, own_errors in batches(x, errors)
        ]
    )
    variance = by_weight(x**2, by_angle) * (2 / len(x)) ** 2
    noise, times = ShotNoise(epoch(peers[ansatz.JAX], None), variance, SHOTS), {}
    for name, peer in peers.items():
        noise.check(partial(epoch, peer), name)
        times[name] = seconds(partial(epoch, peer), warm=False)
    size = f"{SHOTS:,} shots, {start.n_qubits_} qubits, {len(X):,} rows"
    ours = epoch_seconds(model, X, y, 10, shots=SHOTS)
    return Timing(f"Regressor's epoch by parameter shift, {size}", "estimator", ours, times)


def prediction(model, X):
    peers = {}
    for name, make in ansatz.JAX_PEERS.items():
        step = ansatz.jax_step(jax_outputs(model, make), weights_of(model), X)
        peers[name] = lambda step=step: np.asarray(step())[:, 0] * model.y_scale_ + model.y_mean_
    job = f"Regressor's prediction, {model.n_qubits_} qubits, {len(X):,} rows"
    return race(job, "estimator", lambda: model.predict(X), peers)


def run():
    yield example_fit()
    X, y = datasets.make_friedman1(51_200, 10, noise=1, random_state=0)
    regressor, train = QuantumRegressor(**PLAIN, batch_size=BATCH), (X[:768], y[:768])
    yield from exact_epochs("Regressor", regressor, *train, 30, ["adjoint", "parameter-shift"])
    yield sampled_epoch(regressor, *train)
    digits, labels = datasets.load_digits(return_X_y=True)
    classifier = QuantumClassifier(**PLAIN, batch_size=BATCH)
    yield from exact_epochs("Classifier", classifier, digits[:1792], labels[:1792], 4, ["adjoint"])
    yield prediction(regressor.set_params(max_iter=30).fit(*train), X)
