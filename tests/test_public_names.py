"""The API reference lists every exported name, and each that a release has shown still imports."""

import re
from importlib import import_module
from inspect import isclass, isfunction

import pytest

RELEASED = {
    "qdiff": """
        QuantumClassifier QuantumRegressor ReuploadingLayer CovariantMap FeatureMap
        FidelityKernel QuantumSVC QuantumSVR TableMap ZZMap BayesianNetwork Node Posterior
        QuantumInference StatePreparation Drift Noise Unraveling unravel Mitigator StateDenoiser
        intervals mitigate dry_run ibm_options load save Ansatz AnsatzLayer ProjectedKernel
        ExpvalMitigator jit
    """,
    "qdiff.variational": """
        Reuploading
    """,
    "qdiff.datasets": """
        make_cosets
    """,
    "qdiff.noise": """
        GateCalibration Instruction Jump Measurement NoisyCircuit Paths as_states find_backend
        Patch best_qubits
    """,
    "qdiff.diffusion": """
        ChainExperiment Estimate ForwardProcess Interval Intervals MeasuredBasis MitigatedDevice
        OrnsteinUhlenbeck Perturbed ScoreNetwork UnravelingProcess euler_maruyama infidelity
        last make_ghz_states probability_flow score_matching_loss stochastic_runge_kutta wiener
        ExpvalEstimate MitigatedExpvalDevice
    """,
    "qdiff.devices": """
        AngleTemplate BatchDevice RowDevice TrajectoryDevice make_device make_qnode DeviceTraits
        PauliDevice placement_of traits_of
    """,
    "qdiff.devices.ibm": """
        BudgetError Cost IBMDevice JobError find_backend is_dry_run JobRecord Quota cancel_jobs
        fetch_jobs list_jobs quotas restart_seed
    """,
    "qdiff.storage": """
        Checkpoint Storable atomic_write read_needs read_notes fingerprint schema upgrades
    """,
    "qdiff.bayes": "MostProbable Resources",
    "qdiff.devices.jit": "FailedGuardError JittedQNode TracedValueError UntracedWarning map_rows",
    "qdiff.devices.conformance": "check_device",
    "qdiff.devices.outcomes": "Distribution",
}


@pytest.mark.parametrize("module", RELEASED)
def test_released_names_are_still_there(module):
    home = import_module(module)
    assert [name for name in RELEASED[module].split() if not hasattr(home, name)] == []


@pytest.mark.parametrize("module", RELEASED)
def test_the_reference_lists_each_exported_class_and_function(module, pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "api.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"^ +(qdiff\.[\w.]+)$", page, re.MULTILINE))
    home = import_module(module)
    exported = {name: getattr(home, name) for name in getattr(home, "__all__", ())}
    names = [name for name, thing in exported.items() if isclass(thing) or isfunction(thing)]
    assert [name for name in names if not {f"qdiff.{name}", f"{module}.{name}"} & listed] == []
