"""Telling a user's mistake from a bug, and saying it in one line."""

from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

_CONFIG_MISTAKES = (HydraException, OmegaConfBaseException, YAMLError)
_MISTAKES = (ValueError, TypeError, OSError, MemoryError, *_CONFIG_MISTAKES)
_NO_SLURM = 'Could not detect "srun"'  # submitit says so in a bare RuntimeError


def is_mistake(error: BaseException) -> bool:
    """Whether the error is a refusal, by qdiff or by a device, rather than a bug."""
    library = type(error).__module__.partition(".")[0]
    is_refusal = isinstance(error, _MISTAKES) or library in ("qdiff", "pennylane")
    return is_refusal or _NO_SLURM in str(error)


def one_line(error: BaseException) -> str:
    """The error's message, without what only a developer could use."""
    text = error.strerror if isinstance(error, OSError) and not error.filename else None
    text = text or str(error) or type(error).__name__
    if _NO_SLURM in text:
        return (
            "This machine has no Slurm (srun is not on the PATH). Run the sweep on a cluster's "
            "login node, or here with launcher=joblib or launcher=submitit_local."
        )
    if isinstance(error, _CONFIG_MISTAKES):
        if "hydra/launcher/" in text:
            return "Launchers need the cluster extra. Install pennylane-qdiff[cluster]."
        # What follows is Hydra's internals, or advice to add a key that no task would read.
        for noise in ("Config search path", "To append to", "See https", "full_key"):
            text = text.partition(noise)[0]
        text += " (Arguments are key=value; qdiff task=NAME --help lists the keys.)"
    return " ".join(text.split())
