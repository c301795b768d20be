"""The actions of one commit.

They are spelled here because deltalake 1.8 has no call that changes the columns, the partitioning or the protocol in
the same commit as files, on a given base. deltalake reads each commit back before it is stored.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, Final
from urllib.parse import quote
from uuid import uuid4

import pyarrow as pa

from ....core.schema import TableSchema
from ..catalog import DataFile, TableCommit
from . import definition, statistics
from .features import Field, protocol_for
from .history import APPLICATION
from .log import milliseconds
from .table import DeltaVersion

_INDEXED_COLUMNS: Final = 32  # readers look at the statistics of only so many, unless a property says otherwise


def stored_definition(table: TableSchema, fields: list[Field]) -> str:
    partition_columns = list(map(definition.partition_column, definition.levels(table)))
    return json.dumps({"fields": fields, "partitionColumns": partition_columns, "key": table.primary_key})


def commit_file(commit: TableCommit, base: DeltaVersion | None) -> bytes:
    return _lines(_actions(commit, base))


def empty_commit_file(token: int | None) -> bytes:
    """It repeats the token of the commit before it, which can then leave the log."""
    info = {"commitInfo": _commit_info("VACUUM START", {}, milliseconds())}
    return _lines([info, _transaction(token)] if token else [info])


def _lines(actions: Iterable[Mapping[str, Any]]) -> bytes:
    return "".join(f"{json.dumps(action, separators=(',', ':'))}\n" for action in actions).encode()


def _transaction(token: int) -> dict[str, Any]:
    """With no time of its own, delta.setTransactionRetentionDuration can't make it expire."""
    return {"txn": {"appId": APPLICATION, "version": token}}


def _actions(commit: TableCommit, base: DeltaVersion | None) -> Iterator[dict[str, Any]]:
    now = milliseconds()
    yield {"commitInfo": _commit_info(_operation(commit), commit.notes, now)}
    yield _transaction(commit.token)

    if commit.definition:
        defined = json.loads(commit.definition)
        fields, partition_columns = defined["fields"], defined["partitionColumns"]
        protocol = protocol_for(fields, base.protocol if base else None)
        if not base or protocol != base.protocol:
            yield {"protocol": protocol}
        yield {"metaData": _metadata(defined, base, now)}
    else:
        assert base
        fields, partition_columns = base.fields, base.partition_columns

    for path in commit.removed:
        assert base
        # It has no partition values, which would outlast the rows in checkpoints.
        remove = {"path": base.logged_paths[path], "deletionTimestamp": now, "dataChange": commit.changes_rows}
        if path in base.deletion_vectors:
            remove["deletionVector"] = base.deletion_vectors[path]
        yield {"remove": remove}

    levels = {field["name"]: definition.level_of(field) for field in fields if field["name"] in partition_columns}
    types = {field["name"]: definition.arrow_type(field["type"]) for field in fields}
    for file in commit.added:
        yield {"add": _add(file, levels, types) | {"modificationTime": now, "dataChange": commit.changes_rows}}


def _operation(commit: TableCommit) -> str:
    if commit.base is None:
        return "CREATE TABLE"
    return "OPTIMIZE" if commit.removed and not commit.changes_rows else "WRITE"


def _commit_info(operation: str, notes: Mapping[str, str], now: int) -> dict[str, Any]:
    info = {
        "timestamp": now,
        "operation": operation,
        "operationParameters": {},
        "isBlindAppend": False,
        "engineInfo": APPLICATION,
        "txnId": str(uuid4()),
    }
    return info | {"userMetadata": json.dumps(dict(notes))} if notes else info


def _metadata(defined: Mapping[str, Any], base: DeltaVersion | None, now: int) -> dict[str, Any]:
    """A new definition keeps the table's id and its properties, so it is the same table to its readers."""
    new = {"id": str(uuid4()), "format": {"provider": "parquet", "options": {}}, "createdTime": now}
    metadata = base.metadata if base else new
    properties = dict(base.properties) if base else {}
    properties.pop(definition.KEY, None)
    if defined["key"]:
        properties[definition.KEY] = json.dumps(defined["key"])
    names = {field["name"] for field in defined["fields"]}
    if base and any(field["name"] not in names for field in base.fields):
        properties.pop("delta.dataSkippingStatsColumns", None)  # it may name a column that goes
    if len(names) > _INDEXED_COLUMNS and (not base or base.is_own):
        properties.setdefault("delta.dataSkippingNumIndexedCols", "-1")
    return {
        **metadata,
        "schemaString": json.dumps({"type": "struct", "fields": defined["fields"]}),
        "partitionColumns": defined["partitionColumns"],
        "configuration": properties,
    }


def _add(file: DataFile, levels: Mapping[str, str], types: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "path": quote(file.path, safe="/="),
        "partitionValues": {
            name: _partition_value(file.partition[level], types[name]) for name, level in levels.items()
        },
        "size": file.size,
        "stats": statistics.written(file, {name: of for name, of in types.items() if name not in levels}),
    }


def _partition_value(text: str | None, of: pa.DataType) -> str | None:
    if text and pa.types.is_timestamp(of) and of.tz:  # Spark would read a bare time in its session's zone
        return f"{datetime.fromisoformat(text).isoformat('T', 'microseconds')}Z"
    return text
