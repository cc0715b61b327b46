"""What qdiff assumes of other libraries' internals. A failure names the module to look at."""

import inspect
import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from numba import njit
from numba.core.caching import FunctionCache
from numba.core.errors import NumbaError
from qiskit import QuantumCircuit, transpile
from qiskit.primitives import PrimitiveJob, PrimitiveResult
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime import SamplerV2
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from torch.autograd import forward_ad

from qdiff._arrays import is_transformed
from qdiff.devices.ibm import _fake_noise
from qdiff.engine import compiler, lanes
from qdiff.engine.lanes import count_bits, gather, load, scatter, store


def parameters(function):
    return list(inspect.signature(function).parameters)


class TestEngineCompiler:
    def test_both_dispatchers_keep_their_builds_in_an_attribute(self):
        from numba.core.dispatcher import Dispatcher
        from numba.cuda.dispatcher import CUDADispatcher

        for dispatcher in Dispatcher, CUDADispatcher:
            source = inspect.getsource(inspect.getmodule(dispatcher))
            used = set(re.findall(r"self\._cache\.(\w+)", source))
            assert {"load_overload", "save_overload"} <= used
        assert parameters(FunctionCache.flush) == ["self"]
        assert len(parameters(FunctionCache.load_overload)) == 3
        assert len(parameters(FunctionCache._load_overload)) == 3
        assert len(parameters(FunctionCache.save_overload)) == 3

    def test_kernels_are_compiled_without_the_runtime(self):
        def allocate():
            return np.empty(3).size

        assert njit(allocate)() == 3
        with pytest.raises(NumbaError):
            njit(**compiler._OPTIONS)(allocate)()


class TestEngineLanes:
    @pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
    def test_lanes_compute_as_numbers_do(self, dtype):
        @njit
        def compute(numbers, starts, tile):
            store(tile, 0, gather(numbers, starts, 0))
            x = load(tile, 0)
            y = complex(round(x.real), -x.imag) * x.conjugate() - 2.0 * x + count_bits(7)
            scatter(numbers, starts, 1, y)

        (tile,) = lanes.new_tiles(1, 1, dtype().real.dtype)
        numbers = np.random.default_rng(0).normal(0, 3, (tile.shape[-1], 4)).view(complex)
        numbers = numbers.astype(dtype)
        compute(numbers, 2 * np.arange(len(numbers)), tile)
        x, y = numbers.T
        assert np.allclose(y, (x.real.round() - 1j * x.imag) * x.conj() - 2 * x + 3, atol=1e-5)
        vector = "<8 x float>" if dtype is np.complex64 else "<4 x double>"
        assert vector in compute.inspect_llvm(compute.signatures[0])


class TestEngineStateCuda:
    def test_numba_cuda_still_needs_the_alias_that_numpy_removed(self):
        if not (package := find_spec("numba_cuda")):
            pytest.skip("needs the gpu extra")
        sources = Path(package.origin).parent.rglob("*.py")
        assert any("row_stack" in path.read_text(encoding="utf-8") for path in sources)


class TestIbmFakes:
    def test_a_sampler_submits_through_one_private_method(self, monkeypatch):
        monkeypatch.setattr(SamplerV2, "_run", lambda self, pubs: pubs, raising=True)
        circuit = QuantumCircuit(1)
        circuit.measure_all()
        (pub,) = SamplerV2(FakeManilaV2()).run([(circuit, None, 7)])
        assert (pub.circuit, pub.shots, pub.shape) == (circuit, 7, ())

    def test_a_local_job_starts_through_a_private_method(self):
        job = PrimitiveJob(PrimitiveResult, ["sample"])
        job._submit()
        assert list(job.result()) == ["sample"]

    def test_fakes_are_told_from_other_backends(self):
        fake = FakeManilaV2()
        assert _fake_noise.is_named_fake(fake) and _fake_noise.has_recorded_noise(fake)
        assert not _fake_noise.is_named_fake(AerSimulator())
        assert not _fake_noise.has_recorded_noise(AerSimulator())

    def test_a_fake_gives_itself_a_noise_model_when_it_first_runs(self):
        fake = FakeManilaV2()
        assert fake.sim is None and fake.options.noise_model is None
        fake.run(QuantumCircuit(1))
        model = fake.options.noise_model
        assert model == fake._get_noise_model_from_backend_v2() and model._custom_noise_passes
        assert model._local_quantum_errors["x"][0,].id


class TestIbmTranspile:
    def test_qiskit_still_panics_on_a_matrix_beside_a_gate_to_translate(self):
        circuit = QuantumCircuit(2)
        circuit.ch(0, 1), circuit.unitary(np.diag([1, 1j]), 0)
        with pytest.raises(BaseException, match="unreachable") as caught:
            transpile(circuit, AerSimulator(), optimization_level=0)
        assert caught.typename == "PanicException"


class TestTorch:
    def test_transforms_and_forward_mode_show_in_private_state(self):
        """`qdiff._arrays.is_transformed`"""
        x, seen = torch.ones(2), []
        torch.func.vmap(lambda row: seen.append(is_transformed(row)) or row)(x)
        with forward_ad.dual_level():
            seen += [is_transformed(forward_ad.make_dual(x, x)), is_transformed(x)]
        assert seen == [True, True, False]
