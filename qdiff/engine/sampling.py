"""Means of correlated ±1 outcomes, drawn without drawing each shot."""

from typing import Annotated

import numpy as np

from qdiff._arrays import Floats, Integers
from qdiff.engine.compiler import allocating

_NO_VARIANCE = 1e-12


def correlated_means(
    means: Annotated[Floats, "rows outcomes"],
    left: Integers,
    right: Integers,
    products: Annotated[Floats, "rows pairs"],
    shots: int,
    rng: np.random.Generator,
) -> Annotated[Floats, "rows outcomes"]:
    """Means over `shots`, given the true `means` and, for `left` < `right`, those of products.

    Each outcome is drawn about its linear prediction from those before it. Of its shots, the share
    that this explains is fixed and the rest are binomial. So an outcome that is uncorrelated is
    binomial, one that equals another copies it, and all have values that shots could give.
    Covariances are right up to terms in 1 / shots².
    """
    means, products = np.ascontiguousarray(means), np.ascontiguousarray(products)
    return _draw(means, left, right, products, shots, rng)


@allocating
def _draw(
    means: Floats,
    left: Integers,
    right: Integers,
    products: Floats,
    shots: int,
    rng: np.random.Generator,
) -> Floats:
    size = means.shape[1]
    first = np.arange(size)  # the earliest outcome that each is correlated with
    for pair in range(len(left)):
        first[right[pair]] = min(first[right[pair]], left[pair])
    # The covariance matrix becomes L in L D Lᵀ, where D holds the unexplained variances.
    lower, unexplained, surprises = np.empty((size, size)), np.empty(size), np.empty(size)
    results = np.empty(means.shape)
    for row in range(len(means)):
        mean = means[row]
        for i in range(size):
            lower[i, first[i] : i] = 0.0
        for pair in range(len(left)):
            i, j = right[pair], left[pair]
            lower[i, j] = products[row, pair] - mean[i] * mean[j]
        for i in range(size):
            variance = 1 - mean[i] ** 2
            unexplained[i], predicted = variance, mean[i]
            for j in range(first[i], i):
                covariance = lower[i, j]
                for k in range(max(first[i], first[j]), j):
                    covariance -= lower[i, k] * lower[j, k] * unexplained[k]
                lower[i, j] = covariance / unexplained[j] if unexplained[j] > _NO_VARIANCE else 0.0
                unexplained[i] -= lower[i, j] * covariance
                predicted += lower[i, j] * surprises[j]
            share = min(max(unexplained[i] / max(variance, _NO_VARIANCE), 0.0), 1.0)
            chance = min(max((1 + predicted) / 2, 0.0), 1.0)
            n_free = min(int(share * shots + rng.random()), shots)
            n_ups = rng.binomial(n_free, chance) + int((shots - n_free) * chance + rng.random())
            results[row, i] = 2 * n_ups / shots - 1
            surprises[i] = results[row, i] - predicted
    return results
