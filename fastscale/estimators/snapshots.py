"""Noticing that an estimator's attributes were edited, even in place."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

_IMMUTABLE = frozenset([type(None), bool, bytes, str, int, float, np.int64, np.float64])


class Snapshot:
    """Some values as they were. A read-only array is not copied until it is first compared."""

    _is_frozen = False

    def __init__(self, values: Iterable[Any]) -> None:
        self._values = [
            value
            if type(value) in _IMMUTABLE
            or (type(value) is np.ndarray and not value.flags.writeable)
            else _frozen([value])[0]
            for value in values
        ]

    def matches(self, values: Iterable[Any]) -> bool:
        if not self._is_frozen:
            self._values, self._is_frozen = _frozen(self._values), True
        return self._values == _frozen(values)


def _frozen(values: Iterable[Any]) -> list[Any]:
    return [
        value
        if (kind := type(value)) in _IMMUTABLE
        else value.tobytes()
        if kind is np.ndarray or isinstance(value, np.ndarray)
        else list(value)
        if kind is tuple
        else np.asarray(value).tolist()
        for value in values
    ]
