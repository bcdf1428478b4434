"""Turning columns into runs and back: as a loop of its own, and within others.

The work is done in squares of 8 by 8 values. A square is loaded as eight vectors, turned in
registers by three rounds of shuffles, and stored as eight vectors, so no value moves alone.
"""

from __future__ import annotations

from typing import Any

from fastscale._compile.arrays import Buffer, Lanes, array_type
from fastscale._compile.bridge import Loop, vector_loop
from fastscale._compile.control import for_range, vectors
from fastscale._compile.simd import Vec, minimum
from fastscale._types import DType

#: A cache line of float64.
_SIDE = 8
#: Rows transposed together, so that each row of the result is written some cache lines at a time.
_STRIP = 64


def _transposed(rows: list[Vec]) -> list[Vec]:
    """Transpose a square of vectors by swapping ever smaller off-diagonal squares."""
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


def transpose_square(x: Any, out: Any, across: Lanes, down: Lanes, is_padded: bool = False) -> None:
    """Turn one square. At an edge, the last row or column stands in for those missing."""
    rows = [x.load(down.position(k), at=across, into=out.element) for k in range(down.lanes)]
    for k, column in reversed(list(enumerate(_transposed(rows)))):
        if is_padded:
            out.store(across.start + k, at=down.whole(), value=column)
        else:
            out.store(across.position(k), at=down, value=column)


def transpose_into(
    x: Buffer, out: Buffer, rows: Vec, width: Vec, ahead: Vec | int, *, is_padded: bool
) -> None:
    """Set `out[j, r] = x[r, j]`. One is a local array, and the other is fetched some bytes ahead.

    A padded `out` is the local one, and has room for whole squares.
    """
    for down in vectors(0, rows, _SIDE):
        for across in vectors(0, width, _SIDE):
            distant, side, along = (x, down, across) if is_padded else (out, across, down)
            for k in range(_SIDE):
                distant.prefetch(side.start + k, at=along, ahead=ahead)
            transpose_square(x, out, across, down, is_padded)


def transpose_table(x: Buffer, out: Buffer) -> None:
    """Set `out[j, r] = x[r, j]`, for tables that need not be in the cache."""
    rows, width = x.shape
    for top in for_range(0, rows, _STRIP):
        for across in vectors(0, width, _SIDE):
            for down in vectors(top, minimum(rows, top + _STRIP), _SIDE):
                for k in range(_SIDE):
                    x.prefetch(down.start + (_STRIP + k), at=across, ahead=0)
                    out.prefetch(across.start + (2 * _SIDE + k), at=down, ahead=0)
                transpose_square(x, out, across, down)


def transpose(source: DType, target: DType) -> Loop:
    """Build `loop(x, out)`, which sets `out[p, j, r] = x[p, r, j]`."""

    def loop(x: Buffer, out: Buffer) -> None:
        for plane in for_range(0, x.shape[0]):
            transpose_table(x.without(0, plane), out.without(0, plane))

    return vector_loop(loop, array_type(source, 3), array_type(target, 3))
