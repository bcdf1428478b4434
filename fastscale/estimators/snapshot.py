"""Noticing that a fitted attribute was edited by hand, even in place.

scikit-learn's scalers read their attributes anew in each call, so programs do edit them. Ours keep
an exact map, which has to give way once what defines it has changed.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

_IMMUTABLE = frozenset([type(None), bool, bytes, str, int, float, np.int64, np.float64])


class Snapshot:
    """Some values as they were, which shows an edit even in place.

    A read-only array is not copied until it is first compared.
    """

    _is_frozen = False

    def __init__(self, values: Iterable[Any]) -> None:
        self._values = [value if _cannot_change(value) else _frozen([value])[0] for value in values]

    def matches(self, values: Iterable[Any]) -> bool:
        if not self._is_frozen:
            self._values, self._is_frozen = _frozen(self._values), True
        return self._values == _frozen(values)


def _frozen(values: Iterable[Any]) -> list[Any]:
    frozen = []
    for value in values:
        if type(value) in _IMMUTABLE:
            frozen.append(value)
        elif isinstance(value, np.ndarray):
            frozen.append(value.tobytes())
        else:
            frozen.append(list(value) if type(value) is tuple else np.asarray(value).tolist())
    return frozen


def _cannot_change(value: object) -> bool:
    return type(value) in _IMMUTABLE or (type(value) is np.ndarray and not value.flags.writeable)
