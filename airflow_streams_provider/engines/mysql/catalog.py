"""Reads MySQL's catalog. Keys and expressions come from SHOW CREATE TABLE, which every account may see whole."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise, takewhile
from typing import Any, Final

from MySQLdb.constants import FIELD_TYPE, FLAG

from ...core.errors import PolicyError
from ...core.schema import (
    Check,
    Column,
    Default,
    Event,
    Folding,
    ForeignKey,
    Index,
    IndexPart,
    TableName,
    TableSchema,
    Trigger,
)
from ...core.sqltext import Token, span, split
from ...core.types import Kind
from .exact import exact_definition, with_exact_texts
from .sequences import with_sequences
from .session import MySqlSession
from .types import MAX_VARCHAR, parse_type, unquoted, with_last_second

_CLOCK: Final = re.compile(r"(current_timestamp|now|curdate|current_date)(\(\d?\))?", re.IGNORECASE)
_WITHOUT_TRANSACTIONS: Final = re.compile(r"\s*ENGINE=(?!InnoDB|ROCKSDB|ndbcluster|TokuDB)", re.IGNORECASE)
_AFTER_DEFAULT: Final = {"ON", "COMMENT", "CHECK", "AUTO_INCREMENT", "INVISIBLE", "WITHOUT", "REF_SYSTEM_ID"}
_UNCOPIED_CLAUSES: Final = {"PARTITION BY": "partitioning", "SYSTEM VERSIONING": "system versioning"}
_OPTION: Final = re.compile(r"(DATA DIRECTORY|INDEX DIRECTORY|TABLESPACE|\w+(?=[`\"]?=))[`\"]?(=\w+)?")
# Those that a copy has too, and the layouts of a row that change nothing but its limits.
_COPIED_OPTION: Final = re.compile(
    r"ENGINE=InnoDB|(AUTO_INCREMENT|CHARSET|COLLATE)=\w+|COMMENT|ROW_FORMAT=(?!COMPRESSED)\w+", re.IGNORECASE
)
_COMPRESSED: Final = "/*M!100301 COMPRESSED*/"
_FIXED_RESULT_TYPES: Final = {
    FIELD_TYPE.TINY: "tinyint",
    FIELD_TYPE.SHORT: "smallint",
    FIELD_TYPE.INT24: "mediumint",
    FIELD_TYPE.LONG: "int",
    FIELD_TYPE.LONGLONG: "bigint",
    FIELD_TYPE.FLOAT: "float",
    FIELD_TYPE.DOUBLE: "double",
    FIELD_TYPE.YEAR: "year",
    FIELD_TYPE.DATE: "date",
    FIELD_TYPE.JSON: "json",
    FIELD_TYPE.GEOMETRY: "geometry",
}
_TIME_RESULT_TYPES: Final = {
    FIELD_TYPE.TIME: "time",
    FIELD_TYPE.DATETIME: "datetime",
    FIELD_TYPE.TIMESTAMP: "timestamp",
}


def folding_of(collation: str | None) -> Folding:
    if collation in (None, "binary"):
        return Folding.NONE
    assert collation
    pads = "nopad" not in collation and "_0900_" not in collation
    return (Folding.SPACES if pads else Folding.NONE) | (
        Folding.NONE if collation.endswith("_bin") else Folding.LETTERS
    )


def rows_about(
    session: MySqlSession, query: str, names: Collection[TableName], *, for_each: bool = False
) -> dict[TableName, list[tuple[Any, ...]]]:
    """Run a query on information_schema once for each schema. Its first column is the table's name.

    `for_each` says that it has rows for each table that exists.
    """
    groups = defaultdict(list)
    seen: Counter[tuple[str, str]] = Counter()
    for name in dict.fromkeys(names):
        if max(str(name), default="") > "\uffff":  # no table has such a name, and the catalog can't even compare it
            continue
        # Of names that differ only in case or accents, MariaDB answers for one, so each goes into another query.
        letters = unicodedata.normalize("NFKD", name.name.casefold())
        alike = name.schema, "".join(letter for letter in letters if not unicodedata.combining(letter))
        groups[name.schema, seen[alike]].append(name.name)
        seen[alike] += 1
    fold = str.lower if session.has_case_insensitive_names else str
    found = defaultdict(list)
    for (schema, _), tables in groups.items():
        asked = {fold(table): TableName(schema, table) for table in tables}
        sql = query.format(schema=session.syntax.literal(schema), tables=session.syntax.literals(tables))
        for table, *row in session.rows(sql):
            if fold(table) in asked:  # information_schema ignores case
                found[asked[fold(table)]].append(tuple(row))
        if for_each and len(tables) > 1 and session.syntax.engine == "mariadb":
            # Among several, it misses a table whose ALTER is just ending. For a single one it waits.
            for name in set(asked.values()) - found.keys():
                found.update(rows_about(session, query, [name]))
    return found


def describe(session: MySqlSession, names: Collection[TableName]) -> dict[TableName, TableSchema]:
    where = "WHERE table_schema = {schema} AND table_name IN ({tables})"
    tables = rows_about(
        session,
        f"SELECT table_name, table_type, table_rows, table_comment FROM information_schema.tables {where}",
        names,
        for_each=True,
    )
    columns = rows_about(
        session,
        "SELECT table_name, column_name, column_type, is_nullable, character_set_name, collation_name, column_comment, "
        f"extra FROM information_schema.columns {where} ORDER BY ordinal_position",
        tables,
        for_each=True,
    )
    triggers = _triggers(session, tables)
    described = {}
    for name, [(kind, estimate, comment)] in tables.items():
        table = TableSchema(
            name,
            session.syntax.engine,
            tuple(_column(session, row) for row in columns[name]),
            triggers=tuple(Trigger(trigger, Event[on], when == "BEFORE") for trigger, on, when in triggers[name]),
            estimated_rows=int(estimate or 0) or None,
        )
        if kind == "VIEW":
            described[name] = replace(table, loose=True)
        else:
            table = replace(table, comment=comment or None)
            table = with_exact_texts(session, _with_definition(table, show_create(session, name)))
            described[name] = replace(table, columns=tuple(with_sequences(session, c) for c in table.columns))
    return described


def _triggers(session: MySqlSession, names: Collection[TableName]) -> dict[TableName, list[tuple[Any, ...]]]:
    """Each table has a SELECT of its own, since among several MariaDB may miss one that is being altered."""
    literal, tables = session.syntax.literal, list(names)
    selects = [
        f"SELECT {at}, trigger_name, event_manipulation, action_timing FROM information_schema.triggers "
        f"WHERE event_object_schema = {literal(name.schema)} AND event_object_table = {literal(name.name)}"
        for at, name in enumerate(tables)
    ]
    found = defaultdict(list)
    for start in range(0, len(selects), 50):
        for at, *trigger in sorted(session.rows(" UNION ALL ".join(selects[start : start + 50]))):
            found[tables[int(at)]].append(tuple(trigger))
    return found


def show_create(session: MySqlSession, name: TableName) -> str:
    try:
        ddl = str(session.rows(f"SHOW CREATE TABLE {session.syntax.table(name)}")[0][1])
    except PolicyError:  # the account has rights on some columns only
        return ""
    return exact_definition(session, name) if "?" in ddl or "\N{REPLACEMENT CHARACTER}" in ddl else ddl


def last_auto_increment(ddl: str) -> int | None:
    """From SHOW CREATE TABLE, since MySQL's information_schema caches it for a day."""
    found = re.search(r"^\).*? ENGINE=\w+ AUTO_INCREMENT=(\d+)", ddl, re.MULTILINE)
    return int(found[1]) - 1 if found else None


