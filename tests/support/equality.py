"""Compares tables across engines by what their drivers return."""

import json
import struct
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

from .databases import ANALYTIC


def _duration(value):
    if isinstance(value, time):
        return timedelta(hours=value.hour, minutes=value.minute, seconds=value.second, microseconds=value.microsecond)
    if isinstance(value, str):
        hours, minutes, seconds = value.lstrip("-").split(":")
        size = timedelta(hours=int(hours), minutes=int(minutes), microseconds=int(Decimal(seconds) * 10**6))
        return -size if value.startswith("-") else size
    return value


def plain(value, declared):
    """One Python value for one SQL value, given the column's type in the source."""
    declared = declared.lower()
    if value is None:
        return None
    if isinstance(value, list):
        return tuple(plain(item, declared.removesuffix("[]")) for item in value)
    if declared.endswith("]"):  # as PostgreSQL prints it
        return value
    if declared.startswith(("timestamp", "datetime")):
        moment = datetime.fromisoformat(value) if isinstance(value, str) else value
        return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    if declared == "date":
        return date.fromisoformat(value) if isinstance(value, str) else value
    if declared.startswith("time"):
        return _duration(value)
    if declared.startswith(("decimal", "numeric", "bigint")):
        return Decimal(str(value))
    if declared.startswith("bit"):
        return int(value, 2) if isinstance(value, str) else int.from_bytes(value)
    if declared.startswith("json"):
        return json.dumps(json.loads(value, parse_float=lambda n: str(Decimal(n).normalize())), sort_keys=True)
    if isinstance(value, float):
        return struct.pack("d", value + 0.0)
    return str(value) if isinstance(value, UUID) else value


def _expression(db, name, declared, as_list):
    """Have the server widen what its driver would round, and print what it would parse."""
    name, declared = db.quote(name), declared.lower()
    if db.engine in ANALYTIC:
        return name
    if db.engine == "postgres":
        if as_list and declared.endswith("]"):
            return {"real[]": f"{name}::float8[]", "json[]": f"{name}::text[]", "jsonb[]": f"{name}::text[]"}.get(
                declared, name
            )
        if declared.endswith("]") or declared.startswith("json"):
            return f"{name}::text"
        return f"{name}::float8" if declared == "real" else name
    if db.engine != "sqlite" and declared.startswith("time") and not declared.startswith("timestamp"):
        return f"CAST({name} AS CHAR)"
    return f"{name} + 0e0" if declared.startswith("float") and db.engine != "sqlite" else name


def contents(db, table, source_types, lists=()):
    """`lists` are the columns whose arrays are compared item by item, and not as text."""
    own_types = db.columns(table)
    columns = ", ".join(_expression(db, name, own_types[name], name in lists) for name in source_types)
    rows = db.rows(f"SELECT {columns} FROM {db.quote(table)}")
    return Counter(tuple(map(plain, row, source_types.values())) for row in rows)


def assert_same(source, target, *tables):
    for table in tables or source.tables():
        types = source.columns(table)
        analytic = [db for db in (source, target) if db.engine in ANALYTIC]
        lists = [name for db in analytic for name, of in db.columns(table).items() if of.endswith("]")]
        expected, found = contents(source, table, types, lists), contents(target, table, types, lists)
        missing, extra = list(expected - found), list(found - expected)
        assert not missing and not extra, f"{table}: missing {missing[:1]}, extra {extra[:1]}"
