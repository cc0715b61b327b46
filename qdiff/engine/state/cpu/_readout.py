"""Measure states, and take a measurement's cotangent back to them."""

import numpy as np
from numpy import ndarray

from qdiff.engine.compiler import Records, kernel
from qdiff.engine.state.cpu._tile_ops import sign_of


@kernel
def expectations(
    states: ndarray,
    groups: Records,
    terms: Records,
    signs: ndarray,
    values: ndarray,
    products: ndarray,
) -> None:
    """Add each Pauli word's expectation to `values`. A group's words flip the same bits."""
    width = signs.shape[1]
    real, imag = products[0], products[1]
    for row in range(len(states)):
        for g in range(len(groups)):
            group = groups[g]
            within = group.flips & (width - 1)
            across = group.flips - within
            # A word is Hermitian, so a line and its partner give the same sum: take one, twice.
            skipped, count = across & -across, 2.0 if across else 1.0
            for start in range(0, states.shape[1], width):
                if start & skipped:
                    continue
                line, partner = states[row, start:], states[row, start ^ across :]
                if group.flips == 0:
                    for i in range(width):
                        real[i] = line[i].real * line[i].real + line[i].imag * line[i].imag
                else:
                    for i in range(width):
                        product = partner[np.uint64(i ^ within)].conjugate() * line[i]
                        real[i], imag[i] = product.real, product.imag
                for t in range(group.start, group.stop):
                    term = terms[t]
                    pattern, part = signs[term.pattern], products[term.part]
                    total = part[0] - part[0]
                    for i in range(width):
                        total += pattern[i] * part[i]
                    values[row, term.position] += total * count * sign_of(start, term.signs)


@kernel
def expectations_backward(
    states: ndarray,
    groups: Records,
    terms: Records,
    signs: ndarray,
    weights: ndarray,
    cotangents: ndarray,
    factors: ndarray,
    first: int,
    last: int,
) -> None:
    """Add ``2 O state`` to `cotangents`, where O sums the words with each row's weights.

    Only the lines from the amplitude `first` to `last` are written, each while it is in cache.
    """
    width = signs.shape[1]
    real, imag = factors[0], factors[1]
    for row in range(len(states)):
        for target in range(first, last, width):
            for g in range(len(groups)):
                group = groups[g]
                within = group.flips & (width - 1)
                start = target ^ (group.flips - within)
                for i in range(width):
                    real[i] = imag[i] = 0
                for t in range(group.start, group.stop):
                    term = terms[t]
                    pattern, part = signs[term.pattern], factors[term.part]
                    weight = 2 * weights[row, term.position] * sign_of(start, term.signs)
                    for i in range(width):
                        part[i] += weight * pattern[i]
                line, partner = states[row, start:], cotangents[row, target:]
                if group.flips == 0:
                    for i in range(width):
                        partner[i] += complex(real[i] * line[i].real, real[i] * line[i].imag)
                else:
                    for i in range(width):
                        partner[np.uint64(i ^ within)] += complex(real[i], -imag[i]) * line[i]


@kernel
def probabilities(states: ndarray, lines: ndarray, positions: ndarray, values: ndarray) -> None:
    """Add each amplitude's probability to its outcome, ``lines[line] + positions[position]``."""
    for row in range(len(states)):
        for index in range(len(lines)):
            line, outcomes = states[row, index * len(positions) :], values[row, lines[index] :]
            for i in range(len(positions)):
                outcomes[positions[i]] += line[i].real * line[i].real + line[i].imag * line[i].imag


@kernel
def probabilities_backward(
    states: ndarray, lines: ndarray, positions: ndarray, weights: ndarray, cotangents: ndarray
) -> None:
    for row in range(len(states)):
        for index in range(len(lines)):
            start, outcomes = index * len(positions), weights[row, lines[index] :]
            for i in range(len(positions)):
                cotangents[row, start + i] += 2 * outcomes[positions[i]] * states[row, start + i]
