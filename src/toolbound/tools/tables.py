"""Values of pandas, polars, NumPy and Arrow, and database rows, as plain Python data.

None of these libraries is imported: a value is known by the names of its classes.
"""

import dataclasses
import math
import sqlite3
from collections.abc import Callable, ItemsView, Iterable, KeysView, Mapping, ValuesView
from functools import lru_cache
from itertools import islice
from typing import Any

import pydantic_core

from toolbound.tools import times

_PLAIN = frozenset({str, int, float, bool, type(None)})


@lru_cache(maxsize=1024)
def converter_for(kind: type) -> Callable[[Any], Any] | None:
    """Return the function that makes plain data of such a value, if it needs one."""
    for base in kind.__mro__:
        if found := _CONVERTERS.get((str(base.__module__).partition(".")[0], base.__name__)):
            return found
    if hasattr(kind, "__mapper__") and not dataclasses.is_dataclass(kind):
        return _entity
    if issubclass(kind, sqlite3.Row):
        return lambda row: _record(row.keys(), row)
    if issubclass(kind, KeysView | ValuesView | ItemsView):
        return list
    return None


def _plain(value: Any) -> Any:
    convert = converter_for(value.__class__)
    return convert(value) if convert else value


def _cells(values: list[Any]) -> list[Any]:
    is_plain = not any(map(converter_for, set(map(type, values)) - _PLAIN))
    return values if is_plain else list(map(_plain, values))


def label(name: Any) -> str:
    """Return the text that stands for a column's name, or for any other key."""
    if type(name) is str:
        return name
    if isinstance(name, tuple):  # several levels, of which the lower ones may be empty
        return ".".join(filter(None, map(label, name)))
    value = pydantic_core.to_jsonable_python(_plain(name), serialize_unknown=True)
    if isinstance(value, str):
        return value
    return pydantic_core.to_json(value, inf_nan_mode="null").decode()


def unique_labels(names: Iterable[Any]) -> list[str]:
    """Return a label for each name, with `_2`, `_3` and so on after one that comes again."""
    labels = list(map(label, names))
    taken, counts = set(labels), dict[str, int]()
    if len(taken) < len(labels):
        for position, text in enumerate(labels):
            counts[text] = counts.get(text, 0) + 1
            if counts[text] > 1:
                while f"{text}_{counts[text]}" in taken:
                    counts[text] += 1
                labels[position] = f"{text}_{counts[text]}"
                taken.add(labels[position])
    return labels


