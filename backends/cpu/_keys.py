"""The size of the keys into which the C++ packs a grid's sites, in order to sort them."""

from collections.abc import Sequence

KEY_BITS = 62
MAX_AXES = 7


def fits_a_key(shape: Sequence[int]) -> bool:
    """Tell whether every site of a grid of this shape can be packed into one key."""
    return sum([(size - 1).bit_length() for size in shape]) <= KEY_BITS
