"""The progress bar of a long call."""

from __future__ import annotations

from typing import Any

from fastscale._errors import import_extra


def progress_bar(*, total: int | None, unit: str) -> Any:
    tqdm = import_extra("tqdm.auto", "progress").tqdm
    return tqdm(total=total, unit=unit, unit_scale=True, desc="fastscale")
