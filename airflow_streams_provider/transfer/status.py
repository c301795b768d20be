"""What the ledger says of past runs."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from ..engines.base import LedgerKey, Target
from .cdc.checkpoint import DEFINITIONS, STREAM, read_definitions
from .ledger import RECORD, decode


def read_status(target: Target, ledger_schema: str | None, stream: str | None) -> list[dict[str, Any]]:
    """Each table's last run, cursors and CDC positions: those of one stream, or of all if `stream` is None."""
    ledger_name = target.ledger_name(ledger_schema)
    if not target.exists(ledger_name):
        return []
    ledger = target.ledger(ledger_name)
    entries = [decode(content) for content in ledger.get(None, [RECORD]).values()]
    if not entries:
        return []
    positions = _positions_by_table(ledger.get(None, [STREAM, DEFINITIONS]), stream)
    tables = [
        _table_status(entry["table"], entry["value"], positions.get(entry["table"], []), stream)
        for entry in sorted(entries, key=lambda entry: entry["table"])
    ]
    return [table for table in tables if stream is None or _may_belong_to(stream, table)]


def _table_status(
    table: str, record: Mapping[str, Any], positions: list[dict[str, Any]], stream: str | None
) -> dict[str, Any]:
    cursors = [
        {"stream": owner, "column": cursor["column"], "position": cursor["position"]}
        for owner, cursor in record["cursors"].items()
        if stream in (None, owner)
    ]
    return {
        "target": table,
        "finished": not record["unfinished"],
        "last_run": record["last_run"] or None,
        "cursors": cursors,
        "positions": positions,
    }


def _may_belong_to(stream: str, table: Mapping[str, Any]) -> bool:
    """A table that no run has written yet may be any stream's."""
    if table["cursors"] or table["positions"] or not table["last_run"]:
        return True
    return bool(table["last_run"].get("stream") == stream)


def _positions_by_table(stored: Mapping[LedgerKey, str], stream: str | None) -> dict[str, list[dict[str, Any]]]:
    """The position of each CDC stream in its source's log, for each table that it follows."""
    positions = defaultdict(list)
    for subject in {subject for subject, _ in stored}:
        entry = decode(stored[subject, STREAM])
        name, checkpoint = entry["table"], entry["value"]
        if not checkpoint["position"] or stream not in (None, name):
            continue
        as_of = datetime.fromtimestamp(checkpoint["time"], UTC).isoformat(timespec="seconds")
        for definition in read_definitions(stored[subject, DEFINITIONS]).values():
            if not definition.retired:
                position = {"stream": name, "position": checkpoint["position"][1], "as_of": as_of}
                positions[definition.target].append(position)
    return positions
