"""NumPy's masked arrays. A box of one is read as a copy, with NaN for what is masked."""

from __future__ import annotations

from fastscale._engine.dense import Dense
from fastscale._engine.numbers import Array


class Masked(Dense):
    def _largest_view(self) -> int:
        return 0

    def masked_counts(self) -> Array:
        return self.values.mask.sum(self.axis)  # type: ignore[no-any-return]
