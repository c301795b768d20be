"""Gives the parts of a table's definition the names that they have in the target."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Final

from ..names import cut, derived, digest, standard_quoted
from ..naming import NameStyle, respelled
from ..schema import Check, Default, Index, TableSchema
from ..sqlcolumns import ColumnUses, without_table_names
from ..sqltext import split
from ..table_job import TableJob

_NAME_BYTES: Final = 63  # that every engine takes


class Renamer:
    """A method returns None for SQL that can't be proven to mean the same under the new names."""

    def __init__(self, job: TableJob) -> None:
        self._source, self._style = job.source, job.naming
        self.columns = job.columns.renamed
        self._drops_table_names = job.source.engine == "sqlite" and job.source.name.name != job.target.name
        self._constraints = _constraint_names(job.source, job.naming)

    def constraint(self, name: str) -> str:
        """The name of an index, a check or a foreign key."""
        return self._constraints.get(name, name)

    def names(self, columns: Iterable[str]) -> tuple[str, ...]:
        return tuple(self.columns.get(name, name) for name in columns)

    def action(self, action: str) -> str:
        """What a foreign key does on a delete. PostgreSQL's may list columns, as in SET NULL (a, b)."""
        words, _, listed = action.partition(" (")
        if not (listed and self.columns):
            return action
        names = self.names(item[0].name for item in split(listed[:-1], self._source.engine))
        return f"{words} ({', '.join(map(standard_quoted, names))})"

    def sql(self, sql: str) -> str | None:
        if self._drops_table_names:
            sql = without_table_names(sql)
        return ColumnUses(sql, self._source).renamed(self.columns) if self.columns else sql

    def check(self, check: Check) -> Check | None:
        sql = self.sql(check.sql)
        return None if sql is None else replace(check, name=self.constraint(check.name), sql=sql)

    def expression(self, expression: Default) -> Default | None:
        sql = self.sql(expression.sql)
        return None if sql is None else replace(expression, sql=sql)

    def with_sequence_names(self, default: Default) -> Default:
        """A column's own sequence is respelled with it. The engine puts the new name into the SQL."""
        needs = tuple(
            replace(need, name=need.name._replace(name=_fitting(need.name.name, self._style))) if need.owned else need
            for need in default.needs
        )
        return replace(default, needs=needs)

    def index(self, index: Index) -> Index | None:
        parts = []
        for part in index.parts:
            if part.column is not None:
                parts.append(replace(part, column=self.columns.get(part.column, part.column)))
            elif expression := self.sql(part.expression or ""):
                parts.append(replace(part, expression=expression))
            elif part.expression:
                return None
            else:
                parts.append(part)
        where = index.where and self.sql(index.where)
        definition = self._definition(index)
        if (index.where and not where) or (index.definition and not definition and not index.is_key):
            return None
        # A key can do without the engine's own definition.
        return replace(index, name=self.constraint(index.name), parts=tuple(parts), where=where, definition=definition)

    def _definition(self, index: Index) -> str | None:
        if not index.definition:
            return None
        renamed = self.columns.keys() & set(index.columns)
        if renamed and not renamed <= ColumnUses(index.definition, self._source).columns:
            return None  # SQLite takes a string for a column's name there
        return self.sql(index.definition)


def _constraint_names(table: TableSchema, style: NameStyle | None) -> Mapping[str, str]:
    """No option renames one of these, so two that are respelled alike are told apart, and not refused."""
    if style is None:
        return {}
    names = {item.name for items in (table.indexes, table.checks, table.foreign_keys) for item in items if item.name}
    taken = {name for name in names if respelled(name, style) == name}
    changed = {}
    for name in sorted(names - taken):
        new = _fitting(name, style)
        if new in taken:
            new = derived(new, digest(name, length=4))
        taken.add(new)
        changed[name] = new
    return changed


def _fitting(name: str, style: NameStyle | None) -> str:
    """Respelling may lengthen a name, and a server that keeps the source's definition would cut or refuse it."""
    new = respelled(name, style)
    return new if new in (name, cut(new, _NAME_BYTES)) else derived(new)
