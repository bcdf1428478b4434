"""Sorting a few vectors in registers, by Batcher's networks (1968).

An *item* is a vector of keys, and perhaps one of tags that move with them.
"""

from __future__ import annotations

from typing import TypeAlias

from fastscale._compile.loops.network import comparators
from fastscale._compile.simd import Vec, where

Item: TypeAlias = list[Vec]


def _ordered(a: Item, b: Item) -> tuple[Item, Item]:
    """Return the lesser and the greater of each lane. Equal keys change places."""
    is_less, pairs = a[0] < b[0], list(zip(a, b, strict=True))
    return [where(is_less, x, y) for x, y in pairs], [where(is_less, y, x) for x, y in pairs]


def _shuffled(picks: list[int], a: Item, b: Item | None = None) -> Item:
    return [x.shuffle(picks, y) for x, y in zip(a, b or a, strict=True)]


def _order_lanes(a: Item, b: Item, distance: int, flips: int = 0) -> tuple[Item, Item]:
    """Order each lane of `a` and `b` with the one `distance` above it.

    With `flips`, that is instead the lane of the other item whose position differs in those bits.
    """
    lanes = a[0].lanes
    lower = [k for k in range(2 * lanes) if not k & distance]
    upper = [k ^ (lanes + flips if flips else distance) for k in lower]
    low, high = _ordered(_shuffled(lower, a, b), _shuffled(upper, a, b))
    back = [(lower + upper).index(k) for k in range(2 * lanes)]
    return _shuffled(back[:lanes], low, high), _shuffled(back[lanes:], low, high)


def sorted_items(items: list[Item]) -> list[Item]:
    """Sort the keys of 2, 4, 8 or 16 items, none of them NaN, into the order of memory.

    Until the end, ranks run down the items first, so that most steps need no shuffle.
    """
    items, count, lanes = list(items), len(items), items[0][0].lanes
    for i, j in comparators(count).tolist():
        items[i], items[j] = _ordered(items[i], items[j])
    for level in range(lanes.bit_length() - 1):
        for i in range(count // 2):
            items[i], items[~i] = _order_lanes(items[i], items[~i], 1 << level, (2 << level) - 1)
            for lower in reversed(range(level)):
                items[i], items[~i] = _order_lanes(items[i], items[~i], 1 << lower)
        for gap in (count >> k for k in range(1, count.bit_length())):
            for i in (i for i in range(count) if not i & gap):
                items[i], items[i + gap] = _ordered(items[i], items[i + gap])
    zipped = [lane + side for lane in range(lanes) for side in (0, lanes)]
    for _ in range(count.bit_length() - 1):
        pairs = zip(items[: count // 2], items[count // 2 :], strict=True)
        items = [
            _shuffled(half, *pair) for pair in pairs for half in (zipped[:lanes], zipped[lanes:])
        ]
    return items
