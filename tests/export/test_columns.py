"""polars and SQL: nulls, names, groups and limits."""

import datetime as dt
import math
import sqlite3
import zoneinfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sqlglot
from numpy.testing import assert_allclose

import fastscale as fs
from tests.databases import DATABASES
from tests.engines import needs_polars, of_columns, of_databases, selected


def assert_same(result, expected):
    for name, values in result.items():
        wanted = expected.get_column(name).to_list()
        assert [value is None for value in values] == [value is None for value in wanted]
        assert_allclose(np.array(values, float), np.array(wanted, float), 1e-10, 1e-10)


pytestmark = pytest.mark.filterwarnings("ignore:n_quantiles")


@of_columns
@pytest.mark.parametrize("fit", [fs.fit.winsor, fs.fit.standard, fs.fit.power, fs.fit.quantile])
@pytest.mark.parametrize("inverse", [False, True])
def test_null_stays_null_and_nan_stays_nan(engine, fit, inverse):
    fitted = fit(pl.DataFrame({"x": [1.0, 2, 4, 9]}))
    null, nan = selected(engine, fitted, pl.DataFrame({"x": [None, math.nan]}), inverse)["x"]
    assert null is None
    assert nan is None if engine in ("sqlite", "mysql") else math.isnan(nan)  # They store no NaN.


@of_columns
def test_integers_are_divided_as_floats(engine):
    fitted = fs.fit.minmax(pl.DataFrame({"x": [2, 6]}))
    assert selected(engine, fitted, pl.DataFrame({"x": [5, None]})) == {"x": [0.75, None]}


@needs_polars
def test_polars_keeps_the_float_type_and_pushes_filters_down():
    frame = pl.DataFrame({"a": pl.Series([1, 3], dtype=pl.Float32), "b": [1, 3], "id": [0, 1]})
    expressions = fs.export.polars(fs.fit.quantile(frame, columns=["a", "b"]))
    assert frame.with_columns(expressions).dtypes == [pl.Float32, pl.Float64, pl.Int64]
    query = frame.lazy().with_columns(expressions).filter(pl.col("id") == 1)
    assert query.explain().rindex("WITH_COLUMNS") < query.explain().index("FILTER")
    assert query.collect(engine="streaming").rows() == [(1, 1, 1)]


@of_columns
@pytest.mark.parametrize("table", ['t"; DROP TABLE t; --', "step0", "t"])
def test_names_and_labels_stay_text(engine, table):
    names = ['a"b; --', "^a.*$", "*", "v0", "k0", "z", "x", "é %s ?", "column1", "select"]
    labels = ["d'Or", "\\", "\\'; --", "", "%s", "NULL"] * 2
    frame = pl.DataFrame({name: np.arange(12.0) ** (k + 1) for k, name in enumerate(names)})
    frame = pl.DataFrame({**frame.to_dict(), "^k'$": labels})
    fitted = fs.fit.standard(frame, by="^k'$")
    result = selected(engine, fitted, frame, table=table)
    assert list(result) == names
    assert_same(result, fitted.transform(frame))


TOKYO = zoneinfo.ZoneInfo("Asia/Tokyo")
KEYS = {
    "text": ["a", "b", None, "new"],
    "integers": [-1, 2**53 + 1, None, 2**53],
    "floats": [0.1, 2.0, math.nan, 7.5],
    "booleans": [True, None, True, False],
    "bytes": [b"\0a", b"'", None, b"\0"],
    "dates": [dt.date(2020, 1, 1), dt.date(1900, 3, 1), None, dt.date(2020, 1, 2)],
    "times": [dt.datetime(2020, 1, 1, hour) for hour in range(4)],
    "zoned times": [dt.datetime(2020, 1, 1, hour, tzinfo=TOKYO) for hour in (0, 9, 18, 23)],
    "only null": [None, None, None, "new"],
}


@of_columns
@pytest.mark.parametrize("unseen", ["raise", "nan", "pooled"])
@pytest.mark.parametrize("kind", KEYS)
def test_groups(engine, kind, unseen, rng):
    frame = pl.DataFrame({"k": KEYS[kind] * 10, "x": rng.lognormal(size=40)})
    train = frame.filter(pl.int_range(40) % 4 < 3)
    fitted = fs.fit.winsor(train, by="k", unseen=unseen)
    expected = fs.fit.winsor(train, by="k", unseen="nan" if unseen == "raise" else unseen)
    assert_same(selected(engine, fitted, frame), expected.transform(frame))


@pytest.mark.filterwarnings("ignore::UserWarning")
@of_columns
def test_a_plan_with_several_keys(engine, flights):
    frame = pl.from_pandas(flights[::40])
    plan = fs.fit.plan(
        frame.filter(pl.col("day") < 30),
        {
            "distance": lambda X, **o: fs.fit.power(X, by="month", **o),
            ("dep_delay", "arr_delay"): [
                lambda X, **o: fs.fit.winsor(X, by=["month", "day"], unseen="pooled", **o),
                lambda X, **o: fs.fit.standard(X, by="day", unseen="nan", **o),
            ],
        },
    )
    scaled = plan.transform(frame)
    assert_same(selected(engine, plan, frame), scaled)
    assert_same(selected(engine, plan, scaled, inverse=True), plan.inverse_transform(scaled))


