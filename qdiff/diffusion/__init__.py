"""Score models that reverse noise: on state vectors, and on measured counts and expectations."""

from qdiff.circuits.quantities import Basis as MeasuredBasis
from qdiff.diffusion.denoising.denoiser import StateDenoiser
from qdiff.diffusion.denoising.states import infidelity, make_ghz_states
from qdiff.diffusion.denoising.unraveling import UnravelingProcess
from qdiff.diffusion.mitigation.chain import ChainExperiment
from qdiff.diffusion.mitigation.device import MitigatedDevice
from qdiff.diffusion.mitigation.estimate import Estimate, Interval
from qdiff.diffusion.mitigation.expval.device import MitigatedExpvalDevice
from qdiff.diffusion.mitigation.expval.estimate import ExpvalEstimate
from qdiff.diffusion.mitigation.expval.mitigator import ExpvalMitigator
from qdiff.diffusion.mitigation.intervals import Intervals, intervals
from qdiff.diffusion.mitigation.mitigate import mitigate
from qdiff.diffusion.mitigation.mitigator import Mitigator
from qdiff.diffusion.score.loss import score_matching_loss
from qdiff.diffusion.score.network import ScoreNetwork
from qdiff.diffusion.score.ornstein_uhlenbeck import OrnsteinUhlenbeck
from qdiff.diffusion.score.process import ForwardProcess, Perturbed
from qdiff.diffusion.score.solvers import (
    euler_maruyama,
    last,
    probability_flow,
    stochastic_runge_kutta,
    wiener,
)

__all__ = [
    "ChainExperiment",
    "Estimate",
    "ExpvalEstimate",
    "ExpvalMitigator",
    "ForwardProcess",
    "Interval",
    "Intervals",
    "MeasuredBasis",
    "MitigatedDevice",
    "MitigatedExpvalDevice",
    "Mitigator",
    "OrnsteinUhlenbeck",
    "Perturbed",
    "ScoreNetwork",
    "StateDenoiser",
    "UnravelingProcess",
    "euler_maruyama",
    "infidelity",
    "intervals",
    "last",
    "make_ghz_states",
    "mitigate",
    "probability_flow",
    "score_matching_loss",
    "stochastic_runge_kutta",
    "wiener",
]
