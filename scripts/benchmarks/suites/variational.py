"""The regressor and the classifier, with 3 layers and batches of 128 rows.

Our epochs are whole fits divided by their epochs. Each peer is first checked to give the same
losses or predictions. Accuracy is cross-validated, beside a classical model on standardised data.
"""

import jax
import jax.numpy as jnp
import numpy as np
import qibo
from sklearn import datasets
from sklearn.base import clone
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from benchmarks import ansatz
from benchmarks.harness import Figure, Timing, seconds
from benchmarks.race import race
from qdiff import QuantumClassifier, QuantumRegressor
from qdiff.cli.tasks.regression import EXAMPLE

BATCH = 128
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


def qibo_losses(x, y, layer, epochs):
    """The example's loop on Qibo: the same circuits, shifts and Adam."""
    qibo.set_backend("numpy")
    circuit = qibo.Circuit(1)
    gates = qibo.gates
    circuit.add([gates.H(0), gates.RY(0, 0.0), gates.H(0), gates.RZ(0, 0.0)])

    def z(angles):
        circuit.set_parameters(angles)
        zero, one = circuit().probabilities([0])
        return zero - one

    weights = np.array([parameter.item() for parameter in layer.parameters()])
    momentum, variance, losses = np.zeros(3), np.zeros(3), []
    for step in range(1, epochs + 1):
        gradient, loss = np.zeros(3), 0.0
        for point, target in zip(x, y, strict=True):
            angles = np.array([weights[0] * point + weights[1], weights[2]])
            error = z(angles) - target
            turn, phase = ((z(angles + s) - z(angles - s)) / 2 for s in np.eye(2) * np.pi / 2)
            gradient += 2 * error / len(x) * np.array([turn * point, turn, phase])
            loss += error**2 / len(x)
        momentum += 0.15 * (gradient - momentum)
        variance += 0.01 * (gradient**2 - variance)
        spread = np.sqrt(variance / (1 - 0.99**step)) + 1e-8
        weights -= 0.05 * momentum / (1 - 0.85**step) / spread
        losses.append(loss)
    return losses


def example_epoch(epochs=100, qibo_epochs=20):
    qibo.config.log.setLevel("ERROR")
    x = np.linspace(-1, 1, 30)
    X, y = x[:, None], np.sin(2 * x)
    model = QuantumRegressor(**EXAMPLE | {"threshold": 0, "max_iter": epochs}, random_state=0)
    layer = untrained(model, X, y).layer_
    expected = model.fit(X, y).loss_curve_[:qibo_epochs]
    np.testing.assert_allclose(qibo_losses(x, y, layer, qibo_epochs), expected, rtol=1e-6)
    theirs = seconds(lambda: qibo_losses(x, y, layer, qibo_epochs), warm=False) / qibo_epochs
    ours = seconds(lambda: model.fit(X, y)) / epochs
    return Timing("An epoch of the one-qubit example", "estimator", ours, {"Qibo": theirs})


def jax_model(model, row):
    """The estimator's outputs as a JAX function, and its weights."""
    layer = [parameter.numpy(force=True) for parameter in model.layer_.parameters()]

    def outputs(weights, X):
        weight, bias, phase, coef, intercept = weights
        turns = jnp.einsum("rf,lwf->rlw", (X - model.x_mean_) / model.x_scale_, weight) + bias
        angles = jnp.stack([turns, jnp.broadcast_to(phase, turns.shape)], -1)
        return jax.vmap(row)(angles) @ coef + intercept

    return outputs, [*layer, model.readout_coef_, model.readout_intercept_]


def jax_step_seconds(model, X, y, row):
    """A jitted loss and gradient on one batch. The optimiser's time is not counted against it."""
    start = untrained(model, X, y)
    outputs, weights = jax_model(start, row)

    def loss(weights, X, y):
        if isinstance(model, QuantumClassifier):
            return -jax.nn.log_softmax(outputs(weights, X))[jnp.arange(len(y)), y].mean()
        return ((outputs(weights, X)[:, 0] - (y - start.y_mean_) / start.y_scale_) ** 2).mean()

    step = ansatz.jax_step(jax.value_and_grad(loss), weights, X, y)
    np.testing.assert_allclose(step()[0], start.loss_curve_[0], rtol=1e-9)
    return seconds(step)


