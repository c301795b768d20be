"""What a MySQL target holds, and what the account may do there."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, Final

from ...core.names import OWN_PREFIX, staging_name, staging_tables
from ...core.schema import ForeignKey, Right, TableName, TableSchema
from ...core.sqltext import split
from .catalog import foreign_keys, show_create
from .session import MySqlSession

_LINKS: Final = (
    "SELECT DISTINCT {}table_schema, table_name, referenced_table_schema, referenced_table_name "
    "FROM information_schema.key_column_usage WHERE referenced_table_name IS NOT NULL "
    "AND table_schema NOT IN ('mysql', 'sys', 'performance_schema', 'information_schema')"
)
EVERYWHERE: Final = TableName("\0", "\0")  # only a right on *.* covers it
_PRIVILEGES: Final = {
    **{
        right: right.name for right in (Right.SELECT, Right.INSERT, Right.UPDATE, Right.DELETE, Right.ALTER, Right.DROP)
    },
    Right.CREATE: "CREATE",
    Right.TRUNCATE: "DROP",
    Right.TEMPORARY: "CREATE TEMPORARY TABLES",
    Right.SEE_TRIGGERS: "TRIGGER",
}


@dataclass(frozen=True)
class Grant:
    privileges: frozenset[str]
    schemas: re.Pattern[str]
    table: str


class Grants:
    """The account's own, and those of its active roles."""

    def __init__(self, session: MySqlSession) -> None:
        self._session = session
        lines = [line for (line,) in session.rows("SHOW GRANTS")]
        self._is_restricted = any(line.startswith("REVOKE ") for line in lines)  # MySQL's partial revokes
        self._grants = [grant for line in lines if line.startswith("GRANT ") and (grant := self._parse(line))]

    def _parse(self, line: str) -> Grant | None:
        (found,) = split(line, self._session.syntax.engine, ";")
        words = [token.word for token in found]
        if "ON" not in words or words[(on := words.index("ON")) + 2] != ".":
            return None
        privileges = " ".join(word for word in words[1:on] if word[0] != "(").split(" , ")
        schema, table = found[on + 1].name, found[on + 3].name
        wildcards = {"%": ".*", "_": "."} if table == "*" else {}
        pattern = "".join(wildcards.get(c) or re.escape(c[-1]) for c in re.findall(r"\\?.", schema))
        flags = re.IGNORECASE if self._session.has_case_insensitive_names else re.NOFLAG
        return Grant(frozenset(privileges), re.compile(".*" if schema == "*" else pattern, flags), table)

    def allow(self, privilege: str, name: TableName) -> bool:
        return any(
            grant.privileges & {privilege, "ALL PRIVILEGES"} and grant.schemas.fullmatch(name.schema)
            for grant in self._grants
            if grant.table.lower() in ("*", name.name.lower())
        )

    @property
    def sees_all_keys(self) -> bool:
        """Only a right on every database shows all tables that may refer to one."""
        return not self._is_restricted and any(self.allow(right, EVERYWHERE) for right in ("SELECT", "REFERENCES"))

    @property
    def overrides_read_only(self) -> bool:
        return any(self.allow(right, EVERYWHERE) for right in ("SUPER", "READ_ONLY ADMIN", "CONNECTION_ADMIN"))

    def to_see(self, schema: str) -> str | None:
        """The grant without which the catalog hides some tables of this database, and their foreign keys."""
        every = TableName(schema, "*")
        return None if self.allow("SELECT", every) else self.remedy("SELECT", every, exists=False)

    def remedy(self, privilege: str, name: TableName, *, exists: bool = True) -> str:
        syntax = self._session.syntax
        on = syntax.table(name) if exists and "CREATE" not in privilege else f"{syntax.quote(name.schema)}.*"
        return syntax.grant(privilege, on)

    def missing(
        self, names: Collection[TableName], existing: Collection[TableName], *, links: bool
    ) -> Iterator[tuple[tuple[Right, TableName], str]]:
        """With `links`, altering a table includes adding foreign keys, which MySQL counts as a right of its own."""
        also = {Right.ALTER: ["REFERENCES"] * (links and self._session.syntax.engine == "mysql")}
        for name in (*names, *(staging_name(name, "") for name in names)):
            for right, privilege in _PRIVILEGES.items():
                where = TableName(self._session.database, "") if right is Right.TEMPORARY else name
                if lacking := [one for one in (privilege, *also.get(right, ())) if not self.allow(one, where)]:
                    yield (right, name), self.remedy(", ".join(lacking), where, exists=name in existing)

    def missing_on_sequences(self, tables: Collection[TableSchema]) -> dict[tuple[Right, TableName], str]:
        """Moving one forward takes the right to insert into it."""
        return {
            (Right.SEQUENCES, table.name): self.remedy("SELECT, INSERT", need.name)
            for table in tables
            for column in table.columns
            for need in (column.default.needs if column.default else ())
            if not self.allow("INSERT", need.name)
        }


def referring_keys(
    session: MySqlSession, tables: Collection[TableName], scan: Callable[[str], list[tuple[Any, ...]]]
) -> Iterator[ForeignKey]:
    """The foreign keys of other tables to these, and to those in turn. `scan` runs a query on the whole catalog."""
    links = [(TableName(*row[:2]), TableName(*row[2:])) for row in scan(_LINKS.format(""))]
    reached = set(tables)
    while children := {child for child, parent in links if parent in reached} - reached:
        for child in sorted(children):
            yield from foreign_keys(child, show_create(session, child), session.syntax.engine)
        reached |= children


def constraints_on(session: MySqlSession, tables: Collection[TableName]) -> list[tuple[TableName, str]]:
    """The table and name of each foreign key that refers to one of these."""
    rows = session.rows(_LINKS.format("constraint_name, "))
    return [(TableName(*row[1:3]), row[0]) for row in rows if TableName(*row[3:]) in tables]


def leftovers(session: MySqlSession, tables: Collection[TableName]) -> frozenset[TableName]:
    """The staging tables that killed writers of these tables left behind."""
    query = "SELECT table_name FROM information_schema.tables WHERE table_schema = {} AND table_name LIKE {}"
    found = (
        TableName(schema, table)
        for schema in {name.schema for name in tables}
        for (table,) in session.rows(query.format(*map(session.syntax.literal, (schema, f"{OWN_PREFIX}%"))))
    )
    return staging_tables(found, tables)


def constraint_owners(session: MySqlSession, schemas: Collection[str]) -> dict[TableName, TableName]:
    query = "SELECT constraint_name, table_name FROM information_schema.key_column_usage WHERE table_schema = {}"
    return {
        TableName(schema, name): TableName(schema, table)
        for schema in schemas
        for name, table in session.rows(
            query.format(session.syntax.literal(schema)) + " AND referenced_table_name > ''"
        )
    }
