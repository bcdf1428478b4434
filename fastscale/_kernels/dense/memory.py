"""Allocating the array that takes a result, and checking one that the user gave as `out`.

Threads write blocks in any order, while others still read. So `out` has to be the input itself,
cell for cell, or share no memory with it. Two memory maps of one file count as shared.
"""

from __future__ import annotations

import math
import os
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastscale._compile.targets import CACHE_LINE
from fastscale._errors import ParameterError, bad_parameter
from fastscale._kernels import limits, threads
from fastscale._model.dtypes import chosen_dtype, is_result_dtype
from fastscale._types import Array, DType, Writable

#: The bytes of a huge page on x86-64 Linux.
_HUGE_PAGE = 2 << 20


def aligned_empty(shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType) -> Array:
    """Return a new array with its axes in the memory order that `strides` have.

    It starts on a cache line, so that no vector straddles two. A large one starts on a huge
    page, which spares the operating system hundreds of page faults at its ends.
    """
    nbytes = math.prod(shape) * dtype.itemsize
    alignment = _HUGE_PAGE if nbytes >= 32 * _HUGE_PAGE else CACHE_LINE
    memory = np.empty(nbytes + alignment, np.uint8)
    new_strides, step = [0] * len(shape), dtype.itemsize
    for a in sorted(range(len(shape)), key=lambda a: (abs(strides[a]) or math.inf, -a)):
        new_strides[a], step = step, step * shape[a]
    return np.ndarray(shape, dtype, memory, -address_of(memory) % alignment, new_strides)


def copied(array: Array) -> Array:
    """Return a copy. Most of a large one's time goes to new pages, which threads share out."""
    if array.size <= limits.LEAST_BLOCK or array.ndim != 1:
        return array.copy()
    result, size = np.empty_like(array), math.ceil(len(array) / threads.get_num_threads())
    threads.run(lambda part: np.copyto(result[part], array[part]), threads.slices(len(array), size))
    return result


def plain(cells: object) -> Any:
    """Return an array of a subclass, such as a memory map, as a plain one."""
    return np.asarray(cells) if isinstance(cells, np.ndarray) else cells


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _mapped_file(array: Array) -> tuple[str, int] | None:
    """Return the file that an array is a map of, and the address at which that would start."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    if not isinstance(array, np.memmap) or array.filename is None:
        return None
    return os.fspath(array.filename), address_of(array) - array.offset


def _beside(array: Array, other: Array) -> Array:
    """Return another map of an array's file as if it were a view of the same map.

    Two maps of one file share their cells, but no address. The result is never read.
    """
    if not ((first := _mapped_file(array)) and (second := _mapped_file(other))):
        return other
    try:
        is_one_file = os.path.samefile(first[0], second[0])
    except OSError:  # A file may be deleted while it is mapped.
        is_one_file = first[0] == second[0]
    if not is_one_file:
        return other
    data = address_of(other) - second[1] + first[1], True
    return np.asarray(
        SimpleNamespace(__array_interface__=other.__array_interface__ | {"data": data})
    )


def is_same_view(a: object, b: object) -> bool:
    return a is b or (
        isinstance(a, np.ndarray)
        and isinstance(b, np.ndarray)
        and np.may_share_memory(a, b := _beside(a, b))
        and (address_of(a), a.itemsize) == (address_of(b), b.itemsize)
        and all(s == t or n == 1 for s, t, n in zip(a.strides, b.strides, a.shape, strict=True))
    )


def check_out(
    out: object, shape: tuple[int, ...], dtype: DTypeLike | None, inputs: list[Array]
) -> None:
    if not isinstance(out, np.ndarray) or isinstance(out, np.ma.MaskedArray):
        raise bad_parameter("out", "a NumPy array without a mask, or a zarr or HDF5 one", type(out))
    check_form(out, shape, dtype)
    _check_memory(out, inputs)


def check_form(out: Writable, shape: tuple[int, ...], dtype: DTypeLike | None) -> None:
    if out.shape != shape:
        raise ParameterError(f"out has shape {out.shape}, but the result has shape {shape}.")
    if not is_result_dtype(out.dtype):
        raise ParameterError(f"out has dtype {out.dtype}, not float16, float32 or float64.")
    if chosen_dtype(dtype, out.dtype) != out.dtype:
        raise ParameterError(f"out has dtype {out.dtype}, but dtype={np.dtype(dtype)} was given.")


def _check_memory(out: Array, inputs: list[Array]) -> None:
    if not out.flags.writeable:
        raise ParameterError("out is read-only.")
    if overlaps_itself(out):
        raise ParameterError("The cells of out overlap, as those of a broadcast or window view do.")
    for array in inputs:
        if _overlaps(array, _beside(array, out)) and not (
            array.shape == out.shape and is_same_view(array, out)
        ):
            raise ParameterError(
                "out partly overlaps the input. Pass the input itself, or none of it."
            )


def overlaps_itself(array: Array) -> bool:
    if array.flags.forc:
        return False
    return _overlaps(array[:1], array[1:]) or (array.ndim > 1 and overlaps_itself(array[0]))


def _overlaps(a: Array, b: Array) -> bool:
    try:
        return np.shares_memory(a, b, max_work=10_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
