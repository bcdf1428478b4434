"""Turning a tensor into an array, which NumPy does not always do on its own."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

_NUMPY_FLOATS = ".float16", ".float32", ".float64"


def as_numpy(X: Any) -> Any:
    """PyTorch's may need a gradient, lie on another device, or have a float that NumPy lacks."""
    tensor: Any = getattr(sys.modules.get("torch"), "Tensor", ())
    if isinstance(X, tensor):
        is_foreign = X.is_floating_point() and not str(X.dtype).endswith(_NUMPY_FLOATS)
        return (X.double() if is_foreign else X).numpy(force=True)
    if hasattr(X, "__dlpack__") and not hasattr(X, "__array__"):
        return np.from_dlpack(X)
    return np.asanyarray(X)
