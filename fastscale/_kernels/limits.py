"""The sizes that all families of kernels go by, in values.

A block that a kernel works on where it lies costs next to nothing, and is cut finely. One that has
to be converted costs Python some tens of microseconds, so it must not be small. But it should stay
in the second-level cache.
"""

import math

#: Below this width, a row or a run leaves much of its vectors empty.
NARROW = 256

#: A block that needs no Python. In a smaller one, the streams from memory would hardly get going.
FINE_BLOCK = 1 << 16
#: A block that needs Python, and the largest of any kind, which is done in a few milliseconds.
LEAST_BLOCK, LARGEST_BLOCK = 1 << 17, 1 << 20
#: A block that has to be copied: it stays in the cache, and is little of the input.
LEAST_COPY, LARGEST_COPY = 1 << 14, 1 << 18
#: Columns that one block spans: their totals and parameters stay in the cache.
WIDEST = 2048


def round_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def odd_pitch(count: int, lanes: int) -> int:
    """Return a row length for so many values that is an odd number of vectors.

    Rows a power of two apart would compete for the same few sets of the cache.
    """
    return (math.ceil(count / lanes) | 1) * lanes
