"""Which instance of an account pays, and how much time each has left."""

from collections.abc import Sequence
from typing import NamedTuple

from qiskit_ibm_runtime import IBMBackend, QiskitRuntimeService

from qdiff._qiskit import describe_instance, instance_of, may_pay
from qdiff.devices.ibm import _client
from qdiff.devices.ibm._blocks import options_in_force
from qdiff.devices.ibm._budget import BudgetError
from qdiff.devices.ibm._cost import Cost, total
from qdiff.devices.ibm._options import Options
from qdiff.noise.description import sign_in


class Quota(NamedTuple):
    """An instance's processor time in the present period, as IBM reports it.

    Attributes
    ----------
    instance, plan : str
        The names of the instance and of its plan.
    is_free : bool
        Whether the plan is a free one or a trial.
    used : float
        The seconds used so far.
    remaining : float or None
        The seconds that are left, or None if the instance has no limit.

    Examples
    --------
    >>> Quota("open-instance", "open", is_free=True, used=45.0, remaining=555.0).remaining
    555.0
    """

    instance: str
    plan: str
    is_free: bool
    used: float
    remaining: float | None


def quotas() -> list[Quota]:
    """Ask IBM for the `Quota` of each instance of your account.

    The account is the default one, unless an open `ibm_options` block names another.

    Examples
    --------
    >>> [(quota.instance, quota.remaining) for quota in quotas()]  # doctest: +SKIP
    [('open-instance', 555.0)]
    """
    service = sign_in(options_in_force({}).account)
    return [_quota(service, instance["crn"]) for instance in service.instances()]


def check_payer(backend: IBMBackend, options: Options, costs: Sequence[Cost]) -> None:
    """Refuse a paid instance that nobody chose, and jobs that would wait for their quota."""
    session = options.session.session or _client.session_around()
    if session is not None and session.backend() == backend.name:
        backend = _client.backend_of(session)
    service, crn = backend.service, instance_of(backend)
    instance = describe_instance(service, crn)
    is_named = options.instance in (crn, instance["name"])
    if not (is_named or may_pay(backend)):
        raise BudgetError(
            f"Not sent: {backend.name} is on the paid instance {instance['name']!r}, and none of "
            "the account's instances was chosen. To pay there, name it: "
            f"qdiff.ibm_options(instance={instance['name']!r}), or ibm.instance=NAME."
        )
    remaining = _quota(service, crn).remaining
    if remaining is not None and remaining < total(costs).seconds:
        raise BudgetError(
            f"Not sent: {total(costs)}. The instance {instance['name']!r} has only "
            f"{remaining:,.0f} s left. Use fewer shots or rows, or another instance."
        )


def _quota(service: QiskitRuntimeService, crn: str) -> Quota:
    def usage() -> dict:
        with _client.on_instance(service, crn):
            return service.usage()

    instance, seconds = describe_instance(service, crn), _client.patiently(usage)
    used, remaining = (
        seconds.get("usage_consumed_seconds", 0),
        seconds.get("usage_remaining_seconds"),
    )
    return Quota(instance["name"], instance["plan"], instance["is_free"], used, remaining)
