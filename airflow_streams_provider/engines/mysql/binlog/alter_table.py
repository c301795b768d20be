"""Follows an ALTER TABLE in a table's definition. Only the clauses listed here are known to leave its rows alone."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Final

from ....core.cdc.definition import ColumnDefinition, UnloggedChange, keeps_values
from ....core.schema import ForeignKey, TableName
from ....core.sqltext import Token, split
from ....core.types import DataType, Kind
from ..collations import charset_of
from ..create_table import column_names, referenced_table
from ..types import parse_type
from .tables import FollowedTables

# These patterns match a clause's outline: its words, with ` for a quoted name, ' for a string and () for a group.
_TABLE_OPTION: Final = (
    r"(ALGORITHM|LOCK|COMMENT|AUTO_INCREMENT|ROW_FORMAT|KEY_BLOCK_SIZE|STATS_\w+|CHECKSUM|PACK_KEYS|M(AX|IN)_ROWS"
    r"|AVG_ROW_LENGTH|DELAY_KEY_WRITE|PAGE_COMPRESS\w+|COMPRESSION|ENCRYPT\w+) (= )?\S+ |ENGINE (= )?INNODB |FORCE "
)
_HARMLESS: Final = re.compile(
    rf"({_TABLE_OPTION})*((DIS|EN)ABLE KEYS |WITH(OUT)? VALIDATION |ORDER BY \S+ (ASC |DESC )?"
    r"|ALTER (COLUMN )?(IF EXISTS )?\S+ (SET|DROP) (DEFAULT|VISIBLE|INVISIBLE) .*|ALTER (INDEX|KEY|CHECK|CONSTRAINT) .*"
    r"|ADD (CONSTRAINT (IF NOT EXISTS )?(\S+ )?)?(UNIQUE|CHECK) .*|ADD (INDEX|KEY|FULLTEXT|SPATIAL) .*|DROP CHECK \S+ "
    r"|(ADD|COALESCE|REBUILD|OPTIMIZE|ANALYZE) PARTITION .*|PARTITION BY .*|REMOVE PARTITIONING )?"
)
_ADD_FOREIGN_KEY: Final = re.compile(r"ADD (CONSTRAINT (\S+ )?)?FOREIGN KEY (\S+ )?\(\) REFERENCES \S+ (\. \S+ )?\(\) ")
_ACTION: Final = r"ON (DELETE|UPDATE) (CASCADE|SET NULL|RESTRICT|NO ACTION) "
_TYPE: Final = r"\w+ (\(\) )?(UNSIGNED |SIGNED )?"
_ATTRIBUTE_WITHOUT_VALUES: Final = (
    r"NULL |DEFAULT NULL |(CHARACTER SET|CHARSET|COLLATE|COMMENT|AFTER) \S+ |FIRST |(IN)?VISIBLE "
)
_COLUMN_OF_NULLS: Final = re.compile(rf"{_TYPE}({_ATTRIBUTE_WITHOUT_VALUES}|UNIQUE (KEY )?|CHECK \(\) )*")
_PLAIN_COLUMN: Final = re.compile(
    rf"{_TYPE}({_ATTRIBUTE_WITHOUT_VALUES}|NOT NULL |AUTO_INCREMENT |(DEFAULT|ON UPDATE) ([-+] )?\S+ (\(\) )?)*"
)
_PLAIN_TYPES: Final = re.compile(
    r"(TINY|SMALL|MEDIUM|BIG)?INT(EGER)?|DECIMAL|NUMERIC|(VAR)?(CHAR|BINARY)|(TINY|MEDIUM|LONG)?(TEXT|BLOB)"
    r"|ENUM|SET|DATE|DATETIME|TIME|TIMESTAMP|YEAR"
)
_OTHER_THAN_COLUMNS: Final = {"PRIMARY", "FOREIGN", "CONSTRAINT", "PARTITION", "SYSTEM", "PERIOD"}


def _outline(clause: Sequence[Token]) -> str:
    """The clause in the form that the patterns above match. A space follows each token, even the last."""

    def shape(token: Token) -> str:
        if token.is_group:
            return "()"
        if token.text[0] in '`"':
            return "`"
        return "'" if token.text.endswith("'") else token.word

    return "".join(f"{shape(token)} " for token in clause)


def _skip(clause: Sequence[Token], *phrases: str) -> list[Token]:
    """The clause without those of these optional words that it starts with."""
    for phrase in phrases:
        if _outline(clause).startswith(f"{phrase} "):
            clause = clause[len(phrase.split()) :]
    return list(clause)


class AlterTable:
    """After `read`, it has the table's new `definition`, and the `changes` to its rows that the log lacks."""

    def __init__(self, name: TableName, tables: FollowedTables, *, strict: bool) -> None:
        """With `strict`, the server refused the statement rather than put a value in place of NULL."""
        self.name = name
        self._tables = tables
        self._strict = strict
        self.definition = tables.definitions[name]
        self.changes: list[UnloggedChange] = []

    def read(self, clauses: Sequence[Token]) -> None:
        clauses = _skip(clauses, "NOWAIT")
        for is_comma, clause in groupby(clauses, lambda token: token.text == ","):
            if not is_comma:
                self._read_clause(list(clause))

    def _read_clause(self, clause: list[Token]) -> None:
        outline = _outline(clause)
        verb = clause[0].word
        if _HARMLESS.fullmatch(outline):
            return
        if _ADD_FOREIGN_KEY.match(outline):
            self._add_foreign_key(clause)
        elif outline.startswith(("DROP FOREIGN KEY ", "DROP CONSTRAINT ")):
            self._drop_constraint(clause[-1].name, is_foreign_key=clause[1].word == "FOREIGN")
        elif outline.startswith(("DROP INDEX ", "DROP KEY ", "RENAME INDEX ", "RENAME KEY ")):
            self.drop_index(_skip(clause[2:], "IF EXISTS")[0].name)
        elif outline.startswith("RENAME COLUMN "):
            self._rename_column(clause[-3].name, clause[-1].name)
        elif re.match(r"CONVERT TO |(DEFAULT )?(CHARACTER SET|CHARSET|COLLATE) ", outline):
            self._change_charset(converts=verb == "CONVERT")
        elif verb in ("ADD", "DROP", "MODIFY", "CHANGE") and clause[1].word not in _OTHER_THAN_COLUMNS:
            self._read_column_clause(verb, _skip(clause[1:], "COLUMN", "IF EXISTS", "IF NOT EXISTS"))
        else:
            self._not_understood(" ".join(outline.split()[:2]))

    def _read_column_clause(self, verb: str, rest: list[Token]) -> None:
        if "PARTITION" in (token.word for token in rest):  # it follows the last clause with no comma
            self._not_understood("PARTITION")
        elif verb == "DROP":
            self._drop_column(rest[0].name)
        elif verb == "ADD":
            columns = split(rest[0].text[1:-1], self._tables.engine) if rest[0].is_group else [rest]
            for name, *declared in columns:
                self._add_column(name.name, declared)
        elif verb == "MODIFY":
            self._modify_column(rest[0].name, rest[1:])
        elif self._known_spelling(rest[0].name) == rest[1].name:  # a CHANGE that keeps the name
            self._modify_column(rest[0].name, rest[2:])
        else:
            self._rename_column(rest[0].name, rest[1].name)

    def _not_understood(self, what: str) -> None:
        self.changes.append(UnloggedChange(f"ALTER TABLE ... {what} is not known to leave its rows alone"))

    # Columns

    def _known_spelling(self, name: str) -> str:
        """The name as the definition has it, since a statement may spell a column in any case."""
        known = (*self.definition.columns, *self.definition.dropped)
        return next((column for column in known if column.casefold() == name.casefold()), name)

    def _set_column(self, name: str, column: ColumnDefinition) -> None:
        old = self.definition
        self.definition = replace(old, columns={**old.columns, name: column}, dropped=old.dropped - {name})

    def _values_changed(self, name: str, reason: str) -> None:
        self._set_column(name, ColumnDefinition())
        self.changes.append(UnloggedChange(f"column {name!r} {reason}", frozenset({name})))

    def _add_column(self, name: str, declared: Sequence[Token]) -> None:
        outline = _outline(declared)
        type_name = declared[0].word
        # Under some settings a TIMESTAMP is NOT NULL unless it says otherwise.
        type_gives_values = type_name == "SERIAL" or (type_name == "TIMESTAMP" and "NULL" not in outline)
        starts_as_null = _COLUMN_OF_NULLS.fullmatch(outline) and not type_gives_values
        if {"PRIMARY", "REFERENCES"} & set(outline.split()):
            self._not_understood("ADD COLUMN with a key")
        if self._known_spelling(name) in (*self.definition.columns, *self.definition.dropped):
            self._values_changed(name, "was dropped and added again")
        elif starts_as_null:
            self._set_column(name, ColumnDefinition(self._declared_type(declared), is_whole=False))
        else:
            self._values_changed(name, "was added with values")

    def _drop_column(self, name: str) -> None:
        name = self._known_spelling(name)
        old = self.definition
        if name in (old.key or ()):
            self._not_understood("DROP COLUMN of its key")
        columns = {other: column for other, column in old.columns.items() if other != name}
        self.definition = replace(old, columns=columns, dropped=old.dropped | {name})

    def _rename_column(self, old: str, new: str) -> None:
        self.changes.append(UnloggedChange(f"column {old!r} was renamed", frozenset({self._known_spelling(old)})))
        self._drop_column(old)
        self._values_changed(new, "was renamed")
        if shaping := self.definition.shaping:
            self.definition = replace(self.definition, shaping=shaping.with_rename(old, new))

    def _modify_column(self, name: str, declared: Sequence[Token]) -> None:
        name = self._known_spelling(name)
        outline = _outline(declared)
        old = self.definition.columns.get(name, ColumnDefinition())
        new_type = self._declared_type(declared)
        is_auto_increment = "AUTO_INCREMENT " in outline
        nullable = "NOT NULL " not in outline and not is_auto_increment
        renumbers = is_auto_increment and not old.counter  # it gives 0 and NULL the next number
        fills_nulls = old.nullable and not nullable and not self._strict
        if outline.startswith("TIMESTAMP "):  # it may be NOT NULL unless it says NULL, and MariaDB then fills it
            fills_nulls = old.nullable and not re.search(r"(?<!NOT )(?<!DEFAULT )\bNULL ", outline)
        is_plain = _PLAIN_COLUMN.fullmatch(outline) and not (old.formula or fills_nulls or renumbers)
        type_keeps_values = old.type and new_type and keeps_values(old.type, new_type)
        if is_plain and type_keeps_values:
            self._set_column(name, replace(old, type=new_type, nullable=nullable, counter=is_auto_increment))
        else:
            self._values_changed(name, "was redefined")

    def _declared_type(self, declared: Sequence[Token]) -> DataType | None:
        """None for a type that the server may take to mean another."""
        words = [token.word for token in declared]
        type_name = words[0]
        size = declared[1].text if len(declared) > 1 and declared[1].is_group else ""
        server_chooses_size = size and type_name.endswith(("TEXT", "BLOB"))
        if server_chooses_size or not _PLAIN_TYPES.fullmatch(type_name):
            return None
        sign = " unsigned" if "UNSIGNED" in words else ""
        charset = self._declared_charset(declared[1:])
        data_type = parse_type(f"{type_name.lower()}{size}{sign}", self._tables.engine, charset)
        if data_type.kind is Kind.TEXT and charset in (None, "binary", "utf8"):
            return None
        return data_type

    def _declared_charset(self, attributes: Sequence[Token]) -> str | None:
        """The one that a column's attributes name, or else the table's default, if that is known."""
        for at, token in enumerate(attributes):
            if token.word in ("SET", "CHARSET", "COLLATE"):
                return charset_of(attributes[at + 1].name.lower())
        return self.definition.charset

    def _change_charset(self, *, converts: bool) -> None:
        self.definition = replace(self.definition, charset=None)
        for name, column in self.definition.columns.items():
            # The new default also holds for the columns that the statement's earlier clauses have declared.
            declared_here = column != self._tables.definitions[self.name].columns.get(name)
            may_be_text = not column.type or column.type.kind in (Kind.TEXT, Kind.JSON)
            if declared_here or (converts and may_be_text):
                self._values_changed(name, "may have a new character set")

    # Keys

    def drop_index(self, name: str) -> None:
        if name.casefold() in ("primary", self.definition.key_index.casefold()):
            self._not_understood("DROP INDEX of its key")

    def _drop_constraint(self, name: str, *, is_foreign_key: bool) -> None:
        keys = self.definition.foreign_keys
        kept = tuple(key for key in keys or () if key.name.casefold() != name.casefold())
        if keys is not None and len(kept) < len(keys):
            self.definition = replace(self.definition, foreign_keys=kept)
        elif keys is None or is_foreign_key or not all(key.name for key in keys):
            self._not_understood("DROP of a foreign key that the stream has not seen by name")
        else:
            self.drop_index(name)

    def _add_foreign_key(self, clause: list[Token]) -> None:
        own, referred = [at for at, token in enumerate(clause) if token.is_group][:2]
        parent = self._tables.find(*referenced_table(clause[own + 2 : referred], self.name.schema))
        rest = _outline(clause[referred + 1 :])
        keys = self.definition.foreign_keys
        if keys is None or parent is None or not re.fullmatch(f"({_ACTION})*", rest):
            self._not_understood("ADD FOREIGN KEY")
            return
        actions = dict(re.findall(_ACTION, rest))
        is_named = clause[1].word == "CONSTRAINT" and clause[2].word != "FOREIGN"
        key = ForeignKey(
            clause[2].name if is_named else "",
            self.name,
            self._columns_of(self.name, clause[own]),
            parent,
            self._columns_of(parent, clause[referred]),
            actions.get("DELETE", "NO ACTION"),
            actions.get("UPDATE", "NO ACTION"),
        )
        if any(other.link == key.link or (key.name and other.name == key.name) for other in keys):
            self._not_understood("ADD of a foreign key that it seems to have already")
        self.definition = replace(self.definition, foreign_keys=(*keys, key))

    def _columns_of(self, table: TableName, group: Token) -> tuple[str, ...]:
        """The names in the group, as the catalog spells them."""
        names = column_names(group, self._tables.engine)
        found = map(self._tables.current[table].column, names)
        return tuple(column.name if column else name for name, column in zip(names, found, strict=True))
