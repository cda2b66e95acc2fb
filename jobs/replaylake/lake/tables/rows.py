"""Typed rows to and from Arrow. A row type's fields are named as its table's columns."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import inspect

from replaylake.lake.tables.contract import contracts

RowT = TypeVar("RowT", bound=msgspec.Struct)
_Columns = dict[str, pa.Array]
_NATIVE_TO_ARROW = (bytes, date, datetime, Decimal)
_ROWS_IN_CPU_CACHE = 2048


class _Packed(msgspec.Struct):
    rows: int
    same: bytes  # one row, of the columns that have one value
    varying: bytes


def to_arrow(table: str, rows: Sequence[msgspec.Struct]) -> pa.Table:
    """The rows are of one type. A column may also be a property of it."""
    if not rows:
        return contracts()[table].schema.empty_table()
    return _widened(table, len(rows), *_columns(table, rows))


def pack(table: str, rows: Sequence[msgspec.Struct]) -> bytes:
    """For `unpack`. Most columns have one value, which this holds once."""
    same, varying = (to_ipc(pa.table(columns)) for columns in _columns(table, rows))
    return msgspec.msgpack.encode(_Packed(len(rows), same, varying))


def unpack(table: str, data: bytes) -> pa.Table:
    """What `to_arrow` gives for those rows."""
    packed = msgspec.msgpack.decode(data, type=_Packed)
    same, varying = (
        {name: rows[name].combine_chunks() for name in rows.column_names}
        for rows in map(from_ipc, (packed.same, packed.varying))
    )
    return _widened(table, packed.rows, same, varying)


def _columns(table: str, rows: Sequence[msgspec.Struct]) -> tuple[_Columns, _Columns]:
    """Those with one value, each as one row, and the others."""
    schema = contracts()[table].schema
    kinds = dict(zip(schema.names, schema.types, strict=True))
    firsts = {name: getattr(rows[0], name) for name in kinds}
    same = {name: to_array([firsts[name]], kind) for name, kind in kinds.items()}
    varying: dict[str, list[pa.Array]] = {}
    for start in range(0, len(rows), _ROWS_IN_CPU_CACHE):
        some = rows[start : start + _ROWS_IN_CPU_CACHE]
        transposed = zip(*map(msgspec.structs.astuple, some), strict=True)
        fields = dict(zip(some[0].__struct_fields__, transposed, strict=True))
        for name, first in firsts.items():
            values = fields.get(name) or list(map(attrgetter(name), some))
            if name in same and not _are_all(first, values):
                varying[name] = [_repeated(same.pop(name), start)]
            if name in varying:
                varying[name].append(to_array(values, kinds[name]))
    return same, {name: pa.concat_arrays(chunks) for name, chunks in varying.items()}


def _widened(table: str, rows: int, same: _Columns, varying: _Columns) -> pa.Table:
    schema = contracts()[table].schema
    columns = varying | {name: _repeated(value, rows) for name, value in same.items()}
    return pa.table([columns[name] for name in schema.names], schema=schema)


def from_arrow(rows: pa.Table, kind: type[RowT]) -> list[RowT]:
    # Most columns are usually empty, and those cost as much to convert as full ones.
    names = [name for name in rows.column_names if rows[name].null_count < rows.num_rows]
    values, rows_type = rows.select(names).to_pylist(), list[kind]  # type: ignore[valid-type]
    try:
        return msgspec.convert(values, rows_type)
    except msgspec.ValidationError:  # rows that are older than a field have null for it
        return msgspec.convert(_without_nulls(values, inspect.type_info(rows_type)), rows_type)


def to_ipc(rows: pa.Table) -> bytes:
    buffer = pa.BufferOutputStream()
    with pa.ipc.new_stream(buffer, rows.schema) as stream:
        stream.write_table(rows)
    return bytes(buffer.getvalue())


def from_ipc(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()


def distinct_texts(values: pa.Array) -> Iterator[pa.Array]:
    """For each text field of a column, however nested, its distinct values as bytes."""
    if pa.types.is_list(values.type):
        yield from distinct_texts(values.flatten())
    elif pa.types.is_struct(values.type):
        yield from (texts for field in values.flatten() for texts in distinct_texts(field))
    elif pa.types.is_string(values.type) or pa.types.is_binary(values.type):
        yield pc.unique(values).drop_null().cast(pa.binary())


def _without_nulls(value: Any, kind: inspect.Type) -> Any:
    """Leave out each null whose field cannot be None, so that the field gets its default."""
    if isinstance(kind, inspect.UnionType):
        kind = kind.types[0]
    if isinstance(value, list) and isinstance(kind, inspect.CollectionType):
        return [_without_nulls(item, kind.item_type) for item in value]
    if not (isinstance(value, dict) and isinstance(kind, inspect.StructType)):
        return value
    return {
        field.name: _without_nulls(value[field.name], field.type)
        for field in kind.fields
        if field.name in value
        and (value[field.name] is not None or getattr(field.type, "includes_none", False))
    }


def to_array(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Most columns have one value, which is converted once."""
    if len(values) > 1 and _are_all(values[0], values):
        return _repeated(to_array(values[:1], kind), len(values))
    if _holds_structs(kind):
        values = msgspec.to_builtins(values, builtin_types=_NATIVE_TO_ARROW)
    return pa.array(values, kind)


def _are_all(value: Any, values: Sequence[Any]) -> bool:
    return bool(values[-1] == value) and values.count(value) == len(values)


def _repeated(one: pa.Array, times: int) -> pa.Array:
    if times == 1:
        return one
    return pa.nulls(times, one.type) if one.null_count else one.take(np.zeros(times, np.int8))


def _holds_structs(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind.value_type if pa.types.is_list(kind) else kind))
