"""Where a result goes, as the arguments `out`, `dtype` and `copy` of a public call ask."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastscale._errors import check_flags
from fastscale._model.dtypes import FLOAT16, FLOAT32, chosen_dtype
from fastscale._types import DType, Writable


class Output(NamedTuple):
    """Where a result goes, as the arguments of a public call ask."""

    out: Writable | None = None
    dtype: DTypeLike | None = None
    copy: bool = True
    #: Whether the result has to be searched for values that its dtype could not hold.
    may_overflow: bool = False

    def watched(self, dtype: DType, largest: float) -> Output:
        """Return it for results of a size up to `largest`, from an input that is read as a dtype.

        Searching takes a pass. That is worth it for float16, whose range ends at 65,504, and for
        float32 that is made of float64.
        """
        if self.out is None and self.dtype is None and dtype != FLOAT16:
            return self
        result = self.dtype_or(dtype)
        is_narrow = result.kind == "f" and result.itemsize < max(dtype.itemsize, FLOAT32.itemsize)
        return self._replace(may_overflow=is_narrow and largest > float(np.finfo(result).max))

    def for_pieces(self, dtype: DType) -> Output:
        """Return it for each piece of a lazy input, which gets a new array of the whole's dtype."""
        return Output(dtype=self.dtype_or(dtype), may_overflow=self.may_overflow)

    def dtype_or(self, default: DType) -> DType:
        """Return the result's dtype."""
        return chosen_dtype(self.dtype, getattr(self.out, "dtype", default))


NEW = Output()


def output_of(out: Writable | None, dtype: DTypeLike | None, copy: bool = True) -> Output:
    if out is None and dtype is None and copy is True:
        return NEW
    check_flags(copy=copy)
    return Output(out, dtype, copy)
