"""The aliases and protocols that all layers share."""

from __future__ import annotations

import dataclasses
import datetime
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Axis: TypeAlias = int | str | Sequence[int] | Sequence[str] | None
#: Of a column, a dimension or a key.
Name: TypeAlias = str | int
Names: TypeAlias = tuple[Name, ...]
ColumnsLike: TypeAlias = Name | Iterable[Name] | None
Duration: TypeAlias = datetime.timedelta | np.timedelta64
#: A slice for each axis.
Index: TypeAlias = tuple[slice, ...]


class Cells(Protocol):
    """An array, or what stands for one and gives a part of it for an index."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> DType: ...
    def __getitem__(self, where: Index, /) -> Any: ...


class Writable(Protocol):
    """What takes a result: a NumPy array, a zarr array or an HDF5 dataset."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> DType: ...
    def __setitem__(self, where: Index, values: Array, /) -> None: ...


class Stored(NamedTuple):
    """How a file holds a field. A released version's fields never change."""

    #: A key of `_records.files.fields.DECODERS`.
    form: str
    #: The first version of the format that has it.
    since: int = 1
    #: Whether it is left out where it is None.
    is_optional: bool = False


def stored(
    form: str,
    *,
    since: int = 1,
    is_optional: bool = False,
    role: str = "",
    default: object = dataclasses.MISSING,
) -> Any:
    """Declare a field of a dataclass that files hold. `_records/base.py` describes the roles."""
    metadata = {"stored": Stored(form, since, is_optional), "role": role}
    return dataclasses.field(default=default, metadata=metadata)


#: The data of a call that returns it scaled. For a type checker, an array then gives an array, and
#: any other input gives what its container decides. `Scalable | Any` is for a call that an option
#: turns into a pair.
Scalable = TypeVar("Scalable", Any, Array)

Distribution: TypeAlias = Literal["uniform", "normal"]
NanPolicy: TypeAlias = Literal["propagate", "omit", "raise"]
Norm: TypeAlias = Literal["l1", "l2", "max"]
PowerMethod: TypeAlias = Literal["yeo-johnson", "box-cox"]
QuantileMethod: TypeAlias = Literal["linear", "averaged_inverted_cdf", "inverted_cdf"]
RollingMethod: TypeAlias = Literal["standard", "minmax", "robust", "rank"]
Spread: TypeAlias = Literal["iqr", "mad"]
Unseen: TypeAlias = Literal["raise", "pooled", "nan"]

DISTRIBUTIONS, NAN_POLICIES = get_args(Distribution), get_args(NanPolicy)
