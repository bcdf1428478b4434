"""The usual preprocessing of scikit-learn, in a running process, with and without the patch."""

import numpy as np
import pytest

from benchmarks.data import table
from benchmarks.harness import peer_module
from benchmarks.test_patch import measure_patched


@pytest.mark.quick
@pytest.mark.parametrize(
    ("strategy", "has_categories", "gain"),
    [("median", False, 25), ("mean", False, 6), ("median", True, 2.5)],
)
def test_an_imputer_and_a_scaler(measure, share, caplog, strategy, has_categories, gain):
    preprocessing, pd = peer_module("scikit-learn"), pytest.importorskip("pandas")
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline

    rng, X = np.random.default_rng(1), table(int(700_000 * share), 18)
    X[rng.random(X.shape) < 0.05] = np.nan
    model = make_pipeline(SimpleImputer(strategy=strategy), preprocessing.StandardScaler())
    name = f"an imputer of {strategy}s and a StandardScaler, {len(X):,} x 18"
    if has_categories:
        X = pd.DataFrame(X).add_prefix("x")
        numbers, categories = list(X), ["city", "weekday", "class"]
        for column, count in zip(categories, [6, 7, 3], strict=True):
            X[column] = rng.choice([f"{column} {k}" for k in range(count)], len(X)).astype(object)
        encoder = preprocessing.OneHotEncoder()
        model = make_column_transformer((model, numbers), (encoder, categories))
        name += ", beside three one-hot columns"
    measure_patched(measure, caplog, name, lambda: model.fit_transform(X), gain)
