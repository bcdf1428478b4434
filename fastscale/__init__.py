"""Feature scaling for large NumPy arrays at the speed of memory.

>>> import fastscale as fs
>>> fs.scale([[1, 10], [3, 30]])
array([[-1., -1.],
       [ 1.,  1.]])

Names load on first use, so that importing the package imports neither Numba nor scikit-learn.
"""

from __future__ import annotations

from typing import Any

from fastscale import _host

__version__ = "0.1.0"

_NAMES = {
    "_engine.labels": ["Interval"],
    "_engine.threads": ["get_num_threads", "set_num_threads"],
    "_warmup": ["warmup"],
    "_format.files": ["load", "save"],
    "functions.exponential": ["expit", "log_scale", "log_softmax", "logit", "sigmoid", "softmax"],
    "functions.linear": ["maxabs_scale", "mean_normalize", "minmax_scale", "robust_scale", "scale"],
    "functions.norms": ["normalize"],
    "functions.power": ["boxcox", "inv_boxcox", "power_transform", "yeojohnson"],
    "functions.quantile_norm": ["quantile_normalize"],
    "functions.quantiles": ["nanquantile", "quantile_transform", "winsorize"],
    "functions.ranks": ["rank_transform"],
    "functions.zscore": ["zscore"],
    "maps.clip": ["ClipMap"],
    "maps.linear": ["LinearMap"],
    "maps.log": ["LogMap"],
    "maps.plan": ["Plan"],
    "maps.power": ["PowerMap"],
    "maps.quantile": ["QuantileMap"],
    "summaries.extrema": ["Extrema"],
    "summaries.moments": ["Moments"],
    "summaries.profile": ["PowerProfile"],
    "summaries.sketch": ["QuantileSketch"],
}
_NEEDING_SKLEARN = {
    "_patch.patching": ["patch_sklearn", "unpatch_sklearn"],
    "estimators.conversion": ["from_sklearn"],
    "estimators.extrema": ["LogScaler", "MaxAbsScaler", "MinMaxScaler"],
    "estimators.groups": ["GroupScaler"],
    "estimators.moments": ["MeanNormalizer", "StandardScaler"],
    "estimators.power": ["PowerTransformer"],
    "estimators.quantiles": ["QuantileTransformer", "RobustScaler", "Winsorizer"],
    "estimators.samples": ["Normalizer", "QuantileNormalizer"],
}
_HOMES = {name: home for home, names in (_NAMES | _NEEDING_SKLEARN).items() for name in names}

# `import *` has to work without the extras, so it leaves the estimators out.
__all__ = ["fit", "rolling", *(name for names in _NAMES.values() for name in names)]

_host.register_with_threadpoolctl(__version__)


def load_ipython_extension(ipython: object) -> None:
    """Let ``%load_ext fastscale`` call `patch_sklearn`."""
    __getattr__("patch_sklearn")()


def unload_ipython_extension(ipython: object) -> None:
    __getattr__("unpatch_sklearn")()


def __getattr__(name: str) -> Any:
    if name in ("fit", "rolling"):
        return _host.import_lazily(f"fastscale.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'fastscale' has no attribute {name!r}")
    globals()[name] = getattr(_host.import_lazily(f"fastscale.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({"__version__", "fit", "rolling", *_HOMES})
