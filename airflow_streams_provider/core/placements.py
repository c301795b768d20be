"""Which column of a table holds which column of its source, as each stream last wrote them."""

from collections.abc import Mapping, Sequence
from typing import Any, Final

from .plan import TablePlan

# They are a part of `TableHistory.last_run`, since 0.2.0 can't open a record that has a further field.
PLACEMENTS: Final = "placements"
# How many streams the ledger remembers for a table. One without a name gets a new one with each templated path.
MOST_STREAMS: Final = 16


def stored_placement(last_run: Mapping[str, Any], stream: str, source_table: str) -> dict[str, str] | None:
    """The target's name for each of the source's columns, in the order that the target had them in."""
    for stored in last_run.get(PLACEMENTS, ()):
        if (stored["stream"], stored["source_table"]) == (stream, source_table):
            return dict(stored["columns"])
    return None


def placements_after(last_run: Mapping[str, Any], stream: str, table: TablePlan) -> list[dict[str, Any]]:
    """What to store once this stream has written the table. The latest comes last."""
    assert table.load
    if table.load.starts_empty:
        last_run = {}
    source_table = table.source.name
    earlier = stored_placement(last_run, stream, source_table) or {}
    written = {column.source.name: column.found.name for column in table.columns if column.found}
    # A column that this run leaves out still holds what an earlier one put there.
    held = {target: source for source, target in earlier.items() if source not in written}
    held |= {target: source for source, target in written.items()}
    columns = {held[name]: name for name in table.target.by_name if name in held}
    others = [
        stored
        for stored in last_run.get(PLACEMENTS, ())
        if (stored["stream"], stored["source_table"]) != (stream, source_table)
    ]
    return [*others, {"stream": stream, "source_table": source_table, "columns": columns}][-MOST_STREAMS:]


def renamed_in_target(moves: Mapping[str, str], before: Sequence[str], now: Sequence[str]) -> set[str]:
    """Of the columns that are to get other names, those that the user has renamed. All go by the target's names.

    After a swap the table has the same names as before. But a renamed column keeps its place, so their order tells.
    """
    moves = {old: new for old, new in moves.items() if old in now or new in now}
    old_names = [name for name in before if name in moves]
    new_names = [name for name in now if name in moves or name in moves.values()]
    if not len(moves) == len(old_names) == len(new_names):
        return set()
    pairs = list(zip(old_names, new_names, strict=True))
    if any(new not in (old, moves[old]) for old, new in pairs):
        return set()
    return {old for old, new in pairs if new != old}


def rename_advice(old: str, moves: Mapping[str, str], before: Sequence[str], now: Sequence[str]) -> str:
    """How to rename a column so that `renamed_in_target` sees it."""
    new = moves[old]
    advice = f"rename {old!r} to {new!r} in the target"
    if new in now:
        advice += f" (move the present {new!r} out of the way first)"
    reuses_names = any(name in moves for name in moves.values())
    if reuses_names and not moves.keys() <= set(before):
        return f"run once with the earlier names and then {advice}"
    return advice
