"""Which rules of `exclude_columns` and `mask` apply to which table, and whether each of them matches a column."""

from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches

from .errors import ConfigError
from .listing import Listing, Relation, TableFinder
from .masking import MaskRule, MaskRules, folded
from .schema import TableName
from .spec import Query, StreamSpec, Table


def has_mask_rules(spec: StreamSpec) -> bool:
    return any(options.mask or options.exclude_columns for options in _holders(spec))


def may_be_covered(spec: StreamSpec, column: str) -> bool:
    """Whether a source's column of this name is covered in some table. A transform may give it any other name."""
    rules = MaskRules(tuple(rule for options in _holders(spec) for rule in _rules_of(options)))
    return spec.transform is not None or rules.kind_of(column) is not None


def _holders(spec: StreamSpec) -> list[StreamSpec | Table]:
    return [spec, *(spec.tables or ())]


def _rules_of(options: StreamSpec | Table) -> Iterator[MaskRule]:
    table = options.name if isinstance(options, Table) else None
    for pattern in options.exclude_columns:
        yield MaskRule(pattern, "exclude", table)
    for pattern, kind in options.mask.items():
        yield MaskRule(pattern, kind, table)


class MaskRuleFinder:
    """A table takes its other options from one `Table`, but these rules from every pattern that matches it too.

    Otherwise, naming a table to give it a `where` would unmask it. It also takes those of the tables that it inherits
    from, since they show its rows as their own.
    """

    def __init__(self, spec: StreamSpec, listing: Listing) -> None:
        if isinstance(spec.source, Query) and has_mask_rules(spec):
            raise ConfigError(
                "mask and exclude_columns can't go with Query, which copies its inputs to temporary files as they are.",
                remedies=[
                    "leave the column out of its input with Table(..., columns=)",
                    "mask each input in a stream of its own and query the copies",
                ],
            )
        self._of_stream = tuple(_rules_of(spec))
        self._reach: list[tuple[Table, set[TableName]]] = []
        if candidates := [table for table in spec.tables or () if table.mask or table.exclude_columns]:
            finder = TableFinder(listing)
            matches = [(table, [r.name for r in finder.find(table.name)]) for table in candidates if not table.query]
            parents = sorted({name for _, names in matches for name in names})
            heirs = listing.find_heirs(parents) if listing.find_heirs and parents else {}
            for table, names in matches:
                of_heirs = {heir for name in names for heir in heirs.get(name, ())}
                self._reach.append((table, of_heirs.union(names) if finder.is_pattern(table.name) else of_heirs))

    def rules_for(self, own: Table, relation: Relation) -> MaskRules:
        others = [
            table for table, reached in self._reach if table is not own and relation.name in reached and not own.query
        ]
        of_tables = (rule for table in (own, *others) for rule in _rules_of(table))
        return MaskRules((*of_tables, *self._of_stream))


def unmatched_rules(tables: Iterable[tuple[MaskRules, Collection[str]]]) -> dict[MaskRule, set[str]]:
    """Takes each table's rules and columns. Gives each rule that matches none, with the columns it was tried on."""
    tried: dict[MaskRule, set[str]] = {}
    for rules, columns in tables:
        for rule in rules.rules:
            tried.setdefault(rule, set()).update(columns)
    return {rule: columns for rule, columns in tried.items() if not any(map(rule.matches, columns))}


def unmatched_problem(rule: MaskRule, columns: Iterable[str]) -> str:
    # The columns are not listed: where a file lacks its header, they are the values of its first row.
    names = {folded(name): name for name in columns}
    near = get_close_matches(folded(rule.pattern).replace("*", ""), names, n=1)
    advice = f"Did you mean {names[near[0]]!r}? " if near else ""
    return (
        f"{rule.option}: {rule.pattern!r} matches no column of {rule.table or 'the selected tables'}. {advice}"
        "Correct the rule, or remove it if the column was dropped."
    )
