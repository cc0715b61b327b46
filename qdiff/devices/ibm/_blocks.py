"""The blocks that set options for the devices inside models, and what is in force within them."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import joblib
from joblib import parallel_config

from qdiff._fitting import attempt, provisional_fits
from qdiff._qiskit import block_options, open_blocks
from qdiff._seeding import Seed
from qdiff._traits import is_processor, traits_of
from qdiff.devices.ibm._budget import (
    DEFAULT_BUDGET,
    Budget,
    BudgetError,
    Ledger,
    SharedLedger,
    ledger_in,
)
from qdiff.devices.ibm._cost import Cost
from qdiff.devices.ibm._options import Options, check_options
from qdiff.devices.ibm._processes import announced, announced_by_parents, is_worker
from qdiff.devices.ibm._runs import end_runs, run_in

if TYPE_CHECKING:
    from qiskit_ibm_runtime import Batch, Session

Item = TypeVar("Item")

# Process-wide rather than per thread: a worker thread that missed a dry run would spend money.
_dry_runs: list[Cost] = []
# What real processors fall back on. Models make devices as they go, so it spans the process.
_default_ledger = Ledger(DEFAULT_BUDGET)


@contextmanager
def ibm_options(
    *,
    budget: float | None = None,
    account: str | None = None,
    instance: str | None = None,
    job_dir: str | os.PathLike[str] | None = None,
    layout: Sequence[int] | None = None,
    optimization_level: int | None = None,
    fractional_gates: bool | None = None,
    resilience_level: int | None = None,
    tags: Sequence[str] | None = None,
    dynamical_decoupling: bool | str | None = None,
    twirling: bool | None = None,
    session: "bool | Session | None" = None,
    batch: "bool | Batch | None" = None,
    runtime_options: Mapping[str, Any] | None = None,
    retries: int | None = None,
    progress: bool | None = None,
) -> Iterator[None]:
    """Set options for every ``qdiff.ibm`` device that runs in the block, inside models too.

    An argument of the device itself overrides the block's option. Budgets are the exception: a job
    must fit all of them. If any option is set, joblib runs its tasks in this process, since
    workers would not see the option.

    Parameters
    ----------
    budget : float, optional
        The processor seconds that IBM may bill for all jobs in the block together. Without a
        budget, all jobs that a process sends to real processors share 60 s, and fakes have no
        limit.
    account : str, optional
        The name of a saved Qiskit account, if it is not the default one.
    instance : str, optional
        The name or CRN of the instance that pays. By default, the instance that was saved with the
        account, or the account's only one, even if that is paid. Failing both, a free one.
    job_dir : path-like, optional
        The folder of the job journal. By default ``./qdiff-jobs`` on real processors, and no
        journal on fakes.
    layout : sequence of int, optional
        The physical qubit of each of the device's wires. By default they are chosen by calibration.
    optimization_level : {0, 1, 2, 3}, default=2
        The level of Qiskit's transpiler.
    fractional_gates : bool, default=False
        Whether to use the RX and RZZ gates of a real processor that is given by name.
    resilience_level : {0, 1, 2}, optional
        Have IBM's Estimator measure expectations: as they are (0), with readout mitigation (1), or
        with zero-noise extrapolation too (2). By default, and on fakes, the Sampler is used.
    tags : sequence of str, optional
        Up to seven tags to find the jobs by at IBM.
    dynamical_decoupling : bool or {"XX", "XpXm", "XY4"}, default=False
        Pulses on idle qubits. They have no effect on fakes.
    twirling : bool, default=False
        Pauli twirling of gates and measurements. It has no effect on fakes.
    session : bool or qiskit_ibm_runtime.Session, default=False
        True opens a Session, or pass your own. IBM bills a Session for as long as it is open.
    batch : bool or qiskit_ibm_runtime.Batch, default=False
        True opens a Batch, or pass your own. IBM bills only its jobs.
    runtime_options : dict, optional
        Further options of IBM's Sampler and Estimator, as ``{"execution": {"rep_delay": 1e-4}}``.
    retries : int, default=2
        How often a job that failed through IBM's fault, and cost nothing, is sent again.
    progress : bool, default=True
        Whether to show the state of jobs while waiting for a real processor.

    Examples
    --------
    >>> import pennylane as qml
    >>> with ibm_options(budget=1):
    ...     qml.QNode(lambda: qml.expval(qml.X(0)), qml.device("qdiff.ibm"), shots=1000)()
    Traceback (most recent call last):
    qdiff...BudgetError: Not sent: 1 job, ...
    """
    options = check_options(locals())
    with attempt(), ExitStack() as stack:
        if options.keys() - {"progress"}:
            stack.enter_context(parallel_config(backend="sequential"))
        if budget is not None:
            folder = stack.enter_context(announced("budget"))
            options["budget"] = SharedLedger(folder, options["budget"].seconds)
        if "session" in options:
            stack.callback(options["session"].close)
        stack.enter_context(_pushed(open_blocks, (os.getpid(), options)))
        yield
    # A worker is stopped without an ending of its own, so its block stands for its script.
    if is_worker() and not _own_blocks():
        end_runs()


@contextmanager
def dry_run() -> Iterator[Cost]:
    """Count what the ``qdiff.ibm`` devices would send in the block, and send nothing.

    Circuits are transpiled, and their results are random bits, so discard what the block computes.
    A model that is fitted in the block can predict there, and returns to its earlier state when
    the block ends. Inside the block, joblib runs its tasks in this process.

    Yields
    ------
    Cost
        Jobs, circuits, shots, two-qubit depth and estimated seconds, which grow as the block runs.

    Examples
    --------
    >>> import pennylane as qml
    >>> with dry_run() as cost:
    ...     _ = qml.QNode(lambda: qml.expval(qml.X(0)), qml.device("qdiff.ibm"), shots=1000)()
    >>> cost.jobs, cost.shots
    (1, 1000)
    """
    cost = Cost()
    sequential = parallel_config(backend="sequential")
    with sequential, announced("dry-run"), _pushed(_dry_runs, cost), provisional_fits():
        yield cost


def is_dry_run() -> bool:
    """Whether a `dry_run` is open, so that results from IBM devices mean nothing.

    Examples
    --------
    >>> from qdiff.devices.ibm import dry_run, is_dry_run
    >>> with dry_run():
    ...     is_dry_run()
    True
    """
    return bool(_dry_runs)


def record_dry_run(cost: Cost) -> None:
    """Add ``cost`` to every open dry run."""
    for total in _dry_runs:
        total.add(cost)


def restart_seed(random_state: Seed, backend: object, *data: object) -> Seed:
    """A seed for training on ``backend`` that stays the same when an interrupted run restarts.

    With it, the restarted run asks for the same circuits, and so finds in the journal the results
    that it has paid for. ``random_state`` is returned if it is not None. Otherwise a seed is drawn
    and kept in the journal, under a hash of ``data``. Without a journal, the result is None.

    Examples
    --------
    >>> restart_seed(7, "ibm_fez"), restart_seed(None, "auto")
    (7, None)
    """
    if random_state is not None or is_dry_run():
        return random_state
    if not (is_processor(backend) or hasattr(backend, "own_options")):
        # A mitigated device runs its circuits on a backend of its own.
        inner = getattr(backend, "backend", None)
        return None if inner is None else restart_seed(None, inner, *data)
    options = options_in_force(getattr(backend, "own_options", {}))
    folder = options.journal(traits_of(backend).costs_money)
    return run_in(folder).seed(joblib.hash(data)[:24]) if folder else None


def check_may_spend() -> None:
    """Refuse to pay from a process that escapes the dry run or the options of another."""
    if announced_by_parents("dry-run"):
        raise BudgetError(
            "Not sent: this is a worker process or a program whose parent is in a dry run, which "
            "cannot count its jobs. Do this work in the process that opened qdiff.dry_run()."
        )
    has_parents_budget = bool(announced_by_parents("budget"))
    if _own_blocks():
        is_bounded = has_parents_budget or any("budget" in block for block in _own_blocks())
        may_spend = is_bounded or not is_worker()
    else:
        may_spend = not (has_parents_budget or is_worker())
    if not may_spend:
        raise BudgetError(
            "Not sent: this is a worker process, which the options of the main process do not "
            "reach. Use n_jobs=1, or run in qdiff.ibm_options(budget=...) and choose no joblib "
            "backend there. To give each task a budget of its own, open that block in the task; in "
            "a sweep, give ibm.budget=SECONDS."
        )


def options_in_force(own: Mapping[str, Any]) -> Options:
    """Every option for a device: its ``own``, else the innermost block's, else the default."""
    return Options(**block_options().new_child(dict(own)))


def budget_in_force(own: Mapping[str, Any], is_real: bool) -> Budget:
    """A device's ``own`` budget, and those of all blocks around it, in parent processes too."""
    ledgers: list[Ledger] = [*map(ledger_in, announced_by_parents("budget"))] if is_real else []
    ledgers += [given["budget"] for given in (*_own_blocks(), own) if "budget" in given]
    return Budget(ledgers or [_default_ledger] * is_real)


def _own_blocks() -> list[dict[str, Any]]:
    """A forked process inherits its parent's blocks, and reaches their budgets as any child."""
    return [given for process, given in open_blocks if process == os.getpid()]


@contextmanager
def _pushed(stack: list[Item], item: Item) -> Iterator[None]:
    """``item`` is in force for the circuits that the block asks for, and for no others."""
    _wait_for_jax()
    stack.append(item)
    try:
        try:
            yield
        finally:
            _wait_for_jax()
    finally:
        stack[:] = [other for other in stack if other is not item]


def _wait_for_jax() -> None:
    """A compiled function may return before its circuits run, and so outlast its block."""
    if bridge := sys.modules.get("qdiff.circuits.jax_bridge"):
        bridge.wait_for_compiled_code()
