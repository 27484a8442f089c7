"""Frames, arrays and database rows as results."""

import datetime
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from decimal import Decimal

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import psycopg
import pyarrow as pa
import pytest
import sqlalchemy
from hypothesis import given
from hypothesis import strategies as st
from multidict import MultiDict
from psycopg.rows import dict_row, namedtuple_row
from pydantic import BaseModel, ConfigDict, field_serializer
from sqlalchemy import orm

from tests.boundary.common import plain_code
from toolbound import tool

NOON, TEXT = datetime.datetime(2027, 3, 1, 12), "2027-03-01T12:00:00"
FINE = f"{TEXT}.000000001"


def call(value):
    box = plain_code(tool.read(lambda: value, name="get"), store=":memory:")
    return box, box.call("get")


def shown(value):
    box, result = call(value)
    assert result.ok, result.error
    return box.result(result.id)


def column(values, dtype=None):
    return pd.Series(values, dtype=dtype)


PANDAS = {
    "float": (column([1.5, None, np.inf, -np.inf]), [1.5, None, "Infinity", "-Infinity"]),
    "float32": (column([0.1, None], "float32"), [0.1, None]),
    "Float32": (column([0.1, None], "Float32"), [0.1, None]),
    "float32 list": (column([[0.1], None], pd.ArrowDtype(pa.list_(pa.float32()))), [[0.1], None]),
    "Int64": (column([2**60 + 1, None], "Int64"), [2**60 + 1, None]),
    "uint64": (column([2**64 - 1], "uint64"), [2**64 - 1]),
    "boolean": (column([True, None], "boolean"), [True, None]),
    "str": (column(["NaN", None, '"Infinity\\']), ["NaN", None, '"Infinity\\']),
    "string": (column(["é", None], "string"), ["é", None]),
    "category": (column(["a", None], "category"), ["a", None]),
    "whole category": (column([1, None], "Int64").astype("category"), [1, None]),
    "bins": (pd.cut(column([1, 9]), [0, 5]), ["(0, 5]", None]),
    "time": (column([NOON, None], "datetime64[ns]"), [TEXT, None]),
    "nanosecond": (column([FINE], "datetime64[ns]"), [FINE]),
    "zone": (column([NOON, None]).dt.tz_localize("Asia/Kolkata"), [f"{TEXT}+05:30", None]),
    "duration": (pd.to_timedelta(["90min", None, "-1ns"]), ["PT1H30M", None, "-PT0.000000001S"]),
    "long duration": (pd.to_timedelta(["400D"]), ["P400D"]),
    "period": (column(["2027-03", None], "period[M]"), ["2027-03", None]),
    "decimal": (column([Decimal("1.10"), None]), ["1.10", None]),
    "sparse": (column([0.0, None], "Sparse[float]"), [0.0, None]),
    "object": (
        column([pd.NA, pd.NaT, {"at": pd.NaT}, np.arange(2), NOON.date()], object),
        [None, None, {"at": None}, [0, 1], "2027-03-01"],
    ),
    "arrow": (column([1, None], "int64[pyarrow]"), [1, None]),
    "arrow float": (column([0.1, None], "float[pyarrow]"), [0.1, None]),
    "arrow time": (column([NOON, None], "timestamp[ns][pyarrow]"), [TEXT, None]),
}


@pytest.mark.parametrize("name", PANDAS)
def test_a_pandas_column_keeps_its_values_and_its_gaps(name):
    values, expected = PANDAS[name]
    frame = pd.DataFrame({"x": values})
    assert shown(frame) == [{"x": each} for each in expected]
    assert list(shown(frame["x"]).values()) == shown(frame["x"].array) == expected
    if "float" not in name.lower() and name != "bins":  # to_dict widens their numbers
        assert shown(frame.to_dict("records")) == shown(frame)


