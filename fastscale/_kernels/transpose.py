"""The loop that turns interleaved features into runs, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastscale._kernels.bridge import Array, Window, array_type, inline
from fastscale._kernels.cache import Kernel, kernel
from fastscale._kernels.simd import Vec

_TILE = 8
#: Rows turned together, so that each row of the result is written some cache lines at a time.
_BAND = 64


def _turned(rows: list[Vec]) -> list[Vec]:
    """Transpose a square of vectors by swapping ever smaller off-diagonal blocks."""
    size = len(rows)
    for level in reversed(range(size.bit_length() - 1)):
        half = 1 << level
        upper = [size + lane - half if lane & half else lane for lane in range(size)]
        lower = [size + lane if lane & half else lane + half for lane in range(size)]
        rows = [
            rows[r - half].shuffle(lower, row) if r & half else row.shuffle(upper, rows[r + half])
            for r, row in enumerate(rows)
        ]
    return rows


@kernel
def transpose(source: np.dtype[Any], target: np.dtype[Any]) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(x, out)`, which sets `out[g, j, r] = x[g, r, j]`."""

    @inline
    def tile(x: Array, out: Array, g: Vec, r: Vec, j: Vec, height: Vec, width: Vec) -> None:
        """Turn one square. At an edge, the last row or column stands in for those missing."""
        across, down = Window(j, width, _TILE), Window(r, height, _TILE)

        def offset(k: int, limit: Vec | None) -> Vec | int:
            return k if limit is None else (limit - 1).intrinsic("smin", k)

        rows = [x.load(g, r + offset(k, height), at=across, into=out.element) for k in range(_TILE)]
        for k in range(_TILE):
            x.prefetch(g, r + (_BAND + k), at=across, ahead=0)
        for k, column in reversed(list(enumerate(_turned(rows)))):
            out.store(g, j + offset(k, width), at=down, value=column)
        for k in range(_TILE):
            out.prefetch(g, j + (2 * _TILE + k), at=down, ahead=0)

    def loop(x: Any, out: Any) -> None:
        groups, rows, width = x.shape
        for g in range(groups):
            for top in range(0, rows, _BAND):
                for j in range(0, width, _TILE):
                    for r in range(top, min(top + _BAND, rows), _TILE):
                        if r + _TILE <= rows and j + _TILE <= width:
                            tile(x, out, g, r, j, None, None)
                        elif r + _TILE <= rows:
                            tile(x, out, g, r, j, None, width - j)
                        else:
                            tile(x, out, g, r, j, min(rows - r, _TILE), min(width - j, _TILE))

    return loop, (array_type(source, 3), array_type(target, 3))
