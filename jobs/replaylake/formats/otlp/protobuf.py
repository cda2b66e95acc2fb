"""OTLP's protobuf messages as JSON values: what `MessageToDict` gives, several times as fast."""

import math
from base64 import b64encode
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field
from opentelemetry.proto.common.v1.common_pb2 import KeyValue

Convert = Callable[[Any], Any]

_LONG = (Field.CPPTYPE_INT64, Field.CPPTYPE_UINT64)


def as_json(message: Any) -> dict[str, Any]:
    found = {}
    for field, value in message.ListFields():
        name, convert = _reader(field)
        found[name] = convert(value) if convert else value
    return found


@cache
def _reader(field: Any) -> tuple[str, Convert | None]:
    if field.message_type is KeyValue.DESCRIPTOR:
        return field.json_name, _attributes
    convert = _converter(field)
    if _is_repeated(field):
        return field.json_name, (lambda items: list(map(convert, items))) if convert else list
    return field.json_name, convert


def _is_repeated(field: Any) -> bool:
    """Newer releases of protobuf have no `label`."""
    is_repeated = getattr(field, "is_repeated", None)
    return bool(field.label == Field.LABEL_REPEATED if is_repeated is None else is_repeated)


def _converter(field: Any) -> Convert | None:
    if field.message_type:
        return as_json
    if field.enum_type:
        names = {value.number: value.name for value in field.enum_type.values}
        return lambda number: names.get(number, number)
    if field.type == Field.TYPE_BYTES:
        return lambda data: b64encode(data).decode()
    if field.cpp_type == Field.CPPTYPE_DOUBLE:
        return _double
    return str if field.cpp_type in _LONG else None


def _double(number: float) -> float | str:
    if math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def _attributes(pairs: Iterable[Any]) -> list[dict[str, Any]]:
    return [
        {"key": key, "value": {"stringValue": text}}
        if (text := pair.value.string_value) and (key := pair.key)
        else as_json(pair)
        for pair in pairs
    ]