SALES = pd.DataFrame({"shop": ["a", "a", "b"], "day": [1, 2, 1], "sum": [1, 2, 4]})
SHAPES = {
    "filtered": (SALES[SALES["sum"] > 2][["sum"]], [{"index": 2, "sum": 4}]),
    "repeated labels": (
        SALES.set_index("shop")[["sum"]],
        [{"shop": "a", "sum": 1}, {"shop": "a", "sum": 2}, {"shop": "b", "sum": 4}],
    ),
    "series": (SALES.groupby("shop")["sum"].sum(), {"a": 3, "b": 4}),
    "series with repeats": (
        pd.Series([1, 2], ["a", "a"]),
        [{"index": "a", "value": 1}, {"index": "a", "value": 2}],
    ),
    "levels": (SALES.set_index(["shop", "day"])["sum"][2:], [{"shop": "b", "day": 1, "sum": 4}]),
    "levels of columns": (
        SALES.groupby("shop").agg({"sum": ["min", "max"]}).reset_index()[:1],
        [{"shop": "a", "sum.min": 1, "sum.max": 2}],
    ),
    "pivot": (
        SALES.pivot(index="shop", columns="day", values="sum"),
        [{"shop": "a", "1": 1, "2": 2}, {"shop": "b", "1": 4, "2": None}],
    ),
    "repeated columns": (
        pd.DataFrame([[1, 2, 3]], columns=["a", "a", "a_2"]),
        [{"a": 1, "a_3": 2, "a_2": 3}],
    ),
    "index named as a column": (
        pd.DataFrame({"a": [1]}, pd.Index([7], name="a")),
        [{"a_2": 7, "a": 1}],
    ),
    "times as labels": (pd.Series([1, 2], [pd.Timestamp(NOON), pd.NaT]), {TEXT: 1, "null": 2}),
    "columns named as methods": (
        pd.DataFrame({"items": [1], "index": [2], "keys": [3]}),
        [{"items": 1, "index": 2, "keys": 3}],
    ),
    "empty": (SALES[:0], []),
    "types": (SALES[["day"]].dtypes, {"day": "int64"}),
    "inside": ({"n": SALES["sum"].sum(), "of": SALES.columns[:1]}, {"n": 7, "of": ["shop"]}),
    "keys": (
        {np.datetime64(TEXT, "ns"): 1, pd.Period("2027"): 2, 1: 3, "1": 4},
        {TEXT: 1, "2027": 2, "1": 3, "1_2": 4},
    ),
    "times": (np.array([[TEXT, "NaT"]], "datetime64[ns]"), [[TEXT, None]]),
    "days": (np.array(["2027-03-01"], "datetime64[D]"), ["2027-03-01"]),
    "durations": (np.array([10**9, "NaT"], "timedelta64[ns]"), ["PT1S", None]),
    "scalars": (
        [np.float32(0.1), np.longdouble(2), np.bool_(1), np.timedelta64(3, "M"), np.array(5)],
        [0.1, 2, True, "P3M", 5],
    ),
    "records": (np.array([(1, TEXT)], [("n", "i4"), ("at", "M8[ns]")]), [{"n": 1, "at": TEXT}]),
    "masked": (np.ma.array([[1, 2]], mask=[[0, 1]]), [[1, None]]),
    "headers": (MultiDict([("link", "a"), ("link", "b")]), {"link": "a", "link_2": "b"}),
    "stray byte": ("caf\udce9", "caf\\udce9"),
    "struct": (msgspec.defstruct("Total", ["n", "at"])(np.int64(1), pd.NaT), {"n": 1, "at": None}),
    "views": ([{"a": 1}.keys(), {"a": 1}.values(), range(2)], [["a"], [1], [0, 1]]),
    "arrow table": (pa.table([[1], [None]], names=["a", "a"]), [{"a": 1, "a_2": None}]),
}


@pytest.mark.parametrize("name", SHAPES)
def test_no_row_column_or_label_is_lost(name):
    value, expected = SHAPES[name]
    assert shown(value) == expected


NANOSECONDS = pl.Series(np.array([FINE], "datetime64[ns]"))
POLARS = {
    "whole": (pl.Series([2**60 + 1]), 2**60 + 1),
    "float32": (pl.Series([0.1], dtype=pl.Float32), 0.1),
    "float32 lists": (
        pl.Series([[[0.1], [], None]], dtype=pl.List(pl.List(pl.Float32))),
        [[0.1], [], None],
    ),
    "float32 array": (pl.Series([[0.1]], dtype=pl.Array(pl.Float32, 1)), [0.1]),
    "gap": (pl.Series([float("nan")]), None),
    "category": (pl.Series(["a"], dtype=pl.Categorical), "a"),
    "enum": (pl.Series(["a"], dtype=pl.Enum(["a"])), "a"),
    "decimal": (pl.Series([Decimal("1.10")]), "1.10"),
    "date": (pl.Series([NOON.date()]), "2027-03-01"),
    "clock": (pl.Series([NOON.time()]), "12:00:00"),
    "zone": (pl.Series([NOON]).dt.replace_time_zone("Asia/Kolkata"), f"{TEXT}+05:30"),
    "nanosecond": (NANOSECONDS, FINE),
    "nanosecond in a zone": (NANOSECONDS.dt.replace_time_zone("UTC"), f"{FINE}+00:00"),
    "duration": (pl.Series([datetime.timedelta(400, 1)]), "P400DT1S"),
    "list": (pl.Series([[1, None]]), [1, None]),
    "struct": (pl.Series([{"at": NOON}]), {"at": TEXT}),
}


