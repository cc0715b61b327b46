"""Whose noise a simulated backend has: its calibration's, or a model that the user gave it.

It relies on internals of Aer and of IBM's client: see ``tests/test_upstream.py``.
"""

from collections.abc import Hashable
from functools import lru_cache

from qiskit.providers import BackendV2
from qiskit_aer.noise import NoiseModel
from qiskit_ibm_runtime.fake_provider.fake_backend import FakeBackendV2


def is_named_fake(backend: BackendV2) -> bool:
    """Whether its name says all: it comes with IBM's client, and has no noise of the user's."""
    is_shipped = type(backend).__module__.startswith("qiskit_ibm_runtime.fake_provider.backends")
    return is_shipped and users_noise(backend) is None


def has_recorded_noise(backend: BackendV2) -> bool:
    """Whether it is a fake with a calibration, and with no noise model of the user's."""
    is_calibrated = isinstance(backend, FakeBackendV2) and bool(backend.props_filename)
    return is_calibrated and users_noise(backend) is None


def users_noise(backend: BackendV2) -> NoiseModel | None:
    """The backend's noise model, unless it is the one that a fake gives itself when it is run."""
    model = getattr(backend.options, "noise_model", None)
    if model is None or not isinstance(backend, FakeBackendV2) or backend.sim is None:
        return model
    # A model can be edited in place, which gives it more kinds of error, or new ones.
    ids = (error.id for gate in model._local_quantum_errors.values() for error in gate.values())
    return None if _has_own_model(backend, (str(model), *ids)) else model


@lru_cache(maxsize=32)
def _has_own_model(fake: FakeBackendV2, _: Hashable) -> bool:
    model = fake.options.noise_model
    # A fake's own lets delays relax. Without that, no need to build it, which takes seconds.
    return bool(model._custom_noise_passes) and model == fake._get_noise_model_from_backend_v2()
