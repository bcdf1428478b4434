"""All that differs between the versions of scikit-learn that the estimators follow, 1.6 to 1.10."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import sklearn.preprocessing

Function = TypeVar("Function", bound=Callable[..., Any])

VERSION = tuple(map(int, sklearn.__version__.split(".")[:2]))

#: The scalers that scikit-learn has too, and those of their parameters whose meaning we know.
CLASS_PARAMETERS = {
    "MaxAbsScaler": "copy clip",
    "MinMaxScaler": "feature_range copy clip",
    "Normalizer": "norm copy",
    "PowerTransformer": "method standardize copy",
    "QuantileTransformer": (
        "n_quantiles output_distribution ignore_implicit_zeros subsample random_state copy"
    ),
    "RobustScaler": "with_centering with_scaling quantile_range copy unit_variance",
    "StandardScaler": "copy with_mean with_std",
}
FUNCTION_PARAMETERS = {
    "maxabs_scale": "X axis copy",
    "minmax_scale": "X feature_range axis copy",
    "normalize": "X norm axis copy return_norm",
    "power_transform": "X method standardize copy",
    "quantile_transform": f"X axis {CLASS_PARAMETERS['QuantileTransformer']}",
    "robust_scale": f"X axis {CLASS_PARAMETERS['RobustScaler']}",
    "scale": "X axis with_mean with_std copy",
}
#: The patch also reaches this class, of which fastscale has no counterpart.
IMPUTER = "SimpleImputer"
_PARAMETERS = {
    **CLASS_PARAMETERS,
    **FUNCTION_PARAMETERS,
    IMPUTER: "missing_values strategy fill_value copy add_indicator keep_empty_features",
}
CLASSES, FUNCTIONS = tuple(CLASS_PARAMETERS), tuple(FUNCTION_PARAMETERS)

#: Whether `StandardScaler` rounds its mean and scale to the dtype of its input.
CASTS_MOMENTS = VERSION >= (1, 8)
#: Whether `PowerTransformer` computes Yeo-Johnson by `(1 + x) ** lambda - 1`, which cancels.
SUBTRACTS_ONE = VERSION < (1, 8)
#: Whether `QuantileTransformer` keeps all its quantiles however few the samples, finds them by
#: inverting the empirical distribution, and draws its sample with replacement.
STEPWISE_QUANTILES = VERSION >= (1, 10)
#: Whether `StandardScaler.fit` goes through `partial_fit`, where a subclass can see it.
FIT_CALLS_PARTIAL_FIT = VERSION < (1, 10)

#: What we use of scikit-learn that it does not promise to keep.
PRIVATE_NAMES = [
    "sklearn.base:BaseEstimator._validate_params",
    "sklearn.utils.parallel:Parallel._effective_n_jobs",
]
if VERSION >= (1, 9):
    PRIVATE_NAMES += [
        "sklearn.callback._callback_support:callback_management_context",
        "sklearn.callback:CallbackSupportMixin._init_callback_context",
    ]
if VERSION >= (1, 10):
    PRIVATE_NAMES += [
        "sklearn.callback:CallbackSupportMixin._get_manual_callback_params",
        "sklearn.utils.metadata_routing:_raise_for_params",
        "sklearn.utils.metadata_routing:_routing_enabled",
    ]

CALLBACK_MIXINS: tuple[type, ...] = ()
if VERSION >= (1, 9):
    from sklearn.callback import CallbackSupportMixin

    CALLBACK_MIXINS = (CallbackSupportMixin,)


#: scikit-learn's classes and functions, by name, while the patch has put ours in their places.
replaced: dict[str, Any] = {}


def original(name: str) -> Any:
    """Return scikit-learn's own class or function, patched or not."""
    home = sklearn.impute if name == IMPUTER else sklearn.preprocessing
    return replaced.get(name) or getattr(home, name)


def parameters_of(scaler: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(scaler).parameters)


def unknown_parameters(name: str) -> list[str]:
    """Return the parameters that a later scikit-learn has given one of its scalers."""
    known = _PARAMETERS[name].split()
    return [parameter for parameter in parameters_of(original(name)) if parameter not in known]


def last_parameter_is_new(method: Function) -> Function:
    """Leave it out of the signature before 1.10: routing and `check_estimator` go by that."""
    if VERSION < (1, 10):
        signature = inspect.signature(method)
        older = list(signature.parameters.values())[:-1]
        vars(method)["__signature__"] = signature.replace(parameters=older)
    return method


def refuse_new_arguments(arguments: dict[str, Any]) -> None:
    if arguments and VERSION < (1, 10):
        raise TypeError(
            f"Got an unexpected keyword argument {next(iter(arguments))!r}. This method follows "
            f"the installed scikit-learn, {sklearn.__version__}, and takes it from 1.10."
        )


def has_callbacks(estimator: object) -> bool:
    return "_skl_callbacks" in vars(estimator) or "_parent_callback_ctx" in vars(estimator)


@contextlib.contextmanager
def callbacks(
    estimator: Any, method: str, X: object, y: object, weights: object, params: dict[str, Any]
) -> Iterator[None]:
    """Call an estimator's callbacks around a fit, with the metadata that they get."""
    refuse_new_arguments(params)  # Before 1.9, only such arguments lead here.
    from sklearn.callback._callback_support import callback_management_context

    at_begin = at_end = {"sample_weight": weights}
    if VERSION >= (1, 10):
        from sklearn.utils import metadata_routing as routing

        routing._raise_for_params(params, estimator, method)
        if routing._routing_enabled():
            hooks = routing.process_routing(estimator, method, **at_begin, **params).callback
        else:
            hooks = estimator._get_manual_callback_params(weights)
        at_begin, at_end = hooks["on_fit_task_begin"], hooks["on_fit_task_end"]
    with callback_management_context(estimator):
        context, task = estimator._init_callback_context(), {"estimator": estimator, "X": X, "y": y}
        context.call_on_fit_task_begin(**task, metadata=at_begin)
        yield
        context.call_on_fit_task_end(**task, metadata=at_end, reconstruction_attributes={})
