"""Which tables a stream reads, and what they are called in the target."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Final

from .errors import ConfigError, suggest
from .listing import Listing, Naming, Relation
from .names import OWN_PREFIX, split_name
from .places import Database
from .schema import TableName, TableSchema
from .secrecy import shown
from .spec import StreamSpec, Table
from .table_request import TableRequest

_NAMED_CHILDREN: Final = 10  # in a refusal


@dataclass(frozen=True, kw_only=True)
class Selected(TableRequest):
    """A table of the source, with the options that the user gave for it."""

    table: Table
    full_refresh: bool = False
    origin: tuple[tuple[str, str], ...] = ()  # for a cursor: see `Cursor.origin`


def select_tables(spec: StreamSpec, listing: Listing, naming: Naming) -> tuple[list[Selected], list[str]]:
    """The selected tables, and warnings about what is left out."""
    finder = _Finder(listing)
    problems: list[str] = []

    def find(option: str, name: str) -> list[Relation]:
        if not (found := finder.find(name)):
            problems.append(
                f"{option}: nothing in {spec.source} matches {shown(name)}. {suggest(name, finder.spellings)}"
            )
        return found

    excluded: set[TableName] = set()
    for name in spec.exclude:
        # A pattern may be meant for tables that come and go. A plain name that matches nothing is likely a typo.
        excluded |= {r.name for r in (finder.find(name) if finder.is_pattern(name) else find("exclude", name))}
    named: list[tuple[Table, Relation]] = []
    matched: dict[Relation, Table] = {}
    for table in spec.tables or ():
        if table.query:
            named.append((table, Relation(finder.place(table.name), "query")))
        elif finder.is_pattern(table.name):
            matched = dict.fromkeys(find("tables", table.name), table) | matched
        else:
            named += [(table, relation) for relation in find("tables", table.name)]
    if spec.tables is None:
        matched = dict.fromkeys(finder.discovered(), Table("*"))
    # A table that is both named and matched by a pattern takes the options that stand beside its name.
    taken = {relation.name for _, relation in named}
    matched = {relation: table for relation, table in matched.items() if relation.name not in taken | excluded}
    chosen = [(table, relation) for table, relation in named if relation.name not in excluded]
    chosen += [(table, relation) for relation, table in matched.items() if relation.visible]

    unseen = [relation for relation in matched if not relation.visible]
    warnings = [f"{r.name} is left out, as the account may not read it. To copy it: {r.grant}" for r in unseen]
    if not chosen and not problems:
        problems += [f"No table of {spec.source} is selected. Check its database, schema and rights.", *warnings]
    problems += [f"The account may not read {r.name}. Run on the source: {r.grant}" for _, r in chosen if r.grant]
    problems += _unselected_children(listing, [relation for _, relation in chosen], excluded)

    among_chosen = _Finder(Listing(tuple(r for _, r in chosen), listing.default_schema, listing.schema))
    refreshed: set[TableName] = set()
    for name in spec.full_refresh:
        refreshed |= (found := {relation.name for relation in among_chosen.find(name)})
        if not found and not finder.find(name):  # another task of the DAG may have the table
            problems.append(f"full_refresh: nothing matches {shown(name)}. {suggest(name, among_chosen.spellings)}")

    selected = [
        Selected(
            source=relation,
            target=_target_name(spec, table, relation, listing, naming),
            query=table.query,
            where=table.where,
            columns=table.columns,
            primary_key=table.primary_key,
            types=table.types,
            window=table.window,
            cursor=table.cursor,
            version=table.version,
            table=table,
            full_refresh=relation.name in refreshed,
        )
        for table, relation in chosen
    ]
    warnings += [
        f"{item.source.name} is named {item.target.name!r} in the target, whose names are shorter."
        for item in selected
        if not item.table.target_name and item.target.name != item.source.name.name
    ]
    if problems := problems + _collisions(selected, naming):
        raise ConfigError("\n".join(problems))
    return selected, warnings


def _unselected_children(listing: Listing, chosen: Sequence[Relation], excluded: set[TableName]) -> list[str]:
    if not listing.find_children:
        return []
    tables = [relation.name for relation in chosen if relation.kind != "query"]
    return [
        f"{parent} also shows the rows of tables that inherit from it and are not selected: {_listed(children)}. "
        "Select them too, or name them in exclude to copy only its own rows. "
        f"To copy all rows into one table, use Table({str(parent)!r}, query={_select_all(parent)!r})."
        for parent, children in listing.find_children(tables, {*tables, *excluded}).items()
    ]


def _select_all(table: TableName) -> str:
    return "SELECT * FROM " + ".".join('"' + part.replace('"', '""') + '"' for part in table)


def _listed(tables: Sequence[TableName]) -> str:
    names = ", ".join(map(str, tables[:_NAMED_CHILDREN]))
    return names if len(tables) <= _NAMED_CHILDREN else f"{names} and {len(tables) - _NAMED_CHILDREN:,} more"


def unselected_target_children(spec: StreamSpec, table: TableSchema, selected: Collection[TableName]) -> str | None:
    """Why a target's table can't be changed or verified: its readers also see rows that we would pass over."""
    finder = _Finder(Listing(tuple(map(Relation, table.children)), table.name.schema, None))
    excluded = {relation.name for name in spec.exclude for relation in finder.find(name)}
    children = [child for child in table.children if child not in selected and child not in excluded]
    if not children:
        return None
    return (
        f"In the target it also shows the rows of tables that inherit from it and are not selected: "
        f"{_listed(children)}. Select them too, empty them, or detach them with ALTER TABLE ... NO INHERIT. "
        f"To leave their rows as they are, match them in exclude, as with '*{children[0]}'."
    )


def not_copied(spec: StreamSpec, listing: Listing) -> list[str]:
    """Warnings about the views, routines and sequences that a copy of a whole database lacks."""
    if spec.tables is not None:
        return []
    left = {
        "Views": [relation.name for relation in listing.relations if relation.kind == "view"],
        "Routines": list(listing.routines),
        "Sequences that no column uses": list(listing.sequences),
    }
    names = {kind: [str(n) for n in found if listing.schema in (None, n.schema)] for kind, found in left.items()}
    return [f"{kind} are not copied: {', '.join(sorted(set(found)))}." for kind, found in names.items() if found]


class _Finder:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._home = listing.schema or listing.default_schema
        self._relations = sorted(
            (r for r in listing.relations if not r.name.name.startswith(OWN_PREFIX)), key=lambda r: r.name
        )
        self.spellings = {str(r.name): r for r in self._relations}
        self.spellings |= {r.name.name: r for r in self._relations if r.name.schema == self._home}

    def discovered(self) -> list[Relation]:
        return [r for r in self._relations if r.kind == "table" and self._listing.schema in (None, r.name.schema)]

    def is_pattern(self, name: str) -> bool:
        return name not in self.spellings and ("*" in name or "?" in name)

    def find(self, name: str) -> list[Relation]:
        if name in self.spellings:
            return [self.spellings[name]]
        if not self.is_pattern(name):
            similar = {r for spelling, r in self.spellings.items() if spelling.casefold() == name.casefold()}
            return list(similar) if len(similar) == 1 else []
        pattern = re.compile(re.escape(name).replace(r"\*", ".*").replace(r"\?", "."), re.DOTALL)
        if "." in name:
            return [r for r in self._relations if r.kind in ("table", "query") and pattern.fullmatch(str(r.name))]
        at_home = (r for r in self._relations if r.name.schema == self._home)
        return [r for r in at_home if r.kind in ("table", "query") and pattern.fullmatch(r.name.name)]

    def place(self, name: str) -> TableName:
        schema, table = split_name(name)
        return TableName(schema or self._home, table)


def _target_name(spec: StreamSpec, table: Table, source: Relation, listing: Listing, naming: Naming) -> TableName:
    schema, name = split_name(table.target_name) if table.target_name else (None, source.name.name)
    if schema and not naming.default_schema:
        schema, name = None, f"{schema}.{name}"
    confined = isinstance(spec.target, Database) and spec.target.schema
    keeps = naming.keeps_schemas and not confined and source.name.schema != listing.default_schema
    return TableName(naming.fit(schema or (source.name.schema if keeps else naming.default_schema)), naming.fit(name))


def _collisions(selected: Iterable[Selected], naming: Naming) -> list[str]:
    by_target = defaultdict(list)
    for item in selected:
        by_target[tuple(map(naming.fold, item.target))].append(item)
    problems = [
        f"{' and '.join(str(item.source.name) for item in items)} would share the target table {items[0].target}. "
        "Give each its own Table(..., target_name=)."
        for items in by_target.values()
        if len(items) > 1
    ]
    return problems + [
        f"{items[0].target}: names that start with {OWN_PREFIX} are reserved. Choose another target_name."
        for items in by_target.values()
        if items[0].target.name.startswith(OWN_PREFIX)
    ]
