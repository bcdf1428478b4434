"""`(rank - offset) / (n - 2 offset + 1)`. Ranks need all the data, so this method has no fit."""

from __future__ import annotations

import functools
from typing import Any

from fastscale._errors import ParameterError, bad_parameter, check_choice, is_finite_number
from fastscale._inputs.batches import as_iterator
from fastscale._inputs.reading import read_data
from fastscale._kernels.groups.grouped import Grouped
from fastscale._kernels.order.ranking import assign, ranks_of_large_integers
from fastscale._kernels.windows.runners import Ordered, Runner
from fastscale._kernels.windows.window import Window
from fastscale._model.output import Output
from fastscale._types import DISTRIBUTIONS, Array, Axis, ColumnsLike


class Rank:
    def __init__(self, output_distribution: str, offset: float) -> None:
        check_choice("output_distribution", output_distribution, DISTRIBUTIONS)
        self._is_normal = is_normal = output_distribution == "normal"
        if not (is_finite_number(offset) and 0 <= offset <= 1) or (is_normal and offset == 1):
            raise bad_parameter("offset", "from 0 to 1, and below 1 for normal output", offset)
        self._offset = float(offset)

    def apply(self, X: object, axis: Axis, columns: ColumnsLike, by: object, output: Output) -> Any:
        if as_iterator(X) is not None:
            raise ParameterError(
                "Ranks need all the data at once, and an iterator gives it in batches. Join those, "
                "or use fastscale.fit.quantile."
            )
        refusal = "tied zeros would get a rank that is not zero"
        data = read_data(X, axis, columns, by, sparse_refusal=refusal)
        data.refuse_groups_in_pieces("ranks")
        if isinstance(data, Grouped):  # A stack of groups holds floats, which could tie integers.
            given = data
            if (ranks := ranks_of_large_integers(given.ungroup())) is not None:
                data = given.over(ranks)
                data.container, data.options = given, given.options
        writer = functools.partial(assign, offset=self._offset, finish=self._finished)
        return data.write(writer, output, data.axis)

    def in_windows(self, window: Window) -> Runner:
        return Ordered(
            window, (self._offset,), None, {}, self._finished if self._is_normal else None
        )

    def _finished(self, probabilities: Array) -> Array:
        if self._is_normal:
            from scipy.special import ndtri

            ndtri(probabilities, out=probabilities)
        return probabilities
