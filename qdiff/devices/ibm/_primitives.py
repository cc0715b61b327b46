"""IBM's Sampler and Estimator under a device's options, and what a circuit asks of each."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from functools import lru_cache
from typing import Any, NamedTuple

from qiskit.exceptions import QiskitError
from qiskit.providers import BackendV2
from qiskit_ibm_runtime import EstimatorOptions, EstimatorV2, SamplerOptions, SamplerV2, Session

from qdiff._qiskit import is_real
from qdiff.devices.ibm._fake_noise import has_recorded_noise, users_noise
from qdiff.devices.ibm._fakes import FakeSampler
from qdiff.devices.ibm._options import Options, check_tags
from qdiff.devices.ibm._transpile import Transpiled

_USUAL_REP_DELAY = 250e-6
# The control system's instructions for each gate, from IBM's guide "Job limits". It gives 5 for
# CX, CZ and ECR, and nothing for the fractional gates, which count as those.
_INSTRUCTIONS = {"barrier": 0, "rz": 1, "delay": 1, "sx": 2, "x": 2, "measure": 10, "reset": 17}
_OTHER_GATE, _INITIALISATION = 5, 50


class Load(NamedTuple):
    """What one row of angles asks of a processor."""

    circuits: int
    executions: int
    seconds_per_shot: float
    instructions: int  # on its busiest qubit
    calibration_shots: int = 0  # taken once for all rows


class Primitive:
    """The Sampler or, if it ``estimates``, the Estimator. Nothing else submits a job."""

    def __init__(self, options: Options, estimates: bool) -> None:
        self.estimates = estimates
        self.settings = settings = EstimatorOptions() if estimates else SamplerOptions()
        settings.dynamical_decoupling.enable = bool(options.dynamical_decoupling)
        if isinstance(options.dynamical_decoupling, str):
            settings.dynamical_decoupling.sequence_type = options.dynamical_decoupling
        if estimates:
            settings.resilience_level = options.resilience_level
        if options.twirling or not estimates:
            settings.twirling.enable_gates = settings.twirling.enable_measure = options.twirling
        if options.runtime_options:
            other = SamplerOptions if estimates else EstimatorOptions
            foreign = {each.name for each in fields(other)} - {e.name for e in fields(settings)}
            settings.update(
                **{k: v for k, v in options.runtime_options.items() if k not in foreign}
            )
        self._tags = check_tags([*options.tags, *(settings.environment.job_tags or ())])
        self._level = settings.resilience_level if estimates else 0

    @property
    def twirls_gates(self) -> bool:
        return _is_on(self.settings.twirling.enable_gates, by_default=self._level == 2)

    @property
    def twirls_measurements(self) -> bool:
        return _is_on(self.settings.twirling.enable_measure, by_default=self._level > 0)

    def load(self, backend: BackendV2, circuit: Transpiled, shots: int, n_bases: int) -> Load:
        """What ``shots`` of ``circuit`` in each of its bases ask of ``backend``."""
        shots, factors, overhead, calibration_shots = self._rounded(shots), [1], 1.0, 0
        if self.estimates:
            resilience = self.settings.resilience
            if _is_on(resilience.zne_mitigation, by_default=self._level == 2):
                factors = resilience.zne.noise_factors or [1, 3, 5]
            if resilience.pec_mitigation:
                overhead = resilience.pec.max_overhead or 100
            if _is_on(resilience.measure_mitigation, by_default=self._level > 0):
                calibration_shots = 32 * max(64, math.ceil(shots / 32))
        length, instructions = _extent(circuit, backend)
        circuits = n_bases * len(factors)
        return Load(
            circuits,
            math.ceil(circuits * shots * overhead),
            self._rep_delay(backend) + length * sum(factors) / len(factors),
            math.ceil(n_bases * sum(factors) * instructions),
            calibration_shots,
        )

    def submit(
        self, mode: BackendV2 | Session, pubs: Sequence[tuple], shots: int, tag: str, seconds: int
    ) -> Any:
        """Send a job to IBM, which is to stop it after ``seconds``."""
        primitive = (EstimatorV2 if self.estimates else SamplerV2)(mode, self.settings)
        primitive.options.environment = {
            **vars(self.settings.environment),
            "job_tags": [*self._tags, tag],
        }
        primitive.options.max_execution_time = min(
            seconds, self.settings.max_execution_time or seconds
        )
        if self.estimates:
            primitive.options.default_shots = shots
        return primitive.run(pubs)

    def simulate(self, backend: BackendV2, pubs: Sequence[tuple], seed: int) -> Any:
        """Run a Sampler's job in this process."""
        if self.takes_calibration(backend):
            return FakeSampler(backend, seed).run(pubs)
        sampler = SamplerV2(mode=backend)
        # As an option of the run, since a fake's first run replaces the model that it was given.
        sampler.options.simulator.noise_model = self.noise_model(backend)
        # A seed of 0 would be ignored, and a fixed one would repeat each job's noise.
        sampler.options.simulator.seed_simulator = 1 + seed
        return sampler.run(pubs)

    def noise_model(self, backend: BackendV2) -> Any:
        """The user's own for a simulation, from the options or the backend. It is false if none."""
        given, own = self.settings.simulator.noise_model, users_noise(backend)
        return given if given or own is None else own

    def takes_calibration(self, backend: BackendV2) -> bool:
        """Whether ``backend`` is a fake that is simulated under its recorded noise."""
        return has_recorded_noise(backend) and not self.settings.simulator.noise_model

    def check_gates(self, backend: BackendV2, is_fractional: bool) -> None:
        """Refuse what IBM would refuse only after the queue."""
        if self.twirls_gates and (is_fractional or (is_real(backend) and "rzz" in backend.target)):
            raise ValueError(
                "IBM cannot twirl fractional gates. Leave out fractional_gates, or else twirling "
                "and resilience_level=2."
            )

    def _rounded(self, shots: int) -> int:
        """Twirling takes equally many shots of each random circuit."""
        if not (self.twirls_gates or self.twirls_measurements):
            return shots
        twirling = self.settings.twirling
        given = twirling.shots_per_randomization, twirling.num_randomizations
        each, times = (value if isinstance(value, int) else None for value in given)
        each = each or (math.ceil(shots / times) if times else max(64, math.ceil(shots / 32)))
        return each * (times or math.ceil(shots / each))

    def _rep_delay(self, backend: BackendV2) -> float:
        configuration = backend.configuration() if hasattr(backend, "configuration") else None
        default = getattr(configuration, "default_rep_delay", _USUAL_REP_DELAY)
        return self.settings.execution.rep_delay or default


def _is_on(option: object, by_default: bool) -> bool:
    return option if isinstance(option, bool) else by_default


@lru_cache(maxsize=256)
def _extent(circuit: Transpiled, backend: BackendV2) -> tuple[float, int]:
    """The seconds that one shot runs for, and the instructions on the busiest qubit."""
    seconds = 0.0
    with suppress(QiskitError):  # a simulator's gates take no time
        seconds = circuit.native.estimate_duration(backend.target)
    instructions: Counter[object] = Counter()
    for gate in circuit.native.data:
        instructions.update(dict.fromkeys(gate.qubits, _INSTRUCTIONS.get(gate.name, _OTHER_GATE)))
    return seconds, _INITIALISATION + max(instructions.values(), default=0)
