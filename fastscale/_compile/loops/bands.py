"""Rows of a few series, read and written one at a time, in either memory order."""

from __future__ import annotations

from fastscale._compile.arrays import Array
from fastscale._compile.control import Variables, least, span, when
from fastscale._compile.loops.transpose import turn
from fastscale._compile.simd import INT64, Vec, where

#: Series that are taken down the rows together.
TILE = 32
#: Rows that are turned at a time, where each series is contiguous.
_BAND = 1 << (_LOG_BAND := 5)
#: Bands that stay turned, so that a window of a few hundred rows has each turned only once.
_KEPT = 16


class Rows:
    """Some series of an array shaped (rows, series), whose rows are contiguous."""

    def __init__(self, array: Array, count: Vec) -> None:
        self._array, self._count = array, count

    def row(self, row: Vec, is_apart: Vec | None = None) -> Array:
        return self._array.without(0, row)

    def written(self, row: Vec) -> None:
        pass

    def _runs(self, top: Vec) -> Array:
        return self._array.starting_at(top).transposed()


class TurnedInput(Rows):
    """The same for contiguous series. A row that is read apart displaces no other band."""

    def __init__(self, array: Array, count: Vec) -> None:
        super().__init__(array, count)
        self._bands = Array.on_stack(count.builder, array.element, _KEPT + 1, _BAND, TILE)
        self._tops = Array.on_stack(count.builder, INT64, _KEPT + 1)
        self._last = Variables(count.like(-1))
        for slot in span(0, count.like(_KEPT + 1)):
            self._tops.set_item(slot, value=count.like(-1))

    def row(self, row: Vec, is_apart: Vec | None = None) -> Array:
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


class TurnedOutput(Rows):
    """Rows have to be written in order."""

    def __init__(self, array: Array, count: Vec) -> None:
        super().__init__(array, count)
        self._band = Array.on_stack(count.builder, array.element, _BAND, TILE)

    def row(self, row: Vec, is_apart: Vec | None = None) -> Array:
        return self._band.without(0, row & (_BAND - 1))

    def written(self, row: Vec) -> None:
        top, ahead = row & -_BAND, _BAND * self._array.itemsize
        with when((row + 1).equals(least(top + _BAND, self._array.shape[0]))):
            turn(self._band, self._runs(top), row + 1 - top, self._count, ahead, is_padded=False)
