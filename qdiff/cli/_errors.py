"""Telling a user's mistake from a bug, and saying it in one line."""

from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

_CONFIG_MISTAKES = (HydraException, OmegaConfBaseException, YAMLError)
_MISTAKES = (ValueError, TypeError, OSError, MemoryError, *_CONFIG_MISTAKES)


def is_mistake(error: BaseException) -> bool:
    """Whether the error is a refusal, by qdiff or by a device, rather than a bug."""
    library = type(error).__module__.partition(".")[0]
    return isinstance(error, _MISTAKES) or library in ("qdiff", "pennylane")


def one_line(error: BaseException) -> str:
    """The error's message, without what only a developer could use."""
    text = error.strerror if isinstance(error, OSError) and not error.filename else None
    text = text or str(error) or type(error).__name__
    if isinstance(error, _CONFIG_MISTAKES):
        if "hydra/launcher/" in text:
            return "Launchers need the cluster extra. Install pennylane-qdiff[cluster]."
        # What follows is Hydra's internals, or advice to add a key that no task would read.
        for noise in ("Config search path", "To append to", "See https", "full_key"):
            text = text.partition(noise)[0]
        text += " (Arguments are key=value; qdiff task=NAME --help lists the keys.)"
    return " ".join(text.split())
