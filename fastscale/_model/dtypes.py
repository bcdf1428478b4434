"""Which dtypes hold numbers, and how a piece of any of them becomes what kernels read."""

from __future__ import annotations

import functools
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastscale._compile.targets import host_target
from fastscale._errors import bad_parameter
from fastscale._types import Array, DType, Writable

FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, (np.float16, np.float32, np.float64))
#: What kernels read as it lies in memory. Without instructions for float16, LLVM would call a
#: library that is not there.
READABLE = frozenset(map(np.dtype, "bBhHiIlLqQfd"))
if "f16c" in host_target().features:
    READABLE |= {FLOAT16}


def check_numeric(dtype: DType, subject: str = "The input") -> None:
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {subject.lower()} has dtype {dtype}.")
    if dtype.kind in "SUT":
        raise ValueError(f"{subject} holds text, and fastscale does not convert a string to float.")
    if dtype.names:
        raise ValueError(f"{subject} is a structured array. Pass it as a DataFrame, or one field.")
    if dtype.kind not in "biufO" and not np.can_cast(dtype, FLOAT32):  # bfloat16 has the kind V.
        raise ValueError(f"{subject} has dtype {dtype}, which is not numeric.")


@functools.cache
def result_dtype(dtype: DType) -> DType:
    """Return the dtype of a scaled array: a float keeps its width, and the rest get float64."""
    return np.dtype(dtype.type) if is_result_dtype(dtype) else FLOAT64


def is_result_dtype(dtype: DType) -> bool:
    return dtype.type in (np.float16, np.float32, np.float64)


def exact_float(dtype: DType) -> DType:
    """Return the narrower of float32 and float64 that holds every value of a dtype."""
    return FLOAT32 if np.can_cast(dtype, FLOAT32) else FLOAT64


def readable(piece: ArrayLike, subject: str = "The input") -> Array:
    """Return a plain array of a readable dtype, with NaN for what is masked or None."""
    if type(piece) is np.ndarray and piece.dtype in READABLE:
        return piece
    if isinstance(piece, np.ma.MaskedArray):
        mask = np.ma.getmaskarray(piece)
        known = piece.filled(0) if piece.dtype.kind == "O" else piece.data
        values = readable(known).astype(exact_float(piece.dtype))
        np.copyto(values, np.nan, where=mask)
        return values
    plain: Array = np.asarray(piece)
    if plain.dtype.kind == "O":
        return _from_objects(plain, subject)
    if plain.dtype.kind == "b":
        return plain.astype(np.uint8)
    native = plain.dtype if plain.dtype.isnative else plain.dtype.newbyteorder("=")
    return plain.astype(native if native in READABLE else exact_float(native), copy=False)


def writable_dtype(out: Writable) -> DType:
    """Return the dtype in which kernels write what goes to `out`."""
    native = result_dtype(out.dtype)
    return native if native in READABLE else FLOAT32


def _from_objects(objects: Array, subject: str) -> Array:
    for kind in set(map(type, objects.flat)):
        if issubclass(kind, str | bytes | complex | np.complexfloating):
            example = next(value for value in objects.flat if type(value) is kind)
            check_numeric(np.asarray(example).dtype, f"{subject} (see {example!r})")
        if kind.__name__ == "NAType":  # pandas' missing value, which float() refuses
            is_missing = np.vectorize(isinstance, otypes=[bool], excluded={1})(objects, kind)
            objects = np.where(is_missing, np.nan, objects)
    try:
        return objects.astype(FLOAT64)
    except OverflowError as error:
        raise ValueError(f"{subject} holds an integer too large for float64.") from error


def as_floats(values: object, name: str) -> Array:
    """Convert a small argument, such as weights or a target, to float64."""
    array = np.asanyarray(values)
    check_numeric(array.dtype, repr(name))
    return readable(array).astype(FLOAT64, copy=False)


def chosen_dtype(dtype: DTypeLike | None, default: DType) -> DType:
    if dtype is None:
        return default
    try:
        chosen: DType = np.dtype(dtype)
    except TypeError:
        chosen = np.dtype(object)
    if not is_result_dtype(chosen):
        raise bad_parameter("dtype", "float16, float32 or float64", dtype)
    return chosen


def common_dtype(dtypes: Iterable[DType]) -> DType:
    """Return the dtype of some columns together. Only float16 columns alone give float16."""
    distinct = {FLOAT64 if dtype.kind == "O" else dtype for dtype in dtypes}
    common = np.result_type(*distinct) if distinct else FLOAT64
    return FLOAT32 if common == FLOAT16 and len(distinct) > 1 else common
