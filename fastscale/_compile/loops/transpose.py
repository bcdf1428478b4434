"""The loop that turns columns into runs, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastscale._compile.arrays import Array, Window, array_type, inline
from fastscale._compile.cache import Kernel, kernel
from fastscale._compile.control import least, span, windows
from fastscale._compile.simd import Vec

_SIDE = 8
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


def turn_square(x: Any, out: Any, across: Window, down: Window, is_padded: bool = False) -> None:
    """Turn one square. At an edge, the last row or column stands in for those missing."""
    rows = [x.load(down.position(k), at=across, into=out.element) for k in range(down.lanes)]
    for k, column in reversed(list(enumerate(_turned(rows)))):
        if is_padded:
            out.store(across.start + k, at=down.whole(), value=column)
        else:
            out.store(across.position(k), at=down, value=column)


def turn(x: Array, out: Array, rows: Vec, width: Vec, ahead: Vec | int, *, is_padded: bool) -> None:
    """Set `out[j, r] = x[r, j]`. One is on the stack, and the other is fetched some bytes ahead.

    A padded `out` is the one on the stack, and has room for whole squares.
    """
    for down in windows(0, rows, _SIDE):
        for across in windows(0, width, _SIDE):
            far, side, along = (x, down, across) if is_padded else (out, across, down)
            for k in range(_SIDE):
                far.prefetch(side.start + k, at=along, ahead=ahead)
            turn_square(x, out, across, down, is_padded)


@kernel
def transpose(source: np.dtype[Any], target: np.dtype[Any]) -> tuple[Kernel, tuple[Any, ...]]:
    """Build `loop(x, out)`, which sets `out[p, j, r] = x[p, r, j]`."""

    @inline
    def body(x: Array, out: Array) -> None:
        planes, rows, width = x.shape
        for plane in span(0, planes):
            given, into = x.without(0, plane), out.without(0, plane)
            for top in span(0, rows, _BAND):
                for across in windows(0, width, _SIDE):
                    for down in windows(top, least(rows, top + _BAND), _SIDE):
                        for k in range(_SIDE):
                            given.prefetch(down.start + (_BAND + k), at=across, ahead=0)
                            into.prefetch(across.start + (2 * _SIDE + k), at=down, ahead=0)
                        turn_square(given, into, across, down)

    def loop(x: Any, out: Any) -> None:
        body(x, out)

    return loop, (array_type(source, 3), array_type(target, 3))
