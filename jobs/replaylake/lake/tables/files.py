"""Writing a table's Parquet files. Workers write them; only the lease's holder commits them."""

import json
import re
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from replaylake.lake.tables.contract import Contract, contracts
from replaylake.runtime.storage import Store

FILE_BYTES = 64 << 20
GROUP_BYTES = 8 << 20
GROUP_ROWS = 32_768
FIRST_ZSTD_LEVEL = 3  # of new rows, which `dedupe` compresses again within a day
_TEXT_COLUMNS = ("parts.list.element", "blobs.list.element", "data")
_ID_ZSTD_LEVEL = 2  # for random ids without their lengths, level 16 saves 1% in 50 times as long
_ROWS_FOR_A_VALUE = 32
_FILE_NAME = re.compile(r"e(?P<epoch>\d+)-[0-9a-f]+-(?P<checksum>[0-9a-f]{16})\.parquet")


class DataFile(Struct, frozen=True):
    key: str  # relative to the lake
    size: int
    rows: int
    day: date | None
    statistics: str = ""  # Delta's JSON, known until the file is committed

    @property
    def table(self) -> str:
        return self.key.split("/")[1]

    @property
    def is_foreign(self) -> bool:
        """Another engine wrote it, as OPTIMIZE does."""
        return checksum_of(self.key) is None

    def holds(self, data: bytes) -> bool:
        """Compare content with the checksum in the file's name."""
        return checksum_of(self.key) == xxh3_64_hexdigest(data)


def checksum_of(key: str) -> str | None:
    name = _FILE_NAME.search(key)
    return name["checksum"] if name else None


def epoch_of(key: str) -> int | None:
    name = _FILE_NAME.search(key)
    return int(name["epoch"]) if name else None


