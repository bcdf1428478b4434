"""Turning columns into runs and back: as a loop of its own, and within others."""

from __future__ import annotations

from typing import Any

from fastscale._compile.arrays import Buffer, Lanes, array_type
from fastscale._compile.bridge import Loop, vector_loop
from fastscale._compile.control import Variables, least, span, vectors, when
from fastscale._compile.loops import SERIES_TILE
from fastscale._compile.simd import INT64, Vec, where
from fastscale._types import DType

_SIDE = 8
#: Rows transposed together, so that each row of the result is written some cache lines at a time.
_STRIP = 64


def _transposed(rows: list[Vec]) -> list[Vec]:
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
    """Set `out[j, r] = x[r, j]`. One is on the stack, and the other is fetched some bytes ahead.

    A padded `out` is the one on the stack, and has room for whole squares.
    """
    for down in vectors(0, rows, _SIDE):
        for across in vectors(0, width, _SIDE):
            far, side, along = (x, down, across) if is_padded else (out, across, down)
            for k in range(_SIDE):
                far.prefetch(side.start + k, at=along, ahead=ahead)
            transpose_square(x, out, across, down, is_padded)


def transpose(source: DType, target: DType) -> Loop:
    """Build `loop(x, out)`, which sets `out[p, j, r] = x[p, r, j]`."""

    def loop(x: Buffer, out: Buffer) -> None:
        planes, rows, width = x.shape
        for plane in span(0, planes):
            given, into = x.without(0, plane), out.without(0, plane)
            for top in span(0, rows, _STRIP):
                for across in vectors(0, width, _SIDE):
                    for down in vectors(top, least(rows, top + _STRIP), _SIDE):
                        for k in range(_SIDE):
                            given.prefetch(down.start + (_STRIP + k), at=across, ahead=0)
                            into.prefetch(across.start + (2 * _SIDE + k), at=down, ahead=0)
                        transpose_square(given, into, across, down)

    return vector_loop(loop, array_type(source, 3), array_type(target, 3))


#: Rows that are transposed at a time, where each series is contiguous.
_BLOCK = 1 << (_LOG_BLOCK := 5)
#: Blocks that are kept, so that a window of a few hundred rows has each transposed only once.
_KEPT = 16


class SeriesRows:
    """Some series of an array shaped (rows, series), whose rows are contiguous."""

    def __init__(self, array: Buffer, count: Vec) -> None:
        self._array, self._count = array, count

    def row(self, row: Vec, is_apart: Vec | None = None) -> Buffer:
        return self._array.without(0, row)

    def expect(self, row: Vec, at: Lanes) -> None:
        self._array.prefetch(row, at=at, ahead=0)

    def written(self, row: Vec) -> None:
        pass

    def _runs(self, top: Vec) -> Buffer:
        return self._array.starting_at(top).transposed()


class TransposedInput(SeriesRows):
    """The same for contiguous series. A row that is read apart displaces no other block."""

    def __init__(self, array: Buffer, count: Vec) -> None:
        super().__init__(array, count)
        self._blocks = Buffer.local(count.builder, array.element, _KEPT + 1, _BLOCK, SERIES_TILE)
        self._tops = Buffer.local(count.builder, INT64, _KEPT + 1)
        self._last = Variables(count.like(-1))
        for place in span(0, count.like(_KEPT + 1)):
            self._tops.set_item(place, value=count.like(-1))

    def row(self, row: Vec, is_apart: Vec | None = None) -> Buffer:
        top, place = row & -_BLOCK, (row >> _LOG_BLOCK) & (_KEPT - 1)
        place = place if is_apart is None else where(is_apart, _KEPT, place)
        block = self._blocks.without(0, place)
        with when(~top.equals(self._tops.item(place))):
            rows = least(self._array.shape[0] - top, _BLOCK)
            ahead = (
                where(top < self._last.get()[0], top.like(-1), 1) * _BLOCK * self._array.itemsize
            )
            transpose_into(self._runs(top), block, self._count, rows, ahead, is_padded=True)
            self._tops.set_item(place, value=top)
            self._last.set([top])
        return block.without(0, row & (_BLOCK - 1))

    def expect(self, row: Vec, at: Lanes) -> None:
        """A block asks for the next one."""


class TransposedOutput(SeriesRows):
    """Rows have to be written in order."""

    def __init__(self, array: Buffer, count: Vec) -> None:
        super().__init__(array, count)
        self._band = Buffer.local(count.builder, array.element, _BLOCK, SERIES_TILE)

    def row(self, row: Vec, is_apart: Vec | None = None) -> Buffer:
        return self._band.without(0, row & (_BLOCK - 1))

    def written(self, row: Vec) -> None:
        top, ahead = row & -_BLOCK, _BLOCK * self._array.itemsize
        with when((row + 1).equals(least(top + _BLOCK, self._array.shape[0]))):
            transpose_into(
                self._band, self._runs(top), row + 1 - top, self._count, ahead, is_padded=False
            )
