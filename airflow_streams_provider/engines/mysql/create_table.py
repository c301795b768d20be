"""Parses the output of SHOW CREATE TABLE. An item is one entry between its parentheses: a column, a key or a check."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise, takewhile
from typing import Final, NamedTuple

from ...core.schema import Check, Column, Default, Folding, ForeignKey, Index, IndexPart, TableName, TableSchema
from ...core.sqltext import Token, span, split
from ...core.types import Kind
from .types import parse_type, unquoted

_CLOCK: Final = re.compile(r"(current_timestamp|now|curdate|current_date)(\(\d?\))?", re.IGNORECASE)
_WITHOUT_TRANSACTIONS: Final = re.compile(r"\s*ENGINE=(?!InnoDB|ROCKSDB|ndbcluster|TokuDB)", re.IGNORECASE)
_WORDS_AFTER_A_VALUE: Final = {"ON", "COMMENT", "CHECK", "AUTO_INCREMENT", "INVISIBLE", "WITHOUT", "REF_SYSTEM_ID"}
_UNCOPIED_CLAUSES: Final = {"PARTITION BY": "partitioning", "SYSTEM VERSIONING": "system versioning"}
_OPTION: Final = re.compile(r"(DATA DIRECTORY|INDEX DIRECTORY|TABLESPACE|\w+(?=[`\"]?=))[`\"]?(=\w+)?")
# The options that a copy has too, and the layouts of a row that change nothing but its limits.
_COPIED_OPTION: Final = re.compile(
    r"ENGINE=InnoDB|(AUTO_INCREMENT|CHARSET|COLLATE)=\w+|COMMENT|ROW_FORMAT=(?!COMPRESSED)\w+", re.IGNORECASE
)
_COMPRESSED: Final = "/*M!100301 COMPRESSED*/"
_INDEX_METHODS: Final = ("FULLTEXT", "SPATIAL", "VECTOR")


class _Statement(NamedTuple):
    body: str  # between the parentheses; the tokens' positions refer to this
    items: list[list[Token]]
    options: str  # after the parentheses

    def items_with_text(self) -> Iterator[tuple[list[Token], str]]:
        """The text includes versioned comments, such as /*!80023 INVISIBLE */, which the tokens leave out."""
        bounds = [*(item[0].start for item in self.items), len(self.body)]
        for item, (start, end) in zip(self.items, pairwise(bounds), strict=True):
            yield item, self.body[start:end]


@lru_cache(maxsize=1)  # a table's definition and its foreign keys are parsed one after the other
def _parse(ddl: str, engine: str) -> _Statement:
    groups = (token for statement in split(ddl, engine, ";") for token in statement if token.is_group)
    group = next(groups, Token("()", 0))
    body = _inside(group)
    return _Statement(body, split(body, engine), ddl[group.end :])


def _inside(group: Token) -> str:
    return group.text[1:-1]


def last_auto_increment(ddl: str) -> int | None:
    """The last number that AUTO_INCREMENT has issued. MySQL's information_schema would give one up to a day old."""
    found = re.search(r"^\).*? ENGINE=\w+ AUTO_INCREMENT=(\d+)", ddl, re.MULTILINE)
    return int(found[1]) - 1 if found else None


def parse_foreign_keys(table: TableName, ddl: str, engine: str) -> list[ForeignKey]:
    return [_foreign_key(table, item, engine) for item in _parse(ddl, engine).items if _is_constraint(item, "FOREIGN")]