@dataclass(frozen=True)
class FileWriter:
    store: Store
    epoch: int
    zstd_level: int = 6
    text_zstd_level: int | None = None  # of bodies, where it differs
    file_bytes: int = FILE_BYTES  # a file ends with the row group that brings it to this size
    group_rows: int = GROUP_ROWS

    def write(self, table: str, rows: pa.Table) -> list[DataFile]:
        """Sort rows and write them, one or more files a day."""
        contract = contracts()[table]
        rows = rows.sort_by([(column, "ascending") for column in contract.handling.sort_by])
        if not contract.by_day:
            return self.write_groups(table, None, self._row_groups(rows))
        days = pc.unique(rows["day"]).to_pylist()
        if len(days) == 1:
            return self.write_groups(table, days[0], self._row_groups(rows))
        return [
            file
            for day in sorted(days)
            for file in self.write_groups(
                table, day, self._row_groups(rows.filter(pc.equal(rows["day"], day)))
            )
        ]

    def write_groups(
        self, table: str, day: date | None, groups: Iterable[pa.Table]
    ) -> list[DataFile]:
        """Write row groups that are already sorted, holding one file in memory at a time."""
        contract = contracts()[table]
        files = []
        pending = (group for group in groups if group.num_rows)
        while (group := next(pending, None)) is not None:
            buffer = pa.BufferOutputStream()
            times, options = [], self._options_for(contract, group)
            with pq.ParquetWriter(buffer, contract.schema, **options) as parquet:
                while group is not None:
                    parquet.write_table(group, row_group_size=group.num_rows)
                    times.append(group.select(contract.statistics_columns))
                    group = next(pending, None) if buffer.tell() < self.file_bytes else None
            files.append(self._store(table, day, buffer.getvalue().to_pybytes(), times))
        return files

    def _row_groups(self, rows: pa.Table) -> Iterator[pa.Table]:
        size = max(1, min(self.group_rows, rows.num_rows * 4 * GROUP_BYTES // max(rows.nbytes, 1)))
        return (rows.slice(start, size) for start in range(0, rows.num_rows, size))

    def _options_for(self, contract: Contract, rows: pa.Table) -> dict[str, Any]:
        """For a file that begins with these rows."""
        options: dict[str, Any] = _options(contract) | {"compression_level": self.zstd_level}
        if self.text_zstd_level is None:  # only `dedupe` has the time to look at the rows
            return options
        random = [path for path, ids in _id_columns(rows) if 2 * _distinct(ids) > len(ids)]
        encodings = options["column_encoding"] | dict.fromkeys(random, "DELTA_BYTE_ARRAY")
        levels = dict.fromkeys(_TEXT_COLUMNS, self.text_zstd_level)
        levels |= dict.fromkeys(random, _ID_ZSTD_LEVEL)
        paths = (
            path for field in contract.schema for path in _column_paths(field.name, field.type)
        )
        return options | {
            "compression_level": {path: levels.get(path, self.zstd_level) for path in paths},
            "column_encoding": encodings,
            "use_dictionary": [name for name in _with_few_values(rows) if name not in encodings],
        }

    def _store(self, table: str, day: date | None, data: bytes, times: list[pa.Table]) -> DataFile:
        folder = f"tables/{table}/day={day}" if day else f"tables/{table}"
        name = f"e{self.epoch:08}-{secrets.token_hex(6)}-{xxh3_64_hexdigest(data)}.parquet"
        self.store.write(f"{folder}/{name}", data)
        rows = sum(group.num_rows for group in times)
        statistics = _statistics(rows, pa.concat_tables(times))
        return DataFile(f"{folder}/{name}", len(data), rows, day, statistics)


def _id_columns(rows: pa.Table) -> Iterator[tuple[str, pa.ChunkedArray]]:
    for name in rows.column_names:
        if name in ("trace_id", "call_id", "response_id", "event_id"):
            yield name, rows[name]
        elif name == "records" and pa.types.is_list(rows[name].type):
            yield "records.list.element.trace_id", pc.struct_field(pc.list_flatten(rows[name]), 0)


def _with_few_values(rows: pa.Table) -> Iterator[str]:
    """A dictionary makes these columns smaller, and leaves zstd almost nothing to do."""
    for field in rows.schema:
        is_plain = pa.types.is_integer(field.type) or pa.types.is_string(field.type)
        if is_plain and 1 < _distinct(rows[field.name]) <= len(rows) // _ROWS_FOR_A_VALUE:
            yield field.name


def _distinct(values: pa.ChunkedArray) -> int:
    return int(pc.count_distinct(values).as_py())


def _column_paths(path: str, kind: pa.DataType) -> Iterator[str]:
    if pa.types.is_list(kind):
        yield from _column_paths(f"{path}.list.element", kind.value_type)
    elif pa.types.is_struct(kind):
        for field in kind:
            yield from _column_paths(f"{path}.{field.name}", field.type)
    else:
        yield path


def _options(contract: Contract) -> dict[str, Any]:
    # Differences between neighbours are small in these, and Spark, Trino and DuckDB read them.
    rising = [*contract.statistics_columns, *({"key"} & set(contract.schema.names))]
    if "trace_id" in contract.handling.sort_by:  # which is random, so times jump about
        rising = []
    # These have one length and often one prefix.
    ids = {"call_id", "response_id", "event_id"} & set(contract.schema.names)
    return {
        "compression": "zstd",
        # zstd finds most repeats as well as a dictionary does, and pays nothing for unique ids.
        "use_dictionary": ["dump"] if contract.name == "trace_index" else False,
        "column_encoding": dict.fromkeys(rising, "DELTA_BINARY_PACKED")
        | dict.fromkeys(ids, "DELTA_BYTE_ARRAY"),
        # Version 2 leaves the structure of lists uncompressed, and a body is a list.
        "data_page_version": "1.0",
        "data_page_size": 2 * GROUP_BYTES,  # compression starts anew with each page
        "max_rows_per_page": GROUP_ROWS,
        "write_statistics": list(contract.handling.sort_by),
        "write_page_checksum": True,
        "store_schema": False,
    }


def _statistics(rows: int, times: pa.Table) -> str:
    ranges = {name: pc.min_max(times[name]).as_py() for name in times.column_names}
    known = {name: ends for name, ends in ranges.items() if ends["min"]}
    # Delta keeps milliseconds, so the upper end is rounded up.
    return json.dumps(
        {
            "numRecords": rows,
            "minValues": {name: _milliseconds(ends["min"]) for name, ends in known.items()},
            "maxValues": {
                name: _milliseconds(ends["max"] + timedelta(microseconds=999))
                for name, ends in known.items()
            },
            "nullCount": {name: times[name].null_count for name in times.column_names},
        }
    )


def _milliseconds(time: datetime) -> str:
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
