"""A plan as an estimator, so that it can be cross-validated and searched."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fastscale._errors import ParameterError
from fastscale._inputs.plans import AnyFrame
from fastscale._inputs.reading import is_frame
from fastscale._inputs.rows import is_row
from fastscale._methods.plan import Fits, Steps, fit_plan
from fastscale._model.features import check_names
from fastscale._records.base import public
from fastscale._records.plan import Plan
from fastscale._types import Names
from fastscale.estimators.conversion import refuse_own_transform
from fastscale.estimators.shell import output_kind


@public
class PlanTransformer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Fit a plan on a frame. The result is a frame, in which the other columns pass through.

    As with any estimator of scikit-learn's, a later frame needs the same columns in the same order.

    Parameters
    ----------
    steps, remainder
        As for `fit.plan`.

    Attributes
    ----------
    plan_ : Plan
    """

    #: The columns of the fit, whether or not they are text.
    _names: Names

    def __init__(self, steps: Steps, *, remainder: Fits | None = None) -> None:
        self.steps = steps
        self.remainder = remainder

    def fit(self, X: Any, y: object = None) -> Self:
        """Fit the plan. A refused fit leaves the estimator as it was.

        Parameters
        ----------
        X : frame
        y : None
            Ignored.

        Returns
        -------
        self
        """
        names = _columns_of(X)
        self.plan_ = fit_plan(X, self.steps, self.remainder)
        self._names, self.n_features_in_ = names, len(names)
        if all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, object)
        else:
            self.__dict__.pop("feature_names_in_", None)
        return self

    def transform(self, X: Any) -> Any:
        """Apply the plan to a frame, or to one row that is a dict."""
        result = self._checked_plan(X).transform(X)
        # scikit-learn would go through NumPy, and so make objects of all columns if one is text.
        is_for_pandas = output_kind(self) == "pandas" and hasattr(type(result), "to_pandas")
        return result.to_pandas() if is_for_pandas else result

    def inverse_transform(self, X: Any) -> Any:
        """Undo `transform`. An array is taken too, since later steps of a pipeline give one."""
        if not isinstance(X, np.ndarray):
            return self._checked_plan(X).inverse_transform(X)
        check_is_fitted(self)
        if X.shape[1:] != (len(self._names),):
            raise ValueError(f"X has shape {X.shape}, and the fit had {len(self._names)} columns.")
        columns = self.plan_.inverse_transform(dict(zip(self._names, X.T, strict=True)))
        return np.column_stack(list(columns.values()))

    def _checked_plan(self, X: object) -> Plan:
        check_is_fitted(self)
        if not is_row(X, self.plan_.columns):  # A later step may go by position.
            check_names(self._names, _columns_of(X))
        return self.plan_

    def to_map(self) -> Plan:
        """Return the fitted plan, which needs no scikit-learn."""
        check_is_fitted(self)
        refuse_own_transform(self, PlanTransformer)
        return self.plan_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _columns_of(X: object) -> Names:
    if not is_frame(X):
        raise ParameterError(
            f"PlanTransformer needs a frame, not a {type(X).__name__}. Behind other steps of a "
            'pipeline, call its set_output(transform="pandas").'
        )
    return AnyFrame(X).names_for(None, ())
