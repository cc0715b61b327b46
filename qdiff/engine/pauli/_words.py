"""Pauli words as rows of bits: blocks of 64 wires with X or Y, then as many with Z or Y."""

from qdiff._arrays import Integers
from qdiff.engine.compiler import inner
from qdiff.engine.lanes import count_bits

_GOLDEN_RATIO = -0x61C8864680B583EB  # 2**64 over it
_LOW_BITS = (1 << 35) - 1


@inner
def multiply(left: Integers, right: Integers, product: Integers) -> int:
    """Write the word of ``left @ right``, which may replace either, and give its power of i."""
    n_blocks, power = len(left) >> 1, 0
    for block in range(n_blocks):
        x_left, z_left = left[block], left[n_blocks + block]
        x_right, z_right = right[block], right[n_blocks + block]
        x, z = x_left ^ x_right, z_left ^ z_right
        # Y = iXZ, and ZX = -XZ.
        power += count_bits(x_left & z_left) + count_bits(x_right & z_right) - count_bits(x & z)
        power += 2 * count_bits(z_left & x_right)
        product[block], product[n_blocks + block] = x, z
    return power


@inner
def lowest_bit(bits: int) -> int:
    return count_bits(~bits & (bits - 1))


@inner
def fingerprint(word: Integers) -> int:
    """A hash that is linear: that of a product is the exclusive or of those of its factors."""
    total = 0
    for block in range(len(word)):
        bits = word[block]
        while bits:
            total ^= mix(mix(1 + 64 * block + lowest_bit(bits)))
            bits &= bits - 1
    return total


@inner
def mix(number: int) -> int:
    number *= _GOLDEN_RATIO
    return number ^ (number >> 29 & _LOW_BITS)
