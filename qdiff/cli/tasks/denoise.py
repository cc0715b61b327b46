"""task=denoise: learn to reverse open-system noise, and measure it on held-out states."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pennylane as qml
from omegaconf import DictConfig, OmegaConf
from sklearn.model_selection import train_test_split

from qdiff._limits import check_number
from qdiff._seeding import draw_seed, make_rng
from qdiff.cli._output import Metrics, Output
from qdiff.diffusion import StateDenoiser, infidelity, make_ghz_states
from qdiff.noise import Noise, Unraveling, as_states, unravel
from qdiff.storage import atomic_write

_PLOTTED_STATES = 200


def run(config: DictConfig, output: Output) -> Metrics:
    """Fit a denoiser, and report the infidelity of held-out states before and after it."""
    rng = make_rng(config.data.split_seed)
    if config.data.path is None:
        states = make_ghz_states(config.examples, config.qubits, rng)
    else:
        states = _read_states(config.data.path)
    given = None if config.data.noisy is None else _read_states(config.data.noisy, states.shape[1])
    train, test = train_test_split(
        states, test_size=config.data.test_size, random_state=draw_seed(rng)
    )
    n_wires = states.shape[1].bit_length() - 1
    denoiser = StateDenoiser(
        Noise(**OmegaConf.to_object(config.noise)),  # type: ignore[arg-type]
        _hamiltonian(config.hamiltonian, n_wires),
        config.time,
        process=config.process,
        solver=config.solver,
        steps=config.steps,
        n_draws=config.draws,
        iterations=config.iterations,
        learning_rate=config.learning_rate,
        torch_device=config.torch_device,
        checkpoint_dir=config.checkpoint_dir,
        progress=config.progress,
        random_state=config.seed,
    ).fit(train)
    output.model(denoiser)
    if given is not None:
        with atomic_write(output.folder / "denoised.npy") as file:
            np.save(file, denoiser.transform(given))

    physics = (denoiser.noise, denoiser.hamiltonian, config.time, max(100, denoiser.steps_))
    noisy = unravel(test, *physics, random_state=rng, n_jobs=config.n_jobs)
    ideal = Unraveling(denoiser.noise, n_wires, denoiser.hamiltonian).evolve(test, config.time)
    before = infidelity(noisy, ideal).mean()
    after = infidelity(denoiser.transform(noisy), ideal).mean()
    _report_paths(denoiser, test[:_PLOTTED_STATES], rng, output)
    _report_loss(denoiser.loss_curve_, output)
    return {"noisy_infidelity": before, "denoised_infidelity": after, "test_states": len(test)}


def _read_states(path: str, size: int | None = None) -> np.ndarray:
    try:
        states = as_states(np.lib.format.open_memmap(path, mode="r"))
    except (ValueError, TypeError, EOFError) as error:
        raise ValueError(f"{path} is not a .npy file of states, one a row: {error}") from error
    if size not in (None, states.shape[1]):
        raise ValueError(
            f"{path} has states of {states.shape[1]} amplitudes; the clean ones have {size}."
        )
    return states


def _hamiltonian(terms: DictConfig | None, n_wires: int) -> qml.operation.Operator | None:
    if terms is None:
        return None
    words = [str(word) for word in terms] if isinstance(terms, Mapping) else []
    if not words or any(len(word) != n_wires or word.strip("IXYZ") for word in words):
        raise ValueError(
            f"hamiltonian must map words of {n_wires} letters from I, X, Y and Z to weights, as in "
            f"{{{'Z'.ljust(n_wires, 'I')}:0.5}}; got {terms}."
        )
    weights = [check_number(f"hamiltonian.{word}", terms[word], low=-np.inf) for word in words]
    return qml.dot(weights, [qml.pauli.string_to_pauli_word(word) for word in words])


def _report_paths(
    denoiser: StateDenoiser, clean: np.ndarray, rng: np.random.Generator, output: Output
) -> None:
    equation = Unraveling(denoiser.noise, denoiser.n_wires_, denoiser.hamiltonian)
    physics = (denoiser.noise, denoiser.hamiltonian, denoiser.time, denoiser.steps_)
    times, forward, _ = unravel(clean, *physics, paths=True, random_state=rng)
    ideal = np.stack([equation.evolve(clean, t) for t in times], axis=1)
    noisy, target = forward[:, -1], ideal[:, -1]
    reverse = denoiser.sample(noisy, 2, paths=True)
    falling = 1 - infidelity(forward, ideal).mean(0)
    rising = 1 - infidelity(reverse, target[:, None, None]).mean((0, 1))[::-1]
    best = 1 - infidelity(denoiser.transform(noisy), target).mean()

    curves = {"time": times, "forward": falling, "reverse": rising}
    output.table("fidelity", curves | {"best estimate": [best] + [None] * (len(times) - 1)})
    with output.figure("fidelity") as axes:
        axes.plot(times, falling, label="forward: noise acts →")
        axes.plot(times, rising, "--", label="reverse: one posterior draw ←")
        axes.plot(0, best, "*", markersize=8, label=f"best estimate, from {denoiser.n_draws} draws")
        is_physical = denoiser.process == "unraveling"
        axes.set_xlabel("time" if is_physical else "time (in reverse: share of the steps × T)")
        axes.set_ylabel("mean fidelity with the noise-free state")
        axes.legend()


def _report_loss(losses: list[float], output: Output) -> None:
    iterations = np.arange(1, len(losses) + 1)
    window = max(len(losses) // 30, 1)
    smooth = pd.Series(losses).rolling(window, center=True).mean()
    output.table("loss", {"iteration": iterations, "loss": losses, "running mean": smooth})
    with output.figure("loss") as axes:
        axes.plot(iterations, losses, color="0.75", linewidth=0.4, label="one batch")
        axes.plot(iterations, smooth, label=f"mean of {window}")
        axes.set(xlabel="iteration", ylabel="score-matching loss")
        axes.legend()
