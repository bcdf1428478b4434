"""Rows of series."""

from __future__ import annotations

from fastscale._compile.arrays import Buffer, Lanes
from fastscale._compile.control import Variables, least, span, when
from fastscale._compile.simd import INT64, Vec, where
from fastscale._kernels.dense.loops.transposing import transpose_into
from fastscale._kernels.windows.loops import SERIES_TILE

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
