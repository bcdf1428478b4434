"""The family's kernels, and what their loops and their drivers agree on.

Each name that ends in `_kernel` takes the arguments of a loop's builder, such as dtypes, and
returns the compiled function. That builder says what the function takes. This module needs no
Numba, and it is hashed with the loops, so a constant that both sides use belongs here.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, TypeAlias

from fastscale._compile.loading import kernels_of
from fastscale._expr.graph import Expr, Graph, variable

slide_order_kernel = kernels_of(__name__, "order.slide_order")
slide_kernel = kernels_of(__name__, "tallies.slide")
accumulate_kernel = kernels_of(__name__, "tallies.accumulate")

#: Series that `slide` takes down the rows together.
SERIES_TILE = 32
#: Suffixes that it holds at a time, so that they stay in the cache however long the window is.
SUFFIXES = 128
#: The fewest rows that share a sort in `slide_order`.
FEWEST_SORTED = 256
#: The rows of floats that it needs for each series at hand, and the rows of integers for all.
FLOAT_ROWS, SCRATCH_ROWS = 5, 9
#: The columns of the table of groups, which `Bounds` describes.
FIRST, START, STOP, LAST_LOW = range(4)


class SlideForm(NamedTuple):
    #: Whether each series is contiguous. Otherwise each row is.
    is_transposed: bool
    is_expanding: bool
    #: How many of the result, the centre and the scale are written.
    wanted: int


State: TypeAlias = Sequence[Expr]


class Tally(ABC):
    """The summary of a moving window. It is made from one value, and merges with its neighbour."""

    #: The state of no values. It starts with their count.
    empty: ClassVar[tuple[float, ...]]
    #: Whether `single` reads its decay.
    decays: ClassVar[bool] = False

    @abstractmethod
    def single(self, x: Expr, decay: Expr) -> State:
        """Return the state of one row, whose coming multiplies earlier weights by `decay`."""

    @abstractmethod
    def merged(self, earlier: State, later: State) -> State: ...

    @abstractmethod
    def rows(self, state: State) -> dict[str, Expr]:
        """Return what the rules of the fits read."""

    def __repr__(self) -> str:
        """All that its machine code depends on."""
        positions = range(len(self.empty))
        earlier = [variable(f"earlier {k}") for k in positions]
        later = [variable(f"later {k}") for k in positions]
        rows = self.rows(earlier)
        single = self.single(variable("x"), variable("decay"))
        graph = Graph((*single, *self.merged(earlier, later), *rows.values()))
        return repr((self.empty, list(rows), graph.text))
