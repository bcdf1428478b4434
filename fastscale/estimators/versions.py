"""All that differs between the versions of scikit-learn that the estimators follow, 1.6 to 1.10."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import sklearn
from sklearn.preprocessing import _data

Function = TypeVar("Function", bound=Callable[..., Any])

VERSION = tuple(map(int, sklearn.__version__.split(".")[:2]))

#: The scalers that scikit-learn has too.
CLASSES = (
    "MaxAbsScaler",
    "MinMaxScaler",
    "Normalizer",
    "PowerTransformer",
    "QuantileTransformer",
    "RobustScaler",
    "StandardScaler",
)

#: Whether `QuantileTransformer` keeps all its quantiles however few the samples, finds them by
#: inverting the empirical distribution, and draws its sample with replacement.
STEPWISE_QUANTILES = VERSION >= (1, 10)
#: Whether `StandardScaler.fit` goes through `partial_fit`, where a subclass can see it.
FIT_CALLS_PARTIAL_FIT = VERSION < (1, 10)

CALLBACK_MIXINS: tuple[type, ...] = ()
if VERSION >= (1, 9):
    from sklearn.callback import CallbackSupportMixin
    from sklearn.callback._callback_support import callback_management_context

    CALLBACK_MIXINS = (CallbackSupportMixin,)


def original(name: str) -> Any:
    """Return scikit-learn's own class or function, patched or not."""
    return getattr(_data, name)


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
    refuse_new_arguments(params)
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
