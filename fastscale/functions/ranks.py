"""Scaling by rank."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from fastscale._checks import check_choice, check_flags, is_finite_number
from fastscale._engine.data import Axis
from fastscale._engine.groups import Grouped
from fastscale._errors import bad_parameter
from fastscale._inputs import read_dense
from fastscale._order.ranking import assign, with_integers_apart
from fastscale.maps.quantile import DISTRIBUTIONS


def rank_transform(
    X: Any,
    *,
    axis: Axis = 0,
    output_distribution: str = "uniform",
    offset: float = 0.5,
    copy: bool = True,
    columns: Any = None,
    by: Any = None,
    out: Any = None,
    dtype: Any = None,
) -> Any:
    """Replace each value by ``p = (rank - offset) / (n - 2 offset + 1)``, or by ``ndtri(p)``.

    Ranks start at 1, and ties share their mean. n counts the values that are not missing.
    Integers are ranked as integers, however large.

    Parameters
    ----------
    X : array-like, frame or Dask collection
        Ranks need all the data at once, so there is no fit, and batches are refused.
    output_distribution : {"uniform", "normal"}, default="uniform"
    offset : float, default=0.5
        From 0 to 1, and below 1 for normal output. 3/8 gives Blom's scores.
    axis, columns, by, copy, out, dtype
        As for `scale`.

    Returns
    -------
    ndarray, frame, DataArray or lazy collection
    """
    check_choice("output_distribution", output_distribution, DISTRIBUTIONS)
    check_flags(copy=copy)
    is_normal = output_distribution == "normal"
    if not (is_finite_number(offset) and 0 <= offset <= 1) or (is_normal and offset == 1):
        raise bad_parameter("offset", "from 0 to 1, and below 1 for normal output", offset)
    if isinstance(X, Iterator):
        raise TypeError(
            "Ranks need all the data at once, and an iterator gives it in batches. Join those, or "
            "use fastscale.fit.quantile."
        )
    data = read_dense(X, axis, "tied zeros would get a rank that is not zero", columns, by)
    data.refuse_groups_in_pieces("ranks")
    if isinstance(data, Grouped):
        data = with_integers_apart(data)
    fill = functools.partial(assign, offset=float(offset), is_normal=is_normal)
    return data.write(fill, out, dtype, copy, axes=data.axis)
