import numpy as np
import pandas as pd
import pytest

import qdiff
from qdiff.diffusion import infidelity, make_ghz_states

QUICK = ("task=denoise", "iterations=250", "learning_rate=0.01", "draws=8")


def test_a_run_leaves_its_metrics_plots_and_model(run_task):
    run = run_task(*QUICK, "qubits=2", "examples=400", "hamiltonian={XI:0.5,ZZ:1}")
    assert run.metrics["denoised_infidelity"] < run.metrics["noisy_infidelity"] / 2
    assert {"fidelity.png", "loss.png", "model.qdiff"} <= {
        path.name for path in run.folder.iterdir()
    }
    model = qdiff.load(run.folder / "model.qdiff")
    assert model.n_wires_ == 2
    assert pd.read_csv(run.folder / "loss.csv")["loss"].tolist() == pytest.approx(model.loss_curve_)
    start, *_, end = pd.read_csv(run.folder / "fidelity.csv").itertuples()
    assert (start.time, start.forward, end.reverse) == pytest.approx((0, 1, end.forward))
    assert start.reverse > end.reverse


@pytest.mark.slow
def test_own_states_are_learnt_and_denoised(run_task):
    clean = make_ghz_states(300, 2, random_state=0)
    noisy = qdiff.unravel(clean[:50], qdiff.Noise(damping=0.05, depolarizing=0.02), random_state=0)
    np.save("clean.npy", clean)
    np.save("noisy.npy", noisy)
    run = run_task(*QUICK, "data.path=clean.npy", "data.noisy=noisy.npy")
    denoised = np.load(run.folder / "denoised.npy")
    assert infidelity(denoised, clean[:50]).mean() < infidelity(noisy, clean[:50]).mean() / 2


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.path=missing.npy", "missing.npy"),
        ("data.path=text.npy", "text.npy is not a .npy file of states"),
        ("data.path=objects.npy", "objects.npy is not a .npy file of states"),
        ("data.path=odd.npy", "shape"),
        ("data.noisy=small.npy", "4 amplitudes; the clean ones have 8"),
        ("noise.damping=-1", "damping"),
        ("hamiltonian={XX:1}", "words of 3 letters"),
        ("qubits=12", "at most 10 qubits"),
    ],
)
def test_mistakes_get_one_line(refused, tmp_path, override, message):
    (tmp_path / "text.npy").write_text("0.7, 0.7")
    np.save("objects.npy", np.array([{}], dtype=object))
    np.save("odd.npy", np.ones((5, 3)))
    np.save("small.npy", np.ones((5, 4)))
    assert message in refused("task=denoise", "examples=20", override)
