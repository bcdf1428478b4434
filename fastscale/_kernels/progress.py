"""The progress bar of a long call."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from fastscale._errors import import_extra

#: Is told the share of a pass that is under way or done, if anyone wants to know.
Report: TypeAlias = Callable[[float], object] | None


def progress_bar(*, total: int | None, unit: str) -> Any:
    tqdm = import_extra("tqdm.auto", "progress").tqdm
    return tqdm(total=total, unit=unit, unit_scale=True, desc="fastscale")


@contextlib.contextmanager
def reporting(values: int, is_shown: bool) -> Iterator[Report]:
    """Give a function that moves a bar to a share of some values, if one is to be shown."""
    if not is_shown:
        yield None
        return
    with progress_bar(total=values, unit=" values") as bar:
        yield lambda share: bar.update(round(share * values) - bar.n)
