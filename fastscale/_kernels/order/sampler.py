"""The first stage of a quantile sketch, which keeps a few values of each stratum of a block.

A stratum keeps every t-th of its values in order, from a random start, and is charged t**2.
docs/error-bounds.md derives the bound from the sum of those charges.
"""

from __future__ import annotations

import functools
import hashlib
import math
from typing import NamedTuple

import numpy as np

from fastscale._expr.statistics import EXTREMA
from fastscale._kernels.dense.array import Dense
from fastscale._kernels.dense.folding import totals_of
from fastscale._kernels.dense.layout import Block
from fastscale._kernels.order.loops import SORTED_STRATUM, thin_strata_kernel
from fastscale._kernels.order.runs import as_rows, as_runs, take
from fastscale._model.dtypes import exact_float
from fastscale._types import Array

#: From this allowance on, strata as short as their step need no sort, and keep few enough.
_UNSORTED = 4
#: What sorted strata may spend of it. The rest makes sure that their points are thinned again.
_SPENT = 7 / 8


def scramble(*numbers: int | bytes) -> int:
    """Return 64 random-looking bits that depend on nothing but the arguments."""
    parts = (n if isinstance(n, bytes) else n.to_bytes(8, "little") for n in numbers)
    return int.from_bytes(hashlib.blake2b(b"".join(parts), digest_size=8).digest(), "little")


def _starts(seed: int, count: int, step: int) -> Array:
    """Return random-looking integers below a power of two."""
    dtype = np.min_scalar_type(step - 1)
    bits = hashlib.shake_128(seed.to_bytes(8, "little")).digest(count * dtype.itemsize)
    return np.asarray(np.frombuffer(bits, dtype) & dtype.type(step - 1))


def _one_of_each(seed: int, length: int, step: int) -> Array:
    positions = np.arange(0, length, step)
    positions += _starts(seed, len(positions), step)
    return positions if positions[-1] < length else positions[:-1]


class Sample(NamedTuple):
    #: The totals of `EXTREMA`, of all values.
    extrema: Array
    #: Shaped (features, points). Each stands for 2**level values.
    points: Array
    level: int
    #: The step at which the rest of the allowance thins those, as one stratum.
    next_step: float


class Sampler:
    def __init__(self, data: Dense, allowance: float, seed: int) -> None:
        """The `allowance` is the charge that each value of a feature pays for."""
        self._data, self._allowance, self._seed = data, allowance, seed
        self.sorts = allowance < _UNSORTED
        # Blocks of other features have the same positions.
        self._one_of_each = functools.lru_cache(maxsize=16)(_one_of_each)

    def sample(self, block: Block) -> Sample:
        x, length = self._data.read(block), block.positions.stop - block.positions.start
        layout, dtype = self._data.layout, exact_float(self._data.values.dtype)
        strata, allowed = math.ceil(length / SORTED_STRATUM), self._allowance * length
        longest = math.sqrt(_SPENT * allowed / strata) if self.sorts else self._allowance
        # Many steps to a block, so that the last, partial one adds little error.
        level = max(int(min(longest, length / 64)).bit_length() - 1, 0)
        step = 2**level
        seed = scramble(self._seed, block.positions.start, step)
        if level and self.sorts:
            rows = as_rows(x.astype(dtype, copy=False), in_columns=layout.in_columns)
            points = np.empty((len(rows), math.ceil(length / step)), dtype)
            extrema, starts = EXTREMA.empty_totals(len(rows)), _starts(seed, strata, step)
            thin_strata_kernel(dtype)(rows, step, starts, points, extrema)
            return Sample(extrema, points, level, math.sqrt(allowed - strata * step**2))
        extrema = totals_of(EXTREMA, layout.form, x)
        if level:
            positions = self._one_of_each(seed, length, step)
            points = take(x, positions, dtype, in_columns=layout.in_columns)
            return Sample(extrema, points, level, math.sqrt(allowed - length * step))
        points = as_runs(x, dtype, in_columns=layout.in_columns, copy=True)
        return Sample(extrema, points, 0, math.sqrt(allowed))
