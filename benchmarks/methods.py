"""The one table of methods and peers.

A peer is named by its module, which may be missing, and is a function of that module and the
data. Plain NumPy, or SciPy, in float64 is the reference that answers are checked against.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import special, stats

import fastscale as fs

PEER_MODULES = {
    "scikit-learn": "sklearn.preprocessing",
    "SciPy": "scipy",
    "NumPy": "numpy",
    "polars": "polars",
    "numbagg": "numbagg",
    "PyTorch": "torch",
    "qnorm": "qnorm",
    "DataSketches": "datasketches",
    "dask-ml": "dask_ml.preprocessing",
    "scanpy": "scanpy",
    "skrub": "skrub",
    "OpenCV": "cv2",
    "faiss": "faiss",
}


@dataclass(frozen=True)
class Method:
    ours: Callable
    reference: Callable
    #: The first is the function that ours replaces.
    peers: dict[str, Callable] = field(default_factory=dict)
    tolerance: float = 1e-9
    #: False for a method that no library has as a function.
    replaces_peer: bool = True


def sklearn(name, **options):
    return lambda module, X: getattr(module, name)(**options).fit_transform(X)


def polars(expression):
    return lambda pl, frame: frame.select(expression(pl.all()))


def plain(function):
    return lambda module, X: function(X)


def standardize(X, lib=np):
    return (X - lib.nanmean(X, axis=0)) / lib.nanstd(X, axis=0, ddof=0)


def minmax(X, lib=np):
    low = lib.nanmin(X, axis=0)
    return (X - low) / (lib.nanmax(X, axis=0) - low)


def robust(X, lib=np):
    # NumPy's `nanquantile` loops over the features in Python.
    quantile = np.quantile if lib is np and not np.isnan(X).any() else lib.nanquantile
    first, median, third = quantile(X, [0.25, 0.5, 0.75], axis=0)
    return (X - median) / np.where(third > first, third - first, 1)


def by_mad(X):
    centered = X - np.median(X, axis=0)
    return centered / np.median(np.abs(centered), axis=0)


def power(transform):
    return lambda X: standardize(np.transpose([transform(column)[0] for column in X.T]))


def to_uniform(X):
    rows = np.random.RandomState(0).permutation(len(X))[:100_000]
    p = np.linspace(0, 1, min(len(X), 1000))
    return np.transpose([np.interp(x, np.quantile(x[rows], p), p) for x in X.T])


def one_distribution(X):
    target, result = np.sort(X, axis=0).mean(axis=1), np.empty(X.shape)
    for x, into in zip(X.T, result.T, strict=True):
        _, tie, counts = np.unique(x, return_inverse=True, return_counts=True)
        into[:] = (np.add.reduceat(target, counts.cumsum() - counts) / counts)[tie]
    return result


def over(name, axis):
    return Method(
        lambda X: getattr(fs, name)(X, axis),
        lambda X: getattr(special, name)(X, axis),
        {
            "SciPy": lambda _, X: getattr(special, name)(X, axis),
            "PyTorch": lambda torch, X: getattr(torch, name)(torch.from_numpy(X), axis),
        },
    )


def with_numpy(ours, reference):
    return Method(ours, reference, {"NumPy": plain(reference)}, replaces_peer=ours is quantiles)


def quantiles(X):
    return fs.nanquantile(X, [0.1, 0.5], axis=0)


def with_scipy(ours, reference, **options):
    return Method(ours, reference, {"SciPy": plain(reference)}, **options)


def polars_robust(c):
    return (c - c.median()) / (c.quantile(0.75, "linear") - c.quantile(0.25, "linear"))


METHODS = {
    "scale": Method(
        fs.scale,
        standardize,
        {
            "scikit-learn": sklearn("StandardScaler"),
            "NumPy": lambda _, X: (X - X.mean(axis=0)) / X.std(axis=0),
            "polars": polars(lambda c: (c - c.mean()) / c.std(ddof=0)),
            "numbagg": lambda lib, X: standardize(X, lib),
        },
    ),
    "zscore": with_scipy(fs.zscore, stats.zscore),
    "minmax_scale": Method(
        fs.minmax_scale,
        minmax,
        {
            "scikit-learn": sklearn("MinMaxScaler"),
            "NumPy": plain(minmax),
            "polars": polars(lambda c: (c - c.min()) / (c.max() - c.min())),
            "numbagg": lambda lib, X: minmax(X, lib),
        },
    ),
    "maxabs_scale": Method(
        fs.maxabs_scale,
        lambda X: X / np.abs(X).max(axis=0),
        {"scikit-learn": sklearn("MaxAbsScaler")},
    ),
    "mean_normalize": with_numpy(
        fs.mean_normalize, lambda X: (X - X.mean(axis=0)) / np.ptp(X, axis=0)
    ),
    "normalize": Method(
        fs.normalize,
        lambda X: X / np.linalg.norm(X, axis=1, keepdims=True),
        {"scikit-learn": lambda module, X: module.normalize(X)},
    ),
    "robust_scale": Method(
        fs.robust_scale,
        robust,
        {
            "scikit-learn": sklearn("RobustScaler"),
            "polars": polars(polars_robust),
            "numbagg": lambda lib, X: robust(X, lib),
        },
    ),
    "robust_scale by MAD": with_numpy(lambda X: fs.robust_scale(X, spread="mad"), by_mad),
    "rank_transform": Method(
        fs.rank_transform,
        lambda X: (stats.rankdata(X, axis=0) - 0.5) / len(X),
        {"polars": polars(lambda c: (c.rank() - 0.5) / c.count())},
        replaces_peer=False,
    ),
    "winsorize": with_numpy(fs.winsorize, lambda X: X.clip(*np.quantile(X, [0.05, 0.95], axis=0))),
    "nanquantile": with_numpy(
        quantiles,
        lambda X: np.nanquantile(X, [0.1, 0.5], axis=0),
    ),
    "log_scale": with_numpy(fs.log_scale, lambda X: np.log(X) / np.log(X.max(axis=0))),
    "expit": Method(
        fs.expit,
        special.expit,
        {"SciPy": plain(special.expit), "PyTorch": lambda torch, X: torch.from_numpy(X).sigmoid()},
    ),
    "logit": with_scipy(fs.logit, special.logit),
    "softmax": over("softmax", 1),
    "softmax down columns": over("softmax", 0),
    "log_softmax": over("log_softmax", 1),
    "boxcox": with_scipy(lambda X: fs.boxcox(X, 0.3), lambda X: special.boxcox(X, 0.3)),
    "yeojohnson": with_scipy(lambda X: fs.yeojohnson(X, 0.3), lambda X: stats.yeojohnson(X, 0.3)),
    "power_transform box-cox": Method(
        lambda X: fs.power_transform(X, "box-cox"),
        power(stats.boxcox),
        {"scikit-learn": sklearn("PowerTransformer", method="box-cox")},
        1e-5,
    ),
    "power_transform yeo-johnson": Method(
        fs.power_transform,
        power(stats.yeojohnson),
        {"scikit-learn": sklearn("PowerTransformer")},
        1e-5,
    ),
    "quantile_transform": Method(
        lambda X: fs.quantile_transform(X, random_state=0),
        to_uniform,
        {"scikit-learn": lambda module, X: module.quantile_transform(X, random_state=0)},
        tolerance=1e-3,  # float32 data has ties, which the plain reference does not average.
    ),
    "quantile_normalize": Method(
        fs.quantile_normalize,
        one_distribution,
        {"qnorm": lambda module, X: module.quantile_normalize(X)},
    ),
}
