"""From recorded circuits to one trained model for each structure and basis."""

import warnings
from collections.abc import Mapping
from dataclasses import fields
from typing import NamedTuple

import numpy as np

from qdiff._seeding import draw_seed, make_rng
from qdiff.diffusion.mitigation.backend import measure_counts, request_in, simulator
from qdiff.diffusion.mitigation.counts import Table
from qdiff.diffusion.mitigation.drift import NoiseBelief
from qdiff.diffusion.mitigation.model import CountsModel, FamilyModel
from qdiff.diffusion.mitigation.narrow import inverse_noise
from qdiff.diffusion.mitigation.options import MitigatorOptions, sampler_of, schedule_of
from qdiff.diffusion.mitigation.pairs import Angles, Inputs, Region, simulate_pairs
from qdiff.diffusion.mitigation.recording import Family, Recorder
from qdiff.diffusion.mitigation.widths import FEWEST_KNOWN, Widths
from qdiff.diffusion.score.conditional import Sampler
from qdiff.diffusion.score.network import ScoreNetwork
from qdiff.diffusion.score.training import Training, seeded
from qdiff.noise import NoisyCircuit
from qdiff.storage import Checkpoint

_MOST_EXAMPLES = 8192
_LEAST_SPREAD = 1e-3
_CALIBRATION_SHOTS = 4096  # where neither the options nor the circuit name a number
_NO_EFFECT_ON_TRAINING = {"solver", "steps", "n_draws", "n_jobs", "progress"}


class Known(NamedTuple):
    """Circuits that the processor has run, as rows of angles, and their counts."""

    angles: Angles
    counts: Table


def learn(
    options: MitigatorOptions,
    recorder: Recorder,
    known: Mapping[str, Known],
    default_shots: list[int],
) -> dict[str, FamilyModel]:
    """A model for each family that ``recorder`` saw, by its description.

    A circuit that was recorded without shots is trained for the range of ``default_shots``.
    """
    families, device = recorder.families, recorder.device
    if not families:
        raise ValueError("No circuit was measured, so there is nothing to mitigate.")
    noisy = {name: simulator(device, f.circuit, f.basis) for name, f in families.items()}
    # A run is known by what its circuits do, so an edited function never resumes it.
    circuits = [(name, f.angles, f.shots, noisy[name].noise) for name, f in families.items()]
    names = [f.name for f in fields(MitigatorOptions) if f.name not in _NO_EFFECT_ON_TRAINING]
    identity = [[getattr(options, name) for name in names], default_shots, circuits, known]
    finished = Checkpoint(options.checkpoint_dir, *identity)
    models: dict[str, FamilyModel] = finished.restore() or {}
    rng = make_rng(options.random_state)
    for name, family in families.items():
        seed = draw_seed(rng)
        if name in models:
            continue
        circuit, basis = noisy[name], family.basis
        wires = tuple(family.circuit.labels[wire] for wire in basis.wires)
        axes = "" if basis.gates else basis.axes
        model = FamilyModel(wires, axes, circuit.qubits, circuit.readout_flips)
        examples = np.random.default_rng(0).permutation(family.angles)[:_MOST_EXAMPLES]
        if np.ptp(circuit.ideal(examples), axis=0).max() < _LEAST_SPREAD:
            warnings.warn(
                f"All examples have the same noise-free result along {basis.axes!r}, so a model "
                "would only repeat that simulation. Those counts get plain readout correction, "
                "and a flag. Give examples that differ.",
                stacklevel=4,
            )
        else:
            runs = known.get(name) or _calibrate(options, recorder, family, examples, seed)
            checkpoint = Checkpoint(options.checkpoint_dir, name, runs, *identity)
            training = Training(schedule_of(options), checkpoint, seed)
            shots = _shots(options, family, default_shots)
            _train(options, model, circuit, Inputs(examples), runs, shots, training)
        models[name] = model
        finished.update(lambda: models)
    finished.finish()
    return models


def _shots(options: MitigatorOptions, family: Family, default: list[int]) -> tuple[int, int]:
    """The least and the most shots: of the options, or else of the recorded circuits."""
    recorded = np.hstack([shots or default for shots in family.shots])
    asked = recorded if options.shots is None else options.shots
    return int(np.min(asked)), int(np.max(asked))


def _calibrate(
    options: MitigatorOptions, recorder: Recorder, family: Family, examples: Angles, seed: int
) -> Known | None:
    """The counts of the first few examples on the device itself."""
    if not options.calibration_circuits:
        return None
    angles = examples[: options.calibration_circuits]
    shots = max(_shots(options, family, [_CALIBRATION_SHOTS]))
    request = request_in(family.circuit, family.basis, angles, shots)
    (counts,) = measure_counts(recorder.device, [request], np.random.default_rng(seed))
    return Known(angles, counts)


def _train(
    options: MitigatorOptions,
    family: FamilyModel,
    circuit: NoisyCircuit,
    inputs: Inputs,
    known: Known | None,
    shots: tuple[int, int],
    training: Training,
) -> None:
    belief = NoiseBelief.around(circuit.n_wires, options.drift, options.coherent)
    if known is not None:
        belief = belief.tightened(circuit, *known)
    rows = options.simulations or 2 ** min(16, 22 - circuit.n_wires)
    pairs = simulate_pairs(circuit, inputs, belief, rows, training.seed, options.n_jobs)

    def new_network(*sizes: int) -> ScoreNetwork:
        width, depth, generator = options.width, options.depth, seeded(training.seed, 1)
        network = ScoreNetwork(*sizes, width=width, depth=depth, generator=generator)
        return network.to(sampler_of(options).device)

    rng = np.random.default_rng([training.seed, 9])
    inverse = inverse_noise(circuit, inputs.examples, rng)
    family.region = Region.of(inputs, rng)
    family.model, family.losses = CountsModel.train(pairs, inverse, shots, new_network, training)
    if known is not None and len(known.angles) >= FEWEST_KNOWN:
        family.widths = _widths(family.model, circuit, known, belief, sampler_of(options))


def _widths(
    model: CountsModel, circuit: NoisyCircuit, known: Known, belief: NoiseBelief, sampler: Sampler
) -> Widths:
    """The network never saw the known counts, but the belief did, which made their errors less.

    So they are enlarged to the size of held-out ones, as in generalised cross-validation.
    """
    shots = known.counts.sum(axis=1, keepdims=True)
    estimates, draws = model.posterior(known.counts / shots, shots, sampler, is_in_family=False)
    leverage = min(belief.n_determined / (known.counts.size - len(shots)), 0.5)
    errors = (circuit.ideal(known.angles) - estimates) / (1 - leverage)
    return Widths.fit(estimates, draws, estimates + errors)
