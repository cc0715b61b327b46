"""Pauli words as rows of bits: blocks of 64 wires with X or Y, then as many with Z or Y."""

from qdiff._arrays import Integers
from qdiff.engine.compiler import inner
from qdiff.engine.lanes import count_bits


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