@pytest.mark.parametrize("name", POLARS)
def test_a_polars_column_keeps_its_values_and_its_gaps(name):
    series, expected = POLARS[name]
    series = series.extend_constant(None, 1)
    assert shown(series) == [expected, None]
    assert shown(pl.DataFrame({"x": series})) == [{"x": expected}, {"x": None}]


def test_a_query_that_was_not_collected_is_named(caplog):
    assert not call(pl.LazyFrame({"a": [1]}))[1].ok
    assert "collect()" in caplog.text


@given(st.integers(-(2**62), 2**62))
def test_a_duration_reads_back_as_it_was(nanoseconds):
    text = shown(np.timedelta64(nanoseconds, "ns"))
    whole, _, fraction = text.removeprefix("-").partition(".")
    read = pd.Timedelta(whole + "S" * bool(fraction)).value + int(fraction[:-1].ljust(9, "0"))
    assert (read, text[0] == "-") == (abs(nanoseconds), nanoseconds < 0)


def test_a_model_keeps_its_own_serializers():
    class Report(BaseModel):
        model_config = ConfigDict(arbitrary_types_allowed=True)
        at: datetime.datetime | None
        counts: np.ndarray
        rows: pd.DataFrame

        @field_serializer("counts")
        def total(self, counts):
            return int(counts.sum())

    report = Report(at=pd.NaT, counts=np.arange(4), rows=SALES[["day"]][:1])
    assert shown(report) == {"at": None, "counts": 6, "rows": [{"day": 1}]}


def test_a_long_frame_is_cut_between_rows_and_kept_whole():
    box, result = call(pd.DataFrame({"n": range(20_000)}, index=[7] * 20_000))
    assert json.loads(result.content)["untrusted_data"][-1].keys() == {"index", "n"}
    assert [row["n"] for row in box.result(result.id)] == list(range(20_000))


JOINED = "SELECT 1 AS id, 2 AS id, NULL AS note"
ROW = {"id": 1, "id_2": 2, "note": None}


def test_rows_of_sqlite_and_sqlalchemy_keep_columns_of_one_name():
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        connection.row_factory = sqlite3.Row
        assert shown(connection.execute(JOINED).fetchall()) == [ROW]
        assert shown(connection.execute(JOINED)) == [ROW]
    with sqlalchemy.create_engine("sqlite://").connect() as connection:
        query = sqlalchemy.text(JOINED)
        assert shown(connection.execute(query).all()) == [ROW]
        assert shown(connection.execute(query).mappings().all()) == [ROW]


def test_a_mapped_object_gives_its_columns_that_are_not_deferred():
    class Base(orm.DeclarativeBase): ...

    class User(Base):
        __tablename__ = "users"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
        photo: orm.Mapped[bytes] = orm.mapped_column(deferred=True)

    engine = sqlalchemy.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.add(User(id=1, photo=b"x"))
        assert shown(session.scalars(sqlalchemy.select(User)).all()) == [{"id": 1}]


def test_arrow_values_keep_their_digits():
    tenth = pa.array([0.1, None], pa.float32())
    assert shown([tenth.dictionary_encode(), list(tenth)]) == [[0.1, None]] * 2
    assert shown(pa.array([1, 0], pa.time64("ns"))) == ["00:00:00.000000001", "00:00:00"]


def test_rows_of_psycopg_keep_their_types(postgres_url):
    query = """SELECT 1.10 AS sum, int4range(1, 5) AS seats, '{[1,2)}'::int4multirange AS free,
        '10.0.0.1'::inet AS host, 'infinity'::float AS most, interval '1 hour' AS wait"""
    spans = [{"lower": 1, "upper": upper, "bounds": "[)"} for upper in (5, 2)]
    values = ["1.10", spans[0], [spans[1]], "10.0.0.1", "Infinity", "PT1H"]
    with psycopg.connect(postgres_url) as connection:
        assert shown(connection.execute(query).fetchall()) == [values]
        assert shown(connection.cursor(row_factory=namedtuple_row).execute(query)) == [values]
        row = connection.cursor(row_factory=dict_row).execute(query).fetchone()
        assert list(shown(row).values()) == values


def test_none_of_these_libraries_is_imported():
    program = """if True:
        import sys, types
        from toolbound import Toolbox, tool
        get = tool.read(lambda: [types.MappingProxyType({}), range(1)], name="get")
        assert Toolbox([get], store=":memory:").call("get").ok
        assert not {"pandas", "polars", "numpy", "pyarrow", "sqlalchemy"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", program], check=True)
