"""Our errors and warnings, and the checks of parameters that raise them."""

from __future__ import annotations

import importlib
import math
import os
import sys
import warnings
from collections.abc import Collection
from numbers import Integral, Real
from types import FrameType, ModuleType
from typing import Any, TypeGuard

import numpy as np

#: Where the code lies that a warning does not point at: ours, and NumPy's `errstate` around it.
_OWN_CODE = os.path.dirname(__file__) + os.sep, np.errstate.__call__.__code__.co_filename


class ParameterError(ValueError, TypeError):
    """A bad parameter. It is both kinds of error, as scikit-learn's is."""


class AxisError(ParameterError, np.exceptions.AxisError):
    """An axis that the input lacks. Callers of NumPy and SciPy catch the second base."""


class ColumnError(ValueError, KeyError):
    """A column that is missing. It is a bad argument to some callers, and a bad key to others."""

    __str__ = ValueError.__str__


class ConversionError(ValueError, TypeError):
    """An estimator that has no counterpart of the kind asked for."""


def bad_parameter(name: str, expected: str, value: object) -> ParameterError:
    return ParameterError(f"The {name!r} parameter must be {expected}. Got {value!r} instead.")


def import_extra(module: str, extra: str | None = None) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        remedy = f"the extra fastscale[{extra}] installs" if extra else "is not installed"
        raise ImportError(f"This needs {module}, which {remedy}.") from error


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the first caller outside the package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_code.co_filename.startswith(_OWN_CODE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def check_flags(**flags: object) -> None:
    for name, value in flags.items():
        if value is not True and value is not False and not isinstance(value, np.bool_):
            raise bad_parameter(name, "True or False", value)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise bad_parameter(name, f"one of {', '.join(map(repr, choices))}", value)


def is_finite_number(value: object) -> TypeGuard[float]:
    return isinstance(value, (float, int, Real)) and math.isfinite(value)


def check_number(name: str, value: object, minimum: float = -math.inf) -> float:
    if not is_finite_number(value) or value < minimum:
        bound = f" of at least {minimum:g}" if minimum > -math.inf else ""
        raise bad_parameter(name, f"a finite number{bound}", value)
    return float(value)


def check_positive(name: str, value: object) -> float:
    """The limits keep its reciprocal finite."""
    if isinstance(value, bool) or not (is_finite_number(value) and 1e-300 <= float(value) <= 1e300):
        raise bad_parameter(name, "a positive number, from 1e-300 to 1e300", value)
    return float(value)


def check_count(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise bad_parameter(name, "an integer of at least 1", value)
    return int(value)


def check_pair(name: str, value: object, *, open_ended: bool = False) -> tuple[Any, Any]:
    """Return two finite numbers. Either may be None in an open-ended pair."""
    if isinstance(value, (tuple, list, np.ndarray)) and len(value) == 2:
        low, high = value
        if (is_finite_number(low) or (open_ended and low is None)) and (
            is_finite_number(high) or (open_ended and high is None)
        ):
            return None if low is None else float(low), None if high is None else float(high)
    raise bad_parameter(
        name, "a pair of finite numbers" + (" or None" if open_ended else ""), value
    )