@of_columns
def test_a_group_scaler_and_a_fit_over_all_columns(engine):
    frame = pl.DataFrame({"k": [1, 1, 2, 2], "a": [1.0, 3, 5, 9], "b": [0.0, 2, 4, 4]})
    scaler = fs.GroupScaler(fs.StandardScaler(), by="k").fit(frame)
    assert selected(engine, scaler, frame) == {"a": [-1, 1, -1, 1], "b": [-1, 1, 0, 0]}
    overall = fs.fit.minmax(frame, axis=None, columns=["a", "b"])
    assert_same(selected(engine, overall, frame), overall.transform(frame))


@of_databases
@pytest.mark.slow
def test_many_quantiles_and_many_steps(engine, rng):
    frame = pl.DataFrame({"x": rng.lognormal(size=5000)})
    steps = [fs.fit.power, fs.fit.winsor, fs.fit.standard] * 3
    count = 1000 if engine == "clickhouse" else 5000  # It holds no more.
    plan = fs.fit.plan(
        frame, {"x": [lambda X, **o: fs.fit.quantile(X, n_quantiles=count, **o), *steps]}
    )
    assert_same(selected(engine, plan, frame[:300]), plan.transform(frame[:300]))


def test_sqlite_makes_no_number_of_text_or_of_a_missing_column():
    fitted = fs.fit.minmax(pl.DataFrame({"x": [2, 6]}))
    assert selected("sqlite", fitted, pl.DataFrame({"x": ["5", "", "n/a"]})) == {
        "x": [0.75, None, None]
    }
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        selected("sqlite", fitted, pl.DataFrame({"y": [5]}))


def test_a_table_in_a_schema():
    fitted = fs.fit.minmax(pl.DataFrame({"x": [2, 6]}))
    query = fs.export.sql(fitted, ("main", "a.b"), keep="id")
    frame = pl.DataFrame({"id": ["a"], "x": [5]})
    assert DATABASES["duckdb"](frame, "a.b", query, {})[1] == [("a", 0.75)]


@pytest.mark.parametrize("dialect", ["bigquery", "spark", "snowflake", "mysql", "tsql", "trino"])
def test_other_dialects_are_written(dialect):
    frame = pd.DataFrame({"k": pd.to_datetime(["2020-01-01"] * 4), "x": [1.0, 2, 4, 9]})
    query = fs.export.sql(fs.fit.power(frame, by="k"), "rows", dialect=dialect)
    assert sqlglot.parse_one(query, dialect).named_selects == ["x"]


