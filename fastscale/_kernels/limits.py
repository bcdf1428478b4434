"""The sizes that all families of kernels go by, in values.

Two costs set them. Each block costs Python some tens of microseconds, so blocks must not be small.
And a block that is copied, or visited twice, should stay in the second-level cache.
"""

import math

#: Below this width, a row or a run leaves much of its vectors empty.
NARROW = 256

#: A block for one thread. Below the least, waking a thread costs more than it saves.
LEAST_BLOCK, LARGEST_BLOCK = 1 << 17, 1 << 20
#: The least block of the linear scalers' passes, which are done with a smaller one too soon.
LEAST_LIGHT_BLOCK = 1 << 19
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