def with_definition(table: TableSchema, ddl: str) -> TableSchema:
    """The table, with the defaults, formulas, keys, checks and options that its CREATE TABLE statement shows."""
    engine = table.engine
    statement = _parse(ddl, engine)
    columns = dict(table.by_name)
    indexes: list[Index] = []
    checks: list[Check] = []
    left_behind: list[str] = []
    for item, text in statement.items_with_text():
        first = item[0]
        if first.text[0] in '`"' and first.name in columns:
            column = _defined_column(columns[first.name], statement.body, item, text, engine)
            if column.autoincrement:
                column = replace(column, last_issued=last_auto_increment(ddl))
            columns[column.name] = column
            checks += _column_checks(column, item)
            if _COMPRESSED in text:
                left_behind.append(f"compression of column {column.name}")
        elif first.word == "PERIOD" and item[2].word != "SYSTEM_TIME":
            left_behind.append(f"period {item[2].name}, with any key on it,")
        elif _is_constraint(item, "CHECK"):
            versioned_comment = statement.body[item[-1].end : item[-1].end + 30]
            if "NOT ENFORCED" in versioned_comment:
                left_behind.append(f"NOT ENFORCED check {item[1].name}")
            else:
                checks.append(Check(item[1].name, _inside(item[3])))
        elif "KEY" in (first.word, item[1].word):
            index = _index(item, engine)
            indexes.append(index)
            if clause := _index_options(item, text):
                left_behind.append(f"clause {clause} of index {index.name or 'PRIMARY'}")
    left_behind += _uncopied_options(statement.options)
    charset = re.search(r"DEFAULT CHARSET=\w+( COLLATE=\w+)?", statement.options)
    return replace(
        table,
        columns=tuple(columns.values()),
        indexes=tuple(index for index in indexes if set(index.columns) <= columns.keys()),
        foreign_keys=tuple(parse_foreign_keys(table.name, ddl, engine)),
        checks=tuple(checks),
        options=charset[0] if charset else "",
        transactional=not _WITHOUT_TRANSACTIONS.match(statement.options),
        left_behind=tuple(left_behind),
    )


def _is_constraint(item: list[Token], kind: str) -> bool:
    """Whether the item starts with CONSTRAINT, a name, and this word."""
    return len(item) > 2 and item[0].word == "CONSTRAINT" and item[2].word == kind


def _uncopied_options(options: str) -> list[str]:
    """They are named without their quoted values, since a FEDERATED table's holds a password."""
    without_values = re.sub(r"'(?:[^'\\]|\\.)*'", "''", options)
    uncopied = [what for clause, what in _UNCOPIED_CLAUSES.items() if clause in without_values]
    before_partitions = without_values.partition("PARTITION BY")[0]
    for name, value in _OPTION.findall(before_partitions):
        if not _COPIED_OPTION.fullmatch(name + value):
            uncopied.append(f"option {name}{value}")
    return uncopied


# Columns


def _defined_column(column: Column, body: str, item: list[Token], text: str, engine: str) -> Column:
    words = [token.word for token in item]

    def token_after(word: str) -> Token:
        return item[words.index(word) + 1]

    def value_after(word: str) -> str:
        first, *rest = item[words.index(word, 1) + 1 :]
        return span(body, [first, *takewhile(lambda token: token.word not in _WORDS_AFTER_A_VALUE, rest)])

    clauses = []
    if "GENERATED" in words and token_after("AS").is_group:
        column = replace(column, generated=Default(_inside(token_after("AS"))))
        clauses.append("STORED" if "STORED" in words else "VIRTUAL")
    if "DEFAULT" in words:
        column = replace(column, default=_default(value_after("DEFAULT"), column, engine))
    if "UPDATE" in words:
        clauses.append(f"ON UPDATE {value_after('UPDATE')}")
    clauses += re.findall(r"/\*!80003 (SRID \d+) \*/", text)
    if "INVISIBLE" in words or "/*!80023 INVISIBLE */" in text:
        clauses.append("INVISIBLE")
    if "CHECK" in words and token_after("CHECK").text == f"(json_valid({item[0].text}))":  # MariaDB's JSON
        column = replace(column, type=parse_type("json", engine), collation=None, folding=Folding.NONE)
    return replace(column, clause=" ".join(clauses))


def _column_checks(column: Column, item: list[Token]) -> list[Check]:
    if column.type.kind is Kind.JSON:  # the check is part of the type
        return []
    return [Check("", _inside(following)) for token, following in pairwise(item) if token.word == "CHECK"]


