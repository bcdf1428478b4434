"""Turning columns into runs and back: as a loop of its own, and within others."""

from __future__ import annotations

from typing import Any

from fastscale._compile.arrays import Buffer, Lanes, array_type
from fastscale._compile.bridge import Loop, vector_loop
from fastscale._compile.control import Variables, least, span, vectors, when
from fastscale._compile.interface import SERIES_TILE
from fastscale._compile.simd import INT64, Vec, where
from fastscale._types import DType

_SIDE = 8
#: Rows turned together, so that each row of the result is written some cache lines at a time.
_STRIP = 64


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


def turn_square(x: Any, out: Any, across: Lanes, down: Lanes, is_padded: bool = False) -> None:
    """Turn one square. At an edge, the last row or column stands in for those missing."""
    rows = [x.load(down.position(k), at=across, into=out.element) for k in range(down.lanes)]
    for k, column in reversed(list(enumerate(_turned(rows)))):
        if is_padded:
            out.store(across.start + k, at=down.whole(), value=column)
        else:
            out.store(across.position(k), at=down, value=column)


def turn(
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
            turn_square(x, out, across, down, is_padded)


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
                        turn_square(given, into, across, down)

    return vector_loop(loop, array_type(source, 3), array_type(target, 3))


#: Rows that are turned at a time, where each series is contiguous.
_BAND = 1 << (_LOG_BAND := 5)
#: Bands that stay turned, so that a window of a few hundred rows has each turned only once.
_KEPT = 16


class SeriesRows:
    """Some series of an array shaped (rows, series), whose rows are contiguous."""

    def __init__(self, array: Buffer, count: Vec) -> None:
        self._array, self._count = array, count

    def row(self, row: Vec, is_apart: Vec | None = None) -> Buffer:
        return self._array.without(0, row)

    def written(self, row: Vec) -> None:
        pass

    def _runs(self, top: Vec) -> Buffer:
        return self._array.starting_at(top).transposed()


class TransposedInput(SeriesRows):
    """The same for contiguous series. A row that is read apart displaces no other band."""

    def __init__(self, array: Buffer, count: Vec) -> None:
        super().__init__(array, count)
        self._bands = Buffer.on_stack(count.builder, array.element, _KEPT + 1, _BAND, SERIES_TILE)
        self._tops = Buffer.on_stack(count.builder, INT64, _KEPT + 1)
        self._last = Variables(count.like(-1))
        for slot in span(0, count.like(_KEPT + 1)):
            self._tops.set_item(slot, value=count.like(-1))

    def row(self, row: Vec, is_apart: Vec | None = None) -> Buffer:
        top, slot = row & -_BAND, (row >> _LOG_BAND) & (_KEPT - 1)
        slot = slot if is_apart is None else where(is_apart, _KEPT, slot)
        band = self._bands.without(0, slot)
        with when(~top.equals(self._tops.item(slot))):
            rows = least(self._array.shape[0] - top, _BAND)
            ahead = where(top < self._last.get()[0], top.like(-1), 1) * _BAND * self._array.itemsize
            turn(self._runs(top), band, self._count, rows, ahead, is_padded=True)
            self._tops.set_item(slot, value=top)
            self._last.set([top])
        return band.without(0, row & (_BAND - 1))


class TransposedOutput(SeriesRows):
    """Rows have to be written in order."""

    def __init__(self, array: Buffer, count: Vec) -> None:
        super().__init__(array, count)
        self._band = Buffer.on_stack(count.builder, array.element, _BAND, SERIES_TILE)

    def row(self, row: Vec, is_apart: Vec | None = None) -> Buffer:
        return self._band.without(0, row & (_BAND - 1))

    def written(self, row: Vec) -> None:
        top, ahead = row & -_BAND, _BAND * self._array.itemsize
        with when((row + 1).equals(least(top + _BAND, self._array.shape[0]))):
            turn(self._band, self._runs(top), row + 1 - top, self._count, ahead, is_padded=False)
