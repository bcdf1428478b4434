"""Each database, as a function that loads a polars frame as a table and runs one query on it.

Each function returns the result's names and rows. `types` gives some columns other SQL types than
the usual ones. Sessions are in a time zone of their own, which no result may depend on.
`.ci/engines` installs the engines and starts the two servers.
"""

import contextlib
import datetime
import functools
import os
import sqlite3
import tempfile

import polars as pl

ZONE, ZONE_OFFSET = "America/Lima", "-05:00"
_TOKYO = pl.Datetime("us", "Asia/Tokyo")


def quoted(name, mark='"'):
    return mark + name.replace(mark, mark * 2) + mark


def _definitions(frame, usual, types, default, mark='"'):
    return ", ".join(
        f"{quoted(name, mark)} {types.get(name) or usual.get(dtype, default)}"
        for name, dtype in frame.schema.items()
    )


def _fetched(cursor):
    return [column[0] for column in cursor.description], list(cursor.fetchall())


def duckdb(frame, table, query, types):
    import duckdb

    with duckdb.connect() as connection:
        connection.register("given", frame.to_arrow())
        described = connection.execute("DESCRIBE given").fetchall()
        found = {name: row[1] for name, row in zip(frame.columns, described, strict=True)}
        columns = _definitions(frame, {}, found | types, "")
        connection.execute(f"CREATE TABLE {quoted(table)} ({columns})")
        connection.execute(f"INSERT INTO {quoted(table)} SELECT * FROM given")
        return _fetched(connection.execute(query))


def sqlite(frame, table, query, types):
    rows = [[str(v) if hasattr(v, "year") else v for v in row] for row in frame.rows()]
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(f"CREATE TABLE {quoted(table)} ({_definitions(frame, {}, types, '')})")
        places = ", ".join("?" * frame.width)
        connection.executemany(f"INSERT INTO {quoted(table)} VALUES ({places})", rows)
        return _fetched(connection.execute(query))


_POSTGRES_TYPES = {
    pl.String: "text",
    pl.Binary: "bytea",
    pl.Boolean: "boolean",
    pl.Float32: "real",
    pl.Float64: "double precision",
    pl.Date: "date",
    pl.Datetime("us"): "timestamp",
    _TOKYO: "timestamptz",
}


def postgres(frame, table, query, types):
    import psycopg

    address = os.environ["FASTSCALE_TEST_POSTGRES"]
    with contextlib.closing(psycopg.connect(address, cursor_factory=psycopg.RawCursor)) as session:
        session.execute(f"SET timezone = '{ZONE}'")
        session.execute(
            "CREATE COLLATION pg_temp.nocase "
            "(provider = icu, locale = 'und-u-ks-level1', deterministic = false)"
        )
        columns = _definitions(frame, _POSTGRES_TYPES, types, "bigint")
        session.execute(f"CREATE TEMPORARY TABLE {quoted(table)} ({columns})")
        places = ", ".join(f"${k + 1}" for k in range(frame.width))
        session.cursor().executemany(f"INSERT INTO {quoted(table)} VALUES ({places})", frame.rows())
        return _fetched(session.execute(query))


_MARIADB_TYPES = {
    pl.String: "VARCHAR(100)",
    pl.Binary: "VARBINARY(100)",
    pl.Boolean: "BOOLEAN",
    pl.Float32: "FLOAT",
    pl.Float64: "DOUBLE",
    pl.Date: "DATE",
    pl.Datetime("us"): "DATETIME",
    _TOKYO: "TIMESTAMP NULL",
}


def mysql(frame, table, query, types):
    """This is MariaDB, which stores neither NaN nor infinity."""
    import pymysql

    def stored(value):
        if isinstance(value, datetime.datetime) and value.tzinfo:
            return value.astimezone(datetime.UTC)
        return None if isinstance(value, float) and value - value != 0 else value

    socket, name = os.environ["FASTSCALE_TEST_MARIADB"], quoted(table, "`")
    with pymysql.connect(unix_socket=socket, user="root") as session, session.cursor() as cursor:
        cursor.execute(f"CREATE OR REPLACE DATABASE test{os.getpid()} CHARACTER SET utf8mb4")
        cursor.execute(f"USE test{os.getpid()}")
        columns = _definitions(frame, _MARIADB_TYPES, types, "BIGINT", "`")
        cursor.execute(f"CREATE TABLE {name} ({columns})")
        cursor.execute("SET time_zone = '+00:00', max_statement_time = 60")
        rows = ", ".join(session.escape(tuple(map(stored, row))) for row in frame.rows())
        cursor.execute(f"INSERT INTO {name} VALUES {rows}")
        cursor.execute(f"SET time_zone = '{ZONE_OFFSET}'")
        cursor.execute(query)
        return _fetched(cursor)


@functools.cache
def _clickhouse_session():
    from chdb import session

    opened = session.Session()
    opened.query(f"SET session_timezone = '{ZONE}', max_execution_time = 60")
    return opened


def clickhouse(frame, table, query, types):
    import pyarrow as pa

    session, name = _clickhouse_session(), quoted(table)
    # A time without a zone is a clock time, which ClickHouse holds as one in UTC.
    usual = {pl.Datetime("us"): "Nullable(DateTime64(6, 'UTC'))", pl.Date: "Nullable(Date32)"}
    columns = ", ".join(
        f"CAST(c{k} AS {kind}) AS {quoted(column)}"
        if (kind := types.get(column) or usual.get(dtype))
        else f"c{k} AS {quoted(column)}"
        for k, (column, dtype) in enumerate(frame.schema.items())
    )
    with tempfile.TemporaryDirectory() as folder:
        numbered = pl.DataFrame({f"c{k}": column for k, column in enumerate(frame)})
        numbered.write_parquet(path := os.path.join(folder, "rows.parquet"))
        session.query(f"DROP TABLE IF EXISTS {name}")
        session.query(
            f"CREATE TABLE {name} ENGINE = Memory AS SELECT {columns} FROM file('{path}')"
        )
    result = pa.ipc.open_stream(session.query(query, "ArrowStream").bytes()).read_all()
    return result.column_names, list(zip(*(c.to_pylist() for c in result.columns), strict=True))


@functools.cache
def spark_session():
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"], os.environ["SPARK_LOCAL_HOSTNAME"] = "127.0.0.1", "localhost"
    settings = {
        "spark.master": "local[1]",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.log.level": "OFF",
        "spark.sql.session.timeZone": ZONE,
        "spark.sql.warehouse.dir": tempfile.gettempdir(),
    }
    return SparkSession.builder.config(map=settings).getOrCreate()


def spark(frame, table, query, types):
    session, name = spark_session(), quoted(table, "`")
    with tempfile.TemporaryDirectory() as folder:
        numbered = pl.DataFrame({f"c{k}": column for k, column in enumerate(frame)})
        numbered.write_parquet(path := os.path.join(folder, "rows.parquet"))
        columns = (
            f"CAST(c{k} AS {types[column]})" if column in types else f"c{k}"
            for k, column in enumerate(frame.columns)
        )
        rows = session.read.parquet(path).selectExpr(*columns).toDF(*frame.columns)
        rows.createOrReplaceTempView(name)
        result = session.sql(query)
        return result.columns, list(map(tuple, result.collect()))


#: By the name of each one's dialect.
DATABASES = {run.__name__: run for run in (duckdb, sqlite, postgres, mysql, clickhouse, spark)}
