"""Our sort, selection and sort with positions, against NumPy's."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastscale._kernels.order.runs import sort_noting_positions, sort_rows

PATTERNS = {
    "random": lambda rng, n: rng.normal(size=n),
    "sorted": lambda rng, n: np.arange(n),
    "reversed": lambda rng, n: -np.arange(n),
    "constant": lambda rng, n: np.full(n, 3),
    "periodic": lambda rng, n: np.arange(n) % rng.choice([2, 8, 16, 255, 4096]),
    "organ pipe": lambda rng, n: np.minimum(np.arange(n), np.arange(n)[::-1]),
    "mostly tied": lambda rng, n: np.where(rng.random(n) < 0.98, 0, rng.normal(size=n)),
    "special": lambda rng, n: rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42, 1], n),
}
each_dtype = pytest.mark.parametrize("dtype", ["f8", "f4"])


def check(rng, values, room=None):
    """Sort, select and sort with positions, each in `room`."""
    expected, room = np.sort(values), np.empty_like(values) if room is None else room
    room[:] = values
    assert_array_equal(sort_rows(room[None])[0], expected)
    assert np.signbit(room).sum() == np.signbit(values).sum()
    room[:] = values
    positions = sort_noting_positions(room[None])[0]
    assert_array_equal(room, expected)
    assert values[positions].tobytes() == room.tobytes()
    assert_array_equal(np.sort(positions), np.arange(len(values)))
    if len(values):
        room[:], ranks = values, rng.integers(len(values), size=rng.integers(1, 20))
        assert_array_equal(sort_rows(room[None], None, ranks[None])[0, ranks], expected[ranks])
        assert_array_equal(np.sort(room), expected)


@each_dtype
@pytest.mark.parametrize("pattern", PATTERNS)
def test_every_short_length_and_some_long_ones(rng, pattern, dtype):
    for length in *range(330), *rng.integers(330, 20_000, 20):
        check(rng, PATTERNS[pattern](rng, length).astype(dtype))


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_million_patterned_values(rng, pattern):
    # A quadratic sort would take many minutes here.
    check(rng, PATTERNS[pattern](rng, 1_500_000).astype("f4"))


@each_dtype
@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_no_byte_is_touched_past_guard_pages(rng, dtype):
    page, memory = mmap.PAGESIZE, mmap.mmap(-1, 4 * mmap.PAGESIZE)
    cells = np.frombuffer(memory, dtype, 2 * page // np.dtype(dtype).itemsize, page)
    for address in cells.ctypes.data - page, cells.ctypes.data + 2 * page:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), ctypes.c_size_t(page), 0) == 0
    for length in *range(1, 300), len(cells):
        values = PATTERNS["special" if length % 3 == 0 else "random"](rng, length).astype(dtype)
        check(rng, values, cells[:length])
        check(rng, values, cells[-length:])


def test_ranges_of_one_row_leave_the_rest_alone(rng):
    values = rng.normal(size=900)
    expected = values.copy()
    expected[5:400].sort(), expected[400:407].sort()
    assert_array_equal(
        sort_rows(values[None], np.array([[5, 400], [400, 407], [9, 9]]))[0], expected
    )
