"""`StateDenoiser` with its defaults, fitted to 4,000 clean states. Each figure is the mean
infidelity of held-out states, before → after, so lower is better. The first table has what that
costs.

The noise acts for a time of 1, with rates of 0.02 on X and Y, 0.05 on Z and 0.05 for damping. The
four-qubit family also evolves under H = ½ΣX + ΣZZ on a chain. *Unraveling* and *Ornstein–Uhlenbeck*
are the two forward processes. *Plain regression* is the same network on the same features, trained
for as long to predict the correction directly. We know of no other library for this job, so
regression is the only reference. *Zeroed score* switches the network off.
"""

import copy
import warnings

import numpy as np
import pennylane as qml
import torch

from benchmarks.harness import Figure, Timing, counted, seconds, timed
from qdiff import Noise, StateDenoiser, Unraveling, unravel
from qdiff.diffusion import ScoreNetwork, UnravelingProcess, infidelity, make_ghz_states
from qdiff.diffusion.denoising.reversal import ConditionalReversal
from qdiff.diffusion.score.training import Schedule, Training, seeded
from qdiff.storage import Checkpoint

NOISE = Noise(depolarizing=0.02, damping=0.05, dephasing=0.03)
CHAIN = qml.sum(*(0.5 * qml.X(i) for i in range(4)), *(qml.Z(i) @ qml.Z(i + 1) for i in range(3)))
TRAIN = 4000


def haar(rows, n_wires, rng):
    return rng.normal(size=(rows, 2 << n_wires)).view(complex)


CASES = [
    ("GHZ family, 3 qubits", make_ghz_states, 3, None, 6000),
    ("GHZ family, 4 qubits, H ≠ 0", make_ghz_states, 4, CHAIN, 1000),
    ("Haar random, 3 qubits", haar, 3, None, 1000),
]


def regression(clean, hamiltonian):
    """Fit the network to the correction itself, and return the function that applies it."""
    defaults = StateDenoiser(NOISE)
    reversal = ConditionalReversal(UnravelingProcess.around(clean, NOISE, hamiltonian))
    frame, generator, level = reversal.physics.frame, seeded(0), torch.zeros(1)
    states = torch.tensor(clean, dtype=torch.complex64)
    unseen = reversal.pairs(states[: TRAIN // 10].repeat(20, 1), generator)
    features, corrections = reversal.pairs(states[TRAIN // 10 :].repeat(80, 1), generator)
    network = ScoreNetwork(features.shape[1], corrections.shape[1], generator=generator)

    def error(features, corrections):
        return (network(features, level) - corrections).square().mean()

    def loss(_):
        batch = torch.randint(len(features), (2 * defaults.batch_size,), generator=generator)
        return error(features[batch], corrections[batch])

    schedule = Schedule(defaults.iterations, defaults.batch_size, defaults.learning_rate)
    Training(schedule, Checkpoint(None), seed=0).run(network, loss, lambda: error(*unseen))

    @torch.no_grad()
    def transform(noisy):
        coordinates = frame.coordinates(torch.tensor(noisy), 1.0)
        correction = network(frame.features(coordinates), level)
        return frame.states(reversal.corrected(coordinates, correction), 1.0).numpy()

    return transform


def case(name, family, n_wires, hamiltonian, rows):
    rng = np.random.default_rng(2024)
    train, test = family(TRAIN, n_wires, rng), family(rows, n_wires, rng)
    noisy = unravel(test, NOISE, hamiltonian, random_state=rng)
    ideal = Unraveling(NOISE, n_wires, hamiltonian).evolve(test, 1.0)
    before = infidelity(noisy, ideal).mean()

    def figure(method, states):
        after = infidelity(states, ideal).mean()
        return Figure(f"{name}: {method}", f"{before:.4f} → {after:.4f} ({before / after:.2f}×)")

    physical, fit_time = timed(StateDenoiser(NOISE, hamiltonian, random_state=0).fit, train)
    yield figure("unraveling", physical.transform(noisy))
    gaussian = StateDenoiser(NOISE, hamiltonian, process="ornstein-uhlenbeck", random_state=0)
    yield figure("Ornstein–Uhlenbeck", gaussian.fit(train).transform(noisy))
    plain, plain_time = timed(regression, train, hamiltonian)
    yield figure("plain regression", plain(noisy))
    if family is haar:
        return

    yield figure("one posterior draw", physical.sample(noisy, 1)[:, 0])
    others = haar(1000, n_wires, rng)
    outside = unravel(others, NOISE, hamiltonian, random_state=rng)
    truth = Unraveling(NOISE, n_wires, hamiltonian).evolve(others, 1.0)
    with warnings.catch_warnings(action="ignore"):
        errors = [infidelity(x, truth).mean() for x in (outside, physical.transform(outside))]
    yield Figure(
        f"{name}: given Haar random states",
        f"{errors[0]:.4f} → {errors[1]:.4f}; {physical.flagged(outside).mean():.1%} flagged, "
        f"against {physical.flagged(noisy).mean():.1%} of the family's own",
    )
    zeroed = copy.deepcopy(physical)
    zeroed.network_.read.weight.data.zero_()
    zeroed.network_.read.bias.data.zero_()
    yield figure("zeroed score", zeroed.transform(noisy))
    yield Timing(f"{name}: fit", "estimator", fit_time, references={"plain regression": plain_time})
    for count in 1, 1000:
        yield Timing(
            f"{name}: transform {counted(count, 'row')}",
            "estimator",
            seconds(lambda count=count: physical.transform(noisy[:count]), warm=False),
            references={"plain regression": seconds(lambda count=count: plain(noisy[:count]))},
            note="64 draws of 16 steps a row",
        )


def run():
    for arguments in CASES:
        yield from case(*arguments)