def _column(session: MySqlSession, row: tuple[Any, ...]) -> Column:
    name, native, nullable, charset, collation, comment, extra = row
    if not collation and native.startswith(("enum(", "set(")):  # only MariaDB names this character set
        charset = collation = "binary"
    of = parse_type(re.sub(r"\s*/\*.*?\*/$", "", native), session.syntax.engine, charset)
    return Column(
        name,
        with_last_second(of, session.last_second),
        nullable == "YES",
        autoincrement="auto_increment" in extra,
        collation=collation,
        folding=folding_of(collation),
        comment=comment or None,
    )


@lru_cache(maxsize=1)  # its definition and its foreign keys are asked for in turn
def _items(ddl: str, engine: str) -> tuple[str, list[list[Token]], str]:
    """The body of a CREATE TABLE, its items, and the options after it."""
    group = next((token for item in split(ddl, engine, ";") for token in item if token.is_group), Token("()", 0))
    return group.text[1:-1], split(group.text[1:-1], engine), ddl[group.end :]


def foreign_keys(name: TableName, ddl: str, engine: str) -> list[ForeignKey]:
    items = _items(ddl, engine)[1]
    return [
        _foreign_key(name, item, engine) for item in items if [t.word for t in item[:3:2]] == ["CONSTRAINT", "FOREIGN"]
    ]


