"""What jobs ask of a processor, and what IBM billed for them."""

from collections.abc import Iterable
from dataclasses import dataclass, field

SECONDS_PER_JOB = 2.0


@dataclass
class Cost:
    """The size of some IBM jobs, their estimated processor time and, once known, their bill.

    Attributes
    ----------
    jobs : int
        Submissions, each of which waits in the queue.
    circuits : int
        Circuits with their angles bound.
    shots : int
        Shots of all circuits together, with those that twirling and mitigation add.
    two_qubit_depth : int
        The most layers of two-qubit gates in any transpiled circuit.
    seconds_per_shot : float
        The mean length of a circuit on its processor, plus that processor's pause between shots.
    billed : float or None
        The seconds that IBM has reported for the jobs. None if it has reported nothing.

    Examples
    --------
    >>> Cost(jobs=2, circuits=100, shots=100_000, seconds_per_shot=0.004).seconds
    404.0
    """

    jobs: int = 0
    circuits: int = 0
    shots: int = 0
    two_qubit_depth: int = 0
    seconds_per_shot: float = field(default=0.35e-3, compare=False)
    billed: float | None = field(default=None, compare=False)

    @property
    def seconds(self) -> float:
        """The estimated processor time."""
        return SECONDS_PER_JOB * self.jobs + self.seconds_per_shot * self.shots

    def add(self, other: "Cost") -> None:
        """Add ``other`` to this cost, in place."""
        if other.shots:
            running = self.seconds_per_shot * self.shots + other.seconds_per_shot * other.shots
            self.seconds_per_shot = running / (self.shots + other.shots)
        if other.billed is not None:
            self.billed = (self.billed or 0.0) + other.billed
        self.jobs += other.jobs
        self.circuits += other.circuits
        self.shots += other.shots
        self.two_qubit_depth = max(self.two_qubit_depth, other.two_qubit_depth)

    def to_dict(self) -> dict[str, float]:
        """The counts by name, ``seconds``, and ``billed`` if it is known."""
        names = ("jobs", "circuits", "shots", "two_qubit_depth", "seconds", "billed")
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def __str__(self) -> str:
        return (
            f"{self.jobs:,} job{'s' * (self.jobs != 1)}, {self.circuits:,} circuits, "
            f"{self.shots:,} shots, two-qubit depth {self.two_qubit_depth}, "
            f"about {self.seconds:,.1f} s of processor time"
        ) + ("" if self.billed is None else f", {self.billed:,.1f} s billed")


def total(costs: Iterable[Cost]) -> Cost:
    """The ``costs`` added up."""
    whole = Cost()
    for cost in costs:
        whole.add(cost)
    return whole
