"""Speeding up scikit-learn's own scalers. Numba is imported only once one of them is called."""

from fastscale._errors import import_extra

import_extra("sklearn.base", "sklearn")
