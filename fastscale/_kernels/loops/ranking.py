"""The loops that give each value the target of its rank.

Sorting is several times faster than sorting indirectly. So a value's *key* is the value with
its position written over its lowest bits, and the keys are sorted.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fastscale._kernels.language.arrays import Array, array_type, inline
from fastscale._kernels.language.cache import Kernel, kernel

_VALUES, _KEYS = array_type(np.float64, 2), array_type(np.int64, 2)
_COUNTS = array_type(np.int64, 1)


@kernel
def settle() -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(x, keys, mask, counts)`, which puts sorted keys in their values' true order.

    A key's position is `key & mask`. It gives up, and returns False, if that takes many moves.
    """
    item = inline(Array.item)

    def loop(x: Any, keys: Any, mask: int, counts: Any) -> bool:
        moves = 4 * x.size
        for f in range(len(x)):
            for rank in range(1, counts[f]):
                key, place = item(keys, f, rank), rank
                # Only neighbours that agree in all other bits can be out of order.
                if (key ^ item(keys, f, rank - 1)) & ~mask:
                    continue
                while place and x[f, keys[f, place - 1] & mask] > x[f, key & mask]:
                    keys[f, place] = keys[f, place - 1]
                    place -= 1
                keys[f, place] = key
                moves -= rank - place
                if moves < 0:
                    return False
        return True

    return loop, (_VALUES, _KEYS, _KEYS.dtype, _COUNTS)


@kernel
def assign_by_rank() -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(x, keys, mask, counts, target)`, which replaces values by their targets.

    The first `counts[f]` keys of a row list its observed values in order.
    """
    item = inline(Array.item)
    put = inline(lambda x, f, j, value: x.set_item(f, j, value=value))

    def loop(x: Any, keys: Any, mask: int, counts: Any, target: Any) -> None:
        last = len(target) - 1
        for f in range(len(x)):
            count, start = counts[f], 0
            while start < count:
                position, stop = item(keys, f, start) & mask, start + 1
                value = item(x, f, position)
                while stop < count and item(x, f, item(keys, f, stop) & mask) == value:
                    stop += 1
                if stop == start + 1 and count > last:
                    put(x, f, position, item(target, start))
                else:
                    mean = 0.0
                    for rank in range(start, stop):
                        if count > last:
                            height = target[rank]
                        else:
                            place = rank * last / (count - 1) if count > 1 else last / 2
                            below, part = int(place), place - int(place)
                            above = min(below + 1, last)
                            height = target[below] * (1 - part) + target[above] * part
                        mean += height / (stop - start)
                    for rank in range(start, stop):
                        x[f, keys[f, rank] & mask] = mean
                start = stop

    return loop, (_VALUES, _KEYS, _KEYS.dtype, _COUNTS, array_type(np.float64, 1))
