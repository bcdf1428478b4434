"""Which dtypes hold numbers, and how a piece of any of them becomes what kernels read."""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastscale._kernels.loops.halves import convert_halves, has_half_instructions

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, (np.float16, np.float32, np.float64))
#: What kernels read as it lies in memory.
READABLE = frozenset(map(np.dtype, "bBhHiIlLqQfd"))
_WORTH_A_KERNEL = 1 << 12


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


def readable(piece: Any) -> Array:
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
        return _from_objects(plain)
    if plain.dtype.kind == "b":
        return plain.astype(np.uint8)
    native = plain.dtype if plain.dtype.isnative else plain.dtype.newbyteorder("=")
    return converted(plain, native if native in READABLE else exact_float(native))


def converted(values: Array, dtype: DType) -> Array:
    """Return `values.astype(dtype, copy=False)`, sooner."""
    is_half_and_single = {values.dtype, dtype} == {FLOAT16, FLOAT32}
    if not (is_half_and_single and values.size >= _WORTH_A_KERNEL and has_half_instructions()):
        return values.astype(dtype, copy=False)
    values = values if values.flags.forc else values.copy("K")
    result = np.empty_like(values, dtype)
    flat = (a.ravel("K").view("u2" if a.itemsize == 2 else "f4") for a in (values, result))
    convert_halves(dtype == FLOAT32)(*flat)
    return result


def _from_objects(objects: Array) -> Array:
    for kind in set(map(type, objects.flat)):
        if issubclass(kind, str | bytes | complex | np.complexfloating):
            example = next(value for value in objects.flat if type(value) is kind)
            check_numeric(np.asarray(example).dtype, f"The input (see {example!r})")
        if kind.__name__ == "NAType":  # pandas' missing value, which float() refuses
            is_missing = np.vectorize(isinstance, otypes=[bool], excluded={1})(objects, kind)
            objects = np.where(is_missing, np.nan, objects)
    try:
        return objects.astype(FLOAT64)
    except OverflowError as error:
        raise ValueError("The input holds an integer too large for float64.") from error


def as_floats(values: Any, name: str) -> Array:
    """Convert a small argument, such as weights or a target, to float64."""
    array = np.asanyarray(values)
    check_numeric(array.dtype, repr(name))
    return readable(array).astype(FLOAT64, copy=False)
