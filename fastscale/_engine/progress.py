"""The optional progress bar."""

from typing import Any

from fastscale._errors import import_extra


def progress_bar(*, total: int | None, unit: str) -> Any:
    tqdm = import_extra("tqdm.auto", "progress").tqdm
    return tqdm(total=total, unit=unit, unit_scale=True, desc="fastscale")