def _default(sql: str, column: Column, engine: str) -> Default | None:
    value = sql[1:-1] if sql.startswith("(") else sql
    if value == "NULL":
        return None
    return Default(sql, _literal_value(value, column, engine), clock=bool(_CLOCK.fullmatch(value)))


def _literal_value(sql: str, column: Column, engine: str) -> str | None:
    """The value as `Default.literal` holds it, or None if this is no constant."""
    is_binary = column.type.kind is Kind.BYTES
    if bits := re.fullmatch("b'([01]+)'", sql):
        return bits[1].zfill(column.type.length or 0)
    if digits := re.fullmatch(r"0x([\da-f]*)|x'([\da-f]*)'", sql, re.IGNORECASE):
        data = bytes.fromhex(digits[1] or digits[2] or "")
        if is_binary:
            return f"\\x{data.hex()}"
        is_utf8 = (column.collation or "").startswith("utf8")  # MySQL prints a text in hex if it has an emoji
        return data.decode() if is_utf8 else None
    is_one_token = sum(map(len, split(sql, engine))) == 1
    if is_one_token and sql.endswith("'") and sql[0] not in "xX":
        return f"\\x{unquoted(sql).encode().hex()}" if is_binary else unquoted(sql)
    return sql if re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", sql) else None


# Indexes and foreign keys


def _first_group(item: list[Token]) -> Token:
    return next(token for token in item if token.is_group)


def _index(item: list[Token], engine: str) -> Index:
    kind = item[0].word
    parts = _first_group(item)
    return Index(
        "" if kind == "PRIMARY" else item[item.index(parts) - 1].name,
        tuple(map(_index_part, split(_inside(parts), engine))),
        unique=kind in ("PRIMARY", "UNIQUE"),
        primary=kind == "PRIMARY",
        method=kind.lower() if kind in _INDEX_METHODS else None,
    )


def _index_part(part: list[Token]) -> IndexPart:
    descending = part[-1].word == "DESC"
    if part[0].is_group:
        return IndexPart(expression=_inside(part[0]), descending=descending)
    has_prefix = len(part) > 1 and part[1].is_group
    return IndexPart(part[0].name, prefix=int(_inside(part[1])) if has_prefix else None, descending=descending)


def _index_options(item: list[Token], text: str) -> str:
    """What follows an index's columns, except its method, which the storage engine chooses."""
    after_columns = text[_first_group(item).end - item[0].start :]
    return " ".join(re.sub(r"/\*!\d+|\*/|USING (BTREE|HASH)|,\s*$", " ", after_columns).split())


def _foreign_key(table: TableName, item: list[Token], engine: str) -> ForeignKey:
    """The item reads CONSTRAINT name FOREIGN KEY (columns) REFERENCES parent (columns), and then the actions."""
    own, referenced = (at for at, token in enumerate(item) if token.is_group)
    actions = " ".join(token.word for token in item[referenced + 1 :])

    def action(event: str) -> str:
        found = re.search(f"ON {event} (CASCADE|SET NULL|RESTRICT)", actions)
        return found[1] if found else "NO ACTION"

    return ForeignKey(
        item[1].name,
        table,
        column_names(item[own], engine),
        referenced_table(item[own + 2 : referenced], table.schema),
        column_names(item[referenced], engine),
        action("DELETE"),
        action("UPDATE"),
    )


def referenced_table(name: Sequence[Token], default_schema: str) -> TableName:
    """The table that the tokens after REFERENCES name, with or without its schema."""
    parts = [token.name for token in name if token.text != "."]
    return TableName(parts[-2] if len(parts) > 1 else default_schema, parts[-1])


def column_names(group: Token, engine: str) -> tuple[str, ...]:
    """The names in a list such as (`a`, `b`)."""
    return tuple(part[0].name for part in split(_inside(group), engine))
