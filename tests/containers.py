"""One table of numbers in every container, labels in every form, and the way back to an array."""

import datetime
import decimal
import tempfile
import uuid
import zoneinfo
from pathlib import Path

import astropy.units
import dask
import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import scipy.sparse
import xarray as xr
import zarr

NAMES = ["a", "^b.*$", "c"]


def _pandas(X):
    return pd.DataFrame(X, columns=NAMES, index=np.arange(len(X))[::-1] // 2, copy=True)


def _arrow(X):
    columns = [pa.array(column, from_pandas=True) for column in X.T]
    return pa.table([pa.chunked_array([c[:5], c[5:]]) for c in columns], names=NAMES)


def _arrow_lists(X):
    return pa.FixedSizeListArray.from_arrays(pa.array(X.ravel(), from_pandas=True), X.shape[1])


def _decimals(X):
    return _pandas(X).map(lambda value: None if np.isnan(value) else decimal.Decimal(value))


def _labelled(X):
    return xr.DataArray(X.copy(), {"row": np.arange(len(X))[::-1], "column": NAMES})


def _memory_map(X, folder):
    np.save(path := Path(tempfile.mkdtemp(dir=folder), "x.npy"), X)
    return np.load(path, mmap_mode="r+")


def _hdf5(X, folder):
    file = h5py.File(Path(tempfile.mkdtemp(dir=folder), "x.h5"), "w")
    return file.create_dataset("x", data=X, chunks=(7, 2))


def _parquet(X, folder):
    """Uneven files, and columns that go unread, for which Dask's optimiser joins partitions."""
    frame, folder = (
        pd.DataFrame(X, columns=NAMES).assign(p=0, q=0, r=0, s=0),
        tempfile.mkdtemp(dir=folder),
    )
    for k, rows in enumerate(np.split(np.arange(len(X)), [7, 8, 15])):
        frame.iloc[rows].to_parquet(Path(folder, f"{k}.parquet"), index=False)
    return dd.read_parquet(folder)[NAMES]


IN_MEMORY = {
    "Fortran": np.asfortranarray,
    "big-endian, reversed": lambda X: X[::-1].astype(">f8")[::-1],
    "list": np.ndarray.tolist,
    "masked": lambda X: np.ma.MaskedArray(np.nan_to_num(X, nan=99), np.isnan(X)),
    "quantity": lambda X: X * astropy.units.km,
    "sparse": scipy.sparse.csr_array,
    "pandas": _pandas,
    "pandas nullable": lambda X: _pandas(X).astype("Float64"),
    "pandas Arrow": lambda X: _pandas(X).astype("double[pyarrow]"),
    "pandas decimals": _decimals,
    "pandas sparse": lambda X: _pandas(X).astype(pd.SparseDtype(float, 0)),
    "polars": lambda X: pl.from_arrow(_arrow(X), rechunk=False),
    "Arrow": _arrow,
    "dict of arrays": lambda X: dict(zip(NAMES, X.T.copy(), strict=True)),
    "dict of lists": lambda X: _arrow(X).to_pydict(),
    "Arrow lists": _arrow_lists,
    "polars Array": lambda X: pl.Series(_arrow_lists(X)),
    "DataArray": _labelled,
    "zarr": lambda X: zarr.array(X, chunks=(7, 2)),
    "LazyFrame": lambda X: pl.concat([pl.from_arrow(_arrow(X)[a:b]).lazy() for a, b in _thirds(X)]),
    "Dask array": lambda X: da.from_array(X.copy(), (7, 2)),
    "Dask DataArray": lambda X: _labelled(X).chunk(row=7, column=2),
    "Dask frame": lambda X: dd.from_pandas(_pandas(X), 3, sort=False),
}
ON_DISK = {"memory map": _memory_map, "HDF5": _hdf5, "Dask Parquet": _parquet}
CONTAINERS = [*IN_MEMORY, *ON_DISK]
#: Those whose missing value is a null, and not NaN.
NULLABLE = {"pandas nullable", "pandas Arrow", "polars", "Arrow", "LazyFrame"}


def _thirds(X):
    return (0, 7), (7, 8), (8, len(X))


def hold(container, X, folder):
    return IN_MEMORY[container](X) if container in IN_MEMORY else ON_DISK[container](X, folder)


def is_lazy(held):
    return isinstance(held, pl.LazyFrame) or dask.is_dask_collection(held)


def computed(held):
    if isinstance(held, pl.LazyFrame):
        return held.collect(engine="streaming")
    return held.compute() if is_lazy(held) else held


def as_numpy(held):
    """Return any container as an array, with NaN for what is missing."""
    held = computed(held)
    if isinstance(held, pa.Table | pl.DataFrame):
        held = held.to_pandas()
    if isinstance(held, dict):
        held = pd.DataFrame(held)
    if isinstance(held, pa.Array):
        held = held.to_pylist()
    if isinstance(held, pd.DataFrame):
        return np.array(held.astype(object).where(held.notna(), np.nan), float)
    if scipy.sparse.issparse(held):
        return held.toarray()
    return held.filled(np.nan) if np.ma.isMA(held) else np.array(held, float)


def nulls_of(held):
    """Return where a frame or a masked array is missing in its own sense, and else None."""
    held = computed(held)
    if isinstance(held, pd.DataFrame):
        return held.isna().to_numpy()
    if isinstance(held, pl.DataFrame | pa.Table):
        columns = pa.table(held).columns
        return np.transpose([np.asarray(column.is_null()) for column in columns])
    return np.ma.getmaskarray(held) if np.ma.isMA(held) else None


_NIGHT = datetime.datetime(2020, 10, 25, 2, 10, tzinfo=zoneinfo.ZoneInfo("Europe/Oslo"))
#: Three different labels of each kind.
LABELS = {
    "integers": [7, -3, 2**53 + 1],
    "floats": [0.5, -np.inf, 2.0],
    "booleans": [True, False, None],
    "text": ["é", "", "nan"],
    "text and null": ["None", None, "a"],
    "bytes": [b"\xff\xfe", b"a", b"\x00a"],
    "UUIDs": [uuid.UUID(int=k) for k in (2**127, 1, 2)],
    "decimals": list(map(decimal.Decimal, ["1.50", "2.00", "-0.25"])),
    "dates": [datetime.date(1999, 5, 6), None, datetime.date(2020, 1, 2)],
    "times of day": [datetime.time(1), datetime.time(2), datetime.time(1, 0, 1)],
    "instants": [_NIGHT, _NIGHT.replace(fold=1), _NIGHT.replace(hour=5)],
    "durations": [datetime.timedelta(hours=n) for n in (24, 1, -1)],
    "periods": list(pd.period_range("2020-01", periods=3, freq="M")),
    "intervals": [pd.Interval(10, 20), None, pd.Interval(2, 10)],
    "tuples": [("a", 1), ("a", 2), ("b", 1)],
}


def _in_chunks(labels):
    """Each chunk has a dictionary of its own."""
    chunks = pa.array(pd.Series(labels)), pa.array(pd.Series(labels))[::-1][::-1]
    return pa.chunked_array([chunks[0][:2].dictionary_encode(), chunks[1][2:].dictionary_encode()])


_FOREIGN = {"UUIDs", "periods", "intervals", "tuples"}
#: Each holder of labels, and the kinds that its library cannot hold.
LABEL_HOLDERS = {
    "list": (list, set()),
    "objects": (lambda labels: np.fromiter(labels, object), set()),
    "Series": (pd.Series, set()),
    "Series of objects": (lambda labels: pd.Series(labels, dtype=object), set()),
    "Index": (pd.Index, set()),
    "Categorical": (lambda labels: pd.Series(labels).astype("category").array, set()),
    "polars": (pl.Series, _FOREIGN),
    "Arrow": (lambda labels: pa.array(pd.Series(labels)), {"UUIDs", "tuples"}),
    "Arrow dictionaries": (_in_chunks, _FOREIGN),
}
