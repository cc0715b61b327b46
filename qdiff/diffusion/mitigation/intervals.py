"""Error bars for any function of mitigated results."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pennylane as qml

from qdiff._arrays import Floats
from qdiff._limits import check_number
from qdiff.diffusion.mitigation.estimate import central
from qdiff.diffusion.mitigation.responding import Numbers, Run, Uncertain, responding

Result = TypeVar("Result")


class Intervals(NamedTuple, Generic[Result]):
    """A mitigated result with its error bars. Each field has the result's own shape.

    Attributes
    ----------
    value, low, high : number or array
        The estimate, and the ends of its interval.
    flagged : bool or array
        Where the result depends on a flagged circuit or value. Its interval is then infinite.
    """

    value: Result
    low: Result
    high: Result
    flagged: Result


def intervals(
    function: Callable[..., Result], *args: object, level: float = 0.9, **kwargs: object
) -> Intervals[Result]:
    """Call ``function(*args, **kwargs)`` once, and give its result with posterior intervals.

    The circuits run once. The function is then called again for each posterior draw, which stands
    in for their results. The draws allow for errors that all circuits share, which do not average
    out of a sum as shot noise does. :func:`mitigate` has an example.

    Parameters
    ----------
    function : callable
        A QNode from :func:`mitigate`, a numeric method of a model from it (``predict`` of a
        regressor, ``predict_proba``, ``decision_function``), or your own function of those.
    level : float, default=0.9
        The share of the posterior that each interval holds.

    Returns
    -------
    Intervals
        The named tuple ``(value, low, high, flagged)``.
    """
    check_number("level", level, high=1, open_low=True)
    posteriors: list[Uncertain] = []

    def run_and_keep(run: Run, n_rows: list[int]) -> list[Numbers]:
        posteriors.extend(latest := run())
        return [each.estimate for each in latest]

    def call_with(tables: Iterable[Numbers]) -> list[Floats]:
        left = iter(tables)

        def replay(run: Run, n_rows: list[int]) -> list[Numbers]:
            answers = list(islice(left, len(n_rows)))
            if list(map(len, answers)) != n_rows:
                raise ValueError("Intervals need a function that runs the same circuits each time.")
            return answers

        with responding(replay):
            return _leaves(function(*args, **kwargs))

    with responding(run_and_keep):
        value = function(*args, **kwargs)
    leaves = _leaves(value)
    if not posteriors:
        raise ValueError("The function ran no mitigated circuit. Pass it what mitigate() returned.")
    if any(leaf.dtype.kind != "f" for leaf in leaves):
        raise TypeError(
            "Intervals need real-valued results, and labels or counts are none. Use expectation "
            "values, probabilities, predict_proba or decision_function."
        )

    views = [[each.draws for each in posteriors]]
    is_one_circuit = sum(len(each.estimate) for each in posteriors) == 1
    if not is_one_circuit and any(each.aligned is not None for each in posteriors):
        views.append([each.draws if each.aligned is None else each.aligned for each in posteriors])
    drawn = [[call_with(tables) for tables in zip(*view, strict=False)] for view in views]
    moved = call_with(each.scrambled for each in posteriors)
    sparse = call_with(each.extreme for each in posteriors)
    fields = []
    for index, leaf in enumerate(leaves):
        points = [leaf, sparse[index]]
        ends = [central(np.array([call[index] for call in view]), points, level) for view in drawn]
        flagged = ~np.isclose(moved[index], leaf, rtol=1e-9, atol=1e-12)
        low = np.where(flagged, -np.inf, np.min([end.low for end in ends], axis=0))
        high = np.where(flagged, np.inf, np.max([end.high for end in ends], axis=0))
        fields.append([low[()], high[()], flagged[()]])
    structure = qml.pytrees.flatten(value)[1]
    return Intervals(
        value, *(qml.pytrees.unflatten(field, structure) for field in zip(*fields, strict=True))
    )


def _leaves(result: object) -> list[Floats]:
    return [np.asarray(qml.math.unwrap([leaf])[0]) for leaf in qml.pytrees.flatten(result)[0]]
