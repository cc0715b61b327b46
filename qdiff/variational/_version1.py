"""Estimators from files of format 1, which held their private attributes."""

from functools import partial
from importlib import import_module

from qdiff._adam import Adam
from qdiff.storage import Stored, upgrades
from qdiff.variational._state import TrainingState

_RENAMED = {"_layer": "layer", "_state": "training", "_flat_target": "flat_target"}


@upgrades("qdiff.variational.State")
def _training_state(state: Stored) -> TrainingState:
    moments = state.pop("momentum"), state.pop("variance")
    # Each fit sets the betas anew.
    return TrainingState(adam=Adam(*moments, (0.9, 0.99), steps=state["steps"]), **state)


def _estimator(name: str, state: Stored) -> object:
    cls = getattr(import_module("qdiff.variational"), name)  # which is loaded on first use
    return cls._from_stored({_RENAMED.get(field, field): value for field, value in state.items()})


for _name in "QuantumClassifier", "QuantumRegressor":
    upgrades(f"qdiff.variational.{_name}")(partial(_estimator, _name))
