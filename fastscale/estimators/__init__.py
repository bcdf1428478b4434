"""scikit-learn's scalers, as thin shells over the summaries and maps."""

from fastscale._errors import import_extra

import_extra("sklearn.base", "sklearn")
