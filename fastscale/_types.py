"""The aliases and protocols that all layers share."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

DType: TypeAlias = np.dtype[Any]
