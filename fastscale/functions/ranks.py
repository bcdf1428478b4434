"""Scaling by rank."""

from __future__ import annotations

import functools
from typing import Any

from fastscale._checks import check_flags
from fastscale._engine.data import Axis
from fastscale._engine.groups.grouped import Grouped
from fastscale._engine.order.ranking import assign, check_rank_options, ranks_of_large_integers
from fastscale._errors import ParameterError
from fastscale._inputs import read_dense
from fastscale._inputs.batches import as_iterator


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

    Examples
    --------
    >>> fs.rank_transform([30, 10, 10, 20])
    array([0.875, 0.25 , 0.25 , 0.625])
    """
    check_flags(copy=copy)
    is_normal = check_rank_options(output_distribution, offset)
    if as_iterator(X) is not None:
        raise ParameterError(
            "Ranks need all the data at once, and an iterator gives it in batches. Join those, or "
            "use fastscale.fit.quantile."
        )
    data = read_dense(X, axis, "tied zeros would get a rank that is not zero", columns, by)
    data.refuse_groups_in_pieces("ranks")
    if isinstance(data, Grouped) and (ranks := ranks_of_large_integers(data.ungrouped)) is not None:
        data = data.over(ranks).reading(in_kind=data.in_kind, keeps_kind=data.keeps_kind)
    fill = functools.partial(assign, offset=float(offset), is_normal=is_normal)
    return data.write(fill, out, dtype, copy, axes=data.axis)
