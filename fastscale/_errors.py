"""Our errors and warnings."""

from __future__ import annotations

import importlib
import os
import sys
import warnings
from types import FrameType, ModuleType

import numpy as np

_PACKAGE = os.path.dirname(__file__) + os.sep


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


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        message = f"This needs {module}, which the extra fastscale[{extra}] installs."
        raise ImportError(message) from error


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the first caller outside the package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