def with_text_keys(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    """Spell keys as the encoder does, and keep apart those that it would confuse, as 1 and "1"."""

    def spelled(key: Any) -> Any:
        plain = tuple(map(_plain, key)) if isinstance(key, tuple) else _plain(key)
        return next(iter(pydantic_core.to_jsonable_python({plain: 0}, bytes_mode="base64")))

    pairs = list(mapping.items())
    keys = (key if type(key) is str else spelled(key) for key, _ in pairs)
    return _record(keys, (value for _, value in pairs))


def _record(names: Iterable[Any], values: Iterable[Any]) -> dict[str, Any]:
    return dict(zip(unique_labels(names), values, strict=True))


def _records(names: Iterable[Any], columns: Iterable[list[Any]]) -> list[dict[str, Any]]:
    labels = unique_labels(names)
    return [dict(zip(labels, row, strict=True)) for row in zip(*columns, strict=True)]


def _mapping(row: Mapping[Any, Any]) -> dict[str, Any]:
    return _record(row.keys(), row.values())


def _entity(row: Any) -> dict[str, Any]:
    """Return the columns of one of SQLAlchemy's mapped objects, and none of its relations."""
    columns = row.__mapper__.column_attrs
    return {each.key: getattr(row, each.key) for each in columns if not each.deferred}


def _numpy(array: Any) -> Any:
    """Convert an array of any shape, or a scalar."""
    if array.ndim > 1:
        return list(map(_numpy, getattr(array, "A", array)))  # a matrix's rows are matrices
    values = _numpy_vector(array.reshape(-1))
    return values if array.ndim else values[0]


def _numpy_masked(array: Any) -> Any:
    if array.ndim > 1:
        return list(map(_numpy_masked, array))
    return array.tolist() if array.dtype.names or not array.ndim else list(map(_plain, array))


def _numpy_scalar(value: Any) -> Any:
    return value.item() if value.dtype.kind in "iub" else _numpy(value.__array__())


def _numpy_vector(array: Any) -> list[Any]:
    dtype = array.dtype
    if dtype.names:
        return _records(dtype.names, (_numpy(array[name]) for name in dtype.names))
    if dtype.kind == "M":
        return times.numpy_times(array)
    if dtype.kind == "m":
        return times.numpy_durations(array)
    if dtype.kind == "f" and dtype.itemsize != 8:
        # By way of its shortest text, since 0.1 in 32 bits would become 0.10000000149.
        return list(map(float, array.astype(str).tolist()))
    return _cells(array.tolist())


def _pandas_column(values: Any) -> list[Any]:
    """Convert a series, an index or an extension array, without its labels."""
    dtype = values.dtype
    if type(dtype).__module__.startswith("numpy"):
        return _numpy_vector(values.to_numpy())
    if type(dtype).__name__ == "ArrowDtype":
        return _arrow_column(getattr(values, "array", values).__arrow_array__())
    if str(dtype) == "Float32":
        return _numpy_vector(values.to_numpy("float32", na_value=math.nan))
    if dtype.name == "category":  # `tolist` would make floats of whole numbers beside a gap
        array = getattr(values, "array", values)
        categories = [*_pandas_column(array.categories), None]  # the code of a gap is -1
        return [categories[code] for code in array.codes.tolist()]
    return _cells(values.tolist())


def _pandas_index(index: Any) -> tuple[list[Any], list[list[Any]]]:
    """Return the names and values of an index's levels, or none if it only counts the rows."""
    is_range = type(index).__name__ == "RangeIndex"
    if is_range and (index.name, index.start, index.step) == (None, 0, 1):
        return [], []
    usual = ["index"] if index.nlevels == 1 else [f"level_{n}" for n in range(index.nlevels)]
    names = [usual[n] if name is None else name for n, name in enumerate(index.names)]
    return names, [_pandas_column(index.get_level_values(n)) for n in range(index.nlevels)]


def _with_index(index: Any, names: list[Any], columns: list[list[Any]]) -> list[dict[str, Any]]:
    level_names, levels = _pandas_index(index)
    labels = unique_labels([*names, *level_names])  # a column keeps its name before a level
    return _records([*labels[len(names) :], *labels[: len(names)]], [*levels, *columns])


def _pandas_frame(frame: Any) -> list[dict[str, Any]]:
    columns = [_pandas_column(column) for _, column in frame.items()]
    return _with_index(frame.index, list(frame.columns), columns)


def _pandas_series(series: Any) -> Any:
    """Return its values by label, or rows if labels repeat or have several levels."""
    values = _pandas_column(series)
    if series.index.nlevels == 1:
        by_label = dict(zip(map(label, _pandas_column(series.index)), values, strict=True))
        if len(by_label) == len(values):
            return by_label
    return _with_index(series.index, ["value" if series.name is None else series.name], [values])


def _polars_series(series: Any) -> list[Any]:
    dtype = series.dtype
    kind = type(dtype).__name__
    if kind == "Float32":
        return [text and float(text) for text in series.cast(str).to_list()]
    if kind == "Struct" and dtype.fields:
        rows = zip(_polars_frame(series.struct.unnest()), series.is_null(), strict=True)
        return [None if is_null else row for row, is_null in rows]
    if kind in ("List", "Array"):
        lists = series.arr.to_list() if kind == "Array" else series
        lengths = lists.list.len()
        return _regrouped(_polars_series(lists.filter(lengths > 0).explode()), lengths.to_list())
    # Python's own types would lose the nanoseconds.
    if kind == "Duration":
        counts, unit = series.to_physical().to_list(), dtype.time_unit
        return [None if count is None else times.duration(count, unit) for count in counts]
    if kind in ("Datetime", "Time") and (series.dt.nanosecond() % 1000).max():
        zone = "%:z" if getattr(dtype, "time_zone", None) else ""
        series = series.dt.to_string(f"%FT%T%.f{zone}" if kind == "Datetime" else "%T%.f")
    return _cells(series.to_list())


def _regrouped(items: list[Any], lengths: list[int | None]) -> list[Any]:
    """Cut the items of a column of lists back into those lists."""
    rest = iter(items)
    return [None if length is None else list(islice(rest, length)) for length in lengths]


def _polars_frame(frame: Any) -> list[dict[str, Any]]:
    return _records(frame.columns, map(_polars_series, frame.get_columns()))


def _polars_query(_: Any) -> Any:
    raise ValueError("a LazyFrame holds no rows yet; return its collect()")


def _arrow_column(column: Any) -> list[Any]:
    if hasattr(column, "chunks"):
        return [value for chunk in column.chunks for value in _arrow_column(chunk)]
    kind = type(column).__name__
    if kind == "DictionaryArray":
        return _arrow_column(column.dictionary_decode())
    if kind == "Time64Array":  # Python's own type would lose the nanoseconds
        return [text and times.trimmed(text) for text in column.cast("string").to_pylist()]
    if kind == "FloatArray":
        return [text and float(text) for text in column.cast("string").to_pylist()]
    if kind == "StructArray" and len(column.type):
        rows = _records((f.name for f in column.type), map(_arrow_column, column.flatten()))
        return [
            row if is_valid else None
            for row, is_valid in zip(rows, column.is_valid().tolist(), strict=True)
        ]
    if kind.endswith("ListArray"):
        return _regrouped(_arrow_column(column.flatten()), column.value_lengths().to_pylist())
    return _cells(column.to_pylist())


def _arrow_scalar(value: Any) -> Any:
    is_narrow = str(value.type) == "float" and value.is_valid
    return float(value.cast("string").as_py()) if is_narrow else _plain(value.as_py())


def _arrow_table(table: Any) -> list[dict[str, Any]]:
    return _records(table.column_names, map(_arrow_column, table.columns))


def _range(value: Any) -> Any:
    if value.isempty:
        return "empty"
    return {"lower": value.lower, "upper": value.upper, "bounds": value.bounds}


def _nothing(_: Any) -> None:
    return None


# By the top package and the name of a class, or of any class that it inherits from.
_CONVERTERS: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("builtins", "range"): iter,  # so that its length is bounded like any iterator's
    ("builtins", "memoryview"): bytes,
    ("types", "SimpleNamespace"): vars,
    ("datetime", "timedelta"): times.plain_duration,
    ("numpy", "MaskedConstant"): _nothing,
    ("numpy", "MaskedArray"): _numpy_masked,
    ("numpy", "ndarray"): _numpy,
    ("numpy", "float64"): float,
    ("numpy", "generic"): _numpy_scalar,
    ("pandas", "DataFrame"): _pandas_frame,
    ("pandas", "Series"): _pandas_series,
    ("pandas", "MultiIndex"): list,
    ("pandas", "Index"): _pandas_column,
    ("pandas", "ExtensionArray"): _pandas_column,
    ("pandas", "NaTType"): _nothing,
    ("pandas", "NAType"): _nothing,
    ("pandas", "Timestamp"): times.pandas_time,
    ("pandas", "Timedelta"): times.pandas_duration,
    ("pandas", "Period"): str,
    ("pandas", "Interval"): str,
    ("pandas", "ExtensionDtype"): str,
    ("numpy", "dtype"): str,
    ("polars", "DataFrame"): _polars_frame,
    ("polars", "Series"): _polars_series,
    ("polars", "LazyFrame"): _polars_query,
    ("polars", "DataType"): str,
    ("pyarrow", "Table"): _arrow_table,
    ("pyarrow", "RecordBatch"): _arrow_table,
    ("pyarrow", "Array"): _arrow_column,
    ("pyarrow", "ChunkedArray"): _arrow_column,
    ("pyarrow", "Scalar"): _arrow_scalar,
    ("sqlalchemy", "Row"): lambda row: _record(row._fields, row),
    ("sqlalchemy", "RowMapping"): _mapping,
    ("sqlalchemy", "Query"): iter,
    ("sqlalchemy", "Range"): _range,
    ("psycopg", "Range"): _range,
    ("psycopg", "Multirange"): list,
    ("asyncpg", "Record"): _mapping,
}
