"""Compares a target with its source by plain SELECTs.

The target may have more tables and columns, and wider types: an integer may be there as a decimal or as text. So each
value is read as its own type, and then converted by the family of the source's column.
"""

import json
import struct
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID

from tests.support.databases import ANALYTIC
from tests.support.equality import plain

BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def assert_equal(source, target, conditions=(), prefix=""):
    """Only the target's rows that meet the `conditions` count. The names of its tables start with `prefix`."""
    target_tables = target.tables()
    for table in source.catalog.tables.values():
        copy = prefix + table.name
        assert copy in target_tables, f"the target lacks a table: {copy}"
        names = [column.name for column in table.columns]
        target_columns = target.columns(copy)
        absent = [name for name in names if name not in target_columns]
        assert not absent, f"the target lacks columns: {absent} of {table.name}"

        lists = {name for name in names if target.engine in ANALYTIC and target_columns[name].endswith("]")}
        expected = _rows(source.db, table, table.name, "", lists)
        found = _rows(target, table, copy, f"WHERE {' AND '.join(conditions)}" if conditions else "", lists)
        assert expected == found, (
            f"the rows differ: {table.name} {names}\n"
            f"only in the source: {_show(expected - found)}\nonly in the target: {_show(found - expected)}"
        )


def _show(rows):
    return "".join("\n  " + ", ".join(repr(value)[:60] for value in row) for row in rows.elements())


def _rows(db, table, name, condition, lists):
    """The arrays in the `lists` columns are compared item by item, and not as text."""
    types = db.columns(name)
    columns = ", ".join(
        _expression(db, column.name, types[column.name].lower(), column.name in lists) for column in table.columns
    )
    only = "ONLY" if db.engine == "postgres" and not table.partitioning else ""
    rows = db.rows(f"SELECT {columns} FROM {only} {db.quote(name)} {condition}")
    families = [(column.type.parts[0] if column.name in lists else column.type).family for column in table.columns]
    return Counter(tuple(map(_comparable, row, families)) for row in rows)


def _expression(db, name, declared, as_list):
    name = db.quote(name)
    if db.engine == "postgres" and as_list:
        return name if declared == "bytea[]" else f"{name}::text[]"
    if db.engine == "postgres" and declared != "bytea":
        return f"{name}::text"
    if db.engine in ("mariadb", "mysql") and declared.startswith("float"):
        return f"{name} + 0e0"  # MySQL prints six digits of a FLOAT
    return name


def _comparable(value, family):
    if value is None:
        return None
    if isinstance(value, list):
        return tuple(_comparable(item, family) for item in value)
    try:
        return _convert(value, family)
    except (ValueError, TypeError, ArithmeticError, KeyError):
        return ("not a value of the source's type", value)


def _convert(value, family):
    if family in ("integer", "decimal"):
        return Decimal(str(value))
    if family == "float":
        return struct.unpack("f", struct.pack("f", float(value)))[0]
    if family == "double":
        return float(value)
    if family == "boolean":
        return BOOLEANS[str(value)]
    if family in ("date", "timestamp"):
        moment = datetime.fromisoformat(str(value))
        return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    if family == "time":
        return value if isinstance(value, timedelta) else plain(value, "time")
    if family == "bit":
        return plain(value, "bit")
    if family == "json":
        return json.dumps(json.loads(value, parse_int=float), sort_keys=True)
    if family == "char":
        return str(value).rstrip(" ")
    return str(value) if isinstance(value, UUID) else value