def epoch(name, model, X, y, epochs):
    """An epoch in a whole fit, by adjoint, beside the JAX peers' steps."""
    model.set_params(**PLAIN, diff_method="adjoint", batch_size=BATCH, max_iter=epochs)
    ours = seconds(lambda: model.fit(X, y)) / epochs
    peers = {
        peer: jax_step_seconds(model, X[:BATCH], y[:BATCH], row) * len(X) / BATCH
        for peer, make in ansatz.JAX_PEERS.items()
        for row in [make(ansatz.reuploading_gates, model.n_qubits_)]
    }
    job = f"{name} epoch, adjoint, {model.n_qubits_} qubits, {len(X):,} rows"
    return Timing(job, "estimator", ours, peers, note="peers: jitted steps, without an optimiser")


def epoch_by_shift(X, y, shots, peer_rows=4):
    model = QuantumRegressor(**PLAIN, batch_size=BATCH, max_iter=10, shots=shots)
    peer = clone(model).set_params(backend="lightning.qubit", max_iter=1)
    if shots is None:
        few = X[:peer_rows], y[:peer_rows]
        curves = [clone(m).set_params(max_iter=2).fit(*few).loss_curve_ for m in (model, peer)]
        np.testing.assert_allclose(*curves, rtol=1e-5)
    return Timing(
        f"Regressor epoch, parameter shift, 4 qubits, {len(X):,} rows, {shots or 'no'} shots",
        "estimator",
        seconds(lambda: model.fit(X, y)) / 10,
        {
            "lightning.qubit": seconds(lambda: peer.fit(X[:peer_rows], y[:peer_rows]))
            * len(X)
            / peer_rows
        },
        note=f"peer scaled up from {peer_rows} rows",
    )


def prediction(model, X):
    peers = {}
    for name, make in ansatz.JAX_PEERS.items():
        outputs, weights = jax_model(model, make(ansatz.reuploading_gates, model.n_qubits_))
        step = ansatz.jax_step(outputs, weights, X)
        peers[name] = lambda step=step: np.asarray(step())[:, 0] * model.y_scale_ + model.y_mean_
    job = f"Regressor prediction, 4 qubits, {len(X):,} rows"
    return race(job, "estimator", lambda: model.predict(X), peers)


def accuracy(name, model, rival_name, rival, X, y):
    folds = KFold(5, shuffle=True, random_state=0)
    ours, theirs = (
        cross_val_score(each, X, y, cv=folds).mean()
        for each in (model, make_pipeline(StandardScaler(), rival))
    )
    return Figure(f"{name}, defaults, 5 folds", f"{ours:.3f} ({rival_name}: {theirs:.3f})")


def run():
    yield example_epoch()
    X, y = datasets.make_friedman1(51_200, 10, noise=1, random_state=0)
    regressor = QuantumRegressor()
    yield epoch("Regressor", regressor, X[:768], y[:768], epochs=30)
    digits, labels = datasets.load_digits(return_X_y=True)
    yield epoch("Classifier", QuantumClassifier(), digits[:1792], labels[:1792], epochs=4)
    for shots in None, 1000:
        yield epoch_by_shift(X[:768], y[:768], shots)
    yield prediction(regressor, X)

    regressor, classifier = QuantumRegressor(random_state=0), QuantumClassifier(random_state=0)
    friedman = datasets.make_friedman1(800, 10, noise=1, random_state=0)
    yield accuracy("Regressor R² on Friedman 1", regressor, "RBF SVR", SVR(C=30), *friedman)
    diabetes = datasets.load_diabetes(return_X_y=True)
    yield accuracy("Regressor R² on diabetes", regressor, "ridge", RidgeCV(), *diabetes)
    for name in "wine", "breast_cancer":
        table = getattr(datasets, f"load_{name}")(return_X_y=True)
        title = f"Classifier accuracy on {name.replace('_', ' ')}"
        yield accuracy(title, classifier, "RBF SVC", SVC(), *table)