def _with_definition(table: TableSchema, ddl: str) -> TableSchema:
    engine = table.engine
    body, items, options = _items(ddl, engine)
    columns, indexes, checks, left_behind = dict(table.by_name), [], [], []
    for item, following in zip(items, [*items[1:], None], strict=False):
        text = body[item[0].start : following[0].start if following else len(body)]
        if item[0].text[0] in '`"' and item[0].name in columns:
            column = _defined_column(columns[item[0].name], body, item, text, engine)
            columns[column.name] = (
                replace(column, last_issued=last_auto_increment(ddl)) if column.autoincrement else column
            )
            own = [b.text[1:-1] for a, b in pairwise(item) if a.word == "CHECK" and column.type.kind is not Kind.JSON]
            checks += [Check("", sql) for sql in own]
            if _COMPRESSED in text:
                left_behind.append(f"compression of column {column.name}")
        elif item[0].word == "PERIOD" and item[2].word != "SYSTEM_TIME":
            left_behind.append(f"period {item[2].name}, with any key on it,")
        elif item[0].word == "CONSTRAINT" and item[2].word == "CHECK":
            enforced = "NOT ENFORCED" not in body[item[-1].end : item[-1].end + 30]
            if enforced:
                checks.append(Check(item[1].name, item[3].text[1:-1]))
            else:
                left_behind.append(f"NOT ENFORCED check {item[1].name}")
        elif "KEY" in (item[0].word, item[1].word):
            indexes.append(_index(item, engine))
            parts_end = next(token for token in item if token.is_group).end - item[0].start
            if clause := _index_options(text[parts_end:]):
                left_behind.append(f"clause {clause} of index {indexes[-1].name or 'PRIMARY'}")
    left_behind += _uncopied_options(options)
    collation = re.search(r"DEFAULT CHARSET=\w+( COLLATE=\w+)?", options)
    return replace(
        table,
        columns=tuple(columns.values()),
        indexes=tuple(index for index in indexes if set(index.columns) <= columns.keys()),
        foreign_keys=tuple(foreign_keys(table.name, ddl, engine)),
        checks=tuple(checks),
        options=collation[0] if collation else "",
        transactional=not _WITHOUT_TRANSACTIONS.match(options),
        left_behind=tuple(left_behind),
    )


def _index_options(text: str) -> str:
    """What follows an index's columns, but for its method, which the storage engine chooses."""
    return " ".join(re.sub(r"/\*!\d+|\*/|USING (BTREE|HASH)|,\s*$", " ", text).split())


def _uncopied_options(options: str) -> list[str]:
    """Without their quoted values, since a FEDERATED table's holds a password."""
    bare = re.sub(r"'(?:[^'\\]|\\.)*'", "''", options)
    own = bare.partition("PARTITION BY")[0]
    named = [name + value for name, value in _OPTION.findall(own) if not _COPIED_OPTION.fullmatch(name + value)]
    return [what for clause, what in _UNCOPIED_CLAUSES.items() if clause in bare] + [f"option {x}" for x in named]


def _defined_column(column: Column, body: str, item: list[Token], text: str, engine: str) -> Column:
    words = [token.word for token in item]

    def value_after(word: str) -> str:
        rest = item[words.index(word, 1) + 1 :]
        return span(body, [rest[0], *takewhile(lambda token: token.word not in _AFTER_DEFAULT, rest[1:])])

    clauses = []
    if "GENERATED" in words and item[words.index("AS") + 1].is_group:
        column = replace(column, generated=Default(item[words.index("AS") + 1].text[1:-1]))
        clauses.append("STORED" if "STORED" in words else "VIRTUAL")
    if "DEFAULT" in words:
        column = replace(column, default=_default(value_after("DEFAULT"), column, engine))
    if "UPDATE" in words:
        clauses.append(f"ON UPDATE {value_after('UPDATE')}")
    clauses += re.findall(r"/\*!80003 (SRID \d+) \*/", text)
    clauses += ["INVISIBLE"] * ("INVISIBLE" in words or "/*!80023 INVISIBLE */" in text)
    if "CHECK" in words and item[words.index("CHECK") + 1].text == f"(json_valid({item[0].text}))":
        column = replace(column, type=parse_type("json", engine), collation=None, folding=Folding.NONE)
    return replace(column, clause=" ".join(clauses))


