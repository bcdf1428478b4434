"""What a subclass of an estimator has replaced."""

from __future__ import annotations

import functools
import re
from typing import Any

from fastscale._errors import ConversionError


def overridden(estimator: Any, base: type) -> set[str]:
    """Return the names of `base` that a subclass, a mixin or the estimator itself has replaced."""
    own = [n for n, value in vars(estimator).items() if callable(value) and hasattr(base, n)]
    return {*own, *_overridden_by(estimator.__class__, base)}


@functools.lru_cache(maxsize=256)
def _overridden_by(cls: type, base: type) -> list[str]:
    owners = {name: parent for parent in reversed(cls.__mro__) for name in vars(parent)}
    return [name for name in dir(base) if owners[name] not in base.__mro__]


def refuse_own_transform(estimator: Any, base: type) -> None:
    # Besides these, scikit-learn has private helpers such as `_transform_col`.
    own = sorted(n for n in overridden(estimator, base) if re.match("(inverse_|_.*)?transform", n))
    if own:
        raise ConversionError(
            f"Cannot convert this {type(estimator).__name__}: it overrides {own[0]}, which the "
            "result would lose."
        )
