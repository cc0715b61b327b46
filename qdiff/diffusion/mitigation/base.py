"""What the two devices that `mitigate` makes have in common."""

from functools import cached_property
from typing import Self

from qdiff._fitting import fits_are_provisional
from qdiff._seeding import Seed, draw_seed, make_rng
from qdiff.devices import Backend, RowDevice
from qdiff.diffusion.mitigation.backend import noisy_row_device
from qdiff.storage import Storable, Stored, schema


class BaseMitigatedDevice(RowDevice, Storable):
    """Runs circuits on a noisy ``backend``, and corrects the results.

    A subclass adds what it has learnt to the schema, whose fields are its constructor's arguments.
    """

    _schema = schema(
        "backend", seed="_rng", placement="_placement", is_provisional="_is_provisional"
    )

    def __init__(
        self,
        backend: Backend,
        seed: Seed,
        placement: dict[str, object] | None,
        is_provisional: bool,
    ) -> None:
        super().__init__(getattr(backend, "wires", None), seed=draw_seed(make_rng(seed)))
        self.backend = backend
        self._placement = placement or {}
        self._is_provisional = is_provisional

    @cached_property
    def _device(self) -> RowDevice:
        """Made on first use, so that loading a model needs no account and no network."""
        return noisy_row_device(self.backend, self._rng, self._placement)

    @property
    def shifts_every_gate(self) -> bool:  # type: ignore[override]
        return self._device.shifts_every_gate

    def with_backend(self, backend: Backend, seed: Seed = None) -> Self:
        """A copy that runs on ``backend``, which must have the noise that this one learnt."""
        return self._from_stored(self._to_stored() | {"backend": backend, "seed": seed})

    def _check_learnt(self) -> None:
        """Refuse real runs of a mitigator whose known circuits were only priced."""
        if self._is_provisional and not fits_are_provisional():
            raise ValueError(
                "This was mitigated in a dry run, so its known circuits never ran and its results "
                "would be meaningless. Call mitigate again, outside the dry run."
            )

    @classmethod
    def _from_stored(cls, state: Stored) -> Self:
        return cls(**state)
