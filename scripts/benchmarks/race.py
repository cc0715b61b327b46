"""Time calls side by side, after checking that they compute the same thing."""

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import Timing, seconds
from qdiff._arrays import to_numpy

ROUNDING = 1e-9
#: Under torch, PennyLane rounds Lightning's values to single precision.
SINGLE_PRECISION = 1e-6


def race(job, interface, ours, peers, *, references=None, noise=None, tolerance=ROUNDING, note=""):
    """`ours`, `peers` and `references` are calls that return an array. Checking warms them up.

    With a `ShotNoise` each must pass its check. Otherwise all must agree within `tolerance`, as a
    share of the largest entry.
    """
    references = references or {}
    calls = {"qdiff": ours, **peers, **references}
    expected = None if noise else to_numpy(ours())
    for name, call in calls.items():
        if noise:
            noise.check(lambda call=call: to_numpy(call()), f"{job}: {name}")
        else:
            check_same(call(), expected, f"{job}: {name}", tolerance)
    return Timing(
        job,
        interface,
        seconds(ours, warm=False),
        {name: best_seconds(name, call) for name, call in peers.items()},
        {name: seconds(call, warm=False) for name, call in references.items()},
        note,
    )


def check_same(result, expected, name, tolerance=ROUNDING):
    allowed = tolerance * np.abs(expected).max()
    assert allowed > 0, f"{name}: a result of zeros shows nothing"
    np.testing.assert_allclose(to_numpy(result), expected, rtol=0, atol=allowed, err_msg=name)


def best_seconds(name, call):
    """A warm peer's time on all threads or on one, where small jobs often do best."""
    time = seconds(call, warm=False)
    if time > 0.3 or "jax" in name:
        return time
    with threadpool_limits(1):
        return min(time, seconds(call, budget=0.15, warm=False))
