"""What an export was given, as a map or a plan: an estimator, or a pipeline of scalers."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any, cast

import fastscale
from fastscale._errors import ConversionError, bad_parameter, check_flags
from fastscale._methods.plan import checked_plan
from fastscale._model.features import check_names
from fastscale._records.map import Map
from fastscale._records.plan import Plan
from fastscale._types import Names
from fastscale.export._steps import maps_of


def checked(fitted: Any, inverse: bool) -> Map | Plan:
    check_flags(inverse=inverse)
    if isinstance(fitted, Map | Plan):
        return fitted
    if _is_pipeline(fitted):
        return _of_pipeline(fitted)
    if not hasattr(fitted, "transform") or not hasattr(fitted, "get_params"):
        raise bad_parameter("fitted", "a map, a plan or a fitted estimator", type(fitted))
    return _of_estimator(fitted)


def input_names(estimator: Any) -> Names | None:
    """scikit-learn records only names that are text, and our estimators keep the others."""
    names = getattr(estimator, "_names", None) or getattr(estimator, "feature_names_in_", ())
    return tuple(names) or None


def _is_pipeline(estimator: object) -> bool:
    return isinstance(estimator, getattr(sys.modules.get("sklearn.pipeline"), "Pipeline", ()))


def _of_estimator(estimator: Any) -> Map | Plan:
    ours = estimator if hasattr(estimator, "to_map") else fastscale.from_sklearn(estimator)
    return cast(Map | Plan, ours.to_map())


def _scalers_of(pipeline: Any) -> Iterator[tuple[Any, Map | Plan]]:
    """Yield each step that does something, with its fit."""
    for name, step in pipeline.steps:
        if _is_pipeline(step):
            yield from _scalers_of(step)
        elif step not in (None, "passthrough"):
            try:
                yield step, _of_estimator(step)
            except ConversionError as error:
                raise ConversionError(
                    f"Cannot export the pipeline's step {name!r}. {error} A pipeline with other "
                    "steps than scalers goes to ONNX by skl2onnx: see export.register_skl2onnx."
                ) from None


def _of_pipeline(pipeline: Any) -> Plan:
    """A step that was fitted on an array gets the names that its columns had before."""
    if not (scalers := list(_scalers_of(pipeline))):
        raise ConversionError("The pipeline has no scaler to export.")
    names = next(filter(None, (input_names(step) for step, _ in scalers)), None)
    maps = list[Map]()
    for step, fitted in scalers:
        if isinstance(fitted, Plan) or fitted.groups is not None:
            check_names(names, input_names(step))
            maps += maps_of(fitted, inverse=False)
        else:
            maps.append(fitted._replaced(names=names, columns=names))
        if isinstance(fitted, Map) and fitted.groups is not None:  # It leaves out its keys.
            names = fitted.names
    return checked_plan(maps)
