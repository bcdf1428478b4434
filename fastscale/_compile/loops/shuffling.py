"""The loop of a shuffle that matches NumPy's `RandomState.shuffle`, whose draws are frozen."""

from __future__ import annotations

import numpy as np
from numba.core import types

from fastscale._compile.arrays import Buffer, Lanes, array_type
from fastscale._compile.bridge import Loop, vector_loop
from fastscale._compile.control import Variables, least, span
from fastscale._compile.simd import INT64, Vec, leading_zeros, where

#: How many swaps ahead a place is asked for.
_LEAD = 32


def shuffle() -> Loop:
    """Build `loop(order, last, words)`, which swaps from `last` down, and returns the next last.

    Each takes random words until the low bits of one give a place up to its own (Fisher and Yates).
    There are at most `last` words, and they are overwritten.
    """

    def loop(order: Buffer, last: Vec, words: Buffer) -> Vec:
        def word(k: Vec) -> Vec:
            return words.item(k).to(INT64, signed=False)

        accepted = Variables(last.like(0))
        for k in span(0, words.shape[0]):
            (count,) = accepted.get()
            place = word(k) & (last.like(-1) >> leading_zeros(last - count))
            words.set_item(count, value=place)
            accepted.set([where(place <= last - count, count + 1, count)])
        (count,) = accepted.get()
        for k in span(0, count):
            order.prefetch(at=Lanes(word(least(k + _LEAD, count - 1)), None, 1), ahead=0)
            here, there = order.item(last - k), order.item(place := word(k))
            order.set_item(place, value=here)
            order.set_item(last - k, value=there)
        return last - count

    words = array_type(np.uint32, 1)
    return vector_loop(loop, words, types.int64, words)
