"""A fit for use elsewhere: in a model, a database or a polars query.

Each export reads the same expression graph as the kernels, so every map has them all. They need
the extra ``fastscale[export]``, and a target's own library.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from fastscale._errors import bad_parameter, import_extra
from fastscale._inputs.frames import listed
from fastscale._model.dtypes import FLOAT64, chosen_dtype
from fastscale.export._arrays import ArrayFunction
from fastscale.export._fits import checked

if TYPE_CHECKING:
    import polars as pl
    from onnx import ModelProto
    from torch.nn import Module

__all__ = ["function", "onnx", "polars", "register_skl2onnx", "sql", "torch"]


def __dir__() -> list[str]:
    return __all__


def function(fitted: object, inverse: bool = False) -> Callable[[Any], Any]:
    """Return the fit as a pure function of any array-API array, such as JAX's, torch's or CuPy's.

    It can be traced and differentiated. What `transform` would refuse, such as infinity, gives NaN.

    Parameters
    ----------
    fitted : map, plan, fitted estimator or Pipeline of scalers
        Without groups. A plan takes one array, with its columns in the order of ``plan.columns``.
        A pipeline takes them in the order of its first step's plan, or else of its input.
    inverse : bool, default=False
        Whether to export `inverse_transform`.

    Returns
    -------
    callable
        It returns the array's float type. It computes in float64 where the device has that, but
        linear maps and clipping of float32 stay in float32, and are as accurate as `transform`.

    Examples
    --------
    >>> fs.export.function(fs.fit.standard([1, 3]))(np.array([2, 5]))
    array([0., 3.])
    """
    import_extra("array_api_compat", "export")
    return ArrayFunction(checked(fitted, inverse), inverse)


def torch(fitted: object, inverse: bool = False) -> Module:
    """Return `function` as a layer of PyTorch, whose buffers move with ``.to(device)``.

    Parameters
    ----------
    fitted, inverse
        As for `function`.

    Returns
    -------
    torch.nn.Module
        It has no parameters to train. Its state holds the fit, and ``.half()`` leaves that whole.
        Integers give PyTorch's default dtype.

    Examples
    --------
    >>> import torch
    >>> fs.export.torch(fs.fit.standard([1, 3]))(torch.tensor([2.0, 5.0]))
    tensor([0., 3.])
    """
    import_extra("array_api_compat", "export")
    import_extra("torch")
    from fastscale.export._torch import Scaler

    return Scaler(checked(fitted, inverse), inverse)


def onnx(
    fitted: object, inverse: bool = False, dtype: DTypeLike = "float64", *, opset: int | None = None
) -> ModelProto:
    """Return the fit as an ONNX model from "X" to "Z", for any number of rows.

    Parameters
    ----------
    fitted, inverse
        As for `function`.
    dtype : {"float64", "float32", "float16"}, default="float64"
        Of the input and the result. The model computes in float64.
    opset : int, optional
        The version of ONNX's operators that the model declares: 17, which is the default, or later.

    Returns
    -------
    onnx.ModelProto
        If the fit has named columns, the metadata "columns" lists them in order, as JSON.

    Examples
    --------
    >>> from onnxruntime import InferenceSession
    >>> model = fs.export.onnx(fs.fit.standard([1, 3]))
    >>> InferenceSession(model.SerializeToString()).run(None, {"X": np.array([2.0, 5.0])})
    [array([0., 3.])]
    """
    import_extra("onnx", "export")
    from fastscale.export._onnx import model_of

    return model_of(checked(fitted, inverse), inverse, chosen_dtype(dtype, FLOAT64), opset)


def register_skl2onnx() -> None:
    """Teach skl2onnx to convert our estimators, so that a whole pipeline becomes one ONNX graph.

    That covers each estimator that has an export for arrays: all but `GroupScaler`, `Normalizer`
    and `QuantileNormalizer`. They compute in float64, and give float32 unless an input is float64.

    Examples
    --------
    >>> import skl2onnx
    >>> from onnxruntime import InferenceSession
    >>> fs.export.register_skl2onnx()
    >>> X = np.array([[1.0], [3.0]])
    >>> model = skl2onnx.to_onnx(fs.StandardScaler().fit(X), X)
    >>> InferenceSession(model.SerializeToString()).run(None, {"X": X})[0].ravel()
    array([-1.,  1.])
    """
    import_extra("skl2onnx")
    from fastscale.export._skl2onnx import register

    register()


def polars(fitted: object, inverse: bool = False) -> list[pl.Expr]:
    """Return the fit as native expressions of polars, one for each column, for `with_columns`.

    What `transform` would refuse, such as infinity or an unseen label, gives null.

    Parameters
    ----------
    fitted : map, plan, fitted estimator or Pipeline of scalers
        Fitted on named columns. The keys of any groups are columns too.
    inverse : bool, default=False
        Whether to export `inverse_transform`.

    Returns
    -------
    list of polars.Expr

    Examples
    --------
    >>> import polars as pl
    >>> fitted = fs.fit.standard(pl.DataFrame({"km": [1, 3]}))
    >>> pl.DataFrame({"km": [2, None, 5]}).with_columns(fs.export.polars(fitted))["km"].to_list()
    [0.0, None, 3.0]
    """
    import_extra("polars")
    from fastscale.export._polars import expressions_of

    return expressions_of(checked(fitted, inverse), inverse)


def sql(
    fitted: object,
    table: str | tuple[str, ...],
    dialect: str = "duckdb",
    keep: str | Iterable[str] = (),
    inverse: bool = False,
) -> str:
    """Return one query that selects the `keep` columns and the scaled ones, under their own names.

    It computes in doubles. What `transform` would refuse, such as an unseen label, gives NULL.

    Parameters
    ----------
    fitted : map, plan, fitted estimator or Pipeline of scalers
        Fitted on named columns. The keys of any groups are columns too.
    table : str or tuple of str
        One identifier, or several as in ``("schema", "table")``. All names are quoted.
    dialect : str, default="duckdb"
        One of sqlglot's. "duckdb", "sqlite", "postgres", "spark", "clickhouse" and "mysql" are
        tested, the last on MariaDB. No other has been run.
    keep : str or list of str, optional
        Columns to select as they are.
    inverse : bool, default=False
        Whether to export `inverse_transform`.

    Returns
    -------
    str

    Raises
    ------
    ValueError
        If the engine cannot hold a name, a label or the query.

    Examples
    --------
    >>> import duckdb
    >>> fitted, trips = fs.fit.standard(pd.DataFrame({"km": [1, 3]})), pd.DataFrame({"km": [5]})
    >>> duckdb.sql(fs.export.sql(fitted, "trips")).fetchall()
    [(3.0,)]
    """
    import_extra("sqlglot", "export")
    from fastscale.export._databases import dialect_named
    from fastscale.export._sql import Query

    parts = table if isinstance(table, tuple | list) else (table,)
    if not (0 < len(parts) <= 3 and all(isinstance(part, str) for part in parts)):
        raise bad_parameter("table", "a name, or a tuple of up to three", table)
    is_empty = keep is None or (isinstance(keep, tuple | list) and not keep)
    kept = [] if is_empty else list(map(str, listed(keep, "keep")))
    return Query(checked(fitted, inverse), inverse, dialect_named(dialect)).text(parts, kept)
