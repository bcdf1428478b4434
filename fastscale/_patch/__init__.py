"""Speeding up scikit-learn's own scalers."""

from fastscale._errors import import_extra

import_extra("sklearn.base", "sklearn")
