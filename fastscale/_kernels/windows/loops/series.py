"""Reading and writing the rows of some series, whichever way they lie.

The kernel of tallies wants each row as a vector, with a lane for each series. Where each series is
contiguous instead, *strips* of rows are transposed through a small local array. A window is read
forwards and later backwards, so the input keeps its last strips, as a cache would.
"""

from __future__ import annotations

from fastscale._compile.arrays import Buffer, Lanes
from fastscale._compile.control import Variable, for_range, when
from fastscale._compile.simd import INT64, Vec, minimum, where
from fastscale._kernels.dense.loops.transposing import transpose_into
from fastscale._kernels.windows.loops import SERIES_TILE

#: Rows that are transposed at a time, where each series is contiguous.
_LOG_STRIP = 5
_STRIP = 1 << _LOG_STRIP
#: Strips that are kept, so that a window of a few hundred rows has each transposed only once.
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
    """The same for contiguous series. A row that is read apart displaces no other strip."""

    def __init__(self, array: Buffer, count: Vec) -> None:
        super().__init__(array, count)
        self._strips = Buffer.local(count.builder, array.element, _KEPT + 1, _STRIP, SERIES_TILE)
        self._tops = Buffer.local(count.builder, INT64, _KEPT + 1)
        self._last = Variable(count.like(-1))
        for place in for_range(0, count.like(_KEPT + 1)):
            self._tops.set_item(place, value=count.like(-1))

    def row(self, row: Vec, is_apart: Vec | None = None) -> Buffer:
        top, place = row & -_STRIP, (row >> _LOG_STRIP) & (_KEPT - 1)
        place = place if is_apart is None else where(is_apart, _KEPT, place)
        strip = self._strips.without(0, place)
        with when(~top.equals(self._tops.item(place))):
            rows = minimum(self._array.shape[0] - top, _STRIP)
            direction = where(top < self._last.get(), top.like(-1), 1)
            ahead = direction * _STRIP * self._array.itemsize
            transpose_into(self._runs(top), strip, self._count, rows, ahead, is_padded=True)
            self._tops.set_item(place, value=top)
            self._last.set(top)
        return strip.without(0, row & (_STRIP - 1))

    def expect(self, row: Vec, at: Lanes) -> None:
        """A strip asks for the next one."""


class TransposedOutput(SeriesRows):
    """Rows have to be written in order."""

    def __init__(self, array: Buffer, count: Vec) -> None:
        super().__init__(array, count)
        self._strip = Buffer.local(count.builder, array.element, _STRIP, SERIES_TILE)

    def row(self, row: Vec, is_apart: Vec | None = None) -> Buffer:
        return self._strip.without(0, row & (_STRIP - 1))

    def written(self, row: Vec) -> None:
        top, ahead = row & -_STRIP, _STRIP * self._array.itemsize
        with when((row + 1).equals(minimum(top + _STRIP, self._array.shape[0]))):
            transpose_into(
                self._strip, self._runs(top), row + 1 - top, self._count, ahead, is_padded=False
            )