def _default(sql: str, column: Column, engine: str) -> Default | None:
    bare = sql[1:-1] if sql.startswith("(") else sql
    found = [token for item in split(bare, engine) for token in item]
    if bare == "NULL":
        return None
    if bits := re.fullmatch("b'([01]+)'", bare):
        return Default(sql, bits[1].zfill(column.type.length or 0))
    binary = column.type.kind is Kind.BYTES
    if digits := re.fullmatch(r"0x([\da-f]*)|x'([\da-f]*)'", bare, re.IGNORECASE):
        data = bytes.fromhex(digits[1] or digits[2] or "")
        is_utf8 = (column.collation or "").startswith("utf8")  # MySQL prints a text in hex if it has an emoji
        return Default(sql, f"\\x{data.hex()}" if binary else data.decode() if is_utf8 else None)
    if len(found) == 1 and bare.endswith("'") and bare[0] not in "xX":
        return Default(sql, f"\\x{unquoted(bare).encode().hex()}" if binary else unquoted(bare))
    number = re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", bare)
    return Default(sql, number and bare, bool(_CLOCK.fullmatch(bare)))


def _index(item: list[Token], engine: str) -> Index:
    first, group = item[0].word, next(token for token in item if token.is_group)
    parts = []
    for part in split(group.text[1:-1], engine):
        descending = part[-1].word == "DESC"
        if part[0].is_group:
            parts.append(IndexPart(expression=part[0].text[1:-1], descending=descending))
        else:
            prefix = int(part[1].text[1:-1]) if part[1:] and part[1].is_group else None
            parts.append(IndexPart(part[0].name, prefix=prefix, descending=descending))
    return Index(
        "" if first == "PRIMARY" else item[item.index(group) - 1].name,
        tuple(parts),
        unique=first in ("PRIMARY", "UNIQUE"),
        primary=first == "PRIMARY",
        method=first.lower() if first in ("FULLTEXT", "SPATIAL", "VECTOR") else None,
    )


def _foreign_key(table: TableName, item: list[Token], engine: str) -> ForeignKey:
    own, referred = (token for token in item if token.is_group)
    parent = [token.name for token in item[item.index(own) + 2 : item.index(referred)] if token.text != "."]
    actions = " ".join(token.word for token in item[item.index(referred) + 1 :])

    def action(event: str) -> str:
        found = re.search(f"ON {event} (CASCADE|SET NULL|RESTRICT)", actions)
        return found[1] if found else "NO ACTION"

    columns, parent_columns = (tuple(part[0].name for part in split(g.text[1:-1], engine)) for g in (own, referred))
    parent_name = TableName(*[table.schema, *parent][-2:])
    return ForeignKey(item[1].name, table, columns, parent_name, parent_columns, action("DELETE"), action("UPDATE"))


def describe_query(session: MySqlSession, query: str) -> list[Column]:
    syntax = session.syntax
    with session.guarded():
        session.connection.query(f"SELECT * FROM {query} AS q LIMIT 0".encode())
        result = session.connection.store_result()
    fields = list(zip(result.describe(), result.field_flags(), strict=True))
    # The result's own flags don't tell bytes from text in a binary collation.
    probes = ", ".join(f"COLLATION(q.{syntax.quote(field[0])})" for field, _ in fields)
    (collations,) = session.rows(f"SELECT {probes} FROM (SELECT 1) AS one LEFT JOIN {query} AS q ON FALSE")
    columns = []
    for (field, flags), found in zip(fields, collations, strict=True):
        of = parse_type(_result_type(field, flags, found == "binary"), syntax.engine)
        collation = found if of.kind is Kind.TEXT and found != "binary" else None
        if collation:
            of = parse_type(of.native, syntax.engine, collation.partition("_")[0])
        columns.append(Column(field[0], of, collation=collation, folding=folding_of(collation)))
    return columns


def _result_type(field: Sequence[Any], flags: int, binary: bool) -> str:
    _, code, _, length, _, scale, _ = field
    unsigned = bool(flags & FLAG.UNSIGNED)
    if code in _FIXED_RESULT_TYPES:
        return _FIXED_RESULT_TYPES[code] + " unsigned" * (unsigned and _FIXED_RESULT_TYPES[code].endswith("int"))
    if code in _TIME_RESULT_TYPES:
        return f"{_TIME_RESULT_TYPES[code]}({min(scale, 6)})"
    if code in (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL):
        return f"decimal({max(min(length - (scale > 0) - (not unsigned), 65), scale, 1)},{scale})"
    if code == FIELD_TYPE.BIT:
        return f"bit({length})"
    bounded = code in (FIELD_TYPE.VAR_STRING, FIELD_TYPE.STRING) and 0 < length <= MAX_VARCHAR
    if binary and code != FIELD_TYPE.NULL:
        return f"varbinary({length})" if bounded else "longblob"
    return f"varchar({-(-length // 4)})" if bounded else "longtext"