@pytest.mark.slow
def test_what_a_query_cannot_hold(rng):
    def query(frame, fit=fs.fit.standard, by=None, **options):
        return fs.export.sql(fit(pd.DataFrame(frame), by=by), "rows", **options)

    x = [1.0, 3]
    for message, call in {
        "2,001 columns in a select, and sqlite allows 2,000": lambda: query(
            rng.normal(size=(2, 2001)), dialect="sqlite"
        ),
        "bytes, and bigquery allows": lambda: fs.export.sql(
            fs.fit.quantile(pd.DataFrame(rng.normal(size=(1000, 9)))), "rows", dialect="bigquery"
        ),
        "postgres has no name": lambda: query({"x" * 64: x}, dialect="postgres"),
        "holds a NUL": lambda: query({"x\0": x}),
        "has a NUL": lambda: query({"x": x, "k": ["\0", "\0"]}, by="k"),
        "two columns that duckdb knows as 'x'": lambda: query({"x": x, "X": x}),
        "keep is for columns that are not scaled": lambda: query({"x": x}, keep=["x"]),
        "cannot match the labels of 'k'": lambda: query({"x": x, "k": pd.cut(x, 1)}, by="k"),
        "groups have no column": lambda: query({"x": x}, by=np.zeros(2)),
        "'dialect' parameter": lambda: query({"x": x}, dialect="cobol"),
        "'table' parameter": lambda: fs.export.sql(fs.fit.standard(pd.DataFrame(x)), 3),
        "named columns": lambda: fs.export.sql(fs.fit.standard(x), "rows"),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


@of_columns
def test_whole_labels_match_only_whole_floats(engine):
    fitted = fs.fit.standard(pl.DataFrame({"k": [1, 1], "x": [1, 3]}), by="k")
    assert selected(engine, fitted, pl.DataFrame({"k": [1.0, 1.5], "x": [3, 3]})) == {
        "x": [1, None]
    }


@needs_polars
def test_polars_refuses_columns_of_another_kind():
    frame = pl.DataFrame({"k": ["1", "1", "2"], "x": [1, 3, 9]})
    expressions = fs.export.polars(fs.fit.standard(frame, by="k", unseen="pooled"))
    assert frame.cast({"k": pl.Categorical}).select(expressions)["x"].to_list() == [-1, 1, 0]
    for types in {"k": pl.Int64}, {"x": pl.String}:
        with pytest.raises(pl.exceptions.PolarsError):
            frame.cast(types).select(expressions)


#: A type of text for each engine under which "a", "A" and "á" are equal, as far as it has one.
BLIND_TEXT = {
    "duckdb": "VARCHAR COLLATE NOCASE.NOACCENT",
    "sqlite": "TEXT COLLATE NOCASE",
    "postgres": "text COLLATE pg_temp.nocase",
    "mysql": "VARCHAR(20) CHARACTER SET latin1",
    "clickhouse": "LowCardinality(Nullable(String))",
    "spark": "STRING COLLATE UNICODE_CI_AI",
}


def by_labels(labels, unseen="nan"):
    """Return a fit that gives 0 the result -k in the k-th group, counting from 1."""
    values = [k + step for k in range(1, len(labels) + 1) for step in (-1.0, 1.0)]
    frame = pl.DataFrame({"k": [label for label in labels for _ in range(2)], "x": values})
    return fs.fit.standard(frame, by="k", unseen=unseen)


def results_for(engine, fitted, keys, key_type=None):
    frame = pl.DataFrame({"k": keys, "x": 0.0})
    return selected(engine, fitted, frame, types=key_type and {"k": key_type})["x"]


@of_databases
@pytest.mark.parametrize("with_null", [False, True])
def test_text_matches_exactly_under_any_collation(engine, with_null):
    labels = ["a", "A", "a ", "á", "${x}", "b", *[None] * with_null]
    expected = [-k - 1 for k in range(len(labels))]
    assert results_for(engine, by_labels(labels), [*labels, "B"], BLIND_TEXT[engine]) == [
        *expected,
        None,
    ]


@of_databases
@pytest.mark.parametrize(("labels", "keys"), [(["1", "01"], [1, 2]), ([0, 1], ["a", "01"])])
def test_labels_match_no_key_of_another_kind(engine, labels, keys):
    key_type = {int: "INTEGER", str: "TEXT"}[type(keys[0])] if engine == "sqlite" else None
    try:
        found = results_for(engine, by_labels(labels), keys, key_type)
    except Exception as error:  # Some engines refuse to compare them.
        found = type(error).__module__.partition(".")[0]
    assert found in ([None, None], "_duckdb", "duckdb", "psycopg", "chdb", "pyspark")


@of_databases
@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
def test_large_integers_double_no_row_of_a_key_of_floats(engine, dtype):
    first = 2**24 if dtype == pl.Float32 else 2**53
    keys = pl.Series([first], dtype=dtype)
    assert results_for(engine, by_labels([first, first + 1]), keys) in ([-1], [None])


@of_databases
def test_thousands_of_groups(engine):
    labels = [f"store {k}" for k in range(2000)]
    assert results_for(engine, by_labels(labels), labels) == list(range(-1, -2001, -1))


@of_databases
@pytest.mark.slow
def test_the_default_normal_map_ends_on_2_000_rows(engine, rng):
    """The engines' own limits on time stop a query whose common tables are merged."""
    frame = pl.DataFrame({"x": rng.lognormal(size=2000)})
    fitted = fs.fit.quantile(frame, output_distribution="normal")
    scaled = fitted.transform(frame)
    assert_same(selected(engine, fitted, frame), scaled)
    assert_same(selected(engine, fitted, scaled, inverse=True), fitted.inverse_transform(scaled))


@of_columns
def test_an_inverse_beyond_a_side_that_has_underflowed_is_missing(engine):
    years = pl.DataFrame({"x": [1995.0, 2010, 2016, 2019, 2021, 2023, 2024, 2024]})
    scaled = pl.DataFrame({"x": [-3.0, -1.96]})
    assert selected(engine, fs.fit.power(years), scaled, inverse=True) == {"x": [None, None]}


@pytest.mark.slow
def test_limits_of_other_engines(rng):
    wide = fs.fit.quantile(pd.DataFrame(rng.normal(size=(1000, 8))).add_prefix("x"))
    frame = pd.DataFrame({"${x}": rng.lognormal(size=50)})
    deep = fs.fit.plan(frame, {"${x}": [fs.fit.power] * 9})
    for fitted, dialect, message in (
        (wide, "clickhouse", "and clickhouse allows"),
        (wide, "trino", "bytes, and trino allows 1,000,000"),
        (deep, "mysql", "layers of shared values, and mysql allows"),
        (deep, "spark", "would replace part of the name"),
    ):
        with pytest.raises(ValueError, match=message):
            fs.export.sql(fitted, "rows", dialect=dialect)


def test_labels_in_dialects_that_are_not_run():
    assert "N'Łódź'" in fs.export.sql(by_labels(["Łódź"]), "rows", dialect="tsql")
    assert "MD5" in fs.export.sql(by_labels(["a", "A"]), "rows", dialect="snowflake")
    assert "MD5" not in fs.export.sql(by_labels(["a", "b"]), "rows", dialect="snowflake")
